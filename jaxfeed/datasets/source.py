"""Any indexable Python object as a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.request import Request, Traits
from jaxfeed.errors import InputError, StorageError, is_accident
from jaxfeed.support.hashing import digest


def from_source(source: Any, name: str) -> Dataset:
    """Wraps anything with `__len__` and a `__getitem__` that gives dicts.

    A restore checks only `name` and the length, so change the name when the content changes.
    """
    if (
        not hasattr(source, "__len__")
        or not hasattr(source, "__getitem__")
        or isinstance(source, str | dict)
    ):
        raise InputError(
            f"from_source needs a sequence of dicts, not a {type(source).__name__}. "
            "Write an iterable to disk with jaxfeed.convert, and open a path with jaxfeed.load."
        )
    if not isinstance(name, str) or not name:
        raise InputError(f"from_source needs a name for the data, not {name!r}.")
    return Source(source, name)


class Source(Dataset):
    def __init__(self, source: Any, name: str) -> None:
        self._source, self._name, self._length = source, name, len(source)
        self._traits = Traits(has=frozenset({"code", "serial"}))

    def __len__(self) -> int:
        return self._length

    def __str__(self) -> str:
        return self._name

    @property
    def fingerprint(self) -> str:
        return digest("source", self._name, self._length)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), "made": f"from_source named {self._name!r}"}

    def _rows(self, request: Request) -> Iterator[Row]:
        for at, key in enumerate(request.keys.tolist()):
            request.trace.enter("read")
            try:
                row = self._source[key]
            except Exception as error:
                if isinstance(error, OSError) and is_accident(error):
                    raise StorageError(
                        f"Cannot read record {key} of {self._name!r}: {error}"
                    ) from error
                raise self._failure(request, at, f"Reading {self._name!r}", error) from error
            if not isinstance(row, Mapping):
                raise InputError(
                    f"Record {key} of {self._name!r} is a {type(row).__name__}. "
                    "A source must give dicts, such as {'x': value}."
                )
            yield _copy(row)


def _copy(value: Any) -> Any:
    """So that a map that works in place cannot change what later epochs read."""
    if isinstance(value, Mapping):
        return {name: _copy(item) for name, item in value.items()}
    if isinstance(value, list):
        return [item if isinstance(item, int | float | str) else _copy(item) for item in value]
    return np.array(value) if isinstance(value, np.ndarray) else value
