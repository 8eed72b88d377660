"""WebDataset tars: the files with one name up to its first dot make one record."""

from __future__ import annotations

import gzip
import io
import itertools
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxfeed.conversion.formats import media
from jaxfeed.conversion.formats.json.parser import parse_json
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.base import (
    BadRow,
    Context,
    FilePiece,
    Format,
    Item,
    Options,
    Piece,
    Report,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.reading.lines import decode
from jaxfeed.errors import InputError
from jaxfeed.files.listing import is_hidden
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.schema.marks import JsonObject
from jaxfeed.support import checks

KEY = "__key__"

_FIRST_MEMBERS = 32


def _value(name: str, data: bytes) -> Any:
    suffix = name.rsplit(".", 1)[-1]
    if suffix == "gz":
        with gzip.open(io.BytesIO(data)) as content:
            data = content.read(MAX_RECORD_BYTES + 1)
        suffix = name.removesuffix(".gz").rsplit(".", 1)[-1]
    if suffix in ("txt", "text", "transcript"):
        return decode(data)
    if suffix in ("cls", "cls2", "class", "index", "inx", "count"):
        return int(data)
    if suffix in ("json", "jsn"):
        value = parse_json(data)
        return JsonObject(value) if isinstance(value, dict) else value
    if suffix == "npy":
        return np.load(io.BytesIO(data), allow_pickle=False)
    if suffix == "npz":
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            if sum(entry.file_size for entry in arrays.zip.infolist()) > MAX_RECORD_BYTES:
                raise ValueError(f"it is over the limit of {MAX_RECORD_BYTES:,} bytes")
            return dict(arrays)
    return media.typed_file(suffix, data)


def _record(sample: tuple[str, list[tuple[str, bytes]]]) -> dict[str, Any]:
    key, members = sample
    row: dict[str, Any] = {KEY: key}
    for name, data in members:
        try:
            if name in row:
                raise BadRow("the archive has it twice")
            row[name] = _value(name, data)
        except (BadRow, ValueError, OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
            raise BadRow(f'field "{name}" of sample {key!r} cannot be read: {error}') from None
    return row


def _key_and_field(name: str) -> tuple[str, str] | None:
    """What a member's name says, or None for a member that is no part of a sample."""
    folder, slash, last = name.rpartition("/")
    stem, dot, field = last.partition(".")
    if not dot or any(is_hidden(part) for part in name.split("/") if part != "."):
        return None
    return folder + slash + stem, field.lower()


def fields_by_key(file: File, most: int | None = None) -> dict[str, list[str]]:
    """The fields of each sample among the first `most` members, or among all."""
    found: dict[str, list[str]] = {}
    for key, field in itertools.islice(_names(file), most):
        found.setdefault(key, []).append(field)
    return found


def _names(file: File) -> Iterator[tuple[str, str]]:
    for entry in archives.tar_headers(file):
        if not entry.isdir() and (name := _key_and_field(entry.name)):
            yield name


def _lies_apart(file: File) -> bool:
    """Whether the files of some sample are not neighbours, as `tar` leaves them unless it sorts."""
    runs = itertools.groupby(itertools.islice(_names(file), _FIRST_MEMBERS), lambda name: name[0])
    first = [sorted(field for _, field in run) for _, run in runs][:-1]
    if len(first) > 2 and all(len(fields) > 1 and fields == first[0] for fields in first):
        return False  # it starts like a proper WebDataset, and reading it checks the rest
    neighbours = _Neighbours()
    return not all(neighbours.accept(key, field) for key, field in _names(file))


class _Neighbours:
    """Follows the members of a tar, to notice a sample that goes on after another began."""

    def __init__(self) -> None:
        self._first_fields: dict[str, str] = {}
        self._current: str | None = None

    def accept(self, key: str, field: str) -> bool:
        if key == self._current:
            return True
        self._current = key
        # A key that starts again with the same field is another sample of that name.
        return self._first_fields.setdefault(key, sys.intern(field)) == field


class _TarPiece(FilePiece):
    parse = staticmethod(_record)

    def __init__(self, file: File, gather: bool, only_in: str) -> None:
        super().__init__(file)
        self._gather, self._only_in = gather, only_in

    def read(self, report: Report) -> Iterator[Item]:
        gather = self._gather or (archives.is_local(self.file) and _lies_apart(self.file))
        members = self._gathered(report) if gather else self._in_order(report)
        for number, (key, group) in enumerate(itertools.groupby(members, lambda each: each[0])):
            if self._only_in and f"/{self._only_in}/" not in f"/{key}":
                continue
            sample = [(field, data) for _, field, data in group]
            yield number, (key, sample), sum(len(data) for _, data in sample)

    def _in_order(self, report: Report) -> Iterator[tuple[str, str, bytes]]:
        neighbours = _Neighbours()
        with (
            self.file.stream(report) as content,
            tarfile.open(fileobj=content, mode="r|", tarinfo=archives.StrictHeader) as archive,
        ):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if member.isdir() or (name := _key_and_field(member.name)) is None:
                    continue
                if not member.isfile():
                    raise InputError(
                        f"{self.name}: {member.name} is a link; "
                        "pack it with tar -h --hard-dereference."
                    )
                self._check_size(member.name, member.size)
                if not neighbours.accept(*name):
                    raise InputError(
                        f"{self.name}: {member.name} lies apart from the other files of its "
                        'sample. Pass format_options={"gather": True} to bring them together.'
                    )
                yield *name, archive.extractfile(member).read()  # type: ignore[union-attr]

    def _gathered(self, report: Report) -> Iterator[tuple[str, str, bytes]]:
        """Samples in the order of their first files, and the fields of each by name."""
        members = archives.tar_members(self.file)
        samples: dict[str, list[tuple[str, File]]] = {}
        for path, member in members.items():
            if name := _key_and_field(path):
                samples.setdefault(name[0], []).append((name[1], member))
        for key, fields in samples.items():
            for field, member in sorted(fields):
                self._check_size(member.name, member.size)
                report(self.size // len(members))
                yield key, field, member.read()

    def _check_size(self, name: str, size: int) -> None:
        if size > MAX_RECORD_BYTES:
            raise InputError(f"{self.name}: {name} is too large for a record.")

    def where(self, number: int) -> str:
        return f"{self.name}, sample {number}"


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    gather = checks.flag("gather", options.get("gather", False))
    if not isinstance(folder := options.get("folder", ""), str):
        raise InputError(f'folder must be a name in the tar, such as "train", not {folder!r}.')
    return [_TarPiece(file, gather, folder.strip("/")) for file in files]


WEBDATASET = Format(
    "webdataset",
    archives.TAR_SUFFIXES,
    ("gather", "folder"),
    _pieces,
    lambda head: head[257:262] == b"ustar",
)
