"""Lets a schema name a nested field by its path, as in "steps/image"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxfeed.conversion.typing.declared import filler
from jaxfeed.conversion.typing.widening import FRESH, NULL, UNSEEN, absent
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Column, Columns


def as_stored(declared: Columns, stored: Columns) -> Columns:
    """The declared columns, nested where their names are paths of stored fields."""
    paths = {name: field_paths.find(name, stored) or (name,) for name in declared}
    nested = {name: column for name, column in declared.items() if len(paths[name]) == 1}
    for name, path in paths.items():
        if len(path) > 1:
            nested = field_paths.with_value(nested, path, declared[name])
    return nested


def as_in_table(hint: Column, table: Mapping[str, Any]) -> Column:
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
            was_missing = FRESH not in outer.notes and filler(column) is None
            inner = replace(known.pop(name), nullable=was_missing)
            known[key] = replace(outer, type=outer.type | {name[len(key) + 1 :]: inner})
    return replace(hint, type=known)


def _has_dicts(values: Any) -> bool:
    if isinstance(values, list):
        return any(isinstance(value, Mapping) for value in values)
    return isinstance(values, dict)
