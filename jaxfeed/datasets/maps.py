"""Views that run a function on rows or batches, or leave fields out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.dataset import Dataset, View
from jaxfeed.datasets.request import Request
from jaxfeed.errors import InputError, RecordError, is_accident
from jaxfeed.storage.columns import Columns
from jaxfeed.support import checks


def function_of(fn: Any, method: str) -> tuple[Callable[..., Any], str]:
    """The callable in a function or in one of Grain's transform objects, and its stage's name."""
    function = getattr(fn, method, fn)
    if isinstance(fn, type) and function is not fn:
        raise InputError(f"{method} takes an object, not the class: write {fn.__name__}().")
    if not callable(function):
        other = {"map": "random_map", "random_map": "map"}.get(method)
        hint = f" It belongs in {other}." if other and hasattr(fn, other) else ""
        raise InputError(f"{method} takes a function, not {fn!r}.{hint}")
    name = getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__.lstrip("_"))
    return function, f"{method} {name}"


class RowMap(View):
    def __init__(self, parent: Dataset, fn: Any, random: bool) -> None:
        self._function, self._stage = function_of(fn, "random_map" if random else "map")
        # jaxfeed's media transforms are faster from files, since they decode only what they need.
        parent = parent._encoded(getattr(fn, "_takes_encoded", ()))
        self._number = parent._traits.random_maps if random else None
        maps = parent._traits.random_maps + random
        super().__init__(parent, parent._traits.but("map", "code", columns=None, random_maps=maps))

    def _rows(self, request: Request) -> Iterator[Row]:
        seeds = self._seeds(request)
        for at, row in enumerate(self._parent._rows(request)):
            request.trace.enter(self._stage)
            try:
                if seeds:
                    result = self._function(row, np.random.Generator(np.random.PCG64(seeds[at])))
                else:
                    result = self._function(row)
            except Exception as error:
                raise self._failure(request, at, self._stage, error) from error
            if not isinstance(result, Mapping):
                mistake = InputError(
                    f"it returned {type(result).__name__} instead of a dict. "
                    "A map cannot drop or add rows; use filter, or a transform when converting."
                )
                raise self._failure(request, at, self._stage, mistake)
            yield dict(result)

    def _seeds(self, request: Request) -> list[int]:
        if self._number is None:
            return []
        of_pass = request.order.keys(f"random_map {self._number}", request.passes).tolist()
        return [high << 64 | low for high, low in zip(of_pass, request.keys.tolist(), strict=True)]


class BatchMap(View):
    def __init__(self, parent: Dataset, fn: Any) -> None:
        self._function, self._stage = function_of(fn, "map")
        super().__init__(parent, parent._traits.but("map", "code", columns=None))

    def _batch(self, request: Request) -> Batch:
        batch, count = self._parent._batch(request), len(request.keys)
        request.trace.enter(self._stage)
        try:
            return _checked(self._function(batch), count)
        except Exception as error:
            if count == 1:
                raise self._failure(request, 0, self._stage, error) from error
            if not is_accident(error):
                for row in range(count):  # raises for the row that is to blame, if one is
                    self._batch(request.take(slice(row, row + 1)))
            failure = RecordError(
                f"{self._stage} failed on a batch of {count} rows: {type(error).__name__}: {error}"
            )
            failure.source, failure.skippable = request.order.source, not is_accident(error)
            raise failure from error


def _checked(result: Any, count: int) -> Batch:
    if not isinstance(result, Mapping):
        raise InputError(f"it returned {type(result).__name__} instead of a dict.")
    batch: Batch = {}
    for name, values in result.items():
        if isinstance(values, Mapping):
            batch[name] = _checked(values, count)
            continue
        batch[name] = list(values) if isinstance(values, list | tuple) else np.asarray(values)
        if getattr(batch[name], "ndim", 1) == 0 or len(batch[name]) != count:
            raise InputError(
                f"it was given {count} rows, but field {name!r} of its result has another "
                "number. A batched map returns one value per row in every field."
            )
    return batch


def kept_names(columns: Columns, names: Sequence[str]) -> tuple[Columns, list[str]]:
    """The columns that `names` need, and the fields that rows then have: audio brings its rate."""
    rates = {
        f"{n}_rate": n for n, c in columns.items() if isinstance(c.type, fields.Audio) and c.decoded
    }
    for name in names:
        if name not in columns and name not in rates:
            raise checks.no_field(name, [*columns, *rates])
    kept = {name: columns[name] for name in names if name in columns}
    return kept, [*names, *(rate for rate, n in rates.items() if n in kept and rate not in names)]


class Keep(View):
    def __init__(self, parent: Dataset, names: Sequence[str]) -> None:
        columns, self._names = parent._traits.columns, list(names)
        if columns is not None:
            columns, self._names = kept_names(columns, names)
        super().__init__(parent, parent._traits.but(columns=columns))

    def _batch(self, request: Request) -> Batch:
        if self._traits.columns is None:  # the fields left out may not be fit for a batch
            return batches.collate(list(self._rows(request)))
        return self._pick(self._parent._batch(request))

    def _rows(self, request: Request) -> Iterator[Row]:
        return map(self._pick, self._parent._rows(request))

    def _pick(self, row: Row) -> Row:
        try:
            return {name: row[name] for name in self._names}
        except KeyError as error:
            raise checks.no_field(error.args[0], row) from None
