"""The first pass over tables: whether they quote, what their columns hold, and where rows start."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxfeed.conversion.formats.base import Options, Report
from jaxfeed.conversion.formats.csv_cells import Cells, read_cells
from jaxfeed.conversion.formats.csv_layout import find_layout
from jaxfeed.conversion.formats.csv_numbers import (
    Evidence,
    matches_whole,
    settled_rows,
    usual_columns,
)
from jaxfeed.conversion.formats.csv_rows import Layout, Position, Rows, delimiter_of, read_rows
from jaxfeed.conversion.formats.lines import TextFile
from jaxfeed.errors import InputError
from jaxfeed.support.hashing import Ints
from jaxfeed.workers.threads import cores

_MOST_THREADS = 8


def settled_layout(text: TextFile, options: Options, usual: str) -> Layout:
    """Many TSV files do not quote, and a cell may well start with a quotation mark."""
    layout = find_layout(text, options, usual)
    if layout.delimiter != "\t" or "quoting" in options or not layout.names:
        return layout
    if not any(b'"' in block for block in text.blocks()):
        return layout
    quoted = _reading(text, layout)
    if not quoted.faults and not quoted.doubt:
        return layout
    plain_faults = _reading(text, layout._replace(quoting=False)).faults
    if plain_faults < quoted.faults:
        return find_layout(text, {**options, "quoting": False}, usual)
    if plain_faults == quoted.faults and quoted.doubt:
        raise InputError(
            f"{text.file.url}{quoted.doubt}. If quotation marks are plain text in this file, pass "
            'format_options={"quoting": False}; if they enclose cells, {"quoting": True}.'
        )
    return layout


class _Reading(NamedTuple):
    faults: float  # how many rows are bad
    doubt: str  # why the quotation marks may be plain text even so


def _reading(text: TextFile, layout: Layout) -> _Reading:
    faults, doubt, has_quoted_cells, has_bare_quotes = 0, "", False, False
    for rows in read_rows(text, layout, layout.start, None, int):
        try:
            faults += len(read_cells(rows, layout, text.file.url).bad)
        except InputError:
            return _Reading(math.inf, "")
        doubt = doubt or next(_joined_lines(rows, layout), "")
        has_quoted_cells |= rows.has_quoted_cells
        has_bare_quotes |= rows.has_bare_quotes
    if has_quoted_cells and has_bare_quotes and not doubt:
        doubt = " has cells in quotation marks, but also such marks in cells that are not quoted"
    return _Reading(faults, doubt)


def _joined_lines(rows: Rows, layout: Layout) -> Iterator[str]:
    """A remark for each row of several lines that could each be a row."""
    delimiter, width = delimiter_of(layout), len(layout.names)
    for number in np.flatnonzero(np.diff(rows.lines) > 1).tolist():
        first, last = rows.lines[number], rows.lines[number + 1] - 1
        row = rows.row(number)
        fits = width > 1 and row.count(delimiter) >= 2 * (width - 1)
        if fits and all(line.count(delimiter) == width - 1 for line in row.splitlines() if line):
            yield f", lines {first} to {last} are one row if quoted, but each could be a row"


def survey(
    text: TextFile, layout: Layout, evidence: list[Evidence], piece_bytes: int, report: Report
) -> list[Position]:
    """Adds the cells of each column to its evidence, and returns where pieces can start."""
    name, starts = text.file.url, [layout.start]
    blocks = read_rows(text, layout, layout.start, None, report)
    for rows, cells, usual in _parsed(blocks, layout, evidence, name):
        if cells is None:
            for seen in evidence:
                seen.filled += len(rows.lines) - 1 if seen.notations else 0
        elif len(cells.lines):
            where = functools.partial(_where, name, cells.lines)
            for seen, column, is_usual in zip(evidence, cells.columns, usual, strict=True):
                seen.add(column, is_usual, where)
        if text.splittable:
            starts += _starts_in(rows, layout, starts[-1].offset, piece_bytes)
    return starts


def _where(name: str, lines: Ints, row: int) -> str:
    return f"{name}, line {lines[row]}"


def _starts_in(rows: Rows, layout: Layout, last: int, piece_bytes: int) -> Iterator[Position]:
    """The rows of this block that start a piece, if the piece before starts at `last`."""
    if not layout.delimiter.isascii():
        return
    offsets = rows.bounds[:-1] + (rows.end - len(rows.data))
    while (row := offsets.searchsorted(last + piece_bytes)) < len(offsets):
        last = int(offsets[row])
        yield Position(last, int(rows.lines[row]))


class _Parsed(NamedTuple):
    rows: Rows
    cells: Cells | None  # None if the rows were seen to add nothing without being parsed
    usual: list[bool]  # for each column


def _parsed(
    blocks: Iterable[Rows], layout: Layout, evidence: list[Evidence], name: str
) -> Iterator[_Parsed]:
    """Parses and tests blocks ahead on threads, which Arrow lets run side by side."""

    def parse(rows: Rows, notations: list[frozenset[str]], settled: str | None) -> _Parsed:
        if settled and matches_whole(rows.data, settled):
            return _Parsed(rows, None, [])
        cells = read_cells(rows, layout, name)
        usual = usual_columns(cells.columns, notations) if len(cells.lines) else []
        return _Parsed(rows, cells, usual)

    threads = min(cores(), _MOST_THREADS)
    running: collections.deque[Future[_Parsed]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, rows in enumerate(blocks):
            notations = [seen.notations for seen in evidence]
            settled = (
                settled_rows(evidence, layout.delimiter) if number and not layout.missing else None
            )
            running.append(pool.submit(parse, rows, notations, settled))
            # The first block settles most columns, which makes the test of the others cheap.
            if number == 0 or len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
