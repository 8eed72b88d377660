"""Holds the rows of the user's code to the schema that the user has declared for them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.functions import snapshot
from jaxfeed.storage.columns import Columns, Schema, from_schema
from jaxfeed.support import checks

# Media that are decoded already are declared as arrays.
_PYTHON_TYPES = {
    fields.Text: str,
    fields.Bytes: bytes,
    fields.Image: bytes,
    fields.Audio: bytes,
    fields.Frames: list,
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
            value = _fit_array(name, value, column.type)
        elif isinstance(column.type, fields.Label):
            value = _fit_array(name, value, fields.Array(np.int64))
            if not -1 <= value < len(column.type.names):
                raise ValueError(f"field {name!r} is {value}, which is none of its classes.")
        elif not isinstance(value, _PYTHON_TYPES.get(type(column.type), object)):
            raise ValueError(
                f"field {name!r} is declared as {column.type}, but is {type(value).__name__}."
            )
        fitted[name] = value
    return fitted


def _fit_array(name: str, value: Any, kind: fields.Array) -> Any:
    if value is None and kind.fill is not None:
        return np.full([size or 0 for size in kind.shape], kind.fill, kind.dtype)[()]
    array = np.asarray(snapshot(value) if isinstance(value, np.ma.MaskedArray) else value)
    if array.shape == (0,) and kind.shape[:1] in ((None,), (0,)):  # [] has any rank
        array = array.reshape([size or 0 for size in kind.shape])
    fits = array.ndim == len(kind.shape) and all(
        stated in (None, size) for stated, size in zip(kind.shape, array.shape, strict=True)
    )
    loses_imaginary = array.dtype.kind == "c" and kind.dtype.kind != "c"
    if not fits or loses_imaginary or array.dtype.kind in "OUS":
        raise ValueError(
            f"field {name!r} is declared as {kind}, but is {array.dtype} {array.shape}."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(kind.dtype, copy=False)
    if cast is not array and kind.dtype.kind not in "mM":
        # Floats may be rounded, but must not overflow.
        is_lost = cast != array if kind.dtype.kind in "biu" else np.isinf(cast) & ~np.isinf(array)
        if is_lost.any():
            raise ValueError(
                f"field {name!r} is declared as {kind}, which cannot hold {array[is_lost][0]}."
            )
    return cast[()]
