"""Parses JSON text quickly, and never loses the value of a key that is repeated."""

from __future__ import annotations

import collections
import json
import math
import re
from typing import Any

import msgspec
import numpy as np

from jaxfeed.conversion.formats.base import BadRow
from jaxfeed.conversion.formats.lines import decode
from jaxfeed.storage.columns import MAX_DEPTH

_quick = msgspec.json.Decoder().decode
_SPACED_MARK = re.compile(rb'"[ \t\r\n]+:')
_ESCAPED_MARK = re.compile(rb"\\u00(?:22|3[aA])")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        (name, _), *_ = collections.Counter(name for name, _ in pairs).most_common(1)
        raise BadRow(f'field "{name}" appears twice in one object, so one value would be lost')
    return found


def _float(text: str) -> float:
    if math.isinf(value := float(text)):
        raise BadRow(f"the number {text[:40]} is too large for a float")
    return value


# Slower, but it takes NaN and lone surrogates as Python writes them, and sees repeated keys.
careful = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)


def reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"the JSON is nested deeper than the limit of {MAX_DEPTH} levels"
    if isinstance(error, json.JSONDecodeError):
        return f"this is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return str(error)


def _marks(text: bytes) -> int | None:
    """An upper bound on the number of keys, or None if a space stands before a key's colon."""
    if len(text) < 8192:  # too short for NumPy to pay
        return None if _SPACED_MARK.search(text) else text.count(b'":')
    codes = np.frombuffer(text, np.uint8)
    colons = np.flatnonzero(codes == ord(":"))
    last, second, third = (codes.take(colons - back, mode="clip") for back in (1, 2, 3))
    suspect = (last <= ord(" ")) & ((second <= ord(" ")) | (second == ord('"')))
    if suspect.any() and _SPACED_MARK.search(text):
        return None
    escaped = (second == ord("\\")) & (third != ord("\\"))
    return int(np.count_nonzero((last == ord('"')) & ~escaped))


def parse_quickly(lines: list[bytes]) -> list[Any] | None:
    """None if these lines need the careful parser, which sees a key that is repeated.

    No key is, if the values have as many keys as the text has quotes before a colon.
    """
    try:
        values, text = list(map(_quick, lines)), b"".join(lines)
        if (marks := _marks(text)) is None:
            return None
        if set(map(type, values)) != {dict} or sum(map(len, values)) != marks:
            again = msgspec.json.encode(values)
            if _ESCAPED_MARK.search(text) or again.count(b'":') != text.count(b'":'):
                return None
    except (msgspec.DecodeError, ValueError, OverflowError, RecursionError):
        return None
    return values


def parse_json(line: bytes) -> Any:
    if values := parse_quickly([line]):
        return values[0]
    try:
        return careful.decode(decode(line).lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadRow(reason(error)) from None
