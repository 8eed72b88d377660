"""Compares a feed with those of the other hosts in the background, so that no step waits.

Hosts notice a difference at different moments. One that raised at once would leave another
waiting in the collectives of a step that it has begun. So they also agree on where to stop.
"""

from __future__ import annotations

import atexit
import collections
import itertools
import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterator

from jaxfeed.feed.sampling.agreement import Comparison, Facts, HostGroup, mismatch
from jaxfeed.support import coordination
from jaxfeed.workers.threads import join_all

_log = logging.getLogger("jaxfeed")

# A host that has caught up shows in a step's collectives, so early steps are a time to look again.
_BATCHES_THAT_PROMPT = 100
_LONGEST_PAUSE_SECONDS = 2.0
STOP_WAIT_SECONDS = 5.0
# A host that is further ahead than this is not waiting for the others in each step.
_MOST_BATCHES_TO_CATCH_UP = 4
_END_WAIT_SECONDS = 0.1
_MOST_COMPARISONS = 32  # under way at once

# For each set of devices, the numbers that its feeds get at their first batch.
_feed_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class HostWatch:
    def __init__(self, group: HostGroup) -> None:
        self._group = group
        self._feed_number: int | None = None
        self._pollers: list[_Poller] = []  # the latest last
        self._starts: collections.Counter[int] = collections.Counter()
        self._is_due, self._is_restored = True, False
        weakref.finalize(self, _stop_all, self._pollers)

    def restored(self) -> None:
        """A restore settles what was compared before it."""
        self._is_due = self._is_restored = True
        _stop_all(self._pollers)

    def changed(self) -> None:
        """Earlier comparisons go on, or none would end where weights are set at every step."""
        self._is_due = True

    def before_building(self, batches_given: int, step: int, facts: Callable[[], Facts]) -> None:
        """Starts a comparison if one is due."""
        for poller in self._pollers:
            poller.prompt()
        if self._is_due:
            self._start(batches_given, step, facts())

    def before_handing_over(self, batches_given: int) -> None:
        """Raises if the hosts differ, and none of them has had this batch."""
        for poller in self._pollers:
            poller.permit(batches_given + 1)

    def at_end(self) -> None:
        """A short epoch can be over before the hosts have heard from each other."""
        for poller in self._pollers:
            poller.prompt()
            poller.thread.join(_END_WAIT_SECONDS if poller.is_new else 0)
            poller.is_new = False
            poller.raise_if_different()

    def _start(self, batches_given: int, step: int, facts: Facts) -> None:
        if self._feed_number is None:
            self._feed_number = next(_feed_numbers[self._group.name])
        if self._is_restored:
            facts["the step after the restore"] = str(step)
        # Hosts that restore together have given as many batches. Counting restores would pair
        # all later ones wrongly after one that a single host has made.
        self._starts = collections.Counter({batches_given: self._starts[batches_given] + 1})
        numbers = self._feed_number, batches_given, self._starts[batches_given]
        name = "-".join([self._group.name, *map(str, numbers)])
        if len(self._pollers) == _MOST_COMPARISONS:
            oldest = self._pollers.pop(0)
            oldest.stop()
            oldest.comparison.withdraw()
        self._pollers.append(_Poller(Comparison(name, self._group, facts), batches_given))
        self._is_due = False


def _stop_all(pollers: list[_Poller]) -> None:
    while pollers:
        pollers.pop().stop()


class _Poller:
    """A thread that runs until every host has answered, one differs, or it is stopped."""

    def __init__(self, comparison: Comparison, batches_given: int) -> None:
        self.comparison, self.is_new = comparison, True
        self._lock = threading.Lock()
        self._difference: str | None = None
        self._permitted = batches_given  # how many batches this host may have handed over
        self._prompts_left = _BATCHES_THAT_PROMPT
        self._is_stopped = False
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread = threading.Thread(
            target=self._run, args=(comparison,), name="jaxfeed-hosts", daemon=True
        )
        _POLLERS.add(self)
        self.thread.start()

    def permit(self, batches: int) -> None:
        with self._lock:
            if self._difference is None:
                self._permitted = batches
                return
        self.thread.join(2 * STOP_WAIT_SECONDS)
        if batches > self._permitted:
            self.raise_if_different()

    def raise_if_different(self) -> None:
        if self._difference:
            raise mismatch(self._difference, "Rows would be repeated, and others lost.")

    def prompt(self) -> None:
        if self._prompts_left:
            self._prompts_left -= 1
            self._wake.put(None)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.put(None)

    def _run(self, comparison: Comparison) -> None:
        started = time.monotonic()
        comparison.post()
        while coordination.is_connected():
            is_last_look = self._is_stopped
            if difference := comparison.difference(is_last_look):
                _log.error(difference)  # the loop may end before it asks for another batch
                return self._agree_where_to_stop(comparison, difference)
            if not comparison.silent or is_last_look:
                return
            time.sleep(comparison.group.poll_seconds)
            pause = min((time.monotonic() - started) / 10, _LONGEST_PAUSE_SECONDS)
            try:
                self._wake.get(timeout=pause)
            except queue.Empty:
                continue

    def _agree_where_to_stop(self, comparison: Comparison, difference: str) -> None:
        with self._lock:
            self._difference, own = difference, self._permitted
        counts = comparison.exchange(own, 0 if self._is_stopped else STOP_WAIT_SECONDS)
        self._permitted = max(n for n in [own, *counts] if n <= own + _MOST_BATCHES_TO_CATCH_UP)


_POLLERS: weakref.WeakSet[_Poller] = weakref.WeakSet()


@atexit.register
def _stop_pollers() -> None:
    # A thread that is inside JAX's client when the interpreter ends can abort the process.
    pollers = list(_POLLERS)
    for poller in pollers:
        poller.stop()
    join_all([poller.thread for poller in pollers], STOP_WAIT_SECONDS + 1)
