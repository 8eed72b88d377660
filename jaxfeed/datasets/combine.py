"""Finite combinations of datasets: `concat` and `interleave`."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.request import Order, Place, Request, Spans, Traits, join_names
from jaxfeed.errors import InputError
from jaxfeed.order.blend import Even, RoundRobin
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket, expand, groups, starts_of
from jaxfeed.support.hashing import Ints, digest


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The datasets one after the other. Under a shuffle they are one source."""
    parts = list(datasets) if not isinstance(datasets, Dataset | Mapping | str) else []
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise InputError("concat takes a list of one or more datasets, as in concat([a, b]).")
    return Concat(parts, [""] * len(parts))


def interleave(datasets: Mapping[str, Dataset], order: str = "even") -> Dataset:
    """Every row of every source exactly once per epoch.

    "even" spreads each source over the epoch. "round_robin" takes one row from each in turn, in
    the order given, until it is used up.
    """
    names = source_names("interleave", datasets)
    if checks.choice("order", order, ("even", "round_robin")) == "even":
        names.sort()
    return Interleave([datasets[name] for name in names], names, order)


def source_names(caller: str, datasets: Any) -> list[str]:
    if not isinstance(datasets, Mapping) or not datasets:
        raise InputError(f'{caller} takes named datasets, as in {caller}({{"a": a, "b": b}}).')
    for name, data in datasets.items():
        if not isinstance(name, str) or not name or "/" in name:
            raise InputError(f'A source needs a name that is text without "/", not {name!r}.')
        if not isinstance(data, Dataset):
            raise InputError(
                f"Source {name!r} is a {type(data).__name__}, not a dataset. "
                "Open it with jaxfeed.load or jaxfeed.from_source."
            )
    return list(datasets)


def joint_traits(sources: Sequence[Dataset], names: Sequence[str]) -> Traits:
    every = [source._traits for source in sources]
    tokenizers = {
        traits.tokenizer["vocabulary"]: (name or number, traits.tokenizer)
        for number, (name, traits) in enumerate(zip(names, every, strict=True))
        if traits.tokenizer
    }
    if len(tokenizers) > 1:
        (one, first), (other, second), *_ = tokenizers.values()
        raise InputError(
            f"Source {one!r} was made with the tokenizer {first['name']} and source {other!r} "
            f"with {second['name']}, so their ids mean different things. Convert both with one."
        )
    known = [traits.columns for traits in every if traits.columns is not None]
    return Traits(
        batches.common_columns(known) if len(known) == len(every) else None,
        next((tokenizer for _, tokenizer in tokenizers.values()), None),
        max(traits.random_maps for traits in every),
        frozenset().union(*(traits.has for traits in every)),
    )


def read_merged(
    reads: Iterable[tuple[Dataset, Ints, Request]], count: int, traits: Traits
) -> Batch:
    """One batch from several sources, each with the places of its rows."""

    def parts() -> Iterator[tuple[Batch, Ints]]:
        for source, where, request in reads:
            part = source._batch(request)
            request.trace.enter("stack")
            yield part, where

    return batches.merge_lazily(parts(), count, traits.columns)


