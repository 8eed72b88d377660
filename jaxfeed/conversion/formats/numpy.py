"""npy and npz files. The first axis counts the records. Pickled arrays are refused."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from jaxfeed import fields
from jaxfeed.conversion.reading.base import (
    Context,
    Format,
    Item,
    Options,
    Piece,
    Report,
    Table,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.schema.widening import declaration
from jaxfeed.support import checks

_READ_BYTES = 1 << 20
_NUMBERS_AND_SUFFIX = re.compile(r"([-_.]?(\d+|of))*\.npy.*$", re.IGNORECASE)


class _ArrayInFile(NamedTuple):
    file: File
    member: str | None
    shape: tuple[int, ...]
    fortran: bool
    dtype: Any
    offset: int
    seekable: bool  # cheaply

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape[1:]) * self.dtype.itemsize)

    @classmethod
    def of(cls, file: File, member: str | None, seekable: bool) -> _ArrayInFile:
        name = file.url + (f", array {member.removesuffix('.npy')!r}" if member else "")
        with read_errors(name), _opened(file, member) as content:
            old = npy.read_magic(content) == (1, 0)
            header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(content)
            array = cls(file, member, *header, content.tell(), seekable and not header[1])
        if array.dtype.hasobject:
            raise InputError(
                f"{name} holds pickled objects, and jaxfeed never unpickles. Save it with a plain "
                "dtype, or load it yourself and pass an iterable of dicts."
            )
        if not array.shape:
            raise InputError(
                f"{name} is one value, not rows. Choose arrays with "
                f'format_options={{"keys": [...]}}.'
            )
        if array.row_bytes > MAX_RECORD_BYTES:
            raise InputError(f"A row of {name} is over the limit of {MAX_RECORD_BYTES:,} bytes.")
        return array

    def blocks(self, start: int, stop: int, step: int) -> Iterator[Any]:
        with _opened(self.file, self.member) as content:
            if self.seekable:
                content.seek(self.offset + start * self.row_bytes)
            else:
                content.read(self.offset)
            whole = self._take(content, self.shape[0], "F") if self.fortran else None
            for at in range(start, stop, step):
                rows = min(step, stop - at)
                yield self._take(content, rows, "C") if whole is None else whole[at : at + rows]

    def _take(self, content: Any, rows: int, order: Any) -> Any:
        data = bytearray()
        # In blocks, so that a header that claims too much fails before memory does.
        while missing := rows * self.row_bytes - len(data):
            if not (block := content.read(min(missing, 16 << 20))):
                raise EOFError("it ends before its last row")
            data += block
        return np.ndarray((rows, *self.shape[1:]), self.dtype, data, order=order)


@contextlib.contextmanager
def _opened(file: File, member: str | None) -> Iterator[Any]:
    with file.stream() as content:
        if member is None:
            yield content
        else:
            with zipfile.ZipFile(content) as archive, archive.open(member) as inner:
                yield inner


def _values(array: Any) -> Any:
    if array.dtype.names:
        return {name: _values(array[name]) for name in array.dtype.names}
    is_small_float = array.dtype.type.__module__ == "ml_dtypes"
    return array.tolist() if array.dtype.kind in "USV" and not is_small_float else array


class _ArrayPiece(Piece):
    def __init__(self, arrays: dict[str, _ArrayInFile], start: int, stop: int) -> None:
        self._arrays, self._start, self._stop = arrays, start, stop
        self._row_bytes = max(1, sum(array.row_bytes for array in arrays.values()))
        self.name = " and ".join(dict.fromkeys(array.file.url for array in arrays.values()))
        self.size = (stop - start) * self._row_bytes

    def read(self, report: Report) -> Iterator[Item]:
        step, at = max(1, _READ_BYTES // self._row_bytes), self._start
        streams = [array.blocks(self._start, self._stop, step) for array in self._arrays.values()]
        for blocks in zip(*streams, strict=True):
            columns = dict(zip(self._arrays, map(_values, blocks), strict=True))
            if len(blocks) == 1 and blocks[0].dtype.names and list(columns) == ["data"]:
                columns = columns["data"]
            rows = len(blocks[0])
            report(rows * self._row_bytes)
            yield at, Table(columns, rows), rows * self._row_bytes
            at += rows


def _typed(name: str, array: _ArrayInFile, context: Context) -> _ArrayInFile:
    """NumPy saves bfloat16 and float8 as bare bytes, so only the schema can say what they are."""
    dtype = array.dtype
    if dtype.kind != "V" or dtype.names or dtype.itemsize > 2:
        return array
    known = context.declared.get(name) or context.stored.get(name)
    kind = known.type if known else None
    if isinstance(kind, fields.Array) and kind.dtype.itemsize == dtype.itemsize:
        return array._replace(dtype=kind.dtype)
    if isinstance(kind, fields.Bytes | fields.Json) or (context.has_transform and not known):
        return array
    likely = "bfloat16" if dtype.itemsize == 2 else "float8_e4m3fn"
    as_floats = declaration((name,), f'Array("{likely}", {array.shape[1:]})')
    as_bytes = declaration((name,), "Json()" if array.shape[1:] else "Bytes()")
    raise InputError(
        f"{array.file.url} does not say what the {dtype.itemsize}-byte values of {name!r} are, as "
        f"happens when NumPy saves {likely}. If that is their type, pass {as_floats}; to keep "
        f"them as bytes, {as_bytes}."
    )


def _cut(arrays: dict[str, _ArrayInFile], context: Context) -> list[Piece]:
    arrays = {name: _typed(name, array, context) for name, array in arrays.items()}
    lengths = {name: array.shape[0] for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        where = checks.listing(dict.fromkeys(array.file.url for array in arrays.values()))
        raise InputError(
            f"The arrays in {where} differ in length: {lengths}. "
            "A record's fields need as many rows each. Convert them apart, "
            'choosing from an npz with format_options={"keys": [...]}.'
        )
    rows = step = max(lengths.values(), default=0)
    if all(array.seekable for array in arrays.values()):
        step = context.piece_bytes // max(1, sum(array.row_bytes for array in arrays.values()))
    step = max(1, step, rows >> 20)
    return [_ArrayPiece(arrays, at, min(at + step, rows)) for at in range(0, rows, step)]


def _npy(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    """Files whose names differ only in numbers follow each other. Others are fields."""
    parts: dict[str, list[_ArrayInFile]] = {}
    for file, stem in zip(files, _stems(files), strict=True):
        array = _ArrayInFile.of(file, None, not file.is_compressed())
        if array.seekable and array.offset + array.shape[0] * array.row_bytes > file.size:
            raise InputError(f"{file.url} is cut short: it is too small for shape {array.shape}.")
        parts.setdefault(options.get("field", stem), []).append(array)
    _check_folders_are_no_fields(parts.get("", []))
    plain = {context.field_name(name): arrays for name, arrays in parts.items()}
    is_known = any(name in context.stored or name in context.declared for name in parts)
    if len(plain) == len(parts) and not is_known:
        parts = plain
    if len(parts) == 1:
        parts = {options.get("field", "data"): next(iter(parts.values()))}
    if len({(len(arrays), arrays[0].shape[0]) for arrays in parts.values()}) > 1:
        raise InputError(
            f"The npy files {checks.listing(parts)} have different numbers of rows, "
            "so they are not the fields of one dataset. "
            'To put them one after the other, pass format_options={"field": "data"}.'
        )
    (name, first), *others = parts.items()
    for other in (other for other, arrays in others if _places(arrays) != _places(first)):
        raise InputError(
            f"The npy files of {name!r} and of {other!r} differ in their numbers, folders or "
            "order, so their rows may not belong together. Name and order them alike."
        )
    rounds = (dict(zip(parts, arrays, strict=True)) for arrays in zip(*parts.values(), strict=True))
    return [piece for arrays in rounds for piece in _cut(arrays, context)]


def _stems(files: Sequence[File]) -> list[str]:
    """Their names, less the numbers at the end, and less any others if only those differ."""
    stems = [_NUMBERS_AND_SUFFIX.sub("", file.name) for file in files]
    bare = {stem: re.sub(r"[-_.]?\d+", "", stem).strip("-_.") for stem in stems}
    if not all(re.search(r"\d", stem) for stem in stems):  # as in x1_train, x2_train and y_train
        return stems
    counts = collections.Counter(bare.values())
    return [bare[stem] if counts[bare[stem]] > 1 else stem for stem in stems]


def _check_folders_are_no_fields(numbered: list[_ArrayInFile]) -> None:
    """Such as images/0.npy and masks/0.npy, which have only numbers for names."""
    folders: dict[str, list[tuple[str, int]]] = {}
    for array in numbered:
        name = re.sub(r"\d+", "#", array.file.folder.rpartition("/")[2])
        folders.setdefault(name, []).append((array.file.name, array.shape[0]))
    if len(folders) > 1 and len(set(map(tuple, folders.values()))) == 1:
        raise InputError(
            f"The npy files in the folders {checks.listing(folders, 3)} may be the fields of the "
            "same rows. If so, convert each folder with its own format option field, and zip them. "
            'To put them one after the other, pass format_options={"field": "data"}.'
        )


def _places(arrays: list[_ArrayInFile]) -> list[tuple[Any, ...]]:
    """What tells the files of one field apart: the folders and the numbers in which they differ."""
    marks = [
        [*array.file.folder.split("/"), *map(int, re.findall(r"\d+", array.file.name))]
        for array in arrays
    ]
    return [column for column in itertools.zip_longest(*marks) if len(set(column)) > 1]


def _npz(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    pieces = []
    for file in files:
        with read_errors(file.url), file.stream() as content, zipfile.ZipFile(content) as archive:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
        members = {name.removesuffix(".npy"): name for name in names}
        keys = options.get("keys", members)
        keys = [keys] if isinstance(keys, str) else keys
        checks.known_keys(file.url, keys, members)
        pieces += _cut({key: _member(file, members[key]) for key in keys}, context)
    return pieces


def _member(file: File, member: str) -> _ArrayInFile:
    """An array that is stored plainly is read in place, so that tasks can share it."""
    array = _ArrayInFile.of(file, member, False)
    with read_errors(file.url), file.stream() as content, zipfile.ZipFile(content) as archive:
        entry, size = archive.getinfo(member), array.offset + array.shape[0] * array.row_bytes
        plain = entry.compress_type == zipfile.ZIP_STORED and entry.file_size == size
        if not plain or array.fortran or file.is_compressed():
            return array
        with archive.open(member) as inner:
            while inner.read(_READ_BYTES):  # only a whole read checks its CRC
                pass
        content.seek(entry.header_offset + 26)
        start = entry.header_offset + 30 + sum(struct.unpack("<HH", content.read(4)))
    return array._replace(member=None, offset=start + array.offset, seekable=True)


NPY = Format(
    "npy", frozenset({"npy"}), ("field",), _npy, lambda head: head.startswith(b"\x93NUMPY")
)
NPZ = Format(
    "npz",
    frozenset({"npz"}),
    ("keys",),
    _npz,
    lambda head: head.startswith(b"PK\3\4") and b".npy" in head[:300],
)
