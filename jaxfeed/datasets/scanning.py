"""Reads outside a feed, in stored order and in pieces of bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets import batches, exclusions
from jaxfeed.datasets.batches import Placed
from jaxfeed.datasets.nodes import Node, Selection, Source
from jaxfeed.datasets.reader import read_batch, read_rows
from jaxfeed.datasets.request import Order, Request, Stopwatch
from jaxfeed.datasets.views.keep import Keep, keep
from jaxfeed.errors import InputError
from jaxfeed.support.hashing import Ints

_PIECE_BYTES = 8 << 20
_MOST_PIECE_ROWS = 8192
_LENGTHS_AT_ONCE = 1 << 18


def request_for(node: Node, indices: Ints) -> Request:
    """The request for the rows at these indices, with seed 0 and pass 0."""
    salts = np.zeros(len(indices), np.uint64) if node.spec.random_maps else None
    passes = np.zeros_like(indices)
    return Request(node.keys_of(indices), passes, Order(), Stopwatch(), draw_salts=salts)


def scan(node: Node, start: int = 0, stop: int | None = None) -> Iterator[Request]:
    """Requests for the rows from `start` to `stop`, by default for all."""
    end, step = node.spec.length if stop is None else stop, _piece_rows(node)
    return (request_for(node, np.arange(at, min(at + step, end))) for at in range(start, end, step))


def scan_allowed(node: Node, start: int = 0, stop: int | None = None) -> Iterator[Request]:
    """`scan`, less the rows that are excluded."""
    for request in scan(node, start, stop):
        is_excluded = exclusions.excluded_rows(node, request)
        if is_excluded is None:
            yield request
        elif not is_excluded.all():
            yield request.take(np.flatnonzero(~is_excluded))


def _piece_rows(node: Node) -> int:
    return min(max(1, _PIECE_BYTES // max(1, node.spec.row_bytes)), _MOST_PIECE_ROWS)


def column(node: Node, name: str) -> NDArray[Any]:
    """One field of every row."""
    node, parts, count = keep(node, (name,)), [], 0
    for request in scan(node):
        rows = np.arange(count, count + len(request.keys))
        parts.append(Placed(read_batch(node, request), rows))
        count += len(rows)
    if not parts:
        return np.empty(0)
    values = batches.merge(parts)[name]
    if isinstance(values, np.ndarray):
        return values
    return np.fromiter(batches.each(values, count), object, count)


def lengths(node: Node, name: str) -> Ints:
    """The first axis of one field in every row."""
    found = np.empty(node.spec.length, np.int64)
    node = keep(node, (name,))
    for start in range(0, len(found), _LENGTHS_AT_ONCE):
        indices = np.arange(start, min(start + _LENGTHS_AT_ONCE, len(found)))
        found[indices] = _lengths(node, name, request_for(node, indices))
    return found


def _lengths(node: Node, name: str, request: Request) -> Ints:
    if isinstance(node, Selection):
        found = np.empty_like(request.keys)
        for read in node.resolve(request):
            rows = slice(None) if read.rows is None else read.rows
            found[rows] = _lengths(read.child, name, read.request)
        return found
    source = node
    while isinstance(source, Keep):
        source = source.children[0]
    known = source.lengths(name, request.keys) if isinstance(source, Source) else None
    return _measure(node, name, request) if known is None else known


def _measure(node: Node, name: str, request: Request) -> Ints:
    found, step = [], _piece_rows(node)
    for start in range(0, len(request.keys), step):
        for row in read_rows(node, request.take(slice(start, start + step))):
            try:
                found.append(0 if row[name] is None else len(row[name]))
            except TypeError as error:
                raise InputError(f"Field {name!r} has no length: {error}.") from error
    return np.array(found, np.int64)
