"""CSV and TSV. A first pass finds each column's type over all files, and where tasks can start."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxfeed.conversion.formats.base import (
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
from jaxfeed.conversion.formats.csv_cells import read_cells
from jaxfeed.conversion.formats.csv_numbers import Evidence
from jaxfeed.conversion.formats.csv_rows import Layout, Position, read_rows
from jaxfeed.conversion.formats.csv_survey import settled_layout, survey
from jaxfeed.conversion.formats.csv_values import Reader, reader_for, settle_thousands
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.lines import TextFile
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import row_of
from jaxfeed.storage.columns import MAX_FIELDS
from jaxfeed.support import checks
from jaxfeed.support.progress import progress


class _Stretch(FilePiece):
    """The rows between two offsets. They are numbered from 0, bad ones included."""

    def __init__(
        self,
        text: TextFile,
        layout: Layout,
        readers: dict[str, Reader | None],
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
            _Stretch(text, layout, readers, *ends) for ends in zip(starts, stops, strict=True)
        ]
    return pieces


_OPTIONS = ("delimiter", "header", "skip_rows", "decimal", "quoting", "missing", "encoding")
CSV = Format("csv", frozenset({"csv", "psv"}), _OPTIONS, functools.partial(_pieces, ","))
TSV = Format("tsv", frozenset({"tsv", "tab"}), _OPTIONS, functools.partial(_pieces, "\t"))
