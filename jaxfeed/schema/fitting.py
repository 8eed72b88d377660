"""Fits values to a type that the user has declared."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.schema.columns import Columns, Schema, from_schema
from jaxfeed.schema.marks import plain_scalar
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.support import checks

# Media that are decoded already are declared as arrays.
_PYTHON_TYPES = {
    fields.Text: str,
    fields.Bytes: bytes,
    fields.Image: bytes,
    fields.Audio: bytes,
    fields.Frames: list,
    fields.Images: list,
    fields.Video: bytes,
}


def declared_columns(schema: Schema | None) -> Columns | None:
    return None if schema is None else from_schema(schema)


def fit_row(row: Any, columns: Columns) -> dict[str, Any]:
    """The row with its numbers as declared. It raises where that would change a value."""
    if not isinstance(row, Mapping) or row.keys() != columns.keys():
        found = checks.listing(row) if isinstance(row, Mapping) else type(row).__name__
        raise ValueError(f"the schema has the fields {checks.listing(columns)}, not {found}.")
    fitted = {}
    for name, column in columns.items():
        value = row[name]
        if isinstance(column.type, dict):
            value = fit_row(value, column.type)
        elif isinstance(column.type, fields.Array):
            value = _fit_field(name, value, column.type)
        elif isinstance(column.type, fields.Label):
            value = _fit_field(name, value, fields.Array(np.int64))
            if not -1 <= value < len(column.type.names):
                raise ValueError(f"field {name!r} is {value}, which is none of its classes.")
        elif not isinstance(value, _PYTHON_TYPES.get(type(column.type), object)):
            raise ValueError(
                f"field {name!r} is declared as {column.type}, but is {type(value).__name__}."
            )
        fitted[name] = value
    return fitted


def _fit_field(name: str, value: Any, kind: fields.Array) -> Any:
    if value is None and kind.fill is not None:
        return np.full([size or 0 for size in kind.shape], kind.fill, kind.dtype)[()]
    array = np.asarray(snapshot(value) if isinstance(value, np.ma.MaskedArray) else value)
    try:
        return fit_array(array, kind, rounds=True)[()]
    except ValueError as error:
        raise ValueError(f"field {name!r} is declared as {kind}, but {error}.") from None


def fit_array(value: Any, kind: fields.Array, rounds: bool = False) -> Any:
    """An array of this type with the same values, or a `ValueError` that says why there is none.

    With `rounds`, floats and times may lose precision, as a map's float64 must to be a float32.
    """
    is_time = kind.dtype.kind in "mM"
    if is_time and isinstance(value, str):
        value = np.datetime64(value)
    # As objects, Python's numbers stay exact until they are compared with the result.
    exact = isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__") or is_time
    given = np.asarray(plain_scalar(value), None if exact else object)
    if not given.size and given.ndim == 1 and kind.shape[:1] in ((None,), (0,)):
        given = given.reshape([n or 0 for n in kind.shape])
    axes = zip(given.shape, kind.shape, strict=False)
    if given.ndim != len(kind.shape) or any(want not in (None, n) for n, want in axes):
        raise ValueError(f"its shape is {given.shape}")
    if given.dtype == kind.dtype:
        return given
    if given.dtype == object:
        types = set(map(type, given.flat))
        numeric = all(issubclass(t, numbers.Number | np.bool_) for t in types)
    else:
        kinds = "biufVc" if kind.dtype.kind == "c" else "biufV"
        numeric = given.dtype.kind in (kind.dtype.kind if is_time else kinds)
    if not numeric:
        raise ValueError("it is not made of times" if is_time else "it is not made of numbers")
    with np.errstate(all="ignore"):
        cast = given.astype(kind.dtype)
        back = cast.astype(given.dtype)
        same = np.asarray(((back == given) & (cast == given)) | ((back != back) & (given != given)))
        if rounds and kind.dtype.kind not in "biu":
            # A coarser unit of time rounds, but a finer one overflows.
            same |= np.can_cast(kind.dtype, given.dtype) if is_time else np.isfinite(cast)
        if not same.all() and kind.dtype.kind == "f" and given.dtype.kind in "fO":
            same |= cast.astype(str).astype(np.float64) == given  # 0.1 is still 0.1 as a float32
    if not same.all():
        raise ValueError(f"{given[~same].flat[0]} would become {cast[~same].flat[0]}")
    return cast
