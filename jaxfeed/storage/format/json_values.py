"""The bytes of a `Json` field.

Plain values are JSON text. A value that JSON cannot hold exactly starts with "$", and within it
bytes, arrays, timestamps and dicts with other keys than text are `{"$": [kind, ...]}`.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.schema.columns import MAX_DEPTH
from jaxfeed.schema.marks import JsonValue, plain_scalar

_SCALARS = {str, int, float, bool, type(None)}
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class EncodedList(bytes):
    """The bytes of a list, which know its length."""

    entries: int


def encode(value: Any) -> bytes:
    tagged = False

    def tag(*parts: Any) -> dict[str, Any]:
        nonlocal tagged
        tagged = True
        return {"$": parts}

    def walk(item: Any, depth: int) -> Any:
        if type(item) in _SCALARS:
            return item
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(item, JsonValue):
            return walk(item.value, depth)
        if isinstance(item, list | tuple):
            return [x if type(x) in _SCALARS else walk(x, depth + 1) for x in item]
        if isinstance(item, Mapping):
            if "$" not in item and all(isinstance(key, str) for key in item):
                return {key: walk(x, depth + 1) for key, x in item.items()}
            if any(isinstance(key, tuple) for key in item):
                raise ValueError("it has a tuple as a dict key")
            return tag("dict", walk(list(item.items()), depth))
        if isinstance(item, bytes | bytearray | memoryview):
            return tag("bytes", base64.b64encode(item).decode())
        item = plain_scalar(item)
        if isinstance(item, np.ndarray | np.generic):
            if item.dtype.kind in "USOT" or (not item.ndim and item.dtype.kind in "biuf"):
                fields.Array(item.dtype if item.dtype.kind == "f" else bool)
                return walk(item.tolist(), depth + 1)
            dtype = fields.Array(item.dtype).dtype
            data = base64.b64encode(item.astype(dtype).tobytes()).decode()
            return tag("array", dtype.name, item.shape, data)
        if isinstance(item, str | int | float):
            return item
        raise ValueError(f"it holds a {type(item).__name__}, which cannot be stored")

    plain = walk(value, 0)
    text = _dumps(plain)
    data = ("$" + text if tagged else text).encode("utf-8", "surrogatepass")
    if not isinstance(plain, list):
        return data
    listed = EncodedList(data)
    listed.entries = len(plain)
    return listed


def decode(data: memoryview) -> Any:
    text = str(data, "utf-8", "surrogatepass")
    return json.loads(text[1:], object_hook=_untag) if text.startswith("$") else json.loads(text)


def _untag(item: dict[str, Any]) -> Any:
    if "$" not in item:
        return item
    kind, *parts = item["$"]
    if kind == "dict":
        return dict(parts[0])
    data = base64.b64decode(parts[-1])
    if kind == "bytes":
        return data
    return np.frombuffer(data, fields.Array(parts[0]).dtype).reshape(parts[1]).copy()[()]
