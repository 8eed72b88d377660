"""Filler in the place of rows that are excluded or that fail, the same on every host."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch, Placed
from jaxfeed.datasets.core.nodes import Node, Transform, below_transforms
from jaxfeed.datasets.core.reader import read_batch
from jaxfeed.datasets.core.request import Flags, Request, Stopwatch
from jaxfeed.datasets.core.tracing import excluded_rows
from jaxfeed.datasets.views.mix import drawn_keys
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.errors import InputError, JaxfeedError, RecordError
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import Plan, Rows
from jaxfeed.order.permutation import spread_sample

_log = logging.getLogger("jaxfeed")

_TRIES_PER_BUCKET = 64
_MOST_FILLER_TRIES = 10_000
# A large batch is costly to plan whole, and one of its first rows nearly always serves.
_FIRST_SLOTS = 8


def try_read(node: Node, request: Request) -> Batch | JaxfeedError:
    """The batch, or the error of a bad row. Any other error is raised."""
    try:
        return read_batch(node, request)
    except JaxfeedError as error:
        if not error.skippable:
            raise
        return error


def blank_row(planner: Planner, plan: Plan) -> Batch:
    """A batch of one row of zeros, in the form of another bucket's row under this one's maps."""
    (own,) = plan.node.children
    for other in map(below_transforms, planner.node.children):
        if other.spec.columns != below_transforms(own).spec.columns:
            continue
        stand_in = plan._replace(node=_transformed_like(own, other))
        keys = spread_sample(other.spec.rows, _TRIES_PER_BUCKET)
        rows = _allowed(stand_in, Rows(keys, np.zeros_like(keys)))
        request = stand_in.request(rows, Stopwatch())
        for row in range(len(rows.keys)):
            if isinstance(batch := try_read(stand_in.node, request.only(row)), dict):
                return {name: _blanked(values) for name, values in batch.items()}
    raise RecordError(
        f"Every row in the bucket of step {plan.first_step} is excluded or fails, and no other "
        "bucket has rows like them to take a shape from. Leave that bucket out, or seek past it."
    )


def _transformed_like(bucket: Node, rows: Node) -> Node:
    if not isinstance(bucket, Transform):
        return rows
    child = _transformed_like(bucket.children[0], rows)
    if isinstance(bucket, Pad):
        options: dict[str, Any] = {**bucket.options, "truncate": True}
        return Pad(child, **options)
    return bucket.with_children([child])


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _blanked(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_blanked(inner) for inner in value]
    if isinstance(value, np.ndarray):
        return np.zeros_like(value)
    return type(value)() if isinstance(value, str | bytes | int | float | np.number) else None


def _allowed(plan: Plan, rows: Rows) -> Rows:
    """Those of these rows that may enter a batch."""
    rows = rows.take(rows.keys >= 0)
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    return rows if is_excluded is None else rows.take(~is_excluded)


def replace_excluded(
    planner: Planner, plan: Plan, rows: Rows, is_real: Flags
) -> tuple[Rows | None, Flags]:
    """The rows of a plan's steps, and which are real, once none is excluded.

    The rows are None for a bucket with only excluded ones, which has none to stand in for them.
    """
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    if is_excluded is None:
        return rows, is_real
    rows, width = Rows(rows.keys.copy(), rows.passes.copy()), plan.is_real.shape[1]
    places = np.flatnonzero(is_excluded)
    for number in np.unique(places // width).tolist():
        filler = _first_allowed(planner, int(plan.steps[number]))
        if len(filler.keys):
            rows.put(places[places // width == number], filler)
        elif plan.node.spec.buckets:
            return None, np.zeros_like(is_real)
        else:
            raise InputError(
                "Every row of the data is excluded, so there is none to make a batch of."
            )
    return rows, is_real & ~is_excluded


def _first_allowed(planner: Planner, step: int) -> Rows:
    """The global batch's first row that is allowed; failing that, any such row of the data."""
    for first_slots in (_FIRST_SLOTS, None):
        plan = planner.global_plan(step, first_slots)
        found = _allowed(plan, plan.rows.take(plan.is_real))
        if len(found.keys):
            break
    for keys in drawn_keys(plan.node):
        tried = 0
        while not len(found.keys) and tried < len(keys):
            tried = 16 * (tried + 1)
            sample = keys.start + spread_sample(len(keys), tried)
            found = _allowed(plan, Rows(sample, np.zeros_like(sample)))
    return found.take(slice(1))


def read_row_by_row(
    planner: Planner, plan: Plan, request: Request, is_real: Flags, max_errors: int
) -> tuple[Batch, Flags, list[JaxfeedError]]:
    """For a step that has failed as a whole: its batch, its real rows, and the others' errors."""
    outcomes = [
        try_read(plan.node, request.only(row)) if is_real[row] else None
        for row in range(len(is_real))
    ]
    loaded = np.array([isinstance(outcome, dict) for outcome in outcomes])
    filler: Batch = {}
    if not loaded.all():
        filler = _first_loaded(planner, plan.first_step, request.stopwatch, max_errors)
    parts = [
        Placed(outcome if isinstance(outcome, dict) else copy.deepcopy(filler), np.array([row]))
        for row, outcome in enumerate(outcomes)
    ]
    errors = [outcome for outcome in outcomes if isinstance(outcome, JaxfeedError)]
    return batches.merge(parts), loaded, errors


def _first_loaded(planner: Planner, step: int, stopwatch: Stopwatch, max_errors: int) -> Batch:
    """The global batch's first row that loads; failing that, one from a nearby step."""
    tries = 0
    for other in planner.steps_like(step):
        plan = planner.global_plan(other)
        rows = _allowed(plan, plan.rows.take(plan.is_real))
        request = plan.request(rows, stopwatch, np.ones(len(rows.keys), bool))
        for row in range(len(rows.keys)):
            outcome = try_read(plan.node, request.only(row))
            if isinstance(outcome, dict):
                return outcome
            tries += 1
            if tries > max(len(rows.keys), min(max_errors, _MOST_FILLER_TRIES)):
                outcome.add_note(f"None of the {tries} rows in and around step {step} loads.")
                raise outcome
    if plan.node.spec.buckets:
        return blank_row(planner, plan)
    raise RecordError(f"None of the {tries} rows in and around step {step} loads.")


class SkippedRows:
    """Counts and logs the rows that were skipped in batches that were handed over."""

    def __init__(self, max_errors: int) -> None:
        self._max_errors, self.count = max_errors, 0

    def add(self, step: int, errors: Sequence[JaxfeedError]) -> None:
        """It raises instead if there would be more than `max_errors`."""
        if self.count + len(errors) > self._max_errors:
            one_too_many = errors[self._max_errors - self.count]
            error = copy.copy(one_too_many)
            error.args = (
                f"More than max_errors={self._max_errors} rows failed on this host. {one_too_many}",
            )
            raise error from one_too_many.__cause__
        self.count += len(errors)
        for error in errors:
            _log.warning(f"Step {step} skips a row. {error}")
