"""Columns of cells to values. A column holds numbers only if reading it as such changes no cell."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.formats.csv.parser import Layout
from jaxfeed.conversion.formats.json.parser import parse_json
from jaxfeed.conversion.reading.base import BadRow, Context
from jaxfeed.errors import InputError
from jaxfeed.schema.widening import NULL, declaration
from jaxfeed.storage.format.arrow_column import ArrowColumn, binary_array, sizes_of, to_numpy
from jaxfeed.support.hashing import Ints

# The ways in which a number is written: as an integer, or with a decimal point or comma.
INTEGER, POINT, COMMA = "integer", "point", "comma"
_ANY = frozenset({INTEGER, POINT, COMMA})

_NOT_FINITE = "[-+]?(?i:nan|inf|infinity)"
# No sign but "-" and no leading zero: "+49" and "007" are text that a number would change.
_REAL = r"-?(?:(?:0|[1-9][0-9]*)(?:{mark}[0-9]+)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?"
_PATTERNS = {
    INTEGER: re.compile(r"0|-?[1-9][0-9]{0,18}"),
    POINT: re.compile(_REAL.format(mark=r"\.")),
    COMMA: re.compile(_REAL.format(mark=",")),
}
_IS_NOT_FINITE = re.compile(_NOT_FINITE, re.ASCII).fullmatch
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_WHOLE_WITH_POINTS = r"^(?:-?[0-9]*|-?[1-9][0-9]{0,2}\.[0-9]{3})$"
_WITH_THOUSANDS_POINTS = re.compile(r"-?[1-9][0-9]{0,2}(?:\.[0-9]{3})+(,[0-9]+)?")

# Cells that are sure to leave a column's notations as they are. Arrow finds the few others.
_SHORT = r"(?:0|[1-9][0-9]{0,14})"
_EXPONENT = r"(?:[eE](?:-[0-9]{1,3}|\+?[01]?[0-9]{1,2}))?"
_USUAL_REAL = rf"-?(?:{_SHORT}(?:MARK[0-9]+)?|MARK[0-9]+){_EXPONENT}|{_NOT_FINITE}"
_USUAL = {
    _ANY: r"0|-?[1-9][0-9]{0,14}",
    frozenset({INTEGER}): r"0|-?[1-9][0-9]{0,17}|-?[1-8][0-9]{18}",
    frozenset({POINT, COMMA}): rf"-?{_SHORT}{_EXPONENT}|{_NOT_FINITE}",
    frozenset({POINT}): _USUAL_REAL.replace("MARK", r"\."),
    frozenset({COMMA}): _USUAL_REAL.replace("MARK", ","),
}
_NO_NUMBER = ("NA", "N/A", "null", "NULL")
_MOST_SETTLED_COLUMNS = 64  # a pattern for more would be too large to run quickly


def notations_of(cell: str) -> frozenset[str]:
    """The ways in which a cell can be read as a number without changing it."""
    if _IS_NOT_FINITE(cell):
        return frozenset({POINT, COMMA})
    found = {notation for notation, pattern in _PATTERNS.items() if pattern.fullmatch(cell)}
    if not found or math.isinf(float(cell.replace(",", "."))):
        return frozenset()
    if cell.lstrip("-").isdigit():
        if float(cell) != int(cell):
            found -= {POINT, COMMA}
        if not -(2**63) <= int(cell) < 2**63:
            found -= {INTEGER}
    return frozenset(found)


@dataclass
class Evidence:
    """What the cells of one column allow, as far as they have been read."""

    notations: frozenset[str] = _ANY
    has_digits: bool = False  # without any, "Nan" and "Infinity" may be names
    plainly_decimal: bool = False  # a cell has a comma that cannot be one between thousands
    has_plain_point: bool = False  # a cell has a point that cannot be one between thousands
    has_grouped_comma: bool = False  # it is text because of a cell such as 1.234,5
    first_comma: str = ""  # a place and a cell, for messages

    @property
    def is_empty(self) -> bool:
        return self.notations == _ANY and not self.has_digits

    def notation(self, name: str, decimal: str | None, delimiter: str) -> str | None:
        """How the numbers of this column are written, or None if it is text."""
        if self.is_empty:
            return None
        if INTEGER in self.notations:
            return INTEGER
        if POINT in self.notations and decimal != ",":
            return POINT
        if COMMA not in self.notations or decimal == ".":
            return None
        if decimal is None and not (delimiter == ";" and self.plainly_decimal):
            raise InputError(
                f'{self.first_comma} in column "{name}" may have a decimal comma. '
                'To read it as a number, pass format_options={"decimal": ","}; '
                'to keep it as text, {"decimal": "."}.'
            )
        return COMMA

    @property
    def may_be_thousands(self) -> bool:
        """Whether each point in it could stand between thousands, as in 330.000."""
        return self.notations == {POINT} and not self.has_plain_point

    def add(self, column: Any, is_usual: bool, file: str, lines: Ints) -> None:
        """Adds an Arrow array of cells. `is_usual` if none of them can change the notations."""
        if self.notations and not is_usual:
            self._narrow(column)
        if self.notations and not self.has_digits:
            self.has_digits = bool(_matches(column, "[0-9]").any())
        if self.may_be_thousands:
            self.has_plain_point = bool(_matches(column, _WHOLE_WITH_POINTS, invert=True).any())
        if self.notations == {COMMA} and not self.plainly_decimal:
            for row, cell in enumerate(column.to_pylist()):
                if cell and "," in cell:
                    self.first_comma = self.first_comma or f"{file}, line {lines[row]}: {cell!r}"
                    self.plainly_decimal |= not _THOUSANDS.fullmatch(cell)

    def _narrow(self, column: Any) -> None:
        start = 0
        while self.notations:
            before = self.notations
            for row in (start + np.flatnonzero(_is_unusual(column[start:], before))).tolist():
                cell = column[row].as_py()
                self.notations &= notations_of(cell)
                if self.notations != before:
                    start = row + 1
                    break
            else:
                return
        self.has_grouped_comma = bool(
            _matches(column, r"^-?[1-9][0-9]{0,2}(?:\.[0-9]{3})+,[0-9]+$").any()
        )


def usual_columns(columns: Sequence[Any], notations: Sequence[frozenset[str]]) -> list[bool]:
    """For each column, whether its cells leave these notations, or any fewer, as they are.

    Columns are tested together, because a table may have thousands.
    """
    import pyarrow as pa

    usual = [True] * len(columns)
    for some in set(notations) - {frozenset()}:
        places = [at for at, own in enumerate(notations) if own == some]
        unusual = _is_unusual(pa.concat_arrays([columns[at] for at in places]), some)
        for at, is_unusual in zip(places, unusual.reshape(len(places), -1).any(1), strict=True):
            usual[at] = not is_unusual
    return usual


def settled_rows(evidence: Sequence[Evidence], layout: Layout) -> str | None:
    """A pattern for whole rows without quotes that add nothing to this evidence, if there is one.

    Matching it takes a third of the time of parsing the rows and testing their cells.
    """
    delimiter = layout.delimiter
    if layout.missing or delimiter not in ",;\t|" or len(evidence) > _MOST_SETTLED_COLUMNS:
        return None
    if any(s.notations and (s.notations == {COMMA} or not s.has_digits) for s in evidence):
        return None
    if delimiter == ";" and any(seen.may_be_thousands for seen in evidence):
        return None
    mark = f"\\x{ord(delimiter):02x}"
    cells = [
        f"(?:{_USUAL[s.notations]})" if s.notations else f'[^{mark}"\\r\\n]*' for s in evidence
    ]
    return f"\\A(?:{mark.join(cells)}\\r?\\n)*\\z"


def matches_whole(data: bytes, pattern: str) -> bool:
    text = binary_array(np.frombuffer(data, np.uint8), np.array([len(data)]))
    return bool(_matches(text, pattern)[0])


def _is_unusual(cells: Any, notations: frozenset[str]) -> Any:
    return _matches(cells, f"^(?:{_USUAL[notations]})?$", invert=True)


def _matches(cells: Any, pattern: str, invert: bool = False) -> Any:
    """For each cell, whether the pattern is found in it, or with `invert` not. False for a null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    found = pc.match_substring_regex(cells.view(pa.large_binary()), pattern)
    return (to_numpy(found) != invert) & to_numpy(cells.is_valid())


