"""Cuts a table's text into blocks of whole rows, and has Arrow parse their cells.

Arrow alone tells no row's line, drops a quote in the middle of a cell, and lets one that is never
closed swallow the rest of the file.
"""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.conversion.reading.base import BadRow, Report
from jaxfeed.conversion.reading.lines import TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.support.arrays import Buffer
from jaxfeed.support.hashing import Ints

Flags = NDArray[np.bool_]

# Arrow takes only an ASCII delimiter, so this stands in for any other.
_STAND_IN = b"\x1f"
_WRONG_QUOTES = (
    "the quotes are wrong: a quoted cell must end at a delimiter or a line end. If they are "
    'plain text here, pass format_options={"quoting": False}'
)
_LF, _CR, _QUOTE, _SPACE = b'\n\r" '
_BLANKS = b" \t\x1a"  # the last ends a file in DOS
_QUOTED = re.compile(r'\A"((?:[^"]|"")*+)"?')
_BYTES_PER_COLUMN = 2048  # a wide table needs larger blocks, since each column has a fixed cost


class Position(NamedTuple):
    offset: int
    line: int  # counted from 1


class Layout(NamedTuple):
    delimiter: str
    quoting: bool
    spaced: bool  # whether the spaces before a cell belong to the delimiter
    start: Position  # of the first record
    names: list[str]  # "" where the header has none
    header_line: bytes = b""  # if the header was found and not stated
    missing: tuple[str, ...] = ()  # the words for a missing value

    @property
    def separator(self) -> bytes:
        """The delimiter as it stands in `RowBlock.data`."""
        return self.delimiter.encode() if self.delimiter.isascii() else _STAND_IN


class RowBlock(NamedTuple):
    """Whole rows. They lie end to end in `data`, each with its line end."""

    data: bytes
    bounds: Ints  # where each row starts, and where the last one ends
    lines: Ints  # the same in lines of the file, counted from 1
    miswritten: Ints  # the rows whose quotes are wrong
    has_quoted_cells: bool
    has_bare_quotes: bool  # in cells that are not quoted
    end: int  # the offset in the file at which the rows end

    def row(self, number: int) -> bytes:
        return self.data[self.bounds[number] : self.bounds[number + 1]].rstrip(b"\r\n")


class _Quotes(NamedTuple):
    """The runs of quotation marks in some text."""

    starts: Ints
    is_open: Flags  # whether a quoted cell is open before each run, and after the last
    is_bare: Flags
    is_wrong: Flags

    @classmethod
    def find(cls, data: bytes, layout: Layout) -> _Quotes:
        if not layout.quoting or b'"' not in data:
            return cls(np.empty(0, int), np.zeros(1, bool), np.empty(0, bool), np.empty(0, bool))
        codes = np.frombuffer(data, np.uint8)
        marks = np.flatnonzero(codes == _QUOTE)
        starts = marks[np.diff(marks, prepend=-2) > 1]
        ends = marks[np.diff(marks, append=len(codes) + 1) > 1] + 1
        before = _last_before(codes, starts, layout.spaced)
        at_cell_start = (before < 0) | _ends_cell(codes[before], layout)
        # An even run changes nothing. An odd one opens or closes a cell if it stands where a
        # cell could start. Anywhere else it closes one or is plain text: none is open after it.
        odd = (ends - starts) % 2 == 1
        switches = np.cumsum(odd & at_cell_start)
        switches -= np.maximum.accumulate(np.where(odd & ~at_cell_start, switches, 0))
        is_open = np.append(False, switches % 2 == 1)
        is_bare = ~is_open[:-1] & ~at_cell_start
        at_cell_end = (ends == len(codes)) | _ends_cell(codes.take(ends, mode="clip"), layout)
        return cls(starts, is_open, is_bare, ~is_open[1:] & ~is_bare & ~at_cell_end)

    def cover(self, places: Ints) -> Flags:
        return self.is_open[self.starts.searchsorted(places)]


def read_rows(
    text: TextFile, layout: Layout, start: Position, stop: int | None, report: Report
) -> Iterator[RowBlock]:
    """The rows between two offsets at which rows start. The same ones give the same blocks."""
    least = min(len(layout.names) * _BYTES_PER_COLUMN, 16 << 20)
    parts, held, wanted = list[bytes](), 0, least
    for block in _between(text, start.offset, stop, report):
        parts.append(block)
        held += len(block)
        if held < wanted:
            continue
        data = b"".join(parts)
        rows = _find_rows(data, layout, start, text.file.url, final=False)
        if rows.data:
            yield rows
        parts = [data[rows.end - start.offset :]]
        start, held = Position(rows.end, int(rows.lines[-1])), len(parts[0])
        if held > MAX_RECORD_BYTES:
            raise InputError(
                f"{text.file.url}, line {start.line}: the row is over the limit of "
                f"{MAX_RECORD_BYTES:,} bytes, or a quote in it is never closed."
            )
        # Doubling keeps the time for a long row linear.
        wanted = min(max(least, 2 * held), MAX_RECORD_BYTES + 1)
    if held:
        yield _find_rows(b"".join(parts), layout, start, text.file.url, final=True)


