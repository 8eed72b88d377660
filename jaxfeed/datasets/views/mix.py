"""An endless, weighted mix. The order in which it draws rows is in `sampling/streams.py`."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxfeed.datasets.nodes import Node, View
from jaxfeed.datasets.spec import Spec
from jaxfeed.datasets.views.named import NamedSources
from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION, Schedule, whole_weights
from jaxfeed.support import checks

Weights = Mapping[str, float] | Mapping[int, Mapping[str, float]]


class Mix(NamedSources):
    """Transforms of a mix are applied to each of its sources, so a mix is always outermost."""

    def __init__(self, sources: Mapping[str, Node], weights: Weights | None, order: str) -> None:
        self.order = checks.choice("order", order, ("even", "shuffled"))
        names = sorted(sources)
        self._set_weights(dict.fromkeys(names, 1) if weights is None else weights, sources)
        super().__init__([sources[name] for name in names], names)

    def _set_weights(self, weights: Weights, sources: Mapping[str, Node]) -> None:
        given = _schedule(weights, sources)
        self.schedule: Schedule = [(start, whole_weights(each)) for start, each in given]
        self.given_weights = [each for _, each in given]

    def with_weights(self, weights: Weights) -> Mix:
        """The same sources under other weights, which are checked as those of a new mix are."""
        changed = copy.copy(self)
        vars(changed).pop("fingerprint", None)
        changed._set_weights(weights, dict(zip(self.names, self.children, strict=True)))
        return changed

    def with_sources(
        self, sources: Mapping[str, Node], seed_names: Sequence[str], schedule: Schedule
    ) -> Mix:
        """This mix as it was in some stage of a run."""
        changed = copy.copy(self)
        changed.names, changed.seed_names = list(sources), list(seed_names)
        changed.schedule = schedule
        return changed.with_children(list(sources.values()))

    def make_spec(self) -> Spec:
        return super().make_spec().replace(is_endless=True)

    def identity(self) -> Sequence[Any]:
        return "mix" if self.order == "even" else "shuffled mix", self.names, self.schedule

    def hashed_parts(self, children: list[str]) -> Sequence[Any]:
        kind, names, schedule = self.identity()
        return kind, names, children, schedule

    @property
    def summary(self) -> str:
        return (
            f"a {self.identity()[0]} of {checks.listing(self.names)} with weights {self.schedule}"[
                :300
            ]
        )


def on_each_source(node: Node, change: Callable[[Node], Node]) -> Node:
    """`change(node)`, or for a mix or buckets the same of changed sources."""
    if isinstance(node, View) and (node.spec.is_endless or node.spec.buckets):
        return node.with_children([on_each_source(child, change) for child in node.children])
    return change(node)


def finite_sources(node: Node) -> list[Node]:
    """The node itself, or all the finite datasets that a mix draws from."""
    if isinstance(node, Mix):
        return [source for child in node.children for source in finite_sources(child)]
    return [node]


def has_shuffled_turns(node: Node) -> bool:
    if not isinstance(node, Mix):
        return False
    return node.order == "shuffled" or any(map(has_shuffled_turns, node.children))


def drawn_keys(node: Node) -> list[range]:
    """The keys of each finite dataset that has a weight at some time."""
    if not isinstance(node, Mix):
        return [range(node.spec.rows)]
    return [
        range(first + keys.start, first + keys.stop)
        for number, first in enumerate(node.first_keys[:-1].tolist())
        if any(weights[number] for _, weights in node.schedule)
        for keys in drawn_keys(node.children[number])
    ]


def _schedule(
    weights: Mapping[Any, Any], sources: Mapping[str, Node]
) -> list[tuple[int, list[str]]]:
    if not isinstance(weights, Mapping) or not weights:
        raise InputError(f'weights must be a dict such as {{"a": 3, "b": 1}}, not {weights!r}.')
    if not all(isinstance(value, Mapping) for value in weights.values()):
        weights = {0: weights}
    starts = sorted(checks.integer("A key of a schedule", at, 0, MAX_POSITION) for at in weights)
    if starts[0] != 0:
        raise InputError(f"The schedule starts at row {starts[0]}. Give the weights for row 0 too.")
    return [(start, _checked_weights(weights[start], sources)) for start in starts]


def _checked_weights(weights: Mapping[Any, Any], sources: Mapping[str, Node]) -> list[str]:
    """Each as exact text, in the order of the sources' names."""
    names = sorted(sources)
    weights = {name: checks.scalar(weight) for name, weight in weights.items()}
    for name, weight in weights.items():
        if name not in sources:
            raise InputError(
                f"There is a weight for {name!r}, but no such source.{checks.suggest(name, names)} "
                f"The sources are {checks.listing(names)}."
            )
        is_number = isinstance(weight, numbers.Real) and not isinstance(weight, bool)
        if not is_number or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {name!r} must be a number from 0 up, not {weight!r}.")
        if weight and not sources[name].spec.rows:
            raise InputError(f"Source {name!r} is empty, but has weight. Remove it, or give it 0.")
    if missing := [name for name in names if name not in weights]:
        raise InputError(
            f"There is no weight for {checks.listing(missing)}. To leave it out, give 0."
        )
    if not any(weights.values()):
        raise InputError("All weights are zero. Give at least one source a weight above 0.")
    return [str(weights[name]) for name in names]
