"""Rows to batches and back.

A batch is a nested dict. Each of its fields is an array with a leading row axis, or a list.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.storage.columns import Column, Columns, Path
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import Ints

Row = dict[str, Any]
Batch = dict[str, Any]


def flatten(batch: Batch, prefix: Path = ()) -> Iterator[tuple[Path, Any]]:
    for name, values in batch.items():
        if isinstance(values, dict):
            yield from flatten(values, (*prefix, name))
        else:
            yield (*prefix, name), values


def take(batch: Batch, rows: Ints) -> Batch:
    def of_field(values: Any) -> Any:
        if isinstance(values, dict):
            return take(values, rows)
        return values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]

    return {name: of_field(values) for name, values in batch.items()}


def collate(rows: Sequence[Mapping[str, Any]], columns: Columns | None = None) -> Batch:
    """Without `columns`, a field is an array if its values are numbers of one shape."""
    _check_names(rows)
    batch: Batch = {}
    for name in rows[0]:
        values, column = [row[name] for row in rows], (columns or {}).get(name)
        if column and not column.stacks and (column.nullable or not isinstance(column.type, dict)):
            batch[name] = values
        elif all(isinstance(value, Mapping) for value in values) and (
            column or all(value.keys() == values[0].keys() for value in values)
        ):
            batch[name] = collate(values, _children(column))
        else:
            batch[name] = _stack(values)
    return batch


def _stack(values: list[Any]) -> Any:
    if values[0] is None or isinstance(values[0], str | bytes):
        return values
    try:
        stacked = np.array(values)
    except (ValueError, TypeError, OverflowError):  # ragged
        return values
    if stacked.dtype.kind in "OUS":
        return values
    if stacked.dtype.kind == "f" and np.ndim(values[0]) == 0:
        if any(isinstance(v, int | np.integer) and abs(int(v)) > 2**53 for v in values):
            return values  # as floats they would change
    return stacked


def merge(parts: Sequence[Batch], places: Sequence[Ints], columns: Columns | None = None) -> Batch:
    """One batch, in which the rows of `parts[i]` stand at `places[i]`."""
    _check_names(parts)
    count = sum(map(len, places))
    batch: Batch = {}
    for name in parts[0]:
        values, column = [part[name] for part in parts], (columns or {}).get(name)
        if all(isinstance(value, dict) for value in values) and not (column and column.nullable):
            batch[name] = merge(values, places, _children(column))
            continue
        dtype = _common_dtype(values, column)
        if dtype is not None:
            batch[name] = np.empty((count, *values[0].shape[1:]), dtype)
            for value, where in zip(values, places, strict=True):
                batch[name][where] = value
            continue
        batch[name] = [None] * count
        for value, where in zip(values, places, strict=True):
            for at, item in zip(where.tolist(), each(value, len(where)), strict=True):
                batch[name][at] = item
    return batch


def merge_lazily(parts: Iterator[tuple[Batch, Ints]], count: int, columns: Columns | None) -> Batch:
    """`merge`. Where `columns` allow it, a part is copied while it is still in the CPU's cache."""
    kinds = {name: c.type for name, c in (columns or {}).items() if c.stacks}
    batch: Batch = {}
    filled: list[Ints] = []
    for part, where in parts:
        if not kinds or not all(_is_as_stated(v, kinds.get(name)) for name, v in part.items()):
            every = [*((take(batch, rows), rows) for rows in filled), (part, where), *parts]
            return merge([b for b, _ in every], [rows for _, rows in every], columns)
        batch = batch or {n: np.empty((count, *v.shape[1:]), v.dtype) for n, v in part.items()}
        for name, values in part.items():
            batch[name][where] = values
        filled.append(where)
    return batch


def _is_as_stated(values: Any, kind: Any) -> bool:
    if not isinstance(values, np.ndarray) or not isinstance(kind, fields.Array):
        return False
    return bool(values.dtype == kind.dtype and values.shape[1:] == kind.shape)


def each(values: Any, count: int) -> Iterator[Any]:
    """The rows of a batch, or of one of its fields."""
    if not isinstance(values, dict):
        rows: Iterator[Any] = iter(values)
        return rows
    if not values:
        return ({} for _ in range(count))
    by_row = zip(*(each(field, count) for field in values.values()), strict=True)
    return (dict(zip(values, row, strict=True)) for row in by_row)


def _children(column: Column | None) -> Columns | None:
    return column.type if column and isinstance(column.type, dict) else None


def _common_dtype(values: list[Any], column: Column | None) -> Any:
    if (column and not column.stacks) or not all(isinstance(v, np.ndarray) for v in values):
        return None
    if any(value.shape[1:] != values[0].shape[1:] for value in values):
        return None
    if column and isinstance(column.type, fields.Array):
        return column.type.dtype  # the same whichever sources this batch happens to hold
    return _promote([value.dtype for value in values])


def _promote(dtypes: list[Any]) -> Any:
    """A dtype that holds all of these exactly, if there is one."""
    if all(dtype == dtypes[0] for dtype in dtypes):
        return dtypes[0]
    kinds = {dtype.kind for dtype in dtypes}
    if not kinds <= set("biuf"):
        return None
    wide = np.result_type(*dtypes)
    lossy = wide.kind == "f" and any(d.kind in "iu" and d.itemsize == 8 for d in dtypes)
    return None if lossy else wide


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


def common_columns(every: Sequence[Columns]) -> Columns | None:
    """Columns that describe the rows of all these sources, if there are any."""
    if any(columns.keys() != every[0].keys() for columns in every):
        return None
    common = {name: _common_column([columns[name] for columns in every]) for name in every[0]}
    return None if None in common.values() else common  # type: ignore[return-value]


def _common_column(every: list[Column]) -> Column | None:
    first = every[0]
    if all(column == first for column in every):
        return first
    nullable = any(column.nullable for column in every)
    types: list[Any] = [column.type for column in every]
    if all(isinstance(kind, dict) for kind in types):
        children = common_columns(types)
        return None if children is None else Column(children, nullable)
    shapes = [column.shape for column in every]
    shape = None
    if None not in shapes and len({len(axes or ()) for axes in shapes}) == 1:
        shape = tuple(a[0] if len(set(a)) == 1 else None for a in zip(*shapes, strict=True))
    if all(kind == types[0] for kind in types):
        return Column(first.type, nullable, shape if first.decoded else None)
    if shape is None or not all(isinstance(kind, fields.Array | fields.Label) for kind in types):
        return None
    dtype = _promote([getattr(kind, "dtype", np.dtype(np.int64)) for kind in types])
    return None if dtype is None else Column(fields.Array(dtype, shape), nullable)
