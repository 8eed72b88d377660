"""Builds one host's batches. It holds no position, so any thread or worker can run any job."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core import batches, functions
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_batch
from jaxfeed.datasets.core.request import AtHand, Flags, Stopwatch
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.feed.building.filler import blank_row, read_row_by_row, replace_excluded
from jaxfeed.feed.building.forms import SampledForm, check_stacks_as_guessed, form_of
from jaxfeed.feed.building.reading_ahead import MOST_ROWS_AHEAD, AheadReader, Warmer
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import Plan, Rows
from jaxfeed.storage.format.codec import row_of
from jaxfeed.support.arrays import let_glibc_reuse_large_blocks
from jaxfeed.support.hashing import Ints
from jaxfeed.support.machine import cores
from jaxfeed.workers.threads import ACTIVITY

_MOST_THREADS = 16
_FEW_SOURCES = 48  # with more, each read is so short that a second thread only waits for the GIL
_REMOTE_THREADS = 4


def sources_read_apart(node: Node) -> int:
    """Each of them has a fixed cost in every job."""
    return 1 if node.joined else len(node.spec.source_names)


def pick_threads(node: Node, workers: int) -> int:
    """The threads for each process. Decoding uses every core.

    Plain reads need the GIL often, and the user's functions run one at a time.
    """
    spec = node.spec
    if spec.needs_one_thread:
        return 1
    if spec.decodes_media or spec.transforms_media:
        useful = _MOST_THREADS
    else:
        useful = 1 if spec.runs_user_code or sources_read_apart(node) > _FEW_SOURCES else 2
    threads = min(cores() // max(1, workers), useful)
    return max(threads, _REMOTE_THREADS if spec.is_remote else 1)


MASK = "_mask"


class BuildOptions(NamedTuple):
    adds_mask: bool
    skips_errors: bool = False
    max_errors: int = 0
    maps_are_thread_safe: bool = False


@dataclass(frozen=True)
class Job:
    """`steps` consecutive steps. Small batches are built several at a time."""

    number: int
    step: int
    steps: int
    slots: Mapping[int, Ints] = field(compare=False)  # by the size of the global batch


class Built(NamedTuple):
    step: int
    batch: Batch
    batch_size: int  # of the global batch
    sources: Ints  # of each row that is not filler, as places in `source_names`
    source_names: tuple[str, ...]
    skipped: list[JaxfeedError]
    is_placed: bool = False


class Result(NamedTuple):
    """The first steps of a job, and the error of the step after them if there was one."""

    built: list[Built]
    error: Exception | None
    seconds: dict[str, float]
    bytes_per_step: int


class Builder:
    def __init__(self, planner: Planner, options: BuildOptions) -> None:
        self.planner, self._options = planner, options
        self._warmer = Warmer(planner) if planner.node.spec.is_remote else None
        self._sampled_forms: dict[Node, SampledForm] = {}
        self._ahead_reader = AheadReader()
        let_glibc_reuse_large_blocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return Builder, (self.planner, self._options)

    def with_planner(self, planner: Planner) -> Builder:
        """A builder for the same data in a run that has changed. It keeps what this one knows."""
        changed = Builder(planner, self._options)
        changed._sampled_forms, changed._ahead_reader = self._sampled_forms, self._ahead_reader
        return changed

    def stop(self) -> None:
        """Ends what it does in the background. It can still be used afterwards."""
        if self._warmer:
            self._warmer.stop()

    def __call__(self, job: Job) -> Result:
        stopwatch = ACTIVITY[job] = Stopwatch()
        built: list[Built] = []
        ahead: dict[int, Built] = {}
        failure, end = None, job.step + job.steps
        # The user's code gets one step at a time, and is not run again after it fails.
        spec = self.planner.node.spec
        goes_by_step = spec.runs_user_code or spec.columns_are_guessed
        most = 1 if goes_by_step else job.steps
        at_hand: AtHand = {}
        at_hand_until = job.step
        try:
            while (step := job.step + len(built)) < end:
                if step in ahead:
                    built.append(ahead.pop(step))
                    continue
                count, slots = min(most, end - step), job.slots[self.planner.batch_size_at(step)]
                if goes_by_step and at_hand_until <= step < end - 1:
                    until = min(end, step + max(1, MOST_ROWS_AHEAD // len(slots)))
                    plan = self.planner.plan(step, slots).between(step, until)
                    at_hand, at_hand_until = self._ahead_reader.read(plan, stopwatch), plan.end_step
                try:
                    some = self.build(step, count, slots, stopwatch, at_hand)
                    ahead |= {each.step: each for each in some}
                except JaxfeedError:
                    if count == 1:
                        raise
                    most = 1  # the steps before the one that fails must still be handed over
        except Exception as error:
            failure = error
        finally:
            del ACTIVITY[job]
        stopwatch.enter("done")
        return Result(built, failure, stopwatch.seconds, _bytes_of(built[0].batch) if built else 0)

    def build(
        self, step: int, most: int, slots: Ints, stopwatch: Stopwatch, at_hand: AtHand | None = None
    ) -> list[Built]:
        """This step, and perhaps others among the `most` steps from it on."""
        if not self.planner.node.spec.runs_user_code:
            return self._build(step, most, slots, stopwatch, at_hand)
        with functions.in_a_feed(self._options.maps_are_thread_safe):
            return self._build(step, most, slots, stopwatch, at_hand)

    def _build(
        self, step: int, most: int, slots: Ints, stopwatch: Stopwatch, at_hand: AtHand | None
    ) -> list[Built]:
        stopwatch.enter("order")
        plan = self.planner.plan(step, slots)
        if self._warmer and plan.order.shuffle == "blocks":
            stopwatch.enter("read")
            self._warmer.around(step, plan, slots)
        # Without exact columns, a batch's form would depend on the steps that are read with it.
        most = most if plan.node.spec.has_exact_columns else 1
        built = self._read_steps(plan.between(step, step + most), stopwatch, at_hand)
        if len(slots) == plan.batch_size:
            return built
        if plan.node.spec.columns is not None and plan.node.spec.columns_are_guessed:
            check_stacks_as_guessed(step, built[0].batch, plan.node.spec.columns)
        if plan.node.spec.columns is None:
            sampled = self._sampled_forms.setdefault(plan.node, SampledForm(plan.node))
            own = form_of(built[0].batch)
            if self._options.adds_mask:
                del own[(MASK,)]
            if not sampled.vouches_for(own):
                (whole,) = self._read_steps(self.planner.global_plan(step), stopwatch)
                sampled.check_global(step, own, form_of(whole.batch))
                return [built[0]._replace(batch=batches.take(whole.batch, slots))]
        return built

    def _read_steps(
        self, plan: Plan, stopwatch: Stopwatch, at_hand: AtHand | None = None
    ) -> list[Built]:
        """Reads several steps as one large batch, and cuts it up."""
        step, (steps, width) = plan.first_step, plan.is_real.shape
        is_real = plan.is_real.flatten()
        rows = Rows(plan.rows.keys.ravel(), plan.rows.passes.ravel())
        self.planner.check_sources(step, rows)
        allowed: Rows | None = rows
        if plan.node.spec.has_excluded_rows:
            allowed, is_real = replace_excluded(self.planner, plan, rows, is_real)
        skipped: list[JaxfeedError] = []
        try:
            if allowed is None:
                batch = batches.take(blank_row(self.planner, plan), np.zeros_like(rows.keys))
            else:
                rows, filler = allowed, None if is_real.all() else ~is_real
                request = plan.request(rows, stopwatch, filler)._replace(at_hand=at_hand)
                batch = read_batch(plan.node, request)
        except JaxfeedError as error:
            if not (self._options.skips_errors and error.skippable) or steps > 1:
                raise
            batch, is_real, skipped = read_row_by_row(
                self.planner, plan, plan.request(rows, stopwatch), is_real, self._options.max_errors
            )
        stopwatch.enter("stack")
        self._mark_filler(plan, batch, is_real)
        sources, built = plan.node.source_of(rows.keys), []
        names = plan.node.spec.source_names
        for number, step in enumerate(plan.steps.tolist()):
            own = slice(number * width, (number + 1) * width)
            part, own_sources = row_of(batch, own), sources[own][is_real[own]]
            built.append(Built(step, part, plan.batch_size, own_sources, names, skipped))
        return built

    def _mark_filler(self, plan: Plan, batch: Batch, is_real: Flags) -> None:
        if self._options.adds_mask:
            if MASK in batch:
                raise InputError(f"The feed adds the field {MASK!r}. Rename yours in a map.")
            batch[MASK] = is_real.copy()
        # `pack` has cleared its own, but a map after it may have made another.
        loss_mask = batch.get("loss_mask")
        if plan.node.spec.is_packed and isinstance(loss_mask, np.ndarray) and not is_real.all():
            batch["loss_mask"] = loss_mask.copy()
            batch["loss_mask"][~is_real] = 0


def _bytes_of(batch: Batch) -> int:
    """Roughly. Python objects count as a kilobyte."""
    total = 0
    for _, values in batches.flatten(batch):
        if isinstance(values, np.ndarray):
            total += values.nbytes
            continue
        for value in values:
            is_text = isinstance(value, str | bytes)
            total += len(value) if is_text else 1024 + getattr(value, "nbytes", 0)
    return total
