"""JSON Lines, and JSON files that hold an array, a table, or one record after another."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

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

_ORIENTS = ("columns", "index", "split", "values", "object")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_AS_ONE_RECORD = 'If it is one record, pass format_options={"orient": "object"}'
_NOT_BLANK = re.compile(rb"[^ \t\r\x1a]")


class _LineParser:
    __call__ = staticmethod(parse_json)
    many = staticmethod(parse_quickly)


class _JsonLinesPiece(LinePiece):
    parse: Any = _LineParser()

    def read(self, report: Report) -> Iterator[Item]:
        first = 1
        for lines in self.lines(report):
            count = len(lines)
            numbers: Sequence[int] = range(first, first + count)
            if min(lines, default=b"") < b"!":  # any blank line would sort below this
                keep = list(map(_NOT_BLANK.search, lines))
                numbers = list(itertools.compress(numbers, keep))
                lines = list(itertools.compress(lines, keep))
            yield first, Lines(numbers, lines), 0
            first += count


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
        else:
            is_first = True
            while scanner.peek():
                item = scanner.value()
                is_alone = is_first and not scanner.peek()
                may_be_table = isinstance(item[1], dict) and (self._orient or is_alone)
                yield from self._object(item, scanner) if may_be_table else [item]
                is_first = False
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
            orient = self._orient or self._default_orient(value)
            if orient == "object":
                return iter([item])
            rows = list(_rows_of(value, orient))
        except ValueError as error:
            raise scanner.fail(str(error), line) from None
        return ((-1 - number, row, size // len(rows)) for number, row in enumerate(rows))

    def _default_orient(self, value: dict[str, Any]) -> str:
        if not self._has_transform:
            return _orient_of(value, self._is_only)
        # The transform may be there to take this very object apart.
        _check_not_a_wrapper(value)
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


def _orient_of(value: dict[str, Any], is_only_file: bool) -> str:
    """The layout of a file's one object. Raises `ValueError` if it could have several.

    Among several files, an object is a record unless it has the marks of a table.
    """
    if _is_split(value):
        return "split"
    _check_not_a_wrapper(value)
    parts = list(value.values())
    if parts and all(isinstance(part, dict) and part for part in parts):
        rows_outside = _are_integers(value)
        are_alike = all(part.keys() == parts[0].keys() for part in parts)
        rows_inside = are_alike and _are_integers(parts[0])
        if is_only_file and rows_inside != rows_outside:
            return "columns" if rows_inside else "index"
        could_be_table = len(parts) > 1 or len(parts[0]) > 1
        if rows_inside or rows_outside or (is_only_file and could_be_table):
            raise ValueError(
                "the file is one object of objects, which may be a table. If its keys name "
                'columns, pass format_options={"orient": "columns"}; if they name rows, '
                f'{{"orient": "index"}}. {_AS_ONE_RECORD}'
            )
    if is_only_file and _are_columns(parts) and len(parts[0]) > 1:
        raise ValueError(
            "the file is one object of equally long lists, which may be a table. If they are its "
            f'columns, pass format_options={{"orient": "columns"}}. {_AS_ONE_RECORD}'
        )
    return "object"


def _check_not_a_wrapper(value: dict[str, Any]) -> None:
    keys = [
        key
        for key, inner in value.items()
        if isinstance(inner, list) and inner and all(isinstance(item, dict) for item in inner)
    ]
    if keys:
        options = (json.dumps({"key": key}, ensure_ascii=False) for key in keys[:4])
        as_splits = f' If they are splits, give each its own, such as split="{keys[-1]}".'
        raise ValueError(
            f"the file is one object, with objects listed under {checks.listing(keys)}. If those "
            f"are the records, pass format_options={' or format_options='.join(options)}."
            f"{as_splits if len(keys) > 1 else ''} {_AS_ONE_RECORD}"
        )


def _rows_of(value: dict[str, Any], orient: str) -> Iterator[dict[str, Any]]:
    """Raises `ValueError` if the object does not have this layout."""
    parts = list(value.values())
    are_objects = all(isinstance(part, dict) for part in parts)
    if orient == "split" and _is_split(value):
        names = list(map(str, value["columns"]))
        if len(set(names)) < len(names):
            raise ValueError(f"the table has two columns with one name: {names}. Rename one")
        rows = [dict(zip(names, cells, strict=True)) for cells in value["data"]]
        return _with_index(rows, value.get("index", range(len(rows))))
    if orient == "index" and are_objects:
        return _with_index(parts, _labels(value))
    if orient == "columns" and are_objects:
        keys = dict.fromkeys(key for part in parts for key in part)
        rows = [{name: part.get(key) for name, part in value.items()} for key in keys]
        return _with_index(rows, _labels(keys))
    if orient == "columns" and _are_columns(parts):
        return (dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True))
    raise ValueError(f'the file does not have the layout of orient="{orient}"')


def _is_split(value: dict[str, Any]) -> bool:
    if value.keys() - {"index"} != {"columns", "data"}:
        return False
    columns, data = value["columns"], value["data"]
    if not isinstance(columns, list) or not _are_columns([data, value.get("index", data)]):
        return False
    return all(isinstance(row, list) and len(row) == len(columns) for row in data)


def _are_columns(parts: list[Any]) -> bool:
    return bool(parts) and all(isinstance(p, list) and len(p) == len(parts[0]) for p in parts)


def _are_integers(keys: Iterable[str]) -> bool:
    return all(map(_INTEGER.fullmatch, keys))


def _labels(keys: Iterable[str]) -> list[Any]:
    """JSON's keys are text, also where the frame's index held integers."""
    return list(map(int, keys)) if _are_integers(keys) else list(keys)


def _with_index(rows: list[dict[str, Any]], labels: Any) -> Iterator[dict[str, Any]]:
    """An index that says more than each row's place becomes a field."""
    if list(labels) == list(range(len(rows))):
        return iter(rows)
    name, taken = "index", {name for row in rows for name in row}
    while name in taken:
        name += "_"
    return ({name: label} | row for label, row in zip(labels, rows, strict=True))


