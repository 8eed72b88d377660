"""From a step to positions in the stream: across epochs, changes of size, buckets and skips.

A batch's *number* is its place in the run's order. Its step is its number, less the batches before
it that were skipped. Stages and streams know only numbers.
"""

from __future__ import annotations

import bisect
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.request import Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.stages import Reweighting, Stage, is_long_history
from jaxfeed.order.blend import MAX_POSITION, Even, Shuffled
from jaxfeed.support import checks
from jaxfeed.support.arrays import starts_of
from jaxfeed.support.hashing import Ints

_LARGEST_BATCH = 2**31


class BatchSizes(NamedTuple):
    """What the user has asked for: the size from each of these steps on."""

    by_step: dict[int, int]
    is_schedule: bool

    @classmethod
    def checked(cls, batch_size: object) -> BatchSizes:
        if not isinstance(batch_size, Mapping):
            return cls({0: checks.integer("batch_size", batch_size, 1, _LARGEST_BATCH)}, False)
        by_step = {
            checks.integer("A step in batch_size", step): checks.integer(
                f"The batch size from step {step}", size, 1, _LARGEST_BATCH
            )
            for step, size in batch_size.items()
        }
        if 0 not in by_step:
            raise InputError(
                "A schedule of batch sizes starts at step 0, as in {0: 256, 1000: 512}, but this "
                f"one has the steps {checks.listing(sorted(by_step)) or 'none'}."
            )
        return cls(dict(sorted(by_step.items())), True)

    def at(self, step: int) -> int:
        return self.by_step[max(first for first in self.by_step if first <= step)]


class StepRange(NamedTuple):
    """Steps whose batches have one size, and take consecutive positions of the stream.

    They lie within one stage and, in a finite feed, one epoch.
    """

    stage: int
    first_step: int
    end_step: int
    first_position: int
    end_position: int  # slots from here on are filler
    batch_size: int
    bucket: int = 0

    def position_of(self, step: int) -> int:
        """The position of that step's first row."""
        return self.first_position + (step - self.first_step) * self.batch_size


def _past_the_limit(step: int) -> InputError:
    return InputError(f"Step {step} is past the limit of {MAX_POSITION:,} rows in a run.")


class SizedBatches:
    """Batches of each stage's one size.

    `epoch_rows` is None if they run on across the ends of epochs. Otherwise an epoch's last
    partial batch is filled up, or dropped.
    """

    def __init__(self, stages: Sequence[Stage], epoch_rows: int | None, drops: bool) -> None:
        self._stages, self._epoch_rows, self._drops = stages, epoch_rows, drops
        self._first_steps = [stage.step for stage in stages]

    def steps_per_epoch(self) -> int:
        assert self._epoch_rows is not None
        return self._steps_for(self._epoch_rows, self._stages[-1].batch_size)

    def sizes_from(self, step: int) -> set[int]:
        return {stage.batch_size for stage in self._stages[self.range_of(step).stage :]}

    def period_end(self, step: int) -> int:
        return self.range_of(step).end_step

    def examples_from(self, step: int) -> list[int]:
        return [step, *self._first_steps[self.range_of(step).stage + 1 :]]

    def _steps_for(self, rows: int, batch_size: int) -> int:
        return rows // batch_size if self._drops else -(-rows // batch_size)

    def range_of(self, step: int) -> StepRange:
        number = bisect.bisect_right(self._first_steps, step) - 1
        stage, epoch_rows = self._stages[number], self._epoch_rows
        first_step, position, size = stage.step, stage.position, stage.batch_size
        rows = MAX_POSITION - position if epoch_rows is None else epoch_rows - position % epoch_rows
        steps = self._steps_for(rows, size)
        if epoch_rows is not None and step >= first_step + steps:  # past the stage's first epoch
            epoch_steps = self._steps_for(epoch_rows, size)
            epochs = (step - first_step - steps) // epoch_steps
            first_step += steps + epochs * epoch_steps
            position += rows + epochs * epoch_rows
            rows, steps = epoch_rows, epoch_steps
        if position + (step - first_step + 1) * size > MAX_POSITION:
            raise _past_the_limit(step)
        end_step = first_step + steps
        if number + 1 < len(self._stages):
            end_step = min(end_step, self._first_steps[number + 1])
        end_position = position + min(rows, steps * size)
        return StepRange(number, first_step, end_step, position, end_position, size)


def scheduled_stages(
    earlier: Sequence[Stage],
    sizes: Mapping[int, int],
    step: int,
    epoch_rows: int | None,
    drops: bool,
) -> list[Stage]:
    """The stages that a schedule of sizes adds to a run after `step`."""
    stages, blend = list(earlier), earlier[-1].blend
    for first_step, size in sizes.items():
        if first_step > max(step, stages[-1].step) and size != stages[-1].batch_size:
            steps = SizedBatches(stages[-1:], epoch_rows, drops).range_of(first_step)
            change = None
            if blend and is_long_history(len(stages) + 1, blend):
                change = Reweighting(blend.origin, [], blend.carries_debts)
            stages.append(Stage(first_step, steps.position_of(first_step), size, blend, change))
    return stages[len(earlier) :]


