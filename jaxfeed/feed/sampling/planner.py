"""Which rows make up each step of a run: its batching, and then its stream."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.tracing import sources_in
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.mix import has_shuffled_turns
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.batching import (
    Batching,
    BatchSizes,
    BucketBatches,
    SizedBatches,
    Skips,
    StepRange,
    scheduled_stages,
)
from jaxfeed.feed.sampling.plans import Plan, Rows
from jaxfeed.feed.sampling.stages import Settings, Stage
from jaxfeed.feed.sampling.state import History, describe_sources, named_sources
from jaxfeed.feed.sampling.streams import BrokenWindows, Passes, RunStreams, Stream
from jaxfeed.order.dealing import Slots
from jaxfeed.order.shuffles import WINDOW_STEPS
from jaxfeed.schema.columns import Columns
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

# A plan costs a few NumPy calls for each source, so it covers enough rows to make up for them.
_PLAN_ROWS = 14_336
_PLAN_ROWS_PER_SOURCE = 2_048
_MOST_PLAN_ROWS = 65_536
_PLANS_KEPT = 3


class Planner:
    """The base of `Sampler`. It has no position, and any thread may use it."""

    def __init__(self, node: Node, settings: Settings, batch_size: object, on_change: str) -> None:
        sizes = BatchSizes.checked(batch_size)
        _check_sizes(sizes, node, settings)
        self.node, self.sizes = node, sizes
        self.on_change = checks.choice("on_change", on_change, ("raise", "continue"))
        first = Stage.first(node, sizes.at(0))
        self._follow(History(settings, describe_sources(node), [first], {}), 0)
        if settings.shuffle:
            for source in sources_in(node):
                source.expect_shuffle()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_plans": {}}  # a worker makes its own

    def _follow(self, history: History, scheduled_after: int | None) -> None:
        settings = history.settings
        epoch_rows = None if settings.repeat else self.node.spec.rows
        drops = settings.remainder == "drop"
        self.skips = skips = Skips(history.skipped)
        if scheduled_after is not None:
            sizes = {skips.number_of(step): size for step, size in self.sizes.by_step.items()}
            after = skips.number_of(scheduled_after)
            more = scheduled_stages(history.stages, sizes, after, epoch_rows, drops)
            history = history._replace(stages=history.stages + more, scheduled=len(more))
        self.history, self.streams = history, RunStreams(self.node, history)
        self._order = self.streams.order
        self.numbered: SizedBatches | BucketBatches
        if isinstance(self.node, Buckets):
            size = history.stages[0].batch_size
            self.numbered = BucketBatches(self.node, size, drops, self._order)
        else:
            self.numbered = SizedBatches(history.stages, epoch_rows, drops)
        self.batching = Batching(self.numbered, skips)
        self._plans: dict[tuple[int, bytes], Plan] = {}  # the latest, by first number and slots
        self._plans_lock = ProcessLock()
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

    @property
    def pads(self) -> bool:
        """Whether partial batches come, filled up. Buckets have them also with `repeat`."""
        _, _, repeat, remainder = self.history.settings
        return remainder == "pad" and (not repeat or self.node.spec.buckets > 0)

    def batch_size_at(self, step: int) -> int:
        """The rows of a step's global batch.

        Args:
            step: Any step.
        """
        return self.batching.range_of(step).batch_size

    def steps_like(self, step: int) -> Iterator[int]:
        """A step, and then nearby ones whose rows have the same shape.

        Args:
            step: Any step.
        """
        if isinstance(self.numbered, BucketBatches):
            yield step
            bucket = self.batching.range_of(step).bucket
            for number in self.numbered.steps_of(bucket, self.epoch_of(step)):
                other = self.skips.step_of(number)
                if other != step and self.skips.number_of(other) == number:
                    yield other
            return

        def columns_at(other: int) -> Columns | None:
            return self.streams.mixture(self.batching.range_of(other).stage).node.spec.columns

        for way in (range(step, -1, -1), itertools.count(step + 1)):
            yield from itertools.takewhile(lambda other: columns_at(other) == columns_at(step), way)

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
        if "" in self.history.changed_sources:  # so its passes differ in length
            stream = self.streams.source_at("", self.skips.number_of(step))
            assert isinstance(stream, Passes)
            return stream.under_way(self.position_of(step))[0]
        return self.position_of(step) // self.node.spec.length

    def weights_at(self, step: int) -> dict[str, float]:
        """Each source's share of the outermost mix at a step's first row, by its present name.

        Args:
            step: Any step.
        """
        steps = self.batching.range_of(step)
        weights = self.streams.turns(steps.stage).weights_at(steps.position_of(step))
        names, total = self.streams.latest_names(steps.stage), sum(weights)
        shares = {name: weight / total for name, weight in zip(names, weights, strict=True)}
        return dict.fromkeys(named_sources(self.node), 0.0) | shares

    def end_of_epoch(self, epoch: int, step: int = 0) -> int:
        """The first step after an epoch of a finite run.

        Args:
            epoch: The epoch.
            step: The step from which to search, and the least that is returned.
        """
        while self.epoch_of(step) <= epoch:
            step = self.batching.period_end(step)
        return step

    def plan(self, step: int, slots: Ints) -> Plan:
        """The rows of this step and of some around it.

        Args:
            step: Any step. Under "blocks", the plan is of exactly its window.
            slots: The places in the global batch that are wanted.
        """
        number = self.skips.number_of(step)
        numbers = self._numbers_planned_with(number, len(slots))
        key, plans = (int(numbers[0]), slots.tobytes()), self._plans
        with self._plans_lock.held:
            if key not in plans:
                plans[key] = self._make_plan(np.asarray(numbers), slots)
                if len(plans) > _PLANS_KEPT * max(1, self.node.spec.buckets):
                    del plans[next(iter(plans))]
            plan = plans[key]
        if not self.history.skipped:
            return plan
        around = self.skips.steps_around(step)
        return plan._replace(steps=plan.steps - (number - step)).between(around.start, around.stop)

    def _numbers_planned_with(self, number: int, slots: int) -> Ints:
        steps = self.numbered.range_of(number)
        is_window = self._order.shuffle == "blocks"
        rows = _PLAN_ROWS + _PLAN_ROWS_PER_SOURCE * len(self.node.spec.source_names)
        count = max(1, min(rows, _MOST_PLAN_ROWS) // slots)
        if isinstance(self.numbered, BucketBatches):
            table = self.numbered.table_of(number)
            own = table.first_step + np.flatnonzero(table.bucket == steps.bucket)
            first = int(own.searchsorted(number)) // count * count
            return own if is_window else own[first : first + count]
        if is_window:
            count = WINDOW_STEPS
        elif self.streams.blend(steps.stage).order == "shuffled" or has_shuffled_turns(self.node):
            # Shuffled turns need the rows of all hosts.
            count = max(1, min(count, _MOST_PLAN_ROWS // steps.batch_size))
        first = number - (number - steps.first_step) % count
        return np.arange(first, min(first + count, steps.end_step))

    def global_plan(self, step: int, first_slots: int | None = None) -> Plan:
        """The rows of one global batch.

        Args:
            step: Any step.
            first_slots: If given, only so many of its first rows.
        """
        slots = np.arange(self.batch_size_at(step))[:first_slots]
        if self._order.shuffle != "blocks":
            plan = self._make_plan(np.array([self.skips.number_of(step)]), slots)
            return plan._replace(steps=np.array([step]))
        return self.plan(step, slots).between(step, step + 1)

    def check_sources(self, step: int, rows: Rows) -> None:
        """Raises if a row is of a source that has been removed from the mix.

        Args:
            step: The step, or the first of the steps, that the rows are in.
            rows: Some rows of a plan.
        """
        if len(self.history.stages) > 1 and (rows.keys < 0).any():
            sources = self.streams.blend(self.batching.range_of(step).stage).sources
            raise InputError(
                f"Step {step} drew from source {sources[-1 - rows.keys.min()]!r}, which "
                "has been removed from the mix. To go back to that step, put the source in again, "
                "with a weight of 0."
            )

    def _make_plan(self, steps: Ints, slots: Ints) -> Plan:
        """The plan of the batches with these numbers."""
        first_step = int(steps[0])
        first = self.numbered.range_of(first_step)
        stream: Stream = self.streams.mixture(first.stage)
        start, end, size = first.position_of(first_step), first.end_position, first.batch_size
        if isinstance(self.numbered, BucketBatches):
            stream, table = self.streams.bucket(first.bucket), self.numbered.table_of(first_step)
            rows = stream.node.spec.rows
            start = table.epoch * rows + int(table.first_row[first_step - table.first_step])
            end = (table.epoch + 1) * rows
        first_rows = start + size * np.arange(len(steps))[:, None]
        is_real = first_rows + slots < end
        positions = np.where(is_real, first_rows + slots, first_rows)
        if self._order.shuffle == "blocks":
            # A window is dealt whole, even if a later stage breaks it off.
            window_steps = len(steps) if self.node.spec.buckets else WINDOW_STEPS
            window = range(start, min(start + window_steps * size, end))
            wanted = slots if is_real.all() else np.union1d(slots, [0])
            drawn = self._draw_window(first, stream, window, wanted, positions)
        else:
            keys, passes = stream.draw(positions.ravel(), None)
            drawn = Rows(keys.reshape(positions.shape), passes.reshape(positions.shape))
        return Plan(steps, drawn, is_real, size, stream.node, self._order)

    def _draw_window(
        self, steps: StepRange, stream: Stream, window: range, slots: Ints, positions: Ints
    ) -> Rows:
        """The rows at some positions of a window, all of which are in these slots."""
        if steps.stage:
            if self._broken_windows is None:
                self._broken_windows = BrokenWindows(self.history.stages, self.streams)
            if self._broken_windows.have_dealt_from(steps.stage, window):
                return self._broken_windows.draw(steps.stage, window).take(positions - window.start)
        in_slots, own = Slots.of_some(window, steps.batch_size, slots)
        return stream.draw(in_slots, own).take(in_slots.searchsorted(positions))


def _check_sizes(sizes: BatchSizes, node: Node, settings: Settings) -> None:
    largest = max(sizes.by_step.values())
    drops = not settings.repeat and settings.remainder == "drop"
    if drops and not node.spec.buckets and node.spec.rows < largest:
        raise InputError(
            f"The dataset has {node.spec.rows} rows, fewer than one batch of {largest}, so "
            "dropping the remainder leaves nothing. Use a smaller batch, or a Feed with "
            'remainder="pad".'
        )
    if sizes.is_schedule and (settings.shuffle == "blocks" or node.spec.buckets):
        raise InputError(
            'With buckets or shuffle="blocks" the order depends on the batch size, so that cannot '
            "follow a schedule. Use one size."
        )
