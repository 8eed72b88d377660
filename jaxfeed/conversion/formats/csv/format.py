"""CSV and TSV. A first pass finds each column's type over all files, and where tasks can start."""

from __future__ import annotations

import bisect
import collections
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.conversion.formats.csv.dialect import find_layout
from jaxfeed.conversion.formats.csv.parser import (
    Cells,
    Layout,
    Position,
    RowBlock,
    delimiter_of,
    read_cells,
    read_rows,
)
from jaxfeed.conversion.formats.csv.values import (
    CellReader,
    Evidence,
    matches_whole,
    reader_for,
    settle_thousands,
    settled_rows,
    usual_columns,
)
from jaxfeed.conversion.reading.base import (
    BadRow,
    Context,
    FilePiece,
    Format,
    Item,
    Options,
    Piece,
    Report,
    Table,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.reading.lines import TextFile
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_FIELDS
from jaxfeed.storage.format.codec import row_of
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints
from jaxfeed.support.machine import cores
from jaxfeed.support.progress import progress

_MOST_THREADS = 8


def settled_layout(text: TextFile, options: Options, usual: str) -> Layout:
    """Many TSV files do not quote, and a cell may well start with a quotation mark."""
    layout = find_layout(text, options, usual)
    if layout.delimiter != "\t" or "quoting" in options or not layout.names:
        return layout
    if not any(b'"' in block for block in text.blocks()):
        return layout
    quoted = _reading(text, layout)
    if not quoted.faults and not quoted.ambiguity:
        return layout
    plain_faults = _reading(text, layout._replace(quoting=False)).faults
    if plain_faults < quoted.faults:
        return find_layout(text, {**options, "quoting": False}, usual)
    if plain_faults == quoted.faults and quoted.ambiguity:
        raise InputError(
            f"{text.file.url}{quoted.ambiguity}. If quotation marks are plain text in this file, "
            "pass "
            'format_options={"quoting": False}; if they enclose cells, {"quoting": True}.'
        )
    return layout


class _QuoteTrial(NamedTuple):
    faults: float  # how many rows are bad
    ambiguity: str  # why the quotation marks may be plain text even so


def _reading(text: TextFile, layout: Layout) -> _QuoteTrial:
    faults, ambiguity, has_quoted_cells, has_bare_quotes = 0, "", False, False
    for rows in read_rows(text, layout, layout.start, None, int):
        try:
            faults += len(read_cells(rows, layout, text.file.url).bad)
        except InputError:
            return _QuoteTrial(math.inf, "")
        ambiguity = ambiguity or next(_joined_lines(rows, layout), "")
        has_quoted_cells |= rows.has_quoted_cells
        has_bare_quotes |= rows.has_bare_quotes
    if has_quoted_cells and has_bare_quotes and not ambiguity:
        ambiguity = (
            " has cells in quotation marks, but also such marks in cells that are not quoted"
        )
    return _QuoteTrial(faults, ambiguity)


def _joined_lines(rows: RowBlock, layout: Layout) -> Iterator[str]:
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


def _starts_in(rows: RowBlock, layout: Layout, last: int, piece_bytes: int) -> Iterator[Position]:
    """The rows of this block that start a piece, if the piece before starts at `last`."""
    if not layout.delimiter.isascii():
        return
    offsets = rows.bounds[:-1] + (rows.end - len(rows.data))
    while (row := offsets.searchsorted(last + piece_bytes)) < len(offsets):
        last = int(offsets[row])
        yield Position(last, int(rows.lines[row]))


class _Parsed(NamedTuple):
    rows: RowBlock
    cells: Cells | None  # None if the rows were seen to add nothing without being parsed
    usual: list[bool]  # for each column


def _parsed(
    blocks: Iterable[RowBlock], layout: Layout, evidence: list[Evidence], name: str
) -> Iterator[_Parsed]:
    """Parses and tests blocks ahead on threads, which Arrow lets run side by side."""

    def parse(rows: RowBlock, notations: list[frozenset[str]], settled: str | None) -> _Parsed:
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


class _CsvPiece(FilePiece):
    """The rows between two offsets. They are numbered from 0, bad ones included."""

    def __init__(
        self,
        text: TextFile,
        layout: Layout,
        readers: dict[str, CellReader | None],
        start: Position,
        stop: int | None,
    ) -> None:
        super().__init__(text.file, max(1, (stop or text.file.size) - start.offset))
        self._text, self._layout, self._readers = text, layout, readers
        self._start, self._stop = start, stop
        # For each block that has been read, its first row's number and the lines of its rows.
        self._blocks: list[tuple[int, Sequence[int]]] = []

    def read(self, report: Report) -> Iterator[Item]:
        import pyarrow as pa

        readers, number = self._readers, 0
        types = [
            reader.arrow_type() if reader else pa.large_string() for reader in readers.values()
        ]
        self._blocks = []
        for rows in read_rows(self._text, self._layout, self._start, self._stop, report):
            cells = read_cells(rows, self._layout, self.name, types)
            bad, columns = cells.bad, {}
            for (name, reader), column in zip(readers.items(), cells.columns, strict=True):
                if reader:
                    columns[name], problems = reader.read(column)
                    bad = {int(cells.lines[row]): problems[row] for row in problems} | bad
            lines: Any = np.union1d(cells.lines, list(bad)).astype(int) if bad else cells.lines
            if not len(lines):
                continue
            unbroken = lines[-1] - lines[0] + 1 == len(lines)
            self._blocks.append((number, range(lines[0], lines[-1] + 1) if unbroken else lines))
            for item in _in_order(columns, cells.lines, bad):
                count = item.rows if isinstance(item, Table) else 1
                yield number, item, count * len(rows.data) // len(lines)
                number += count

    def where(self, number: int) -> str:
        block = bisect.bisect(self._blocks, number, key=lambda block: block[0]) - 1
        first, lines = self._blocks[block]
        return f"{self.name}, line {lines[number - first]}"


def _in_order(
    columns: dict[str, Any], lines: Any, bad: dict[int, BadRow]
) -> Iterator[Table | BadRow]:
    """Each bad row, and the good rows between them. `lines` are those of the rows of `columns`."""
    start = 0
    for line in sorted(bad):
        stop = int(lines.searchsorted(line))
        if stop > start:
            yield Table(row_of(columns, slice(start, stop)), stop - start)
        yield bad[line]
        start = int(lines.searchsorted(line, "right"))
    if start < len(lines):
        yield Table(row_of(columns, slice(start, None)), len(lines) - start)


def _field_names(layout: Layout) -> list[str]:
    given, names = set(layout.names), []
    for at, name in enumerate(layout.names):
        if not name:
            name = f"column_{at}"
            while name in given:
                name += "_"
        names.append(name)
    return names


def _check_width(text: TextFile, layout: Layout) -> None:
    named = sum(map(bool, layout.names))  # spreadsheets add empty, nameless columns
    if (count := named or len(layout.names)) > MAX_FIELDS:
        raise InputError(
            f"{text.file.url} has {count:,} columns, which is over the limit of {MAX_FIELDS} "
            "fields. Join them into an array in a transform."
        )


def _pieces(
    usual: str, files: Sequence[File], options: Options, context: Context
) -> Sequence[Piece]:
    decimal = options.get("decimal") and checks.choice("decimal", options["decimal"], (".", ","))
    evidence: dict[str, Evidence] = {}
    tables: list[tuple[TextFile, Layout, list[Position]]] = []
    with progress("finding types", sum(file.size for file in files), "B") as bar:
        for text in (TextFile.of(file, options) for file in files):
            with read_errors(text.file.url):
                layout = settled_layout(text, options, usual)
                if not layout.names:
                    continue
                if not context.has_transform:
                    _check_width(text, layout)
                own = [evidence.setdefault(name, Evidence()) for name in _field_names(layout)]
                tables.append(
                    (text, layout, survey(text, layout, own, context.piece_bytes, bar.update))
                )
    if not decimal and any(layout.delimiter == ";" for _, layout, _ in tables):
        settle_thousands(evidence, context)
    pieces: list[Piece] = []
    for text, layout, starts in tables:
        readers = {
            name: reader_for(name, evidence[name], context, decimal, layout.delimiter)
            if given or evidence[name].filled  # spreadsheets add empty, nameless columns
            else None
            for name, given in zip(_field_names(layout), layout.names, strict=True)
        }
        stops = [*(start.offset for start in starts[1:]), None]
        pieces += [
            _CsvPiece(text, layout, readers, *ends) for ends in zip(starts, stops, strict=True)
        ]
    return pieces


_OPTIONS = ("delimiter", "header", "skip_rows", "decimal", "quoting", "missing", "encoding")
CSV = Format("csv", frozenset({"csv", "psv"}), _OPTIONS, functools.partial(_pieces, ","))
TSV = Format("tsv", frozenset({"tsv", "tab"}), _OPTIONS, functools.partial(_pieces, "\t"))
