"""Filler for a bucket in which no row can be read, as when its one outlier is excluded."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed.building.filler import allowed
from jaxfeed.building.plans import Plan, PlanSource, Rows
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.nodes import Node, Transform, below_transforms
from jaxfeed.datasets.reader import read_batch
from jaxfeed.datasets.request import Stopwatch
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.errors import JaxfeedError, RecordError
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
