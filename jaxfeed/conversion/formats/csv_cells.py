"""Rows of a table to columns of cells, with Arrow's parser."""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.conversion.formats.base import BadRow
from jaxfeed.conversion.formats.csv_rows import (
    STAND_IN,
    WRONG_QUOTES,
    Flags,
    Layout,
    Rows,
    delimiter_of,
    without_leading_spaces,
)
from jaxfeed.conversion.formats.lines import decode
from jaxfeed.errors import InputError
from jaxfeed.support.hashing import Ints

_BLANKS = b" \t\x1a"  # the last ends a file in DOS


class Cells(NamedTuple):
    columns: list[Any]  # Arrow arrays, with a null for each empty cell that is not quoted
    lines: Ints  # on which each of their rows starts
    bad: dict[int, BadRow]  # the rows that cannot be read, by line


def read_cells(rows: Rows, layout: Layout, name: str, types: Sequence[Any] = ()) -> Cells:
    """Parses rows of the file `name`. Without Arrow `types` for the columns, all are text."""
    for number in rows.miswritten:
        if rows.lines[number + 1] - rows.lines[number] > 1:
            # There is no telling how many records it swallowed.
            raise InputError(f"{name}, line {rows.lines[number]}: {WRONG_QUOTES}.")
    bad = {int(number): BadRow(WRONG_QUOTES) for number in rows.miswritten}
    bad |= _repeated_headers(rows, layout) | _not_utf8(rows)
    blank = _blank_rows(rows, layout)
    wanted = ~_is_empty_line(rows)
    wanted[[*blank, *bad]] = False
    numbers: Ints = np.flatnonzero(wanted)
    data = rows.data
    if not wanted.all():
        data = np.frombuffer(data, np.uint8)[wanted.repeat(np.diff(rows.bounds))].tobytes()
    columns, counts = _parse(data, layout, types)
    if counts:
        texts, width = {n: rows.row(n) for n in numbers.tolist()}, len(layout.names)
        for at, count in counts.items():
            number = int(numbers[at])
            if trimmed := _without_empty_cells(texts[number], count - width, layout):
                texts[number] = trimmed
            else:
                del texts[number]
                bad[number] = BadRow(
                    f"the row has {count} cells, but the table has {width} columns"
                )
        numbers = np.fromiter(texts, np.int64, len(texts))
        columns, _ = _parse(b"\n".join(texts.values()), layout, types)
    by_line = {int(rows.lines[number]): bad[number] for number in sorted(bad)}
    return Cells(columns, rows.lines[numbers], by_line)


def _parse(data: bytes, layout: Layout, types: Sequence[Any]) -> tuple[list[Any], dict[int, int]]:
    """The columns, and how many cells each row has that was left out for having too few or many."""
    import pyarrow as pa
    from pyarrow import csv

    counts = {}

    def note(row: Any) -> str:
        counts[row.number - 1] = row.actual_columns
        return "skip"

    if layout.spaced:
        data = without_leading_spaces(data, layout)
    if not data or data.startswith(codecs.BOM_UTF8):
        data = b"\n" + data  # Arrow would refuse the first, and take the mark out of its cell
    names, delimiter = list(map(str, range(len(layout.names)))), delimiter_of(layout)
    # Arrow's threads must not hold Python's memory, or they abort a process that is exiting.
    content = pa.allocate_buffer(len(data))
    memoryview(content).cast("B")[:] = data
    table = csv.read_csv(
        pa.BufferReader(content),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=delimiter.decode(),
            quote_char='"' if layout.quoting else False,
            newlines_in_values=layout.quoting,
            invalid_row_handler=note,
        ),
        csv.ConvertOptions(
            column_types=dict(zip(names, types or [pa.large_string()] * len(names), strict=True)),
            null_values=["", *layout.missing],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else pa.concat_arrays(c.chunks) for c in table]
    if not layout.delimiter.isascii():
        columns = [_with_delimiter(column, layout) for column in columns]
    return columns, counts


def _with_delimiter(column: Any, layout: Layout) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if column.type != pa.large_string():
        return column
    return pc.replace_substring(column, STAND_IN.decode(), layout.delimiter)


def _without_empty_cells(row: bytes, extra: int, layout: Layout) -> bytes | None:
    """The row without its last `extra` cells, if those are empty."""
    if extra < 0:
        return None
    row, *cells = row.rsplit(delimiter_of(layout), extra)
    cells = [cell.lstrip(b" ") if layout.spaced else cell for cell in cells]
    return row if set(cells) <= ({b"", b'""'} if layout.quoting else {b""}) else None


def _is_empty_line(rows: Rows) -> Flags:
    first = np.frombuffer(rows.data, np.uint8)[rows.bounds[:-1]]
    return np.asarray((first == ord("\n")) | (first == ord("\r")))


def _blank_rows(rows: Rows, layout: Layout) -> list[int]:
    """The rows whose cells are all empty, but for empty lines. In one column, a space is text."""
    delimiter, codes = delimiter_of(layout), np.frombuffer(rows.data, np.uint8)
    is_content = np.ones(256, bool)
    is_content[list(_BLANKS + delimiter + b'"\r\n')] = False
    could_be = ~is_content[codes[rows.bounds[:-1]]] & ~_is_empty_line(rows)
    if np.count_nonzero(could_be) > 16:  # then a look at all bytes is quicker than one at each row
        could_be &= ~np.logical_or.reduceat(is_content[codes], rows.bounds[:-1])
    spaces = b"[" + re.escape(_BLANKS) + b"]*"
    empty = re.compile(spaces + (b'(?:"' + spaces + b'")?' if layout.quoting else b""))

    @functools.cache
    def is_blank(row: bytes) -> bool:
        if len(layout.names) == 1 and delimiter not in row:
            return row == b"\x1a"
        return all(map(empty.fullmatch, row.split(delimiter)))

    return [number for number in np.flatnonzero(could_be).tolist() if is_blank(rows.row(number))]


def _repeated_headers(rows: Rows, layout: Layout) -> dict[int, BadRow]:
    """Files that were joined with `cat` have the header of each."""
    header = layout.header_line.replace(layout.delimiter.encode(), delimiter_of(layout))
    if not header or header not in rows.data:
        return {}
    places = [found.start() for found in re.finditer(re.escape(header), rows.data)]
    problem = BadRow(
        'the row repeats the header. If it is a record, pass format_options={"header": True}'
    )
    return {
        number: problem
        for number in np.unique(rows.bounds.searchsorted(places, "right") - 1).tolist()
        if rows.row(number).removeprefix(codecs.BOM_UTF8) == header
    }


def _not_utf8(rows: Rows) -> dict[int, BadRow]:
    try:
        if not rows.data.isascii():
            rows.data.decode()
        return {}
    except UnicodeDecodeError:
        bad = {}
    for number in range(len(rows.bounds) - 1):
        try:
            decode(rows.row(number))
        except BadRow as error:
            bad[number] = error
    return bad
