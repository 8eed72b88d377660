"""Streams: the endless order of rows, with random access by position."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import PASSES_PER_CHANGE, Order
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.packing.layouts import JoinedLayout
from jaxfeed.feed.building.plans import Rows
from jaxfeed.feed.sampling.shapes import joined_pack, shape_of, with_pack
from jaxfeed.feed.sampling.stages import Blend
from jaxfeed.feed.sampling.state import Shape
from jaxfeed.order.blend import MAX_POSITION, Even, Scheduled
from jaxfeed.order.dealing import Slots, by_source, deal
from jaxfeed.order.shuffles import shuffled
from jaxfeed.order.stretches import Pools, StretchRows, TokenRanges
from jaxfeed.support.hashing import Ints, subkeys


class RestOfPass:
    """What a pass still had to give at a change, with all that was appended spread among it."""

    def __init__(self, pools: Pools, length: int, shuffle: bool | str) -> None:
        self.stretches = StretchRows(pools, length, shuffle)
        self.rows, self.turns = int(self.stretches.rows.sum()), Even(self.stretches.rows.tolist())

    def ranges(self, rows: Ints) -> TokenRanges:
        return self.stretches.ranges(*self.turns.draw(rows))

    def after(self, rows: int) -> Pools:
        return self.stretches.after(self.turns.counts(rows))


@dataclasses.dataclass(frozen=True)
class Passes:
    """A source's rows from position `start` on, for as long as it has this shape.

    They are the `rest` of the pass under way, and then whole passes from `next_pass` on.
    """

    source: Node  # as it is now
    order: Order
    shape: Shape
    start: int = 0
    rest: RestOfPass | None = None
    next_pass: int = 0
    changes: int = 0

    @property
    def pass_rows(self) -> int:
        return -(-self.shape.size // self.shape.length)

    @property
    def first_whole(self) -> int:
        """The position at which pass `next_pass` starts."""
        return self.start + (self.rest.rows if self.rest else 0)

    @functools.cached_property
    def node(self) -> Node:
        """The dataset that the keys are of."""
        found = joined_pack(self.source)
        if found is None or (self.rest is None and self.shape == shape_of(self.source)):
            return self.source
        pack, layout = found
        options = dataclasses.replace(pack.options, length=self.shape.length, unit=self.shape.unit)
        more_rows, more_ranges = (self.rest.rows, self.rest.ranges) if self.rest else (0, None)
        then = JoinedLayout(layout.extents, self.shape.size, options, more_rows, more_ranges)
        return with_pack(self.source, pack.with_layout(options, then))

    def draw(self, positions: Ints, slots: Slots | None) -> Rows:
        if self.rest is None:
            return self._draw_whole(positions, slots)
        rows, is_rest = Rows.empty(len(positions)), positions < self.first_whole
        for where, draw in ((is_rest, self._draw_rest), (~is_rest, self._draw_whole)):
            if where.any():
                rows.put(where, draw(positions[where], slots and slots.take(where)))
        return rows

    def _draw_whole(self, positions: Ints, slots: Slots | None) -> Rows:
        passes, places = np.divmod(positions - self.first_whole, self.pass_rows)
        passes += self.next_pass
        if slots:
            slots = slots.within(self.first_whole, MAX_POSITION)
            slots = slots.in_rounds(self.pass_rows, first_pass=self.next_pass)
        if self.node is not self.source or self.pass_rows == self.source.spec.rows:
            return Rows(self.node.keys_at(places, passes, self.order, slots), passes)
        # A stored dataset before an append, whose records are the first of today's.
        places, hash_keys = (
            deal(places, passes, slots),
            self.order.hash_keys("order", passes),
        )
        return Rows(shuffled(self.order.shuffle, places, self.pass_rows, hash_keys), passes)

    def _draw_rest(self, positions: Ints, slots: Slots | None) -> Rows:
        assert self.rest is not None
        passes = np.full_like(positions, self.next_pass - 1)
        slots = slots and slots.within(self.start, self.first_whole)
        places = deal(positions - self.start, np.zeros_like(passes), slots)
        if self.node is self.source:
            return Rows(self.rest.ranges(places).begin, passes)
        return Rows(self.pass_rows + places, passes + self.changes * PASSES_PER_CHANGE)

    def under_way(self, position: int) -> tuple[int, Pools | None]:
        """The pass that this position is in, and what is left of it if it has begun."""
        if position < self.first_whole:
            assert self.rest is not None
            return self.next_pass - 1, self.rest.after(position - self.start)
        passes, place = divmod(position - self.first_whole, max(1, self.pass_rows))
        number = self.next_pass + passes
        if not place:
            return number, None
        whole = self.whole_passes(np.array([number]))
        return number, whole.after(np.array([place]))

    def whole_passes(self, passes: Ints) -> StretchRows:
        """The rows of these passes, as a pool for each."""
        shuffle, hash_keys = self.order.shuffle, self.order.hash_keys("order", passes)
        pools = Pools.unread(range(self.shape.size), self.shape.unit, shuffle, hash_keys)
        return StretchRows(pools, self.shape.length, shuffle)

    def passes_at(self, position: int) -> float:
        number, left = self.under_way(position)
        if left is None:
            return float(number)
        return number + 1 - int((left.tokens - left.given).sum()) / self.shape.size

    def changed(self, position: int, shape: Shape) -> Passes:
        """The stream after the source has taken another shape at this position."""
        if shape == self.shape:
            return self
        number, left = self.under_way(position)
        if left is None:
            return Passes(self.source, self.order, shape, position, None, number, self.changes + 1)
        if shape.size > self.shape.size:
            appended = range(self.shape.size, shape.size)
            of_pass = self.order.hash_keys("appended", np.array([number]))
            hash_keys = subkeys(of_pass, np.array([appended.start]))
            left = left.joined(Pools.unread(appended, shape.unit, self.order.shuffle, hash_keys))
        rest = RestOfPass(left, shape.length, self.order.shuffle)
        return Passes(self.source, self.order, shape, position, rest, number + 1, self.changes + 1)


class Stream(Protocol):
    @property
    def node(self) -> Node:
        """The dataset that the keys are of."""

    def draw(self, positions: Ints, slots: Slots | None) -> Rows:
        """The rows at these positions.

        Under "blocks", which row a position gets depends on the others in its window. The
        positions are then of one window, and `slots` describes it.
        """


class MixSource(NamedTuple):
    """A source of a mix, whose keys start at `first_key` among those of the mix."""

    name: str
    stream: Stream | None  # None if it has been removed from the mix since
    first_key: int = 0


class Mixture(NamedTuple):
    """Sources that take turns by weight."""

    node: Node
    sources: Sequence[MixSource]
    turns: Scheduled  # for a position: which source gives the row, and its position in that source

    def draw(self, positions: Ints, slots: Slots | None) -> Rows:
        if not self.sources[0].name:  # data that is no mix has every turn
            return self.draw_from(0, positions, slots)
        chosen, own_positions = self.turns.draw(positions)
        rows = Rows.empty(len(positions))
        for number, where, own_slots in by_source(chosen, slots, self.turns.counts):
            rows.put(where, self.draw_from(number, own_positions[where], own_slots))
        return rows

    def draw_from(self, number: int, positions: Ints, slots: Slots | None) -> Rows:
        """The rows at these positions of one source's own stream."""
        source = self.sources[number]
        if source.stream is None:
            return Rows(np.full_like(positions, -1 - number), np.zeros_like(positions))
        keys, passes = source.stream.draw(positions, slots)
        return Rows(keys + source.first_key, passes)

    def removed_source(self, key: int) -> str:
        """The name of the source that a negative key stands for."""
        return self.sources[-1 - key].name


def turns_of(blend: Blend, order: Order) -> Scheduled:
    (shuffle_key,) = order.hash_keys("turns", np.zeros(1, np.int64))
    key = shuffle_key if blend.order == "shuffled" else None
    return Scheduled(
        blend.weights, blend.origin, blend.cursors, blend.owed, key, blend.carries_debts
    )


def stream_of(node: Node, order: Order, carries_debts: bool) -> Passes | Mixture:
    """The stream of a dataset that has never changed. `carries_debts` is as for `Scheduled`."""
    if not isinstance(node, Mix):
        return Passes(node, order, shape_of(node))
    sources = []
    for number, (name, child) in enumerate(zip(node.names, node.children, strict=True)):
        stream = stream_of(child, node.order_of(number, order), carries_debts)
        sources.append(MixSource(name, stream, int(node.first_keys[number])))
    blend = dataclasses.replace(Blend.at_start(node), carries_debts=carries_debts)
    return Mixture(node, sources, turns_of(blend, order))
