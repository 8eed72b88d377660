"""Columns of cells to columns of values: text, numbers, or whatever the schema declares."""

from __future__ import annotations

import abc
import contextlib
import math
from dataclasses import dataclass
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.base import BadRow, Context
from jaxfeed.conversion.formats.csv_numbers import (
    COMMA,
    INTEGER,
    POINT,
    WITH_THOUSANDS_POINTS,
    Evidence,
    notations_of,
)
from jaxfeed.conversion.formats.json_parsing import parse_json
from jaxfeed.conversion.typing.widening import NULL, declaration
from jaxfeed.errors import InputError
from jaxfeed.storage.arrow_column import ArrowColumn

Read = tuple[Any, dict[int, BadRow]]  # a column's values, and the rows that have none

_NO_NUMBER = ("NA", "N/A", "null", "NULL")


class Reader(abc.ABC):
    def arrow_type(self) -> Any:
        """What the parser should make of the cells."""
        import pyarrow as pa

        return pa.large_string()

    @abc.abstractmethod
    def read(self, cells: Any) -> Read: ...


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


def reader_for(
    name: str, seen: Evidence, context: Context, decimal: str | None, delimiter: str
) -> Reader:
    """A declared type decides, then the stored one of an append, and then the cells."""
    declared, stored = context.declared.get(name), context.stored.get(name)
    known = declared or (stored if stored and NULL not in stored.notes else None)
    if known and isinstance(known.type, fields.Text):
        return _Text()
    if known and not _is_number(known.type):
        return _Declared(known.type, decimal)
    if declared:
        plain = INTEGER in seen.notations or (POINT in seen.notations and decimal != ",")
        if not plain or not seen.filled:
            return _Declared(declared.type, decimal)
    notation = seen.notation(name, decimal, delimiter) if seen.has_digits or known else None
    if notation:
        return _Numbers(notation, seen.has_quoted_empty)
    return _NumbersOrText(decimal) if known else _Text()


def _is_number(kind: Any) -> bool:
    return isinstance(kind, fields.Array) and not kind.shape and kind.dtype.kind in "iufV"


class _Text(Reader):
    def read(self, cells: Any) -> Read:
        return ArrowColumn(cells, fields.Text()), {}


@dataclass(frozen=True)
class _Numbers(Reader):
    """For a column whose every cell is known to be a number in this notation, or empty."""

    notation: str
    has_quoted_empty: bool

    def arrow_type(self) -> Any:
        if self.notation == COMMA or self.has_quoted_empty:
            return super().arrow_type()
        return self._number_type()

    def read(self, cells: Any) -> Read:
        if cells.type != self._number_type():
            import pyarrow.compute as pc

            cells = pc.if_else(pc.not_equal(cells, ""), pc.replace_substring(cells, ",", "."), None)
            cells = cells.cast(self._number_type())
        kind = fields.Array("int64" if self.notation == INTEGER else "float64")
        return ArrowColumn(cells, kind, python_numbers=True), {}

    def _number_type(self) -> Any:
        import pyarrow as pa

        return pa.int64() if self.notation == INTEGER else pa.float64()


@dataclass(frozen=True)
class _NumbersOrText(Reader):
    """For an append to stored numbers, so that the error names a cell that is not one."""

    decimal: str | None

    def read(self, cells: Any) -> Read:
        return [self._value(cell) if cell else None for cell in cells.to_pylist()], {}

    def _value(self, cell: str) -> Any:
        notations = notations_of(cell)
        if INTEGER in notations:
            return int(cell)
        is_number = (COMMA if self.decimal == "," else POINT) in notations
        return float(cell.replace(",", ".")) if is_number else cell


@dataclass(frozen=True)
class _Declared(Reader):
    """A cell that cannot be read stays text, and is then refused with its line and field."""

    kind: Any
    decimal: str | None

    def read(self, cells: Any) -> Read:
        values, bad = cells.to_pylist(), {}
        for row, cell in enumerate(values):
            try:
                values[row] = self._value(cell) if cell else None
            except BadRow as problem:
                bad[row] = problem
        return values, bad

    def _value(self, cell: str) -> Any:
        kind = self.kind
        if isinstance(kind, fields.Json) or (isinstance(kind, fields.Array) and kind.shape):
            return parse_json(cell.encode())
        if isinstance(kind, fields.Bytes):
            return cell.encode()
        if isinstance(kind, fields.Label):
            return cell if cell in kind.names else self._number(cell)
        if isinstance(kind, fields.Array) and kind.dtype.kind not in "mM":
            return self._number(cell)
        return cell

    def _number(self, cell: str) -> Any:
        if cell.strip() in _NO_NUMBER:
            return None
        if self.decimal == "," and WITH_THOUSANDS_POINTS.fullmatch(cell):
            cell = cell.replace(".", "")
        with contextlib.suppress(ValueError):
            return int(cell)
        with contextlib.suppress(ValueError):
            number = float(cell.replace(",", ".") if self.decimal == "," else cell)
            if not math.isinf(number) or "inf" in cell.lower():
                return number
        return {"true": True, "false": False}.get(cell.lower(), cell)
