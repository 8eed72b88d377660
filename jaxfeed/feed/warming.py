"""Under `shuffle="blocks"`, fetches a window's remote records in a few large requests."""

from __future__ import annotations

import contextlib
import threading

import numpy as np

from jaxfeed.datasets.request import Trace
from jaxfeed.errors import CorruptDataError, JaxfeedError
from jaxfeed.feed.stream import Plan, Stream
from jaxfeed.support.hashing import Ints
from jaxfeed.workers.threads import join_all

_SLOTS_AT_ONCE = 32  # a slot walks one block, so this is about the number of requests


class Warmer:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._windows: dict[int, threading.Lock] = {}
        self._ahead: dict[int, threading.Thread] = {}
        self._stops = 0

    def around(self, step: int, plan: Plan, slots: Ints) -> None:
        """Waits for this step's window, and from its middle on fetches the next one meanwhile."""
        self._warm(plan, self._stops)
        following = plan.first + len(plan.real)
        if 2 * step >= plan.first + following and following not in self._ahead:
            thread = threading.Thread(
                target=self._warm_ahead,
                args=(following, slots, self._stops),
                name="jaxfeed-warm",
                daemon=True,
            )
            self._ahead = {following: thread}
            thread.start()

    def stop(self) -> None:
        self._stops += 1
        ahead, self._ahead, self._windows = self._ahead, {}, {}
        join_all(list(ahead.values()), 2.0)

    def _warm_ahead(self, step: int, slots: Ints, stops: int) -> None:
        with contextlib.suppress(JaxfeedError):  # the step that needs it will say so
            self._warm(self._stream.plan(step, slots), stops)

    def _warm(self, plan: Plan, stops: int) -> None:
        mine, windows = threading.Lock(), self._windows
        with mine:
            theirs = windows.setdefault(plan.first, mine)
            if theirs is mine:
                for stale in list(windows)[:-3]:
                    windows.pop(stale, None)
                for first in range(0, plan.real.shape[1], _SLOTS_AT_ONCE):
                    if stops == self._stops:
                        self._fetch(plan, slice(first, first + _SLOTS_AT_ONCE))
        with theirs:  # waits for whoever fetches it
            pass

    def _fetch(self, plan: Plan, slots: slice) -> None:
        rows = plan.rows.take(np.s_[:, slots])
        for data, _, request in self._stream.requests(rows.take(rows.part >= 0), Trace()):
            with contextlib.suppress(CorruptDataError):  # the read will name the row
                for place in data._locate(request):
                    place.dataset._warm(place.records, place.spans)
