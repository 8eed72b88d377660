"""Lists the files in a zip or a tar, and reads them where they lie."""

from __future__ import annotations

import contextlib
import io
import os
import posixpath
import shutil
import stat
import struct
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from jaxfeed.conversion.reading.base import read_errors
from jaxfeed.conversion.reading.files import File, Report, ReportingReader
from jaxfeed.errors import InputError
from jaxfeed.files.listing import is_hidden
from jaxfeed.support.paths import is_url, natural

TAR_SUFFIXES = frozenset({"tar", "tgz", "tbz2", "txz"})

_ZIP_HEADER_BYTES = 30
_BUFFER_BYTES = 1 << 16
_MAX_MEMBERS = 20_000_000


class Member(File):
    """A file in an archive. Its `url` goes through the archive as if that were a folder."""

    archive: File
    place: int | zipfile.ZipInfo  # where its bytes start in a tar, or its entry in a zip

    @classmethod
    def of(cls, url: str, size: int, stamp: str, archive: File, place: Any) -> Member:
        member = cls(url, size, stamp)
        member.archive, member.place = archive, place
        return member

    def open(self, report: Report | None = None, buffer: int = 4 << 20) -> BinaryIO:
        # A remote archive is read ahead by no more than this member.
        source = self.archive.open(buffer=min(buffer, self.size + 1024))
        if isinstance(self.place, int):
            reader = _TarMember(source, self.place, self.size, report)
            return io.BufferedReader(reader, _BUFFER_BYTES)
        return io.BufferedReader(_ZipMember(source, self.place, report), _BUFFER_BYTES)

    def is_compressed(self) -> bool:
        """True for all files of a zip: only a read from their start checks their CRC."""
        return not isinstance(self.place, int) or super().is_compressed()


class _TarMember(ReportingReader):
    def __init__(self, source: BinaryIO, start: int, size: int, report: Report | None) -> None:
        super().__init__(source, size, report)
        self._start = start

    def _fill(self, buffer: memoryview, left: int) -> int:
        self._source.seek(self._start + self._at)
        return int(self._source.readinto(buffer[:left]))


class _ZipMember(ReportingReader):
    """Unpacks as it is read. A reader that jumps, as Parquet's does, gets a temporary copy."""

    def __init__(self, source: BinaryIO, entry: zipfile.ZipInfo, report: Report | None) -> None:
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

    def _fill(self, buffer: memoryview, left: int) -> int:
        if self._content.tell() != self._at:
            if isinstance(self._content, zipfile.ZipExtFile):
                self._content = tempfile.TemporaryFile()  # noqa: SIM115
                shutil.copyfileobj(self._unpack(), self._content)
            self._content.seek(self._at)
        return int(self._content.readinto(buffer[:left]))

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # it may have failed to open
            self._content.close()
        super().close()


class StrictHeader(tarfile.TarInfo):
    """Left alone, tarfile takes a damaged or missing header for the end of the archive."""

    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        if len(buf) < tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it ends before its end marker")
        try:
            return super().frombuf(buf, encoding, errors)
        except tarfile.HeaderError as error:
            if any(buf):
                raise tarfile.ReadError(str(error)) from None
            raise


class _Unpacked(File):
    """A compressed tar cannot be read out of order, so it is decompressed into a temporary file."""

    owner: _Owner

    @classmethod
    def of(cls, file: File) -> _Unpacked:
        descriptor, path = tempfile.mkstemp(prefix="jaxfeed-", suffix=".tar")
        owner = _Owner()
        weakref.finalize(owner, os.unlink, path)
        with open(descriptor, "wb") as target, file.stream() as content:
            shutil.copyfileobj(content, target)
            unpacked = cls(path, target.tell(), file.stamp)
        unpacked.owner = owner
        return unpacked


class _Owner:
    """The temporary file goes when this object does. A copy in a worker owns nothing."""


def tar_headers(file: File) -> Iterator[tarfile.TarInfo]:
    """The entries of a tar, in order. Where it is not compressed, their content is skipped."""
    mode: Any = "r|" if file.is_compressed() else "r:"
    with (
        file.stream(buffer=_BUFFER_BYTES) as content,
        tarfile.open(fileobj=content, mode=mode, tarinfo=StrictHeader) as archive,
    ):
        while entry := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            yield entry


def visible_name(name: str) -> str | None:
    """A member's name without "./", or None if it is hidden, as macOS's "._" files are."""
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    return None if not parts or any(map(is_hidden, parts)) else "/".join(parts)


def members(file: File) -> dict[str, File]:
    """The visible files in a zip or a tar by their names in it, in natural order."""
    with read_errors(file.url):
        found = _zip_members(file) if is_zip(file) else tar_members(file)
    return {name: found[name] for name in sorted(found, key=natural)}


def is_zip(file: File) -> bool:
    with read_errors(file.url), file.open(buffer=512) as raw:
        return raw.read(4) in (b"PK\3\4", b"PK\5\6") or file.suffix == "zip"


def _open_zip(raw: BinaryIO) -> zipfile.ZipFile:
    """macOS and Linux write names in UTF-8 without saying so. Old Windows programs do not."""
    try:
        return zipfile.ZipFile(raw, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(raw)


def _zip_members(file: File) -> dict[str, File]:
    found: dict[str, File] = {}
    with file.open() as raw, _open_zip(raw) as archive:
        for entry in archive.infolist():
            path = entry.filename.replace("\\", "/")  # as some Windows programs write it
            if path.endswith("/") or (name := visible_name(path)) is None:
                continue
            if entry.flag_bits & 1:
                raise InputError(f"{file.url} is encrypted. Unpack it, and convert the folder.")
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise _link_error(file, name)
            if name in found:
                raise InputError(f"{file.url} holds {name} twice. Unpack the one that you want.")
            stamp = f"{file.stamp}-{entry.CRC:08x}"
            found[name] = Member.of(f"{file.url}/{name}", entry.file_size, stamp, file, entry)
    return found


def tar_members(file: File) -> dict[str, File]:
    """In the tar's own order. Of two entries with one name the later counts, as on unpacking."""
    source = _Unpacked.of(file) if file.is_compressed() else file
    places: dict[str, tuple[int, int]] = {}
    links: dict[str, str] = {}
    for count, entry in enumerate(tar_headers(source)):
        if count >= _MAX_MEMBERS:
            raise InputError(f"{file.url} is over the limit of {_MAX_MEMBERS:,} files.")
        if entry.isdir() or (name := visible_name(entry.name)) is None:
            continue
        if entry.isfile() and not entry.issparse():
            places[name] = entry.size, entry.offset_data
        else:
            start = posixpath.dirname(name) if entry.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(start, entry.linkname))
    for name, target in links.items():
        if target not in places:
            raise _link_error(file, name)
        places[name] = places[target]
    return {
        name: Member.of(f"{file.url}/{name}", size, file.stamp, source, start)
        for name, (size, start) in places.items()
    }


def _link_error(file: File, name: str) -> InputError:
    return InputError(
        f"{file.url}: {name} is a link or a special file. Unpack it, and convert the folder."
    )


def is_local(file: File) -> bool:
    """Whether `file` is a plain file on a disk, which is cheap to look into."""
    return not is_url(file.url) and not isinstance(file, Member)
