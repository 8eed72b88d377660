"""One host's batches by step, in a form that Grain's threads and workers can run."""

from __future__ import annotations

from collections.abc import Callable

from jaxfeed.building.builder import Builder, BuildOptions
from jaxfeed.building.skipping import SkippedRows
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.request import Stopwatch
from jaxfeed.errors import InputError
from jaxfeed.sampling.planner import Planner
from jaxfeed.support.hashing import Ints


class BatchesByStep:
    """It pickles without the host's devices: `slots_of` is asked now, for every batch size."""

    def __init__(
        self,
        planner: Planner,
        options: BuildOptions,
        slots_of: Callable[[int], Ints],
        step: int,
    ) -> None:
        self._planner, self._builder = planner, Builder(planner, options)
        self._skipped = SkippedRows(options.max_errors)
        self._slots: dict[int, Ints | InputError] = {}
        for size in planner.batching.sizes_from(step):
            try:
                self._slots[size] = slots_of(size)
            except InputError as error:  # a size from before a restore, which may never be needed
                self._slots[size] = error

    def batch_at(self, step: int) -> Batch:
        slots = self._slots[self._planner.batching.range_of(step).batch_size]
        if isinstance(slots, InputError):
            raise slots
        (built,) = self._builder.build(step, 1, slots, Stopwatch())
        self._skipped.add(step, built.skipped)
        return built.batch
