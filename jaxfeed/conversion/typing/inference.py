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
from jaxfeed.conversion.typing import declared, schema_paths
from jaxfeed.conversion.typing.value_types import Seen, each_of, infer, media_column
from jaxfeed.conversion.typing.whole_columns import observe_whole
from jaxfeed.conversion.typing.widening import (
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
from jaxfeed.datasets.batches import each
from jaxfeed.media import sounds
from jaxfeed.storage import json_values
from jaxfeed.storage.columns import MAX_DEPTH, Column, Path
from jaxfeed.storage.json_values import JsonObject
from jaxfeed.storage.labels import ClassId

_NONE = type(None)
# A record has a place for every field. Dicts are refused if, in so many rows, they have more than
# so many keys in all and the average one lacks all but this share of them.
_SPARSE_ROWS, _SPARSE_KEYS, _SPARSE_SHARE = 128, 1024, 0.01


def observe_table(
    table: Mapping[str, Any], count: int, hint: Column | None, folder: str, path: Path = ()
) -> Seen:
    """The column that holds both `hint` and these values, and the values ready for the codec."""
    if hint and isinstance(hint.type, dict) and all(isinstance(name, str) for name in table):
        hint = schema_paths.as_in_table(hint, table)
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
    if whole := observe_whole(values, hint, path):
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
        rates = (
            rates
            if rates is None
            else [r for r, v in zip(rates, values, strict=True) if v is not None]
        )
    if hint and is_declared:
        column, ready = _fit_all(present, hint, folder, path, rates)
    elif all(issubclass(kind, Mapping) and kind is not JsonObject for kind in types):
        column, ready = observe_table(
            to_table(present, hint, path), len(present), hint, folder, path
        )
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
    if isinstance(kind, fields.Image | fields.Audio | fields.Frames):
        return widen(hint, media_column(kind, ready, path, rates), path), ready
    return replace(hint, type=kind), ready
