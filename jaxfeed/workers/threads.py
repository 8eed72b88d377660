"""Pools that run one handler on many jobs, in this process."""

from __future__ import annotations

import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol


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


# What each job is doing right now, by job, for messages about stalls.
ACTIVITY: dict[Any, Any] = {}


class Pool(Protocol):
    def start(self, task: Task) -> None: ...

    def activity(self, task: Task) -> str:
        """What the task is busy with."""

    def close(self) -> None: ...


def activity_of(job: Any) -> str:
    return str(ACTIVITY.get(job, "waiting for a free thread"))


class ThreadPool:
    """Daemon threads: unlike `ThreadPoolExecutor`'s, one that is stuck does not block the exit."""

    def __init__(self, handler: Callable[[Any], Any], threads: int) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._threads = [
            threading.Thread(
                target=_serve, args=(handler, self._tasks), name="jaxfeed", daemon=True
            )
            for _ in range(threads)
        ]
        # For a pool that an interrupt has kept from reaching its owner.
        self._end_threads = weakref.finalize(self, self._tasks.put, None)
        for thread in self._threads:
            thread.start()

    def start(self, task: Task) -> None:
        self._tasks.put(task)

    def activity(self, task: Task) -> str:
        return "place" if task.is_started and task.job not in ACTIVITY else activity_of(task.job)

    def close(self) -> None:
        self._end_threads()
        join_all(self._threads, 1.0)


def _serve(handler: Callable[[Any], Any], tasks: queue.SimpleQueue[Task | None]) -> None:
    while task := tasks.get():
        if not task.is_cancelled:
            task.is_started = True
            try:
                task.finish(handler(task.job))
            except BaseException as error:
                task.finish(None, error)
        del task  # or the last result would live as long as the thread waits
    tasks.put(None)  # ends the next thread


class InlinePool:
    """Runs each task at once, in the caller's thread."""

    def __init__(self, handler: Callable[[Any], Any]) -> None:
        self._handler = handler

    def start(self, task: Task) -> None:
        task.finish(self._handler(task.job))

    def activity(self, task: Task) -> str:
        return activity_of(task.job)

    def close(self) -> None:
        pass


def join_all(threads: list[threading.Thread], patience: float) -> None:
    deadline = time.monotonic() + patience
    for thread in threads:
        # The garbage collector may close a pool from one of the pool's own threads.
        if thread is not threading.current_thread() and thread.ident is not None:
            thread.join(max(0.0, deadline - time.monotonic()))


def concurrently(function: Callable[[Any], Any], items: Sequence[Any], most: int) -> list[Any]:
    """Maps on short-lived threads, for work that waits. The first failure stops the rest."""
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    numbers = iter(range(len(items)))

    def work() -> None:
        try:
            for number in numbers:
                if not errors:
                    results[number] = function(items[number])
        except BaseException as error:
            errors.append(error)

    helpers = [threading.Thread(target=work, daemon=True) for _ in items[1:most]]
    for thread in helpers:
        thread.start()
    work()
    if not errors:
        for thread in helpers:
            thread.join()
    if errors:
        raise errors[0]
    return results
