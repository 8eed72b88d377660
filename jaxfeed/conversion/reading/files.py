"""Input files, local or remote, and perhaps compressed."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from jaxfeed.files.listing import Found
from jaxfeed.files.remote.store import RemoteStore
from jaxfeed.support.paths import is_url

Report = Callable[[int], Any]  # told how many more bytes of input have been read

_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+$|[-_.]\d+$")


def _zstd(raw: BinaryIO) -> Any:
    import pyarrow

    return io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd"))


_OPENERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _zstd,
}


class File(Found):
    @property
    def suffix(self) -> str:
        """In lower case, without a compression's suffix or a shard's number."""
        name = _SHARD_NUMBER.sub("", _COMPRESSED.sub("", self.name.lower()))
        return os.path.splitext(name)[1][1:]

    def open(self, report: Report | None = None, buffer: int = 4 << 20) -> BinaryIO:
        """The bytes as they are stored. It can seek."""
        if is_url(self.url):
            return io.BufferedReader(_RemoteReader(self, report), buffer)
        if report is None:
            return open(self.url, "rb")
        return io.BufferedReader(ReportingReader(io.FileIO(self.url), self.size, report), 1 << 16)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read(self.size + 1)

    @contextlib.contextmanager
    def stream(self, report: Report | None = None, buffer: int = 4 << 20) -> Iterator[BinaryIO]:
        """The content, decompressed if its first bytes say that it is compressed."""
        with self.open(report, buffer) as raw:
            opener = _decompressor(raw.peek(16))  # type: ignore[attr-defined]
            with opener(raw) if opener else contextlib.nullcontext(raw) as content:
                yield content

    def head(self, size: int = 1 << 16) -> bytes:
        with self.stream(buffer=size) as content:
            return content.read(size)

    def is_compressed(self) -> bool:
        with self.open(buffer=16) as raw:
            return _decompressor(raw.read(16)) is not None


def _decompressor(head: bytes) -> Callable[[Any], Any] | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


class ReportingReader(io.RawIOBase):
    """Reads a file and reports each read. A subclass says where else its bytes come from."""

    def __init__(self, source: Any, size: int, report: Report | None) -> None:
        self._source, self._size, self._report, self._at = source, size, report or int, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = self._fill(memoryview(buffer), max(0, self._size - self._at))
        self._at += count
        self._report(count)
        return count

    def _fill(self, buffer: memoryview, left: int) -> int:
        """Reads from the present place, after which `left` bytes are expected."""
        self._source.seek(self._at)
        return self._source.readinto(buffer) or 0

    def close(self) -> None:
        if self._source:
            self._source.close()
        super().close()


class _RemoteReader(ReportingReader):
    def __init__(self, file: File, report: Report | None) -> None:
        super().__init__(None, file.size, report)
        self._store, self._entry = RemoteStore(file.folder), file.entry

    def _fill(self, buffer: memoryview, left: int) -> int:
        entry, size = self._entry, min(len(buffer), left)
        data = memoryview(self._store.read_range(entry.name, self._at, size, entry))
        buffer[: len(data)] = data
        return len(data)