class _Combination(Dataset):
    """A row's key counts through the sources one after the other."""

    def __init__(self, sources: Sequence[Dataset], names: Sequence[str]) -> None:
        self._sources, self._names = sources, names
        self._bounds = bounds_of([len(source) for source in sources])
        self._traits = joint_traits(sources, names)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    @abc.abstractmethod
    def _over(self, change: Callable[[Dataset], Dataset]) -> Dataset: ...

    def _source_keys(self, source: Dataset, keys: Ints) -> Ints:
        return keys

    def _dispatch(self, request: Request) -> Iterator[tuple[Dataset, Ints, Request]]:
        for number, where in groups(bucket(self._bounds, request.keys)):
            source = self._sources[number]
            keys = self._source_keys(source, request.keys[where] - self._bounds[number])
            order = request.order.inside(self._names[number])
            yield source, where, Request(keys, request.passes[where], order, request.trace)

    def _batch(self, request: Request) -> Batch:
        return read_merged(self._dispatch(request), len(request.keys), self._traits)

    def _rows(self, request: Request) -> Iterator[Row]:
        streams = np.empty(len(request.keys), object)
        for source, where, part in self._dispatch(request):
            streams[where] = source._rows(part)
        return map(next, streams)

    def _lengths(self, name: str, request: Request) -> Ints:
        lengths = np.empty_like(request.keys)
        for source, where, part in self._dispatch(request):
            lengths[where] = source._lengths(name, part)
        return lengths

    def _spans(self, request: Request, spans: Spans) -> dict[str, NDArray[Any]]:
        parts, places, first = [], [], starts_of(spans.size)
        for source, where, part in self._dispatch(request):
            parts.append(source._spans(part, spans.take(where)))
            span, offset = expand(spans.size[where])
            places.append(first[where][span] + offset)
        return batches.merge(parts, places)

    def _locate(self, request: Request, spans: Spans | None = None) -> Iterator[Place]:
        for source, where, part in self._dispatch(request):
            for place in source._locate(part, spans and spans.take(where)):
                yield place._replace(rows=where[place.rows])

    def _row_bytes(self) -> int:
        return max(source._row_bytes() for source in self._sources)

    def _keep(self, names: tuple[str, ...]) -> Dataset:
        return self._over(lambda source: source._keep(names))

    def _encoded(self, names: Sequence[str]) -> Dataset:
        return self._over(lambda source: source._encoded(names))


class Concat(_Combination):
    def __init__(self, sources: Sequence[Dataset], names: Sequence[str]) -> None:
        super().__init__(sources, names)
        self._traits = self._traits.but(has=self._traits.has - {"interleave"})

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("concat", [source.fingerprint for source in self._sources])

    def _over(self, change: Callable[[Dataset], Dataset]) -> Dataset:
        return Concat([change(source) for source in self._sources], self._names)

    def _source_keys(self, source: Dataset, keys: Ints) -> Ints:
        return source._keys(keys)

    def _describe(self) -> dict[str, Any]:
        sizes = checks.listing(np.diff(self._bounds).tolist())
        return {**super()._describe(), "made": f"a concat of {sizes} rows"}


class Interleave(_Combination):
    def __init__(self, sources: Sequence[Dataset], names: Sequence[str], order: str) -> None:
        super().__init__(sources, names)
        self._traits, self._kind = self._traits.but("interleave"), order
        lengths = np.diff(self._bounds).tolist()
        self._turns = Even(lengths) if order == "even" else RoundRobin(lengths)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self._kind, self._names, [source.fingerprint for source in self._sources])

    def _over(self, change: Callable[[Dataset], Dataset]) -> Dataset:
        return Interleave([change(source) for source in self._sources], self._names, self._kind)

    def _order(
        self, positions: Ints, passes: Ints, order: Order, slots: Ints | None = None
    ) -> Ints:
        chosen, counts = self._turns.draw(positions)
        keys = self._bounds[chosen]
        for number, where in groups(chosen):
            keys[where] += self._sources[number]._order(
                counts[where],
                passes[where],
                order.inside(self._names[number]),
                None if slots is None else slots[where],
            )
        return keys

    def _source_names(self) -> list[str]:
        pairs = zip(self._names, self._sources, strict=True)
        return [join_names(name, inner) for name, data in pairs for inner in data._source_names()]

    @functools.cached_property
    def _first_name(self) -> Ints:
        return bounds_of([len(source._source_names()) for source in self._sources])

    def _source_of(self, keys: Ints) -> Ints:
        chosen = bucket(self._bounds, keys)
        numbers = self._first_name[chosen]
        for number, where in groups(chosen) if self._first_name[-1] > len(self._sources) else ():
            numbers[where] += self._sources[number]._source_of(keys[where] - self._bounds[number])
        return numbers

    def _describe(self) -> dict[str, Any]:
        sizes = checks.listing(zip(self._names, np.diff(self._bounds).tolist(), strict=True))
        return {**super()._describe(), "made": f"an interleave ({self._kind}) of {sizes}"}
