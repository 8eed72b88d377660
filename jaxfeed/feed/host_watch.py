"""Compares a feed with those of the other hosts in the background, so that no step waits."""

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

from jaxfeed.sampling.agreement import Comparison, Facts, HostGroup, mismatch
from jaxfeed.support import coordination
from jaxfeed.workers.threads import join_all

_log = logging.getLogger("jaxfeed")

# A host that has caught up shows in a step's collectives, so early steps are a time to look again.
_BATCHES_THAT_PROMPT = 100
_LONGEST_PAUSE_SECONDS = 10.0

# For each set of devices, the numbers that its feeds get at their first batch.
_feed_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class HostWatch:
    def __init__(self, group: HostGroup) -> None:
        self._group = group
        self._feed_number: int | None = None
        self._poller: _Poller | None = None
        self._starts: collections.Counter[int] = collections.Counter()
        self._is_due, self._is_restored = True, False

    def restored(self) -> None:
        self._is_due = self._is_restored = True

    def before_batch(self, batches_given: int, step: int, facts: Callable[[], Facts]) -> None:
        """Starts a comparison if one is due."""
        if self._is_due:
            self._start(batches_given, step, facts())
        elif self._poller:
            self._poller.prompt()
        self.check()

    def check(self) -> None:
        """Raises if a difference has been found."""
        if self._poller and self._poller.difference:
            raise mismatch(self._poller.difference, "Rows would be repeated, and others lost.")

    def _start(self, batches_given: int, step: int, facts: Facts) -> None:
        if self._feed_number is None:
            self._feed_number = next(_feed_numbers[self._group.name])
        if self._is_restored:
            facts["the step after the restore"] = str(step)
        # Hosts that restore together have given as many batches. Counting restores would pair
        # all later ones wrongly after one that a single host has made.
        self._starts[batches_given] += 1
        numbers = self._feed_number, batches_given, self._starts[batches_given]
        name = "-".join([self._group.name, *map(str, numbers)])
        if self._poller:
            self._poller.stop()
        self._poller = _Poller(Comparison(name, self._group, facts))
        weakref.finalize(self, self._poller.stop)
        self._is_due = False


class _Poller:
    """A thread that runs until every host has answered, one differs, or it is stopped."""

    def __init__(self, comparison: Comparison) -> None:
        self.difference: str | None = None
        self._prompts_left = _BATCHES_THAT_PROMPT
        self._is_stopped = False
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread = threading.Thread(
            target=self._run, args=(comparison,), name="jaxfeed-hosts", daemon=True
        )
        _POLLERS.add(self)
        self.thread.start()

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
            self.difference = comparison.difference(is_last_look)
            if self.difference:
                _log.error(self.difference)  # the loop may end before it asks for another batch
            if self.difference or not comparison.silent or is_last_look:
                return
            time.sleep(comparison.group.poll_seconds)
            try:
                self._wake.get(
                    timeout=min((time.monotonic() - started) / 10, _LONGEST_PAUSE_SECONDS)
                )
            except queue.Empty:
                continue


_POLLERS: weakref.WeakSet[_Poller] = weakref.WeakSet()


@atexit.register
def _stop_pollers() -> None:
    # A thread that is inside JAX's client when the interpreter ends can abort the process.
    pollers = list(_POLLERS)
    for poller in pollers:
        poller.stop()
    join_all([poller.thread for poller in pollers], 2.0)
