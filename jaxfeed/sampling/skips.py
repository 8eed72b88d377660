"""Batches that a run has passed over with `Feed.skip`.

A batch's *number* is its place in the run's order. Its step is its number, less the batches before
it that were skipped. Stages and streams know only numbers.
"""

from __future__ import annotations

import bisect
import itertools
import sys
from collections.abc import Sequence

from jaxfeed.sampling.batching import Batching, StepRange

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


class SkippingBatches:
    """A `Batching` by step, over one by number."""

    def __init__(self, numbered: Batching, skips: Skips) -> None:
        self._numbered, self._skips = numbered, skips

    def range_of(self, step: int) -> StepRange:
        number, around = self._skips.number_of(step), self._skips.steps_around(step)
        whole, skipped = self._numbered.range_of(number), number - step
        first = max(whole.first_step - skipped, around.start)
        return whole._replace(
            first_step=first,
            end_step=min(whole.end_step - skipped, around.stop),
            first_position=whole.position_of(first + skipped),
        )

    def steps_per_epoch(self) -> int:
        return self._numbered.steps_per_epoch()

    def period_end(self, step: int) -> int:
        number = self._skips.number_of(step)
        end = self._numbered.period_end(number) - (number - step)
        return min(end, self._skips.steps_around(step).stop)

    def sizes_in_period(self, step: int) -> set[int]:
        return self._numbered.sizes_in_period(self._skips.number_of(step))

    def examples_from(self, step: int) -> list[int]:
        # The first example of a shape may be skipped, but none after the last skip is.
        firsts = self._skips.number_of(step), self._skips.ranges[-1][1]
        numbers = [
            n for first in (firsts[0], max(firsts)) for n in self._numbered.examples_from(first)
        ]
        return list(dict.fromkeys(map(self._skips.step_of, numbers)))

    def sizes_from(self, step: int) -> set[int]:
        return self._numbered.sizes_from(self._skips.number_of(step))
