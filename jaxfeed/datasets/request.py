"""What views pass down to their parents, and what they tell their children.

Three kinds of number name a row. Its *position* is its place in a pass. Its *key* says which
row it is, whatever the order. Its *index* is its position when nothing is shuffled, and equals
its key everywhere but in an interleave.
"""

from __future__ import annotations

import functools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxfeed.storage.columns import Columns
from jaxfeed.support import hashing
from jaxfeed.support.hashing import Ints, Words

if TYPE_CHECKING:
    from jaxfeed.datasets.dataset import Dataset

_key = functools.lru_cache(8192)(hashing.key)


class Order(NamedTuple):
    """What one source's order and randomness depend on."""

    seed: int = 0
    shuffle: bool | str = False
    source: str = ""

    def inside(self, name: str) -> Order:
        return Order(self.seed, self.shuffle, join_names(self.source, name))

    def keys(self, purpose: str, passes: Ints) -> Words:
        return hashing.subkeys(_key(purpose, self.seed, self.source), passes)


def join_names(outer: str, inner: str) -> str:
    return f"{outer}/{inner}" if outer and inner else outer or inner


class Trace:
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


class Request(NamedTuple):
    """Some rows to read."""

    keys: Ints
    passes: Ints
    order: Order
    trace: Trace

    @classmethod
    def of(cls, keys: Ints) -> Request:
        """Outside a feed: seed 0, pass 0 and no shuffle."""
        return cls(keys, np.zeros_like(keys), Order(), Trace())

    def take(self, which: Ints | slice) -> Request:
        return Request(self.keys[which], self.passes[which], self.order, self.trace)

    def at(self, keys: Ints) -> Request:
        return Request(keys, self.passes, self.order, self.trace)


class Spans(NamedTuple):
    """A stretch of the named per-token fields, for each requested row."""

    fields: tuple[str, ...]
    start: Ints
    size: Ints

    def take(self, which: Ints | slice) -> Spans:
        return Spans(self.fields, self.start[which], self.size[which])


class Place(NamedTuple):
    """Records of one stored dataset, each with the requested row that it is part of."""

    source: str
    dataset: Dataset
    rows: Ints
    records: Ints
    spans: Spans | None


class Draw(NamedTuple):
    """Rows of a stream. `part` numbers the finite datasets that the stream draws from."""

    part: Ints
    passes: Ints
    keys: Ints

    def take(self, which: Any) -> Draw:
        return Draw(self.part[which], self.passes[which], self.keys[which])


@dataclass(frozen=True)
class Traits:
    """What is known of a dataset without reading it."""

    columns: Columns | None = None
    tokenizer: dict[str, Any] | None = None
    random_maps: int = 0
    # "map" (rows are changed), "code" (runs the user's code), "decode", "serial" (a source that
    # may not be thread-safe), "remote", "pack", "regroup" (rows differ between passes),
    # and "interleave" (keys are not indices).
    has: frozenset[str] = field(default_factory=frozenset)

    def but(self, *added: str, **changes: Any) -> Traits:
        return Traits(**{**vars(self), "has": self.has | set(added), **changes})
