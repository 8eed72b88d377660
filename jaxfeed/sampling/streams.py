"""Streams: the endless order of rows, with random access by position."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.building.plans import Rows
from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.request import Order
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.order.blend import Scheduled
from jaxfeed.order.dealing import Slots, by_source
from jaxfeed.sampling.passes import Passes
from jaxfeed.sampling.shapes import shape_of
from jaxfeed.sampling.stages import Blend
from jaxfeed.support.hashing import Ints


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
