"""Where the documents of several token files lie, with all their tokens end to end."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed.storage.foreign.megatron import MegatronIndexes
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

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
