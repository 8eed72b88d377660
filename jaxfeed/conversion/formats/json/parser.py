"""Parses JSON a value at a time, and never loses the value of a key that comes twice."""

from __future__ import annotations

import codecs
import collections
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from jaxfeed.conversion.reading.base import BadRow, Item, Report
from jaxfeed.conversion.reading.lines import NAME_THE_ENCODING, TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_DEPTH, MAX_RECORD_BYTES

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
_careful = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)


def _reason(error: Exception) -> str:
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
        return _careful.decode(decode(line).lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadRow(_reason(error)) from None


_SPACE = re.compile(r"[ \t\r\n\x1a\ufeff]*")


class Scanner:
    def __init__(self, text: TextFile, report: Report) -> None:
        self._name, self._blocks = text.file.url, text.blocks(report)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._ended = "", 0, False
        self.line = 1
        self._dropped = 0  # how many characters of its first line come before `_text`

    def fail(self, problem: str, line: int = 0) -> InputError:
        return InputError(f"{self._name}, line {line or self.line}: {problem}.")

    def peek(self) -> str:
        while True:
            self._move(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self.fail(
                f"this is not valid JSON: expected {' or '.join(marks)}, found {mark or 'the end'}"
            )
        self._at += 1
        return mark

    def value(self) -> Item:
        self.peek()
        while True:
            try:
                try:
                    value, end = _careful.raw_decode(self._text, self._at)
                except BadRow as bad:
                    value, end = bad, json.JSONDecoder().raw_decode(self._text, self._at)[1]
                if end < len(self._text) - 2 or self._ended:  # a number may go on in the next block
                    line, size = self.line, end - self._at
                    self._move(end)
                    return line, value, size
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(self._text) - 16 or error.msg.startswith("Unterminated")
                if self._ended or not cut_off:
                    line = self.line + self._text.count("\n", self._at, error.pos)
                    error.colno += self._dropped if error.lineno == 1 else 0
                    raise self.fail(_reason(error), line) from None
            except (ValueError, RecursionError) as error:
                raise self.fail(_reason(error)) from None
            self._more()

    def array(self) -> Iterator[Item]:
        self.take("[")
        if self.peek() == "]":
            self.take("]")
            return
        yield self.value()
        while self.take(",]") == ",":
            yield self.value()

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _more(self) -> bool:
        """At least doubles what is held, so a long value is parsed only a few times."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        if wanted > MAX_RECORD_BYTES:
            raise self.fail(f"a value is over the limit of {MAX_RECORD_BYTES:,} bytes")
        while wanted >= 0 and not self._ended:
            block = next(self._blocks, None)
            self._ended = block is None
            try:
                parts.append(self._decoder.decode(block or b"", self._ended))
            except UnicodeDecodeError as error:
                line = self.line + "".join(parts).count("\n")
                line += error.object.count(b"\n", 0, error.start)
                raise self.fail(f"the text is not UTF-8. {NAME_THE_ENCODING}", line) from None
            wanted -= len(parts[-1])
        line_end = self._text.rfind("\n", 0, self._at)
        self._dropped = self._dropped + self._at if line_end < 0 else self._at - line_end - 1
        self._text, self._at = "".join(parts), 0
        return bool(self._text)
