"""Fixed subsets: slices, `select` and `filter`."""

from __future__ import annotations

import collections
import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.functions import function_of, user_lock
from jaxfeed.datasets.core.nodes import Node, Read, Selection
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Flags, Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.errors import InputError
from jaxfeed.order.extents import Extents, SlicedExtents
from jaxfeed.order.packing import Lookup
from jaxfeed.support.hashing import Ints
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes

_log = logging.getLogger("jaxfeed")

_LONG_SECONDS = 3.0
_PIECES, _MOST_PIECE_ROWS = 256, 1 << 16


class Subset(Selection):
    has_children_in_identity = True

    def __init__(
        self,
        child: Node,
        indices: Lookup | range,
        saved_extents: Mapping[str, Extents] | None = None,
        split_mark: str | None = None,
    ) -> None:
        # For a part of a stable split, a hash of what that split drew from.
        self.split_mark = split_mark
        self.indices, self.saved_extents = indices, saved_extents or {}
        self.summary = f"a subset of {child.spec.rows} rows"
        super().__init__(child)

    def make_spec(self) -> Spec:
        return spec_over([self.child.spec], len(self.indices))

    def identity(self) -> Sequence[Any]:
        if isinstance(self.indices, range):
            return "subset", self.child.fingerprint, [*self.indices[:2], len(self.indices)]
        return "subset", self.child.fingerprint, self.indices

    def indices_of(self, keys: Ints) -> Ints:
        """The child's index of each of these rows."""
        if isinstance(self.indices, range):
            return self.indices.start + keys * self.indices.step
        return self.indices[keys]

    def resolve(self, request: Request) -> Sequence[Read]:
        will_draw = request.draw_salts is not None and self.spec.random_maps > 0
        may_repeat = will_draw and not isinstance(self.indices, range)
        used_before = self._is_repeat[request.keys] if may_repeat else False
        return [self.read_of(0, request, self.indices_of(request.keys), used_before=used_before)]

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        chosen = self.indices
        if isinstance(chosen, range):
            return np.array([chosen.index(i) for i in indices.tolist() if i in chosen], np.int64)
        found = [np.empty(0, np.int64)]
        for rows in scanning.index_pieces(len(chosen)):
            found.append(rows[np.isin(chosen[rows], indices)])
        return np.concatenate(found)

    def extents(self, field: str) -> Extents | None:
        chosen = self.indices
        if isinstance(chosen, range) and chosen and abs(chosen.step) == 1:
            of_child = self.child.extents(field)
            return of_child and SlicedExtents(of_child, chosen)
        return self.saved_extents.get(field)

    @functools.cached_property
    def _is_repeat(self) -> Flags:
        """Whether an earlier row has the same index."""
        indices = self.indices_of(np.arange(len(self.indices)))
        is_repeat = np.ones(len(indices), bool)
        is_repeat[np.unique(indices, return_index=True)[1]] = False
        return is_repeat


def length_for_subsets(node: Node) -> int:
    return node.spec.length_of_fixed_rows(
        "Their subsets would leak into each other. Select or split the documents, then pack or "
        "sample each."
    )


def select(node: Node, chosen: ArrayLike | range, split_mark: str | None = None) -> Subset:
    length = length_for_subsets(node)
    if isinstance(chosen, range) and all(0 <= end < length for end in (*chosen[:1], *chosen[-1:])):
        return Subset(node, chosen)
    indices = _checked_indices(chosen, length)
    # Evenly spaced indices get the form of a slice, and with it the same fingerprint.
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step and (np.diff(indices) == step).all():
        first = int(indices[0]) if len(indices) else 0
        return Subset(node, range(first, first + step * len(indices), step), None, split_mark)
    return Subset(node, indices, None, split_mark)


def _checked_indices(chosen: ArrayLike | range, length: int) -> Ints:
    """Indices from 0 up, in a new array that the caller cannot change."""
    mistake = InputError("select takes a list or 1-D array of integers, or a boolean mask.")
    try:
        indices = np.asarray(chosen)
    except (ValueError, OverflowError):
        raise mistake from None
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise mistake
    if indices.dtype == bool:
        if len(indices) != length:
            raise InputError(f"The mask has {len(indices)} values, but there are {length} rows.")
        return np.flatnonzero(indices)
    outside = indices[(indices >= length) | (indices < -length)]
    if len(outside):
        raise InputError(f"select names row {outside[0]}, but there are only {length} rows.")
    return indices.astype(np.int64) % max(1, length)


def _passing(node: Node, function: Callable[..., Any], stage: str, rows: range) -> Flags:
    passes: list[bool] = []
    for request in scanning.scan(node, rows.start, rows.stop):
        for number, row in enumerate(read_rows(node, request)):
            try:
                with user_lock():
                    passes.append(bool(function(row)))
            except Exception as error:
                raise tracing.failure(node, request, number, stage, error) from error
    return np.array(passes, bool)


def filter_rows(node: Node, fn: object, workers: int) -> Subset:
    total = length_for_subsets(node)
    scan = functools.partial(_passing, tracing.without_exclusions(node), *function_of(fn, "filter"))
    size = min(max(16, total // _PIECES), _MOST_PIECE_ROWS)
    pieces = [range(at, min(at + size, total)) for at in range(0, total, size)]
    outcomes = _in_workers(scan, pieces, workers) if workers else map(scan, pieces)
    mask, started, has_warned = np.empty(total, bool), time.perf_counter(), False
    with progress("filter", total, " rows") as bar:
        for piece, passes in zip(pieces, outcomes, strict=True):
            mask[piece.start : piece.stop] = passes
            bar.update(len(piece))
            if (spent := time.perf_counter() - started) > _LONG_SECONDS and not has_warned:
                has_warned = True
                _log.warning(
                    f"filter is scanning {total:,} rows, which takes about "
                    f"{spent * total / piece.stop:,.0f} s, at each start and on each host. To do "
                    "it once, call save_view(path) on its result, and open that with "
                    "jaxfeed.load(path)."
                    + ("" if workers else " If it treats each row alone, pass workers= too.")
                )
    return select(node, mask)


def _in_workers(scan: object, pieces: list[range], workers: int) -> Iterator[Flags]:
    waiting: collections.deque[Future[Flags]] = collections.deque()
    with contextlib.closing(processes.ProcessPool(processes.serialize(scan), workers)) as pool:
        for rows in pieces:
            waiting.append(pool.submit(rows))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
