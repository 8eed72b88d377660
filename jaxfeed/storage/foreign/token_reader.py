"""Reads the documents of several token files, which have no checksums."""

from __future__ import annotations

import functools
import os
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import StorageError
from jaxfeed.files import listing
from jaxfeed.files.core.shards import Ranges, Shards
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.local.shards import LocalShards
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.remote.shards import RemoteShards
from jaxfeed.storage.foreign.megatron import MegatronIndexes
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url

# Up to this many documents, a process keeps where each starts. Of more it keeps only some,
# and searches the indexes from there.
_MOST_LISTED, _SIGNPOSTS = 1 << 20, 1 << 16


class TokenDocuments:
    """The `Extents` of token files. Their indexes are opened when one is first needed."""

    def __init__(self, files: Sequence[TokenFile], cache: Cache) -> None:
        self._files, self._cache = files, cache
        self._first_documents = bounds_of([file.documents for file in files])
        self._first_tokens = bounds_of([file.tokens for file in files])
        self.count, self.total = int(self._first_documents[-1]), int(self._first_tokens[-1])
        # The length of the documents in each file that has no index.
        self._widths = np.array([file.tokens // max(file.documents, 1) for file in files])
        self._has_index = np.array([file.index is not None for file in files])
        self._index_numbers = self._has_index.cumsum() - 1
        self._stride = 1 if self.count <= _MOST_LISTED else -(-self.count // _SIGNPOSTS)
        self._opened: MegatronIndexes | None = None
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenDocuments, (self._files, self._cache)

    def find(self, tokens: Ints) -> Ints:
        """Bisects between two listed documents."""
        found = bucket(self._listed, tokens) * self._stride
        for power in reversed(range((self._stride - 1).bit_length())):
            further = np.minimum(found + (1 << power), self.count - 1)
            found = np.where(self.starts(further) <= tokens, further, found)
        return found

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        if self._stride == 1:
            return self._listed[documents], self._listed[documents + 1]
        return self._looked_up(documents)

    def starts(self, documents: Ints) -> Ints:
        """The first of `bounds`, without its checks of the index."""
        if self._stride == 1:
            return self._listed[documents]
        files, within, indexed = self._locate(documents)
        starts = within * self._widths[files]
        if self._has_index.any():
            numbers = self._index_numbers[files[indexed]]
            starts[indexed] = self._indexes().starts(numbers, within[indexed])
        return np.asarray(self._first_tokens[files] + starts)

    @functools.cached_property
    def _listed(self) -> Ints:
        """The first token of every `_stride`-th document, and then the total."""
        return np.append(self._looked_up(np.arange(0, self.count, self._stride))[0], self.total)

    def _looked_up(self, documents: Ints) -> tuple[Ints, Ints]:
        files, within, indexed = self._locate(documents)
        low = within * self._widths[files]
        high = low + self._widths[files]
        if self._has_index.any():
            numbers = self._index_numbers[files[indexed]]
            low[indexed], high[indexed] = self._indexes().bounds(numbers, within[indexed])
        first_tokens = self._first_tokens[files]
        return first_tokens + low, first_tokens + high

    def _locate(self, documents: Ints) -> tuple[Ints, Ints, Ints | slice]:
        """Each one's file and its number there, and which of them an index describes."""
        files = bucket(self._first_documents, documents)
        indexed = slice(None) if self._has_index.all() else np.flatnonzero(self._has_index[files])
        return files, documents - self._first_documents[files], indexed

    def _indexes(self) -> MegatronIndexes:
        with self._lock.held:
            if self._opened is None:
                headers = [file.index for file in self._files if file.index]
                self._opened = MegatronIndexes(headers, self._cache)
            return self._opened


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
