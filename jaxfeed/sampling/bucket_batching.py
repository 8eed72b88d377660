"""Which bucket each step's batch comes from, and which of that bucket's batches it is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets import exclusions, scanning
from jaxfeed.datasets.request import Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION, Even, Shuffled
from jaxfeed.sampling.batching import StepRange
from jaxfeed.support.arrays import starts_of
from jaxfeed.support.hashing import Ints

# Steps are worked out so many at a time. Under "blocks", a bucket's batches among them are a
# window, so this number is part of the order.
TABLE_STEPS = 256
_TABLES_KEPT = 4
# Buckets take even turns, which are permuted within blocks of at least so many steps.
_LEAST_BLOCK_STEPS = 16


class Table(NamedTuple):
    """Consecutive steps of one epoch. Each array has an entry for each step."""

    first_step: int
    epoch: int
    bucket: Ints
    first_row: Ints  # the batch's position in its bucket's pass
    rows: Ints  # that are not filler
    position: Ints  # in the whole run


class BucketBatches:
    """A `Batching` for buckets. Each has a batch size of its own, and a last partial batch."""

    def __init__(self, node: Buckets, batch_size: int, drops: bool, order: Order) -> None:
        self._order, self._epoch_rows = order, node.spec.rows
        self.sizes = np.array(node.batch_sizes(batch_size))
        self.lengths = np.diff(node.first_keys)
        self.batches = self.lengths // self.sizes if drops else -(-self.lengths // self.sizes)
        self._steps = int(self.batches.sum())
        if not self._steps:
            raise InputError(
                "No bucket has as many rows as one of its batches, so dropping the remainder "
                'leaves nothing. Use a smaller batch, or a Feed with remainder="pad".'
            )
        for bucket in np.flatnonzero((self.batches == 0) & (self.lengths > 0)).tolist():
            self._check_is_excluded(node, bucket)
        self._tables: dict[int, Table] = {}

    def _check_is_excluded(self, node: Buckets, bucket: int) -> None:
        """Raises unless the user has excluded all rows of a bucket that never comes."""
        rows = node.children[bucket]
        request = scanning.request_for(rows, np.arange(rows.spec.rows))
        is_excluded = exclusions.excluded_rows(rows, request)
        if is_excluded is None or not is_excluded.all():
            raise InputError(
                f"Bucket {node.seed_names[bucket]!r} has {rows.spec.rows} rows, fewer than its "
                f'batch of {self.sizes[bucket]}, so with remainder="drop" they would never come. '
                'Use a Feed with remainder="pad" or a smaller batch, or exclude their records.'
            )

    def steps_per_epoch(self) -> int:
        return self._steps

    def period_end(self, step: int) -> int:
        return (step // self._steps + 1) * self._steps

    def sizes_from(self, step: int) -> set[int]:
        return set(self.sizes[self.batches > 0].tolist())

    sizes_in_period = sizes_from

    def examples_from(self, step: int) -> list[int]:
        epoch = -(-step // self._steps)
        return [next(self.steps_of(n, epoch)) for n in np.flatnonzero(self.batches).tolist()]

    def steps_of(self, bucket: int, epoch: int) -> Iterator[int]:
        """The steps of a bucket's batches in one epoch."""
        turns = self._turns(epoch)
        for batch in range(self.batches[bucket]):
            yield epoch * self._steps + turns.position_of(bucket, batch)

    def rows_given(self, step: int) -> Ints:
        """The rows that each bucket has given before this step."""
        epoch, place = divmod(step, self._steps)
        in_epoch = np.minimum(self._turns(epoch).counts(place) * self.sizes, self.lengths)
        return np.asarray(epoch * np.minimum(self.batches * self.sizes, self.lengths) + in_epoch)

    def range_of(self, step: int) -> StepRange:
        table = self.table_of(step)
        at = step - table.first_step
        bucket, position = int(table.bucket[at]), int(table.position[at])
        end = position + int(table.rows[at])
        return StepRange(0, step, step + 1, position, end, int(self.sizes[bucket]), bucket)

    def table_of(self, step: int) -> Table:
        epoch, place = divmod(step, self._steps)
        first_step, tables = step - place % TABLE_STEPS, self._tables
        table = tables.get(first_step)
        if table is None:
            if (epoch + 1) * self._epoch_rows > MAX_POSITION:
                raise InputError(
                    f"Step {step} is past the limit of {MAX_POSITION:,} rows in a run."
                )
            table = self._make_table(epoch, place - place % TABLE_STEPS)
            # A new dict, since other threads may be reading the old one.
            self._tables = dict([*tables.items(), (first_step, table)][-_TABLES_KEPT:])
        return table

    def _turns(self, epoch: int) -> Even | Shuffled:
        even = Even(self.batches.tolist())
        if not self._order.shuffle:
            return even
        (key,) = self._order.hash_keys("buckets", np.array([epoch]))
        return Shuffled(even, key, self._steps, _LEAST_BLOCK_STEPS)

    def _make_table(self, epoch: int, first: int) -> Table:
        turns = self._turns(epoch)
        bucket, batch = turns.draw(np.arange(first, min(first + TABLE_STEPS, self._steps)))
        first_row = batch * self.sizes[bucket]
        rows = np.minimum(self.sizes[bucket], self.lengths[bucket] - first_row)
        before = np.minimum(turns.counts(first) * self.sizes, self.lengths).sum()
        position = epoch * self._epoch_rows + before + starts_of(rows)
        return Table(epoch * self._steps + first, epoch, bucket, first_row, rows, position)
