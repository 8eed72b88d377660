"""Streams: the endless order of rows, with random access by position.

Each stage of a run has a stream of its own, with every source as it was then.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core.nodes import Node, Transform, below_transforms
from jaxfeed.datasets.core.request import PASSES_PER_CHANGE, Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.packing.layouts import JoinedLayout
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.feed.sampling.plans import Rows
from jaxfeed.feed.sampling.stages import Blend, Stage
from jaxfeed.feed.sampling.state import History, Shape, SourceHistory, named_sources
from jaxfeed.order.blend import MAX_POSITION, Even, Scheduled
from jaxfeed.order.dealing import Slots, by_source, deal
from jaxfeed.order.shuffles import WINDOW_STEPS, shuffled
from jaxfeed.order.stretches import Pools, StretchRows, TokenRanges
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints, subkeys


def joined_pack(node: Node) -> tuple[Pack, JoinedLayout] | None:
    """The "concat" pack that decides this source's rows, if one does."""
    core = below_transforms(node)
    if isinstance(core, Pack) and isinstance(core.layout, JoinedLayout):
        return core, core.layout
    return None


def shape_of(node: Node) -> Shape:
    if found := joined_pack(node):
        pack, layout = found
        return Shape(layout.tokens, pack.options.length, pack.options.unit)
    return Shape(node.spec.rows)


def with_pack(node: Node, pack: Pack) -> Node:
    """The source's maps and other transforms, over another pack."""
    if isinstance(node, Transform):
        return node.with_children([with_pack(node.children[0], pack)])
    return pack


class RestOfPass:
    """What a pass still had to give at a change, with all that was appended spread among it."""

    def __init__(self, pools: Pools, length: int, shuffle: bool | str) -> None:
        self.stretches = StretchRows(pools, length, shuffle)
        self.rows, self.turns = int(self.stretches.rows.sum()), Even(self.stretches.rows.tolist())

    def ranges(self, rows: Ints) -> TokenRanges:
        return self.stretches.ranges(*self.turns.draw(rows))

    def after(self, rows: int) -> Pools:
        return self.stretches.after(self.turns.counts(rows))


