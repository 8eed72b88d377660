"""Finds, while a pool runs, how many of its threads are fastest.

Work that releases the GIL for long gains from every core. Work that releases it often and briefly
is slower on two threads than on one. Only timing tells them apart.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_TRIAL_SECONDS = 0.05
_TRIAL_JOBS = 3
# Fewer threads must win by this much, since more of them ride out a slow job better.
_CLEAR_GAIN = 1.05
# Once fewer threads lose by this much, still fewer are not tried.
_CLEAR_LOSS = 1.25
# Threads that each compute for this share of the time are not waiting for each other.
_FULLY_BUSY = 0.9
# A rest lasts so many times as long as the trials before it. It grows while they agree.
_SHORTEST_REST, _LONGEST_REST, _REST_GROWTH = 24, 96, 4
# It passes so many times as fast while jobs are this much slower than in their trial.
_HASTE, _CLEAR_SLOWING = 12, 2.0


class Timing(NamedTuple):
    """Of one job or several. Jobs that run together share the seconds that pass."""

    jobs: int = 0
    steps: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0

    def plus(self, other: Timing) -> Timing:
        return Timing._make(own + more for own, more in zip(self, other, strict=True))


class ThreadChoice:
    """Tries the most threads, then half as many and so on, and then rests on the best."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.best = self.allowed = most
        # Counts trials and rests. A job is timed only if it starts and ends in the same one.
        self.period = 0
        self._timing = Timing()
        self._step_seconds: dict[int, float] = {}  # of the trials since the last rest, by threads
        self._trial_seconds = 0.0
        self._rest_factor = 0
        self._best_step_seconds = math.inf
        # None during a trial. The first jobs open files and fill caches, so they are not compared.
        self._rest_seconds: float | None = 0.0

    def add(self, timing: Timing) -> None:
        total = self._timing = self._timing.plus(timing)
        if self._rest_seconds is None:
            if total.seconds >= _TRIAL_SECONDS and total.jobs >= max(_TRIAL_JOBS, self.allowed):
                self._end_trial(total)
        elif total.seconds >= _TRIAL_SECONDS and total.jobs >= self.allowed:
            # Threads can run well side by side for a while, and then fall into each other's way.
            has_slowed = total.seconds / total.steps > _CLEAR_SLOWING * self._best_step_seconds
            self._rest_seconds -= total.seconds * (_HASTE if has_slowed else 1)
            self._timing = Timing()
            if self._rest_seconds <= 0:
                self._begin(self._most, None)

    def _end_trial(self, total: Timing) -> None:
        tried, found = self.allowed, self._step_seconds
        found[tried] = total.seconds / total.steps
        self._trial_seconds += total.seconds
        has_lost = found[tried] > _CLEAR_LOSS * min(found.values())
        is_parallel = total.cpu_seconds > _FULLY_BUSY * tried * total.seconds
        if tried > 1 and not has_lost and not is_parallel:
            self._begin(tried // 2, None)
            return
        best = max(each for each in found if found[each] <= _CLEAR_GAIN * min(found.values()))
        factor = _REST_GROWTH * self._rest_factor if best == self.best else 0
        self._rest_factor = min(max(factor, _SHORTEST_REST), _LONGEST_REST)
        self._begin(best, self._rest_factor * self._trial_seconds)
        self.best, self._best_step_seconds = best, found[best]
        self._step_seconds, self._trial_seconds = {}, 0.0

    def _begin(self, threads: int, rest_seconds: float | None) -> None:
        self.allowed, self._rest_seconds, self._timing = threads, rest_seconds, Timing()
        self.period += 1


class Tuner:
    """Times a pool's jobs, and holds back its spare threads. Only those threads may call it."""

    def __init__(self, most: int) -> None:
        self.choice = ThreadChoice(most)
        self._changed = threading.Condition()
        self._is_ending = False
        self._running = 0
        # It stands still while no job runs, so a loop that is slower than the pool does not count.
        self._seconds_per_job = 0.0
        self._since = time.perf_counter()

    def run(self, handler: Callable[[Any], Any], job: Any) -> Any:
        choice = self.choice
        with self._changed:
            started, period = self._count_running(1), choice.period
            is_fair = self._running <= choice.allowed
        cpu_started = time.thread_time()
        try:
            return handler(job)
        finally:
            cpu_seconds = time.thread_time() - cpu_started
            with self._changed:
                seconds, allowed = self._count_running(-1) - started, choice.allowed
                if is_fair and period == choice.period:
                    choice.add(Timing(1, job.steps, seconds, cpu_seconds))
                if choice.allowed > allowed:
                    self._changed.notify_all()

    def wait_until_needed(self, thread: int) -> None:
        """Thread 0 is always needed, so it is there to see the pool end."""
        if thread >= self.choice.allowed:
            with self._changed:
                self._changed.wait_for(lambda: self._is_ending or thread < self.choice.allowed)

    def wake_all(self) -> None:
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()

    def _count_running(self, change: int) -> float:
        now = time.perf_counter()
        if self._running:
            self._seconds_per_job += (now - self._since) / self._running
        self._running, self._since = self._running + change, now
        return self._seconds_per_job
