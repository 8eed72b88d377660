"""A run's history. A restore that changes the batch size or the mix starts a new stage."""

from __future__ import annotations

from dataclasses import dataclass

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.order.blend import Schedule


@dataclass(frozen=True)
class Blend:
    """The outermost mix from position `origin` on, where its sources have given `cursors` rows."""

    origin: int
    sources: list[str]
    weights: Schedule
    cursors: list[int]

    @classmethod
    def at_start(cls, mix: Mix) -> Blend:
        return cls(0, list(mix.names), mix.schedule, [0] * len(mix.names))

    def has_weights_of(self, other: Blend) -> bool:
        return (self.sources, list(self.weights)) == (other.sources, list(other.weights))


@dataclass(frozen=True)
class Stage:
    """The steps from `step` on. Positions count through all epochs."""

    step: int
    position: int
    batch_size: int
    blend: Blend | None = None

    @classmethod
    def first(cls, node: Node, batch_size: int) -> Stage:
        return cls(0, 0, batch_size, Blend.at_start(node) if isinstance(node, Mix) else None)
