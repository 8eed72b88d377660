"""Finds a table's delimiter, header and quoting. Where they are unclear, it asks."""

from __future__ import annotations

import collections
import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.conversion.formats.csv.parser import (
    Layout,
    Position,
    ragged_rows,
    read_cells,
    read_rows,
)
from jaxfeed.conversion.reading.base import BadRow, Options
from jaxfeed.conversion.reading.lines import TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.support import checks

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
# What stands in a column of numbers where there is none.
_NO_NUMBER = re.compile(r"\s*(?i:[-+]?(nan|inf|infinity)|n/?a|null|none|\\N|\?|)\s*")
_FILE_OR_URL = re.compile(r"(?P<scheme>\w+://).*|.*(?P<suffix>\.[a-z][a-z0-9]{1,3})", re.I)
_DELIMITERS = ",;\t|"
_QUOTED_AND_SPACED = re.compile(r'"[^"]*"(?: "[^"]*")+')  # the header of R's write.table
_SAMPLE_ROWS = 200
_SAMPLE_LINES = 20_000
_SAMPLE_BYTES = 1 << 20


class _SampleRow(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_layout(text: TextFile, options: Options, usual: str) -> Layout:
    """`usual` is the delimiter that the file's name suggests."""
    layout = _from_first_lines(text, options, usual)
    if layout.delimiter != "\t" or "quoting" in options or not layout.names:
        return layout
    # Many TSV files do not quote, and a cell may well start with a quotation mark.
    if not any(b'"' in block for block in text.blocks()):
        return layout
    faults, ambiguity = _try_reading(text, layout)
    if not faults and not ambiguity:
        return layout
    plain_faults, _ = _try_reading(text, layout._replace(quoting=False))
    if plain_faults < faults:
        return _from_first_lines(text, {**options, "quoting": False}, usual)
    if plain_faults == faults and ambiguity:
        raise InputError(
            f"{text.file.url}{ambiguity}. If quotation marks are plain text in this file, pass "
            'format_options={"quoting": False}; if they enclose cells, {"quoting": True}.'
        )
    return layout


def _try_reading(text: TextFile, layout: Layout) -> tuple[float, str]:
    """How many rows are bad, and why the quotation marks may be plain text even so."""
    faults, ambiguity, has_quoted_cells, has_bare_quotes = 0, "", False, False
    tabs = len(layout.names) - 1
    for rows in read_rows(text, layout, layout.start, None, int):
        try:
            faults += len(read_cells(rows, layout, text.file.url).bad)
        except InputError:
            return math.inf, ""
        has_quoted_cells |= rows.has_quoted_cells
        has_bare_quotes |= rows.has_bare_quotes
        for number in np.flatnonzero(np.diff(rows.lines) > 1).tolist():
            counts = [line.count(b"\t") for line in rows.row(number).splitlines() if line]
            if tabs and len(counts) > 1 and set(counts) == {tabs} and not ambiguity:
                span = f"lines {rows.lines[number]} to {rows.lines[number + 1] - 1}"
                ambiguity = f", {span} are one row if quoted, but each could be a row"
    if has_quoted_cells and has_bare_quotes and not ambiguity:
        ambiguity = " has cells in quotation marks, and such marks in cells that are not quoted"
    return faults, ambiguity


def _from_first_lines(text: TextFile, options: Options, usual: str) -> Layout:
    name, skip = text.file.url, checks.integer("skip_rows", options.get("skip_rows", 0))
    raw = _first_lines(text, skip)
    lines = [line.decode(errors="replace").replace("\x1a", "").rstrip("\r\n") for line in raw]
    delimiter = options.get("delimiter")
    if stated := lines and re.fullmatch(r'"?sep=(.)"?', lines[0]):  # Excel's way to say it
        delimiter, skip = delimiter or stated[1], max(skip, 1)
    if delimiter is None:
        delimiter = _likeliest_delimiter(lines, skip, usual)
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise InputError(f'delimiter must be one character, such as ";", not {delimiter!r}.')
    quoting, spaced = checks.flag("quoting", options.get("quoting", True)), False
    missing = () if options.get("missing") is None else options["missing"]
    missing = tuple(map(str, missing if isinstance(missing, list | tuple | set) else [missing]))

    def layout(line: int, names: list[str]) -> Layout:
        start = Position(sum(map(len, raw[:line])), line + 1)
        return Layout(delimiter, quoting, spaced, start, _distinct(names, name), missing=missing)

    rows = _sample(lines, skip, delimiter, quoting)
    if not rows:
        return layout(len(lines), [])
    header = options.get("header")
    if "skip_rows" not in options and header in (None, True):
        rows = _without_title(rows, name, delimiter, header is True)
    if spaced := _is_spaced(lines[rows[0].start : rows[-1].end], delimiter):
        rows = _sample(lines, rows[0].start, delimiter, quoting, spaced)
    first = rows[0]
    if header is None:
        header = _has_header([row.cells for row in rows], name, first.start + 1)
    if header is False:
        return layout(first.start, [""] * len(first.cells))
    if header is True:
        line = b"".join(raw[first.start : first.end]).rstrip(b"\r\n")
        try:
            decode(line)
        except BadRow as error:
            raise InputError(f"{name}, line {first.start + 1}: {error}.") from None
        could_repeat = options.get("header") is None and len(first.cells) > 1
        return layout(first.end, first.cells)._replace(header_line=line if could_repeat else b"")
    if not isinstance(header, list | tuple) or not all(isinstance(n, str) for n in header):
        raise InputError(f"header must be True, False or a list of column names, not {header!r}.")
    return layout(first.start, list(header))


def _first_lines(text: TextFile, skip: int) -> list[bytes]:
    """A block's worth of whole lines with their ends, and at least two more than `skip`."""
    lines: list[bytes] = []
    unquoted = Layout(",", False, False, Position(0, 1), [])
    for rows in read_rows(text, unquoted, unquoted.start, None, int):
        if rows.end > _SAMPLE_BYTES and len(lines) >= skip + 2:
            break
        bounds = rows.bounds[: skip + _SAMPLE_LINES - len(lines) + 1].tolist()
        lines += [rows.data[start:end] for start, end in itertools.pairwise(bounds)]
    return lines


def _sample(
    lines: list[str], skip: int, delimiter: str, quoting: bool = True, spaced: bool = False
) -> list[_SampleRow]:
    """The first rows that are not empty. A wrong delimiter gives them any width."""
    dialect = Layout(delimiter, quoting, spaced, Position(0, 0), [])
    data = "\n".join([*lines[skip:], ""]).encode()
    rows = (_SampleRow(skip + a, skip + b, cells) for a, b, cells in ragged_rows(data, dialect))
    return list(itertools.islice((row for row in rows if row.filled), _SAMPLE_ROWS))


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """Whether a space comes before each unquoted cell, in the first line too."""
    if f"{delimiter} " not in lines[0]:
        return False
    bare = re.sub(r'"[^"]*"', "", "\n".join(lines))
    starts = re.findall(f"{re.escape(delimiter)}([^\\r\\n{re.escape(delimiter)}])", bare)
    return set(starts) == {" "}


def _width(rows: list[_SampleRow]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _likeliest_delimiter(lines: list[str], skip: int, usual: str) -> str:
    """The one that gives the most rows the same width. Among equals, `usual` wins."""
    if any(map(_QUOTED_AND_SPACED.fullmatch, lines[: skip + 1][-2:])):
        return " "
    start = "".join(lines[skip : skip + _SAMPLE_ROWS])

    def score(mark: str) -> float:
        rows = _sample(lines, skip, mark) if mark in start else []
        if not rows or (width := _width(rows)) == 1:
            return 0.5
        return sum(len(row.cells) == width for row in rows) / len(rows) + 0.01

    return max(dict.fromkeys(usual + _DELIMITERS), key=score)


def _without_title(
    rows: list[_SampleRow], name: str, delimiter: str, is_stated: bool
) -> list[_SampleRow]:
    """`is_stated` if the user says that there is a header."""
    width = _width(rows)
    if width == 1:
        return rows

    def is_full(row: _SampleRow) -> bool:
        return len(row.cells) >= width and (row.filled > 1 or not row.cells[0].strip())

    at = next((at for at, row in enumerate(rows) if is_full(row)), 0)
    # A spreadsheet pads "Exported:,today" to the table's width, and puts an empty row below it.
    for later in range(at + 1, min(len(rows) - 1, 8)):
        sparse = all(row.filled <= 2 < rows[later].filled for row in rows[:later])
        if sparse and rows[later].start > rows[later - 1].end:
            at = later
    if at == 0:
        return rows
    header, title = rows[at], rows[0].cells[0].strip()
    worded = not any(_looks_numeric(cell) for cell in header.cells)
    set_apart = header.start > rows[at - 1].end or title.startswith("#")
    lone = all(row.filled == 1 for row in rows[:at]) and width > 2
    below = [row.cells for row in rows[at + 1 :]]
    if worded and (set_apart or lone or _numeric_columns(below, width)):
        return rows[at:]
    first = rows[0]
    is_padded = len(first.cells) >= width
    ends_in_delimiters = not any("".join(row.cells[len(first.cells) :]) for row in rows)
    if (is_padded and is_stated) or (ends_in_delimiters and not is_padded):
        return rows
    raise _title_or_header(first, header.start, width, name, delimiter)


def _title_or_header(
    first: _SampleRow, skip: int, width: int, name: str, delimiter: str
) -> InputError:
    place, missing = f"{name}, line {first.start + 1}", width - len(first.cells)
    as_title = f'If it is a title, pass format_options={{"skip_rows": {skip}}}.'
    if missing <= 0:
        return InputError(
            f"{place} has only {first.filled} of its {width} cells filled. {as_title} "
            'If it is the header, pass {"header": True}.'
        )
    # R writes no name for the column of row names, which comes first.
    names = ["row_name", *first.cells] if missing == 1 else [*first.cells, *[""] * missing]
    listed = json.dumps(names, ensure_ascii=False) if width <= 30 else "[...]"
    other = json.dumps("," if delimiter == "\t" else "\t")
    as_one = f' If the table has one column, pass {{"delimiter": {other}}}.'
    return InputError(
        f"{place} has {len(first.cells)} cells, but most lines have {width} when split at "
        f"{delimiter!r}. {as_title} If it is a header that lacks a name, give all, as in "
        f'{{"skip_rows": {first.end}, "header": {listed}}}.'
        + (as_one if len(first.cells) == 1 else ' Otherwise name the right "delimiter".')
    )


def _distinct(names: list[str], where: str) -> list[str]:
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(
                f"{where}: the header has the column {name!r} {count} times. Give other names "
                'with format_options={"skip_rows": 1, "header": [...]}.'
            )
    return names


def _looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _numeric_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    return [
        number
        for number, cells in enumerate(_columns(rows, width))
        if any(map(_looks_numeric, cells))
        and all(_looks_numeric(cell) or _NO_NUMBER.fullmatch(cell) for cell in cells)
    ]


def _has_header(rows: Sequence[list[str]], name: str, line: int) -> bool:
    """`rows` are the first ones of the file `name`, from `line` on."""
    first = rows[0]
    # A row that equals the first is the header of another file that was joined to this one.
    body = [row for row in rows[1:] if [row[0].removeprefix("\ufeff"), *row[1:]] != first]
    above_numbers = [first[at] for at in _numeric_columns(body or rows, len(first))]
    above_numbers = [cell for cell in above_numbers if not _NO_NUMBER.fullmatch(cell)]
    if not all(map(_looks_numeric, above_numbers)):
        return True
    columns = list(zip(first, _columns(body, len(first)), strict=False))
    if above_numbers:
        repeats = len(set(above_numbers)) < len(above_numbers)
        if repeats or not all(cell.strip().isdigit() for cell in above_numbers):
            return False
        reason = f"it holds numbers ({checks.listing(above_numbers, 3)})"
    else:
        reason = next(filter(None, (_likeness(cell, below) for cell, below in columns)), "")
    if reason:
        raise InputError(
            f"{name}, line {line} could be a header or a record: {reason}. "
            'Pass format_options={"header": True} or {"header": False}.'
        )
    return True


def _columns(rows: Sequence[list[str]], width: int) -> list[tuple[str, ...]]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True))


def _likeness(cell: str, below: Sequence[str]) -> str:
    """Why a first cell may be a value of its column, or ""."""
    filled = [other for other in below if other.strip()]
    if not cell.strip() or not filled:
        return ""
    # In a column of many words, such as a dictionary, one may well be the column's name.
    if (count := filled.count(cell)) > 1 or 10 * count >= len(filled):
        return f"{cell[:40]!r} comes again further down its column"
    others = [other for other in filled if not _NO_NUMBER.fullmatch(other)]
    if _looks_numeric(cell) and 2 * sum(map(_looks_numeric, others)) >= len(others):
        return f"{cell[:40]!r} is a number, like the cells below it"
    if (form := _form(cell)) and all(_form(other) == form for other in filled):
        return f"{cell[:40]!r} has the form of the cells below it"
    return ""


def _form(cell: str) -> str:
    """What dates, numbered ids, file names and URLs have in common with their like, or ""."""
    if found := _FILE_OR_URL.fullmatch(cell):
        return "://" if found["scheme"] else found["suffix"].lower()
    digits_as_zero = re.sub(r"\d+", "0", cell)
    return digits_as_zero if "0" in digits_as_zero else ""
