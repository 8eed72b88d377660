"""Datasets of which each batch takes one, such as rows of about one length."""

from __future__ import annotations

import copy
import itertools
import logging
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import Order
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.views.mix import NamedSources
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.select import Subset, length_for_subsets
from jaxfeed.errors import InputError
from jaxfeed.order.blend import whole_weights
from jaxfeed.order.dealing import Slots
from jaxfeed.support import checks
from jaxfeed.support.arrays import bucket, groups
from jaxfeed.support.hashing import Ints

_log = logging.getLogger("jaxfeed")

_LARGEST_BATCH = 2**31


class Buckets(NamedSources):
    """Transforms are applied to each bucket, so that each keeps columns of its own.

    Without `are_sources`, the labels are no names of sources: the rows keep those that they had.
    """

    def __init__(
        self,
        parts: Mapping[str, Node],
        cost: Mapping[str, float] | None,
        multiple: int | None,
        are_sources: bool = True,
    ) -> None:
        labels = sorted(parts) if are_sources else list(parts)
        for label, part in parts.items():
            if part.spec.is_endless:
                raise InputError(
                    f"Bucket {label!r} is a mix, which is endless. Use interleave, with repeat to "
                    "weigh its sources."
                )
        self.costs = _checked_costs(dict.fromkeys(labels, 1) if cost is None else cost, labels)
        self.multiple = None if multiple is None else checks.integer("multiple", multiple, 1)
        rows = [parts[label].spec.rows for label in labels]
        sizes = checks.listing(zip(labels, rows, self.costs, strict=True))
        self.summary = f"buckets (name, rows, cost) of {sizes}, with multiple={self.multiple}"
        names = labels if are_sources else [""] * len(labels)
        super().__init__([parts[label] for label in labels], names)
        self.seed_names = labels

    def make_spec(self) -> Spec:
        return super().make_spec().replace(buckets=len(self.children))

    def identity(self) -> Sequence[Any]:
        return "buckets", self.names, self.seed_names, self.costs, self.multiple

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        """The buckets one after the other. A feed asks each one alone."""
        keys = positions.copy()
        for number, rows in groups(bucket(self.first_keys, positions)):
            first, own_order = self.first_keys[number], self.order_of(number, order)
            keys[rows] = first + self.children[number].keys_at(
                positions[rows] - first, passes[rows], own_order, slots
            )
        return keys

    def only(self, number: int) -> Buckets:
        """One bucket, whose keys start at 0."""
        alone = copy.copy(self)
        alone.names, alone.seed_names = [self.names[number]], [self.seed_names[number]]
        return alone.with_children([self.children[number]])

    def batch_sizes(self, batch_size: int) -> list[int]:
        """The rows of each bucket's batches, if the costliest has `batch_size`."""
        highest, multiple, sizes = max(self.costs), self.multiple or batch_size, []
        for label, cost in zip(self.seed_names, self.costs, strict=True):
            rows = batch_size * highest // cost
            sizes.append(batch_size if cost == highest else rows - rows % multiple)
            if not sizes[-1]:
                raise InputError(
                    f"Bucket {label!r} would get batches of {rows} rows, fewer than "
                    f"multiple={multiple}. Use a smaller multiple, or a larger batch_size."
                )
            if sizes[-1] > _LARGEST_BATCH:
                raise InputError(
                    f"Bucket {label!r} would get batches of {rows:,} rows. Give it a higher cost."
                )
        return sizes


def _checked_costs(cost: object, labels: Sequence[str]) -> list[int]:
    """Integers in the same ratios."""
    if not isinstance(cost, Mapping) or set(cost) != set(labels):
        raise InputError(
            f"cost must be a dict with a number for each of {checks.listing(labels)}, not {cost!r}."
        )
    for label, each in cost.items():
        is_number = isinstance(each, numbers.Real) and not isinstance(each, bool)
        if not is_number or not 0 < each < math.inf:
            raise InputError(f"The cost of {label!r} must be a number above 0, not {each!r}.")
    return whole_weights([cost[label] for label in labels])


class BucketRows(Subset):
    """A subset whose rows still count for the sources of an interleave below it."""

    def make_spec(self) -> Spec:
        return super().make_spec().replace(source_names=self.child.spec.source_names)

    def source_of(self, keys: Ints) -> Ints:
        child = self.child
        if len(child.spec.source_names) == 1:
            return np.zeros_like(keys)
        return child.source_of(child.keys_of(self.indices_of(keys)))


def by_length(
    node: Node, field: str, edges: Iterable[int], multiple: int | None, overlong: str
) -> Buckets:
    edges = _checked_edges(edges)
    checks.choice("overlong", overlong, ("raise", "truncate", "drop"))
    length_for_subsets(node)
    whole = tracing.without_exclusions(node)
    lengths = scanning.lengths(whole, field)
    chosen = np.searchsorted(edges, lengths)
    too_long = np.flatnonzero(chosen == len(edges))
    if len(too_long):
        found = f"In {len(too_long):,} of {len(lengths):,} rows, {field!r} is over {edges[-1]} long"
        if overlong == "raise":
            raise InputError(
                f"{found}; the first is row {too_long[0]}, and the longest has {lengths.max()}. "
                'Add an edge, or pass overlong="truncate" or "drop".'
            )
        _log.warning(f"{found}, and bucket {'drops' if overlong == 'drop' else 'truncates'} them.")
    if overlong == "truncate":
        chosen[too_long] = len(edges) - 1
    dtype = "int32" if len(lengths) and _holds_tokens(whole, field, lengths) else None
    parts: dict[str, Node] = {}
    for number, edge in enumerate(edges):
        truncates = overlong == "truncate" and edge == edges[-1]
        rows = BucketRows(node, np.flatnonzero(chosen == number))
        parts[str(edge)] = Pad(rows, field, edge, 0, truncates, dtype=dtype)
    return Buckets(parts, {str(edge): edge for edge in edges}, multiple, are_sources=False)


def _checked_edges(edges: Iterable[int]) -> list[int]:
    given = list(edges) if isinstance(edges, Iterable) and not isinstance(edges, str) else []
    checked = [checks.integer("An edge", edge, 1) for edge in given]
    if not checked or any(low >= high for low, high in itertools.pairwise(checked)):
        raise InputError(f"edges must be rising lengths, such as [128, 256, 512], not {edges!r}.")
    return checked


def _holds_tokens(node: Node, field: str, lengths: Ints) -> bool:
    """Whether the field has one axis of integers."""
    kind = column.type if (column := node.spec.column(field)) else None
    if isinstance(kind, fields.Array):
        return kind.dtype.kind in "iu" and len(kind.shape) == 1
    if isinstance(kind, fields.Audio | fields.Image):
        return False
    longest = Subset(node, np.array([lengths.argmax()]))
    value = np.asarray(scanning.column(longest, field)[0])
    return value.dtype.kind in "iu" and value.ndim == 1
