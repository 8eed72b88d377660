"""Hashes of a field's values, by which rows are grouped. Splits depend on them for ever.

Values that read the same hash the same, whatever type a dataset stores them in: the number 7, the
float 7.0 and the text "7" do, and a label is its class's name.
"""

from __future__ import annotations

import numpy as np
import xxhash

from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.errors import InputError
from jaxfeed.support.hashing import Words

# The hash of None, NaN, NaT and the label -1.
MISSING = np.uint64(0)


def value_hashes(node: Node, field: str) -> Words:
    """The hash of this field in each row. It raises unless each value is one number or text."""
    hashes, names = np.empty(node.spec.length, np.uint64), _class_names(node, field)
    for batch, rows in scanning.column_pieces(node, field):
        values, places = batch[field], np.arange(len(rows))
        if isinstance(values, np.ndarray) and values.ndim == 1:
            values, places = np.unique(values, return_inverse=True)
        found = [_hash(field, value, names) for value in batches.each(values, len(rows))]
        hashes[rows] = np.array(found, np.uint64)[places]
    return hashes


def stored_hashes(source: Node, field: str) -> Words | None:
    """`value_hashes` of a whole source, or None if its records have no such plain field."""
    try:
        return value_hashes(source, field)
    except InputError:
        return None


def check_none_missing(hashes: Words, field: str, purpose: str) -> None:
    if len(missing := np.flatnonzero(hashes == MISSING)):
        raise InputError(
            f"by needs a number or a text that names each row's {purpose}, but {field!r} has no "
            f"value in row {missing[0]}. Leave such rows out, or give them one."
        )


def _class_names(node: Node, field: str) -> list[str]:
    """After a map without a schema, they are those that the sources agree on."""
    every = []
    for each in [node] if node.spec.columns is not None else tracing.sources_in(node):
        if column := each.spec.column(field):
            every.append(getattr(column.type, "names", None) or [])
    longest: list[str] = max(every, key=len, default=[])
    return longest if all(names == longest[: len(names)] for names in every) else []


def _hash(field: str, value: object, names: list[str]) -> int:
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if value is not None and not np.isscalar(value):
        raise InputError(
            f"Rows cannot be grouped by {field!r}, which holds {value!r:.60}. It needs one number "
            "or text in each row."
        )
    if value is None or value != value or (names and value == -1):
        return int(MISSING)
    if isinstance(value, bytes):
        return xxhash.xxh3_64_intdigest(value)
    if isinstance(value, np.datetime64):
        value = np.datetime_as_string(value, unit="auto")
    elif isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    if isinstance(value, int | np.integer) and 0 <= value < len(names):
        value = names[value]
    return xxhash.xxh3_64_intdigest(str(value).encode(errors="surrogatepass"))
