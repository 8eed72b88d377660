"""A size-limited disk cache of remote bytes, which the processes of a host share."""

from __future__ import annotations

import contextlib
import fcntl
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

from jaxfeed.storage.store_protocol import storage_errors
from jaxfeed.support import checks
from jaxfeed.support.paths import location

_log = logging.getLogger("jaxfeed")

_DEFAULT_SIZE = 10 * 10**9
_OURS = re.compile(r"[0-9a-f]{32}\.(bytes|[0-9a-f]{8}\.draft)")
_DRAFT_LIFE_SECONDS = 3600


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

    def has(self, key: str) -> bool:
        try:
            os.utime(self._path(key))
        except OSError:
            return False
        return True

    def get(self, key: str) -> bytes | None:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                os.utime(file.fileno())
                return file.readall()
        except OSError:
            return None

    def put(self, entries: Mapping[str, Any]) -> None:
        """A full or read-only disk costs speed, not the run."""
        try:
            if self._reserve(sum(map(len, entries.values()))):
                for key, data in entries.items():
                    with self._draft(key) as file:
                        file.write(data)
        except OSError as error:
            _warn_once(f"Cannot write to the cache {self.folder}: {error.strerror}.")

    def open(
        self, key: str, size: int, download: Callable[[BinaryIO], None], *, fresh: bool = False
    ) -> BinaryIO:
        """A whole file, which stays readable if it is evicted. One process downloads it."""
        with storage_errors(f"use the cache {self.folder}"), self.lock(key):
            if not fresh and self.has(key):
                with contextlib.suppress(FileNotFoundError):
                    return open(self._path(key), "rb")
            with contextlib.ExitStack() as stack:
                if self._reserve(size):
                    file = stack.enter_context(self._draft(key))
                else:
                    file = stack.enter_context(tempfile.TemporaryFile(dir=self.folder))
                download(file)
                file.flush()
                return open(os.dup(file.fileno()), "rb")

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Lets one process fetch what several want."""
        with self._locked(f"fetch-{key[:2]}.lock"):
            yield

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}.bytes"

    @contextlib.contextmanager
    def _draft(self, key: str) -> Iterator[BinaryIO]:
        draft = f"{self.folder}/{key[:2]}/{key}.{secrets.token_hex(4)}.draft"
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
    def _locked(self, name: str) -> Iterator[int]:
        os.makedirs(self.folder, exist_ok=True)
        descriptor = os.open(f"{self.folder}/{name}", os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield descriptor
        finally:
            os.close(descriptor)

    def _reserve(self, size: int) -> bool:
        """Makes room. A shared counter saves listing the folder until it is full."""
        if size > self.limit:
            return False
        with self._locked("usage") as counter:
            stated = os.pread(counter, 8, 0)
            used = int.from_bytes(stated, "little") if len(stated) == 8 else self.limit
            if used + size > self.limit:
                used = self._evict(min(self.limit - size, self.limit * 4 // 5))
            os.pwrite(counter, (used + size).to_bytes(8, "little"), 0)
        return True

    def _evict(self, target: int) -> int:
        entries, used = [], 0
        for folder in os.scandir(self.folder):
            for item in os.scandir(folder.path) if folder.is_dir(follow_symlinks=False) else []:
                with contextlib.suppress(FileNotFoundError):
                    if _OURS.fullmatch(item.name):
                        stat = item.stat(follow_symlinks=False)
                        used += stat.st_size
                        stale = time.time() - stat.st_mtime > _DRAFT_LIFE_SECONDS
                        if item.name.endswith(".bytes") or stale:
                            entries.append((stat.st_mtime_ns, stat.st_size, item.path))
        for _, size, path in sorted(entries):
            if used <= target:
                break
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            used -= size
        return used


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning(message)
