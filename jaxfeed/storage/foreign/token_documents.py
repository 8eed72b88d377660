"""Where the documents of several token files lie, with all their tokens end to end."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.storage.foreign.megatron import MegatronIndex
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

# Up to this many documents, a process keeps where each starts. Past it, it searches the indexes.
_MOST_LISTED = 1 << 20


class TokenDocuments:
    """The `Extents` of token files. An index is opened when it is first needed."""

    def __init__(self, files: Sequence[TokenFile], cache: Cache) -> None:
        self._files, self._cache = files, cache
        self._first_documents = bounds_of([file.documents for file in files])
        self._first_tokens = bounds_of([file.tokens for file in files])
        self.count, self.total = int(self._first_documents[-1]), int(self._first_tokens[-1])
        # The length of the documents in each file that has no index.
        self._widths = np.array([max(file.tokens // max(file.documents, 1), 1) for file in files])
        self._has_index = np.array([file.index is not None for file in files])
        self._indexes: dict[int, MegatronIndex] = {}
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenDocuments, (self._files, self._cache)

    def find(self, tokens: Ints) -> Ints:
        if self.count <= _MOST_LISTED:
            return bucket(self._listed, tokens)
        files = bucket(self._first_tokens, tokens)
        within = tokens - self._first_tokens[files]
        found = within // self._widths[files]
        for index, places in self._by_index(files):
            found[places] = index.find(within[places])
        found += self._first_documents[files]
        low, high = self._looked_up(found)
        if (is_astray := (tokens < low) | (tokens >= high)).any():
            raise InputError(
                f"The index of {self._files[files[is_astray][0]].data.url} is damaged: its "
                "documents are out of order. Copy or write it again."
            )
        return np.asarray(found)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        if self.count <= _MOST_LISTED:
            return self._listed[documents], self._listed[documents + 1]
        return self._looked_up(documents)

    @functools.cached_property
    def _listed(self) -> Ints:
        return np.append(self._looked_up(np.arange(self.count))[0], self.total)

    def _looked_up(self, documents: Ints) -> tuple[Ints, Ints]:
        files = bucket(self._first_documents, documents)
        within, first_tokens = documents - self._first_documents[files], self._first_tokens[files]
        low = within * self._widths[files]
        high = low + self._widths[files]
        for index, places in self._by_index(files):
            low[places], high[places] = index.bounds(within[places])
        ends = self._first_tokens[files + 1]  # an empty file's documents have no width
        return np.minimum(first_tokens + low, ends), np.minimum(first_tokens + high, ends)

    def _by_index(self, files: Ints) -> Iterator[tuple[MegatronIndex, Ints]]:
        """The index of each of these files that has one, and the places that name the file."""
        indexed = np.flatnonzero(self._has_index[files])
        for number, places in groups(files[indexed]):
            with self._lock.held:
                if number not in self._indexes:
                    header = self._files[number].index
                    assert header is not None
                    self._indexes[number] = MegatronIndex(header, self._cache)
            yield self._indexes[number], indexed[places]
