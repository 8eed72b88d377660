"""Which fields of an episode have time as their first axis, and what windows make of them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.batches import Row
from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Column, Columns, Path
from jaxfeed.support.hashing import Ints

# The offsets of each such field. None where it gives just its value at the window's own step.
Timed = dict[Path, Ints | None]

# In place of the size of a first axis: there is no such axis, or only the value can tell its size.
_NO_AXIS, _ANY_SIZE = -1, -2


def in_columns(columns: Columns, listed: dict[Path, Ints], length: int | None) -> Timed:
    """`length` is that of the episodes, if all have the same."""

    def size_of(path: Path) -> int | None:
        column = field_paths.column_at(columns, path)
        if isinstance(column.type, fields.Audio) and column.decoded and path in listed:
            return column.decoded[0]
        if isinstance(column.type, fields.Array):
            if not column.type.shape:
                return _NO_AXIS
            if column.type.shape[0] is None:
                return length
            # The few episodes that have an optional field may be equally long by chance.
            return _ANY_SIZE if column.nullable else column.type.shape[0]
        return _ANY_SIZE if isinstance(column.type, fields.Json | fields.Frames) else _NO_AXIS

    return _timed(columns, listed, size_of)


def in_row(row: Row, listed: dict[Path, Ints]) -> Timed:
    def size_of(path: Path) -> int:
        value = field_paths.get(row, path)
        return _ANY_SIZE if value is None or is_sequence(value) else _NO_AXIS

    present = {path: each for path, each in listed.items() if field_paths.has(row, path)}
    return _timed(row, present, size_of)


def _timed(
    tree: field_paths.Tree, listed: dict[Path, Ints], size_of: Callable[[Path], int | None]
) -> Timed:
    """The listed fields, and the sequences in their dicts.

    A dict further out counts too if it holds nothing but such sequences, as "steps" does for
    "steps/observation/image".
    """
    timed: Timed = {}
    for path, offsets in listed.items():
        timed |= dict.fromkeys(field_paths.paths_below(tree, path), offsets)
    for path in timed:
        if size_of(path) == _NO_AXIS:
            raise InputError(
                f"Field {field_paths.name_of(path)!r} has no axis along which time could run. "
                'If each record is one time step, pass over="records".'
            )
    for path in listed:
        for depth in range(len(path) - 1, 0, -1):
            sizes = {each: size_of(each) for each in field_paths.paths_below(tree, path[:depth])}
            stated = set(sizes.values()) - {_ANY_SIZE}
            if depth < len(path) - 1 and (_NO_AXIS in stated or len(stated) > 1):
                break
            timed = {each: None for each in sizes if sizes[each] != _NO_AXIS} | timed
    return timed


def windowed(column: Column, offsets: Ints | None) -> Column:
    """The column of a timed field in a window."""
    entries = () if offsets is None else (len(offsets),)
    kind = column.type
    if isinstance(kind, fields.Array):
        shape = entries + kind.shape[1:]
        return Column(fields.Array(kind.dtype, shape, names=kind.names), column.nullable)
    if isinstance(kind, fields.Frames) and offsets is None:
        kind = fields.Image()
    decoded = column.decoded and entries + column.decoded[1:]
    return dataclasses.replace(column, type=kind, decoded=decoded)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def entries_of(value: Any, times: Any) -> Any:
    """The entry of a sequence at one time step, or those at an array of them."""
    if not isinstance(value, list | tuple):
        return np.asarray(value)[times]
    return [value[time] for time in times.tolist()] if np.ndim(times) else value[times]
