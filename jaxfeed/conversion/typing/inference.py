"""Finds the type of each field from its values, a column of values at a time."""

from __future__ import annotations

import contextlib
import operator
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.typing import declared
from jaxfeed.conversion.typing.values import Seen, array_column, each_of, infer, media_column
from jaxfeed.datasets.core.batches import each
from jaxfeed.media import sounds
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import MAX_DEPTH, Column, Columns, Path
from jaxfeed.schema.marks import ClassId, ClassIds, JsonObject
from jaxfeed.schema.widening import (
    DECLARED,
    FRESH,
    NULL,
    NULL_COLUMN,
    STORED,
    UNSEEN,
    Misfit,
    Unworkable,
    absent,
    check_width,
    keys_as_data,
    widen,
)
from jaxfeed.storage.format import json_values
from jaxfeed.storage.format.arrow_column import ArrowColumn


def as_stored(declared: Columns, stored: Columns) -> Columns:
    """The declared columns, nested where their names are paths of stored fields."""
    paths = {name: field_paths.find(name, stored) or (name,) for name in declared}
    nested = {name: column for name, column in declared.items() if len(paths[name]) == 1}
    for name, path in paths.items():
        if len(path) > 1:
            nested = field_paths.with_value(nested, path, declared[name])
    return nested


def _as_in_table(hint: Column, table: Mapping[str, Any]) -> Column:
    """Moves each declared path into the dict that it begins with, unless a field has that name."""
    assert isinstance(hint.type, dict)
    known = dict(hint.type)
    for name, column in hint.type.items():
        if "/" not in name or UNSEEN not in column.notes or name in table:
            continue
        starts = [key for key in table if name.startswith(f"{key}/") and _has_dicts(table[key])]
        if not starts:
            continue
        key = max(starts, key=len)
        outer = known.get(key, absent(hint))
        if outer is None or NULL in outer.notes:
            outer = Column({}, nullable=outer is not None, notes=frozenset({FRESH}))
        if isinstance(outer.type, dict):
            was_missing = FRESH not in outer.notes and declared.filler(column) is None
            inner = replace(known.pop(name), nullable=was_missing)
            known[key] = replace(outer, type=outer.type | {name[len(key) + 1 :]: inner})
    return replace(hint, type=known)


def _has_dicts(values: Any) -> bool:
    if isinstance(values, list):
        return any(isinstance(value, Mapping) for value in values)
    return isinstance(values, dict)


def _observe_whole(values: Any, hint: Column | None, path: Path) -> Seen | None:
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
    has_nulls = isinstance(values, ArrowColumn) and values.array.null_count > 0
    as_they_are = (widen(hint, NULL_COLUMN) if has_nulls else hint), values
    if isinstance(values, ArrowColumn) and not isinstance(values.type, fields.Array):
        return as_they_are if values.type == kind else None
    if not isinstance(kind, fields.Array) or kind.names:
        return None
    with contextlib.suppress(ValueError):  # taken one by one, the value at fault is named
        if not isinstance(values, ArrowColumn):
            return hint, declared.fit_column(values, kind)
        if not values.is_list and (kind.fill is not None or not has_nulls):
            numbers = declared.fit_column(values.numbers(), kind)
            return hint, np.where(values.is_present(), numbers, kind.fill) if has_nulls else numbers
        if values.is_list and kind.shape == (None,) and (kind.fill is None or not has_nulls):
            declared.fit_column(values.numbers(), fields.Array(kind.dtype))  # the codec casts them
            return as_they_are
    return None


_NONE = type(None)
# A record has a place for every field. Dicts are refused if, in so many rows, they have more than
# so many keys in all and the average one lacks all but this share of them.
_SPARSE_ROWS, _SPARSE_KEYS, _SPARSE_SHARE = 128, 1024, 0.01


def observe_table(
    table: Mapping[str, Any], count: int, hint: Column | None, folder: str, path: Path = ()
) -> Seen:
    """The column that holds both `hint` and these values, and the values ready for the codec."""
    if hint and isinstance(hint.type, dict) and all(isinstance(name, str) for name in table):
        hint = _as_in_table(hint, table)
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
    with_rates = (name for name in names if f"{name}_rate" in names)
    rates = {f"{name}_rate" for name in with_rates if _is_audio(known.get(name), table.get(name))}
    columns, ready = {}, {}
    for name in (name for name in names if name not in rates):
        before = known.get(name, absent(hint))
        if before and name in table and UNSEEN in before.notes:
            before = replace(before, notes=before.notes - {UNSEEN})
        values, rate = table.get(name, [None] * count), table.get(f"{name}_rate")
        columns[name], ready[name] = _observe(values, count, before, folder, (*path, name), rate)
    notes = hint.notes - {FRESH, NULL} if hint else frozenset()
    return Column(columns, bool(hint and hint.nullable), notes=notes), ready


