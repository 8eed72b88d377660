"""WebDataset tars: neighbouring files with one name up to its first dot make one record."""

from __future__ import annotations

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxfeed.conversion.formats.base import (
    BadRow,
    Context,
    FilePiece,
    Format,
    Item,
    Options,
    Piece,
    Report,
)
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.json import parse_json
from jaxfeed.conversion.formats.lines import decode
from jaxfeed.errors import InputError
from jaxfeed.media import images, sounds
from jaxfeed.storage.codec import MAX_RECORD_BYTES
from jaxfeed.storage.json_values import JsonObject
from jaxfeed.storage.listing import is_hidden

KEY = "__key__"


class _StrictHeader(tarfile.TarInfo):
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
    if suffix in images.SUFFIXES:
        return images.ImageFile(data)
    return sounds.AudioFile(data) if suffix in sounds.SUFFIXES else data


def _record(sample: tuple[str, list[tuple[str, bytes]]]) -> dict[str, Any]:
    key, members = sample
    row: dict[str, Any] = {KEY: key}
    for name, data in members:
        try:
            if name in row:
                raise BadRow("the archive has it twice")
            row[name] = _value(name, data)
        except (BadRow, ValueError, OSError, EOFError, zlib.error) as error:
            raise BadRow(f'field "{name}" of sample {key!r} cannot be read: {error}') from None
    return row


class _Samples(FilePiece):
    parse = staticmethod(_record)

    def read(self, report: Report) -> Iterator[Item]:
        number, key, members, size = 0, "", list[tuple[str, bytes]](), 0
        with (
            self.file.stream(report) as content,
            tarfile.open(fileobj=content, mode="r|", tarinfo=_StrictHeader) as archive,
        ):
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                folder, slash, name = member.name.rpartition("/")
                stem, dot, field = name.partition(".")
                hidden = any(is_hidden(part) for part in member.name.split("/") if part != ".")
                if member.isdir() or not dot or hidden:
                    continue
                if not member.isfile() or member.size > MAX_RECORD_BYTES:
                    why = (
                        "is too large for a record"
                        if member.isfile()
                        else "is a link; pack it with tar -h --hard-dereference"
                    )
                    raise InputError(f"{self.name}: {member.name} {why}.")
                if members and folder + slash + stem != key:
                    yield number, (key, members), size
                    number, members, size = number + 1, [], 0
                key, size = folder + slash + stem, size + member.size
                members.append((field.lower(), archive.extractfile(member).read()))  # type: ignore[union-attr]
        if members:
            yield number, (key, members), size

    def where(self, number: int) -> str:
        return f"{self.name}, sample {number}"


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    return [_Samples(file) for file in files]


WEBDATASET = Format(
    "webdataset", frozenset({"tar", "tgz"}), (), _pieces, lambda head: head[257:262] == b"ustar"
)
