"""A file in a zip or a tar, read where it lies."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

from jaxfeed.conversion.formats.files import File

_ZIP_HEADER_BYTES = 30
_BUFFER_BYTES = 1 << 16


class Member(File):
    """A file in an archive. Its `url` goes through the archive as if that were a folder."""

    archive: File
    place: int | zipfile.ZipInfo  # where its bytes start in a tar, or its entry in a zip

    @classmethod
    def of(cls, url: str, size: int, stamp: str, archive: File, place: Any) -> Member:
        member = cls(url, size, stamp)
        member.archive, member.place = archive, place
        return member

    def open(self, report: Callable[[int], Any] | None = None, buffer: int = 4 << 20) -> BinaryIO:
        # A remote archive is read ahead by no more than this member.
        source = self.archive.open(buffer=min(buffer, self.size + 1024))
        if isinstance(self.place, int):
            reader: io.RawIOBase = _TarMember(source, self.place, self.size, report or int)
        else:
            reader = _ZipMember(source, self.place, report or int)
        return io.BufferedReader(reader, _BUFFER_BYTES)

    def is_compressed(self) -> bool:
        """True for all files of a zip: only a read from their start checks their CRC."""
        return not isinstance(self.place, int) or super().is_compressed()


class _MemberReader(io.RawIOBase):
    def __init__(self, source: BinaryIO, size: int, report: Callable[[int], Any]) -> None:
        self._source, self._size, self._report, self._at = source, size, report, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        data = self._read(max(0, min(len(buffer), self._size - self._at)))
        buffer[: len(data)] = data
        self._at += len(data)
        self._report(len(data))
        return len(data)

    def _read(self, size: int) -> bytes:
        raise NotImplementedError

    def close(self) -> None:
        self._source.close()
        super().close()


class _TarMember(_MemberReader):
    def __init__(
        self, source: BinaryIO, start: int, size: int, report: Callable[[int], Any]
    ) -> None:
        super().__init__(source, size, report)
        self._start = start

    def _read(self, size: int) -> bytes:
        self._source.seek(self._start + self._at)
        return self._source.read(size)


class _ZipMember(_MemberReader):
    """Unpacks as it is read. A reader that jumps, as Parquet's does, gets a temporary copy."""

    def __init__(
        self, source: BinaryIO, entry: zipfile.ZipInfo, report: Callable[[int], Any]
    ) -> None:
        super().__init__(source, entry.file_size, report)
        self._entry = entry
        self._content: Any = self._unpack()

    def _unpack(self) -> Any:
        # `ZipFile.open` would first parse the list of all members again, for each of them.
        self._source.seek(self._entry.header_offset)
        header = self._source.read(_ZIP_HEADER_BYTES)
        if len(header) < _ZIP_HEADER_BYTES or not header.startswith(b"PK\3\4"):
            raise zipfile.BadZipFile("a member's header is missing")
        self._source.seek(sum(struct.unpack("<HH", header[-4:])), os.SEEK_CUR)
        return zipfile.ZipExtFile(self._source, "r", self._entry)

    def _read(self, size: int) -> bytes:
        if self._content.tell() != self._at:
            if isinstance(self._content, zipfile.ZipExtFile):
                self._content = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(self._unpack(), self._content)
            self._content.seek(self._at)
        return bytes(self._content.read(size))

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # it may have failed to open
            self._content.close()
        super().close()
