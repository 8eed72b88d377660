"""Streams: the endless order of rows, with random access by position."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.building.plans import Rows
from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.request import Order
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.order.blend import Scheduled
from jaxfeed.sampling.stages import Blend
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints


class Stream(Protocol):
    def draw(self, positions: Ints, slots: Ints | None) -> Rows:
        """The rows at these positions.

        Under "blocks", which row a position gets depends on the others in its window. The
        positions are then all of one window, and `slots` are their places in their batches.
        """


class Passes(NamedTuple):
    """One pass over a finite dataset after another."""

    node: Node
    order: Order

    def draw(self, positions: Ints, slots: Ints | None) -> Rows:
        passes, places = np.divmod(positions, self.node.spec.rows)
        return Rows(self.node.keys_at(places, passes, self.order, slots), passes)


class MixSource(NamedTuple):
    """A source of a mix, whose keys start at `first_key` among those of the mix."""

    stream: Stream
    first_key: int


class Mixture:
    """Sources that take turns by weight."""

    def __init__(self, sources: Mapping[str, MixSource], blend: Blend) -> None:
        self._sources, self.blend = sources, blend

    @functools.cached_property
    def turns(self) -> Scheduled:
        """For a position, which source gives the row, and its position in that source."""
        return Scheduled(self.blend.weights, self.blend.origin, self.blend.cursors)

    def cursors_at(self, position: int) -> dict[str, int]:
        """How many rows each source has given before this position."""
        return dict(zip(self.blend.sources, self.turns.counts(position).tolist(), strict=True))

    def draw(self, positions: Ints, slots: Ints | None) -> Rows:
        chosen, own_positions = self.turns.draw(positions)
        rows = Rows.empty(len(positions))
        for number, where in groups(chosen):
            own_slots = None if slots is None else slots[where]
            rows.put(where, self.draw_from(number, own_positions[where], own_slots))
        return rows

    def draw_from(self, number: int, positions: Ints, slots: Ints | None) -> Rows:
        """The rows at these positions of one source's own stream."""
        source = self._sources.get(self.blend.sources[number])
        if source is None:
            return Rows(np.full_like(positions, -1 - number), np.zeros_like(positions))
        keys, passes = source.stream.draw(positions, slots)
        return Rows(keys + source.first_key, passes)

    def removed_source(self, key: int) -> str:
        """The name of the source that a negative key stands for."""
        return self.blend.sources[-1 - key]


def stream_of(node: Node, order: Order) -> Stream:
    """The stream of a dataset in a run that has never changed."""
    if isinstance(node, Mix):
        return Mixture(sources_of(node, order), Blend.at_start(node))
    return Passes(node, order)


def sources_of(mix: Mix, order: Order) -> dict[str, MixSource]:
    return {
        name: MixSource(stream_of(child, order.inside(name, name)), first_key)
        for name, child, first_key in zip(
            mix.names, mix.children, mix.first_keys[:-1].tolist(), strict=True
        )
    }
