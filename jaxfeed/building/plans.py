"""What a sampler tells the builder of batches."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.request import Flags, Order, Request, Stopwatch
from jaxfeed.support.hashing import Ints


class Rows(NamedTuple):
    """Rows of a stream: each one's key in the feed's dataset, and its pass through its source.

    A negative key is of a source that has been removed from the mix since.
    """

    keys: Ints
    passes: Ints

    @classmethod
    def empty(cls, count: int) -> Rows:
        return cls(np.empty(count, np.int64), np.empty(count, np.int64))

    def take(self, index: Any) -> Rows:
        return Rows(self.keys[index], self.passes[index])

    def put(self, index: Any, rows: Rows) -> None:
        self.keys[index], self.passes[index] = rows


class Plan(NamedTuple):
    """Some slots of the batches from `first_step` on. Its arrays are (steps, slots)."""

    first_step: int
    rows: Rows
    is_real: Flags  # False on filler, which repeats the first row of its global batch
    batch_size: int  # of the global batch
    node: Node  # the dataset that the keys are of
    order: Order

    @property
    def end_step(self) -> int:
        return self.first_step + len(self.is_real)

    def request(self, rows: Rows, stopwatch: Stopwatch, filler: Flags | None = None) -> Request:
        """The request for some of this plan's rows."""
        salts = np.zeros(len(rows.keys), np.uint64) if self.node.spec.random_maps else None
        return Request(rows.keys, rows.passes, self.order, stopwatch, None, filler, salts)


class PlanSource(Protocol):
    """The side of a sampler that the builder sees."""

    @property
    def node(self) -> Node: ...

    def plan(self, step: int, slots: Ints) -> Plan:
        """A plan that includes `step`. Under "blocks" it is exactly that step's window."""

    def global_plan(self, step: int) -> Plan:
        """A plan of all slots of just this step."""

    def check_sources(self, step: int, rows: Rows) -> None:
        """Raises if one of these rows of a step is of a source that has been removed."""
