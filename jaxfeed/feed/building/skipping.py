"""`on_error="skip"`: rows that fail become filler, the same on every host."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch, Placed
from jaxfeed.datasets.core.reader import read_batch
from jaxfeed.datasets.core.request import Flags, Request, Stopwatch
from jaxfeed.errors import JaxfeedError, RecordError
from jaxfeed.feed.building.filler import allowed, blank_row
from jaxfeed.feed.building.plans import Plan, PlanSource, Rows

_log = logging.getLogger("jaxfeed")

_MOST_FILLER_TRIES = 10_000


class Salvaged(NamedTuple):
    batch: Batch
    is_real: Flags
    errors: list[JaxfeedError]


class Salvager:
    """Reads a step a row at a time, after reading it whole has failed."""

    def __init__(self, sampler: PlanSource, max_errors: int) -> None:
        self._sampler, self._max_errors = sampler, max_errors

    def read(self, step: int, plan: Plan, rows: Rows, is_real: Flags, watch: Stopwatch) -> Salvaged:
        request = plan.request(rows, watch)
        outcomes = [
            _try(plan, request.only(row)) if is_real[row] else None for row in range(len(is_real))
        ]
        loaded = np.array([isinstance(outcome, dict) for outcome in outcomes])
        filler = {} if loaded.all() else self._filler(step, watch)
        parts = [
            Placed(outcome if isinstance(outcome, dict) else copy.deepcopy(filler), np.array([row]))
            for row, outcome in enumerate(outcomes)
        ]
        errors = [outcome for outcome in outcomes if isinstance(outcome, JaxfeedError)]
        return Salvaged(batches.merge(parts), loaded, errors)

    def _filler(self, step: int, stopwatch: Stopwatch) -> Batch:
        """The global batch's first row that loads; failing that, one from a nearby step."""
        tries = 0
        for other in self._sampler.steps_like(step):
            plan = self._sampler.global_plan(other)
            rows = allowed(plan, plan.rows.take(plan.is_real))
            request = plan.request(rows, stopwatch, np.ones(len(rows.keys), bool))
            for row in range(len(rows.keys)):
                outcome = _try(plan, request.only(row))
                if isinstance(outcome, dict):
                    return outcome
                tries += 1
                if tries > max(len(rows.keys), min(self._max_errors, _MOST_FILLER_TRIES)):
                    outcome.add_note(f"None of the {tries} rows in and around step {step} loads.")
                    raise outcome
        if plan.node.spec.buckets:
            return blank_row(self._sampler, plan)
        raise RecordError(f"None of the {tries} rows in and around step {step} loads.")


def _try(plan: Plan, request: Request) -> Batch | JaxfeedError:
    try:
        return read_batch(plan.node, request)
    except JaxfeedError as error:
        if not error.skippable:
            raise
        return error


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
