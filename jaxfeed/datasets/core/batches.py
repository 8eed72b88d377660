"""Rows to batches and back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths, joining
from jaxfeed.schema.columns import Column, Columns, Path
from jaxfeed.schema.snapshots import UNCHANGEABLE, snapshot
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import Ints

Row = dict[str, Any]
Batch = dict[str, Any]


class Placed(NamedTuple):
    """A small batch, and the rows of a larger one at which its rows belong."""

    batch: Batch
    rows: Ints


def flatten(batch: Batch, prefix: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each field that is not a dict, with its path."""
    for name, values in batch.items():
        if isinstance(values, dict):
            yield from flatten(values, (*prefix, name))
        else:
            yield (*prefix, name), values


def take(batch: Batch, rows: Ints) -> Batch:
    """A new batch of these rows."""

    def of_field(values: Any) -> Any:
        if isinstance(values, dict):
            return take(values, rows)
        return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]

    return {name: of_field(values) for name, values in batch.items()}


def field_at(values: Any, path: Path) -> Any:
    """The values of a field of a batch, also where a dict on the way is a list of dicts."""
    if not path:
        return values
    if isinstance(values, dict):
        return field_at(values[path[0]], path[1:])
    return [field_paths.get(row, path) for row in values]


def with_field(batch: Any, path: Path, values: Any) -> Any:
    """A batch with these values as a field, also where a dict on the way is a list of dicts."""
    if not isinstance(batch, dict):
        pairs = zip(batch, values, strict=True)
        return [field_paths.with_value(row, path, value) for row, value in pairs]
    inner = values if len(path) == 1 else with_field(batch[path[0]], path[1:], values)
    return batch | {path[0]: inner}


def lengths_in(name: str, value: Any) -> Iterator[tuple[str, int]]:
    """The name and the length of a row's field, or of each field in a dict. None has neither."""
    if isinstance(value, Mapping):
        for inner, item in value.items():
            yield from lengths_in(f"{name}/{inner}", item)
    elif value is not None:
        try:
            yield name, len(value)
        except TypeError as error:
            raise InputError(f"Field {name!r} has no length: {error}.") from error


def each(values: Any, count: int) -> Iterator[Any]:
    """The `count` rows of a batch, or of one of its fields."""
    if not isinstance(values, dict):
        rows: Iterator[Any] = iter(values)
        return rows
    if not values:
        return ({} for _ in range(count))
    # Filling the rows a field at a time takes a fifth as long as making each from all fields.
    first, *others = values
    made = [{first: value} for value in each(values[first], count)]
    for name in others:
        for row, value in zip(made, each(values[name], count), strict=True):
            row[name] = value
    # Each row is let go as it is given, since an image may be decoded into it.
    made.reverse()
    return map(list.pop, itertools.repeat(made, len(made)))


def collate(rows: Sequence[Mapping[str, Any]], columns: Columns | None = None) -> Batch:
    """Rows as a batch. Without `columns`, a field is an array if its values have one shape."""
    _check_names(rows)
    known = joining.with_rates(columns or {})
    return {name: collate_field([row[name] for row in rows], known.get(name)) for name in rows[0]}


def collate_field(values: list[Any], column: Column | None) -> Any:
    """One field's value in each row, as a batch holds them."""
    if column and _is_listed(column):
        return values
    if _are_dicts_alike(values):
        return collate(values, column.type if column and isinstance(column.type, dict) else None)
    stacked = _stack(values)
    return stacked if column is None or _is_stacked_as_stated(stacked, column) else values


def _is_stacked_as_stated(stacked: Any, column: Column) -> bool:
    """False also where a foreign file has a record that does not fit the columns guessed for it."""
    if _is_listed(column) or not isinstance(stacked, np.ndarray):
        return False
    if stacked.shape[1:] != column.shape:
        return False
    return not isinstance(column.type, fields.Array) or stacked.dtype == column.type.dtype


def _is_listed(column: Column) -> bool:
    """Whether a batch holds this field as a list, whatever its values are."""
    return column.nullable if isinstance(column.type, dict) else not column.stacks


def _are_dicts_alike(values: list[Any]) -> bool:
    return all(isinstance(value, Mapping) and value.keys() == values[0].keys() for value in values)


def _stack(values: list[Any]) -> Any:
    """An array if the values are numbers of one shape, and otherwise the list."""
    if values[0] is None or isinstance(values[0], str | bytes):
        return values
    try:
        stacked = np.array(values)
    except (ValueError, TypeError, OverflowError):  # ragged
        return values
    if stacked.dtype.kind in "OUS":
        return values
    if stacked.dtype.kind == "f" and stacked.ndim == 1:
        large = (values[at] for at in np.flatnonzero(np.abs(stacked) >= np.float64(2**53)))
        if any(isinstance(v, int | np.integer) and abs(int(v)) > 2**53 for v in large):
            return values  # as floats they would change
    return stacked


