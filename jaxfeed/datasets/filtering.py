"""Runs a filter's function on every row, in this process or in workers."""

from __future__ import annotations

import collections
import contextlib
import logging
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
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes

_log = logging.getLogger("jaxfeed")

_LONG_SECONDS = 3.0
_PIECES, _MOST_PIECE_ROWS = 256, 1 << 16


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


def passing_rows(node: Node, fn: object, workers: int) -> Flags:
    scan, total = _Scan(node, *function_of(fn, "filter")), node.spec.length
    size = min(max(16, total // _PIECES), _MOST_PIECE_ROWS)
    pieces = [range(at, min(at + size, total)) for at in range(0, total, size)]
    outcomes = _in_workers(scan, pieces, workers) if workers else map(scan.passing, pieces)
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
    return mask


def _in_workers(scan: _Scan, pieces: list[range], workers: int) -> Iterator[Flags]:
    waiting: collections.deque[Future[Flags]] = collections.deque()
    with contextlib.closing(
        processes.ProcessPool(processes.serialize(scan.passing), workers)
    ) as pool:
        for rows in pieces:
            waiting.append(pool.submit(rows))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
