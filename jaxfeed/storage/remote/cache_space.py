"""Keeps a cache's folder within its limit, however many processes write to it.

A writer first reserves its bytes. The reservation is an empty file that names their number, and
that the writer keeps locked. So a process that counts the folder also counts what is not written
yet, and can tell what a killed writer has left.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
from collections.abc import Iterator

from jaxfeed.storage.local.file_locks import acquire, lock_file
from jaxfeed.storage.remote.limits import TimeLimits

_ENTRY = re.compile(r"[0-9a-f]{32}\.bytes")
_DRAFT = re.compile(r"[0-9a-f]{32}\.(?P<token>[0-9a-f]{8})\.draft")
_RESERVATION = re.compile(r"(?P<token>[0-9a-f]{8})-(?P<size>[0-9]+)\.reserved")


@contextlib.contextmanager
def reserve(folder: str, limit: int, size: int) -> Iterator[str | None]:
    """Makes room for `size` bytes. Gives a token to name drafts with, or None if they do not fit.

    Raises `OSError` if the folder cannot be written or locked.
    """
    if size > limit:
        yield None
        return
    os.makedirs(folder, exist_ok=True)
    with contextlib.ExitStack() as stack:
        token = None
        # A shared counter saves listing the folder until it is full. It never counts too little.
        with lock_file(f"{folder}/usage") as counter:
            if not acquire(counter, TimeLimits.from_environment().stall_seconds):
                raise TimeoutError(errno.ETIMEDOUT, "another process keeps it locked")
            stated = os.pread(counter, 8, 0)
            used = int.from_bytes(stated, "little") if len(stated) == 8 else limit
            if used + size > limit:
                used = _make_room(folder, limit, size, used)
            if used + size <= limit:
                token, used = secrets.token_hex(4), used + size
                path = f"{folder}/{token}-{size}.reserved"
                acquire(stack.enter_context(lock_file(path)))
                stack.callback(_remove, path)
            os.pwrite(counter, used.to_bytes(8, "little"), 0)
        yield token


def _make_room(folder: str, limit: int, size: int, used: int) -> int:
    """Evicts the least recently used entries, and gives the bytes that are in use then."""
    # Reservations are counted first: once one is gone, all of its entries are there to be found.
    reservations = _live_reservations(folder)
    reserved = sum(reservations.values())
    if reserved + size > limit:
        return used  # evicting would not help
    entries = []
    for item in _files(folder):
        if _ENTRY.fullmatch(item.name):
            with contextlib.suppress(FileNotFoundError):
                stat = item.stat(follow_symlinks=False)
                entries.append((stat.st_mtime_ns, stat.st_size, item.path))
        elif (draft := _DRAFT.fullmatch(item.name)) and draft["token"] not in reservations:
            _remove(item.path)
    used = reserved + sum(entry_size for _, entry_size, _ in entries)
    target = min(limit - size, limit * 4 // 5)
    for _, entry_size, path in sorted(entries):
        if used <= target:
            break
        _remove(path)
        used -= entry_size
    return used


def _live_reservations(folder: str) -> dict[str, int]:
    """Their sizes, by token. Those of writers that have ended are removed."""
    sizes = {}
    for name in os.listdir(folder):
        if found := _RESERVATION.fullmatch(name):
            with lock_file(f"{folder}/{name}") as descriptor:
                if acquire(descriptor):
                    _remove(f"{folder}/{name}")
                else:
                    sizes[found["token"]] = int(found["size"])
    return sizes


def _files(folder: str) -> Iterator[os.DirEntry[str]]:
    for inner in list(os.scandir(folder)):
        if inner.is_dir(follow_symlinks=False):
            yield from list(os.scandir(inner.path))


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
