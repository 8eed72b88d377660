"""Reads ranges of shards on a disk or a network mount."""

from __future__ import annotations

import collections
import functools
import os
import resource
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from jaxfeed.errors import StorageError
from jaxfeed.files.core.shards import EXACT_GAP, Ranges, coalesce, cut, padded
from jaxfeed.files.local.mapping import Mapping
from jaxfeed.support.arrays import Buffer
from jaxfeed.support.locks import ProcessLock

# Past this size a system call per range costs little, and plain reads keep resident memory flat.
_MAPPED_UP_TO = 16 << 10


class OpenFileCache:
    """Keeps a bounded number of files open for the whole process.

    A file that drops out is closed by its last user letting go, never under a reader's feet.
    """

    def __init__(self) -> None:
        self._files: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
        self._lock = ProcessLock()  # re-entrant: the garbage collector may call `forget`

    def get(self, owner: object, shard: int, opener: Callable[[], Any]) -> Any:
        key = id(owner), shard
        with self._lock.held:
            if key in self._files:
                self._files.move_to_end(key)
                return self._files[key]
        file = opener()
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = 1024 if limit == resource.RLIM_INFINITY else min(1024, max(1, limit // 4))
        with self._lock.held:
            self._files[key] = file
            while len(self._files) > most:
                self._files.popitem(last=False)
        return file

    def forget(self, owner: object, shards: Sequence[int]) -> None:
        with self._lock.held:
            for shard in shards:
                self._files.pop((id(owner), shard), None)

    def forget_all(self) -> None:
        self._files = collections.OrderedDict()


OPEN_FILES = OpenFileCache()
# An inherited ArrayRecord reader shares its position in the file with the parent's, and may have
# been in the middle of a read.
os.register_at_fork(after_in_child=OPEN_FILES.forget_all)


class _Descriptor:
    def __init__(self, path: str) -> None:
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if hasattr(self, "number"):
            close(self.number)


class LocalShards:
    def __init__(self, paths: Sequence[str], sizes: Sequence[int], mapped: bool = True) -> None:
        self._paths = paths
        self._mapping = Mapping.create(paths, sizes) if mapped and paths else None
        self._cold = False

    def __del__(self, files: OpenFileCache = OPEN_FILES) -> None:
        files.forget(self, range(len(self._paths)))

    def read(
        self, ranges: Ranges, *, page: int = 0, fresh: bool = False, exact: bool = False
    ) -> Buffer:
        if self._mapping and not fresh and ranges.size.sum() <= _MAPPED_UP_TO * len(ranges.size):
            data = self._mapping.gather(ranges)
            if data is not None:
                return data
        reads, which = coalesce(ranges, gap=EXACT_GAP if exact else 4096, most=64 << 20)
        return cut(self._pread(reads), which, ranges.start - reads.start[which], ranges.size)

    def read_alike(self, ranges: Ranges) -> Buffer | None:
        if not self._mapping or not 0 < ranges.size[0] <= _MAPPED_UP_TO:
            return None
        return self._mapping.gather_alike(ranges)

    def warm(self, ranges: Ranges, page: int, exact: bool = False) -> None:
        """Local reads need no notice."""

    def size(self, shard: int) -> int:
        try:
            return os.path.getsize(self._paths[shard])
        except OSError as error:
            raise self._failure(shard, error) from error

    def _pread(self, reads: Ranges) -> list[bytes]:
        listed = list(zip(*(part.tolist() for part in reads), strict=True))
        blocks_read = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
        blobs = []
        advise = self._cold and hasattr(os, "posix_fadvise")
        for advising in (True, False) if advise else (False,):
            opened = -1
            for shard, start, size in listed:
                try:
                    if shard != opened:
                        opener = functools.partial(_Descriptor, self._paths[shard])
                        file, opened = OPEN_FILES.get(self, shard, opener), shard
                    if advising:  # lets the disk work on the whole batch at once
                        os.posix_fadvise(file.number, start, size or 1, os.POSIX_FADV_WILLNEED)
                    else:
                        blobs.append(_read_fully(file.number, start, size))
                except OSError as error:
                    OPEN_FILES.forget(self, [shard])  # a stale handle must not fail the retry too
                    raise self._failure(shard, error) from error
        self._cold = resource.getrusage(resource.RUSAGE_SELF).ru_inblock > blocks_read
        return blobs

    def _failure(self, shard: int, error: OSError) -> StorageError:
        return StorageError(
            f"Cannot read {self._paths[shard]}: {error.strerror or error}. If the dataset was "
            "overwritten, load it again; `jaxfeed verify` lists all that is missing."
        )


def _read_fully(descriptor: int, start: int, size: int) -> bytes:
    data = os.pread(descriptor, size, start)
    # A network mount may return less than was asked for, before the end of the file.
    while len(data) < size and (more := os.pread(descriptor, size - len(data), start + len(data))):
        data += more
    return bytes(padded(data, size))