def settle_thousands(evidence: dict[str, Evidence], context: Context) -> None:
    """In a table with semicolons, 330.000 may be a whole number. Beside 1,5 it is not 330."""
    columns = evidence.values()
    has_commas = any(
        s.has_grouped_comma or (COMMA in s.notations and s.plainly_decimal) for s in columns
    )
    has_points = any(s.notations == {POINT} and s.has_plain_point for s in columns)
    for name, seen in evidence.items():
        known = context.declared.get(name) or context.stored.get(name)
        if not seen.may_be_thousands or (known and not isinstance(known.type, fields.Array)):
            continue
        if has_commas and not known:
            seen.notations = frozenset()
        elif has_commas or not has_points:
            numbers = declaration((name,), 'Array("float64")')
            raise InputError(
                f'In column "{name}", each point may stand between thousands, as in 330.000. If '
                f'so, pass format_options={{"decimal": ","}} and {numbers}. If they are decimal '
                'points, pass format_options={"decimal": "."}.'
            )


class CellReader(NamedTuple):
    read: Callable[[Any], Any]  # gives an Arrow array's values; in a list, one may be a `BadRow`
    arrow_type: str = "large_string"  # what the parser should make of the cells, if it can


def reader_for(
    name: str, seen: Evidence, context: Context, decimal: str | None, delimiter: str
) -> CellReader:
    """A declared type decides, then the stored one of an append, and then the cells."""
    declared, stored = context.declared.get(name), context.stored.get(name)
    known = declared or (stored if stored and NULL not in stored.notes else None)
    if known and isinstance(known.type, fields.Text):
        return CellReader(_texts)
    is_plain = INTEGER in seen.notations or (POINT in seen.notations and decimal != ",")
    if known and (not _is_number(known.type) or (declared and (seen.is_empty or not is_plain))):
        return CellReader(partial(_each_cell, partial(_as_declared, known.type, decimal)))
    if (seen.has_digits or known) and (notation := seen.notation(name, decimal, delimiter)):
        dtype = "int64" if notation == INTEGER else "float64"
        read = partial(_numbers, dtype, notation == COMMA)
        return CellReader(read) if notation == COMMA else CellReader(read, dtype)
    if known:
        return CellReader(partial(_each_cell, partial(_number_or_text, decimal)))
    return CellReader(_texts)


