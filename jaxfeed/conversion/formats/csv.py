"""CSV and TSV. A first pass finds each column's type over all files, and where tasks can start."""

from __future__ import annotations

import csv
import functools
import itertools
import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.base import (
    BadRow,
    Context,
    Format,
    Item,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.formats.csv_layout import Layout, find_layout
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.json import parse_json
from jaxfeed.conversion.formats.lines import LinePiece, TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES
from jaxfeed.support import checks
from jaxfeed.support.progress import progress

_log = logging.getLogger("jaxfeed")

# No sign but "-" and no leading zero: "+49" and "007" are text that a number would change.
_INTEGER = r"(?:0|-?[1-9][0-9]{0,18})"
_REAL = r"-?(?:(?:0|[1-9][0-9]*+)(?:{0}[0-9]++)?|{0}[0-9]++)(?:[eE][-+]?[0-9]{{1,3}})?"
_PATTERNS = {"integer": _INTEGER, "point": _REAL.format(r"\."), "comma": _REAL.format(",")}
_ALL = {kind: re.compile(f"(?:{pattern}\n)*+") for kind, pattern in _PATTERNS.items()}
_NUMBER = re.compile("|".join(_PATTERNS.values()))
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_SCAN_ROWS = 4096


class _Rows(LinePiece):
    def __init__(
        self, text: TextFile, layout: Layout, start: int = 0, stop: int | None = None
    ) -> None:
        super().__init__(text, start, stop)
        self.layout = layout
        self.offset = 0  # of the end of the last row that was read

    def read(self, report: Report) -> Iterator[Item]:
        """Each row as a list of cells, with None for an empty cell that is not quoted."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
        dialect, width = self.layout.dialect, len(self.layout.names)
        mark = re.escape(dialect["delimiter"])
        quoted_empty = re.compile(f'(?:^|(?<={mark}))""(?={mark}|\r?$)')
        lines = itertools.chain.from_iterable(self.text.lines(report, self.start, self.stop))
        number = 0 if self.start else self.layout.skip
        self.offset = self.start or 3 * self.file.head(3).startswith(b"\xef\xbb\xbf")
        self.offset += sum(len(line) + 1 for line in itertools.islice(lines, number))
        raw: list[bytes] = []

        def texts() -> Iterator[str]:
            for line in lines:
                raw.append(line)
                yield line.decode(errors="surrogateescape") + self.text.newline.decode()

        reader = csv.reader(texts(), strict=True, **dialect)
        while True:
            cells: Any
            try:
                cells = next(reader, None)
            except csv.Error as error:
                cells = BadRow(
                    f"the quotes are wrong ({error}). If they are plain text here, pass "
                    f'format_options={{"quoting": False}}'
                )
                if len(raw) > 1:  # there is no telling how many records it swallowed
                    raise InputError(f"{self.where(number + 1)}: {cells}.") from None
            if cells is None:
                return
            line, first = raw[0] if len(raw) == 1 else b"\n".join(raw), number + 1
            number, self.offset = number + len(raw), self.offset + len(line) + 1
            raw.clear()
            if isinstance(cells, list):
                if not (cells and cells[0].strip(" \t\x1a")) and _is_blank(cells, width):
                    continue
                cells = _checked(cells, line, width)
            if isinstance(cells, list) and "" in cells:
                # `""` is an empty text. Python's reader cannot tell it from nothing, so mark it.
                marked = cells
                if b'""' in line:
                    marked = next(csv.reader([quoted_empty.sub('""""', line.decode())], **dialect))
                cells = [cell if also else None for cell, also in zip(cells, marked, strict=False)]
            yield first, cells, len(line) + 1


def _is_blank(cells: list[str], width: int) -> bool:
    if width == 1 and len(cells) == 1:
        return cells == ["\x1a"]
    return not any(cell.strip(" \t\x1a") for cell in cells)


def _checked(cells: list[str], line: bytes, width: int) -> list[str] | BadRow:
    if len(cells) != width:
        if len(cells) < width or any(cells[width:]):
            return BadRow(f"the row has {len(cells)} cells, but the table has {width} columns")
        cells = cells[:width]
    try:
        return cells if line.isascii() or decode(line) else cells
    except BadRow as bad:
        return bad


class _Evidence:
    """What the cells of one column allow."""

    def __init__(self) -> None:
        self.kinds = set(_PATTERNS)
        self.filled = self.plainly_decimal = False
        self.numbers = 0
        self.comma_at = self.spoilt_at = ""

    def add(self, cells: Sequence[str | None], piece: Piece, rows: list[Item]) -> None:
        filled: list[str] = list(filter(None, cells))
        self.filled |= bool(filled)
        if not self.kinds or not filled:
            return
        joined = "\n".join(filled) + "\n"
        whole = joined.count("\n") == len(filled)
        self.kinds = {kind for kind in self.kinds if whole and _ALL[kind].fullmatch(joined)}
        odd = [] if self.kinds else [cell for cell in filled if not _NUMBER.fullmatch(cell)]
        if odd and 2 * len(odd) < self.numbers + len(filled):
            self.spoilt_at = f"{piece.where(rows[cells.index(odd[0])][0])}: {odd[0][:40]!r}"
        self.numbers += len(filled)
        for cell in filled if self.kinds else ():
            if len(cell) > 15 and cell.lstrip("-").isdigit():
                self.kinds -= (
                    {"point", "comma"} if len(cell) > 300 or float(cell) != int(cell) else set()
                )
                self.kinds -= (
                    set() if len(cell) < 21 and -(2**63) <= int(cell) < 2**63 else {"integer"}
                )
        if self.kinds and ("e" in joined or "E" in joined or len(max(filled, key=len)) > 300):
            if any(math.isinf(float(cell.replace(",", "."))) for cell in filled):
                self.kinds = set()
        if self.kinds == {"comma"} and (commas := [cell for cell in filled if "," in cell]):
            self.plainly_decimal |= not all(map(_THOUSANDS.fullmatch, commas))
            line = rows[cells.index(commas[0])][0]
            self.comma_at = self.comma_at or f"{piece.where(line)}: {commas[0]!r}"

    def converter(
        self, name: str, decimal: str | None, delimiter: str
    ) -> Callable[[str], Any] | None:
        if "integer" in self.kinds:
            return int
        if "point" in self.kinds and decimal != ",":
            return float
        if "comma" not in self.kinds or decimal == ".":
            return None
        if decimal is None and not (delimiter == ";" and self.plainly_decimal):
            raise InputError(
                f'{self.comma_at} in column "{name}" may have a decimal comma. '
                'To read it as a number, pass format_options={"decimal": ","}; '
                'to keep it as text, {"decimal": "."}.'
            )
        return _with_comma


def _with_comma(cell: str) -> float:
    return float(cell.replace(",", "."))


def _as_declared(kind: Any, decimal: str | None, cell: str) -> Any:
    """What cannot be read stays text, and is then refused with its line and field."""
    if isinstance(kind, fields.Json) or (isinstance(kind, fields.Array) and kind.shape):
        return parse_json(cell.encode())
    if isinstance(kind, fields.Bytes):
        return cell.encode()
    if isinstance(kind, fields.Label) and cell in kind.names:
        return cell
    if isinstance(kind, fields.Label) or (
        isinstance(kind, fields.Array) and kind.dtype.kind not in "mM"
    ):
        for read in (int, _with_comma if decimal == "," else float):
            try:
                return read(cell)
            except ValueError:
                pass
        return {"true": True, "false": False}.get(cell.lower(), cell)
    return cell


def _record(columns: list[tuple[int, str, Any]], cells: Any) -> dict[str, Any]:
    return {
        name: cells[at] if read is None else read(cells[at]) if cells[at] else None
        for at, name, read in columns
    }


def _names(layout: Layout) -> list[str]:
    names = [name or f"column_{at}" for at, name in enumerate(layout.names)]
    while len(set(names)) < len(names):
        names = [
            name if given else name + "_" for name, given in zip(names, layout.names, strict=True)
        ]
    return names


def _scan(whole: _Rows, evidence: dict[str, _Evidence], size: int, report: Report) -> list[_Rows]:
    starts, names, rows = [0], _names(whole.layout), whole.read(report)
    while True:
        some, before = [], whole.offset
        for item in itertools.islice(rows, _SCAN_ROWS):
            some.append(item)
            if whole.offset - before > min(size, 1 << 20):
                break
        if not some:
            stops = [*starts[1:], None]
            return [
                _Rows(whole.text, whole.layout, a, b) for a, b in zip(starts, stops, strict=True)
            ]
        some = [item for item in some if isinstance(item[1], list)]
        for name, cells in zip(names, zip(*(item[1] for item in some), strict=True), strict=False):
            evidence.setdefault(name, _Evidence()).add(cells, whole, some)
        if whole.text.splittable and starts[-1] + size // 2 <= whole.offset < whole.file.size:
            starts.append(whole.offset)


def _quotes_are_text(text: TextFile, layout: Layout) -> bool:
    """Most TSV files do not quote, and a cell may well start with a quotation mark."""
    plain = layout._replace(dialect=layout.dialect | {"quoting": csv.QUOTE_NONE})

    def faults(layout: Layout) -> float:
        try:
            return sum(isinstance(cells, BadRow) for _, cells, _ in _Rows(text, layout).read(int))
        except InputError:
            return math.inf

    has_quotes = any(b'"' in block for block in text.blocks())
    return has_quotes and (quoted := faults(layout)) > 0 and faults(plain) < quoted


def _pieces(
    usual: str, files: Sequence[File], options: Options, context: Context
) -> Sequence[Piece]:
    decimal = options.get("decimal") and checks.choice("decimal", options["decimal"], (".", ","))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    evidence: dict[str, _Evidence] = {}
    pieces: list[_Rows] = []
    with progress("finding types", sum(file.size for file in files), "B") as bar:
        for text in (TextFile.of(file, options) for file in files):
            layout = find_layout(text, options, usual)
            with read_errors(text.file.url):
                if (
                    layout.dialect["delimiter"] == "\t"
                    and "quoting" not in options
                    and _quotes_are_text(text, layout)
                ):
                    layout = find_layout(text, {**options, "quoting": False}, usual)
                pieces += _scan(_Rows(text, layout), evidence, context.piece_bytes, bar.update)
    for name, seen in evidence.items():
        if seen.spoilt_at and name not in context.declared:
            _log.warning(f'{seen.spoilt_at} is not a plain number, so column "{name}" stays text.')
    for piece in pieces:
        columns = []
        for at, name in enumerate(_names(piece.layout)):
            seen, declared = evidence.get(name, _Evidence()), context.declared.get(name)
            read: Any = None
            if declared and not isinstance(declared.type, fields.Text):
                read = functools.partial(_as_declared, declared.type, decimal)
            elif not declared and seen.filled:
                read = seen.converter(name, decimal, piece.layout.dialect["delimiter"])
            if seen.filled or piece.layout.names[at]:  # spreadsheets add empty, nameless columns
                columns.append((at, name, read))
        piece.parse = functools.partial(_record, columns)
    return pieces


_OPTIONS = ("delimiter", "header", "skip_rows", "decimal", "quoting", "encoding")
CSV = Format("csv", frozenset({"csv", "psv"}), _OPTIONS, functools.partial(_pieces, ","))
TSV = Format("tsv", frozenset({"tsv", "tab"}), _OPTIONS, functools.partial(_pieces, "\t"))
