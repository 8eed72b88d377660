"""Datasets of named sources: the endless, weighted mix, and the interleave of all their rows.

The order in which a mix draws rows is the sampler's.
"""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxfeed.datasets.core.nodes import Node, Read, Selection, View, join
from jaxfeed.datasets.core.request import Order, Request, join_names
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.errors import InputError
from jaxfeed.order.blend import MAX_POSITION, Even, RoundRobin, Schedule, whole_weights
from jaxfeed.order.dealing import Slots, by_source
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import Ints


class NamedSources(Selection):
    """Child `i` has the keys from `first_keys[i]` on. Its name enters its order and its draws."""

    def __init__(self, sources: Sequence[Node], names: Sequence[str]) -> None:
        self.names = self.seed_names = list(names)
        super().__init__(*sources)

    def make_spec(self) -> Spec:
        specs = [child.spec for child in self.children]
        self.first_keys = bounds_of([spec.rows for spec in specs])
        self._first_names = bounds_of([len(spec.source_names) for spec in specs])
        source_names = tuple(
            join_names(name, inner)
            for name, spec in zip(self.names, specs, strict=True)
            for inner in spec.source_names
        )
        spec = spec_over(specs, int(self.first_keys[-1]), self.names)
        self.joined = join(self.children)
        return spec.replace(source_names=source_names, version=None, has_own_order=True)

    def order_of(self, number: int, order: Order) -> Order:
        """The order of child `number`, given that of this view."""
        return order.inside(self.names[number], self.seed_names[number])

    def resolve(self, request: Request) -> Sequence[Read]:
        reads = []
        for number, rows in groups(bucket(self.first_keys, request.keys)):
            own = request.take(rows)
            keys, order = own.keys - self.first_keys[number], self.order_of(number, own.order)
            reads.append(Read(self.children[number], own._replace(keys=keys, order=order), rows))
        return reads

    def source_of(self, keys: Ints) -> Ints:
        chosen = bucket(self.first_keys, keys)
        if self._first_names[-1] == len(self.children):  # no child has sources of its own
            return chosen
        sources = self._first_names[chosen]
        for number, rows in groups(chosen):
            sources[rows] += self.children[number].source_of(keys[rows] - self.first_keys[number])
        return sources


Weights = Mapping[str, float] | Mapping[int, Mapping[str, float]]


class Mix(NamedSources):
    """Transforms of a mix are applied to each of its sources, so a mix is always outermost."""

    has_children_in_identity = True

    def __init__(self, sources: Mapping[str, Node], weights: Weights | None, order: str) -> None:
        self.order = checks.choice("order", order, ("even", "shuffled"))
        self._kind = "mix" if order == "even" else "shuffled mix"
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
        return self._kind, self.names, [child.fingerprint for child in self.children], self.schedule

    @property
    def summary(self) -> str:  # type: ignore[override]
        return f"a {self._kind} of {checks.listing(self.names)} with weights {self.schedule}"[:300]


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


class Interleave(NamedSources):
    def __init__(self, sources: Mapping[str, Node], order: str) -> None:
        self.order = checks.choice("order", order, ("even", "round_robin"))
        names = sorted(sources) if order == "even" else list(sources)
        self.source_rows = [sources[name].spec.length for name in names]
        self.turns = Even(self.source_rows) if order == "even" else RoundRobin(self.source_rows)
        sizes = checks.listing(zip(names, self.source_rows, strict=True))
        self.summary = f"an interleave ({order}) of {sizes}"
        super().__init__([sources[name] for name in names], names)

    def identity(self) -> Sequence[Any]:
        return self.order, self.names

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        chosen, positions_in_source = self.turns.draw(positions)
        keys = self.first_keys[chosen]
        for number, rows, own_slots in by_source(chosen, slots, self.turns.counts):
            keys[rows] += self.children[number].keys_at(
                positions_in_source[rows], passes[rows], self.order_of(number, order), own_slots
            )
        return keys