def ragged_rows(data: bytes, layout: Layout) -> Iterator[tuple[int, int, list[str]]]:
    """Rows of any width, each with the lines that it spans, counted from 0. `data` is UTF-8."""
    if layout.spaced and layout.delimiter.isascii():
        data = _without_leading_spaces(data, layout)
    rows = _find_rows(data, layout, Position(0, 0), "The table", final=True)
    codes = np.frombuffer(rows.data, np.uint8).copy()
    marks = np.flatnonzero(codes == ord(layout.separator))
    codes[marks[~_Quotes.find(rows.data, layout).cover(marks)]] = 0xFF  # which is in no UTF-8
    marked, bounds, lines = codes.tobytes(), rows.bounds.tolist(), rows.lines.tolist()
    for number in range(len(bounds) - 1):
        row = marked[bounds[number] : bounds[number + 1]].rstrip(b"\r\n")
        text = row.replace(layout.separator, layout.delimiter.encode())
        cells = text.decode(errors="surrogateescape").split("\udcff")
        if layout.quoting and b'"' in row:
            cells = [_QUOTED.sub(lambda found: found[1].replace('""', '"'), c) for c in cells]
        yield lines[number], lines[number + 1], cells


def _without_leading_spaces(data: bytes, layout: Layout) -> bytes:
    """Takes out the spaces before each cell."""
    codes = np.frombuffer(data, np.uint8)
    spaces = np.flatnonzero(codes == _SPACE)
    before = _last_before(codes, spaces, True)
    leading = (before < 0) | _ends_cell(codes[before], layout)
    return np.delete(codes, spaces[leading & ~_Quotes.find(data, layout).cover(spaces)]).tobytes()


def _between(text: TextFile, start: int, stop: int | None, report: Report) -> Iterator[bytes]:
    at = start if text.splittable else 0
    with contextlib.closing(text.blocks(report, at)) as blocks:
        for block in blocks:
            yield block[max(0, start - at) : None if stop is None else stop - at]
            at += len(block)
            if stop is not None and at >= stop:
                return


def _find_rows(data: bytes, layout: Layout, start: Position, name: str, final: bool) -> RowBlock:
    """Unless it is `final`, a last row that may not be whole is left out."""
    own, delimiter = layout.delimiter.encode(), layout.separator
    if own != delimiter:
        if _STAND_IN in data:
            raise InputError(f"{name} has the byte 0x1f, so its delimiter must be ASCII.")
        data = data.replace(own, delimiter)
    # A CR at the end may be the first half of a line end.
    known = len(data) if final else len(data.rstrip(b"\r"))
    quotes, line_ends = _Quotes.find(data, layout), _line_ends(data, known)
    outside = np.flatnonzero(~quotes.cover(line_ends))
    bounds, lines = np.append(0, line_ends[outside] + 1), np.append(0, outside + 1) + start.line
    if final and bounds[-1] < len(data):
        last_line = start.line + len(line_ends) + (not data.endswith((b"\n", b"\r")))
        bounds, lines = np.append(bounds, len(data)), np.append(lines, last_line)
    whole = quotes.starts < bounds[-1]
    wrong = quotes.starts[quotes.is_wrong & whole]
    if final and quotes.is_open[-1]:
        wrong = np.append(wrong, len(data) - 1)
    miswritten = np.unique(bounds.searchsorted(wrong, "right") - 1)
    data = data[: bounds[-1]]
    size = len(data) if own == delimiter else len(data) + data.count(_STAND_IN) * (len(own) - 1)
    bare = quotes.is_bare[whole]
    return RowBlock(
        data, bounds, lines, miswritten, not bare.all(), bare.any(), start.offset + size
    )


def _line_ends(data: bytes, size: int) -> Ints:
    """The last byte of each LF, CR, CR LF and CR CR LF, which Python writes on Windows."""
    codes = np.frombuffer(data, np.uint8, size)
    is_end = codes == _LF
    if b"\r" in data:
        returns = np.flatnonzero(codes == _CR)
        second, third = (codes.take(returns + step, mode="clip") for step in (1, 2))
        is_end[returns] = (second != _LF) & ((second != _CR) | (third != _LF))
    return np.flatnonzero(is_end)


def _ends_cell(codes: Buffer, layout: Layout) -> Flags:
    return np.asarray((codes == ord(layout.separator)) | (codes == _LF) | (codes == _CR))


