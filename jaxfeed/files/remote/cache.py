"""A size-limited disk cache of remote bytes, which the processes of a host share.

A cache that cannot be written or locked costs speed, never the run.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import logging
import os
import re
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from jaxfeed.files.core.file_locks import acquire, lock_file
from jaxfeed.files.core.store import Entry, storage_errors
from jaxfeed.files.remote.clients import TimeLimits
from jaxfeed.files.remote.store import RemoteStore
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import location

_log = logging.getLogger("jaxfeed")

_ENTRY = re.compile(r"[0-9a-f]{32}\.bytes")
_DRAFT = re.compile(r"[0-9a-f]{32}\.(?P<token>[0-9a-f]{8})\.draft")
_RESERVATION = re.compile(r"(?P<token>[0-9a-f]{8})-(?P<size>[0-9]+)\.reserved")
_DEFAULT_SIZE = 10 * 10**9
_REST_SECONDS = 60  # after a failure, nothing is written for this long
_SLOW_BYTES_PER_SECOND = 1e6  # a process that fetches more slowly than this is not waited for

_failures_lock = ProcessLock()
_failed_at: dict[str, float] = {}  # by folder; each has been warned of


@dataclass(frozen=True)
class Cache:
    """Keys are 32 hex digits that name content, so an entry is never out of date.

    Entries appear by renaming, the least recently used go first, and only files with our own
    kind of name, in a folder of our own, are ever deleted.
    """

    folder: str
    limit: int
    keeps_records: bool  # otherwise only what cannot be read without a cache is kept

    @classmethod
    def create(cls, cache_dir: Any = None, cache_size: Any = None) -> Cache:
        home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = location("cache_dir", home if cache_dir is None else cache_dir)
        limit = _DEFAULT_SIZE if cache_size is None else checks.byte_size("cache_size", cache_size)
        return cls(f"{folder}/jaxfeed-cache", limit, (cache_dir, cache_size) != (None, None))

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers do not repeat a warning that their parent has given.
        return _unpickle, (self.folder, self.limit, self.keeps_records, self.folder in _failed_at)

    @property
    def is_writable(self) -> bool:
        """False for a while after a failure."""
        return time.monotonic() >= _failed_at.get(self.folder, -_REST_SECONDS) + _REST_SECONDS

    def warn_if_unusable(self) -> None:
        """Gives the warning here and now, so that the workers do not each give it."""
        if self.is_writable:
            with self._surviving_failure(), _reserve(self.folder, self.limit, 0):
                pass

    def has(self, key: str) -> bool:
        _mark_used(self._path(key))
        return os.path.exists(self._path(key))

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                _mark_used(file.fileno())
                return file.readall()
        except OSError:
            return None

    def put(self, entries: Mapping[str, Any]) -> None:
        """Keeps them all if there is room."""
        if not self.is_writable:
            return
        size = sum(map(len, entries.values()))
        with self._surviving_failure(), _reserve(self.folder, self.limit, size) as token:
            if token:
                for key, data in entries.items():
                    with self._draft(key, token) as file:
                        file.write(data)

    def open_url(self, url: str, size: int, stamp: str, fresh: bool = False) -> BinaryIO:
        """That version of a remote file. Without a stamp, a cached copy may be of another."""
        folder, name = url.rsplit("/", 1)
        download = functools.partial(RemoteStore(folder).download, Entry(name, size, stamp))
        return self.open(digest([url, size, stamp]), size, download, fresh=fresh or not stamp)

    def open(
        self, key: str, size: int, download: Callable[[BinaryIO], None], *, fresh: bool = False
    ) -> BinaryIO:
        """A whole file, which stays readable if it is evicted. One process downloads it.

        Args:
            key: The name of its content.
            size: Its bytes.
            download: Fills a file. Only that file's failures are `OSError`s.
            fresh: Whether to distrust a cached copy.
        """
        with self.lock(key, size):
            if not fresh and self.has(key):
                with contextlib.suppress(OSError):
                    return open(self._path(key), "rb")
            if self.is_writable:
                with self._surviving_failure(), _reserve(self.folder, self.limit, size) as token:
                    if token:
                        with self._draft(key, token) as file:
                            return _filled(file, download)
        if self.is_writable:  # it does not fit, so each process fetches a copy of its own
            with self._surviving_failure(), tempfile.TemporaryFile(dir=self.folder) as file:
                return _filled(file, download)
        return temporary_copy(download)

    @contextlib.contextmanager
    def lock(self, key: str, size: int) -> Iterator[None]:
        """Lets one process fetch the `size` bytes that several want, unless it seems stuck."""
        seconds = TimeLimits.from_environment().stall_seconds + size / _SLOW_BYTES_PER_SECOND
        with contextlib.ExitStack() as stack:
            if self.is_writable:
                with self._surviving_failure():
                    os.makedirs(self.folder, exist_ok=True)
                    path = f"{self.folder}/fetch-{key[:2]}.lock"
                    acquire(stack.enter_context(lock_file(path)), seconds)
            yield

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}.bytes"

    @contextlib.contextmanager
    def _draft(self, key: str, token: str) -> Iterator[BinaryIO]:
        draft = f"{self.folder}/{key[:2]}/{key}.{token}.draft"
        os.makedirs(os.path.dirname(draft), exist_ok=True)
        try:
            with open(draft, "w+b") as file:
                yield file
            os.replace(draft, self._path(key))
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(draft)
            raise

    @contextlib.contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with _failures_lock.held:
                is_first = self.folder not in _failed_at
                _failed_at[self.folder] = time.monotonic()
            if is_first:
                _log.warning(
                    f"Cannot use the cache {self.folder}: {error.strerror or error}. Reading goes "
                    "on without it, more slowly. Set cache_dir or XDG_CACHE_HOME to a folder on a "
                    "local disk."
                )


@contextlib.contextmanager
def _reserve(folder: str, limit: int, size: int) -> Iterator[str | None]:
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


def temporary_copy(fill: Callable[[BinaryIO], None]) -> BinaryIO:
    """A file without a name, in the temporary folder or, if that cannot hold it, in memory."""
    with storage_errors("keep a temporary copy of a remote file"):
        try:
            with tempfile.TemporaryFile() as file:
                return _filled(file, fill)
        except OSError:
            if not hasattr(os, "memfd_create"):
                raise
        with open(os.memfd_create("jaxfeed"), "w+b") as file:
            return _filled(file, fill)


def _filled(file: BinaryIO, fill: Callable[[BinaryIO], None]) -> BinaryIO:
    """A reader of `file` that outlives it."""
    fill(file)
    file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return open(os.dup(file.fileno()), "rb")


def _mark_used(file: str | int) -> None:
    with contextlib.suppress(OSError):  # a read-only cache is still worth reading
        os.utime(file)


def _unpickle(folder: str, limit: int, keeps_records: bool, has_failed: bool) -> Cache:
    if has_failed:
        _failed_at.setdefault(folder, -_REST_SECONDS)
    return Cache(folder, limit, keeps_records)
