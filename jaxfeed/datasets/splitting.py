"""`split`: subsets in which a row's part follows from its stored record, or from one value."""

from __future__ import annotations

import collections
import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import Node, Read, Source, View, nodes_in
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.value_hashes import check_none_missing, stored_hashes, value_hashes
from jaxfeed.datasets.views.select import Subset, length_for_subsets, select
from jaxfeed.datasets.views.windows.base import Windows
from jaxfeed.datasets.views.windows.series import SeriesWindows
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import InputError
from jaxfeed.order import splitting
from jaxfeed.order.permutation import permute
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, Words, digest, key


def split(
    node: Node, fractions: object, seed: int, by: str | None, stratify: str | None, stable: bool
) -> dict[str, Subset]:
    """The parts by name. `Dataset.split` describes the arguments."""
    shares, seed = _checked_shares(fractions), checks.integer("seed", seed, 0, 2**64 - 1)
    _check_options(by, stratify, checks.flag("stable", stable))
    if stable:
        _check_rows_are_apart(node, stratify)
    length = length_for_subsets(node)
    if stable:
        # Among equal parts "train" is first, so that it stays where it is if another is renamed.
        names = sorted(shares, key=lambda name: (-shares[name], name != "train", name))
        rule = _Rule([shares[name] for name in names], seed, by, stratify)
        part_of_row, mark = rule.parts(tracing.without_exclusions(node)), rule.mark
    else:
        names, mark = sorted(shares), None
        part_of_row = _parts_of_exact_sizes(length, [shares[name] for name in names], seed)
    return {name: select(node, part_of_row == names.index(name), mark) for name in shares}


def has_stable_split(node: Node) -> bool:
    return any(subset.split_mark for subset in nodes_in(node, Subset))


class _Units(NamedTuple):
    """Some rows, and what each must share its part with: a record, or an episode of a series."""

    rows: Ints
    holder: Source | SeriesWindows
    numbers: Ints  # of the record or the episode


@dataclass(frozen=True)
class _Rule:
    shares: list[float]
    seed: int
    by: str | None
    stratify: str | None

    @property
    def mark(self) -> str:
        """Equal for splits that would make the same draws."""
        return digest("split", self.seed, self.by)[:16]

    def parts(self, node: Node) -> Ints:
        """The part of each row."""
        parts, earlier = np.empty(node.spec.rows, np.int64), self._earlier_splits(node)

        def key_for(holder: Node) -> np.uint64:
            # A part's own split must draw anew, or all its rows would go where they went before.
            return key("stable split", self.seed, earlier[holder.fingerprint])

        if field := self.by or self.stratify:
            values = value_hashes(node, field)
            for units in _by_holder(self._units(node)):
                own = values[units.rows]
                _check_one_value(units, own, field)
                if self.by:
                    check_none_missing(values, field, "group")
                    key_of_all = key("stable split", self.seed, max(earlier.values()))
                    found = splitting.parts_of_values(own, self.shares, key_of_all)
                else:
                    found = self._stratified(units, own, field, key_for(units.holder))
                parts[units.rows] = found
            return parts
        episodes: dict[Node, Words] = {}
        for rows, holder, unit in self._units(node):
            if isinstance(holder, Source):
                parts[rows] = splitting.parts_of_records(unit, self.shares, key_for(holder))
                continue
            if holder not in episodes:
                episodes[holder] = holder.episode_hashes()
            parts[rows] = splitting.parts_of_values(
                episodes[holder][unit], self.shares, key_for(holder)
            )
        return parts

    def _stratified(self, units: _Units, classes: Words, field: str, key: np.uint64) -> Ints:
        """Records are counted in their whole dataset, so that a filter moves none.

        That cannot be done for a value that a map has made.
        """
        stored = stored_hashes(units.holder, field)
        if stored is not None and (stored[units.numbers] == classes).all():
            return splitting.parts_in_classes(stored, self.shares, key)[units.numbers]
        _, first, places = np.unique(units.numbers, return_index=True, return_inverse=True)
        return splitting.parts_in_classes(classes[first], self.shares, key)[places]

    def _earlier_splits(self, node: Node) -> collections.Counter[str]:
        """For each holder of units by its fingerprint, the most splits like this one above it."""
        found: collections.Counter[str] = collections.Counter()
        for child in node.children:
            for holder, count in self._earlier_splits(child).items():
                found[holder] = max(found[holder], count)
        if isinstance(node, Source | SeriesWindows):
            found[node.fingerprint] = max(found.values(), default=0)
        if isinstance(node, Subset) and node.split_mark == self.mark:
            found.update(list(found))
        return found

    def _units(self, node: Node) -> Iterator[_Units]:
        for rows in scanning.index_pieces(node.spec.rows):
            request = scanning.request_for(node, rows)._replace(draw_salts=None)
            yield from self._units_of(node, request, rows)

    def _units_of(self, node: Node, request: Request, rows: Ints) -> Iterator[_Units]:
        if isinstance(node, Source):
            yield _Units(rows, node, request.keys)
        elif isinstance(node, SeriesWindows):
            yield _Units(rows, node, node.timeline.steps(request.keys).episode)
        else:
            assert isinstance(node, View)
            is_zip = isinstance(node, Zip)
            for read in [self._side(node, request)] if is_zip else node.own_reads(request):
                own = rows if read.rows is None else rows[read.rows]
                yield from self._units_of(read.child, read.request, own)

    def _side(self, node: View, request: Request) -> Read:
        """The side of a zip that decides: one with windows, that with the classes, or the first."""
        reads = node.resolve(request)
        for read in reads:
            if nodes_in(read.child, Windows):  # type: ignore[type-abstract]
                return read
        with_classes = node.holder_of(self.stratify) if self.stratify else None
        return reads[with_classes or 0]


