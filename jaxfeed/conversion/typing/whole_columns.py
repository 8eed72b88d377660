"""Finds the type of a column that is one NumPy or Arrow array, with no look at each value."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.typing import declared
from jaxfeed.conversion.typing.array_types import array_column
from jaxfeed.conversion.typing.value_types import Seen
from jaxfeed.conversion.typing.widening import DECLARED, NULL_COLUMN, widen
from jaxfeed.storage.arrow_column import ArrowColumn
from jaxfeed.storage.columns import Column, Path
from jaxfeed.storage.labels import ClassIds


def observe_whole(values: Any, hint: Column | None, path: Path) -> Seen | None:
    """The column that holds `hint` and these values. None if they must be taken one by one."""
    is_numpy = isinstance(values, np.ndarray) and values.dtype.kind in "biufcmMV"
    is_arrow = isinstance(values, ArrowColumn) and values.array.null_count < len(values)
    if not is_numpy and not is_arrow:
        return None
    if hint and DECLARED in hint.notes:
        return _fitted(values, hint)
    if is_numpy:
        column = array_column(values.dtype, values.shape[1:], [values], hint, path)
    else:
        column = _arrow_column(values, hint, path)
    column = widen(hint, column, path)
    if isinstance(column.type, fields.Json):
        return None
    if is_arrow and values.is_list and column.stacks:
        return column, values.numbers().reshape(len(values), *(column.shape or ()))
    return column, values


def _arrow_column(values: ArrowColumn, hint: Column | None, path: Path) -> Column:
    kind, column = values.type, Column(values.type)
    if isinstance(kind, fields.Array):
        shape: tuple[int | None, ...] = ()
        if values.is_list:
            lengths = values.lengths()[values.is_present()]
            shape = (int(lengths[0]) if (lengths == lengths[0]).all() else None,)
        numbers = ClassIds.of(values.numbers(), kind.names)
        column = array_column(kind.dtype, shape, [numbers], hint, path)
    return widen(column, NULL_COLUMN) if values.array.null_count else column


def _fitted(values: Any, hint: Column) -> Seen | None:
    kind = hint.type
    if isinstance(values, ArrowColumn) and not isinstance(values.type, fields.Array):
        return _with_nulls(values, hint) if values.type == kind else None
    if not isinstance(kind, fields.Array) or kind.names:
        return None
    with contextlib.suppress(ValueError):  # taken one by one, the value at fault is named
        if not isinstance(values, ArrowColumn):
            return hint, declared.fit_column(values, kind)
        if values.is_list:
            return _fitted_lists(values, hint, kind)
        numbers = declared.fit_column(values.numbers(), kind)
        if not values.array.null_count:
            return hint, numbers
        if kind.fill is not None:
            return hint, np.where(values.is_present(), numbers, kind.fill)
    return None


def _fitted_lists(values: ArrowColumn, hint: Column, kind: fields.Array) -> Seen | None:
    if kind.shape != (None,) or (kind.fill is not None and values.array.null_count):
        return None
    declared.fit_column(values.numbers(), fields.Array(kind.dtype))  # the codec casts them
    return _with_nulls(values, hint)


def _with_nulls(values: ArrowColumn, hint: Column) -> Seen:
    return widen(hint, NULL_COLUMN) if values.array.null_count else hint, values
