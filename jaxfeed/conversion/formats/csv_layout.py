"""Finds a table's delimiter and header from its first lines. Where that is unclear, it asks."""

from __future__ import annotations

import collections
import contextlib
import csv
import logging
import re
from typing import Any, NamedTuple

from jaxfeed.conversion.formats.base import Options, read_errors
from jaxfeed.conversion.formats.lines import TextFile
from jaxfeed.errors import InputError
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 200
_LOOKS_NUMERIC = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


class Layout(NamedTuple):
    dialect: dict[str, Any]  # arguments of `csv.reader`
    skip: int  # lines before the first record
    names: list[str]  # "" where the header has none


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_layout(text: TextFile, options: Options, usual: str) -> Layout:
    name = text.file.url
    with read_errors(name):
        block = next(text.blocks(), b"")
    lines = block.decode(errors="replace").replace("\x1a", "").split(text.newline.decode())
    lines = lines[:-1] if len(block) >= 1 << 19 and len(lines) > 1 else lines  # perhaps cut off
    skip = checks.integer("skip_rows", options.get("skip_rows", 0))
    delimiter = options.get("delimiter")
    if stated := re.fullmatch(r'"?sep=(.)"?\r?', lines[0]):  # Excel's way to say it
        delimiter, skip = delimiter or stated[1], max(skip, 1)
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if delimiter is None:
        delimiter = max(
            usual + _DELIMITERS, key=lambda mark: _score(_sample(lines, skip, {"delimiter": mark}))
        )
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError(f'delimiter must be one character, such as ";", not {delimiter!r}.')
    dialect: dict[str, Any] = {"delimiter": delimiter}
    if not checks.flag("quoting", options.get("quoting", True)):
        dialect["quoting"] = csv.QUOTE_NONE
    rows = _sample(lines, skip, dialect)
    if not rows:
        return Layout(dialect, len(lines), [])
    header = options.get("header")
    if "skip_rows" not in options and header in (None, True):
        rows = _without_title(rows, name, delimiter)
    if _is_spaced(lines[rows[0].start : rows[-1].end], delimiter):
        dialect["skipinitialspace"] = True
        rows = _sample(lines, rows[0].start, dialect)
    if header is None:
        header = _has_header(rows, name)
    if header is True:
        return Layout(dialect, rows[0].end, _distinct(rows[0].cells, name))
    if header is False:
        return Layout(dialect, rows[0].start, [""] * len(rows[0].cells))
    if not isinstance(header, list | tuple) or not all(isinstance(n, str) for n in header):
        raise InputError(f"header must be True, False or a list of column names, not {header!r}.")
    return Layout(dialect, rows[0].start, _distinct(list(header), name))


def _sample(lines: list[str], skip: int, dialect: dict[str, Any]) -> list[_Row]:
    reader, rows, start = csv.reader((line + "\n" for line in lines[skip:]), **dialect), [], skip
    with contextlib.suppress(csv.Error):
        for cells in reader:
            row = _Row(start, start := skip + reader.line_num, cells)
            if row.filled:
                rows.append(row)
            if len(rows) == _SAMPLE_ROWS:
                break
    return rows


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """Whether a space comes before each unquoted cell, in the first line too."""
    if f"{delimiter} " not in lines[0]:
        return False
    bare = re.sub(r'"[^"]*"', "", "\n".join(lines))
    starts = re.findall(f"{re.escape(delimiter)}([^\\r\\n{re.escape(delimiter)}])", bare)
    return set(starts) == {" "}


def _width(rows: list[_Row]) -> int:
    counts = collections.Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _score(rows: list[_Row]) -> float:
    """How well a delimiter explains the lines."""
    if not rows or (width := _width(rows)) == 1:
        return 0.5
    return sum(len(row.cells) == width for row in rows) / len(rows) + 0.01


def _numeric_columns(rows: list[_Row], width: int) -> list[int]:
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    return [
        number
        for number, cells in enumerate(columns)
        if any(cells) and all(_LOOKS_NUMERIC.fullmatch(cell) for cell in cells if cell)
    ]


def _without_title(rows: list[_Row], name: str, delimiter: str) -> list[_Row]:
    width = _width(rows)
    if width == 1:
        return rows

    def is_full(row: _Row) -> bool:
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
    worded = not any(_LOOKS_NUMERIC.fullmatch(cell) for cell in header.cells)
    set_apart = header.start > rows[at - 1].end or title.startswith("#")
    lone = all(row.filled == 1 for row in rows[:at]) and width > 2
    if worded and (set_apart or lone or _numeric_columns(rows[at + 1 :], width)):
        _log.warning(
            f"{name}: line {header.start + 1} is the header. "
            f"The title {title!r} above it is left out."
        )
        return rows[at:]
    raise InputError(
        f"{name}, line {rows[0].start + 1} has {rows[0].filled} cells, but most lines have {width} "
        f"when split at {delimiter!r}. If it is a title, pass format_options="
        f'{{"skip_rows": {header.start}}}. If it is the header, name the right "delimiter".'
    )


def _has_header(rows: list[_Row], name: str) -> bool:
    first = rows[0].cells
    numeric = _numeric_columns(rows[1:] or rows, len(first))
    cells = [first[column] for column in numeric if first[column]]
    if not cells or not all(_LOOKS_NUMERIC.fullmatch(cell) for cell in cells):
        return True
    if len(set(cells)) < len(cells) or not all(cell.strip().isdigit() for cell in cells):
        _log.warning(
            f"{name} has no header, so its columns are named column_0, column_1 and so on."
        )
        return False
    raise InputError(
        f"{name}, line {rows[0].start + 1} could be a header or a record: it holds numbers "
        f'({checks.listing(cells, 3)}). Pass format_options={{"header": True}} or '
        f'{{"header": False}}.'
    )


def _distinct(names: list[str], where: str) -> list[str]:
    for name, count in collections.Counter(filter(None, names)).items():
        if count > 1:
            raise InputError(
                f"{where}: the header has the column {name!r} {count} times. Give other names "
                'with format_options={"skip_rows": 1, "header": [...]}.'
            )
    return names
