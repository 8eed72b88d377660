"""Reads stretches of the tokens of several files, which have no checksums."""

from __future__ import annotations

import functools
import os
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import StorageError
from jaxfeed.storage import listing
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.storage.framing import Ranges
from jaxfeed.storage.local.shards import LocalShards
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.storage.remote.shards import RemoteShards
from jaxfeed.storage.shards import Shards
from jaxfeed.storage.stores import storage_errors
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url

_PAGE_BYTES = 8 << 10
_SAMPLE_TOKENS = 128


def sample_of(file: TokenFile, files: int) -> NDArray[np.int64]:
    """Stretches from the start to the end of one of so many files. Fingerprints depend on it."""
    count, width = min(max(256 // files, 3), 16), file.dtype.itemsize
    stretches = [(0, file.tokens)]
    if file.tokens > count * _SAMPLE_TOKENS:
        starts = (n * (file.tokens - _SAMPLE_TOKENS) // (count - 1) for n in range(count))
        stretches = [(start - start % 2, _SAMPLE_TOKENS) for start in starts]
        stretches.append((file.tokens - file.tokens % 2, file.tokens % 2))
    data = b"".join(
        listing.read_bytes(file.data, file.offset + start * width, size * width)
        for start, size in stretches
    )
    return np.frombuffer(data, file.dtype).astype(np.int64)


class TokenReader:
    """Tokens are numbered through all files. `samples` are the hashes of their `sample_of`."""

    def __init__(self, files: Sequence[TokenFile], samples: Sequence[str], cache: Cache) -> None:
        self._files, self._samples, self._cache = files, samples, cache
        self._is_remote = is_url(files[0].data.url)
        self._first_tokens = bounds_of([file.tokens for file in files])
        self._offsets = np.array([file.offset for file in files])
        self._stamps = [file.data.stamp for file in files]
        # Where a server names no version, only this opening's own pages are known to be right.
        opening = None if all(self._stamps) else secrets.token_hex(16)
        self._content = digest([file.data for file in files], samples, opening)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shards"}

    def read(self, starts: Ints, sizes: Ints, nearby: bool = False) -> NDArray[Any]:
        """These stretches end to end. Each lies in one file. `nearby`: neighbours come next."""
        dtype, ranges = self._files[0].dtype, self._ranges(starts, sizes)
        if not len(ranges.size):
            return np.empty(0, dtype.name)
        page = _PAGE_BYTES if nearby or self._cache.keeps_records else 0
        data = self._shards.read(ranges, page=page)
        if not self._is_remote:
            for number in np.flatnonzero(np.bincount(ranges.shard)).tolist():
                self._check_unchanged(number)
        return np.require(data.view(dtype), dtype.name, "A")

    def warm(self, starts: Ints, sizes: Ints) -> None:
        if self._is_remote and sizes.any():
            self._shards.warm(self._ranges(starts, sizes), _PAGE_BYTES)

    def _ranges(self, starts: Ints, sizes: Ints) -> Ranges:
        """Their bytes. Stretches that follow each other, as in a packed row, become one."""
        starts, sizes = starts[sizes > 0], sizes[sizes > 0]
        files = bucket(self._first_tokens, starts)
        is_new = np.ones(len(starts), bool)
        is_new[1:] = (starts[1:] != starts[:-1] + sizes[:-1]) | (files[1:] != files[:-1])
        firsts, width = np.flatnonzero(is_new), self._files[0].dtype.itemsize
        files = files[firsts]
        offsets = self._offsets[files] + (starts[firsts] - self._first_tokens[files]) * width
        return Ranges(files, offsets, np.add.reduceat(sizes, firsts) * width)

    @functools.cached_property
    def _shards(self) -> Shards:
        found = [file.data for file in self._files]
        urls, sizes = [each.url for each in found], [each.size for each in found]
        if not self._is_remote:
            return LocalShards(urls, sizes)
        root = os.path.commonprefix(urls).rsplit("/", 1)[0]
        names = [url[len(root) + 1 :] for url in urls]
        return RemoteShards(root, names, sizes, self._cache, self._content, self._stamps)

    def _check_unchanged(self, number: int) -> None:
        """Otherwise a file that was cut would read as zeros. One that was only touched passes."""
        file = self._files[number]
        with storage_errors(f"read {file.data.url}"):
            now = os.stat(file.data.url)
        stamp = str(now.st_mtime_ns)
        if now.st_size == file.data.size and stamp == self._stamps[number]:
            return
        if now.st_size != file.data.size or (
            digest(sample_of(file, len(self._files))) != self._samples[number]
        ):
            raise StorageError(f"{file.data.url} has changed since it was opened. Load it again.")
        self._stamps[number] = stamp
