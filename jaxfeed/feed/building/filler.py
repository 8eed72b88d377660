"""Rows that fill up a batch in the place of others, the same on every host."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node, Transform, below_transforms
from jaxfeed.datasets.core.reader import read_batch
from jaxfeed.datasets.core.request import Flags, Stopwatch
from jaxfeed.datasets.core.tracing import excluded_rows
from jaxfeed.datasets.views.mix import drawn_keys
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.errors import InputError, JaxfeedError, RecordError
from jaxfeed.feed.building.plans import Plan, PlanSource, Rows
from jaxfeed.order.permutation import spread_sample

_TRIES_PER_BUCKET = 64


def blank_row(sampler: PlanSource, plan: Plan) -> Batch:
    """A batch of one row of zeros, in the form of another bucket's row under this one's maps."""
    (own,) = plan.node.children
    for other in map(below_transforms, sampler.node.children):
        if other.spec.columns != below_transforms(own).spec.columns:
            continue
        stand_in = plan._replace(node=_transformed_like(own, other))
        keys = spread_sample(other.spec.rows, _TRIES_PER_BUCKET)
        rows = allowed(stand_in, Rows(keys, np.zeros_like(keys)))
        request = stand_in.request(rows, Stopwatch())
        for row in range(len(rows.keys)):
            try:
                blank: Batch = _blanked(read_batch(stand_in.node, request.only(row)))
                return blank
            except JaxfeedError as error:
                if not error.skippable:
                    raise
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


# A large batch is costly to plan whole, and one of its first rows nearly always serves.
_FIRST_SLOTS = 8


def allowed(plan: Plan, rows: Rows) -> Rows:
    """Those of these rows that may enter a batch."""
    rows = rows.take(rows.keys >= 0)
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    return rows if is_excluded is None else rows.take(~is_excluded)


class Replaced(NamedTuple):
    rows: Rows
    is_real: Flags
    # A bucket with only excluded rows has none to stand in for them. It gets blank rows.
    is_blank: bool = False


def replace_excluded(sampler: PlanSource, plan: Plan, rows: Rows, is_real: Flags) -> Replaced:
    """The rows of a plan's steps, and which are real, once none is excluded."""
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    if is_excluded is None:
        return Replaced(rows, is_real)
    rows, width = Rows(rows.keys.copy(), rows.passes.copy()), plan.is_real.shape[1]
    places = np.flatnonzero(is_excluded)
    for number in np.unique(places // width).tolist():
        filler = _filler(sampler, int(plan.steps[number]))
        if len(filler.keys):
            rows.put(places[places // width == number], filler)
        elif plan.node.spec.buckets:
            return Replaced(rows, np.zeros_like(is_real), is_blank=True)
        else:
            raise InputError(
                "Every row of the data is excluded, so there is none to make a batch of."
            )
    return Replaced(rows, is_real & ~is_excluded)


def _filler(sampler: PlanSource, step: int) -> Rows:
    """The global batch's first row that is allowed; failing that, any such row of the data."""
    for first_slots in (_FIRST_SLOTS, None):
        plan = sampler.global_plan(step, first_slots)
        found = allowed(plan, plan.rows.take(plan.is_real))
        if len(found.keys):
            break
    for keys in drawn_keys(plan.node):
        tried = 0
        while not len(found.keys) and tried < len(keys):
            tried = 16 * (tried + 1)
            sample = keys.start + spread_sample(len(keys), tried)
            found = allowed(plan, Rows(sample, np.zeros_like(sample)))
    return found.take(slice(1))
