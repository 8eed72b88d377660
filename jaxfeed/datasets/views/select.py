"""Fixed subsets: slices, `select`, `filter` and `split`."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets import exclusions
from jaxfeed.datasets.filtering import passing_rows
from jaxfeed.datasets.nodes import Node, Read, Selection
from jaxfeed.datasets.request import Flags, Request
from jaxfeed.datasets.spec import Spec, spec_over
from jaxfeed.errors import InputError
from jaxfeed.order.extents import Extents, SlicedExtents
from jaxfeed.order.packing import Lookup
from jaxfeed.order.permutation import permute
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, key

_ROWS_AT_ONCE = 1 << 16


class Subset(Selection):
    def __init__(
        self,
        child: Node,
        indices: Lookup | range,
        saved_extents: Mapping[str, Extents] | None = None,
    ) -> None:
        self.indices, self.saved_extents = indices, saved_extents or {}
        super().__init__(child)

    def make_spec(self) -> Spec:
        return spec_over([self.children[0].spec], len(self.indices))

    def identity(self) -> Sequence[Any]:
        if isinstance(self.indices, range):
            return "subset", [*self.indices[:2], len(self.indices)]
        return "subset", self.indices

    def hashed_parts(self, children: list[str]) -> Sequence[Any]:
        kind, indices = self.identity()
        return kind, children[0], indices

    @property
    def summary(self) -> str:
        return f"a subset of {self.children[0].spec.rows} rows"

    def indices_of(self, keys: Ints) -> Ints:
        """The child's index of each of these rows."""
        if isinstance(self.indices, range):
            return self.indices.start + keys * self.indices.step
        return self.indices[keys]

    def resolve(self, request: Request) -> Sequence[Read]:
        will_draw = request.draw_salts is not None and self.spec.random_maps > 0
        may_repeat = will_draw and not isinstance(self.indices, range)
        used_before = self._is_repeat[request.keys] if may_repeat else False
        return [self.read_of(0, request, self.indices_of(request.keys), used_before=used_before)]

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        chosen = self.indices
        if isinstance(chosen, range):
            return np.array([chosen.index(i) for i in indices.tolist() if i in chosen], np.int64)
        found = [np.empty(0, np.int64)]
        for start in range(0, len(chosen), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(chosen)))
            found.append(rows[np.isin(chosen[rows], indices)])
        return np.concatenate(found)

    def extents(self, field: str) -> Extents | None:
        chosen = self.indices
        if isinstance(chosen, range) and chosen and abs(chosen.step) == 1:
            of_child = self.children[0].extents(field)
            return of_child and SlicedExtents(of_child, chosen)
        return self.saved_extents.get(field)

    @functools.cached_property
    def _is_repeat(self) -> Flags:
        """Whether an earlier row has the same index."""
        indices = self.indices_of(np.arange(len(self.indices)))
        is_repeat = np.ones(len(indices), bool)
        is_repeat[np.unique(indices, return_index=True)[1]] = False
        return is_repeat


def length_for_subsets(node: Node) -> int:
    node.spec.check_has_no_buckets()
    if node.spec.regroups_rows and not node.spec.is_endless:
        raise InputError(
            'The rows of a "whole" pack, or of one whose unit is no multiple of its length, hold '
            "other documents in every shuffled epoch, so subsets of them would leak into each "
            "other. Select or split the documents, then pack each."
        )
    return node.spec.length


def select(node: Node, chosen: ArrayLike | range) -> Subset:
    length = length_for_subsets(node)
    if isinstance(chosen, range) and all(0 <= end < length for end in (*chosen[:1], *chosen[-1:])):
        return Subset(node, chosen)
    indices = _checked_indices(chosen, length)
    # Evenly spaced indices get the form of a slice, and with it the same fingerprint.
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step and (np.diff(indices) == step).all():
        first = int(indices[0]) if len(indices) else 0
        return Subset(node, range(first, first + step * len(indices), step))
    return Subset(node, indices)


def _checked_indices(chosen: ArrayLike | range, length: int) -> Ints:
    """Indices from 0 up, in a new array that the caller cannot change."""
    mistake = InputError("select takes a list or 1-D array of integers, or a boolean mask.")
    try:
        indices = np.asarray(chosen)
    except (ValueError, OverflowError):
        raise mistake from None
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise mistake
    if indices.dtype == bool:
        if len(indices) != length:
            raise InputError(f"The mask has {len(indices)} values, but there are {length} rows.")
        return np.flatnonzero(indices)
    outside = indices[(indices >= length) | (indices < -length)]
    if len(outside):
        raise InputError(f"select names row {outside[0]}, but there are only {length} rows.")
    return indices.astype(np.int64) % max(1, length)


def filter_rows(node: Node, fn: object) -> Subset:
    length_for_subsets(node)
    # Exclusions must change neither the rows nor the fingerprint.
    return select(node, passing_rows(exclusions.without_exclusions(node), fn))


def split(node: Node, fractions: Mapping[str, float], seed: int) -> dict[str, Subset]:
    length = length_for_subsets(node)
    if not (
        isinstance(fractions, Mapping)
        and all(isinstance(name, str) for name in fractions)
        and all(isinstance(share, numbers.Real) and share >= 0 for share in fractions.values())
        and math.isclose(sum(fractions.values()), 1, abs_tol=1e-6)
    ):
        raise InputError(
            'split takes fractions that add up to 1, such as {"train": 0.9, "val": 0.1}, '
            f"not {fractions!r}."
        )
    split_key = key("split", checks.integer("seed", seed, 0, 2**64 - 1))
    names = sorted(fractions)
    ends = [round(length * share) for share in np.cumsum([fractions[n] for n in names[:-1]])]
    part_of_row = np.empty(length, np.int32)
    for start in range(0, length, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, length))
        part_of_row[rows] = np.searchsorted(ends, permute(rows, length, split_key), side="right")
    return {name: select(node, part_of_row == names.index(name)) for name in fractions}
