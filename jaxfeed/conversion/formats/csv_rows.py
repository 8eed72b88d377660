"""Cuts a table's text into blocks of whole rows, and finds the quotes that are wrong.

Arrow's parser does neither. It tells no row's line, drops a quote in the middle of a cell, and
lets one that is never closed swallow the rest of the file.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.conversion.formats.base import Report
from jaxfeed.conversion.formats.lines import TextFile
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES, Buffer
from jaxfeed.support.hashing import Ints

Flags = NDArray[np.bool_]

# Arrow takes only an ASCII delimiter, so this stands in for any other.
STAND_IN = b"\x1f"
WRONG_QUOTES = (
    "the quotes are wrong: a quoted cell must end at a delimiter or a line end. If they are "
    'plain text here, pass format_options={"quoting": False}'
)
_LF, _CR, _QUOTE, _SPACE = b'\n\r" '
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


class Rows(NamedTuple):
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
    def find(cls, codes: Buffer, layout: Layout) -> _Quotes:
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


_NO_QUOTES = _Quotes(np.empty(0, int), np.zeros(1, bool), np.empty(0, bool), np.empty(0, bool))


def delimiter_of(layout: Layout) -> bytes:
    """As it stands in `Rows.data`."""
    return layout.delimiter.encode() if layout.delimiter.isascii() else STAND_IN


def read_rows(
    text: TextFile, layout: Layout, start: Position, stop: int | None, report: Report
) -> Iterator[Rows]:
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
        data = without_leading_spaces(data, layout)
    rows = _find_rows(data, layout, Position(0, 0), "The table", final=True)
    codes = np.frombuffer(rows.data, np.uint8).copy()
    marks = np.flatnonzero(codes == ord(delimiter_of(layout)))
    codes[marks[~_quotes(rows.data, layout).cover(marks)]] = 0xFF  # which is in no UTF-8
    marked, bounds, lines = codes.tobytes(), rows.bounds.tolist(), rows.lines.tolist()
    for number in range(len(bounds) - 1):
        row = marked[bounds[number] : bounds[number + 1]].rstrip(b"\r\n")
        text = row.replace(delimiter_of(layout), layout.delimiter.encode())
        cells = text.decode(errors="surrogateescape").split("\udcff")
        if layout.quoting and b'"' in row:
            cells = [_QUOTED.sub(lambda found: found[1].replace('""', '"'), c) for c in cells]
        yield lines[number], lines[number + 1], cells


def without_leading_spaces(data: bytes, layout: Layout) -> bytes:
    """Takes out the spaces before each cell."""
    codes = np.frombuffer(data, np.uint8)
    spaces = np.flatnonzero(codes == _SPACE)
    before = _last_before(codes, spaces, True)
    leading = (before < 0) | _ends_cell(codes[before], layout)
    return np.delete(codes, spaces[leading & ~_quotes(data, layout).cover(spaces)]).tobytes()


def _between(text: TextFile, start: int, stop: int | None, report: Report) -> Iterator[bytes]:
    at = start if text.splittable else 0
    with contextlib.closing(text.blocks(report, at)) as blocks:
        for block in blocks:
            yield block[max(0, start - at) : None if stop is None else stop - at]
            at += len(block)
            if stop is not None and at >= stop:
                return


def _find_rows(data: bytes, layout: Layout, start: Position, name: str, final: bool) -> Rows:
    """Unless it is `final`, a last row that may not be whole is left out."""
    own, delimiter = layout.delimiter.encode(), delimiter_of(layout)
    if own != delimiter:
        if STAND_IN in data:
            raise InputError(f"{name} has the byte 0x1f, so its delimiter must be ASCII.")
        data = data.replace(own, delimiter)
    # A CR at the end may be the first half of a line end.
    known = len(data) if final else len(data.rstrip(b"\r"))
    quotes, line_ends = _quotes(data, layout), _line_ends(data, known)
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
    size = len(data) if own == delimiter else len(data) + data.count(STAND_IN) * (len(own) - 1)
    bare = quotes.is_bare[whole]
    return Rows(data, bounds, lines, miswritten, not bare.all(), bare.any(), start.offset + size)


def _quotes(data: bytes, layout: Layout) -> _Quotes:
    if not layout.quoting or b'"' not in data:
        return _NO_QUOTES
    return _Quotes.find(np.frombuffer(data, np.uint8), layout)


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
    return np.asarray((codes == ord(delimiter_of(layout))) | (codes == _LF) | (codes == _CR))


def _last_before(codes: Buffer, places: Ints, skip_spaces: bool) -> Ints:
    """The place of the byte before each of these, or -1."""
    if not skip_spaces:
        return places - 1
    others = np.append(-1, np.flatnonzero(codes != _SPACE))
    return others[others.searchsorted(places) - 1]
