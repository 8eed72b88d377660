"""Under `shuffle="blocks"`, deals a window's rows so that each slot gets consecutive ones.

Which row a slot gets depends on how many rows of the same source and pass stand in lower slots.
A host needs only that number, so it carries the rows of other hosts as a few ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.arrays import groups, starts_of
from jaxfeed.support.hashing import Ints


class Gaps(NamedTuple):
    """Ranges of a window's positions that are not asked for. Each lies in one batch."""

    begin: Ints
    end: Ints
    slot: Ints  # of the first row that was left out
    passes: Ints

    def without_empty(self) -> Gaps:
        has_rows = self.end > self.begin
        return Gaps(*(part[has_rows] for part in self))


class Slots(NamedTuple):
    """The slot of each position that is asked for, and the rest of their window."""

    own: Ints
    gaps: Gaps

    @classmethod
    def of_all(cls, slots: Ints) -> Slots:
        """For a whole window."""
        return cls(slots, Gaps(*[np.empty(0, np.int64)] * 4))

    @classmethod
    def of_some(cls, window: range, batch_size: int, slots: Ints) -> tuple[Ints, Slots]:
        """The positions of a window that are in these ascending slots, with their `Slots`."""
        first_rows = np.arange(window.start, window.stop, batch_size)[:, None]
        positions = (first_rows + slots).ravel()
        positions = positions[positions < window.stop]
        first, end = np.append(0, slots + 1), np.append(slots, batch_size)
        first, end = first[end > first], end[end > first]
        gaps = Gaps(
            (first_rows + first).ravel(),
            np.minimum(first_rows + end, window.stop).ravel(),
            np.tile(first, len(first_rows)),
            np.zeros(len(first_rows) * len(first), np.int64),
        )
        return positions, cls((positions - window.start) % batch_size, gaps.without_empty())

    def take(self, rows: Ints | NDArray[np.bool_]) -> Slots:
        return Slots(self.own[rows], self.gaps)

    def within(self, first: int, end: int) -> Slots:
        """For the positions from `first` to `end`, counted from `first`."""
        begin, stop = (edge.clip(first, end) - first for edge in self.gaps[:2])
        return Slots(self.own, self.gaps._replace(begin=begin, end=stop).without_empty())

    def in_rounds(self, round_rows: int, rounds_per_pass: int = 0, first_pass: int = 0) -> Slots:
        """For the same positions counted within rounds, of which each is a pass of its own."""
        begin, end, slot, passes = self.gaps
        if not len(begin):
            return self
        # A round that lies wholly in one gap has no row that is asked for.
        first, last = begin // round_rows, (end - 1) // round_rows
        gaps = Gaps(
            np.append(begin - first * round_rows, np.zeros_like(begin)),
            np.append(
                np.minimum(end - first * round_rows, round_rows),
                np.where(last > first, end - last * round_rows, 0),
            ),
            np.tile(slot, 2),
            np.tile(passes * rounds_per_pass + first_pass, 2) + np.append(first, last),
        )
        return Slots(self.own, gaps.without_empty())


def by_source(
    chosen: Ints, slots: Slots | None, counts: Callable[[int], Ints]
) -> Iterator[tuple[int, Ints, Slots | None]]:
    """Each source that is chosen, its rows, and their slots in the source's own positions.

    `counts` gives the rows that each source has given before a position.
    """
    if slots is None or not len(slots.gaps.begin):
        for source, rows in groups(chosen):
            yield source, rows, slots and slots.take(rows)
        return
    edges, places = np.unique(np.stack(slots.gaps[:2]), return_inverse=True)
    before = np.stack([counts(edge) for edge in edges.tolist()])
    for source, rows in groups(chosen):
        begin, end = before[:, source][places.reshape(2, -1)]
        gaps = slots.gaps._replace(begin=begin, end=end).without_empty()
        yield source, rows, Slots(slots.own[rows], gaps)


def deal(places: Ints, passes: Ints, slots: Slots | None) -> Ints:
    """The place that each of these places is dealt. Without slots none moves.

    The arguments are in stream order. No place moves to another pass.
    """
    if slots is None or not len(places):
        return places
    gaps = slots.gaps
    passes = np.append(passes, gaps.passes)
    order = np.lexsort((np.append(slots.own, gaps.slot), passes))
    before = starts_of(np.append(np.ones_like(places), gaps.end - gaps.begin)[order])
    _, first, rows = np.unique(passes[order], return_index=True, return_counts=True)
    first_place = np.minimum.reduceat(np.append(places, gaps.begin)[order], first)
    dealt = np.empty_like(order)
    dealt[order] = before + (first_place - before[first]).repeat(rows)
    return dealt[: len(places)]
