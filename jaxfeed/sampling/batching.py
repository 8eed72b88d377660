"""From a step to positions in the stream, across epochs and changes of batch size."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION
from jaxfeed.sampling.stages import Stage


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

    def position_of(self, step: int) -> int:
        """The position of that step's first row."""
        return self.first_position + (step - self.first_step) * self.batch_size


class Batching(Protocol):
    """Cuts the stream into batches."""

    def range_of(self, step: int) -> StepRange:
        """The range that holds this step."""

    def steps_per_epoch(self) -> int:
        """The steps of a full epoch, as the batches are cut from now on."""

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
