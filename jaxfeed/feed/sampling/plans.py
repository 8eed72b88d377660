"""The rows of some steps, and which rows of a batch belong to this host."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import Flags, Order, Request, Stopwatch
from jaxfeed.errors import InputError
from jaxfeed.support import checks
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
    """Some slots of some batches of one shape. Its arrays are (steps, slots)."""

    steps: Ints  # ascending; they are consecutive unless other buckets come between them
    rows: Rows
    is_real: Flags  # False on filler, which repeats the first row of its global batch
    batch_size: int  # of the global batch
    node: Node  # the dataset that the keys are of
    order: Order

    @property
    def first_step(self) -> int:
        return int(self.steps[0])

    @property
    def end_step(self) -> int:
        return int(self.steps[-1]) + 1

    def between(self, first_step: int, end_step: int) -> Plan:
        """The part of the plan for the steps in this range."""
        chosen = slice(*self.steps.searchsorted([first_step, end_step]))
        return self._replace(
            steps=self.steps[chosen], rows=self.rows.take(chosen), is_real=self.is_real[chosen]
        )

    def request(self, rows: Rows, stopwatch: Stopwatch, filler: Flags | None = None) -> Request:
        """The request for some of this plan's rows."""
        salts = np.zeros(len(rows.keys), np.uint64) if self.node.spec.random_maps else None
        return Request(rows.keys, rows.passes, self.order, stopwatch, None, filler, salts)


class Host(Protocol):
    def slots(self, batch_size: int) -> Ints:
        """The rows of a global batch that this host reads, in ascending order."""

    def place(self, batch: Batch, batch_size: int) -> Batch:
        """Those rows, as the training loop gets them."""


class NumpyHost(NamedTuple):
    """Gets block `number` of `hosts` equal blocks, as NumPy arrays."""

    number: int
    hosts: int

    @classmethod
    def of_this_process(cls) -> NumpyHost:
        import jax

        return cls(jax.process_index(), jax.process_count())

    @classmethod
    def checked(cls, host: object) -> NumpyHost:
        if not isinstance(host, tuple | list) or len(host) != 2:
            raise InputError(f"host must be (index, count), such as (0, 4), not {host!r}.")
        count = checks.integer("The count in host=(index, count)", host[1], 1)
        return cls(checks.integer("The index in host=(index, count)", host[0], 0, count - 1), count)

    def slots(self, batch_size: int) -> Ints:
        rows, rest = divmod(batch_size, self.hosts)
        if rest:
            raise InputError(
                f"batch_size {batch_size} does not divide evenly among {self.hosts} hosts. "
                f"It is the global size; use a multiple, such as {(rows + 1) * self.hosts}."
            )
        return np.arange(self.number * rows, (self.number + 1) * rows)

    def place(self, batch: Batch, batch_size: int) -> Batch:
        return batch
