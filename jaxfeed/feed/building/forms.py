"""Gives every host the same dtypes and shapes where no schema states them.

After a map, a field's form follows from the rows in the batch: integers and floats stack to
floats, and arrays of several shapes stay a list. A host sees only its own rows. So all hosts read
the same small sample once. A host whose rows have the sample's form can trust it, and any other
builds the global batch to find out.
"""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import Order, Request, Stopwatch
from jaxfeed.datasets.core.tracing import excluded_rows
from jaxfeed.datasets.views.mix import drawn_keys
from jaxfeed.errors import InputError
from jaxfeed.feed.building.filler import try_read
from jaxfeed.order.permutation import spread_sample
from jaxfeed.schema.columns import Columns, Path, leaves
from jaxfeed.schema.joining import common_dtype
from jaxfeed.support.locks import ProcessLock

_log = logging.getLogger("jaxfeed")

SAMPLE_ROWS = 16
_ADVICE = (
    "Give the field one dtype and shape in every row, or declare it with schema= of the last map "
    'or of from_source, as in schema={"x": jf.fields.Array("float32", (None, 4)), ...}.'
)


class ArrayForm(NamedTuple):
    shape: tuple[int, ...]  # of a row
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


# For each field, its form as an array, or None if it is a list.
Form = dict[Path, ArrayForm | None]


def form_of(batch: Batch) -> Form:
    return {
        path: None if isinstance(values, list) else ArrayForm(values.shape[1:], values.dtype)
        for path, values in batches.flatten(batch)
    }


class SampledForm:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = ProcessLock()
        self._form: Form | None = None
        self._has_warned = False

    def vouches_for(self, own: Form) -> bool:
        """Whether rows of this form have it in the global batch too."""
        return own == self._sample()

    def check_global(self, step: int, own: Form, whole: Form) -> None:
        """Raises if another host may have trusted the sample, and so got other numbers."""
        for path, sampled in self._sample().items():
            found = whole.get(path)
            if sampled is None:  # a field that is a list for some rows is a list for all of them
                continue
            if not found or found.shape != sampled.shape or not _holds(sampled.dtype, found.dtype):
                raise _other_form(path, step, found, sampled)
        varying = [path for path in own if own[path] != self._sample().get(path)]
        if varying and self._sample() and not self._has_warned:
            self._has_warned = True
            _log.warning(
                f"The dtype or shape of field {'/'.join(varying[0])!r} differs between rows, so "
                f"this host had to read all rows of step {step}, not only its own. {_ADVICE}"
            )

    def _sample(self) -> Form:
        with self._lock.held:
            if self._form is None:
                self._form = self._read_sample()
            return self._form

    def _read_sample(self) -> Form:
        sources = drawn_keys(self._node) or [range(self._node.spec.rows)]
        each = max(1, SAMPLE_ROWS // len(sources))
        keys = np.concatenate([keys.start + spread_sample(len(keys), each) for keys in sources])
        salts = np.zeros(len(keys), np.uint64)
        request = Request(keys, np.zeros_like(keys), Order(), Stopwatch(), draw_salts=salts)
        is_excluded = excluded_rows(self._node, request)
        if is_excluded is not None:
            request = request.take(np.flatnonzero(~is_excluded))
        if len(request.keys) and isinstance(batch := try_read(self._node, request), dict):
            return form_of(batch)
        # A bad row is for the step that holds it to report.
        alone = (try_read(self._node, request.only(row)) for row in range(len(request.keys)))
        sound = np.flatnonzero([isinstance(each, dict) for each in alone])
        if len(sound) and isinstance(batch := try_read(self._node, request.take(sound)), dict):
            return form_of(batch)
        return {}


def check_stacks_as_guessed(step: int, batch: Batch, columns: Columns) -> None:
    """Raises if an odd record has made a list of a field that other hosts get as an array."""
    for path, column in leaves(columns):
        if column.stacks and isinstance(batches.field_at(batch, path), list):
            raise _other_form(path, step, None, column.type)


def _other_form(path: Path, step: int, found: ArrayForm | None, usual: object) -> InputError:
    return InputError(
        f"Field {'/'.join(path)!r} is {found or 'no array'} at step {step}, but {usual} in other "
        f"rows, so hosts would get different arrays. {_ADVICE}"
    )


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    """Whether rows of both dtypes stack to the first."""
    if wide == np.float64 and narrow.kind in "biu":  # as Python's integers among floats do
        return True
    return common_dtype([wide, narrow]) == wide
