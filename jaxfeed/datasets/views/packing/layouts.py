"""Which pieces of which documents the rows of a pack hold, in each mode."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_spans
from jaxfeed.datasets.core.request import Flags, Order, Request, Spans
from jaxfeed.datasets.views.lengths import planned_lengths
from jaxfeed.datasets.views.packing.options import PackOptions
from jaxfeed.errors import InputError
from jaxfeed.order import packing
from jaxfeed.order.dealing import Slots, deal
from jaxfeed.order.extents import Extents, ExtentsWithBos, ListedExtents
from jaxfeed.order.packing import Chunks, Lookup, Pieces, SinglePlan, WholePlan
from jaxfeed.order.shuffles import shuffled
from jaxfeed.order.stretches import Pools, StretchRows, TokenRanges
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints

_log = logging.getLogger("jaxfeed")

_TOKENS_AT_ONCE = 1 << 22


class JoinedLayout:
    """`"concat"`: the documents end to end, cut into rows.

    In a run that has changed, the keys from `pass_rows` on are the `more_rows` that finish the
    pass which was under way, and `more_ranges` gives their tokens.
    """

    tokens_lost = 0
    other_lengths: Mapping[str, Lookup] = {}
    other_totals: dict[str, int] = {}

    def __init__(
        self,
        extents: Extents,
        tokens: int,
        options: PackOptions,
        more_rows: int = 0,
        more_ranges: Callable[[Ints], TokenRanges] | None = None,
    ) -> None:
        self.extents, self.tokens, self._more_ranges = extents, tokens, more_ranges
        self._length, self._unit = options.length, options.unit
        self.pass_rows = -(-tokens // self._length)
        self.rows = self.pass_rows + more_rows
        # Otherwise a stretch is some of the rows that the unshuffled tokens have.
        self.regroups_rows = self._unit % self._length != 0

    @classmethod
    def of(
        cls, documents: Node, options: PackOptions, saved: Extents | None = None
    ) -> JoinedLayout:
        if saved is None and documents.spec.changes_values:
            saved = ListedExtents(planned_lengths(documents, options.field))
        extents = saved or scanning.extents(documents, options.field)
        if options.bos_id is not None:
            extents = ExtentsWithBos(extents, documents.spec.rows)
        return cls(extents, extents.total, options)

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        places = deal(positions, passes, slots)
        if self.regroups_rows or not order.shuffle:
            return places
        if self._unit == self._length:  # the same as below, and quicker
            return shuffled(order.shuffle, places, self.pass_rows, order.hash_keys("order", passes))
        return self._shuffled_ranges(places, passes, order).begin // self._length

    def pieces(self, request: Request) -> Pieces:
        keys = request.keys
        is_more = keys >= self.pass_rows
        if self._more_ranges is None or not is_more.any():
            return packing.pieces_in(self.extents, self._ranges(request))
        usual, more = np.flatnonzero(~is_more), np.flatnonzero(is_more)
        one = self._ranges(request.take(usual))
        other = self._more_ranges(keys[more] - self.pass_rows)
        parts = one._replace(row=usual[one.row]), other._replace(row=more[other.row])
        joined = TokenRanges(*map(np.concatenate, zip(*parts, strict=True)))
        by_row = np.argsort(joined.row, kind="stable")
        return packing.pieces_in(self.extents, TokenRanges(*(part[by_row] for part in joined)))

    def _ranges(self, request: Request) -> TokenRanges:
        if self.regroups_rows:
            return self._shuffled_ranges(request.keys, request.passes, request.order)
        begin = request.keys * self._length
        end = np.minimum(begin + self._length, self.tokens)
        return TokenRanges(np.arange(len(begin)), begin, end)

    def _shuffled_ranges(self, places: Ints, passes: Ints, order: Order) -> TokenRanges:
        distinct, pool = np.unique(passes, return_inverse=True)
        hash_keys = order.hash_keys("order", distinct)
        pools = Pools.unread(range(self.tokens), self._unit, order.shuffle, hash_keys)
        return StretchRows(pools, self._length, order.shuffle).ranges(pool, places)


class AdjacentLayouts(JoinedLayout):
    """The rows of several packs, one pack after the other, over all their documents."""

    def __init__(
        self, layouts: Sequence[JoinedLayout], extents: Extents, options: PackOptions
    ) -> None:
        super().__init__(extents, extents.total, options)
        self._first_row = bounds_of([layout.rows for layout in layouts])
        self._first_token = bounds_of([layout.extents.total for layout in layouts])[:-1]
        # Earlier in a run, a pack may have had fewer tokens than its documents have now.
        self._end_token = self._first_token + [layout.tokens for layout in layouts]
        self.rows = self.pass_rows = int(self._first_row[-1])

    def _ranges(self, request: Request) -> TokenRanges:
        pack = bucket(self._first_row, request.keys)
        begin = self._first_token[pack] + (request.keys - self._first_row[pack]) * self._length
        end = np.minimum(begin + self._length, self._end_token[pack])
        return TokenRanges(np.arange(len(begin)), begin, end)


@dataclass(eq=False)
class FittedLayout:
    """`"whole"` and `"single"`: no document that fits in a row is cut."""

    plan: SinglePlan | WholePlan
    tokens: int
    tokens_lost: int
    # Of the fields with further budgets: each document's length, and their sum in all rows.
    other_lengths: Mapping[str, Lookup]
    other_totals: dict[str, int]
    # The documents that are dropped because truncation leaves nothing of them to learn, if any.
    unlearnt: Ints | None = None

    def __post_init__(self) -> None:
        self.rows, self.regroups_rows = self.plan.rows, isinstance(self.plan, WholePlan)

    @classmethod
    def of(cls, documents: Node, options: PackOptions, drops_unlearnt: bool = True) -> FittedLayout:
        others = {name: planned_lengths(documents, name) for name in options.widths}
        others[options.first] += options.bos_id is not None
        is_too_long = np.zeros(documents.spec.rows, bool)
        for name, width in options.widths.items():
            is_too_long |= others[name] > width
            if options.overlong == "raise" and is_too_long.any():
                raise _too_long(documents, name, others[name], options)
        lengths, too_long = others.pop(options.first), np.flatnonzero(is_too_long)
        parts = Chunks.of(lengths, options.length, options.overlong, is_too_long)
        unlearnt = too_long[:0]
        if drops_unlearnt and options.overlong == "truncate" and options.mask is not None:
            unlearnt = too_long[~_have_targets(documents, too_long, options.mask, options)]
        if len(unlearnt):
            parts = parts._replace(document=np.delete(np.arange(len(lengths)), unlearnt))
        sizes, total = parts.sizes(), int(lengths.sum())
        lost = total - int(sizes.sum())
        other_sizes = [each[~is_too_long] if len(too_long) else each for each in others.values()]
        if len(too_long) and options.overlong != "split":
            dropped = f" It drops {len(unlearnt)} of them, which have nothing left to learn."
            _log.warning(
                f"pack with overlong={options.overlong!r} loses {lost} of {total} tokens "
                f"({lost / max(1, total):.2%}), from {len(too_long)} documents longer "
                f"than {options.budgets or options.length}.{dropped if len(unlearnt) else ''}"
            )
        plan: SinglePlan | WholePlan = SinglePlan(parts)
        if options.mode == "whole":
            budgets = list(options.widths.values())
            plan = WholePlan.of(parts, [sizes, *other_sizes], budgets, options.max_segments)
        totals = {name: int(each.sum()) for name, each in zip(others, other_sizes, strict=True)}
        return cls(plan, total - lost, lost, others, totals, unlearnt if len(unlearnt) else None)

    def pieces(self, request: Request) -> Pieces:
        regroups = self.regroups_rows and request.order.shuffle
        grouping = request.order.hash_keys("regroup", request.passes) if regroups else None
        return self.plan.pieces(request.keys, grouping)


def _too_long(documents: Node, name: str, lengths: Ints, options: PackOptions) -> InputError:
    too_long = np.flatnonzero(lengths > options.widths[name])
    (records,) = tracing.records_of(documents, scanning.request_for(documents, too_long[:1]))
    choices = '"drop"' if len(options.widths) > 1 else '"split", "truncate" or "drop"'
    return InputError(
        f"{len(too_long):,} documents are longer than a row of {options.widths[name]} in field "
        f"{name!r}; the first is document {too_long[0]}, with {lengths[too_long[0]]}, which is "
        f"record {records[0].number} of {records[0].source.location}. Use longer rows, or pass "
        f"overlong={choices}."
    )


def _have_targets(documents: Node, indices: Ints, mask: str, options: PackOptions) -> Flags:
    """Whether the first row's worth of each of these long documents predicts any token."""
    documents, found = tracing.without_exclusions(documents), np.empty(len(indices), bool)
    first_target, step = int(options.bos_id is None), max(1, _TOKENS_AT_ONCE // options.length)
    for start in range(0, len(indices), step):
        some = indices[start : start + step]
        spans = Spans((mask,), np.full_like(some, first_target), np.full_like(some, options.length))
        request = scanning.request_for(documents, some)._replace(spans=spans)
        flags = read_spans(documents, request)[mask]
        found[start : start + step] = flags.reshape(len(some), -1).any(axis=1)
    return found