def _by_holder(pieces: Iterator[_Units]) -> Iterator[_Units]:
    grouped = collections.defaultdict(list)
    for piece in pieces:
        grouped[piece.holder.fingerprint].append(piece)
    for some in grouped.values():
        rows = np.concatenate([piece.rows for piece in some])
        yield _Units(rows, some[0].holder, np.concatenate([piece.numbers for piece in some]))


def _check_one_value(units: _Units, values: Words, field: str) -> None:
    _, first, places = np.unique(units.numbers, return_index=True, return_inverse=True)
    if len(others := np.flatnonzero(values != values[first[places]])):
        raise InputError(
            f"Rows {units.rows[first[places[others[0]]]]} and {units.rows[others[0]]} are of one "
            f"record or episode, but differ in {field!r}, so the parts would share it. Split "
            "first, and then repeat or make windows."
        )


def _parts_of_exact_sizes(length: int, shares: list[float], seed: int) -> Ints:
    """The rule of release 0.2.0: a permutation of all rows, cut into parts."""
    ends = [round(length * share) for share in np.cumsum(shares[:-1])]
    parts, split_key = np.empty(length, np.int64), key("split", seed)
    for rows in scanning.index_pieces(length):
        parts[rows] = np.searchsorted(ends, permute(rows, length, split_key), side="right")
    return parts


def _check_rows_are_apart(node: Node, stratify: str | None) -> None:
    if node.spec.is_packed and not node.spec.is_endless:
        raise InputError(
            "Packed rows share documents, so their parts would leak into each other. Split the "
            "documents first, and then pack each part."
        )
    for windows in nodes_in(node, SeriesWindows):
        if windows.options.by is None:
            raise InputError(
                "Neighbouring windows share time steps, so their parts would leak into each other. "
                "Split the series first, into stretches of time as in series[:n] and series[n:], "
                "and then make the windows of each. With windows(by=...), episodes can be split."
            )
        if stratify:
            raise InputError(
                "stratify counts records, but these windows are split by episode. Leave it out."
            )


def _check_options(by: object, stratify: object, stable: bool) -> None:
    for name, field in (("by", by), ("stratify", stratify)):
        if field is not None and not (isinstance(field, str) and field):
            raise InputError(f"{name} must be the name of a field, not {field!r}.")
        if field and not stable:
            raise InputError(f"stable=False splits rows by their places, so it takes no {name}.")
    if by and stratify:
        raise InputError(
            "Pass by or stratify, not both: under by, a group's part depends on its value alone, "
            "so it cannot also even out the classes."
        )


def _checked_shares(fractions: object) -> dict[str, float]:
    if isinstance(fractions, Mapping) and all(isinstance(name, str) for name in fractions):
        given = {name: checks.scalar(share) for name, share in fractions.items()}
        shares = {n: float(s) for n, s in given.items() if isinstance(s, numbers.Real)}
        are_shares = len(shares) == len(given) and all(s >= 0 for s in shares.values())
        if are_shares and math.isclose(sum(shares.values()), 1, abs_tol=1e-6):
            return shares
    raise InputError(
        'split takes fractions that add up to 1, such as {"train": 0.9, "val": 0.1}, '
        f"not {fractions!r}."
    )