@dataclasses.dataclass(frozen=True)
class Passes:
    """A source's rows from position `start` on, for as long as it has this shape.

    They are the `rest` of the pass under way, and then whole passes from `next_pass` on.
    """

    source: Node  # as it is now
    order: Order
    shape: Shape
    start: int = 0
    rest: RestOfPass | None = None
    next_pass: int = 0
    changes: int = 0

    @property
    def pass_rows(self) -> int:
        return -(-self.shape.size // self.shape.length)

    @property
    def first_whole(self) -> int:
        """The position at which pass `next_pass` starts."""
        return self.start + (self.rest.rows if self.rest else 0)

    @functools.cached_property
    def node(self) -> Node:
        """The dataset that the keys are of."""
        found = joined_pack(self.source)
        if found is None or (self.rest is None and self.shape == shape_of(self.source)):
            return self.source
        pack, layout = found
        options = dataclasses.replace(pack.options, length=self.shape.length, unit=self.shape.unit)
        more_rows, more_ranges = (self.rest.rows, self.rest.ranges) if self.rest else (0, None)
        then = JoinedLayout(layout.extents, self.shape.size, options, more_rows, more_ranges)
        return with_pack(self.source, pack.with_layout(options, then))

    def draw(self, positions: Ints, slots: Slots | None) -> Rows:
        if self.rest is None:
            return self._draw_whole(positions, slots)
        rows, is_rest = Rows.empty(len(positions)), positions < self.first_whole
        for where, draw in ((is_rest, self._draw_rest), (~is_rest, self._draw_whole)):
            if where.any():
                rows.put(where, draw(positions[where], slots and slots.take(where)))
        return rows

    def _draw_whole(self, positions: Ints, slots: Slots | None) -> Rows:
        passes, places = np.divmod(positions - self.first_whole, self.pass_rows)
        passes += self.next_pass
        if slots:
            slots = slots.within(self.first_whole, MAX_POSITION)
            slots = slots.in_rounds(self.pass_rows, first_pass=self.next_pass)
        if self.node is not self.source or self.pass_rows == self.source.spec.rows:
            return Rows(self.node.keys_at(places, passes, self.order, slots), passes)
        # A stored dataset before an append, whose records are the first of today's.
        places, hash_keys = deal(places, passes, slots), self.order.hash_keys("order", passes)
        return Rows(shuffled(self.order.shuffle, places, self.pass_rows, hash_keys), passes)

    def _draw_rest(self, positions: Ints, slots: Slots | None) -> Rows:
        assert self.rest is not None
        passes = np.full_like(positions, self.next_pass - 1)
        slots = slots and slots.within(self.start, self.first_whole)
        places = deal(positions - self.start, np.zeros_like(passes), slots)
        if self.node is self.source:
            return Rows(self.rest.ranges(places).begin, passes)
        return Rows(self.pass_rows + places, passes + self.changes * PASSES_PER_CHANGE)

    def under_way(self, position: int) -> tuple[int, Pools | None]:
        """The pass that this position is in, and what is left of it if it has begun."""
        if position < self.first_whole:
            assert self.rest is not None
            return self.next_pass - 1, self.rest.after(position - self.start)
        passes, place = divmod(position - self.first_whole, max(1, self.pass_rows))
        number = self.next_pass + passes
        if not place:
            return number, None
        whole = self.whole_passes(np.array([number]))
        return number, whole.after(np.array([place]))

    def whole_passes(self, passes: Ints) -> StretchRows:
        """The rows of these passes, as a pool for each."""
        shuffle, hash_keys = self.order.shuffle, self.order.hash_keys("order", passes)
        pools = Pools.unread(range(self.shape.size), self.shape.unit, shuffle, hash_keys)
        return StretchRows(pools, self.shape.length, shuffle)

    def passes_at(self, position: int) -> float:
        number, left = self.under_way(position)
        if left is None:
            return float(number)
        return number + 1 - int((left.tokens - left.given).sum()) / self.shape.size

    def changed(self, position: int, shape: Shape) -> Passes:
        """The stream after the source has taken another shape at this position."""
        if shape == self.shape:
            return self
        number, left = self.under_way(position)
        if left is None:
            return Passes(self.source, self.order, shape, position, None, number, self.changes + 1)
        if shape.size > self.shape.size:
            appended = range(self.shape.size, shape.size)
            of_pass = self.order.hash_keys("appended", np.array([number]))
            hash_keys = subkeys(of_pass, np.array([appended.start]))
            left = left.joined(Pools.unread(appended, shape.unit, self.order.shuffle, hash_keys))
        rest = RestOfPass(left, shape.length, self.order.shuffle)
        return Passes(self.source, self.order, shape, position, rest, number + 1, self.changes + 1)


class MixSource(NamedTuple):
    """A source of a mix, whose keys start at `first_key` among those of the mix."""

    name: str
    stream: Stream | None  # None if it has been removed from the mix since
    first_key: int = 0


class Mixture(NamedTuple):
    """Sources that take turns by weight."""

    node: Node
    sources: Sequence[MixSource]
    turns: Scheduled  # for a position: which source gives the row, and its position in that source

    def draw(self, positions: Ints, slots: Slots | None) -> Rows:
        if not self.sources[0].name:  # data that is no mix has every turn
            return self.draw_from(0, positions, slots)
        chosen, own_positions = self.turns.draw(positions)
        rows = Rows.empty(len(positions))
        for number, where, own_slots in by_source(chosen, slots, self.turns.counts):
            rows.put(where, self.draw_from(number, own_positions[where], own_slots))
        return rows

    def draw_from(self, number: int, positions: Ints, slots: Slots | None) -> Rows:
        """The rows at these positions of one source's own stream."""
        source = self.sources[number]
        if source.stream is None:  # its keys say which source it was
            return Rows(np.full_like(positions, -1 - number), np.zeros_like(positions))
        keys, passes = source.stream.draw(positions, slots)
        return Rows(keys + source.first_key, passes)


# Both have `node`, the dataset that the keys are of, and `draw`, which gives the rows at some
# positions. Under "blocks", which row a position gets depends on the others in its window. The
# positions are then of one window, and `slots` describes it.
Stream = Passes | Mixture


def turns_of(blend: Blend, order: Order) -> Scheduled:
    (shuffle_key,) = order.hash_keys("turns", np.zeros(1, np.int64))
    key = shuffle_key if blend.order == "shuffled" else None
    return Scheduled(
        blend.weights, blend.origin, blend.cursors, blend.owed, key, blend.carries_debts
    )


def _stream_of(node: Node, order: Order, carries_debts: bool) -> Stream:
    """The stream of a dataset that has never changed. `carries_debts` is as for `Scheduled`."""
    if not isinstance(node, Mix):
        return Passes(node, order, shape_of(node))
    sources = []
    for number, (name, child) in enumerate(zip(node.names, node.children, strict=True)):
        stream = _stream_of(child, node.order_of(number, order), carries_debts)
        sources.append(MixSource(name, stream, int(node.first_keys[number])))
    blend = dataclasses.replace(Blend.at_start(node), carries_debts=carries_debts)
    return Mixture(node, sources, turns_of(blend, order))


# Data that is no mix is the one source of this.
_ALONE = Blend(0, [""], [(0, [1])], [0])


class Standing(NamedTuple):
    """The rows that a source has given, and what it is owed, as `Scheduled.owed_at` counts."""

    cursor: int = 0
    owed: int = 0


class RunStreams:
    """Everything is worked out when it is first needed, so a long history costs little."""

    def __init__(self, node: Node, history: History) -> None:
        self._node, self._history, self._sources = node, history, named_sources(node)
        self.order = Order(history.settings.seed, history.settings.shuffle)
        self._blends: dict[int, Blend] = {}
        self._turns: dict[int, Scheduled] = {}
        self._mixtures: dict[int, Mixture] = {}
        self._buckets: dict[int, Passes] = {}
        self._phases: dict[str, list[Stream]] = {}

    def blend(self, stage: int) -> Blend:
        stages, known = self._history.stages, stage
        while stages[known].change and not stages[known].blend and known not in self._blends:
            known -= 1
        blend = self._blends.get(known) or stages[known].blend or _ALONE
        for number in range(known + 1, stage + 1):
            change = stages[number].change
            assert change is not None
            blend = self._blends[number] = change.apply(blend, turns_of(blend, self.order))
        return blend

    def _names(self, stage: int) -> list[str]:
        stages = self._history.stages
        while stages[stage].change and not stages[stage].blend:
            stage -= 1
        return self.blend(stage).sources

    def turns(self, stage: int) -> Scheduled:
        if stage not in self._turns:
            self._turns[stage] = turns_of(self.blend(stage), self.order)
        return self._turns[stage]

    def latest_names(self, stage: int) -> list[str]:
        """For each source of this stage, the name that the history knows it by."""
        step, names = self._history.stages[stage].step, self._names(stage)
        # A name that a rename has set free can be taken again. It belongs to the source that
        # changed first after this stage.
        owners: dict[str, tuple[float, str]] = {}
        for latest, past in self._history.changed_sources.items():
            then = next((each for each in past.earlier if each.step > step), None)
            if then and then.step < owners.get(then.name, (math.inf,))[0]:
                owners[then.name] = then.step, latest
        return [owners[name][1] if name in owners else name for name in names]

    def standings(self, stage: int, position: int) -> dict[str, Standing]:
        """Where each source stands, by its latest name. Those that have left count too."""
        stages, found = self._history.stages, dict[str, Standing]()
        for number in range(stage, -1, -1):
            if number < stage and stages[number + 1].change:  # which has the same sources
                continue
            names = self.latest_names(number)
            if not found.keys() >= set(names):
                turns = self.turns(number)
                end = position if number == stage else stages[number + 1].position
                owed = turns.owed_at(end) or [0] * len(names)
                each = map(Standing, turns.counts(end).tolist(), owed)
                found = dict(zip(names, each, strict=True)) | found
                if found.keys() >= self._history.sources.keys():
                    break
        return found

    def source_at(self, name: str, step: int) -> Stream:
        """The stream that a present source had at the batch with this number."""
        past = self._history.changed_sources.get(name, SourceHistory(name, []))
        if name not in self._phases:
            self._phases[name] = self._make_phases(name, past)
        return self._phases[name][sum(each.step <= step for each in past.earlier)]

    def _make_phases(self, name: str, past: SourceHistory) -> list[Stream]:
        """The stream before each of its changes, and after the last."""
        source, order = self._sources[name], self.order.inside(name, past.seeded_as)
        if isinstance(source, Mix):  # only its name can have changed
            carries_debts = "carries_debts" in self._history.sources[name]
            return [_stream_of(source, order, carries_debts)] * (len(past.earlier) + 1)
        shapes = [*(each.shape for each in past.earlier), shape_of(source)]
        phases = [Passes(source, order, shapes[0])]
        for earlier, shape in zip(past.earlier, shapes[1:], strict=True):
            phases.append(phases[-1].changed(earlier.cursor, shape))
        return list(phases)

    def bucket(self, number: int) -> Passes:
        """The stream of one of the buckets that the data has."""
        if number not in self._buckets:
            assert isinstance(self._node, Buckets)
            alone = self._node.only(number)
            self._buckets[number] = Passes(alone, self.order, shape_of(alone))
        return self._buckets[number]

    def mixture(self, stage: int) -> Mixture:
        if stage not in self._mixtures:
            self._mixtures[stage] = self._make_mixture(stage)
        return self._mixtures[stage]

    def _make_mixture(self, stage: int) -> Mixture:
        step, blend = self._history.stages[stage].step, self.blend(stage)
        latest = dict(zip(blend.sources, self.latest_names(stage), strict=True))
        streams = {
            name: self.source_at(latest[name], step)
            for name in blend.sources
            if latest[name] in self._sources
        }
        node = streams[""].node if "" in streams else self._node
        if self._history.changed_sources and streams and isinstance(node, Mix):
            changed_sources = self._history.changed_sources
            seeds = [
                changed_sources[latest[n]].seeded_as if latest[n] in changed_sources else n
                for n in streams
            ]
            is_kept = [name in streams for name in blend.sources]
            schedule = [
                (start, [weight for weight, kept in zip(weights, is_kept, strict=True) if kept])
                for start, weights in blend.weights
            ]
            node = node.with_sources({n: s.node for n, s in streams.items()}, seeds, schedule)
        first_keys = {}
        if isinstance(node, Mix):
            first_keys = dict(zip(node.names, node.first_keys.tolist(), strict=False))
        sources = [MixSource(n, streams.get(n), first_keys.get(n, 0)) for n in blend.sources]
        return Mixture(node, sources, self.turns(stage))


class _Window(NamedTuple):
    stage: int
    start: int  # its first position


class BrokenWindows:
    """The windows of "blocks" that a new stage broke off. Their rows keep the places dealt them."""

    def __init__(self, stages: Sequence[Stage], streams: RunStreams) -> None:
        self._streams, self._batch_size = streams, stages[0].batch_size
        self._window_rows = WINDOW_STEPS * self._batch_size
        self._windows: list[_Window] = []
        self._windows_before_stage = [0]
        for number, (stage, following) in enumerate(itertools.pairwise(stages)):
            rows_given = (following.position - stage.position) % self._window_rows
            if rows_given:
                self._windows.append(_Window(number, following.position - rows_given))
            self._windows_before_stage.append(len(self._windows))
        # For each source: how many of its rows the first n broken windows have dealt, by n.
        self._dealt: dict[str, Ints] = {}
        for number, window in enumerate(self._windows, 1):
            counts = streams.turns(window.stage).counts(window.start + self._window_rows)
            for name, count in zip(streams.latest_names(window.stage), counts, strict=True):
                if name not in self._dealt:
                    self._dealt[name] = np.zeros(len(self._windows) + 1, np.int64)
                self._dealt[name][number] = count
        self._dealt = {name: np.maximum.accumulate(each) for name, each in self._dealt.items()}

    def dealt(self) -> dict[str, int]:
        """For each source, how many of its rows all broken windows have dealt."""
        return {name: int(each[-1]) for name, each in self._dealt.items()}

    def have_dealt_from(self, stage: int, window: range) -> bool:
        """Whether a window of this stage holds a row that a broken one has dealt."""
        turns, earlier = self._streams.turns(stage), self._windows_before_stage[stage]
        first, end = turns.counts(window.start), turns.counts(window.stop)
        return any(
            first[source] < min(end[source], self._dealt[name][earlier])
            for source, name in enumerate(self._streams.latest_names(stage))
            if name in self._dealt
        )

    def draw(self, stage: int, window_positions: range) -> Rows:
        """The rows of one whole window of this stage."""
        positions = np.arange(window_positions.start, window_positions.stop)
        slots = Slots.of_all((positions - window_positions.start) % self._batch_size)
        mixture, earlier = self._streams.mixture(stage), self._windows_before_stage[stage]
        chosen, own_positions = mixture.turns.draw(positions)
        rows, names = Rows.empty(len(positions)), self._streams.latest_names(stage)
        turns_of_window: dict[int, tuple[Ints, Ints]] = {}
        for source, of_source in groups(chosen):
            name = names[source]
            dealt = self._dealt.get(name, np.zeros(earlier + 1, np.int64))
            # The first window that dealt each row; `earlier` if none of them did.
            dealers = dealt[1 : earlier + 1].searchsorted(own_positions[of_source], side="right")
            for dealer, among in groups(dealers):
                where = of_source[among]
                wanted = own_positions[where]
                if dealer == earlier:
                    rows.put(where, mixture.draw_from(source, wanted, slots.take(where)))
                    continue
                window = self._windows[dealer]
                if dealer not in turns_of_window:
                    all_positions = window.start + np.arange(self._window_rows)
                    turns_of_window[dealer] = self._streams.turns(window.stage).draw(all_positions)
                old_chosen, old_positions = turns_of_window[dealer]
                is_its = old_chosen == self._streams.latest_names(window.stage).index(name)
                places = np.flatnonzero(is_its & (old_positions >= dealt[dealer]))
                old_slots = Slots.of_all(places % self._batch_size)
                found = mixture.draw_from(source, old_positions[places], old_slots)
                rows.put(where, found.take(wanted - old_positions[places[0]]))
        return rows
