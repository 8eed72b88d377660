"""An endless, weighted mix of datasets."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.combine import joint_traits, source_names
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.request import Draw, Order, join_names
from jaxfeed.errors import InputError, NoLengthError
from jaxfeed.order.blend import MAX_POSITION, Schedule, Scheduled, whole_weights
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, groups
from jaxfeed.support.hashing import Ints, digest


def mix(datasets: Mapping[str, Dataset], weights: Mapping[Any, Any] | None = None) -> Dataset:
    """Draws rows from the sources by weight, for ever. Each source cycles on its own.

    `weights` maps names to numbers, and is equal by default. It may also be a schedule of such
    dicts, keyed by the number of rows drawn from this mix.
    """
    names = sorted(source_names("mix", datasets))
    if weights is None:
        weights = dict.fromkeys(names, 1)
    if not isinstance(weights, Mapping) or not weights:
        raise InputError(f'weights must be a dict such as {{"a": 3, "b": 1}}, not {weights!r}.')
    if not all(isinstance(value, Mapping) for value in weights.values()):
        weights = {0: weights}
    starts = sorted(checks.integer("A key of a schedule", at, 0, MAX_POSITION) for at in weights)
    if starts[0] != 0:
        raise InputError(f"The schedule starts at row {starts[0]}. Give the weights for row 0 too.")
    schedule = [(start, _whole(weights[start], names, datasets)) for start in starts]
    return Mix([datasets[name] for name in names], names, schedule)


def _whole(
    weights: Mapping[Any, Any], names: list[str], datasets: Mapping[str, Dataset]
) -> list[int]:
    for name, weight in weights.items():
        if name not in datasets:
            raise InputError(
                f"There is a weight for {name!r}, but no such source.{checks.suggest(name, names)} "
                f"The sources are {checks.listing(names)}."
            )
        if (
            isinstance(weight, bool)
            or not isinstance(weight, numbers.Real)
            or not 0 <= float(weight) < math.inf
        ):
            raise InputError(f"The weight of {name!r} must be a number from 0 up, not {weight!r}.")
        if weight and not datasets[name]:
            raise InputError(f"Source {name!r} is empty, but has weight. Remove it, or give it 0.")
    if missing := [name for name in names if name not in weights]:
        raise InputError(
            f"There is no weight for {checks.listing(missing)}. To leave it out, give 0."
        )
    if not any(weights.values()):
        raise InputError("All weights are zero. Give at least one source a weight above 0.")
    return whole_weights([weights[name] for name in names])


class Mix(Dataset):
    """Transforms of a mix are applied to each of its sources, so a mix is always outermost."""

    def __init__(
        self, sources: Sequence[Dataset], names: Sequence[str], schedule: Schedule
    ) -> None:
        self.sources, self.names, self.schedule = sources, names, schedule
        self._traits = joint_traits(sources, names)
        self._turns = Scheduled(schedule)
        self._first_part = bounds_of([len(source._parts()) for source in sources])

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("mix", self.names, [data.fingerprint for data in self.sources], self.schedule)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<jaxfeed mix of {checks.listing(self.names)}, fingerprint {self.fingerprint}>"

    def __len__(self) -> NoReturn:
        raise NoLengthError(
            "A mix is endless, so it has no length, indexing or subsets, and nests only in another "
            "mix. Do that to its sources before mixing, or use interleave, which is finite."
        )

    def __iter__(self) -> Iterator[Row]:
        raise NoLengthError("A mix is endless. Read it through a jaxfeed.Feed.")

    def _over(self, change: Callable[[Dataset], Dataset]) -> Dataset:
        return Mix([change(source) for source in self.sources], self.names, self.schedule)

    def map(self, fn: Any, batched: bool = False) -> Dataset:
        return self._over(lambda source: source.map(fn, batched))

    def random_map(self, fn: Any) -> Dataset:
        return self._over(lambda source: source.random_map(fn))

    def pad(self, field: str, length: int, value: Any = 0, truncate: bool = False) -> Dataset:
        return self._over(lambda source: source.pad(field, length, value, truncate))

    def pack(self, *args: Any, **options: Any) -> NoReturn:
        raise InputError(
            "A mix cannot be packed. Pack each source, then mix: weights count tokens."
        )

    def _keep(self, names: tuple[str, ...]) -> Dataset:
        return self._over(lambda source: source._keep(names))

    def _parts(self) -> list[tuple[str, Dataset]]:
        pairs = zip(self.names, self.sources, strict=True)
        return [(join_names(n, inner), part) for n, data in pairs for inner, part in data._parts()]

    def _draw(self, positions: Ints, order: Order, slots: Ints | None) -> Draw:
        return self.draw_from(*self._turns.draw(positions), order, slots)

    def draw_from(self, chosen: Ints, counts: Ints, order: Order, slots: Ints | None) -> Draw:
        """Row `counts[i]` of source `chosen[i]`."""
        table = np.empty((3, len(chosen)), np.int64)
        for number, where in groups(chosen):
            inner = order.inside(self.names[number])
            drawn = self.sources[number]._draw(
                counts[where], inner, None if slots is None else slots[where]
            )
            table[:, where] = drawn
        return Draw(table[0] + self._first_part[chosen], table[1], table[2])

    def _describe(self) -> dict[str, Any]:
        made = f"a mix of {checks.listing(self.names)} with weights {self.schedule}"
        return {"fingerprint": self.fingerprint, "rows": None, "version": None, "made": made[:300]}
