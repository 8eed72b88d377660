"""JSON Lines, and JSON files that hold an array, a table, or one record after another."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from jaxfeed.conversion.formats.json import tables
from jaxfeed.conversion.formats.json.parser import Scanner, parse_json, parse_quickly
from jaxfeed.conversion.reading.base import (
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
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.reading.lines import LinePiece, TextFile
from jaxfeed.support import checks

__all__ = ["JSON", "JSONL", "parse_json"]


_NOT_BLANK = re.compile(rb"[^ \t\r\x1a]")


class _LineParser:
    __call__ = staticmethod(parse_json)
    many = staticmethod(parse_quickly)


class _JsonLinesPiece(LinePiece):
    parse: Any = _LineParser()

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


def _text_record(value: Any) -> Any:
    return {"text": value} if isinstance(value, str) else value


def _text_line(line: bytes) -> Any:
    return _text_record(parse_json(line))


def _numbered_columns(value: Any) -> dict[str, Any]:
    if not isinstance(value, list):
        raise BadRow('the row is not a list, as orient="values" says')
    return {f"column_{at}": cell for at, cell in enumerate(value)}


class _Document(FilePiece):
    def __init__(self, text: TextFile, options: Options, context: Context, is_only: bool) -> None:
        super().__init__(text.file)
        self._text, self._key, self._orient = text, options.get("key"), options.get("orient")
        self._has_transform, self._is_only = context.has_transform, is_only
        if self._orient == "values":
            self.parse = _numbered_columns

    def where(self, number: int) -> str:
        """A row of a table in one object has no line of its own, and is numbered from -1 down."""
        return f"{self.name}, line {number}" if number > 0 else f"{self.name}, row {-1 - number}"

    def read(self, report: Report) -> Iterator[Item]:
        scanner = Scanner(self._text, report)
        if self._key is not None:
            yield from self._under_key(scanner)
        elif scanner.peek() == "[":
            yield from self._array(scanner)
        elif scanner.peek():
            first = scanner.value()
            if isinstance(first[1], dict) and (self._orient or not scanner.peek()):
                yield from self._object(first, scanner)
            else:
                yield first
            while scanner.peek():
                item = scanner.value()
                is_table = self._orient and isinstance(item[1], dict)
                yield from self._object(item, scanner) if is_table else [item]
        if scanner.peek():
            raise scanner.fail("there is more after the end of the JSON value")

    def _array(self, scanner: Scanner) -> Iterator[Item]:
        """If it starts with a string, each string is a `text`. A transform gets them bare."""
        if self._orient not in (None, "values"):
            raise scanner.fail(f'this is an array, not an object as orient="{self._orient}" says')
        is_text = None
        for line, value, size in scanner.array():
            if is_text is None:
                is_text = isinstance(value, str) and not self._has_transform and not self._orient
            yield line, _text_record(value) if is_text else value, size

    def _object(self, item: Item, scanner: Scanner) -> Iterator[Item]:
        line, value, size = item
        try:
            orient = self._orient or self._orient_of(value)
            rows = list(tables.rows_of(value, orient))
        except ValueError as error:
            raise scanner.fail(str(error), line) from None
        if orient == "object":
            return iter([item])
        return ((-1 - number, row, size // len(rows)) for number, row in enumerate(rows))

    def _orient_of(self, value: dict[str, Any]) -> str:
        if not self._has_transform:
            return tables.orient_of(value, self._is_only)
        # The transform may be there to take this very object apart.
        tables.check_not_a_wrapper(value)
        return "object"

    def _under_key(self, scanner: Scanner) -> Iterator[Item]:
        keys, mark = [], scanner.take("{")
        while mark != "}":
            keys.append(scanner.value()[1])
            scanner.take(":")
            if keys[-1] == self._key:
                is_table = self._orient not in (None, "values") and scanner.peek() == "{"
                yield from (
                    self._object(scanner.value(), scanner) if is_table else self._array(scanner)
                )
            else:
                scanner.value()
            mark = scanner.take(",}")
        if self._key not in keys:
            raise scanner.fail(f"there is no key {self._key!r}, only {keys[:12]}")


def _first_lines(text: TextFile) -> list[bytes]:
    with read_errors(text.file.url):
        return next(text.blocks(), b"").strip().splitlines()[:2] or [b""]


def _is_lines(first_lines: list[bytes], by_default: bool) -> bool:
    first, others = first_lines[0].strip(), first_lines[1:]
    if first in (b"{", b"[") or (first.startswith(b"[") and not (others and first.endswith(b"]"))):
        return False
    return by_default or (
        bool(others) and first.startswith(b"{") and first.endswith(b"}") and others[0][:1] in b"{"
    )


def _pieces(
    files: Sequence[File], options: Options, context: Context, lines: bool = False
) -> Sequence[Piece]:
    if "orient" in options:
        checks.choice("orient", options["orient"], tables.ORIENTS)
    pieces: list[Piece] = []
    for text in (TextFile.of(file, options) for file in files):
        first_lines = _first_lines(text)
        if "key" in options or "orient" in options or not _is_lines(first_lines, lines):
            pieces.append(_Document(text, options, context, len(files) == 1))
            continue
        newline = text.newline()
        for start, stop in text.stretches(context.piece_bytes):
            pieces.append(piece := _JsonLinesPiece(text, newline, start, stop))
            if first_lines[0].startswith(b'"') and not context.has_transform:
                piece.parse = _text_line
    return pieces


JSONL = Format(
    "jsonl",
    frozenset({"jsonl", "ndjson", "jsonlines", "ldjson"}),
    ("encoding", "key", "orient"),
    lambda files, options, context: _pieces(files, options, context, lines=True),
)
JSON = Format("json", frozenset({"json"}), ("encoding", "key", "orient"), _pieces)
