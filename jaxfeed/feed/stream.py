"""Which rows make up each step. Nothing here reads a record."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.mix import Mix
from jaxfeed.datasets.request import Draw, Order, Request, Trace
from jaxfeed.errors import InputError
from jaxfeed.feed.timeline import Blend, Stage, Stretch, Timeline
from jaxfeed.order.blend import Scheduled
from jaxfeed.order.blocks import WINDOW_STEPS
from jaxfeed.support import checks
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints

_PLAN_ROWS = 2048  # planned per NumPy call, for each source
_MOST_PLAN_ROWS = 65536


class Settings(NamedTuple):
    """The options that, with the data and the stages, decide every batch."""

    seed: int
    shuffle: bool | str
    repeat: bool
    remainder: str

    @classmethod
    def checked(cls, data: Any, seed: Any, shuffle: Any, repeat: Any, remainder: Any) -> Settings:
        if not isinstance(data, Dataset):
            raise InputError(
                f"The data must be a jaxfeed dataset, not a {type(data).__name__}. "
                "Open it with jaxfeed.load, or wrap it with jaxfeed.from_source."
            )
        if not data:
            raise InputError("The dataset is empty: it has no records to make a batch from.")
        if not isinstance(shuffle, bool | np.bool_) and shuffle != "blocks":
            raise InputError(f'shuffle must be True, False or "blocks", not {shuffle!r}.')
        return cls(
            checks.integer("seed", seed, 0, 2**64 - 1),
            shuffle if isinstance(shuffle, str) else bool(shuffle),
            checks.flag("repeat", repeat) or isinstance(data, Mix),
            checks.choice("remainder", remainder, ("pad", "drop")),
        )


def first_stage(data: Dataset, batch_size: int) -> Stage:
    if not isinstance(data, Mix):
        return Stage(0, 0, batch_size)
    return Stage(0, 0, batch_size, Blend(0, list(data.names), data.schedule, [0] * len(data.names)))


class Plan(NamedTuple):
    """Some slots of the batches from step `first` on. Arrays are (steps, slots)."""

    first: int
    rows: Draw
    real: Any  # False on padding, which repeats the first row of its global batch


class Stream:
    def __init__(self, data: Dataset, settings: Settings, stages: list[Stage]) -> None:
        self.data, self.settings = data, settings
        self.order = Order(settings.seed, settings.shuffle)
        self.parts = data._parts()
        rows = None if settings.repeat else len(data)
        self.timeline = Timeline(stages, rows, settings.remainder == "drop")
        self._turns: dict[int, Scheduled] = {}
        self._plans: dict[tuple[int, bytes], Plan] = {}
        self._planning = threading.Lock()

    def __reduce__(self) -> Any:
        return Stream, (self.data, self.settings, self.timeline.stages)

    def plan(self, step: int, slots: Ints) -> Plan:
        """A plan that includes `step`. Under "blocks" it is exactly that step's window."""
        stretch = self.timeline.stretch(step)
        steps = max(1, min(_PLAN_ROWS * (7 + len(self.parts)), _MOST_PLAN_ROWS) // len(slots))
        if self.settings.shuffle == "blocks":
            steps = WINDOW_STEPS
        first = step - (step - stretch.first) % steps
        key = first, slots.tobytes()
        with self._planning:
            if key not in self._plans:
                self._plans[key] = self._make(
                    stretch, first, min(first + steps, stretch.last), slots
                )
                if len(self._plans) > 3:
                    del self._plans[next(iter(self._plans))]
            return self._plans[key]

    def global_rows(self, step: int) -> Draw:
        """The real rows of a global batch."""
        stretch = self.timeline.stretch(step)
        slots = np.arange(stretch.batch_size)
        blocks = self.settings.shuffle == "blocks"
        plan = self.plan(step, slots) if blocks else self._make(stretch, step, step + 1, slots)
        return plan.rows.take((step - plan.first, plan.real[step - plan.first]))

    def requests(self, rows: Draw, trace: Trace) -> Iterator[tuple[Dataset, Ints, Request]]:
        """For each dataset that these rows come from, their places and what to ask it for."""
        for number, where in groups(rows.part):
            name, data = self.parts[number]
            order = self.order.inside(name)
            yield data, where, Request(rows.keys[where], rows.passes[where], order, trace)

    def _make(self, stretch: Stretch, first: int, last: int, slots: Ints) -> Plan:
        start, size = stretch.position_of(first), stretch.batch_size
        heads = start + size * np.arange(last - first)[:, None]
        real = heads + slots < stretch.end
        positions = np.where(real, heads + slots, heads)
        if self.settings.shuffle == "blocks":
            rows = self._window(stretch.stage, start, stretch.end).take(positions - start)
        else:
            drawn = self._draw(stretch.stage, positions.ravel())
            rows = Draw(*(part.reshape(positions.shape) for part in drawn))
        return Plan(first, rows, real)

    def _draw(self, stage: int, positions: Ints) -> Draw:
        if not isinstance(self.data, Mix):
            return self.data._draw(positions, self.order, None)
        return self._from_sources(stage, *self.turns(stage).draw(positions), None)

    def turns(self, stage: int) -> Scheduled:
        if stage not in self._turns:
            blend = self._blend(stage)
            self._turns[stage] = Scheduled(blend.weights, blend.origin, blend.cursors)
        return self._turns[stage]

    def _blend(self, stage: int) -> Blend:
        blend = self.timeline.stages[stage].blend
        assert blend is not None
        return blend

    def _from_sources(self, stage: int, chosen: Ints, counts: Ints, slots: Ints | None) -> Draw:
        """Rows of a mix, whose sources are numbered as in that stage."""
        assert isinstance(self.data, Mix)
        names = self._blend(stage).sources
        number_of = {name: number for number, name in enumerate(self.data.names)}
        present = np.array([number_of.get(name, -1) for name in names])[chosen]
        if (present < 0).any():
            part = np.full_like(chosen, -1)  # of a source that has been removed since
            rows = Draw(part, np.zeros_like(part), chosen.copy())
            kept = np.flatnonzero(present >= 0)
            found = self._from_sources(
                stage, chosen[kept], counts[kept], None if slots is None else slots[kept]
            )
            _assign(rows, kept, found)
            return rows
        return self.data.draw_from(present, counts, self.order, slots)

    def removed_source(self, step: int, rows: Draw) -> InputError:
        name = self._blend(self.timeline.stretch(step).stage).sources[rows.keys[rows.part < 0][0]]
        return InputError(
            f"Step {step} drew from source {name!r}, which has been removed from the mix. "
            "To go back to that step, put the source in again, with a weight of 0."
        )

    def _window(self, stage: int, start: int, end: int) -> Draw:
        """A whole window of "blocks": which row a slot gets depends on all the others."""
        size = self.timeline.stages[stage].batch_size
        positions = np.arange(start, min(start + WINDOW_STEPS * size, end))
        slots = (positions - start) % size
        if not isinstance(self.data, Mix):
            return self.data._draw(positions, self.order, slots)
        chosen, counts = self.turns(stage).draw(positions)
        rows = Draw(*np.empty((3, len(positions)), np.int64))
        pending = np.ones(len(positions), bool)
        # A change of weights breaks off a window. Its sources give the rest of their rows in it
        # first, so that none is lost or repeated.
        names = self._blend(stage).sources
        for earlier in range(stage):
            old_start = self._broken_window(earlier)
            if old_start is None:
                continue
            old_names = self._blend(earlier).sources
            old_end = old_start + WINDOW_STEPS * size
            fences = dict(zip(old_names, self.turns(earlier).counts(old_end).tolist(), strict=True))
            owed = pending & (counts < np.array([fences.get(name, 0) for name in names])[chosen])
            if not owed.any():
                continue
            old_rows = self._window(earlier, old_start, old_end)
            old_chosen, old_counts = self.turns(earlier).draw(np.arange(old_start, old_end))
            for number, where in groups(np.where(owed, chosen, -1)):
                if number >= 0:
                    theirs = np.flatnonzero(old_chosen == old_names.index(names[number]))
                    _assign(
                        rows, where, old_rows.take(theirs[counts[where] - old_counts[theirs[0]]])
                    )
            pending &= ~owed
        _assign(
            rows,
            pending,
            self._from_sources(stage, chosen[pending], counts[pending], slots[pending]),
        )
        return rows

    def _broken_window(self, stage: int) -> int | None:
        """The start of the window in which the next stage began, if it began inside one."""
        this, following = self.timeline.stages[stage : stage + 2]
        into = (following.position - this.position) % (WINDOW_STEPS * this.batch_size)
        return following.position - into if into else None


def _assign(rows: Draw, where: Any, found: Draw) -> None:
    for target, values in zip(rows, found, strict=True):
        target[where] = values
