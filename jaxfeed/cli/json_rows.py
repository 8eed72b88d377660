"""A row as strict JSON, shortened if it is long."""

from __future__ import annotations

import base64
import itertools
import json
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields

_LONGEST_LINE = 4000


class Limits(NamedTuple):
    numbers: int  # of an array
    items: int  # of a list
    keys: int  # of a dict
    characters: int


WHOLE = Limits(*[sys.maxsize] * 4)
# Tried in turn. The first cuts only what could not be part of a short line.
_LIMITS = (
    Limits(*[_LONGEST_LINE] * 4),
    Limits(256, 64, 256, 1500),
    Limits(32, 8, 128, 500),
    Limits(8, 3, 64, 120),
)
_FIRST_NUMBERS = 8


def shortened(row: dict[str, Any], schema: Any) -> Any:
    """The row under the widest limits with which it fits a line. A short row is whole."""
    for limits in _LIMITS:
        value = plain(row, schema, limits)
        if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_LINE:
            break
    return value


def plain(value: Any, kind: Any, limits: Limits) -> Any:
    """Media are only described, and bytes that are not text are in base64."""
    if isinstance(value, dict):
        kinds = kind if isinstance(kind, dict) else {}
        items = itertools.islice(value.items(), limits.keys)
        kept = {str(key): plain(item, kinds.get(key), limits) for key, item in items}
        more = len(value) - limits.keys
        return kept | {"...": f"{more:,} more fields"} if more > 0 else kept
    if isinstance(value, np.ndarray | np.generic):
        return _plain_array(value, kind, limits)
    if isinstance(value, list):
        first = [plain(item, None, limits) for item in value[: limits.items]]
        more = len(value) - limits.items
        return [*first, f"... ({more:,} more items)"] if more > 0 else first
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            if len(value) > limits.characters:
                return {"bytes": len(value)}
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, str) and len(value) > limits.characters:
        more = len(value) - limits.characters
        return f"{value[: limits.characters]}... ({more:,} more characters)"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plain_array(array: Any, kind: Any, limits: Limits) -> Any:
    form = {"dtype": array.dtype.name, "shape": array.shape}
    if isinstance(kind, fields.Image | fields.Frames | fields.Audio):
        return form
    if array.size > limits.numbers:
        return form | {"first": _plain_array(array.flat[:_FIRST_NUMBERS], None, limits)}
    if array.dtype.kind in "biu":
        return array.tolist()
    values = array.astype(str).tolist() if array.dtype.kind in "cmM" else array.tolist()
    return plain(values, None, limits._replace(items=WHOLE.items))
