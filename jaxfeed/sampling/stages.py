"""A run's stages. Another batch size, another mix or a changed source starts a new one."""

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
    order: str = "even"

    @classmethod
    def at_start(cls, mix: Mix) -> Blend:
        return cls(0, list(mix.names), mix.schedule, [0] * len(mix.names), mix.order)

    def has_weights_of(self, other: Blend) -> bool:
        """A renamed source keeps its place among `sources`, so their order does not count."""
        return (self.order, self._by_name()) == (other.order, other._by_name())

    def _by_name(self) -> list[tuple[int, dict[str, int]]]:
        return [(start, dict(zip(self.sources, each, strict=True))) for start, each in self.weights]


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
