"""Runs a filter's function on every row: here, and in worker processes if that will take long.

A function may have a memory, as one that drops duplicates has. Then the order of its calls
matters, so what a worker finds counts only if the function has stayed exactly as it was.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import logging
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets import scanning, tracing
from jaxfeed.datasets.functions import function_of, user_lock
from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.reader import read_rows
from jaxfeed.datasets.request import Flags
from jaxfeed.errors import JaxfeedError
from jaxfeed.support.code_identity.code import own_hash
from jaxfeed.support.code_identity.first_walk import Doubt
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes
from jaxfeed.workers.threads import cores

_log = logging.getLogger("jaxfeed")

_TRIAL_SECONDS = 0.25  # in which the speed is measured
_LONG_SECONDS = 3.0  # well above what it takes to start workers
_PIECE_SECONDS = 0.5
_FIRST_ROWS = 16


class _Scan(NamedTuple):
    node: Node
    function: Callable[..., Any]
    stage: str

    def passing(self, rows: range) -> Flags:
        passes: list[bool] = []
        for request in scanning.scan(self.node, rows.start, rows.stop):
            for number, row in enumerate(read_rows(self.node, request)):
                try:
                    with user_lock():
                        passes.append(bool(self.function(row)))
                except Exception as error:
                    raise tracing.failure(self.node, request, number, self.stage, error) from error
        return np.array(passes, bool)


class _WorkerScan(NamedTuple):
    scan: _Scan
    function_hash: str

    def __call__(self, rows: range) -> Flags | None:
        """None if the function is not, or no longer, what it was in the parent."""
        generators = _global_generators()
        passes = self.scan.passing(rows)
        is_same = own_hash(self.scan.function) == self.function_hash
        return passes if is_same and generators == _global_generators() else None


def _global_generators() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), *rest


def passing_rows(node: Node, fn: object) -> Flags:
    scan = _Scan(node, *function_of(fn, "filter"))
    mask = np.empty(node.spec.length, bool)
    with progress("filter", len(mask), " rows") as bar:
        done = 0
        for passes in _pieces(scan, mask):
            mask[done : done + len(passes)] = passes
            done += len(passes)
            bar.update(len(passes))
    return mask


def _pieces(scan: _Scan, mask: Flags) -> Iterator[Flags]:
    """The outcome for all rows, in order. `mask` holds what has been given so far."""
    done, size, started, has_tried_workers = 0, _FIRST_ROWS, time.perf_counter(), False
    while done < len(mask):
        piece = range(done, min(done + size, len(mask)))
        yield scan.passing(piece)
        done, spent = piece.stop, time.perf_counter() - started
        size = max(1, min(2 * size, int(_PIECE_SECONDS * done / max(spent, 1e-9))))
        left = spent * (len(mask) - done) / done
        if spent >= _TRIAL_SECONDS and left > _LONG_SECONDS and not has_tried_workers:
            has_tried_workers = True
            _log.warning(
                f"filter is scanning {len(mask):,} rows, which takes one core about "
                f"{spent + left:,.0f} s, at each start and on each host. To do it once, call "
                "save_view(path) on its result, and open that with jaxfeed.load(path)."
            )
            try:
                for passes in _in_workers(scan, piece, mask, done / spent):
                    done += len(passes)
                    yield passes
            except _NeedsOneProcess as reason:
                _log.warning(f"filter goes on in one process, because {reason}.")


class _NeedsOneProcess(Exception):
    pass


def _in_workers(scan: _Scan, last: range, mask: Flags, rows_per_second: float) -> Iterator[Flags]:
    """The outcome for the rows after `last`, for as far as workers can be trusted."""
    if cores() == 1:
        return
    if any(source.opening is None for source in tracing.sources_in(scan.node)):
        raise _NeedsOneProcess("its rows are Python objects")
    try:
        started = time.perf_counter()
        handler = _WorkerScan(scan, own_hash(scan.function))
        seconds = max(_PIECE_SECONDS, 20 * (time.perf_counter() - started))
        pool = processes.ProcessPool(processes.serialize(handler), cores())
    except (Doubt, JaxfeedError) as error:
        raise _NeedsOneProcess(f"its function cannot be copied faithfully ({error})") from None
    size = max(1, int(seconds * rows_per_second))
    pieces = (range(at, min(at + size, len(mask))) for at in range(last.stop, len(mask), size))
    with contextlib.closing(pool):
        # Workers first do the last rows again, to show that they find the same.
        outcomes = _in_order(pool, itertools.chain([last[-size:]], pieces))
        if not np.array_equal(next(outcomes), mask[last[-size:].start : last.stop]):
            raise _NeedsOneProcess("its function gives other answers in a worker")
        yield from outcomes


def _in_order(pool: processes.ProcessPool, pieces: Iterator[range]) -> Iterator[Flags]:
    waiting: collections.deque[Future[Flags | None]] = collections.deque()
    for rows in pieces:
        waiting.append(pool.submit(rows))
        if len(waiting) > 2 * cores():
            yield _outcome(waiting.popleft())
    yield from map(_outcome, waiting)


def _outcome(future: Future[Flags | None]) -> Flags:
    try:
        passes = future.result()
    except Exception as error:  # if a row is to blame, it fails again in this process
        raise _NeedsOneProcess(f"a worker failed ({type(error).__name__})") from None
    if passes is None:
        raise _NeedsOneProcess("its function remembers earlier rows, or draws random numbers")
    return passes
