"""A thread for each request under way, which waits a moment for another before it ends.

Starting 64 threads for every batch would cost as much time as the requests themselves.
"""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable

_IDLE_SECONDS = 0.25

# The inboxes of idle threads. Whoever takes one out of the list decides what that thread does next.
_idle: list[queue.SimpleQueue[Callable[[], None]]] = []
os.register_at_fork(after_in_child=_idle.clear)


def run_in_thread(job: Callable[[], None]) -> None:
    """Starts `job` at once, on a daemon thread. It must not raise."""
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
