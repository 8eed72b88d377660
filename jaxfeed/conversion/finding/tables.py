"""Files of many records each, and the columns that folders such as year=2024/ add to their rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.finding.base import (
    Folder,
    Groups,
    Reading,
    Splits,
    folder_values,
    splits_for,
)
from jaxfeed.conversion.finding.conventions import Data
from jaxfeed.conversion.finding.splits import (
    check_one_training_set,
    is_split,
    name_splits,
    split_word,
    stem,
)
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import (
    Context,
    FilePiece,
    Input,
    Item,
    Piece,
    Report,
    Table,
    parsed_rows,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support.split_words import words

_FIXED_COLUMNS = ("csv", "tsv", "parquet", "arrow")
_MOST_TABLES_COMPARED = 16
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")

_Values = dict[str, str | None]  # of partition columns


def read(folder: Folder, data: Data) -> Reading:
    groups = name_splits(folder, data.names, data.format)
    splits = {split: folder.input_of(folder.named(names)) for split, names in groups.items()}
    left_out = folder.by_url(data.left_out)
    is_partitioned = data.format not in registry.MEDIA and any(map(folder_values, data.names))
    if data.format in _FIXED_COLUMNS and not folder.is_one_split and not is_partitioned:
        _check_same_columns(folder, groups)
    if len(groups) > 1 and data.format not in (*registry.MEDIA, "npy"):  # titles, or fields
        check_one_training_set(folder.root, groups)
    if is_partitioned:
        return Reading("a partitioned table", _partitioned(folder, groups, splits), left_out)
    said = {split_word(each) if is_split(each) else None for each in map(stem, data.names)}
    only = said.pop() if len(said) == 1 and not folder.is_listed else None
    return Reading("files of records", splits, left_out, default_split=only or "train")


def _check_same_columns(folder: Folder, groups: Groups) -> None:
    """Different tables, such as "test.csv" and "test_labels.csv", are not rows of one table."""
    for names in groups.values():
        series = {_series(name): name for name in reversed(names)}
        if not 1 < len(series) <= _MOST_TABLES_COMPARED:
            continue
        columns = {name: set(first_row(folder, folder.files[name])) for name in series.values()}
        for one, other in itertools.combinations(sorted(columns), 2):
            if columns[one] - columns[other] and columns[other] - columns[one]:
                chosen = {
                    split: [name for name in some if _series(name) == _series(some[0])]
                    for split, some in groups.items()
                }
                raise InputError(
                    f"In {folder.root}, {one!r} and {other!r} have different columns, so they are "
                    f"not one table. Say which files to read, as in "
                    f"{splits_for(chosen, folder.files)}. To join them, with None for what a row "
                    f"lacks, pass {splits_for(groups, folder.files)}."
                )


def _series(name: str) -> tuple[str, ...]:
    """It is the same for files whose names differ only in numbers."""
    return words(stem(name))


def first_row(folder: Folder, file: File) -> Mapping[str, Any]:
    """Empty for a file that cannot be read, which the conversion itself will report."""
    with contextlib.suppress(InputError), read_errors(file.url):
        for piece in folder.input_of([file]).pieces(Context.for_a_look(file))[:1]:
            for _, row, _ in itertools.islice(parsed_rows(piece), 1):
                return row if isinstance(row, Mapping) else {}
    return {}


def _partitioned(folder: Folder, groups: Groups, splits: Splits) -> Splits:
    """The splits, with a field for each partition column."""
    values = {name: folder_values(name) for some in groups.values() for name in some}
    first = next(iter(values))
    other = next((name for name in values if values[name].keys() != values[first].keys()), None)
    if other and not folder.is_one_split:
        columns = max(values[other], values[first], key=len).keys()
        raise InputError(
            f"In {folder.root}, {first!r} and {other!r} are not partitioned by the same columns, "
            "so they are not one table. Say which files to read, as in "
            f"{splits_for(groups, keep=lambda name: values[name].keys() == columns)}."
        )
    # Files that the user joins outright get None for a column that their folders lack.
    keys = dict.fromkeys(key for found in values.values() for key in found)
    by_folder = {folder.files[name].folder: keys | found for name, found in values.items()}
    kinds = {key: kind_of([found[key] for found in by_folder.values()]) for key in keys}

    def pieces(source: Input, context: Context) -> Sequence[Piece]:
        found = _by_folder(folder, source, context)
        return [_WithColumns(piece, by_folder[url], kinds, context) for url, piece in found]

    def extended(source: Input) -> Input:
        own = functools.partial(pieces, source)
        return dataclasses.replace(source, pieces=own, partitions=tuple(kinds))

    return {split: extended(source) for split, source in splits.items()}


def _by_folder(folder: Folder, source: Input, context: Context) -> list[tuple[str, Piece]]:
    """Pieces that each lie in one folder, with its URL."""
    # All files together where possible, so that a CSV's columns get one type in all partitions.
    if source.format not in ("npy", "npz"):
        pieces = source.pieces(context)
        if all(isinstance(piece, FilePiece) for piece in pieces):
            return [(piece.folder, piece) for piece in pieces]
    return [
        (url, piece)
        for url, files in itertools.groupby(source.files, lambda file: file.folder)
        for piece in folder.input_of(list(files)).pieces(context)
    ]


def with_stored_partitions(piece: Piece, context: Context, stored: Collection[str]) -> Piece:
    """In an append, also a folder at or above the input, such as day=2, gives a known column."""
    values = {key: value for key, value in folder_values(piece.name).items() if key in stored}
    if not values or not isinstance(piece, FilePiece | _WithColumns):
        return piece
    return _WithColumns(piece, values, {key: kind_of([values[key]]) for key in values}, context)


def shared_values(source: Input) -> _Values:
    """What the one folder of all these tables stands for, if it is named like day=1."""
    folders = {file.folder for file in source.files}
    if len(folders) != 1 or source.format in registry.MEDIA:
        return {}
    values = folder_values(f"{folders.pop().rpartition('/')[2]}/")
    return {key: value for key, value in values.items() if key not in source.partitions}


def kind_of(values: list[str | None]) -> type:
    """As in a CSV, a column is numeric only if every value is a plain number."""
    present = [value for value in values if value is not None]
    if all(map(_INTEGER.fullmatch, present)):
        return int
    if not all(map(_DECIMAL.fullmatch, present)):
        return str
    # As numbers, 1.1 and 1.10 would be one partition.
    return float if len(set(map(float, present))) == len(set(present)) else str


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

    def __init__(
        self, rows: Piece, values: _Values, kinds: Mapping[str, type], context: Context
    ) -> None:
        self._rows = rows
        self._values = {key: _typed(key, text, kinds[key], context) for key, text in values.items()}
        self.name, self.size, self.folder = rows.name, rows.size, rows.folder
        self.parse = functools.partial(_parse_and_extend, rows.parse, self._values)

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
