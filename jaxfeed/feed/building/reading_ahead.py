"""Reads ahead of the step that is being built: several steps at once, and remote windows."""

from __future__ import annotations

import contextlib
import threading

import numpy as np

from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.nodes import Node, Selection, Source, Transform
from jaxfeed.datasets.core.reader import read_values
from jaxfeed.datasets.core.request import AtHand, Request, Stopwatch
from jaxfeed.errors import CorruptDataError, JaxfeedError
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import Plan, Rows
from jaxfeed.schema.columns import Columns, leaves
from jaxfeed.storage.format.codec import row_of
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints
from jaxfeed.workers.threads import join_all

_SLOTS_AT_ONCE = 32  # a slot walks one block, so this is about the number of requests
_WINDOWS_REMEMBERED = 3


class Warmer:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        # By a window's first step, a lock that is held while the window is being fetched.
        self._fetching: dict[int, threading.Lock] = {}
        self._threads_ahead: dict[int, threading.Thread] = {}
        self._times_stopped = 0
        self._windows_remembered = _WINDOWS_REMEMBERED * max(1, planner.node.spec.buckets)

    def around(self, step: int, plan: Plan, slots: Ints) -> None:
        """Waits for this step's window, and from its middle on fetches the next one meanwhile."""
        self._warm(plan, self._times_stopped)
        is_past_middle = 2 * step >= plan.first_step + plan.end_step
        # The step after a bucket's window is of another bucket, with other slots.
        is_due = is_past_middle and not plan.node.spec.buckets
        if is_due and plan.end_step not in self._threads_ahead:
            thread = threading.Thread(
                target=self._warm_ahead,
                args=(plan.end_step, slots, self._times_stopped),
                name="jaxfeed-warm",
                daemon=True,
            )
            self._threads_ahead = {plan.end_step: thread}
            thread.start()

    def stop(self) -> None:
        self._times_stopped += 1
        threads, self._threads_ahead, self._fetching = self._threads_ahead, {}, {}
        join_all(list(threads.values()), 2.0)

    def _warm_ahead(self, step: int, slots: Ints, times_stopped: int) -> None:
        with contextlib.suppress(JaxfeedError):  # the step that needs it will say so
            self._warm(self._planner.plan(step, slots), times_stopped)

    def _warm(self, plan: Plan, times_stopped: int) -> None:
        own_lock, fetching = threading.Lock(), self._fetching
        with own_lock:
            first_lock = fetching.setdefault(plan.first_step, own_lock)
            if first_lock is own_lock:
                for old_step in list(fetching)[: -self._windows_remembered]:
                    fetching.pop(old_step, None)
                for first in range(0, plan.is_real.shape[1], _SLOTS_AT_ONCE):
                    if times_stopped == self._times_stopped:
                        self._fetch(plan, slice(first, first + _SLOTS_AT_ONCE))
        with first_lock:  # waits for whoever fetches it
            pass

    def _fetch(self, plan: Plan, slots: slice) -> None:
        rows = plan.rows.take(np.s_[:, slots])
        request = plan.request(rows.take(rows.keys >= 0), Stopwatch())
        with contextlib.suppress(CorruptDataError):  # the read will name the row
            tracing.warm(plan.node, request)


# More would save little, and no longer fit the processor's cache.
MOST_ROWS_AHEAD = 4096


class AheadReader:
    def __init__(self) -> None:
        # Such rows need not equal those of a batch that is made of them, so they are not kept.
        self._give_single_rows: set[Node] = set()

    def read(self, plan: Plan, stopwatch: Stopwatch) -> AtHand:
        """What each step of the plan will ask of the plain data below its maps."""
        rows, is_real = Rows(plan.rows.keys.ravel(), plan.rows.passes.ravel()), plan.is_real.ravel()
        at_hand: AtHand = {}
        if len(plan.steps) == 1 or plan.node.spec.has_excluded_rows or (rows.keys < 0).any():
            return at_hand
        request = plan.request(rows, stopwatch, None if is_real.all() else ~is_real)
        try:
            self._read(plan.node, request, plan.steps.repeat(plan.is_real.shape[1]), at_hand)
        except JaxfeedError:
            return {}  # the step that holds the bad row will report it
        return at_hand

    def _read(self, node: Node, request: Request, step_of_row: Ints, at_hand: AtHand) -> None:
        node = node.joined or node
        spec = node.spec
        if isinstance(node, Selection) or (isinstance(node, Transform) and spec.runs_user_code):
            for read in node.resolve(request):
                if not read.is_unused:
                    steps = step_of_row if read.rows is None else step_of_row[read.rows]
                    self._read(read.child, read.request, steps, at_hand)
            return
        if spec.runs_user_code or spec.decodes_media or node in self._give_single_rows:
            return
        if spec.columns is None or (spec.columns_are_guessed and not isinstance(node, Source)):
            return
        batch = read_values(node, request)
        if not isinstance(batch, dict):
            self._give_single_rows.add(node)
            return
        if spec.columns_are_guessed and not _fits(batch, spec.columns):
            return
        for _, rows in groups(step_of_row):
            if rows[-1] - rows[0] < len(rows):
                together = slice(rows[0], rows[-1] + 1)
                at_hand[request.take(together).name_for(node)] = row_of(batch, together)
            else:
                at_hand[request.take(rows).name_for(node)] = batches.take(batch, rows)


def _fits(batch: batches.Batch, columns: Columns) -> bool:
    """False if an odd record has made a list of a field, which only its own step may get."""
    stacked = (batches.field_at(batch, path) for path, column in leaves(columns) if column.stacks)
    return all(isinstance(values, np.ndarray) for values in stacked)
