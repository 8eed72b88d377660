"""Packing plans: which tokens of which documents each row holds."""

from __future__ import annotations

import bisect
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from jaxfeed.order.budgets import rows_for
from jaxfeed.order.extents import Extents
from jaxfeed.order.permutation import permute
from jaxfeed.order.stretches import TokenRanges
from jaxfeed.support.arrays import bounds_of, bucket, expand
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
    def of(cls, lengths: Ints, width: int, overlong: str, is_too_long: NDArray[np.bool_]) -> Chunks:
        if not is_too_long.any() or overlong == "truncate":
            return cls(lengths, width)
        if overlong == "drop":
            return cls(lengths, width, np.flatnonzero(~is_too_long))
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


class Patterns(NamedTuple):
    """Rows, as runs of documents of one kind. Documents are of a kind if their sizes are equal."""

    # Of each pattern, and then the total: the first of its rows (None if each has one), and of
    # its runs.
    first_row: Ints | None
    first_run: Lookup
    # Of each run: its kind, its documents in a row (None if one), and the rank in that kind of its
    # first.
    run_kind: Lookup
    repeats: Ints | None
    rank: Lookup
    # Of each kind, and then the total: where its documents start in `by_kind`.
    first_of_kind: Lookup

    @classmethod
    def of_histogram(cls, histogram: Ints, width: int) -> Patterns:
        """Under one budget a kind is a length, and there are few, so many rows are alike."""
        patterns, used, table = best_fit(histogram, width), [0] * len(histogram), []
        for rows, runs in patterns:
            for length, repeats in runs:
                table.append((length, repeats, used[length]))
                used[length] += rows * repeats
        kind, repeated, rank = np.array(table, np.int64).reshape(-1, 3).T
        first_row = bounds_of([rows for rows, _ in patterns])
        first_run = bounds_of([len(runs) for _, runs in patterns])
        return cls(first_row, first_run, kind, repeated, rank, bounds_of(histogram))

    @classmethod
    def of_budgets(cls, sizes: list[Ints], budgets: list[int]) -> Patterns:
        """For documents that are sorted by kind. Each row is a pattern of its own."""
        is_first = np.arange(len(sizes[0])) == 0
        for each in sizes:
            is_first[1:] |= each[1:] != each[:-1]
        rows = rows_for(sizes, budgets)
        by_row = np.argsort(rows, kind="stable")
        first_of_kind = np.append(np.flatnonzero(is_first), len(rows))
        kind = (is_first.cumsum() - 1)[by_row]
        rank = by_row - first_of_kind[kind]
        return cls(None, bounds_of(np.bincount(rows)), kind, None, rank, first_of_kind)


class WholePlan:
    """Fills rows with whole documents.

    Any document of the right kind fills a slot of a pattern. Permuting the documents of each kind
    therefore regroups the rows, and leaves their number as it is.
    """

    def __init__(self, parts: Chunks, patterns: Patterns, by_kind: Lookup) -> None:
        self.parts, self.patterns, self.by_kind = parts, patterns, by_kind
        first_row = patterns.first_row
        self.rows = len(patterns.first_run) - 1 if first_row is None else int(first_row[-1])

    @classmethod
    def of(
        cls, parts: Chunks, sizes: list[Ints], budgets: list[int], max_segments: int | None
    ) -> WholePlan:
        """`sizes` has an array for each budget. A part that is empty in all gets no row."""
        if len(sizes) == 1 and max_segments is None:
            by_kind = np.argsort(sizes[0].astype(np.min_scalar_type(parts.width)), kind="stable")
            histogram = np.bincount(sizes[0], minlength=1)
            return cls(parts, Patterns.of_histogram(histogram, parts.width), by_kind)
        by_kind = np.lexsort(sizes)[np.count_nonzero(sum(sizes) == 0) :]
        sizes = [each[by_kind].astype(np.int32) for each in sizes]
        if max_segments is not None:
            sizes, budgets = [*sizes, np.ones_like(sizes[0])], [*budgets, max_segments]
        return cls(parts, Patterns.of_budgets(sizes, budgets), by_kind)

    def pieces(self, rows: Ints, keys: Words | None) -> Pieces:
        """`keys`, one per row, pick how documents are grouped in a shuffled pass."""
        table = self.patterns
        rows = permute(rows, self.rows, _SCATTER)  # patterns come out sorted by length
        pattern = rows if table.first_row is None else bucket(table.first_row, rows)
        first_run = table.first_run[pattern]
        row, run = expand(table.first_run[pattern + 1] - first_run)
        run += first_run[row]
        kind, rank = table.run_kind[run], table.rank[run]
        if table.first_row is not None and table.repeats is not None:
            repeats = table.repeats[run]
            rank = rank + (rows - table.first_row[pattern])[row] * repeats
            run, slot = expand(repeats)
            row, kind, rank = row[run], kind[run], rank[run] + slot
        first = table.first_of_kind[kind]
        if keys is not None:
            rank = permute(rank, table.first_of_kind[kind + 1] - first, subkeys(keys[row], kind))
        return self.parts.pieces(row, self.by_kind[first + rank])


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
