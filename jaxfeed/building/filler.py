"""Rows of excluded records become filler, the same on every host."""

from __future__ import annotations

import numpy as np

from jaxfeed.building.plans import Plan, PlanSource, Rows
from jaxfeed.datasets.exclusions import excluded_rows
from jaxfeed.datasets.request import Flags, Stopwatch
from jaxfeed.datasets.views.mix import drawn_keys
from jaxfeed.errors import InputError
from jaxfeed.order.permutation import spread_sample


def allowed(plan: Plan, rows: Rows) -> Rows:
    """Those of these rows that may enter a batch."""
    rows = rows.take(rows.keys >= 0)
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    return rows if is_excluded is None else rows.take(~is_excluded)


def replace_excluded(
    sampler: PlanSource, plan: Plan, step: int, rows: Rows, is_real: Flags
) -> tuple[Rows, Flags]:
    """The rows of the steps from `step` on, and which are real, once none is excluded."""
    is_excluded = excluded_rows(plan.node, plan.request(rows, Stopwatch()))
    if is_excluded is None:
        return rows, is_real
    rows, width = Rows(rows.keys.copy(), rows.passes.copy()), plan.is_real.shape[1]
    places = np.flatnonzero(is_excluded)
    for number in np.unique(places // width).tolist():
        rows.put(places[places // width == number], _filler(sampler.global_plan(step + number)))
    return rows, is_real & ~is_excluded


def _filler(plan: Plan) -> Rows:
    """The global batch's first row that is allowed; failing that, any such row of the data."""
    found = allowed(plan, plan.rows.take(plan.is_real))
    for keys in drawn_keys(plan.node):
        tried = 0
        while not len(found.keys) and tried < len(keys):
            tried = 16 * (tried + 1)
            sample = keys.start + spread_sample(len(keys), tried)
            found = allowed(plan, Rows(sample, np.zeros_like(sample)))
    if not len(found.keys):
        raise InputError("Every row of the data is excluded, so there is none to make a batch of.")
    return found.take(slice(1))
