"""A table in folders such as year=2024/, as Spark, Hive, Arrow and DuckDB write it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import re
import urllib.parse
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.finding.base import Folder, Groups, Splits, splits_for
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import Context, FilePiece, Input, Item, Piece, Report, Table
from jaxfeed.errors import InputError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")


Values = dict[str, str | None]


def folder_values(name: str) -> Values:
    """The columns that the folders above a file stand for."""
    if "=" not in name:
        return {}
    pairs = (part.partition("=") for part in name.split("/")[:-1])
    return {
        urllib.parse.unquote(key): None if value == _NULL else urllib.parse.unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def with_columns(folder: Folder, groups: Groups) -> Splits:
    """The splits, with a field for each partition column."""
    values = {name: folder_values(name) for some in groups.values() for name in some}
    first = next(iter(values))
    for name, found in values.items():
        if found.keys() != values[first].keys() and not folder.is_one_split:
            columns = max(found, values[first], key=len).keys()
            alike = {
                split or "train": kept
                for split, some in groups.items()
                if (kept := [each for each in some if values[each].keys() == columns])
            }
            raise InputError(
                f"In {folder.root}, {first!r} and {name!r} are not partitioned by the same "
                "columns, so they are not one table. Say which files to read, as in "
                f"{splits_for(alike, values)}."
            )
    # Files that the user joins outright get None for a column that their folders lack.
    keys = dict.fromkeys(key for found in values.values() for key in found)
    values = {name: keys | found for name, found in values.items()}
    kinds = {key: _kind([found[key] for found in values.values()]) for key in keys}
    by_folder = {folder.files[name].folder: found for name, found in values.items()}
    splits: Splits = {}
    for split, names in groups.items():
        source = folder.input_of(names)
        pieces = functools.partial(_pieces, folder, source, by_folder, kinds)
        splits[split] = dataclasses.replace(source, pieces=pieces, partitions=tuple(kinds))
    return splits


def _kind(values: list[str | None]) -> type:
    """As in a CSV, a column is numeric only if every value is a plain number."""
    present = [value for value in values if value is not None]
    if all(map(_INTEGER.fullmatch, present)):
        return int
    if not all(map(_DECIMAL.fullmatch, present)):
        return str
    # As numbers, 1.1 and 1.10 would be one partition.
    return float if len(set(map(float, present))) == len(set(present)) else str


def _pieces(
    folder: Folder,
    source: Input,
    by_folder: Mapping[str, Values],
    kinds: Mapping[str, type],
    context: Context,
) -> Sequence[Piece]:
    def extended(piece: Piece, url: str) -> Piece:
        values = by_folder[url].items()
        return _WithColumns(piece, {k: _typed(k, value, kinds[k], context) for k, value in values})

    # All files together where possible, so that a CSV's columns get one type in all partitions.
    if source.format not in ("npy", "npz"):
        pieces = source.pieces(context)
        if all(isinstance(piece, FilePiece) for piece in pieces):
            return [extended(piece, piece.folder) for piece in pieces]
    return [
        extended(piece, url)
        for url, files in itertools.groupby(source.files, lambda file: file.folder)
        for piece in registry.of_files(list(files), folder.format, folder.options).pieces(context)
    ]


def with_stored_partitions(
    pieces: Sequence[Piece], context: Context, stored: Collection[str]
) -> Sequence[Piece]:
    """In an append, also a folder at or above the input, such as day=2, gives a known column."""

    def extended(piece: Piece) -> Piece:
        values = {
            key: _typed(key, value, _kind([value]), context)
            for key, value in folder_values(piece.name).items()
            if key in stored
        }
        is_in_one_folder = isinstance(piece, FilePiece | _WithColumns)
        return _WithColumns(piece, values) if values and is_in_one_folder else piece

    return list(map(extended, pieces))


def shared_values(source: Input) -> Values:
    """What the one folder of all these tables stands for, if it is named like day=1."""
    folders = {file.folder for file in source.files}
    if len(folders) != 1 or source.format in registry.MEDIA:
        return {}
    values = folder_values(f"{folders.pop().rpartition('/')[2]}/")
    return {key: value for key, value in values.items() if key not in source.partitions}


def kind_of_value(value: str | None) -> str:
    """The type to declare for a partition column with this value."""
    return {int: "Array('int64')", float: "Array('float64')", str: "Text()"}[_kind([value])]


def _typed(key: str, value: str | None, inferred: type, context: Context) -> Any:
    known = context.declared.get(key) or context.stored.get(key)
    kind = known.type if known else None
    if value is None or isinstance(kind, fields.Text):
        return value
    if isinstance(kind, fields.Label) and value in kind.names:
        return value
    if isinstance(kind, fields.Array) and _INTEGER.fullmatch(value.lstrip("0") or "0"):
        return int(value)  # such as month=01
    if isinstance(kind, fields.Array) and _DECIMAL.fullmatch(value):
        return float(value)
    return inferred(value)


def _parse_and_extend(parse: Any, values: dict[str, Any], item: Any) -> Any:
    row = parse(item) if parse else item
    if not isinstance(row, dict):
        return row
    return row | {key: value for key, value in values.items() if key not in row}


class _WithColumns(Piece):
    """Adds the same values to each row. A column that the file itself holds stays as it is."""

    def __init__(self, rows: Piece, values: dict[str, Any]) -> None:
        self._rows, self._values = rows, values
        self.name, self.size, self.folder = rows.name, rows.size, rows.folder
        self.parse = functools.partial(_parse_and_extend, rows.parse, values)

    def read(self, report: Report) -> Iterator[Item]:
        for number, item, size in self._rows.read(report):
            if isinstance(item, Table):
                added = {
                    key: np.full(item.rows, value)
                    if isinstance(value, int | float)
                    else [value] * item.rows
                    for key, value in self._values.items()
                    if key not in item.columns
                }
                item = item._replace(columns=item.columns | added)
            yield number, item, size

    def where(self, number: int) -> str:
        return self._rows.where(number)
