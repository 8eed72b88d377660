"""The stream of each stage of a run, with every source as it was then."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.feed.building.plans import Rows
from jaxfeed.feed.sampling.shapes import shape_of
from jaxfeed.feed.sampling.stages import Blend, Stage
from jaxfeed.feed.sampling.state import History, SourceHistory, named_sources
from jaxfeed.feed.sampling.streams import MixSource, Mixture, Passes, stream_of, turns_of
from jaxfeed.order.blend import Scheduled
from jaxfeed.order.dealing import Slots
from jaxfeed.order.shuffles import WINDOW_STEPS
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints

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
        self._phases: dict[str, list[Passes | Mixture]] = {}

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

    def source_at(self, name: str, step: int) -> Passes | Mixture:
        """The stream that a present source had at the batch with this number."""
        past = self._history.changed_sources.get(name, SourceHistory(name, []))
        if name not in self._phases:
            self._phases[name] = self._make_phases(name, past)
        return self._phases[name][sum(each.step <= step for each in past.earlier)]

    def _make_phases(self, name: str, past: SourceHistory) -> list[Passes | Mixture]:
        """The stream before each of its changes, and after the last."""
        source, order = self._sources[name], self.order.inside(name, past.seeded_as)
        if isinstance(source, Mix):  # only its name can have changed
            carries_debts = "carries_debts" in self._history.sources[name]
            return [stream_of(source, order, carries_debts)] * (len(past.earlier) + 1)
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
