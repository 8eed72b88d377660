"""From a step to positions in the stream, across epochs and changes of batch size."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION
from jaxfeed.sampling.stages import Reweighting, Stage, is_long_history
from jaxfeed.support import checks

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


class Batching(Protocol):
    """Cuts the stream into batches."""

    def range_of(self, step: int) -> StepRange:
        """The range that holds this step."""

    def steps_per_epoch(self) -> int:
        """The steps of a full epoch, as the batches are cut from now on."""

    def period_end(self, step: int) -> int:
        """The first later step that is in another stage or, unless batches run on, epoch."""

    def sizes_in_period(self, step: int) -> set[int]:
        """The batch sizes that can come from this step to `period_end`."""

    def examples_from(self, step: int) -> list[int]:
        """A step for each shape of batch that can come at this step or later."""

    def sizes_from(self, step: int) -> set[int]:
        """Every batch size that can come at this step or later."""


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

    def sizes_in_period(self, step: int) -> set[int]:
        return {self.range_of(step).batch_size}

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
            raise InputError(f"Step {step} is past the limit of {MAX_POSITION:,} rows in a run.")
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
