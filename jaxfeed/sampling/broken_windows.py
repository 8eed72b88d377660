"""Windows of `shuffle="blocks"` in a mix whose weights have changed.

A change of weights breaks off the window under way. That window had already dealt some rows of
each source to its later steps. Each source gives those first, so that none is lost or repeated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed.building.plans import Rows
from jaxfeed.order.blocks import WINDOW_STEPS
from jaxfeed.sampling.stages import Stage
from jaxfeed.sampling.streams import Mixture
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints


class _Window(NamedTuple):
    mixture: Mixture
    start: int  # its first position


class BrokenWindows:
    def __init__(self, stages: Sequence[Stage], mixtures: Sequence[Mixture]) -> None:
        self._mixtures, self._batch_size = mixtures, stages[0].batch_size
        self._window_rows = WINDOW_STEPS * self._batch_size
        self._windows: list[_Window] = []
        self._windows_before_stage = [0]
        for stage, following, mixture in zip(stages, stages[1:], mixtures, strict=False):
            rows_given = (following.position - stage.position) % self._window_rows
            if rows_given:
                self._windows.append(_Window(mixture, following.position - rows_given))
            self._windows_before_stage.append(len(self._windows))
        # For each source: how many of its rows the first n broken windows have dealt, by n.
        self._dealt: dict[str, Ints] = {}
        for number, window in enumerate(self._windows, 1):
            for name, count in window.mixture.cursors_at(window.start + self._window_rows).items():
                if name not in self._dealt:
                    self._dealt[name] = np.zeros(len(self._windows) + 1, np.int64)
                self._dealt[name][number] = count
        self._dealt = {name: np.maximum.accumulate(each) for name, each in self._dealt.items()}

    def draw(self, stage: int, positions: Ints, slots: Ints) -> Rows:
        """The rows of one whole window of this stage."""
        mixture, earlier = self._mixtures[stage], self._windows_before_stage[stage]
        chosen, own_positions = mixture.turns.draw(positions)
        rows = Rows.empty(len(positions))
        turns_of_window: dict[int, tuple[Ints, Ints]] = {}
        for source, of_source in groups(chosen):
            name = mixture.blend.sources[source]
            dealt = self._dealt.get(name, np.zeros(earlier + 1, np.int64))
            # The first window that dealt each row; `earlier` if none of them did.
            dealers = dealt[1 : earlier + 1].searchsorted(own_positions[of_source], side="right")
            for dealer, among in groups(dealers):
                where = of_source[among]
                wanted = own_positions[where]
                if dealer == earlier:
                    rows.put(where, mixture.draw_from(source, wanted, slots[where]))
                    continue
                window = self._windows[dealer]
                if dealer not in turns_of_window:
                    all_positions = window.start + np.arange(self._window_rows)
                    turns_of_window[dealer] = window.mixture.turns.draw(all_positions)
                old_chosen, old_positions = turns_of_window[dealer]
                is_its = old_chosen == window.mixture.blend.sources.index(name)
                places = np.flatnonzero(is_its & (old_positions >= dealt[dealer]))
                found = mixture.draw_from(source, old_positions[places], places % self._batch_size)
                rows.put(where, found.take(wanted - old_positions[places[0]]))
        return rows
