"""Records that must never enter a batch.

They are noted at their source, so no view's rows, order or fingerprint change. A pack turns their
tokens into padding, and the builder of batches turns any other row of theirs into filler.
"""

from __future__ import annotations

import copy
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets import tracing
from jaxfeed.datasets.nodes import NO_ROW, Node, Source, View
from jaxfeed.datasets.request import Flags, Request
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest


def exclude(node: Node, records: ArrayLike) -> Node:
    sources = tracing.sources_in(node)
    if len({source.fingerprint for source in sources}) > 1:
        raise InputError(
            "exclude takes record numbers of one stored dataset, but this has several: "
            f"{checks.listing(dict.fromkeys(source.location for source in sources))}. "
            "Exclude them from that one, before you combine it with the others."
        )
    numbers = _checked_records(records, sources[0])
    return _with_sources(node, lambda source: _noting(source, np.union1d(source.excluded, numbers)))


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
    if fingerprint_of_exclusions(node) is None:
        return node
    return _with_sources(node, lambda source: _noting(source, None))


def _noting(source: Source, excluded: Ints | None) -> Source:
    changed = copy.copy(source)
    changed.excluded = Source.excluded if excluded is None else excluded
    changed.spec = source.spec.replace(has_excluded_rows=excluded is not None)
    return changed


def _with_sources(node: Node, change: Callable[[Source], Source]) -> Node:
    if isinstance(node, Source):
        return change(node)
    assert isinstance(node, View)
    return node.with_children([_with_sources(child, change) for child in node.children])


def fingerprint_of_exclusions(node: Node) -> str | None:
    """None if nothing is excluded."""
    excluded = [source.excluded for source in tracing.sources_in(node)]
    return digest(*excluded) if any(map(len, excluded)) else None


def excluded_rows(node: Node, request: Request) -> Flags | None:
    """Which of these rows are of an excluded record. None if none is."""
    if not node.spec.has_excluded_rows:
        return None
    is_excluded = np.zeros(len(request.keys), bool)
    for visit in tracing.walk(node, request, lambda inner: inner.spec.has_excluded_rows):
        if isinstance(visit.node, Source) and len(excluded := visit.node.excluded):
            keys = visit.request.keys
            places = np.minimum(excluded.searchsorted(keys), len(excluded) - 1)
            is_excluded[visit.rows[(excluded[places] == keys) & (visit.rows != NO_ROW)]] = True
    return is_excluded if is_excluded.any() else None
