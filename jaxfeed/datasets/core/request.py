"""What is asked of a source or a view: some rows, and the circumstances in which they are read.

Three kinds of number name a row. Its *position* is its place in a pass. Its *key* says which
row it is, whatever the order. Its *index* is its position when nothing is shuffled, and equals
its key unless the dataset has an order of its own, as an interleave has.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support import hashing
from jaxfeed.support.hashing import Ints, Words

Flags = NDArray[np.bool_]
# Batches that have been read already, by `Request.name_for`. Each is taken out when it is used.
AtHand = dict[Hashable, dict[str, Any]]

# Packed rows that finish a pass have keys that other such rows had before an earlier change. So
# that their random draws differ, each change counts as this many passes when they are seeded.
PASSES_PER_CHANGE = 2**40

_cached_key = functools.lru_cache(8192)(hashing.key)


class Order(NamedTuple):
    """What one source's order and random draws depend on."""

    seed: int = 0
    shuffle: bool | str = False
    source: str = ""
    # The name that seeds it. A source that has been renamed keeps its first one.
    seeded_as: str = ""

    def inside(self, name: str, seeded_as: str) -> Order:
        """The order of a source of this mix or interleave."""
        names = join_names(self.source, name), join_names(self.seeded_as, seeded_as)
        return Order(self.seed, self.shuffle, *names)

    def hash_keys(self, purpose: str, passes: Ints) -> Words:
        """A key for each pass, unrelated to those of any other purpose, seed or source."""
        return hashing.subkeys(_cached_key(purpose, self.seed, self.seeded_as), passes)


def join_names(outer: str, inner: str) -> str:
    """The full name of a nested source, such as "web/news"."""
    return f"{outer}/{inner}" if outer and inner else outer or inner


class Stopwatch:
    """The stage that a job is in, and the seconds that it has spent in each."""

    def __init__(self) -> None:
        self.stage = "order"
        self.seconds: dict[str, float] = {}
        self._since = time.perf_counter()

    def enter(self, stage: str) -> None:
        now = time.perf_counter()
        self.seconds[self.stage] = self.seconds.get(self.stage, 0.0) + now - self._since
        self.stage, self._since = stage, now

    def __str__(self) -> str:
        return self.stage


class Spans(NamedTuple):
    """For each requested row, `size` entries from `start` on, along the first axis of `fields`."""

    fields: tuple[str, ...]
    start: Ints
    size: Ints

    def take(self, rows: Ints | slice) -> Spans:
        return Spans(self.fields, self.start[rows], self.size[rows])


class Request(NamedTuple):
    """Some rows to read. Each array has an entry for each row."""

    keys: Ints
    passes: Ints
    order: Order
    stopwatch: Stopwatch
    # Only these parts of the rows are wanted.
    spans: Spans | None = None
    # Which rows only fill up a batch. None if there is none.
    filler: Flags | None = None
    # Not 0 where a row is a further use of another, and so needs random draws of its own.
    # None if no random map will run.
    draw_salts: Words | None = None
    at_hand: AtHand | None = None

    def take(self, rows: Ints | slice) -> Request:
        """The request for some of these rows."""
        return Request(
            self.keys[rows],
            self.passes[rows],
            self.order,
            self.stopwatch,
            None if self.spans is None else self.spans.take(rows),
            None if self.filler is None else self.filler[rows],
            None if self.draw_salts is None else self.draw_salts[rows],
            self.at_hand,
        )

    def name_for(self, node: object) -> Hashable:
        """All that the whole rows of a node depend on, if it runs no code of the user's."""
        filler = self.filler.tobytes() if self.filler is not None and self.filler.any() else None
        return id(node), self.order, self.keys.tobytes(), self.passes.tobytes(), filler

    def only(self, row: int) -> Request:
        """The request for one of these rows."""
        return self.take(slice(row, row + 1))
