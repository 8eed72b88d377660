"""Runs the user's function on a batch at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed.datasets import batches, tracing
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.declared import fit_row
from jaxfeed.datasets.nodes import Node, Part, Transform
from jaxfeed.datasets.reader import read_batch
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.spec import Spec
from jaxfeed.datasets.views.map import UserFunction
from jaxfeed.errors import InputError, RecordError, is_accident


class BatchMap(Transform):
    def __init__(self, child: Node, function: UserFunction) -> None:
        self._function = function
        super().__init__(child)

    @property
    def function(self) -> UserFunction:
        return self._function

    def make_spec(self) -> Spec:
        return self._function.spec_after(self.children[0].spec)

    def assemble(self, request: Request, parts: Sequence[Part]) -> Batch:
        batch, count, stage = parts[0].batch(), len(request.keys), self._function.stage
        request.stopwatch.enter(stage)
        try:
            return self._apply(batch, count)
        except Exception as error:
            if count == 1:
                raise tracing.failure(self, request, 0, stage, error) from error
            if not is_accident(error):
                for row in range(count):  # raises for the row that is to blame, if one is
                    read_batch(self, request.only(row))
            failure = RecordError(
                f"{stage} failed on a batch of {count} rows: {type(error).__name__}: {error}"
            )
            failure.source, failure.skippable = request.order.source, not is_accident(error)
            raise failure from error

    def _apply(self, batch: Batch, count: int) -> Batch:
        result, columns = _as_batch(self._function.call(batch), count), self._function.columns
        if columns is None:
            return result
        rows = [fit_row(row, columns) for row in batches.each(result, count)]
        return batches.collate(rows, columns)


def _as_batch(result: Any, count: int) -> Batch:
    if not isinstance(result, Mapping):
        raise InputError(f"it returned {type(result).__name__} instead of a dict.")
    batch: Batch = {}
    for name, values in result.items():
        if isinstance(values, Mapping):
            batch[name] = _as_batch(values, count)
            continue
        batch[name] = list(values) if isinstance(values, list | tuple) else np.asarray(values)
        is_scalar = isinstance(batch[name], np.ndarray) and batch[name].ndim == 0
        if is_scalar or len(batch[name]) != count:
            raise InputError(
                f"it was given {count} rows, but field {name!r} of its result has another "
                "number. A batched map returns one value per row in every field."
            )
    return batch
