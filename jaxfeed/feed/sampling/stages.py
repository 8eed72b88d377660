"""A run's stages. Another batch size, another mix or a changed source starts a new one."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from jaxfeed.datasets.combining import from_arrays
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.errors import InputError
from jaxfeed.order.blend import Schedule, Scheduled, leaves_rows_owed, whole_weights
from jaxfeed.support import checks

Shuffle = bool | Literal["blocks"]
OnChange = Literal["raise", "continue"]


class Settings(NamedTuple):
    seed: int
    shuffle: bool | str
    repeat: bool
    # None only in a saved state that fits a feed with either remainder.
    remainder: str | None

    @classmethod
    def checked(
        cls, node: Node, seed: object, shuffle: object, repeat: object, remainder: object
    ) -> Settings:
        if not isinstance(shuffle, bool | np.bool_) and shuffle != "blocks":
            raise InputError(f'shuffle must be True, False or "blocks", not {shuffle!r}.')
        return cls(
            checks.integer("seed", seed, 0, 2**64 - 1),
            shuffle if isinstance(shuffle, str) else bool(shuffle),
            checks.flag("repeat", repeat) or node.spec.is_endless,
            checks.choice("remainder", remainder, ("pad", "drop")),
        )


def checked_node(data: object) -> Node:
    data = from_arrays(data) if isinstance(data, Mapping) else data
    if not isinstance(data, Dataset):
        raise InputError(
            f"The data must be a jaxfeed dataset or a dict of arrays, not a {type(data).__name__}. "
            "Open it with jaxfeed.load, or wrap it with jaxfeed.from_source."
        )
    if not data:
        raise InputError("The dataset is empty: it has no records to make a batch from.")
    return node_of(data)


# Once a run's stages hold so many weights in all, each further one holds only what it changes.
_MOST_PLAIN_WEIGHTS = 2048


@dataclass(frozen=True)
class Blend:
    """The outermost mix from position `origin` on, where its sources have given `cursors` rows."""

    origin: int
    sources: list[str]
    weights: Schedule
    cursors: list[int]
    order: str = "even"
    # In a long history, the weights as the user gave them. Changing one of these changes no other,
    # whereas all of `weights` are rescaled.
    given: list[list[str]] | None = None
    # What earlier weights still owe each source, as `Scheduled.owed_at` gives it.
    owed: list[int] = dataclasses.field(default_factory=list)
    # Whether its turns depend on what is owed at a change. State formats 1 and 2 forget that.
    carries_debts: bool = False

    @classmethod
    def at_start(cls, mix: Mix) -> Blend:
        blend = cls(0, list(mix.names), mix.schedule, [], mix.order)
        return blend.starting_at(0, [0] * len(mix.names), [])

    def starting_at(self, origin: int, cursors: list[int], owed: list[int]) -> Blend:
        """These weights from a position on, at which the sources stand so."""
        return dataclasses.replace(
            self,
            origin=origin,
            cursors=cursors,
            owed=owed if any(owed) else [],
            carries_debts=any(owed) or leaves_rows_owed(self.weights, origin),
        )

    def renamed(self, new_names: Mapping[str, str]) -> Blend:
        return dataclasses.replace(self, sources=[new_names.get(n, n) for n in self.sources])

    def has_weights_of(self, other: Blend) -> bool:
        """A renamed source keeps its place among `sources`, so their order does not count."""
        return (self.order, self._by_name()) == (other.order, other._by_name())

    def _by_name(self) -> list[tuple[int, dict[str, int]]]:
        return [(start, dict(zip(self.sources, each, strict=True))) for start, each in self.weights]


class Reweighting(NamedTuple):
    """How a blend follows from that of the stage before, which has the same sources."""

    origin: int
    changed: list[tuple[int, int, str]]  # the phase of the schedule, the source, and its weight
    carries_debts: bool = False

    @classmethod
    def between(cls, before: Blend, turns: Scheduled, after: Blend) -> Reweighting | None:
        """None if it takes more than that. `turns` are those of `before`."""
        changed = []
        if before.given and after.given:
            if before.sources != after.sources or len(before.given) != len(after.given):
                return None
            changed = [
                (phase, source, weight)
                for phase, weights in enumerate(after.given)
                for source, weight in enumerate(weights)
                if weight != before.given[phase][source]
            ]
        change = cls(after.origin, changed, after.carries_debts)
        is_short = 2 * len(changed) <= len(after.sources)
        return change if is_short and change.apply(before, turns) == after else None

    def apply(self, before: Blend, turns: Scheduled) -> Blend:
        after = dataclasses.replace(
            before,
            origin=self.origin,
            cursors=turns.counts(self.origin).tolist(),
            owed=turns.owed_at(self.origin) if self.carries_debts else [],
            carries_debts=self.carries_debts,
        )
        if not self.changed:
            return after
        assert before.given is not None
        given = [list(weights) for weights in before.given]
        for phase, source, weight in self.changed:
            given[phase][source] = weight
        phases = zip(before.weights, given, strict=True)
        weights = [(start, whole_weights(each)) for (start, _), each in phases]
        return dataclasses.replace(after, weights=weights, given=given)


def is_long_history(stages: int, blend: Blend) -> bool:
    return stages * len(blend.sources) > _MOST_PLAIN_WEIGHTS


@dataclass(frozen=True)
class Stage:
    """The batches from number `step` on, which counts skipped ones. Positions count all epochs.

    A stage with a `change` may lack its blend, unless it is the last. `RunStreams.blend` has it.
    """

    step: int
    position: int
    batch_size: int
    blend: Blend | None = None
    change: Reweighting | None = None

    @classmethod
    def first(cls, node: Node, batch_size: int) -> Stage:
        return cls(0, 0, batch_size, Blend.at_start(node) if isinstance(node, Mix) else None)
