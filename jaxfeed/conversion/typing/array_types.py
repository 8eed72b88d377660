"""The type of a field of numbers, of arrays, or of lists that an array holds exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.typing.widening import EMPTY, NATURAL, STORED, WIDE, Misfit
from jaxfeed.errors import InputError
from jaxfeed.storage.columns import Column, Path
from jaxfeed.storage.labels import ClassIds

PYTHON_NUMBERS: dict[type, Any] = {bool: bool, int: np.int64, float: np.float64, complex: complex}
JSON = Column(fields.Json())
_EMPTY_LIST = Column(fields.Json(), notes=frozenset({EMPTY}))


def common_shape(shapes: set[Any]) -> tuple[int | None, ...]:
    return tuple(axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True))


def of_arrays(values: list[Any], hint: Column | None, path: Path) -> tuple[list[Column], Any]:
    columns, arrays = [], []
    alike: dict[Any, list[Any]] = {}
    for value in values:
        if isinstance(value, list | tuple):
            array = _rectangular(value, 0) if value else np.empty(0)
        elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise Misfit("is a masked array. Fill it, and store the mask as a field", path)
        else:
            array = None if value.dtype.kind in "OUST" else value
        if array is None or (isinstance(value, list | tuple) and not value):
            columns.append(JSON if array is None else _EMPTY_LIST)
        else:
            alike.setdefault((array.dtype, array.ndim), []).append(array)
        arrays.append(array)
    columns = list({id(column): column for column in columns}.values())
    for (dtype, _), some in alike.items():
        columns.append(array_column(dtype, common_shape({a.shape for a in some}), some, hint, path))
    return columns, arrays


def _rectangular(value: Any, depth: int) -> Any:
    """A list as an array, or None if an array would not hold it exactly."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" and value.size else None
    types = set(map(type, value))
    try:
        if types == {int} or types == {bool} or types == {float}:
            return np.array(value, PYTHON_NUMBERS[types.pop()])
        if types == {int, float}:
            array = np.array(value, np.float64)
            return array if array.tolist() == list(value) or np.nanmax(abs(array)) < 2**53 else None
    except OverflowError:
        return None
    if len(types) == 1 and issubclass(next(iter(types)), np.number | np.bool_):
        return np.array(value)
    if not types or not types <= {list, tuple, np.ndarray} or depth >= 16:
        return None
    parts = []
    for item in value:
        parts.append(_rectangular(item, depth + 1))
        if parts[-1] is None or parts[-1].shape != parts[0].shape:
            return None
    dtypes = {part.dtype for part in parts}
    widens = dtypes == {np.dtype("i8"), np.dtype("f8")} and not _is_wide(
        [p for p in parts if p.dtype == "i8"]
    )
    return np.stack(parts) if len(dtypes) == 1 or widens else None


def _is_wide(arrays: list[Any]) -> bool:
    flat = _flat(arrays)
    return bool(flat.size and (flat.max() > 2**53 or flat.min() < -(2**53)))


def array_column(
    dtype: Any, shape: Any, arrays: list[Any], hint: Column | None, path: Path
) -> Column:
    """The column of these arrays. In an append it has the stored dtype, if that holds them."""
    try:
        kind = fields.Array(dtype, shape)
    except InputError as error:
        raise Misfit(f"cannot be stored. {str(error).rstrip('.')}", path) from None
    if hint and STORED in hint.notes and isinstance(hint.type, fields.Array):
        if _holds(hint.type.dtype, kind.dtype, arrays):
            kind = fields.Array(hint.type.dtype, shape)
    if names := _class_names(arrays):
        kind = fields.Array(kind.dtype, shape, names=names)
    notes = {NATURAL} if kind.dtype.kind == "u" else set()
    if kind.dtype.kind in "iu" and kind.dtype.itemsize == 8:
        flat = _flat(arrays)
        if _is_wide([flat]):
            notes.add(WIDE)
        if not flat.size or flat.min() >= 0:
            notes.add(NATURAL)
    return Column(kind, notes=frozenset(notes))


def _class_names(arrays: list[Any]) -> list[str] | None:
    first = arrays[0]
    if not isinstance(first, ClassIds) or first.dtype.kind not in "iu":
        return None
    alike = all(isinstance(array, ClassIds) and array.names == first.names for array in arrays)
    return first.names if alike else None


def _holds(dtype: np.dtype[Any], given: np.dtype[Any], arrays: list[Any]) -> bool:
    """Whether another dtype of numbers holds these arrays exactly."""
    if dtype == given or dtype.kind not in "iufV" or given.kind not in "iuf":
        return False
    flat = _flat(arrays)
    with np.errstate(all="ignore"):
        cast = flat.astype(dtype)
        same_sign = ((cast < 0) == (flat < 0)).all()
        return bool(same_sign) and np.array_equal(cast.astype(given), flat, equal_nan=True)


def _flat(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)