def to_table(
    rows: Sequence[Mapping[Any, Any]], hint: Column | None, path: Path = ()
) -> dict[Any, list[Any]]:
    names = rows[0].keys()
    if set(map(len, rows)) == {len(names)}:
        try:
            return {name: list(map(operator.itemgetter(name), rows)) for name in names}
        except KeyError:
            pass
    every = dict.fromkeys(name for row in rows for name in row)
    _check_density(rows, every, hint, path)
    check_width(len(every), path)
    return {name: [row.get(name) for row in rows] for name in every}


def _check_density(
    rows: Sequence[Mapping[Any, Any]], names: Iterable[Any], hint: Column | None, path: Path
) -> None:
    known = hint.type if hint and isinstance(hint.type, dict) else {}
    chosen = {name for name, column in known.items() if column.notes & {DECLARED, STORED}}
    keys = len({*names, *known} - chosen)
    if len(rows) < _SPARSE_ROWS or keys <= _SPARSE_KEYS:
        return
    if sum(map(len, rows)) < _SPARSE_SHARE * keys * len(rows):
        raise Unworkable(
            f"has few keys, but they differ from row to row: {keys:,} so far. Every record would "
            f"need a place for each. {keys_as_data(path)}",
            path,
        )


def _is_audio(column: Column | None, values: Any) -> bool:
    if column and isinstance(column.type, fields.Audio):
        return True
    return isinstance(values, list) and any(isinstance(v, sounds.AudioFile) for v in values)


def _observe(
    values: Any, count: int, hint: Column | None, folder: str, path: Path, rates: Any
) -> Seen:
    is_declared = hint is not None and DECLARED in hint.notes
    if isinstance(values, dict) and values and not is_declared:
        column, ready = observe_table(values, count, hint, folder, path)
        return column, list(each(ready, count)) if column.nullable else ready
    if whole := _observe_whole(values, hint, path):
        return whole
    if not isinstance(values, list):
        values = list(each(values, count))
    if hint and (filler := declared.filler(hint)) is not None:
        values = [filler if value is None else value for value in values]
    types = set(map(type, values))
    present = values
    if _NONE in types:
        types.remove(_NONE)
        hint = widen(hint, NULL_COLUMN)
        if not types:
            return hint, values
        present = [value for value in values if value is not None]
        if rates is not None:
            rates = [rate for rate, value in zip(rates, values, strict=True) if value is not None]
    if hint and is_declared:
        column, ready = _fit_all(present, hint, folder, path, rates)
    elif all(issubclass(kind, Mapping) and kind is not JsonObject for kind in types):
        table = to_table(present, hint, path)
        column, ready = observe_table(table, len(present), hint, folder, path)
        ready = list(each(ready, len(present))) if column.nullable else ready
    else:
        column, ready = infer(present, types, hint, path, rates)
    if isinstance(column.type, fields.Json):
        ready = each_of(present, path, "cannot be stored", _as_json)
    if present is not values:
        rest = iter(ready)
        ready = [None if value is None else next(rest) for value in values]
    return column, ready


def _as_json(value: Any) -> bytes:
    # An array here stands for a list, in a field whose other lists are ragged.
    plain = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return json_values.encode(value.tolist() if plain else value)


def _fit_all(values: list[Any], hint: Column, folder: str, path: Path, rates: Any) -> Seen:
    kind = hint.type
    assert not isinstance(kind, dict)
    if isinstance(kind, fields.Json):
        return hint, values
    if isinstance(kind, fields.Label) and isinstance(values[0], ClassId):
        if values[0].label.names[: len(kind.names)] == kind.names:  # an append brings new classes
            kind = values[0].label
    if isinstance(kind, fields.Array) and set(map(type, values)) in ({int}, {float}):
        with contextlib.suppress(ValueError, OverflowError):  # found again below, with its value
            numbers = np.array(values, type(values[0]))
            return hint, declared.fit_column(numbers, kind)
    rates = [None] * len(values) if rates is None else rates

    def fit(value: Any, rate: Any) -> Any:
        return declared.fit(value, kind, folder, rate)

    ready = each_of(values, path, f"does not fit {reprlib.repr(kind)[:60]}", fit, rates)
    if isinstance(kind, fields.MediaField):
        return widen(hint, media_column(kind, ready, path, rates), path), ready
    return replace(hint, type=kind), ready
