"""Which rows of a global batch belong to this host, and the form in which it gets them."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.datasets.batches import Batch
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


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
