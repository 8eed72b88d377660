"""Buckets by the length of a field, each padded to its edge."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterable

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets import exclusions, scanning
from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.spec import Spec
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.select import Subset, length_for_subsets
from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

_log = logging.getLogger("jaxfeed")


class BucketRows(Subset):
    """A subset whose rows still count for the sources of an interleave below it."""

    def make_spec(self) -> Spec:
        return super().make_spec().replace(source_names=self.children[0].spec.source_names)

    def source_of(self, keys: Ints) -> Ints:
        child = self.children[0]
        if len(child.spec.source_names) == 1:
            return np.zeros_like(keys)
        return child.source_of(child.keys_of(self.indices_of(keys)))


def by_length(
    node: Node, field: str, edges: Iterable[int], multiple: int | None, overlong: str
) -> Buckets:
    edges = _checked_edges(edges)
    checks.choice("overlong", overlong, ("raise", "truncate", "drop"))
    length_for_subsets(node)
    # Exclusions must change neither the rows nor the fingerprint.
    whole = exclusions.without_exclusions(node)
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
    columns = node.spec.columns or {}
    path = field_paths.find(field, columns)
    kind = field_paths.column_at(columns, path).type if path else None
    if isinstance(kind, fields.Array):
        return kind.dtype.kind in "iu" and len(kind.shape) == 1
    if isinstance(kind, fields.Audio | fields.Image):
        return False
    longest = Subset(node, np.array([lengths.argmax()]))
    value = np.asarray(scanning.column(longest, field)[0])
    return value.dtype.kind in "iu" and value.ndim == 1
