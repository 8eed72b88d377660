"""Several datasets, one after the other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from jaxfeed.datasets import scanning
from jaxfeed.datasets.nodes import Node, Read, Selection
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.spec import Spec, spec_over
from jaxfeed.datasets.views.shared_draws import SharedDraws
from jaxfeed.order.extents import Extents, JoinedExtents
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints


class Concat(Selection):
    def __init__(self, parts: Sequence[Node]) -> None:
        self._lengths = [part.spec.length for part in parts]
        self._first_rows = bounds_of(self._lengths)
        super().__init__(*parts)

    def make_spec(self) -> Spec:
        spec = spec_over([child.spec for child in self.children], sum(self._lengths))
        return spec.replace(version=None)

    def identity(self) -> Sequence[Any]:
        return ("concat",)

    @property
    def summary(self) -> str:
        return f"a concat of {checks.listing(self._lengths)} rows"

    def resolve(self, request: Request) -> Sequence[Read]:
        reads = []
        for number, rows in groups(bucket(self._first_rows, request.keys)):
            indices = request.keys[rows] - self._first_rows[number]
            will_draw = request.draw_salts is not None and self.children[number].spec.random_maps
            used_before = self._shared_draws.are_taken(number, indices) if will_draw else False
            reads.append(self.read_of(number, request, indices, rows, used_before))
        return reads

    def extents(self, field: str) -> Extents:
        parts = [scanning.extents(child, field) for child in self.children]
        return JoinedExtents(parts, self._lengths)

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        return indices + int(self._first_rows[number])

    @functools.cached_property
    def _shared_draws(self) -> SharedDraws:
        return SharedDraws(self.children)
