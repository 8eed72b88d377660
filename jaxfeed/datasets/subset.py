"""Fixed subsets: slices, `select`, `filter` and `split`."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.maps import function_of
from jaxfeed.datasets.request import Place, Request, Spans
from jaxfeed.errors import InputError
from jaxfeed.order.permutation import permute
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest, key
from jaxfeed.support.progress import progress


class Subset(Dataset):
    def __init__(self, parent: Dataset, indices: Ints | range) -> None:
        self._parent, self._indices = parent, indices
        self._traits = parent._traits.but(has=parent._traits.has - {"interleave"})

    def __len__(self) -> int:
        return len(self._indices)

    @functools.cached_property
    def fingerprint(self) -> str:
        chosen: Any = self._indices
        if isinstance(chosen, range):
            chosen = [*chosen[:2], len(chosen)]
        return digest("subset", self._parent.fingerprint, chosen)

    @property
    def version(self) -> int | None:
        return self._parent.version

    def _above(self, request: Request) -> Request:
        if isinstance(self._indices, range):
            indices = self._indices.start + request.keys * self._indices.step
        else:
            indices = self._indices[request.keys]
        return request.at(self._parent._keys(indices))

    def _batch(self, request: Request) -> Batch:
        return self._parent._batch(self._above(request))

    def _rows(self, request: Request) -> Iterator[Row]:
        return self._parent._rows(self._above(request))

    def _lengths(self, name: str, request: Request) -> Ints:
        return self._parent._lengths(name, self._above(request))

    def _spans(self, request: Request, spans: Spans) -> dict[str, NDArray[Any]]:
        return self._parent._spans(self._above(request), spans)

    def _locate(self, request: Request, spans: Spans | None = None) -> Iterator[Place]:
        return self._parent._locate(self._above(request), spans)

    def _row_bytes(self) -> int:
        return self._parent._row_bytes()

    def _keep(self, names: tuple[str, ...]) -> Dataset:
        return Subset(self._parent._keep(names), self._indices)

    def _encoded(self, names: Sequence[str]) -> Dataset:
        return Subset(self._parent._encoded(names), self._indices)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "made": f"a subset of {len(self._parent)} rows"}


def _length_for_subsets(data: Dataset) -> int:
    if "regroup" in data._traits.has:
        raise InputError(
            'The rows of a "whole" pack hold other documents in every shuffled epoch, so subsets '
            "of them would leak into each other. Select or split the documents, then pack each."
        )
    return len(data)


def select(data: Dataset, chosen: Any) -> Dataset:
    length = _length_for_subsets(data)
    if isinstance(chosen, range) and all(0 <= i < length for i in (*chosen[:1], *chosen[-1:])):
        return Subset(data, chosen)
    try:
        indices = np.asarray(chosen)
    except (ValueError, OverflowError):
        indices = np.asarray(None)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise InputError("select takes a list or 1-D array of integers, or a boolean mask.")
    if indices.dtype == bool:
        if len(indices) != length:
            raise InputError(f"The mask has {len(indices)} values, but there are {length} rows.")
        indices = np.flatnonzero(indices)
    if len(outside := indices[(indices >= length) | (indices < -length)]):
        raise InputError(f"select names row {outside[0]}, but there are only {length} rows.")
    indices = indices.astype(np.int64) % max(1, length)  # a copy, which the caller cannot change
    # Evenly spaced indices get the form of a slice, and with it the same fingerprint.
    step = int(indices[1] - indices[0]) if len(indices) > 1 else 1
    if step and (np.diff(indices) == step).all():
        first = int(indices[0]) if len(indices) else 0
        return Subset(data, range(first, first + step * len(indices), step))
    return Subset(data, indices)


def filter_rows(data: Dataset, fn: Any) -> Dataset:
    function, stage = function_of(fn, "filter")
    mask, done = np.empty(_length_for_subsets(data), bool), 0
    with progress("filter", len(mask), " rows") as bar:
        for request in data._scan():
            for at, row in enumerate(data._rows(request)):
                try:
                    mask[done + at] = bool(function(row))
                except Exception as error:
                    raise data._failure(request, at, stage, error) from error
            done += len(request.keys)
            bar.update(len(request.keys))
    return select(data, mask)


def split(data: Dataset, fractions: Mapping[str, float], seed: int) -> dict[str, Dataset]:
    length = _length_for_subsets(data)
    if not (
        isinstance(fractions, Mapping)
        and all(isinstance(name, str) for name in fractions)
        and all(isinstance(share, numbers.Real) and share >= 0 for share in fractions.values())
        and math.isclose(sum(fractions.values()), 1, abs_tol=1e-6)
    ):
        raise InputError(
            'split takes fractions that add up to 1, such as {"train": 0.9, "val": 0.1}, '
            f"not {fractions!r}."
        )
    split_key = key("split", checks.integer("seed", seed, 0, 2**64 - 1))
    names = sorted(fractions)
    ends = [round(length * share) for share in np.cumsum([fractions[n] for n in names[:-1]])]
    owner = np.empty(length, np.int32)
    for start in range(0, length, 1 << 16):
        rows = np.arange(start, min(start + (1 << 16), length))
        owner[rows] = np.searchsorted(ends, permute(rows, length, split_key), side="right")
    return {name: select(data, owner == names.index(name)) for name in fractions}