def _last_before(codes: Buffer, places: Ints, skip_spaces: bool) -> Ints:
    """The place of the byte before each of these, or -1."""
    if not skip_spaces:
        return places - 1
    others = np.append(-1, np.flatnonzero(codes != _SPACE))
    return others[others.searchsorted(places) - 1]


class Cells(NamedTuple):
    columns: list[Any]  # Arrow arrays, with a null for each empty cell that is not quoted
    lines: Ints  # on which each of their rows starts
    bad: dict[int, BadRow]  # the rows that cannot be read, by line


def read_cells(rows: RowBlock, layout: Layout, name: str, types: Sequence[str] = ()) -> Cells:
    """Parses rows of the file `name`: as the Arrow `types` where that is safe, or else as text."""
    for number in rows.miswritten:
        if rows.lines[number + 1] - rows.lines[number] > 1:
            # There is no telling how many records it swallowed.
            raise InputError(f"{name}, line {rows.lines[number]}: {_WRONG_QUOTES}.")
    bad = {int(number): BadRow(_WRONG_QUOTES) for number in rows.miswritten}
    bad |= _repeated_headers(rows, layout) | _not_utf8(rows)
    wanted = ~_is_blank(rows, layout)
    wanted[list(bad)] = False
    numbers: Ints = np.flatnonzero(wanted)
    data = rows.data
    if not wanted.all():
        data = np.frombuffer(data, np.uint8)[wanted.repeat(np.diff(rows.bounds))].tobytes()
    # Arrow refuses "" as a number, and the stand-in for a delimiter can be replaced only in text.
    if not types or (rows.has_quoted_cells and b'""' in data) or not layout.delimiter.isascii():
        types = ["large_string"] * len(layout.names)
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


def _parse(data: bytes, layout: Layout, types: Sequence[str]) -> tuple[list[Any], dict[int, int]]:
    """The columns, and how many cells each row has that was left out for having too few or many."""
    import pyarrow as pa
    from pyarrow import compute, csv

    counts = {}

    def note(row: Any) -> str:
        counts[row.number - 1] = row.actual_columns
        return "skip"

    if layout.spaced:
        data = _without_leading_spaces(data, layout)
    if not data or data.startswith(codecs.BOM_UTF8):
        data = b"\n" + data  # Arrow would refuse the first, and take the mark out of its cell
    names, delimiter = list(map(str, range(len(layout.names)))), layout.separator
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
            column_types=dict(zip(names, types, strict=True)),
            null_values=["", *layout.missing],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            check_utf8=False,
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else pa.concat_arrays(c.chunks) for c in table]
    if not layout.delimiter.isascii():
        columns = [compute.replace_substring(c, _STAND_IN, layout.delimiter) for c in columns]
    return columns, counts


def _without_empty_cells(row: bytes, extra: int, layout: Layout) -> bytes | None:
    """The row without its last `extra` cells, if those are empty."""
    if extra < 0:
        return None
    row, *cells = row.rsplit(layout.separator, extra)
    cells = [cell.lstrip(b" ") if layout.spaced else cell for cell in cells]
    return row if set(cells) <= ({b"", b'""'} if layout.quoting else {b""}) else None


def _is_blank(rows: RowBlock, layout: Layout) -> Flags:
    """For each row, whether its cells are all empty. In one column, a space is text."""
    delimiter, codes = layout.separator, np.frombuffer(rows.data, np.uint8)
    first = codes[rows.bounds[:-1]]
    blank = np.isin(first, [_LF, _CR])
    is_content = np.ones(256, bool)
    is_content[list(_BLANKS + delimiter + b'"\r\n')] = False
    could_be = ~is_content[first] & ~blank
    if np.count_nonzero(could_be) > 16:  # then a look at all bytes is quicker than one at each row
        could_be &= ~np.logical_or.reduceat(is_content[codes], rows.bounds[:-1])
    spaces = b"[" + re.escape(_BLANKS) + b"]*"
    empty = re.compile(spaces + (b'(?:"' + spaces + b'")?' if layout.quoting else b""))
    for number in np.flatnonzero(could_be).tolist():
        cells = rows.row(number).split(delimiter)
        if len(cells) == len(layout.names) == 1:
            blank[number] = cells == [b"\x1a"]
        else:
            blank[number] = all(map(empty.fullmatch, set(cells)))
    return blank


def _repeated_headers(rows: RowBlock, layout: Layout) -> dict[int, BadRow]:
    """Files that were joined with `cat` have the header of each."""
    header = layout.header_line.replace(layout.delimiter.encode(), layout.separator)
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


def _not_utf8(rows: RowBlock) -> dict[int, BadRow]:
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
