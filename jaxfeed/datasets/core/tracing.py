"""Which stored records are behind some rows, and which of them are excluded.

It follows `resolve`, and reads nothing.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets.core.nodes import NO_ROW, Node, Source, View, nodes_in
from jaxfeed.datasets.core.request import Flags, Request
from jaxfeed.errors import InputError, RecordError, is_accident
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest


class Visit(NamedTuple):
    """What one node of a tree is asked for."""

    node: Node
    request: Request
    # For each row of `request`, the row at the top of the tree that it is part of, or NO_ROW.
    rows: Ints


class Record(NamedTuple):
    """A stored record, with the name of the feed's source through which it came."""

    source_name: str
    source: Source
    number: int
    time_step: int | None = None


def walk(
    node: Node,
    request: Request,
    enters: Callable[[Node], bool] = lambda node: True,
    only_used: bool = False,
) -> Iterator[Visit]:
    """Every node that reading these rows would visit, each before its children.

    It leaves out the nodes for which `enters` is false, and all below them. With `only_used`,
    it leaves out the reads whose values are not used too.
    """
    pending = [Visit(node, request._replace(draw_salts=None), np.arange(len(request.keys)))]
    while pending:
        visit = pending.pop()
        if not enters(visit.node):
            continue
        yield visit
        if not isinstance(visit.node, View) or not len(visit.rows):
            continue
        asked = visit.request
        if asked.spans is not None and not visit.node.passes_on(asked.spans):
            asked = asked._replace(spans=None)
        for read in visit.node.resolve(asked):
            if only_used and read.is_unused:
                continue
            rows = visit.rows
            if read.rows is not None:
                rows = np.where(read.rows == NO_ROW, NO_ROW, rows[read.rows])
            pending.append(Visit(read.child, read.request, rows))


def own_rows(
    node: Node, request: Request, ends_at: Callable[[Node], bool] = lambda node: False
) -> Iterator[Visit]:
    """For each row, the lowest row of the tree that it stands for, as `View.own_reads` says."""
    pending = [Visit(node, request._replace(draw_salts=None), np.arange(len(request.keys)))]
    while pending and len(request.keys):
        inner, asked, rows = visit = pending.pop()
        reads = inner.own_reads(asked) if isinstance(inner, View) and not ends_at(inner) else ()
        for read in reads:
            own = rows if read.rows is None else rows[read.rows]
            pending.append(Visit(read.child, read.request, own))
        if not reads:
            yield visit


def source_names_of(node: Node, request: Request) -> list[str]:
    """The name of the source that each row as a whole comes from."""
    names = np.empty(len(request.keys), object)
    for visit in own_rows(node, request):
        names[visit.rows] = visit.request.order.source
    return list(names)


def records_of(node: Node, request: Request) -> list[list[Record]]:
    """For each row, its records in the order in which it holds them."""
    if isinstance(node, Source):
        return [[Record(request.order.source, node, key)] for key in request.keys.tolist()]
    assert isinstance(node, View)
    found: list[list[Record]] = [[] for _ in request.keys]
    for read in node.resolve(request._replace(spans=None, draw_salts=None)) if found else ():
        rows = range(len(found)) if read.rows is None else read.rows.tolist()
        inner = records_of(read.child, read.request)
        if read.time_steps is not None:
            inner = [
                [record._replace(time_step=time) for record in records]
                for records, time in zip(inner, read.time_steps.tolist(), strict=True)
            ]
        for row, records in zip(rows, inner, strict=True):
            if row != NO_ROW:
                found[row] += records
    return found


def sources_in(node: Node) -> list[Source]:
    """The leaves of the tree."""
    return nodes_in(node, Source)  # type: ignore[type-abstract]


def warm(node: Node, request: Request) -> None:
    """Tells the sources that these rows will be read soon."""
    for visit in walk(node, request, only_used=True):
        if isinstance(visit.node, Source) and len(visit.rows):
            visit.node.warm(visit.request)


def failure(node: Node, request: Request, row: int, what: str, error: Exception) -> RecordError:
    """The error for a row on which `what` failed. Raise it `from error`."""
    (records,) = records_of(node, request.only(row))
    numbers = tuple(record.number for record in records)
    (source,) = source_names_of(node, request.only(row))
    where = f"{'record' if len(numbers) == 1 else 'records'} {checks.listing(numbers)}"
    if source:
        where += f" of source {source!r}"
    failed = RecordError(f"{what} failed on {where}: {type(error).__name__}: {error}")
    failed.source, failed.records = source, numbers
    failed.skippable = not is_accident(error)
    return failed


def exclude(node: Node, records: ArrayLike) -> Node:
    sources = sources_in(node)
    if len({source.fingerprint for source in sources}) > 1:
        raise InputError(
            "exclude takes record numbers of one stored dataset, but this has several: "
            f"{checks.listing(dict.fromkeys(source.location for source in sources))}. "
            "Exclude them from that one, before you combine it with the others."
        )
    return _with_excluded(node, _checked_records(records, sources[0]))


def _checked_records(records: ArrayLike, source: Source) -> Ints:
    numbers = np.asarray(list(records) if isinstance(records, set | frozenset) else records)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InputError(f"exclude takes a list of record numbers, not {records!r:.60}.")
    outside = numbers[(numbers < 0) | (numbers >= source.spec.rows)]
    if len(outside):
        raise InputError(
            f"exclude names record {outside[0]}, but {source.location} has the records 0 to "
            f"{source.spec.rows - 1}. Pass the numbers that explain gives."
        )
    return numbers.astype(np.int64)


def without_exclusions(node: Node) -> Node:
    """What to scan when rows are chosen, since exclusions must change no row or fingerprint."""
    return node if fingerprint_of_exclusions(node) is None else _with_excluded(node, None)


def _with_excluded(node: Node, more: Ints | None) -> Node:
    """The tree with these records of each source excluded too, or for None with none."""
    if isinstance(node, View):
        return node.with_children([_with_excluded(child, more) for child in node.children])
    assert isinstance(node, Source)
    changed = copy.copy(node)
    changed.excluded = Source.excluded if more is None else np.union1d(node.excluded, more)
    changed.spec = node.spec.replace(has_excluded_rows=more is not None)
    return changed


def fingerprint_of_exclusions(node: Node) -> str | None:
    """None if nothing is excluded."""
    excluded = [source.excluded for source in sources_in(node)]
    return digest(*excluded) if any(map(len, excluded)) else None


def excluded_rows(node: Node, request: Request) -> Flags | None:
    """Which of these rows are of an excluded record. None if none is."""
    if not node.spec.has_excluded_rows:
        return None
    is_excluded = np.zeros(len(request.keys), bool)
    for visit in walk(node, request, lambda inner: inner.spec.has_excluded_rows):
        if isinstance(visit.node, Source) and len(excluded := visit.node.excluded):
            keys = visit.request.keys
            places = np.minimum(excluded.searchsorted(keys), len(excluded) - 1)
            is_excluded[visit.rows[(excluded[places] == keys) & (visit.rows != NO_ROW)]] = True
    return is_excluded if is_excluded.any() else None
