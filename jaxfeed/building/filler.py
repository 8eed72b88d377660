"""Rows of excluded records become filler, the same on every host."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from jaxfeed.building.plans import Plan, PlanSource, Rows
from jaxfeed.datasets.exclusions import excluded_rows
from jaxfeed.datasets.request import Flags, Stopwatch
from jaxfeed.datasets.views.mix import drawn_keys
from jaxfeed.errors import InputError
from jaxfeed.order.permutation import spread_sample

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
