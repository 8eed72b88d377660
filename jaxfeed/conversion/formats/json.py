"""JSON Lines, and JSON files that hold an array of records or one record after another."""

from __future__ import annotations

import codecs
import collections
import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from jaxfeed.conversion.formats.base import (
    BadRow,
    Context,
    FilePiece,
    Format,
    Item,
    Lines,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.lines import LinePiece, TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES
from jaxfeed.storage.columns import MAX_DEPTH

_quick = msgspec.json.Decoder().decode
_NOT_BLANK = re.compile(rb"[^ \t\r\x1a]")
_SPACED_MARK = re.compile(rb'"[ \t\r\n]+:')
_ESCAPED_MARK = re.compile(rb"\\u00(?:22|3[aA])")
_SPACE = re.compile(r"[ \t\r\n\x1a\ufeff]*")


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
    """No fewer than the keys: the quotes before a colon. None if white space parts such a pair."""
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


def _parse_quickly(lines: list[bytes]) -> list[Any] | None:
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
    if values := _parse_quickly([line]):
        return values[0]
    try:
        return _careful.decode(decode(line).lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise BadRow(_reason(error)) from None


class _LineParser:
    __call__ = staticmethod(parse_json)
    many = staticmethod(_parse_quickly)


class _Lines(LinePiece):
    parse = _LineParser()

    def read(self, report: Report) -> Iterator[Item]:
        first = 1
        for lines in self.lines(report):
            found = Lines(range(first, first + len(lines)), lines)
            if min(lines, default=b"") < b"!":  # any blank line would sort below this
                keep = list(map(_NOT_BLANK.search, lines))
                found = Lines(
                    list(itertools.compress(found.numbers, keep)),
                    list(itertools.compress(lines, keep)),
                )
            yield first, found, 0
            first += len(lines)


class _Scanner:
    """Reads a JSON file a value at a time, so that memory does not grow with the file."""

    def __init__(self, text: TextFile, report: Report) -> None:
        self._name, self._blocks = text.file.url, text.blocks(report)
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._text, self._at, self._ended = "", 0, False
        self.line = 1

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
                line = (
                    self.line
                    + "".join(parts).count("\n")
                    + error.object.count(b"\n", 0, error.start)
                )
                raise self.fail(
                    'the text is not UTF-8. Pass format_options={"encoding": "cp1252"} or the like',
                    line,
                ) from None
            wanted -= len(parts[-1])
        self._text, self._at = "".join(parts), 0
        return bool(self._text)


class _Document(FilePiece):
    def __init__(self, text: TextFile, key: str | None) -> None:
        super().__init__(text.file)
        self.text, self.key = text, key

    def where(self, number: int) -> str:
        return f"{self.name}, line {number}"

    def read(self, report: Report) -> Iterator[Item]:
        scanner = _Scanner(self.text, report)
        if self.key is not None:
            yield from self._under_key(scanner)
        elif scanner.peek() == "[":
            yield from scanner.array()
        elif scanner.peek():
            first = scanner.value()
            if not scanner.peek():
                _check_not_a_wrapper(first[1], scanner)
            yield first
            while scanner.peek():
                yield scanner.value()
        if scanner.peek():
            raise scanner.fail("there is more after the end of the JSON value")

    def _under_key(self, scanner: _Scanner) -> Iterator[Item]:
        keys, mark = [], scanner.take("{")
        while mark != "}":
            keys.append(scanner.value()[1])
            scanner.take(":")
            if keys[-1] == self.key:
                yield from scanner.array()
            else:
                scanner.value()
            mark = scanner.take(",}")
        if self.key not in keys:
            raise scanner.fail(f"there is no key {self.key!r}, only {keys[:12]}")


def _check_not_a_wrapper(value: Any, scanner: _Scanner) -> None:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, list) and inner and all(isinstance(item, dict) for item in inner):
            raise scanner.fail(
                f"the file is one object, with a list of objects under {key!r}. If those are the "
                f'records, pass format_options={{"key": "{key}"}}. To keep the object as one '
                'record, put it on one line and pass format="jsonl"',
                1,
            )


def _is_lines(text: TextFile, by_default: bool) -> bool:
    with read_errors(text.file.url):
        first, *others = next(text.blocks(), b"").strip().split(text.newline(), 2)
    first = first.strip()
    if first in (b"{", b"[") or (first.startswith(b"[") and not (others and first.endswith(b"]"))):
        return False
    return by_default or (
        bool(others) and first.startswith(b"{") and first.endswith(b"}") and others[0][:1] in b"{\r"
    )


def _pieces(
    files: Sequence[File], options: Options, context: Context, lines: bool = False
) -> Sequence[Piece]:
    pieces: list[Piece] = []
    for text in (TextFile.of(file, options) for file in files):
        if "key" not in options and _is_lines(text, lines):
            newline = text.newline()
            pieces += [_Lines(text, newline, *ends) for ends in text.stretches(context.piece_bytes)]
        else:
            pieces.append(_Document(text, options.get("key")))
    return pieces


JSONL = Format(
    "jsonl",
    frozenset({"jsonl", "ndjson", "jsonlines", "ldjson"}),
    ("encoding",),
    lambda files, options, context: _pieces(files, options, context, lines=True),
)
JSON = Format("json", frozenset({"json"}), ("encoding", "key"), _pieces)
