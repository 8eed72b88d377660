"""A lock that a forked child never inherits in its locked state."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any


class ProcessLock:
    """A re-entrant lock that is new in each process, after a fork as well as after pickling.

    Use it as `with lock.held:`. That is the plain lock, which Python takes and releases without
    running Python code, so that an interrupt cannot leave it held.
    """

    def __init__(self) -> None:
        self.held = threading.RLock()
        _ALL.add(self)

    def is_owned(self) -> bool:
        """Whether this thread holds it."""
        return bool(self.held._is_owned())  # type: ignore[attr-defined]  # as `Condition` asks

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLock, ()


_ALL: weakref.WeakSet[ProcessLock] = weakref.WeakSet()


def _renew_all() -> None:
    # The thread that held a lock at the fork does not exist in the child.
    for lock in list(_ALL):
        lock.held = threading.RLock()


os.register_at_fork(after_in_child=_renew_all)
