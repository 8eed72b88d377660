"""Columns that describe the rows of several sources, and values brought to those columns."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.schema.columns import Column, Columns, common_raw_dtype, common_shape


def common_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any] | None:
    """A dtype that holds the values of all these exactly, if there is one."""
    if all(dtype == dtypes[0] for dtype in dtypes):
        return dtypes[0]
    if not all(dtype.kind in "biuf" for dtype in dtypes):
        return None
    wide: np.dtype[Any] = np.result_type(*dtypes)
    has_long_integers = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return None if wide.kind == "f" and has_long_integers else wide


def common_columns(every: Sequence[Columns]) -> Columns | None:
    """Columns that describe the rows of all these sources, if there are any."""
    if any(columns.keys() != every[0].keys() for columns in every):
        return None
    common = {}
    for name in every[0]:
        column = _common_column([columns[name] for columns in every])
        if column is None:
            return None
        common[name] = column
    return common


def _common_column(every: list[Column]) -> Column | None:
    first = every[0]
    nullable = any(column.nullable for column in every)
    types: list[Any] = [column.type for column in every]
    # Classes have been joined by now, so each list of names begins the longest.
    names = max((getattr(kind, "names", None) or [] for kind in types), key=len) or None
    if all(column == first for column in every) and getattr(first.type, "names", None) == names:
        return first
    if names and all(isinstance(kind, fields.Label) for kind in types):
        return Column(fields.Label(names), nullable)
    if all(isinstance(kind, dict) for kind in types):
        children = common_columns(types)
        return None if children is None else Column(children, nullable)
    shapes = [column.shape for column in every if column.shape is not None]
    have_one_rank = len(shapes) == len(every) and len(set(map(len, shapes))) == 1
    shape = common_shape(*shapes) if have_one_rank else None
    if isinstance(first.type, fields.MediaField):
        if len({column.decoded is None for column in every}) > 1:
            return None  # one source gives files, and another arrays
    if not names and all(kind == first.type for kind in types):
        decoded = shape if first.decoded else None
        return Column(first.type, nullable, decoded, raw_dtype=common_raw_dtype(every))
    if shape is None or not all(isinstance(kind, fields.Array | fields.Label) for kind in types):
        return None
    names = names if all(getattr(kind, "names", None) for kind in types) else None
    dtype = common_dtype([getattr(kind, "dtype", np.dtype(np.int64)) for kind in types])
    return None if dtype is None else Column(fields.Array(dtype, shape, names=names), nullable)


def rate_fields(columns: Columns) -> dict[str, str]:
    """The `{name}_rate` that comes with each decoded audio field, and that field's name."""
    return {
        f"{name}_rate": name
        for name, column in columns.items()
        if isinstance(column.type, fields.Audio) and column.decoded
    }


def with_rates(columns: Columns) -> Columns:
    """The columns of all top-level fields that a row has."""
    rates = {
        rate: Column(fields.Array(np.int64), columns[audio].nullable)
        for rate, audio in rate_fields(columns).items()
    }
    return columns | rates


def with_nested_rates(columns: Columns) -> Columns:
    """The columns of all fields that a row has, at any depth."""
    return {
        name: dataclasses.replace(column, type=with_nested_rates(column.type))
        if isinstance(column.type, dict)
        else column
        for name, column in with_rates(columns).items()
    }


def without_rates(columns: Columns) -> Columns:
    """The inverse of `with_nested_rates`. A rate whose audio is gone stays, as a plain field."""
    rates = rate_fields(columns)
    return {
        name: dataclasses.replace(column, type=without_rates(column.type))
        if isinstance(column.type, dict)
        else column
        for name, column in columns.items()
        if name not in rates
    }


def rate_names(columns: Columns, prefix: str = "") -> frozenset[tuple[str, str]]:
    """Each decoded audio field at any depth, with its rate."""
    pairs = {(prefix + audio, prefix + rate) for rate, audio in rate_fields(columns).items()}
    for name, column in columns.items():
        if isinstance(column.type, dict):
            pairs |= rate_names(column.type, f"{prefix}{name}/")
    return frozenset(pairs)


def cast_up(values: Any, column: Column) -> Any:
    """A value, or an array of values, in the column's dtype. Nothing is ever narrowed."""
    if isinstance(column.type, dict) and isinstance(values, dict):
        return cast_row_up(values, column.type)
    if column.raw_dtype and isinstance(values, np.ndarray):
        return values.astype(np.promote_types(values.dtype, column.raw_dtype), copy=False)
    if isinstance(column.type, fields.Array) and isinstance(values, np.ndarray | np.generic):
        dtype = column.type.dtype
        if values.dtype != dtype and common_dtype([values.dtype, dtype]) == dtype:
            return values.astype(dtype)
    return values


def cast_row_up(row: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """A row of one source, in the dtypes of the columns that it shares with others."""
    return {
        name: cast_up(value, columns[name]) if name in columns else value
        for name, value in row.items()
    }
