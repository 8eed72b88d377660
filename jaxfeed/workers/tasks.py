"""A job that a pool is running, and its outcome."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any


class Task:
    """Like a `Future`, but an interrupt of the thread that waits for it does no harm.

    A `Future` takes its lock in Python code. Ctrl-C at that moment leaves the lock held, and the
    pool's thread then blocks for ever.
    """

    def __init__(self, job: Any, on_done: Callable[[Task], None] | None = None) -> None:
        self.job = job
        self.is_started = self.is_done = self.is_cancelled = False
        self.value: Any = None
        self.error: BaseException | None = None
        # Set by a pool that has to pass a cancellation on.
        self.on_cancel: Callable[[], None] | None = None
        self._on_done = on_done
        self._ended = threading.Lock()
        self._ended.acquire()
        self._may_end = [True]

    def finish(self, value: Any, error: BaseException | None = None) -> None:
        """Sets the outcome, unless the task has ended already."""
        if self._claim_end():
            self.value, self.error, self.is_done = value, error, True
            self._ended.release()
            if self._on_done:
                self._on_done(self)

    def cancel(self) -> None:
        """Says that the outcome is no longer wanted, and wakes whoever waits for it."""
        self.is_cancelled = True
        if self._claim_end():
            self._ended.release()
            if self.on_cancel:
                self.on_cancel()

    def wait(self, seconds: float) -> bool:
        """Whether the task is done or cancelled, after at most so long. For one thread only."""
        if not (self.is_done or self.is_cancelled):
            self._ended.acquire(timeout=max(0.0, seconds))
        return self.is_done or self.is_cancelled

    def _claim_end(self) -> bool:
        try:
            return self._may_end.pop()  # atomic, so only one thread gets it
        except IndexError:
            return False
