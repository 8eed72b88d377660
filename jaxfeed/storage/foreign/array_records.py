"""ArrayRecord files that jaxfeed did not write, read through the library's own reader."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from jaxfeed.errors import CorruptDataError, StorageError
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.listing import Found, read_bytes
from jaxfeed.files.local.shards import OPEN_FILES
from jaxfeed.files.remote.cache import Cache, temporary_copy
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

MAGIC = bytes.fromhex("83af70d10d884a3f")
# From this many records in a group on, reading one of them takes about ten times as long.
LARGE_GROUP = 64
_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
# The library gives only text, which also holds the path.
_DISK_FAILURE = re.compile("Input/output error|Stale file")
_LOCKS = 64  # shards share them, so that a dataset of many stays small


class _ArrayRecordFile:
    def __init__(self, path: str) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        self._lock = ProcessLock()
        self._reader = ArrayRecordReader(path, _RANDOM_ACCESS, file_reader_buffer_size=4096)
        # The library opens a missing or cut file without complaint, as one with no records.
        if not self._reader.ok():
            raise RuntimeError("it is cut short, or is not an ArrayRecord file")
        self.records = int(self._reader.num_records())
        stated = re.search(r"group_size:(\d+)", self._reader.writer_options_string() or "")
        self.group = min(int(stated[1]), self.records) if stated else 1

    def read(self, records: list[int]) -> list[bytes]:
        with self._lock.held:
            # One at a time is faster than a list, unless they follow each other.
            if len(records) > 1 and records == list(range(records[0], records[-1] + 1)):
                found = self._reader.read(records[0], records[-1] + 1)
            elif self.group >= LARGE_GROUP:  # a list unpacks each group only once
                found = self._reader.read(records)
            else:
                ranges = map(self._reader.read, records, [record + 1 for record in records])
                found = list(itertools.chain.from_iterable(ranges))
        if len(found) != len(records):
            raise RuntimeError("some records are missing")
        return list(found)


class ArrayRecords:
    """Several files as one sequence. A remote file is fetched whole, into the cache."""

    def __init__(
        self, files: Sequence[Found], cache: Cache, counts: Sequence[int] | None = None
    ) -> None:
        self.files, self._cache = files, cache
        self._opening = [ProcessLock() for _ in range(_LOCKS)]
        self.largest_group = 1  # of the files that have been read so far
        self.has_warned_of_groups = False
        if counts is None:
            counts = concurrently(self._count, range(len(files)), 16)
        self._counts, self.bounds = counts, bounds_of(list(counts))

    def __del__(self, files: Any = OPEN_FILES) -> None:
        files.forget(self, range(len(self.files)))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def read(self, records: Ints) -> list[bytes]:
        found = np.empty(len(records), object)

        def from_shard(group: tuple[int, Ints]) -> None:
            shard, where = group
            blobs = self._from_shard(shard, (records[where] - self.bounds[shard]).tolist())
            found[where] = np.fromiter(blobs, object, len(where))

        threads = 4 if is_url(self.files[0].url) else 1
        concurrently(from_shard, list(groups(bucket(self.bounds, records))), threads)
        return list(found.tolist())

    def _from_shard(self, shard: int, records: list[int], fresh: bool = False) -> list[bytes]:
        url = self.files[shard].url
        try:
            # Otherwise each thread would fetch a shard that the cache cannot hold.
            with self._opening[shard % _LOCKS].held:
                reader = OPEN_FILES.get(self, shard, functools.partial(self._open, shard, fresh))
            if reader.records != (expected := self._counts[shard]):
                raise RuntimeError(f"it has {reader.records} records instead of {expected}")
            self.largest_group = max(self.largest_group, reader.group)
            return list(reader.read(records))
        except (RuntimeError, IndexError) as error:
            OPEN_FILES.forget(self, [shard])  # after a failure, a reader fails for good
            if _DISK_FAILURE.search(str(error).replace(url, "")):
                raise StorageError(f"Cannot read {url}: {error}") from error
            if is_url(url) and not fresh:  # the cached copy may be at fault
                return self._from_shard(shard, records, True)
            raise _damaged(url, error) from error

    def _open(self, shard: int, fresh: bool = False) -> _ArrayRecordFile:
        file = self.files[shard]
        if not is_url(file.url):
            with storage_errors(f"read {file.url}"), open(file.url, "rb"):
                return _ArrayRecordFile(file.url)
        with self._cache.open_url(*file, fresh) as copy:
            return _ArrayRecordFile(f"/dev/fd/{copy.fileno()}")

    def _count(self, shard: int) -> int:
        file = self.files[shard]
        try:
            return self._count_remotely(file) if is_url(file.url) else self._open(shard).records
        except RuntimeError as error:
            raise _damaged(file.url, error) from error

    def _count_remotely(self, file: Found) -> int:
        """The count is in the footer, so a sparse copy with just both ends is enough."""
        tail = 1 << 18

        def copy_ends(sparse: BinaryIO) -> None:
            sparse.write(head)
            sparse.seek(start)
            sparse.write(footer)

        head = read_bytes(file, 0, 64)
        while True:
            start = max(0, file.size - tail)
            footer = read_bytes(file, start, file.size - start)
            try:
                with temporary_copy(copy_ends) as sparse:
                    return _ArrayRecordFile(f"/dev/fd/{sparse.fileno()}").records
            except RuntimeError:
                if not start or tail >= 1 << 28:
                    raise
            tail *= 4


def _damaged(url: str, error: Exception) -> CorruptDataError:
    return CorruptDataError(f"{url} is damaged: {str(error)[:300]}. Copy it again.")
