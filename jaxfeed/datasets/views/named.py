"""What an interleave and a mix share: children with names, and keys that count through them."""

from __future__ import annotations

from collections.abc import Sequence

from jaxfeed.datasets.nodes import Node, Read, Selection
from jaxfeed.datasets.request import Order, Request, join_names
from jaxfeed.datasets.spec import Spec, spec_over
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
