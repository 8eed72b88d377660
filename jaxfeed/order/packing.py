"""Packing plans: which tokens of which documents each row holds."""

from __future__ import annotations

import bisect
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.order.extents import Extents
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


class Lookup(Protocol):
    """Integers by index: an array, or one that a saved view keeps in a file."""

    def __len__(self) -> int: ...

    def __getitem__(self, indices: Ints, /) -> Ints: ...


def pieces_in(extents: Extents, ranges: TokenRanges) -> Pieces:
    """The parts of documents that make up ranges of the joined tokens."""
    first, last = extents.find(np.concatenate([ranges.begin, ranges.end - 1])).reshape(2, -1)
    of_range, offset = expand(last - first + 1)
    document = first[of_range] + offset
    low, high = extents.bounds(document)
    start = np.maximum(low, ranges.begin[of_range])
    count = np.minimum(high, ranges.end[of_range]) - start
    return Pieces(ranges.row[of_range], document, start - low, count, high - low)


class Chunks(NamedTuple):
    """The documents after the `overlong` policy: none is longer than a row."""

    lengths: Lookup  # of each document
    width: int
    document: Lookup | None = None  # of each part; None if each document is one part
    start: Lookup | None = None  # of each part in its document; None if all start at 0

    @classmethod
    def of(cls, lengths: Ints, width: int, overlong: str) -> Chunks:
        if not (lengths > width).any() or overlong == "truncate":
            return cls(lengths, width)
        if overlong == "drop":
            return cls(lengths, width, np.flatnonzero(lengths <= width))
        document, number = expand(np.maximum(1, -(-lengths // width)))
        return cls(lengths, width, document, number * width)

    @property
    def total(self) -> int:
        return len(self.lengths if self.document is None else self.document)

    def sizes(self) -> Ints:
        every = np.arange(self.total)
        return self.pieces(every, every).size

    def pieces(self, row: Ints, part: Ints) -> Pieces:
        document = part if self.document is None else self.document[part]
        start = np.zeros_like(part) if self.start is None else self.start[part]
        lengths = self.lengths[document]
        return Pieces(row, document, start, np.minimum(lengths - start, self.width), lengths)


class SinglePlan:
    """Gives each document a row of its own."""

    def __init__(self, parts: Chunks) -> None:
        self.parts, self.rows = parts, parts.total

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        return self.parts.pieces(np.arange(len(rows)), rows)


class WholePlan:
    """Fills rows best-fit with whole documents.

    The fit is made on the histogram of lengths, so it gives patterns of lengths, each with a
    number of rows. Any document of the right length fills a slot; permuting documents of equal
    length therefore regroups the rows and leaves their number as it is.
    """

    def __init__(self, parts: Chunks, histogram: Ints, by_length: Lookup) -> None:
        self.parts, self.histogram, self.by_length = parts, histogram, by_length
        self._first_of_length = starts_of(histogram)
        patterns = best_fit(histogram, parts.width)
        self._first_row = bounds_of([rows for rows, _ in patterns])
        self.rows = int(self._first_row[-1])
        # A run is several documents of one length in one pattern.
        self._first_run = bounds_of([len(runs) for _, runs in patterns])
        used = [0] * len(histogram)
        table = []
        for rows, runs in patterns:
            for length, repeats in runs:
                table.append((length, repeats, used[length]))
                used[length] += rows * repeats
        self._runs = np.array(table, np.int64).reshape(-1, 3)

    @classmethod
    def of(cls, parts: Chunks, sizes: Ints) -> WholePlan:
        by_length = np.argsort(sizes.astype(np.min_scalar_type(parts.width)), kind="stable")
        return cls(parts, np.bincount(sizes, minlength=1), by_length)

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        """`keys`, one per row, pick how documents are grouped in a shuffled pass."""
        rows = permute(rows, self.rows, _SCATTER)  # patterns come out sorted by length
        pattern = bucket(self._first_row, rows)
        row, run = expand(self._first_run[pattern + 1] - self._first_run[pattern])
        length, repeats, first = self._runs[self._first_run[pattern[row]] + run].T
        first = first + (rows - self._first_row[pattern])[row] * repeats
        run, slot = expand(repeats)
        row, length, rank = row[run], length[run], first[run] + slot
        if keys is not None:
            rank = permute(rank, self.histogram[length], subkeys(keys[row], length))
        return self.parts.pieces(row, self.by_length[self._first_of_length[length] + rank])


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
