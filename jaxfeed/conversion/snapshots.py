"""Copies of the rows that a user's code gives, since it may fill the same buffer for the next."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed.storage.columns import MAX_DEPTH
from jaxfeed.storage.json_values import JsonObject

_UNCHANGING = {int, float, bool, str, bytes, type(None)}


def snapshot(value: Any, depth: int = 0) -> Any:
    """A value that stays as it is now, whatever is done to `value` or to its parts."""
    if type(value) in _UNCHANGING or depth > MAX_DEPTH + 1:  # too deep: refused with its field
        return value
    if isinstance(value, np.ndarray):
        return copy.deepcopy(value) if value.dtype.hasobject else value.copy()
    if isinstance(value, Mapping):
        items = {name: snapshot(item, depth + 1) for name, item in value.items()}
        return JsonObject(items) if isinstance(value, JsonObject) else items
    if isinstance(value, list | tuple):
        if _UNCHANGING.issuperset(map(type, value)):
            return value[:]
        parts = [snapshot(item, depth + 1) for item in value]
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if type(value).__module__.startswith("PIL.") and hasattr(value, "copy"):
        return value.copy()
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return np.asarray(value).copy()  # a tensor of another library
    return value
