"""A file that a record holds, as a file object that fetches only what is read of it."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfeed.storage.record_parts import RecordParts, Stretches

# Decoders read a few bytes at a time. The block that serves them grows while they go straight on.
_FIRST_BLOCK, _LARGEST_BLOCK = 16 << 10, 128 << 10


class FileInRecord(io.RawIOBase):
    """Every byte is checked. A C decoder swallows the error of a read, so `close` repeats it."""

    def __init__(self, parts: RecordParts, record: int, start: int, size: int) -> None:
        """The file is `size` bytes from `start` on, of the record at that place in `parts`."""
        self._parts, self._record, self._start, self._size = parts, record, start, size
        self._position = self._block_start = 0
        self._block = memoryview(b"")
        self._failure: Exception | None = None

    def opener(self) -> Callable[[], FileInRecord] | None:
        """Opens this file anew without a read. None if that would hold on to the whole record."""
        if self._parts.is_whole.any():
            return None
        return functools.partial(FileInRecord, self._parts, self._record, self._start, self._size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count, done = max(0, min(len(target), self._size - self._position)), 0
        while done < count:
            skip = self._position - self._block_start
            if not 0 <= skip < len(self._block):
                self._fetch(count - done)
                continue
            piece = self._block[skip : skip + count - done]
            target[done : done + len(piece)] = piece
            done, self._position = done + len(piece), self._position + len(piece)
        return count

    def close(self) -> None:
        super().close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __del__(self) -> None:
        """It holds nothing that needs closing."""

    def _fetch(self, least: int) -> None:
        if self._failure:
            raise self._failure
        goes_on = self._position == self._block_start + len(self._block)
        block = min(max(_FIRST_BLOCK, 4 * len(self._block) if goes_on else 0), _LARGEST_BLOCK)
        size = min(max(least, block), self._size - self._position)
        wanted = np.array([[self._record], [self._start + self._position], [size]])
        try:
            self._block = self._parts.read(Stretches(*wanted)).data
        except Exception as error:
            self._failure = error
            raise
        self._block_start = self._position
