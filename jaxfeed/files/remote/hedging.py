"""Makes many reads at once, and sends one again when it takes far longer than the others.

A batch waits for its slowest request. Where 1 request in 100 is slow, so is every other batch of
64, while a second copy of that request is most likely answered as fast as any.
"""

from __future__ import annotations

import collections
import functools
import os
import queue
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

_SMALL_BYTES = 256 << 10  # up to here, the size of a read hardly changes its time
_LATENCIES_KEPT, _LATENCIES_NEEDED = 64, 16
_TIMES_THE_MEDIAN = 4
_LEAST_PATIENCE_SECONDS, _FIRST_PATIENCE_SECONDS = 0.1, 1.0
_LOOK_SECONDS = 0.02  # how often the reads under way are looked over
_MOST_COPIES = 3
_MOST_READS_WITH_COPIES = 8  # so that a store that slows down as a whole gets little more load
_IDLE_SECONDS = 0.25


@dataclass
class Attempts:
    """What has become of a request so far."""

    failures: int = 0
    stalls: int = 0
    is_abandoned: bool = False  # nobody waits for the answer any more


class Latencies:
    """How long an endpoint's latest reads took, by their size."""

    def __init__(self) -> None:
        self._seconds: dict[int, collections.deque[float]] = {}

    def note(self, size_class: int, seconds: float) -> None:
        kept = self._seconds.setdefault(size_class, collections.deque(maxlen=_LATENCIES_KEPT))
        kept.append(seconds)

    def patience(self, size_class: int) -> float:
        """After how many seconds a read counts as slow."""
        seconds = list(self._seconds.get(size_class, ()))
        if len(seconds) < _LATENCIES_NEEDED:
            return _FIRST_PATIENCE_SECONDS * 2.0**size_class
        return max(_LEAST_PATIENCE_SECONDS, _TIMES_THE_MEDIAN * statistics.median(seconds))


@dataclass(kw_only=True)
class _RangeRead(Attempts):
    number: int
    size_class: int  # each class is twice as large as the one before
    last_sent: float = 0.0
    copies: int = 0
    failed_copies: int = 0


def hedged(
    send: Callable[[int, Attempts], Any], sizes: Sequence[int], most: int, latencies: Latencies
) -> Iterator[tuple[int, Any]]:
    """Yields the number and the result of each read, as it arrives.

    Args:
        send: Makes the read of that number. It may be called for it several times at once.
        sizes: The bytes that each read will bring, or 0 for a small one of unknown size.
        most: How many reads may be under way, or done and not yet taken by the caller.
        latencies: The endpoint's record, which is added to.
    """
    answers: queue.SimpleQueue[tuple[_RangeRead, Any, BaseException | None]] = queue.SimpleQueue()
    waiting: dict[int, _RangeRead] = {}

    def serve(read: _RangeRead) -> None:
        """A copy that has lost ends in its own time."""
        sent_at = time.monotonic()
        try:
            value = send(read.number, read)
            if not read.failures and not read.is_abandoned:
                latencies.note(read.size_class, time.monotonic() - sent_at)
            answers.put((read, value, None))
        except BaseException as error:
            answers.put((read, None, error))

    def start(read: _RangeRead) -> None:
        read.last_sent, read.copies = time.monotonic(), read.copies + 1
        _run_in_thread(functools.partial(serve, read))

    started, last_look = 0, time.monotonic()
    try:
        while waiting or started < len(sizes):
            while started < len(sizes) and len(waiting) < most:
                size_class = (sizes[started] // _SMALL_BYTES).bit_length()
                waiting[started] = _RangeRead(number=started, size_class=size_class)
                start(waiting[started])
                started += 1
            # Answers are taken first, since after a pause of this process every read looks slow.
            if answers.empty() and time.monotonic() - last_look >= _LOOK_SECONDS:
                last_look = time.monotonic()
                for read in _slow_reads(list(waiting.values()), latencies):
                    start(read)
            try:
                read, value, error = answers.get(timeout=_LOOK_SECONDS)
            except queue.Empty:
                continue
            if read.is_abandoned:
                continue
            if error is None:
                waiting.pop(read.number).is_abandoned = True
                yield read.number, value
            else:
                read.failed_copies += 1
                if read.failed_copies == read.copies:
                    raise error
    finally:
        for read in waiting.values():
            read.is_abandoned = True


def _slow_reads(reads: list[_RangeRead], latencies: Latencies) -> Iterator[_RangeRead]:
    """The reads that have waited so long that another copy is due."""
    room = _MOST_READS_WITH_COPIES - sum(read.copies > 1 for read in reads)
    patience = {each: latencies.patience(each) for each in {read.size_class for read in reads}}
    for read in reads:
        # A store that has answered with an error gets retries, with their pauses, and no more.
        if read.failures or read.copies == _MOST_COPIES:
            continue
        if time.monotonic() - read.last_sent < patience[read.size_class] * read.copies:
            continue
        if read.copies > 1:
            yield read
        elif room > 0:
            room -= 1
            yield read


# The inboxes of idle threads. Whoever takes one out of the list decides what that thread does next.
_idle: list[queue.SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def _run_in_thread(job: Callable[[], None]) -> None:
    """Starts `job`, which must not raise, at once. A new thread costs as much as a request."""
    try:
        _idle.pop().put(job)
    except IndexError:
        inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        inbox.put(job)
        threading.Thread(target=_serve, args=[inbox], name="jaxfeed-request", daemon=True).start()


def _serve(inbox: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            try:
                _idle.remove(inbox)
                return
            except ValueError:  # it has just been taken, and a job is on its way
                continue
        job()
        del job  # or its result would live as long as the thread waits
        _idle.append(inbox)
