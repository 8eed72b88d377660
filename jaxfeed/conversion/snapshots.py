"""Copies of the rows that a user's code gives, since it may fill the same buffer for the next.

Unlike the copies in `datasets.functions`, they keep the marks that decide a stored type, such as
`JsonObject` and `ClassIds`, and stop at the depth that can be stored.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed.storage.columns import MAX_DEPTH
from jaxfeed.storage.json_values import JsonObject

_NUMBERS = {int, float, bool, type(None)}


def snapshot(value: Any) -> Any:
    """A value that stays as it is now, whatever is done to `value` or to its parts."""
    return snapshot_and_size(value)[0]


def snapshot_and_size(value: Any, depth: int = 0) -> tuple[Any, int]:
    """The same, with a rough count of its bytes."""
    if type(value) in _NUMBERS:
        return value, 8
    if isinstance(value, str | bytes):
        return value, len(value)
    if isinstance(value, np.ndarray):
        return copy.deepcopy(value) if value.dtype.hasobject else value.copy(), value.nbytes
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if depth > MAX_DEPTH + 1:  # refused later, with its field
        return value, 0
    if isinstance(value, Mapping):
        items, total = JsonObject() if isinstance(value, JsonObject) else {}, 0
        for name, item in value.items():
            items[name], size = snapshot_and_size(item, depth + 1)
            total += size
        return items, total
    if isinstance(value, list | tuple):
        if _NUMBERS.issuperset(map(type, value)):
            return value[:], 8 * len(value)
        sized = [snapshot_and_size(item, depth + 1) for item in value]
        parts = [item for item, _ in sized]
        total = sum(size for _, size in sized)
        return parts if isinstance(value, list) else getattr(value, "_make", tuple)(parts), total
    pixels = getattr(value, "width", 0) * getattr(value, "height", 0)
    return _copy_of_object(value), getattr(value, "nbytes", 64) + pixels


def _copy_of_object(value: Any) -> Any:
    """Of an image or of another library's array. It keeps its type, as a transform may get it."""
    if isinstance(value, np.generic):
        return value
    if type(value).__module__.startswith("PIL.") and hasattr(value, "copy"):
        # A file that has not been read cannot have been drawn on, and may prove to be damaged.
        is_unread = getattr(value, "tile", None) and not getattr(value, "is_animated", False)
        return value if is_unread else value.copy()
    if hasattr(value, "__dlpack__"):
        return copy.deepcopy(value)
    return value.copy() if hasattr(value, "__array__") and hasattr(value, "copy") else value
