"""Rows that are drawn by weight, each as nearly as often as its weight says."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.nodes import Node, Read, Selection
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.datasets.views.select import length_for_subsets
from jaxfeed.errors import InputError
from jaxfeed.order.permutation import permute
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints, key, subkeys

_SCATTER = key("sample")
_DRAW = 1 << 24  # the length of line that one draw stands for
_GROUP = 16


class Sample(Selection):
    """The child's rows lie on a line, each as long as its weight, and draws are evenly spaced.

    So a row is hit `floor` or `ceil` of its share. The rows lie in a fixed random order. Each pass
    shifts the draws, and reorders the rows within small groups, which takes no pass over all.
    """

    def __init__(self, child: Node, weights: ArrayLike | str, rows: int | None) -> None:
        self._count = length_for_subsets(child)
        self._rows = self._count if rows is None else checks.integer("rows", rows, 1, 2**38)
        given = scanning.column(child, weights) if isinstance(weights, str) else weights
        shares = _checked_shares(given, self._count)
        on_line = shares[permute(np.arange(self._count), self._count, _SCATTER)]
        lengths = np.append(_lengths(on_line, self._rows), np.zeros(-self._count % _GROUP, int))
        self._lengths = lengths.reshape(-1, _GROUP)
        self._bounds = bounds_of(self._lengths.sum(axis=1))
        self.summary = f"a sample of {self._rows} rows by weight from {self._count}"
        super().__init__(child)

    def make_spec(self) -> Spec:
        return spec_over([self.child.spec], self._rows).replace(regroups_rows=True)

    def identity(self) -> Sequence[Any]:
        return "sample", self._lengths.ravel()

    def resolve(self, request: Request) -> Sequence[Read]:
        keys = np.full(len(request.keys), _SCATTER)
        if request.order.shuffle:
            keys = request.order.hash_keys("sample", request.passes)
        points = request.keys * _DRAW + (keys % np.uint64(_DRAW)).astype(np.int64)
        group, every = bucket(self._bounds, points), np.arange(len(points))
        members = group[:, None] * _GROUP + np.arange(_GROUP)
        order = subkeys(keys[:, None], members).argsort(axis=1, kind="stable")
        ends = self._lengths[group[:, None], order].cumsum(axis=1)
        member = order[every, (ends <= (points - self._bounds[group])[:, None]).sum(axis=1)]
        indices = permute(group * _GROUP + member, self._count, _SCATTER)
        return [self.read_of(0, request, indices)]


def _checked_shares(given: Any, count: int) -> Any:
    weights = np.asarray(given)
    if weights.shape != (count,) or weights.dtype.kind not in "biuf":
        raise InputError(
            f"sample needs a number for each of the {count:,} rows, but the weights are "
            f"{weights.dtype} of shape {weights.shape}."
        )
    weights = weights.astype(np.float64)
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InputError(
            f"Weights must be finite and from 0 up, but row {bad[0]} has {weights[bad[0]]}."
        )
    if not weights.any():
        raise InputError("All weights are 0, so there is no row to draw.")
    weights /= weights.max()
    return weights / math.fsum(weights)  # unlike NumPy's sum, the same on every machine


def _lengths(shares: Any, rows: int) -> Ints:
    """Integers that add up to `rows` draws. A share of a whole number of draws is exact."""
    expected = shares * rows
    whole = np.floor(expected * (1 + 1e-12))
    rest = np.cumsum(np.where(expected - whole > 1e-12 * expected, expected - whole, 0))
    left = (rows - int(whole.sum())) * _DRAW
    ends = np.round(rest / rest[-1] * left) if rest[-1] else rest
    return np.asarray(whole.astype(np.int64) * _DRAW + np.diff(ends.astype(np.int64), prepend=0))
