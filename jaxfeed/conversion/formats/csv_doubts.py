"""Columns of a table that can be read in two ways, and what the user is told about them."""

from __future__ import annotations

import logging

from jaxfeed import fields
from jaxfeed.conversion.formats.base import Context
from jaxfeed.conversion.formats.csv_numbers import COMMA, POINT, Evidence
from jaxfeed.conversion.widening import declaration
from jaxfeed.errors import InputError

_log = logging.getLogger("jaxfeed")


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
        doubt = f'In column "{name}", each point may stand between thousands, as in 330.000'
        numbers = declaration((name,), 'Array("float64")')
        advice = (
            f'If so, pass format_options={{"decimal": ","}} and {numbers}. If they are decimal '
            'points, pass format_options={"decimal": "."}.'
        )
        if has_commas and known:
            raise InputError(f"{doubt}, and other columns have decimal commas. {advice}")
        if has_commas:
            seen.notations = frozenset()
            _log.warning(f"{doubt}, so it stays text. {advice}")
        elif not has_points:
            _log.warning(f"{doubt}, but is read as a decimal point. {advice}")


def warn(evidence: dict[str, Evidence], context: Context, decimal: str | None) -> None:
    for name, seen in evidence.items():
        if name in context.declared or name in context.stored:
            continue
        if seen.first_text:
            _log.warning(f'{seen.first_text} is not a plain number, so column "{name}" stays text.')
        elif seen.first_code and POINT in seen.notations and decimal != ",":
            _log.warning(
                f'{seen.first_code} in column "{name}" is read as a number. If it is a code, whose '
                f"spelling matters, pass {declaration((name,), 'Text()')}."
            )
