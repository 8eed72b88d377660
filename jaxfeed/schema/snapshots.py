"""Copies of what a user's code gives, since it may fill the same buffer for the next row."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media.images import ImageList
from jaxfeed.schema.columns import MAX_DEPTH, MAX_RECORD_BYTES
from jaxfeed.schema.marks import JsonObject

UNCHANGEABLE = frozenset({int, float, bool, str, bytes, type(None), *np.sctypeDict.values()})
UNCHANGEABLE -= {np.void}
_NUMBERS = {int, float, bool, type(None)}


TOO_LARGE = f"the row is over the limit of {MAX_RECORD_BYTES:,} bytes for a record"


def snapshot_and_size(value: Any) -> tuple[Any, int]:
    """A copy of a row to be stored, and about how large it is.

    Unlike `snapshot`, it keeps the marks that decide a stored type, and stops at the depth that
    can be stored.
    """
    return _snapshot(value, 0, {})


def _snapshot(value: Any, depth: int, done: dict[int, tuple[Any, int, Any]]) -> tuple[Any, int]:
    """`done` has the copies so far, so that a part that is held many times costs only once."""
    if type(value) in _NUMBERS:
        return value, 8
    if isinstance(value, str | bytes):
        return value, len(value)
    if isinstance(value, np.ndarray):
        if value.nbytes > MAX_RECORD_BYTES:  # it fills a chunk, which is then used up at once
            return value, value.nbytes
        return copy.deepcopy(value) if value.dtype.hasobject else value.copy(), value.nbytes
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if depth > MAX_DEPTH + 1:  # refused later, with its field
        return value, 0
    if id(value) in done:
        return done[id(value)][:2]
    if isinstance(value, Mapping):
        made: Any = JsonObject() if isinstance(value, JsonObject) else {}
        total = 0
        for name, item in value.items():
            made[name], size = _snapshot(item, depth + 1, done)
            total += size
    elif isinstance(value, list | tuple):
        if _NUMBERS.issuperset(map(type, value)):
            return value[:], 8 * len(value)
        sized = [_snapshot(item, depth + 1, done) for item in value]
        made, total = [item for item, _ in sized], sum(size for _, size in sized)
        made = made if isinstance(value, list) else getattr(value, "_make", tuple)(made)
    else:
        pixels = getattr(value, "width", 0) * getattr(value, "height", 0)
        return _copy_of_object(value), getattr(value, "nbytes", 64) + pixels
    done[id(value)] = made, total, value  # holding the value keeps its id from being used again
    return made, total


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


def snapshot(value: Any) -> Any:
    """A copy for a batch, made of plain arrays, that shares nothing changeable with `value`."""
    if type(value) in UNCHANGEABLE:
        return value
    if isinstance(value, np.ndarray | memoryview):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise InputError(
                "A row holds an array with masked entries, which a batch would show as numbers. "
                "Return array.filled(value) instead, and its mask as a field of its own."
            )
        return np.array(value)
    if isinstance(value, Mapping):
        return {name: snapshot(item) for name, item in value.items()}
    if type(value) in (list, tuple, ImageList):
        are_unchangeable = UNCHANGEABLE.issuperset(map(type, value))
        return type(value)(value if are_unchangeable else map(snapshot, value))
    try:
        return copy.deepcopy(value)
    except TypeError:  # such as an open file, which one map hands to the next
        return value