def widen(batch: Batch, columns: Columns, count: int) -> Batch:
    """A batch of one source, in the form that the columns of several sources give it."""
    known = joining.with_rates(columns)
    widened: Batch = {}
    for name, values in batch.items():
        column = known[name]
        if _is_listed(column) or isinstance(values, list):
            widened[name] = [joining.cast_up(value, column) for value in each(values, count)]
        elif isinstance(column.type, dict):
            widened[name] = widen(values, column.type, count)
        else:
            widened[name] = joining.cast_up(values, column)
    return widened


def merge(parts: Sequence[Placed]) -> Batch:
    """One batch of these parts. A field is an array if all parts have arrays that fit together."""
    _check_names([part.batch for part in parts])
    count = sum(len(part.rows) for part in parts)
    batch: Batch = {}
    for name in parts[0].batch:
        values = [part.batch[name] for part in parts]
        if _are_dicts_alike(values):
            batch[name] = merge([Placed(part.batch[name], part.rows) for part in parts])
        elif (dtype := _dtype_to_merge_in(values)) is not None:
            batch[name] = np.empty((count, *values[0].shape[1:]), dtype)
            for part in parts:
                batch[name][part.rows] = part.batch[name]
        else:
            batch[name] = [None] * count
            for part in parts:
                items = each(part.batch[name], len(part.rows))
                for row, item in zip(part.rows.tolist(), items, strict=True):
                    batch[name][row] = item
    return batch


def _dtype_to_merge_in(values: list[Any]) -> np.dtype[Any] | None:
    if not all(isinstance(value, np.ndarray) for value in values):
        return None
    if any(value.shape[1:] != values[0].shape[1:] for value in values):
        return None
    return joining.common_dtype([value.dtype for value in values])


def has_only_arrays(columns: Columns) -> bool:
    """Whether every field of a batch is an array, whose dtype and shape the columns state."""
    return all(
        column.stacks and isinstance(column.type, fields.Array | fields.Label)
        for column in columns.values()
    )


def merge_arrays(parts: Iterator[Placed], count: int) -> Batch:
    """`merge` for arrays that are known to be alike. A part is copied while it is in the cache."""
    batch: Batch = {}
    for part in parts:
        for name, values in part.batch.items():
            if name not in batch:
                batch[name] = np.empty((count, *values.shape[1:]), values.dtype)
            batch[name][part.rows] = values
    return batch


def _check_names(rows: Sequence[Mapping[str, Any]]) -> None:
    names = rows[0].keys()
    for row in rows:
        if row.keys() != names:
            raise different_fields(list(names), list(row))


def different_fields(some: Sequence[str], others: Sequence[str]) -> InputError:
    return InputError(
        f"Some rows have the fields {listing(some)} and others have {listing(others)}. "
        "Use keep or map so that all rows end with the same fields."
    )


# The first row may be far larger than the others, so it is not trusted with more room than this.
_MOST_RESERVED_BYTES = 1 << 30


def stack_as_they_come(rows: Iterator[Row], count: int, columns: Columns | None) -> Batch:
    """What `collate` gives for copies of these rows. Each need last only until the next comes."""
    first, known = next(rows), joining.with_rates(columns or {})
    names, width = list(first), len(first)
    rooms = {name: _room_for(first[name], count, known.get(name)) for name in names}
    arrays = [(name, a, a.shape[1:], a.dtype) for name, a in rooms.items() if a is not None]
    lists: dict[str, list[Any]] = {name: [] for name in names if rooms[name] is None}
    # Looked up once, since the loop below is most of what a light map costs.
    listed, ndarray, unchangeable = list(lists.items()), np.ndarray, UNCHANGEABLE
    for number, row in enumerate(chain([first], rows)):
        try:
            for name, values in listed:
                value = row[name]
                values.append(value if type(value) in unchangeable else snapshot(value))
            for name, array, shape, dtype in arrays:
                value = row[name]
                if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                    array[number] = value
                else:  # from here on, `collate_field` decides
                    lists[name] = [*map(np.array, array[:number]), snapshot(value)]
                    listed = list(lists.items())
                    arrays = [other for other in arrays if other[0] != name]
        except KeyError:
            raise different_fields(names, list(row)) from None
        if len(row) != width:
            raise different_fields(names, list(row))
    return {
        name: collate_field(lists[name], known.get(name)) if name in lists else rooms[name]
        for name in names
    }


def _room_for(value: Any, count: int, column: Column | None) -> Any:
    """An empty array for `count` values like this one, if they would be stacked into one."""
    if type(value) is not np.ndarray or not value.ndim:
        return None
    if value.dtype.kind not in "biufc" or not value.dtype.isnative:
        return None
    if count * value.nbytes > _MOST_RESERVED_BYTES:
        return None
    room = np.empty((count, *value.shape), value.dtype)
    return room if column is None or _is_stacked_as_stated(room, column) else None
