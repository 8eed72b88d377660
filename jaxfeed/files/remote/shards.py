"""Reads ranges of remote shards: many requests at once, neighbours joined, perhaps cached."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from jaxfeed.errors import StorageError
from jaxfeed.files.core.shards import EXACT_GAP, Ranges, coalesce, cut, padded
from jaxfeed.files.core.store import Entry
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.remote.store import CONCURRENT_REQUESTS, ByteRange, RemoteStore
from jaxfeed.support.arrays import Buffer, expand, groups
from jaxfeed.support.hashing import Ints, digest

_log = logging.getLogger("jaxfeed")

_GAP_BYTES = 16 << 10  # fetching this much for nothing is cheaper than another request
_REQUEST_BYTES = 8 << 20
_WARM_REQUESTS = 16


class RemoteShards:
    def __init__(
        self,
        root: str,
        names: Sequence[str],
        sizes: Sequence[int],
        cache: Cache,
        content: str,
        stamps: Sequence[str] | None = None,
    ) -> None:
        """`stamps` are for files without checksums: nothing else would notice another version."""
        self._opened = None if stamps is None else list(map(Entry, names, sizes, stamps))
        self.store = RemoteStore(root)
        self._names, self._sizes = names, np.array(sizes, np.int64)
        self._cache, self._content = cache, content
        self._warned = False

    def read(
        self, ranges: Ranges, *, page: int = 0, fresh: bool = False, exact: bool = False
    ) -> Buffer:
        gap = EXACT_GAP if exact else _GAP_BYTES
        if not page:
            reads, which = coalesce(ranges, gap, _REQUEST_BYTES)
            arrived = dict(self._fetch(reads, CONCURRENT_REQUESTS))
            joined = [arrived[number] for number in range(len(arrived))]
            return cut(joined, which, ranges.start - reads.start[which], ranges.size)
        pages, which, starts, sizes = self._pages(ranges, page)
        keys = self._keys(pages)
        blobs = [None if fresh else self._cache.get(key) for key in keys]
        missing = [i for i, blob in enumerate(blobs) if len(blob or b"") != pages.size[i]]
        for i, blob in self._fill(pages, keys, missing, CONCURRENT_REQUESTS, gap):
            blobs[i] = blob
        return cut(blobs, which, starts, sizes)

    def read_alike(self, ranges: Ranges) -> None:
        return None

    def warm(self, ranges: Ranges, page: int, exact: bool = False) -> None:
        pages = self._pages(ranges, page)[0]
        if (needed := 3 * int(pages.size.sum())) > self._cache.limit and not self._warned:
            self._warned = True
            _log.warning(
                f'With shuffle="blocks", {self.store.root} needs a cache_size of about {needed:,} '
                f"bytes. With {self._cache.limit:,}, the same bytes may be fetched many times."
            )
        keys = self._keys(pages)
        with self._cache.lock(digest(keys), int(pages.size.sum())):
            if not self._cache.is_writable:
                return  # nothing would be kept
            missing = [i for i, key in enumerate(keys) if not self._cache.has(key)]
            gap = EXACT_GAP if exact else _GAP_BYTES
            for _ in self._fill(pages, keys, missing, _WARM_REQUESTS, gap):
                pass

    def size(self, shard: int) -> int:
        with _missing_as_storage_error():
            return self.store.stat(self._names[shard]).size

    def _pages(self, ranges: Ranges, page: int) -> tuple[Ranges, Ints, Ints, Ints]:
        """The pages under these ranges, and the parts of them that make up the ranges."""
        first, end = ranges.start // page, ranges.start + ranges.size
        part, number = expand(np.maximum((end - 1) // page - first, 0) + 1)
        begin = (first[part] + number) * page
        places, which = np.unique((ranges.shard[part] << 40) + begin, return_inverse=True)
        shard, start = places >> 40, places & (2**40 - 1)
        pages = Ranges(shard, start, np.clip(self._sizes[shard] - start, 0, page))
        starts = np.maximum(ranges.start[part], begin)
        return pages, which, starts - begin, np.minimum(end[part], begin + page) - starts

    def _keys(self, pages: Ranges) -> list[str]:
        # A shard's name holds a hash of its content, and `content` is the dataset's fingerprint.
        return [
            xxhash.xxh3_128_hexdigest(f"{self._content} {self._names[shard]} {at} {size}".encode())
            for shard, at, size in zip(*(part.tolist() for part in pages), strict=True)
        ]

    def _fill(
        self, pages: Ranges, keys: list[str], missing: list[int], most: int, gap: int
    ) -> Iterator[tuple[int, Any]]:
        """Fetches the missing pages into the cache, and yields the number and bytes of each."""
        if not missing:
            return
        numbers = np.array(missing)
        reads, which = coalesce(pages.take(numbers), gap, _REQUEST_BYTES)
        pages_of_read = dict(groups(which))
        for read, data in self._fetch(reads, most):
            view, start = memoryview(data), reads.start[read]
            own = numbers[pages_of_read[read]].tolist()
            blobs = {i: view[pages.start[i] - start :][: pages.size[i]] for i in own}
            self._cache.put({keys[i]: blob for i, blob in blobs.items()})
            yield from blobs.items()

    def _fetch(self, reads: Ranges, most: int) -> Iterator[tuple[int, Any]]:
        """The number and the bytes of each read, as it arrives."""
        ranges = [
            ByteRange(self._names[i], start, size, self._opened[i] if self._opened else None)
            for i, start, size in zip(*(part.tolist() for part in reads), strict=True)
        ]
        with _missing_as_storage_error():
            for number, data in self.store.read_ranges(ranges, most):
                yield number, padded(data, ranges[number].size)


@contextlib.contextmanager
def _missing_as_storage_error() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise StorageError(
            f"{error} is missing. If the dataset was overwritten, load it again; "
            "`jaxfeed verify` lists all that is missing."
        ) from error