# Steps are worked out so many at a time. Under "blocks", a bucket's batches among them are a
# window, so this number is part of the order.
TABLE_STEPS = 256
_TABLES_KEPT = 4
# Buckets take even turns, which are permuted within blocks of at least so many steps.
_LEAST_BLOCK_STEPS = 16


class StepTable(NamedTuple):
    """Consecutive steps of one epoch. Each array has an entry for each step."""

    first_step: int
    epoch: int
    bucket: Ints
    first_row: Ints  # the batch's position in its bucket's pass
    rows: Ints  # that are not filler
    position: Ints  # in the whole run


class BucketBatches:
    """Each bucket has a batch size of its own, and a last partial batch."""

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
        self._tables: dict[int, StepTable] = {}

    def _check_is_excluded(self, node: Buckets, bucket: int) -> None:
        """Raises unless the user has excluded all rows of a bucket that never comes."""
        rows = node.children[bucket]
        request = scanning.request_for(rows, np.arange(rows.spec.rows))
        is_excluded = tracing.excluded_rows(rows, request)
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

    def table_of(self, step: int) -> StepTable:
        epoch, place = divmod(step, self._steps)
        first_step, tables = step - place % TABLE_STEPS, self._tables
        table = tables.get(first_step)
        if table is None:
            if (epoch + 1) * self._epoch_rows > MAX_POSITION:
                raise _past_the_limit(step)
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

    def _make_table(self, epoch: int, first: int) -> StepTable:
        turns = self._turns(epoch)
        bucket, batch = turns.draw(np.arange(first, min(first + TABLE_STEPS, self._steps)))
        first_row = batch * self.sizes[bucket]
        rows = np.minimum(self.sizes[bucket], self.lengths[bucket] - first_row)
        before = np.minimum(turns.counts(first) * self.sizes, self.lengths).sum()
        position = epoch * self._epoch_rows + before + starts_of(rows)
        return StepTable(epoch * self._steps + first, epoch, bucket, first_row, rows, position)


# Ranges of numbers as (start, stop). They ascend, and no two touch.
Skipped = Sequence[tuple[int, int]]


class Skips:
    """Turns steps into the numbers of batches, and back."""

    def __init__(self, ranges: Skipped) -> None:
        self.ranges = ranges
        # How many batches the first n ranges hold, by n, and the step at which each is passed.
        self._totals = [0, *itertools.accumulate(stop - start for start, stop in ranges)]
        self._steps = [start - self._totals[n] for n, (start, _) in enumerate(ranges)]

    def number_of(self, step: int) -> int:
        return step + self._totals[bisect.bisect_right(self._steps, step)]

    def step_of(self, number: int) -> int:
        """The step of this batch or, if it is skipped, of the next one that is not."""
        passed = bisect.bisect_right(self.ranges, number, key=lambda each: each[1])
        return min([number - self._totals[passed], *self._steps[passed : passed + 1]])

    def steps_around(self, step: int) -> range:
        """The steps that no skip parts from this one."""
        passed = bisect.bisect_right(self._steps, step)
        end = self._steps[passed] if passed < len(self._steps) else sys.maxsize
        return range(self._steps[passed - 1] if passed else 0, end)

    def with_more(self, step: int, count: int) -> Skipped:
        """The ranges, once the batches of `count` steps from `step` on are skipped too."""
        start = self.number_of(step - 1) + 1 if step else 0
        stop = self.number_of(step + count)
        before = [each for each in self.ranges if each[1] < start]
        after = [each for each in self.ranges if each[0] > stop]
        return (*before, (start, stop), *after) if count else self.ranges


class Batching(NamedTuple):
    """Cuts the stream into batches by step. `numbered` does so by number."""

    numbered: SizedBatches | BucketBatches
    skips: Skips

    def range_of(self, step: int) -> StepRange:
        """The range that holds this step."""
        if not self.skips.ranges:
            return self.numbered.range_of(step)
        number, around = self.skips.number_of(step), self.skips.steps_around(step)
        whole, skipped = self.numbered.range_of(number), number - step
        first = max(whole.first_step - skipped, around.start)
        return whole._replace(
            first_step=first,
            end_step=min(whole.end_step - skipped, around.stop),
            first_position=whole.position_of(first + skipped),
        )

    def period_end(self, step: int) -> int:
        """The first later step that follows a skip, or is in another stage or finite epoch."""
        number = self.skips.number_of(step)
        end = self.numbered.period_end(number) - (number - step)
        return min(end, self.skips.steps_around(step).stop)

    def sizes_in_period(self, step: int) -> set[int]:
        """The batch sizes that can come from this step to `period_end`."""
        if isinstance(self.numbered, BucketBatches):
            return self.sizes_from(step)
        return {self.range_of(step).batch_size}

    def sizes_from(self, step: int) -> set[int]:
        """Every batch size that can come at this step or later."""
        return self.numbered.sizes_from(self.skips.number_of(step))

    def examples_from(self, step: int) -> list[int]:
        """A step for each shape of batch that can come at this step or later."""
        first = self.skips.number_of(step)
        numbers = self.numbered.examples_from(first)
        if self.skips.ranges:  # an example may be skipped, but none after the last skip is
            numbers += self.numbered.examples_from(max(first, self.skips.ranges[-1][1]))
        return list(dict.fromkeys(map(self.skips.step_of, numbers)))
