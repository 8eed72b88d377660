"""Reads outside a feed, in stored order and in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.batches import Placed
from jaxfeed.datasets.core.keep import keep, names_for
from jaxfeed.datasets.core.nodes import Node, Selection, View
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Order, Request, Stopwatch
from jaxfeed.errors import InputError
from jaxfeed.order.extents import Extents, ListedExtents
from jaxfeed.schema import field_paths
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

_PIECE_BYTES = 8 << 20
_MOST_PIECE_ROWS = 8192
_INDICES_AT_ONCE = 1 << 18
# In place of the length of None.
_NULL = -1


def request_for(node: Node, indices: Ints) -> Request:
    """The request for the rows at these indices, with seed 0 and pass 0."""
    salts = np.zeros(len(indices), np.uint64) if node.spec.random_maps else None
    passes = np.zeros_like(indices)
    return Request(node.keys_of(indices), passes, Order(), Stopwatch(), draw_salts=salts)


def index_pieces(count: int) -> Iterator[Ints]:
    """The indices below `count`, in pieces, for work that reads no record."""
    for start in range(0, count, _INDICES_AT_ONCE):
        yield np.arange(start, min(start + _INDICES_AT_ONCE, count))


def scan(node: Node, start: int = 0, stop: int | None = None) -> Iterator[Request]:
    """Requests for the rows from `start` to `stop`, by default for all."""
    end, step = node.spec.length if stop is None else stop, _piece_rows(node)
    return (request_for(node, np.arange(at, min(at + step, end))) for at in range(start, end, step))


def scan_allowed(node: Node, start: int = 0, stop: int | None = None) -> Iterator[Request]:
    """`scan`, less the rows that are excluded."""
    for request in scan(node, start, stop):
        is_excluded = tracing.excluded_rows(node, request)
        if is_excluded is None:
            yield request
        elif not is_excluded.all():
            yield request.take(np.flatnonzero(~is_excluded))


def _piece_rows(node: Node) -> int:
    return min(max(1, _PIECE_BYTES // max(1, node.spec.row_bytes)), _MOST_PIECE_ROWS)


def column(node: Node, name: str) -> NDArray[Any]:
    """One field of every row."""
    parts = list(column_pieces(node, name))
    if not parts:
        return np.empty(0)
    values = batches.merge(parts)[name]
    if isinstance(values, np.ndarray):
        return values
    return np.fromiter(batches.each(values, node.spec.rows), object, node.spec.rows)


def column_pieces(node: Node, name: str) -> Iterator[Placed]:
    """Batches that hold one field, under its whole name."""
    node, count = keep(node, (name,)), 0
    for request in scan(node):
        batch, rows = read_batch(node, request), np.arange(count, count + len(request.keys))
        path = field_paths.find(name, batch)
        if path is None:  # it is inside a list of dicts
            values = [field_paths.value_of(name, row) for row in batches.each(batch, len(rows))]
        else:
            values = batches.field_at(batch, path)
        yield Placed({name: values}, rows)
        count += len(rows)


def lengths(node: Node, *names: str) -> Ints:
    """The first axis of a field in every row. Several fields, or those of a dict, must agree."""
    found = np.empty(node.spec.length, np.int64)
    node = keep(node, names)
    for indices in index_pieces(len(found)):
        found[indices] = lengths_of(node, names, request_for(node, indices))
    return found


def checked_lengths(name: str, given: Any, rows: int) -> Ints:
    """The lengths that a user states for a field."""
    array = np.asarray(given)
    are_integers = array.dtype.kind in "iu" or not array.size
    if array.shape != (rows,) or not are_integers or (array < 0).any():
        raise InputError(
            f"lengths[{name!r}] needs an integer from 0 up for each of the {rows:,} "
            f"records, but is {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.int64)


def extents(node: Node, name: str) -> Extents:
    """Where the rows lie when a field is put end to end. They are listed only if they must be."""
    return node.extents(name) or ListedExtents(lengths(node, name))


def lengths_of(node: Node, names: Sequence[str], request: Request) -> Ints:
    """`lengths` for the requested rows."""
    request = request._replace(spans=None)
    if isinstance(node, Selection):
        found = np.empty_like(request.keys)
        for read in node.resolve(request):
            rows = slice(None) if read.rows is None else read.rows
            found[rows] = lengths_of(read.child, names, read.request)
        return found
    known, unknown = {}, []
    for name in [inner for outer in names for inner in _inner_names(node, outer)]:
        stated, column = _stated_lengths(node, name, request), node.spec.column(name)
        may_be_none = name not in names and (column is None or column.nullable)
        # A field that is None has no say in the length of its dict, but an index holds 0 for it.
        if stated is None or (may_be_none and not stated.all()):
            unknown.append(name)
        else:
            known[name] = stated
    if unknown:
        narrowed = keep(node, tuple(unknown)) if known else node
        known[unknown[0]] = _measure(narrowed, unknown, request)
    table = np.array(list(known.values()))
    longest: Ints = np.maximum(table.max(axis=0), 0)
    is_uneven = ((table != longest) & (table != _NULL)).any(axis=0)
    if is_uneven.any():
        row = int(is_uneven.argmax())
        raise _uneven(node, request, row, {name: int(each[row]) for name, each in known.items()})
    return longest


def _inner_names(node: Node, name: str) -> Sequence[str]:
    """The names of a dict's fields where the columns state them, or else the name itself."""
    columns = node.spec.columns or {}
    path = field_paths.find(name, columns)
    paths = list(field_paths.paths_below(columns, path)) if path else []
    return names_for(paths, columns) or [name]


def _stated_lengths(node: Node, name: str, request: Request) -> Ints | None:
    """Those that a source knows, or the columns, or the child that holds the field."""
    if (stated := node.lengths(name, request.keys)) is not None:
        return stated
    if isinstance(node, View) and (holder := node.holder_of(name)) is not None:
        child = node.children[holder]
        read = next(read for read in node.resolve(request) if read.child is child)
        if isinstance(child, Selection):
            return lengths_of(child, [name], read.request)
        return _stated_lengths(child, name, read.request)
    column = node.spec.column(name)
    if node.spec.has_exact_columns and column and column.shape and not column.nullable:
        return None if column.shape[0] is None else np.full_like(request.keys, column.shape[0])
    return None


def _measure(node: Node, names: Sequence[str], request: Request) -> Ints:
    found: list[int] = []
    step = _piece_rows(node)
    for start in range(0, len(request.keys), step):
        for row in read_rows(node, request.take(slice(start, start + step))):
            sizes: dict[str, int] = {}
            for name in names:
                sizes.update(batches.lengths_in(name, field_paths.value_of(name, row)))
            if len(set(sizes.values())) > 1:
                raise _uneven(node, request, len(found), sizes)
            found.append(max(sizes.values(), default=_NULL))
    return np.array(found, np.int64)


def _uneven(node: Node, request: Request, row: int, sizes: dict[str, int]) -> InputError:
    (records,) = tracing.records_of(node, request.only(row))
    by_size = {size: name for name, size in reversed(sizes.items()) if size != _NULL}
    found = " and ".join(f"{name!r} has {size}" for size, name in sorted(by_size.items()))
    return InputError(
        f"In record {checks.listing(dict.fromkeys(record.number for record in records))}, fields "
        f"that must have one length differ: {found}. Name one of them, leave some out with keep, "
        "or give them one length when converting."
    )
