"""Where documents lie when they are put end to end, also in slices, concats and repeats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints


class Extents(Protocol):
    """Where documents lie when they are put end to end."""

    @property
    def total(self) -> int: ...

    def find(self, tokens: Ints) -> Ints:
        """The document that holds each token."""

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        """Each document's first token, and the one after its last."""


class ListedExtents:
    def __init__(self, lengths: Ints) -> None:
        self._bounds = bounds_of(lengths)
        self.total = int(self._bounds[-1])

    def find(self, tokens: Ints) -> Ints:
        return bucket(self._bounds, tokens)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        return self._bounds[documents], self._bounds[documents + 1]


class _Derived:
    """Extents that are arithmetic on others, and so hold nothing for each document."""

    parts: Sequence[Extents]


class ExtentsWithBos(_Derived):
    """The extents of documents that each have one more token at their start."""

    def __init__(self, extents: Extents, documents: int) -> None:
        self._extents, self._documents = extents, documents
        self.parts = [extents]
        self.total = extents.total + documents

    def find(self, tokens: Ints) -> Ints:
        low, high = np.zeros_like(tokens), np.minimum(tokens, self._documents - 1)
        while (low < high).any():
            middle = (low + high + 1) >> 1
            starts_in_time = self.bounds(middle)[0] <= tokens
            low = np.where(starts_in_time, middle, low)
            high = np.where(starts_in_time, high, middle - 1)
        return low

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        begin, end = self._extents.bounds(documents)
        return begin + documents, end + documents + 1


class SlicedExtents(_Derived):
    """Of consecutive documents, in their order or reversed."""

    def __init__(self, extents: Extents, documents: range) -> None:
        self.parts, self._first, self._step = [extents], documents.start, documents.step
        begins, ends = extents.bounds(np.array([documents[0], documents[-1]]))
        self._begin, self._end = int(begins.min()), int(ends.max())
        self.total = self._end - self._begin

    def find(self, tokens: Ints) -> Ints:
        tokens = self._begin + tokens if self._step > 0 else self._end - 1 - tokens
        return (self.parts[0].find(tokens) - self._first) * self._step

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        begin, end = self.parts[0].bounds(self._first + documents * self._step)
        if self._step > 0:
            return begin - self._begin, end - self._begin
        return self._end - end, self._end - begin


class JoinedExtents(_Derived):
    """Of several sets of documents, one after the other."""

    def __init__(self, parts: Sequence[Extents], documents: Sequence[int]) -> None:
        self.parts, self._first_documents = parts, bounds_of(list(documents))
        self._first_tokens = bounds_of([part.total for part in parts])
        self.total = int(self._first_tokens[-1])

    def find(self, tokens: Ints) -> Ints:
        found = np.empty_like(tokens)
        for part, where in groups(bucket(self._first_tokens, tokens)):
            own = self.parts[part].find(tokens[where] - self._first_tokens[part])
            found[where] = own + self._first_documents[part]
        return found

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        found = np.empty((2, len(documents)), np.int64)
        for part, where in groups(bucket(self._first_documents, documents)):
            own = self.parts[part].bounds(documents[where] - self._first_documents[part])
            found[:, where] = own + self._first_tokens[part]
        return found[0], found[1]


class RepeatedExtents(_Derived):
    """Of whole rounds over some documents."""

    def __init__(self, extents: Extents, documents: int, rounds: int) -> None:
        self.parts, self._documents = [extents], documents
        self.total = extents.total * rounds

    def find(self, tokens: Ints) -> Ints:
        rounds, tokens = np.divmod(tokens, self.parts[0].total)
        return np.asarray(rounds * self._documents + self.parts[0].find(tokens))

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        rounds, documents = np.divmod(documents, self._documents)
        begin, end = self.parts[0].bounds(documents)
        before = rounds * self.parts[0].total
        return begin + before, end + before


def lists_documents(extents: Extents) -> bool:
    """Whether making them took a number in memory for each of some documents."""
    if isinstance(extents, _Derived):
        return any(map(lists_documents, extents.parts))
    return isinstance(extents, ListedExtents)
