"""From a step to positions in the stream, across epochs and changes of batch size."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import NamedTuple

from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION, Schedule


@dataclass(frozen=True)
class Blend:
    """The outermost mix from position `origin` on, where its sources stand at `cursors`."""

    origin: int
    sources: list[str]
    weights: Schedule
    cursors: list[int]


@dataclass(frozen=True)
class Stage:
    """The steps from `step` on. Positions count through all epochs."""

    step: int
    position: int
    batch_size: int
    blend: Blend | None = None


class Stretch(NamedTuple):
    """Steps `first` to `last - 1`, whose batches follow each other from `position` to `end`.

    A stretch lies within one stage and, in a finite feed, one epoch.
    """

    stage: int
    first: int
    last: int
    position: int
    end: int
    batch_size: int

    def position_of(self, step: int) -> int:
        return self.position + (step - self.first) * self.batch_size


class Timeline:
    """`rows` is the length of an epoch, or None if batches run on across epoch ends."""

    def __init__(self, stages: list[Stage], rows: int | None, drop: bool) -> None:
        self.stages, self._rows, self._drop = stages, rows, drop
        self._firsts = [stage.step for stage in stages]

    def steps_for(self, rows: int, batch_size: int) -> int:
        return rows // batch_size if self._drop else -(-rows // batch_size)

    def stretch(self, step: int) -> Stretch:
        number = bisect.bisect_right(self._firsts, step) - 1
        stage = self.stages[number]
        first, position, size = stage.step, stage.position, stage.batch_size
        rows = MAX_POSITION - position if self._rows is None else self._rows - position % self._rows
        steps = self.steps_for(rows, size)
        if self._rows is not None and step >= first + steps:
            full = self.steps_for(self._rows, size)
            epochs = (step - first - steps) // full
            first += steps + epochs * full
            position += rows + epochs * self._rows
            rows, steps = self._rows, full
        if position + (step - first + 1) * size > MAX_POSITION:
            raise InputError(f"Step {step} is past the limit of {MAX_POSITION:,} rows in a run.")
        last = min([first + steps, *self._firsts[number + 1 : number + 2]])
        return Stretch(number, first, last, position, position + min(rows, steps * size), size)

    def position(self, step: int) -> int:
        return self.stretch(step).position_of(step)
