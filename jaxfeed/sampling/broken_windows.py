"""Windows of `shuffle="blocks"` in a mix whose weights have changed.

A change of weights breaks off the window under way. That window had already dealt some rows of
each source to its later steps. Each source gives those first, so that none is lost or repeated.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.building.plans import Rows
from jaxfeed.order.blocks import WINDOW_STEPS
from jaxfeed.order.dealing import Slots
from jaxfeed.sampling.run_streams import RunStreams
from jaxfeed.sampling.stages import Stage
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints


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
