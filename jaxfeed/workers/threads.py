"""Pools that run one handler on many jobs, in this process."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from jaxfeed.support.machine import cores as cores

# What each job is doing right now, by job, for messages about stalls.
ACTIVITY: dict[Any, Any] = {}


class Pool(Protocol):
    def submit(self, job: Any) -> Future[Any]: ...

    def activity(self, future: Future[Any], job: Any) -> str:
        """What the job is busy with."""

    def close(self) -> None: ...


def activity_of(job: Any) -> str:
    return str(ACTIVITY.get(job, "waiting for a free thread"))


class ThreadPool:
    """Daemon threads: unlike `ThreadPoolExecutor`'s, one that is stuck does not block the exit."""

    def __init__(self, handler: Callable[[Any], Any], threads: int, name: str = "jaxfeed") -> None:
        self._handler = handler
        self._name = name
        self._most = threads
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Any] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = False

    def submit(self, job: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, job))
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            self._threads.append(thread)
            thread.start()
        return future

    def activity(self, future: Future[Any], job: Any) -> str:
        return "place" if future.running() and job not in ACTIVITY else activity_of(job)

    def close(self, patience: float = 1.0) -> None:
        self._closed = True
        for _ in self._threads:
            self._jobs.put(None)
        join_all(self._threads, patience)

    def _serve(self) -> None:
        while item := self._jobs.get():
            if self._closed:
                item[0].cancel()
            elif item[0].set_running_or_notify_cancel():
                try:
                    item[0].set_result(self._handler(item[1]))
                except BaseException as error:
                    item[0].set_exception(error)
            del item  # or the last result would live as long as the thread waits


class InlinePool:
    """Runs each job at once, in the caller's thread."""

    def __init__(self, handler: Callable[[Any], Any]) -> None:
        self._handler = handler

    def submit(self, job: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(self._handler(job))
        except Exception as error:
            future.set_exception(error)
        return future

    def activity(self, future: Future[Any], job: Any) -> str:
        return activity_of(job)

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
