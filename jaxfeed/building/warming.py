"""Under `shuffle="blocks"`, fetches a window's remote records in a few large requests."""

from __future__ import annotations

import contextlib
import threading

import numpy as np

from jaxfeed.building.plans import Plan, PlanSource
from jaxfeed.datasets import tracing
from jaxfeed.datasets.request import Stopwatch
from jaxfeed.errors import CorruptDataError, JaxfeedError
from jaxfeed.support.hashing import Ints
from jaxfeed.workers.threads import join_all

_SLOTS_AT_ONCE = 32  # a slot walks one block, so this is about the number of requests
_WINDOWS_REMEMBERED = 3


class Warmer:
    def __init__(self, sampler: PlanSource) -> None:
        self._sampler = sampler
        # By a window's first step, a lock that is held while the window is being fetched.
        self._fetching: dict[int, threading.Lock] = {}
        self._threads_ahead: dict[int, threading.Thread] = {}
        self._times_stopped = 0
        self._windows_remembered = _WINDOWS_REMEMBERED * max(1, sampler.node.spec.buckets)

    def around(self, step: int, plan: Plan, slots: Ints) -> None:
        """Waits for this step's window, and from its middle on fetches the next one meanwhile."""
        self._warm(plan, self._times_stopped)
        is_past_middle = 2 * step >= plan.first_step + plan.end_step
        # The step after a bucket's window is of another bucket, with other slots.
        if (
            is_past_middle
            and not plan.node.spec.buckets
            and plan.end_step not in self._threads_ahead
        ):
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
            self._warm(self._sampler.plan(step, slots), times_stopped)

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
