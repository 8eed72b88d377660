"""CSV and TSV. A first pass finds each column's type over all files, and where tasks can start."""

from __future__ import annotations

import bisect
import collections
import copy
import functools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxfeed.conversion.formats.csv import values
from jaxfeed.conversion.formats.csv.dialect import find_layout
from jaxfeed.conversion.formats.csv.parser import (
    Cells,
    Layout,
    Position,
    RowBlock,
    read_cells,
    read_rows,
)
from jaxfeed.conversion.formats.csv.values import CellReader, Evidence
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
from jaxfeed.support.machine import cores
from jaxfeed.support.progress import progress

_MOST_THREADS = 8
_Evidences = dict[str, Evidence]  # by the name of a column
# A block's cells, and for each column whether they are all usual. None if they can add nothing.
_Tested = tuple[Cells, list[bool]] | None


def _survey(
    text: TextFile, layout: Layout, evidence: list[Evidence], piece_bytes: int, report: Report
) -> list[Position]:
    """Adds the cells of each column to its evidence, and returns where pieces can start.

    Blocks are parsed and tested ahead on threads, which Arrow lets run side by side.
    """

    def parse(rows: RowBlock, notations: list[frozenset[str]], settled: str | None) -> _Tested:
        if settled and values.matches_whole(rows.data, settled):
            return None
        cells = read_cells(rows, layout, text.file.url)
        return (cells, values.usual_columns(cells.columns, notations)) if len(cells.lines) else None

    def add(tested: _Tested) -> None:
        if tested:
            cells, usual = tested
            for seen, column, is_usual in zip(evidence, cells.columns, usual, strict=True):
                seen.add(column, is_usual, text.file.url, cells.lines)

    starts, threads = [layout.start], min(cores(), _MOST_THREADS)
    running: collections.deque[Future[_Tested]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for number, rows in enumerate(read_rows(text, layout, layout.start, None, report)):
            notations = [seen.notations for seen in evidence]
            settled = values.settled_rows(evidence, layout) if number else None
            running.append(pool.submit(parse, rows, notations, settled))
            # The first block settles most columns, which makes the test of the others cheap.
            if number == 0 or len(running) > threads:
                add(running.popleft().result())
            if text.splittable and layout.delimiter.isascii():
                offsets = rows.bounds[:-1] + (rows.end - len(rows.data))
                while (row := offsets.searchsorted(starts[-1].offset + piece_bytes)) < len(offsets):
                    starts.append(Position(int(offsets[row]), int(rows.lines[row])))
        for future in running:
            add(future.result())
    return starts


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
        self._blocks, number = [], 0
        types = [each.arrow_type if each else "large_string" for each in self._readers.values()]
        for rows in read_rows(self._text, self._layout, self._start, self._stop, report):
            cells = read_cells(rows, self._layout, self.name, types)
            bad, columns = cells.bad, {}
            for (name, reader), column in zip(self._readers.items(), cells.columns, strict=True):
                if reader:
                    columns[name] = reader.read(column)
                    if isinstance(columns[name], list):
                        by_line = zip(cells.lines.tolist(), columns[name], strict=True)
                        bad = {n: cell for n, cell in by_line if isinstance(cell, BadRow)} | bad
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


def _survey_files(
    usual: str, files: Sequence[File], options: Options, context: Context, earlier: _Evidences
) -> tuple[_Evidences, list[tuple[TextFile, Layout, list[Position]]]]:
    """The evidence of these files' columns, on top of `earlier`, and where pieces can start."""
    evidence: _Evidences = {}
    tables = []
    with progress("finding types", sum(file.size for file in files), "B") as bar:
        for text in (TextFile.of(file, options) for file in files):
            with read_errors(text.file.url):
                layout = find_layout(text, options, usual)
                if not layout.names:
                    continue
                if not context.has_transform:
                    _check_width(text, layout)
                own = [
                    evidence.setdefault(name, copy.copy(earlier.get(name, Evidence())))
                    for name in _field_names(layout)
                ]
                starts = _survey(text, layout, own, context.piece_bytes, bar.update)
                tables.append((text, layout, starts))
    return evidence, tables


def _pieces(
    usual: str, files: Sequence[File], options: Options, context: Context
) -> Sequence[Piece]:
    decimal = options.get("decimal") and checks.choice("decimal", options["decimal"], (".", ","))
    # Codes that are text in the training split must not become numbers in a smaller one.
    training, earlier = None if context.stored else context.training, {}
    if training and not set(files) & set(training.files):
        if training.findings is None:
            training.findings = _survey_files(usual, training.files, options, context, {})[0]
        earlier = training.findings
    evidence, tables = _survey_files(usual, files, options, context, earlier)
    if training and list(files) == list(training.files):
        training.findings = copy.deepcopy(evidence)
    if not decimal and any(layout.delimiter == ";" for _, layout, _ in tables):
        values.settle_thousands(evidence, context)
    pieces: list[Piece] = []
    for text, layout, starts in tables:
        readers = {
            name: values.reader_for(name, evidence[name], context, decimal, layout.delimiter)
            if given or not evidence[name].is_empty  # spreadsheets add empty, nameless columns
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