def _is_lines(first_lines: list[bytes], by_default: bool) -> bool:
    first, others = first_lines[0].strip(), first_lines[1:]
    if first in (b"{", b"[") or (first.startswith(b"[") and not (others and first.endswith(b"]"))):
        return False
    return by_default or (
        bool(others) and first.startswith(b"{") and first.endswith(b"}") and others[0][:1] in b"{"
    )


def _pieces(lines: bool, files: Sequence[File], options: Options, context: Context) -> list[Piece]:
    """`lines` if the files' names say that they have a record on each line."""
    if "orient" in options:
        checks.choice("orient", options["orient"], _ORIENTS)
    pieces: list[Piece] = []
    for text in (TextFile.of(file, options) for file in files):
        with read_errors(text.file.url):
            first_lines = next(text.blocks(), b"").strip().splitlines()[:2] or [b""]
        if "key" in options or "orient" in options or not _is_lines(first_lines, lines):
            pieces.append(_Document(text, options, context, len(files) == 1))
            continue
        newline = text.newline()
        for start, stop in text.stretches(context.piece_bytes):
            pieces.append(piece := _JsonLinesPiece(text, newline, start, stop))
            if first_lines[0].startswith(b'"') and not context.has_transform:
                piece.parse = _text_line
    return pieces


_OPTIONS = ("encoding", "key", "orient")
_LINES_SUFFIXES = frozenset({"jsonl", "ndjson", "jsonlines", "ldjson"})
JSONL = Format("jsonl", _LINES_SUFFIXES, _OPTIONS, functools.partial(_pieces, True))
JSON = Format("json", frozenset({"json"}), _OPTIONS, functools.partial(_pieces, False))
