"""Several rounds over a dataset, of which the last may be a part of it."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.nodes import Node, Read, Selection
from jaxfeed.datasets.core.request import Order, Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.datasets.views.select import Subset
from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION
from jaxfeed.order.dealing import Slots, deal
from jaxfeed.order.extents import Extents, JoinedExtents, ListedExtents, RepeatedExtents
from jaxfeed.order.permutation import permute
from jaxfeed.order.shuffles import shuffled
from jaxfeed.support.hashing import Ints, key

_CHOICE = key("repeat")


class Repeat(Selection):
    """In a whole round a row's key is the child's, after those of the earlier rounds."""

    def __init__(self, child: Node, times: float | Fraction) -> None:
        self._round_rows = child.spec.length
        is_number = isinstance(times, numbers.Real) and not isinstance(times, bool)
        if not is_number or not 0 <= times * max(1, self._round_rows) <= MAX_POSITION:
            raise InputError(
                f"repeat takes a finite number from 0 up, not {times!r}. To go on for ever, pass "
                "repeat=True to the feed."
            )
        self.times = exact = Fraction(str(times))  # the decimal that it prints as
        self._whole_rounds = math.floor(exact)
        self._extra_rows = round((exact - self._whole_rounds) * self._round_rows)
        self._rounds = self._whole_rounds + (self._extra_rows > 0)
        rounds = f"{self._whole_rounds} rounds of {self._round_rows} rows"
        self.summary = f"{rounds} and {self._extra_rows} more"
        super().__init__(child)

    def make_spec(self) -> Spec:
        child = self.child.spec
        spec = spec_over([child], self._whole_rounds * self._round_rows + self._extra_rows)
        return spec.replace(source_names=child.source_names, has_own_order=child.has_own_order)

    def identity(self) -> Sequence[Any]:
        return "repeat", self._whole_rounds, self._extra_rows

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        rounds, places = np.divmod(positions, max(1, self._round_rows))
        passes, keys = passes * self._rounds + rounds, np.empty_like(positions)
        is_whole = rounds < self._whole_rounds
        slots = slots and slots.in_rounds(self._round_rows, self._rounds)
        keys[is_whole] = self.child.keys_at(
            places[is_whole], passes[is_whole], order, slots and slots.take(is_whole)
        )
        if not is_whole.all():
            places, passes = places[~is_whole], passes[~is_whole]
            places = deal(places, passes, slots and slots.take(~is_whole))
            hash_keys = order.hash_keys("order", passes)
            keys[~is_whole] = shuffled(order.shuffle, places, self._extra_rows, hash_keys)
        return np.asarray(rounds * self._round_rows + keys)

    def resolve(self, request: Request) -> Sequence[Read]:
        # To the child each round is a pass of its own, with its own draws and its own grouping.
        passes = request.passes * self._rounds + request.keys // max(1, self._round_rows)
        own = request._replace(keys=self._child_keys(request.keys), passes=passes)
        child, is_extra = self.child, request.keys >= self._whole_rounds * self._round_rows
        if not child.spec.regroups_rows or not is_extra.any():
            return [Read(child, own)]
        # The extra rows keep their unshuffled grouping, so that they always hold the same tokens.
        unshuffled = own._replace(order=own.order._replace(shuffle=False))
        parts = (own, np.flatnonzero(~is_extra)), (unshuffled, np.flatnonzero(is_extra))
        return [Read(child, each.take(rows), rows) for each, rows in parts if len(rows)]

    def extents(self, field: str) -> Extents:
        one_round = scanning.extents(self.child, field)
        whole = RepeatedExtents(one_round, self._round_rows, self._whole_rounds)
        if not self._extra_rows:
            return whole
        first = self._whole_rounds * self._round_rows
        extra = ListedExtents(scanning.lengths(Subset(self, range(first, self.spec.rows)), field))
        return JoinedExtents([whole, extra], [first, self._extra_rows])

    def source_of(self, keys: Ints) -> Ints:
        return self.child.source_of(self._child_keys(keys))

    def _child_keys(self, keys: Ints) -> Ints:
        rounds, child_keys = np.divmod(keys, max(1, self._round_rows))
        is_extra = rounds == self._whole_rounds
        if is_extra.any():
            child_keys[is_extra] = permute(child_keys[is_extra], self._round_rows, _CHOICE)
        return np.asarray(child_keys)
