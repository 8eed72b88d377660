"""Lists the files in a zip or a tar."""

from __future__ import annotations

import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from jaxfeed.conversion.formats.base import read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.members import Member
from jaxfeed.errors import InputError
from jaxfeed.storage.listing import is_hidden
from jaxfeed.support.paths import is_url, natural

TAR_SUFFIXES = frozenset({"tar", "tgz", "tbz2", "txz"})

_MAX_MEMBERS = 20_000_000
_BUFFER_BYTES = 1 << 16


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

    owner: Any = None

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