def _is_number(kind: Any) -> bool:
    return isinstance(kind, fields.Array) and not kind.shape and kind.dtype.kind in "iufV"


def _texts(cells: Any) -> ArrowColumn:
    return ArrowColumn(cells, fields.Text())


def _numbers(dtype: str, has_commas: bool, cells: Any) -> ArrowColumn:
    """For a column whose every cell is known to be such a number, or empty."""
    import pyarrow.compute as pc

    if has_commas:
        cells = pc.replace_substring(cells, ",", ".")
    if cells.type == "large_string" and not sizes_of(cells).all():  # "" is not null yet
        cells = pc.if_else(pc.not_equal(cells, ""), cells, None)
    return ArrowColumn(cells.cast(dtype), fields.Array(dtype), python_numbers=True)


def _each_cell(read: Callable[[str], Any], cells: Any) -> list[Any]:
    values = []
    for cell in cells.to_pylist():
        try:
            values.append(read(cell) if cell else None)
        except BadRow as problem:
            values.append(problem)
    return values


def _number_or_text(decimal: str | None, cell: str) -> Any:
    """For an append to stored numbers, so that the error names a cell that is not one."""
    notations = notations_of(cell)
    if INTEGER in notations:
        return int(cell)
    is_number = (COMMA if decimal == "," else POINT) in notations
    return float(cell.replace(",", ".")) if is_number else cell


def _as_declared(kind: Any, decimal: str | None, cell: str) -> Any:
    """A cell that is no number stays text, and is then refused with its line and field."""
    if isinstance(kind, fields.Json) or (isinstance(kind, fields.Array) and kind.shape):
        return parse_json(cell.encode())
    if isinstance(kind, fields.Bytes):
        return cell.encode()
    is_index = isinstance(kind, fields.Label) and cell not in kind.names
    if not (is_index or (isinstance(kind, fields.Array) and kind.dtype.kind not in "mM")):
        return cell
    if cell.strip() in _NO_NUMBER:
        return None
    if decimal == "," and _WITH_THOUSANDS_POINTS.fullmatch(cell):
        cell = cell.replace(".", "")
    with contextlib.suppress(ValueError):
        return int(cell)
    with contextlib.suppress(ValueError):
        number = float(cell.replace(",", ".") if decimal == "," else cell)
        if not math.isinf(number) or "inf" in cell.lower():
            return number
    return {"true": True, "false": False}.get(cell.lower(), cell)
