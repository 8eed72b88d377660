"""Reads the stored rows of several steps at once, for batches that are made one by one.

The fixed cost of a read is as much as a light map costs for a whole batch. The steps cannot be
mapped as one batch, since a batch's form would then depend on the steps that it is built with.
The same holds for foreign files, whose columns are only guessed.
"""

from __future__ import annotations

import numpy as np

from jaxfeed.building.plans import Plan, Rows
from jaxfeed.datasets import batches
from jaxfeed.datasets.nodes import Node, Selection, Source, Transform
from jaxfeed.datasets.reader import read_values
from jaxfeed.datasets.request import AtHand, Request, Stopwatch
from jaxfeed.errors import JaxfeedError
from jaxfeed.storage.codec import row_of
from jaxfeed.storage.columns import Columns, leaves
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints

# More would save little, and no longer fit the processor's cache.
MOST_ROWS_AHEAD = 4096


class AheadReader:
    def __init__(self) -> None:
        # Such rows need not equal those of a batch that is made of them, so they are not kept.
        self._give_single_rows: set[Node] = set()

    def read(self, plan: Plan, stopwatch: Stopwatch) -> AtHand:
        """What each step of the plan will ask of the plain data below its maps."""
        rows, is_real = Rows(plan.rows.keys.ravel(), plan.rows.passes.ravel()), plan.is_real.ravel()
        at_hand: AtHand = {}
        if len(plan.steps) == 1 or plan.node.spec.has_excluded_rows or (rows.keys < 0).any():
            return at_hand
        request = plan.request(rows, stopwatch, None if is_real.all() else ~is_real)
        try:
            self._read(plan.node, request, plan.steps.repeat(plan.is_real.shape[1]), at_hand)
        except JaxfeedError:
            return {}  # the step that holds the bad row will report it
        return at_hand

    def _read(self, node: Node, request: Request, step_of_row: Ints, at_hand: AtHand) -> None:
        spec = node.spec
        if isinstance(node, Selection) or (isinstance(node, Transform) and spec.runs_user_code):
            for read in node.resolve(request):
                if not read.is_unused:
                    steps = step_of_row if read.rows is None else step_of_row[read.rows]
                    self._read(read.child, read.request, steps, at_hand)
            return
        if spec.runs_user_code or spec.decodes_media or node in self._give_single_rows:
            return
        if spec.columns is None or (spec.columns_are_guessed and not isinstance(node, Source)):
            return
        batch = read_values(node, request)
        if not isinstance(batch, dict):
            self._give_single_rows.add(node)
            return
        if spec.columns_are_guessed and not _fits(batch, spec.columns):
            return
        for _, rows in groups(step_of_row):
            if rows[-1] - rows[0] < len(rows):
                together = slice(rows[0], rows[-1] + 1)
                at_hand[request.take(together).name_for(node)] = row_of(batch, together)
            else:
                at_hand[request.take(rows).name_for(node)] = batches.take(batch, rows)


def _fits(batch: batches.Batch, columns: Columns) -> bool:
    """False if an odd record has made a list of a field, which only its own step may get."""
    stacked = (batches.field_at(batch, path) for path, column in leaves(columns) if column.stacks)
    return all(isinstance(values, np.ndarray) for values in stacked)
