"""Several datasets, one after the other."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Read, Selection, below_transforms, join
from jaxfeed.datasets.core.request import Flags, Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.datasets.views.map import RandomMap
from jaxfeed.order.extents import Extents, JoinedExtents
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints


class _Seeding(NamedTuple):
    """What a random map's seeds depend on, besides the key."""

    source: str
    number: int


class _Listed(NamedTuple):
    """Keys in ascending order, each with the first part that draws with it."""

    keys: Ints
    parts: Ints


class SharedDraws:
    def __init__(self, parts: Sequence[Node]) -> None:
        self._parts = parts
        # A part whose random maps are outermost draws with all keys below its length, so that
        # length is all there is to note. Of any other part, the keys are listed.
        self._taken_below: list[dict[_Seeding, int]] = [{}]
        listed = collections.defaultdict(list)
        for number, part in enumerate(parts[:-1]):
            taken_below = dict(self._taken_below[-1])
            if not below_transforms(part).spec.random_maps:
                for seeding in (_Seeding("", n) for n in range(part.spec.random_maps)):
                    taken_below[seeding] = max(taken_below.get(seeding, 0), part.spec.rows)
            else:
                for indices in scanning.index_pieces(part.spec.rows):
                    for seeding, _, keys in _draws(part, indices):
                        listed[seeding].append(_Listed(keys, np.full_like(keys, number)))
            self._taken_below.append(taken_below)
        self._listed = {seeding: _first_uses(pieces) for seeding, pieces in listed.items()}

    def are_taken(self, part: int, indices: Ints) -> Flags:
        """Whether each of these rows of a part would draw as a row of an earlier part does."""
        taken = np.zeros(len(indices), bool)
        for seeding, rows, keys in _draws(self._parts[part], indices):
            is_taken = keys < self._taken_below[part].get(seeding, 0)
            if listed := self._listed.get(seeding):
                places = np.minimum(listed.keys.searchsorted(keys), len(listed.keys) - 1)
                is_taken |= (listed.keys[places] == keys) & (listed.parts[places] < part)
            taken[rows[is_taken]] = True
        return taken


def _draws(node: Node, indices: Ints) -> Iterator[tuple[_Seeding, Ints, Ints]]:
    """For each random map that these rows go through: its seeding, which rows, and their keys."""
    for visit in tracing.walk(node, scanning.request_for(node, indices)):
        if isinstance(visit.node, RandomMap):
            seeding = _Seeding(visit.request.order.seeded_as, visit.node.number)
            is_own = visit.rows != NO_ROW
            yield seeding, visit.rows[is_own], visit.request.keys[is_own]


def _first_uses(pieces: list[_Listed]) -> _Listed:
    keys, first = np.unique(np.concatenate([piece.keys for piece in pieces]), return_index=True)
    return _Listed(keys, np.concatenate([piece.parts for piece in pieces])[first])


class Concat(Selection):
    def __init__(self, parts: Sequence[Node]) -> None:
        self._lengths = [part.spec.length for part in parts]
        self._first_rows = bounds_of(self._lengths)
        self.summary = f"a concat of {checks.listing(self._lengths)} rows"
        super().__init__(*parts)

    def make_spec(self) -> Spec:
        spec = spec_over([child.spec for child in self.children], sum(self._lengths))
        self.joined = join(self.children)
        return spec.replace(version=None)

    def identity(self) -> Sequence[Any]:
        return ("concat",)

    def resolve(self, request: Request) -> Sequence[Read]:
        reads = []
        for number, rows in groups(bucket(self._first_rows, request.keys)):
            indices = request.keys[rows] - self._first_rows[number]
            will_draw = request.draw_salts is not None and self.children[number].spec.random_maps
            used_before = self._shared_draws.are_taken(number, indices) if will_draw else False
            reads.append(self.read_of(number, request, indices, rows, used_before))
        return reads

    def extents(self, field: str) -> Extents:
        if self.joined and (found := self.joined.extents(field)):
            return found
        parts = [scanning.extents(child, field) for child in self.children]
        return JoinedExtents(parts, self._lengths)

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        return indices + int(self._first_rows[number])

    @functools.cached_property
    def _shared_draws(self) -> SharedDraws:
        return SharedDraws(self.children)
