"""Fixed subsets: slices, `select` and `filter`."""

from __future__ import annotations

import functools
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
from jaxfeed.support.hashing import Ints

_ROWS_AT_ONCE = 1 << 16


class Subset(Selection):
    def __init__(
        self,
        child: Node,
        indices: Lookup | range,
        saved_extents: Mapping[str, Extents] | None = None,
        split_mark: str | None = None,
    ) -> None:
        # For a part of a stable split, a hash of what that split drew from.
        self.split_mark = split_mark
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


def select(node: Node, chosen: ArrayLike | range, split_mark: str | None = None) -> Subset:
    length = length_for_subsets(node)
    if isinstance(chosen, range) and all(0 <= end < length for end in (*chosen[:1], *chosen[-1:])):
        return Subset(node, chosen)
    indices = _checked_indices(chosen, length)
    # Evenly spaced indices get the form of a slice, and with it the same fingerprint.
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step and (np.diff(indices) == step).all():
        first = int(indices[0]) if len(indices) else 0
        return Subset(node, range(first, first + step * len(indices), step), None, split_mark)
    return Subset(node, indices, None, split_mark)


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


def filter_rows(node: Node, fn: object, workers: int) -> Subset:
    length_for_subsets(node)
    # Exclusions must change neither the rows nor the fingerprint.
    return select(node, passing_rows(exclusions.without_exclusions(node), fn, workers))
