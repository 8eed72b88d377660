"""Which rows make up each step of a run: its batching, and then its stream."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np

from jaxfeed.building.plans import Plan, Rows
from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.views.mix import has_shuffled_turns
from jaxfeed.errors import InputError
from jaxfeed.order.blocks import WINDOW_STEPS
from jaxfeed.sampling.batching import (
    Batching,
    BatchSizes,
    SizedBatches,
    StepRange,
    scheduled_stages,
)
from jaxfeed.sampling.broken_windows import BrokenWindows
from jaxfeed.sampling.run_streams import RunStreams
from jaxfeed.sampling.settings import Settings
from jaxfeed.sampling.stages import Stage
from jaxfeed.sampling.state import History, describe_sources
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

# A plan costs a few NumPy calls for each source, so it covers enough rows to make up for them.
_PLAN_ROWS = 14_336
_PLAN_ROWS_PER_SOURCE = 2_048
_MOST_PLAN_ROWS = 65_536
_PLANS_KEPT = 3


class Planner:
    """The base of `Sampler`. It has no position, and any thread may use it."""

    def __init__(self, node: Node, settings: Settings, sizes: BatchSizes, on_change: str) -> None:
        self.node, self.sizes, self.on_change = node, sizes, on_change
        first = Stage.first(node, sizes.at(0))
        self._follow(History(settings, describe_sources(node), [first], {}), 0)

    def _follow(self, history: History, scheduled_after: int | None) -> None:
        settings = history.settings
        epoch_rows = None if settings.repeat else self.node.spec.rows
        drops = settings.remainder == "drop"
        if scheduled_after is not None:
            more = scheduled_stages(
                history.stages[-1], self.sizes, scheduled_after, epoch_rows, drops
            )
            history = history._replace(stages=history.stages + more, scheduled=len(more))
        self.history, self.streams = history, RunStreams(self.node, history)
        self.batching: Batching = SizedBatches(history.stages, epoch_rows, drops)
        self._order, self._plans = self.streams.order, _RecentPlans()
        self._broken_windows: BrokenWindows | None = None

    def with_history(
        self, history: History, *, scheduled_after: int | None = None, node: Node | None = None
    ) -> Self:
        """The same sampler in a run that has gone through other stages.

        Args:
            history: What a restore has made of a saved state.
            scheduled_after: The step after which the sampler's batch sizes are to add stages.
            node: The same data with more transforms, to use instead.
        """
        changed = copy.copy(self)
        changed.node = node or self.node
        changed._follow(history, scheduled_after)
        return changed

    def position_of(self, step: int) -> int:
        """The position of a step's first row, counted through all epochs.

        Args:
            step: Any step.
        """
        return self.batching.range_of(step).position_of(step)

    def epoch_of(self, step: int) -> int:
        """The epoch of a step's first row, for data that has a length.

        Args:
            step: Any step.
        """
        return self.position_of(step) // self.node.spec.length

    def end_of_epoch(self, epoch: int, step: int = 0) -> int:
        """The first step after an epoch of a finite run.

        Args:
            epoch: The epoch.
            step: The step from which to search, and the least that is returned.
        """
        while self.epoch_of(step) <= epoch:
            step = self.batching.range_of(step).end_step
        return step

    def plan(self, step: int, slots: Ints) -> Plan:
        """The rows of this step and of some around it.

        Args:
            step: Any step. Under "blocks", the plan is of exactly its window.
            slots: The places in the global batch that are wanted.
        """
        steps = self.batching.range_of(step)
        count = WINDOW_STEPS
        if self._order.shuffle != "blocks":
            rows = _PLAN_ROWS + _PLAN_ROWS_PER_SOURCE * len(self.node.spec.source_names)
            count = max(1, min(rows, _MOST_PLAN_ROWS) // len(slots))
            if self._has_shuffled_turns(steps.stage):  # which need all hosts' rows
                count = max(1, min(count, _MOST_PLAN_ROWS // steps.batch_size))
        first_step = step - (step - steps.first_step) % count
        key, plans = (first_step, slots.tobytes()), self._plans
        with plans.lock.held:
            if key not in plans:
                end_step = min(first_step + count, steps.end_step)
                plans[key] = self._make_plan(steps, first_step, end_step, slots)
                if len(plans) > _PLANS_KEPT:
                    del plans[next(iter(plans))]
            return plans[key]

    def _has_shuffled_turns(self, stage: int) -> bool:
        return self.streams.blend(stage).order == "shuffled" or has_shuffled_turns(self.node)

    def global_plan(self, step: int) -> Plan:
        """The rows of one whole global batch.

        Args:
            step: Any step.
        """
        steps = self.batching.range_of(step)
        slots = np.arange(steps.batch_size)
        if self._order.shuffle != "blocks":
            return self._make_plan(steps, step, step + 1, slots)
        window = self.plan(step, slots)
        own = slice(step - window.first_step, step - window.first_step + 1)
        return window._replace(
            first_step=step, rows=window.rows.take(own), is_real=window.is_real[own]
        )

    def check_sources(self, step: int, rows: Rows) -> None:
        """Raises if a row is of a source that has been removed from the mix.

        Args:
            step: The step, or the first of the steps, that the rows are in.
            rows: Some rows of a plan.
        """
        if len(self.history.stages) > 1 and (rows.keys < 0).any():
            mixture = self.streams.mixture(self.batching.range_of(step).stage)
            raise InputError(
                f"Step {step} drew from source {mixture.removed_source(rows.keys.min())!r}, which "
                "has been removed from the mix. To go back to that step, put the source in again, "
                "with a weight of 0."
            )

    def _make_plan(self, steps: StepRange, first_step: int, end_step: int, slots: Ints) -> Plan:
        start, size = steps.position_of(first_step), steps.batch_size
        mixture = self.streams.mixture(steps.stage)
        first_rows = start + size * np.arange(end_step - first_step)[:, None]
        is_real = first_rows + slots < steps.end_position
        positions = np.where(is_real, first_rows + slots, first_rows)
        if self._order.shuffle == "blocks":
            window = np.arange(start, min(start + WINDOW_STEPS * size, steps.end_position))
            drawn = self._draw_window(steps.stage, window, (window - start) % size)
            rows = drawn.take(positions - start)
        else:
            keys, passes = mixture.draw(positions.ravel(), None)
            rows = Rows(keys.reshape(positions.shape), passes.reshape(positions.shape))
        return Plan(first_step, rows, is_real, size, mixture.node, self._order)

    def _draw_window(self, stage: int, positions: Ints, slots: Ints) -> Rows:
        if stage == 0:
            return self.streams.mixture(0).draw(positions, slots)
        if self._broken_windows is None:
            self._broken_windows = BrokenWindows(self.history.stages, self.streams)
        return self._broken_windows.draw(stage, positions, slots)


class _RecentPlans(dict[tuple[int, bytes], Plan]):
    """By first step and slots. A worker starts with none."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _RecentPlans, ()
