"""Every row of several sources once in each pass, with the sources taking turns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.request import Order
from jaxfeed.datasets.views.named import NamedSources
from jaxfeed.order.blend import Even, RoundRobin
from jaxfeed.order.dealing import Slots, by_source
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


class Interleave(NamedSources):
    def __init__(self, sources: Mapping[str, Node], order: str) -> None:
        self.order = checks.choice("order", order, ("even", "round_robin"))
        names = sorted(sources) if order == "even" else list(sources)
        self.lengths = [sources[name].spec.length for name in names]
        self.turns = Even(self.lengths) if order == "even" else RoundRobin(self.lengths)
        super().__init__([sources[name] for name in names], names)

    def identity(self) -> Sequence[Any]:
        return self.order, self.names

    @property
    def summary(self) -> str:
        sizes = checks.listing(zip(self.names, self.lengths, strict=True))
        return f"an interleave ({self.order}) of {sizes}"

    def keys_at(
        self, positions: Ints, passes: Ints, order: Order, slots: Slots | None = None
    ) -> Ints:
        chosen, positions_in_source = self.turns.draw(positions)
        keys = self.first_keys[chosen]
        for number, rows, own_slots in by_source(chosen, slots, self.turns.counts):
            keys[rows] += self.children[number].keys_at(
                positions_in_source[rows], passes[rows], self.order_of(number, order), own_slots
            )
        return keys
