"""Locks between processes, which a forked child does not inherit.

An `flock` belongs to the open file, and a fork shares that. A child that kept its copy would hold
the lock for as long as it lived, against its parent and against itself.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from collections.abc import Iterator

_open_descriptors: set[int] = set()


@contextlib.contextmanager
def lock_file(path: str) -> Iterator[int]:
    """Opens or creates a file to lock, and releases any lock on it at the end."""
    pid, descriptor = os.getpid(), os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        _open_descriptors.add(descriptor)
        yield descriptor
    finally:
        if os.getpid() == pid:  # a child has closed its copy already
            _open_descriptors.discard(descriptor)
            # A fork may have come just before the `add`, or just after the `discard`.
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def acquire(descriptor: int, seconds: float = 0.0, *, shared: bool = False) -> bool:
    """Whether the lock was had within `seconds`. A file system without locks raises `OSError`."""
    deadline, pause = time.monotonic() + seconds, 0.0002
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_NB | (fcntl.LOCK_SH if shared else fcntl.LOCK_EX))
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def _close_inherited() -> None:
    while _open_descriptors:
        os.close(_open_descriptors.pop())


os.register_at_fork(after_in_child=_close_inherited)
