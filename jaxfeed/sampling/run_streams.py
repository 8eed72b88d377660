"""The stream of each stage of a run, with every source as it was at that time."""

from __future__ import annotations

import math
from typing import NamedTuple

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.request import Order
from jaxfeed.datasets.views.buckets import Buckets
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.order.blend import Scheduled
from jaxfeed.sampling.passes import Passes
from jaxfeed.sampling.shapes import shape_of
from jaxfeed.sampling.stages import Blend
from jaxfeed.sampling.state import History, Past, named_sources
from jaxfeed.sampling.streams import MixSource, Mixture, stream_of, turns_of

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
        for latest, past in self._history.pasts.items():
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
        past = self._history.pasts.get(name, Past(name, []))
        if name not in self._phases:
            self._phases[name] = self._make_phases(name, past)
        return self._phases[name][sum(each.step <= step for each in past.earlier)]

    def _make_phases(self, name: str, past: Past) -> list[Passes | Mixture]:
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
        if self._history.pasts and streams and isinstance(node, Mix):
            pasts = self._history.pasts
            seeds = [pasts[latest[n]].seeded_as if latest[n] in pasts else n for n in streams]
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
