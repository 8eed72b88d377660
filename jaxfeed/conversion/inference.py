"""Finds the type of each field from its values, a column of values at a time."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion import declared
from jaxfeed.conversion.widening import (
    DECLARED,
    EMPTY,
    FRESH,
    NULL,
    NULL_COLUMN,
    UNSEEN,
    WIDE,
    Misfit,
    absent,
    check_width,
    widen,
)
from jaxfeed.datasets.batches import each
from jaxfeed.errors import InputError
from jaxfeed.media import images, sounds
from jaxfeed.storage import json_values
from jaxfeed.storage.columns import MAX_DEPTH, Column, Path
from jaxfeed.storage.json_values import JsonObject
from jaxfeed.storage.labels import ClassId

Seen = tuple[Column, Any]

_NONE = type(None)
_PYTHON_NUMBERS: dict[type, Any] = {bool: bool, int: np.int64, float: np.float64, complex: complex}
_JSON = Column(fields.Json())
_EMPTY_LIST = Column(fields.Json(), notes=frozenset({EMPTY}))


def observe_table(
    table: Mapping[str, Any], count: int, hint: Column | None, folder: str, path: Path = ()
) -> Seen:
    """The column that holds both `hint` and these values, and the values ready for the codec."""
    known = hint.type if hint and isinstance(hint.type, dict) else {}
    if hint and not isinstance(hint.type, dict) and NULL not in hint.notes:
        widen(hint, Column({}), path)
    if odd := [name for name in table if not isinstance(name, str)]:
        raise Misfit(
            f"has the key {odd[0]!r}, but field names are text. Declare such a dict as Json()", path
        )
    if len(path) > MAX_DEPTH:
        raise Misfit(f"is nested deeper than the limit of {MAX_DEPTH} levels", path[:1])
    names = [name for name, column in known.items() if UNSEEN not in column.notes]
    names = list(dict.fromkeys([*names, *table, *known]))
    check_width(len(names), path)
    rates = {
        f"{n}_rate"
        for n in names
        if f"{n}_rate" in names and _is_audio(known.get(n), table.get(n, ()))
    }
    columns, ready = {}, {}
    for name in (name for name in names if name not in rates):
        before = known.get(name, absent(hint))
        if before and name in table:
            before = replace(before, notes=before.notes - {UNSEEN})
        values, rate = table.get(name, [None] * count), table.get(f"{name}_rate")
        columns[name], ready[name] = _observe(values, count, before, folder, (*path, name), rate)
    notes = hint.notes - {FRESH, NULL} if hint else frozenset()
    return Column(columns, bool(hint and hint.nullable), notes=notes), ready


def to_table(rows: Sequence[Mapping[Any, Any]], path: Path = ()) -> dict[Any, list[Any]]:
    names = rows[0].keys()
    if set(map(len, rows)) == {len(names)}:
        try:
            return {name: list(map(operator.itemgetter(name), rows)) for name in names}
        except KeyError:
            pass
    every = dict.fromkeys(name for row in rows for name in row)
    check_width(len(every), path)
    return {name: [row.get(name) for row in rows] for name in every}


def _is_audio(column: Column | None, values: Any) -> bool:
    if column and isinstance(column.type, fields.Audio):
        return True
    return isinstance(values, list) and any(isinstance(v, sounds.AudioFile) for v in values)


def _observe(
    values: Any, count: int, hint: Column | None, folder: str, path: Path, rates: Any
) -> Seen:
    is_declared = hint is not None and DECLARED in hint.notes
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufcmM" and not is_declared:
        column = widen(hint, _array_column(values.dtype, values.shape[1:], [values], path), path)
        if not isinstance(column.type, fields.Json):
            return column, values
    if not isinstance(values, list):
        values = list(each(values, count))
    types = set(map(type, values))
    present = values
    if _NONE in types:
        types.remove(_NONE)
        hint = widen(hint, NULL_COLUMN)
        if not types:
            return hint, values
        present = [value for value in values if value is not None]
        rates = (
            rates
            if rates is None
            else [r for r, v in zip(rates, values, strict=True) if v is not None]
        )
    if hint and is_declared:
        column, ready = _fit_all(present, hint, folder, path, rates)
    elif all(issubclass(kind, Mapping) and kind is not JsonObject for kind in types):
        column, ready = observe_table(to_table(present, path), len(present), hint, folder, path)
        ready = list(each(ready, len(present))) if column.nullable else ready
    else:
        column, ready = _infer(present, types, hint, path, rates)
    if isinstance(column.type, fields.Json):
        ready = _each_of(present, path, "cannot be stored", _as_json)
    if present is not values:
        rest = iter(ready)
        ready = [None if value is None else next(rest) for value in values]
    return column, ready


def _as_json(value: Any) -> bytes:
    # An array here stands for a list, in a field whose other lists are ragged.
    plain = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return json_values.encode(value.tolist() if plain else value)


def _each_of(
    values: Sequence[Any], path: Path, verdict: str, function: Any, *more: Any
) -> list[Any]:
    results = []
    for arguments in zip(values, *more, strict=True):
        try:
            results.append(function(*arguments))
        except (ValueError, TypeError, OverflowError, OSError, SyntaxError, EOFError) as error:
            missing_package = isinstance(error.__cause__, ImportError)
            if missing_package or (isinstance(error, OSError) and error.errno):
                raise
            raise Misfit(f"is {_show(arguments[0])}, which {verdict}: {error}", path) from error
    return results


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"a {value.dtype} array of shape {value.shape}"
    if isinstance(value, bytes) and len(value) > 30:
        return f"{len(value):,} bytes"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge integer"
    return f"the text {reprlib.repr(value)}" if isinstance(value, str) else reprlib.repr(value)


def _fit_all(values: list[Any], hint: Column, folder: str, path: Path, rates: Any) -> Seen:
    kind = hint.type
    assert not isinstance(kind, dict)
    if isinstance(kind, fields.Json):
        return hint, values
    if isinstance(kind, fields.Label) and isinstance(values[0], ClassId):
        if values[0].label.names[: len(kind.names)] == kind.names:  # an append brings new classes
            kind = values[0].label
    rates = [None] * len(values) if rates is None else rates

    def fit(value: Any, rate: Any) -> Any:
        return declared.fit(value, kind, folder, rate)

    ready = _each_of(values, path, f"does not fit {reprlib.repr(kind)[:60]}", fit, rates)
    if isinstance(kind, fields.Image | fields.Audio):
        return widen(hint, _media_column(kind, ready, path, rates), path), ready
    return replace(hint, type=kind), ready


class _Sound(bytes):
    frames: int


def _media_column(kind: fields.Field, files: list[Any], path: Path, rates: Any) -> Column:
    """Also notes the frames of each audio file in `files`, for the index."""
    if isinstance(kind, fields.Image):
        shapes = _each_of(files, path, "cannot be read as an image", images.probe)
    else:
        shapes = []
        for at, (frames, channels, rate) in enumerate(
            _each_of(files, path, "cannot be read as audio", sounds.probe)
        ):
            if rates is not None and rates[at] is not None and rates[at] != rate:
                raise Misfit(
                    f"has the rate {rate}, but the field {path[-1]}_rate says {rates[at]!r}", path
                )
            files[at] = _Sound(files[at])
            files[at].frames = frames
            shapes.append((frames, channels))
    return Column(kind, decoded=_common_shape(set(shapes)))


def _common_shape(shapes: set[Any]) -> tuple[int | None, ...]:
    return tuple(axis[0] if len(set(axis)) == 1 else None for axis in zip(*shapes, strict=True))


def _infer(
    values: list[Any], types: set[type], hint: Column | None, path: Path, rates: Any
) -> Seen:
    if len(types) == 1:
        groups: dict[Any, Any] = {None: range(len(values))}
    else:
        groups = {}
        for at, value in enumerate(values):
            groups.setdefault(type(value), []).append(at)
    ready = list(values)
    for where in groups.values():
        alike = values if len(groups) == 1 else [values[at] for at in where]
        columns, converted = _of_one_type(alike, path, rates if len(groups) == 1 else None)
        for column in columns:
            try:
                hint = widen(hint, column, path)
            except Misfit as misfit:
                earlier = misfit.problem.split(", but ", 1)[-1]
                keep_as = "Text" if isinstance(alike[0], str | int | float) else "Json"
                raise Misfit(
                    f"is {_show(alike[0])}, but {earlier}. To keep such values, pass "
                    f'schema={{"{path[-1]}": jaxfeed.fields.{keep_as}()}}',
                    path,
                ) from None
        if len(groups) == 1:
            ready = converted
        else:
            for at, value in zip(where, converted, strict=True):
                ready[at] = value
    assert hint is not None
    return hint, ready


def _of_one_type(values: list[Any], path: Path, rates: Any) -> tuple[list[Column], Any]:
    first = values[0]
    if isinstance(first, str):
        return [Column(fields.Text())], values
    if type(first) in _PYTHON_NUMBERS:
        try:
            array = np.array(values, _PYTHON_NUMBERS[type(first)])
        except OverflowError:
            raise Misfit(
                f"is {_show(max(values, key=abs))}, which is too large for an int64. Declare the "
                'field as Array("uint64"), Text() or Json()',
                path,
            ) from None
        return [_array_column(array.dtype, (), [array], path)], array
    if isinstance(first, ClassId):
        labels = {id(value.label): value.label for value in values}.values()
        return [Column(label) for label in labels], values
    if isinstance(first, images.ImageFile | sounds.AudioFile):
        kind = fields.Image() if isinstance(first, images.ImageFile) else fields.Audio()
        files = list(values)
        return [_media_column(kind, files, path, rates)], files
    if isinstance(first, bytes | bytearray | memoryview):
        return [Column(fields.Bytes())], list(map(bytes, values))
    if isinstance(first, JsonObject):
        return [_JSON], values
    if isinstance(first, Mapping):
        return [Column({})], values  # among values of other types, so it will be refused
    if isinstance(first, list | tuple | np.ndarray | np.generic):
        return _of_arrays(values, path)
    if type(first).__module__.startswith("PIL."):
        files = _each_of(values, path, "cannot be stored", images.encode)
        return [_media_column(fields.Image(), files, path, None)], files
    for base in (bool, int, float):  # an enum, say
        if isinstance(first, base):
            return _of_one_type(list(map(base, values)), path, rates)
    if (plain := json_values.plain_scalar(first)) is not first or hasattr(first, "__array__"):
        convert = json_values.plain_scalar if plain is not first else np.asarray
        return _of_one_type(_each_of(values, path, "cannot be stored", convert), path, rates)
    raise Misfit(
        f"is a {type(first).__name__}, which cannot be stored. Turn it into text, bytes or numbers "
        "in a transform; for the path of a media file, declare the field as Image() or Audio()",
        path,
    )


def _of_arrays(values: list[Any], path: Path) -> tuple[list[Column], Any]:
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
            columns.append(_JSON if array is None else _EMPTY_LIST)
        else:
            alike.setdefault((array.dtype, array.ndim), []).append(array)
        arrays.append(array)
    columns = list({id(column): column for column in columns}.values())
    for (dtype, _), some in alike.items():
        columns.append(_array_column(dtype, _common_shape({a.shape for a in some}), some, path))
    return columns, arrays


def _rectangular(value: Any, depth: int) -> Any:
    """A list as an array, or None if an array would not hold it exactly."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" and value.size else None
    types = set(map(type, value))
    try:
        if types == {int} or types == {bool} or types == {float}:
            return np.array(value, _PYTHON_NUMBERS[types.pop()])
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
    flat = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)
    return bool(flat.size and (flat.max() > 2**53 or flat.min() < -(2**53)))


def _array_column(dtype: Any, shape: Any, arrays: list[Any], path: Path) -> Column:
    try:
        kind = fields.Array(dtype, shape)
    except InputError as error:
        raise Misfit(f"cannot be stored. {str(error).rstrip('.')}", path) from None
    wide = dtype.kind in "iu" and dtype.itemsize == 8 and _is_wide(arrays)
    return Column(kind, notes=frozenset({WIDE} if wide else ()))
