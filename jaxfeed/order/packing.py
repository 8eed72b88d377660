"""Packing plans: which tokens of which documents each row holds."""

from __future__ import annotations

import bisect
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.order.permutation import permute
from jaxfeed.order.stretches import TokenRanges
from jaxfeed.support.arrays import bounds_of, bucket, expand, starts_of
from jaxfeed.support.hashing import Ints, Words, key, subkeys

_SCATTER = key("scatter")


class Pieces(NamedTuple):
    """Parts of documents, in the order in which they fill the requested rows."""

    row: Ints
    document: Ints
    start: Ints
    size: Ints
    length: Ints  # of the whole document


class Extents(Protocol):
    """Where documents lie when they are put end to end."""

    @property
    def total(self) -> int: ...

    def find(self, tokens: Ints) -> Ints:
        """The document that holds each token."""

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        """Each document's first token, and the one after its last."""


class Plan(Protocol):
    rows: int
    tokens: int

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        """`keys`, one per row, pick how documents are grouped in a shuffled pass."""


class ListedExtents:
    def __init__(self, lengths: Ints) -> None:
        self._bounds = bounds_of(lengths)
        self.total = int(self._bounds[-1])

    def find(self, tokens: Ints) -> Ints:
        return bucket(self._bounds, tokens)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        return self._bounds[documents], self._bounds[documents + 1]


class ExtentsWithBos:
    """The extents of documents that each have one more token at their start."""

    def __init__(self, extents: Extents, documents: int) -> None:
        self._extents, self._documents = extents, documents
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


def pieces_in(extents: Extents, ranges: TokenRanges) -> Pieces:
    """The parts of documents that make up ranges of the joined tokens."""
    first, last = extents.find(np.concatenate([ranges.begin, ranges.end - 1])).reshape(2, -1)
    of_range, offset = expand(last - first + 1)
    document = first[of_range] + offset
    low, high = extents.bounds(document)
    start = np.maximum(low, ranges.begin[of_range])
    count = np.minimum(high, ranges.end[of_range]) - start
    return Pieces(ranges.row[of_range], document, start - low, count, high - low)


class _Parts:
    """The documents after the `overlong` policy: none is longer than a row."""

    def __init__(self, lengths: Ints, width: int, overlong: str) -> None:
        self.lengths, self.width = lengths, width
        self.document: Ints | None = None  # None while each document is one part
        self.start: Ints | None = None
        self.count = np.minimum(lengths, width)
        if not (lengths > width).any() or overlong == "truncate":
            return
        if overlong == "drop":
            self.document = np.flatnonzero(lengths <= width)
            self.count = lengths[self.document]
        else:
            self.document, number = expand(np.maximum(1, -(-lengths // width)))
            self.start = number * width
            self.count = np.minimum(lengths[self.document] - self.start, width)

    def pieces(self, row: Ints, part: Ints) -> Pieces:
        document = part if self.document is None else self.document[part]
        start = np.zeros_like(part) if self.start is None else self.start[part]
        return Pieces(row, document, start, self.count[part], self.lengths[document])


class SinglePlan:
    """Gives each document a row of its own."""

    def __init__(self, lengths: Ints, width: int, overlong: str) -> None:
        self._parts = _Parts(lengths, width, overlong)
        self.rows, self.tokens = len(self._parts.count), int(self._parts.count.sum())

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        return self._parts.pieces(np.arange(len(rows)), rows)


class WholePlan:
    """Fills rows best-fit with whole documents.

    The fit is made on the histogram of lengths, so it gives patterns of lengths, each with a
    number of rows. Any document of the right length fills a slot; permuting documents of equal
    length therefore regroups the rows and leaves their number as it is.
    """

    def __init__(self, lengths: Ints, width: int, overlong: str) -> None:
        self._parts = _Parts(lengths, width, overlong)
        counts = self._parts.count
        self.tokens = int(counts.sum())
        self._histogram = np.bincount(counts, minlength=1)
        self._by_length = np.argsort(counts.astype(np.min_scalar_type(width)), kind="stable")
        self._first_of_length = starts_of(self._histogram)
        patterns = best_fit(self._histogram, width)
        self._first_row = bounds_of([rows for rows, _ in patterns])
        self.rows = int(self._first_row[-1])
        # A run is several documents of one length in one pattern.
        self._first_run = bounds_of([len(runs) for _, runs in patterns])
        used = [0] * len(self._histogram)
        table = []
        for rows, runs in patterns:
            for length, repeats in runs:
                table.append((length, repeats, used[length]))
                used[length] += rows * repeats
        self._runs = np.array(table, np.int64).reshape(-1, 3)

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        rows = permute(rows, self.rows, _SCATTER)  # patterns come out sorted by length
        pattern = bucket(self._first_row, rows)
        row, run = expand(self._first_run[pattern + 1] - self._first_run[pattern])
        length, repeats, first = self._runs[self._first_run[pattern[row]] + run].T
        first = first + (rows - self._first_row[pattern])[row] * repeats
        run, slot = expand(repeats)
        row, length, rank = row[run], length[run], first[run] + slot
        if keys is not None:
            rank = permute(rank, self._histogram[length], subkeys(keys[row], length))
        return self._parts.pieces(row, self._by_length[self._first_of_length[length] + rank])


Pattern = tuple[int, tuple[tuple[int, int], ...]]


def best_fit(histogram: Ints, width: int) -> list[Pattern]:
    """Best-fit decreasing, many rows at a time. Gives (rows, ((length, repeats), ...))."""
    by_room: dict[int, list[Pattern]] = {}
    rooms: list[int] = []

    def put(room: int, rows: int, runs: tuple[tuple[int, int], ...]) -> None:
        if rows:
            if room not in by_room:
                bisect.insort(rooms, room)
            by_room.setdefault(room, []).append((rows, runs))

    for length in (np.flatnonzero(histogram[1:])[::-1] + 1).tolist():
        left = int(histogram[length])
        while left:
            at = bisect.bisect_left(rooms, length)
            fresh = at == len(rooms)
            room = width if fresh else rooms[at]
            rows, runs = (left, ()) if fresh else by_room[room].pop()
            if not fresh and not by_room[room]:
                del by_room[room], rooms[at]
            repeats = min(room // length, left)
            filled = min(rows, left // repeats)
            put(room - repeats * length, filled, (*runs, (length, repeats)))
            put(room, 0 if fresh else rows - filled, runs)
            left -= filled * repeats
    return [pattern for room in rooms for pattern in by_room[room]]
