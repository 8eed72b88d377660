"""Whether a table's first row names its columns. It does unless it looks like the rows below."""

from __future__ import annotations

import re
from collections.abc import Sequence

from jaxfeed.errors import InputError
from jaxfeed.support import checks

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
# What stands in a column of numbers where there is none.
_NO_NUMBER = re.compile(r"\s*(?i:[-+]?(nan|inf|infinity)|n/?a|null|none|\\N|\?|)\s*")
_FILE_OR_URL = re.compile(r"(?P<scheme>\w+://).*|.*(?P<suffix>\.[a-z][a-z0-9]{1,3})", re.I)


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def numeric_columns(rows: Sequence[list[str]], width: int) -> list[int]:
    return [
        number
        for number, cells in enumerate(_columns(rows, width))
        if any(map(looks_numeric, cells))
        and all(looks_numeric(cell) or _NO_NUMBER.fullmatch(cell) for cell in cells)
    ]


def has_header(rows: Sequence[list[str]], name: str, line: int) -> bool:
    """`rows` are the first ones of the file `name`, from `line` on."""
    first = rows[0]
    # A row that equals the first is the header of another file that was joined to this one.
    body = [row for row in rows[1:] if [row[0].removeprefix("\ufeff"), *row[1:]] != first]
    above_numbers = [first[at] for at in numeric_columns(body or rows, len(first))]
    above_numbers = [cell for cell in above_numbers if not _NO_NUMBER.fullmatch(cell)]
    if not all(map(looks_numeric, above_numbers)):
        return True
    columns = list(zip(first, _columns(body, len(first)), strict=False))
    if above_numbers:
        repeats = len(set(above_numbers)) < len(above_numbers)
        if repeats or not all(cell.strip().isdigit() for cell in above_numbers):
            return False
        reason = f"it holds numbers ({checks.listing(above_numbers, 3)})"
    else:
        reason = next(filter(None, (_likeness(cell, below) for cell, below in columns)), "")
    if reason:
        raise InputError(
            f"{name}, line {line} could be a header or a record: {reason}. "
            'Pass format_options={"header": True} or {"header": False}.'
        )
    return True


def _columns(rows: Sequence[list[str]], width: int) -> list[tuple[str, ...]]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True))


def _likeness(cell: str, below: Sequence[str]) -> str:
    """Why a first cell may be a value of its column, or ""."""
    filled = [other for other in below if other.strip()]
    if not cell.strip() or not filled:
        return ""
    # In a column of many words, such as a dictionary, one may well be the column's name.
    if (count := filled.count(cell)) > 1 or 10 * count >= len(filled):
        return f"{cell[:40]!r} comes again further down its column"
    others = [other for other in filled if not _NO_NUMBER.fullmatch(other)]
    if looks_numeric(cell) and 2 * sum(map(looks_numeric, others)) >= len(others):
        return f"{cell[:40]!r} is a number, like the cells below it"
    if (form := _form(cell)) and all(_form(other) == form for other in filled):
        return f"{cell[:40]!r} has the form of the cells below it"
    return ""


def _form(cell: str) -> str:
    """What dates, numbered ids, file names and URLs have in common with their like, or ""."""
    if found := _FILE_OR_URL.fullmatch(cell):
        return "://" if found["scheme"] else found["suffix"].lower()
    digits_as_zero = re.sub(r"\d+", "0", cell)
    return digits_as_zero if "0" in digits_as_zero else ""
