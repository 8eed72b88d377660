"""Any indexable Python object as a source."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.functions import user_lock
from jaxfeed.datasets.core.nodes import Source
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.scanning import checked_lengths
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError, StorageError, is_accident
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns
from jaxfeed.schema.fitting import fit_row
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.support.hashing import Ints, digest

_ASSUMED_ROW_BYTES = 32 << 10

# The source whose `__getitem__` is running in this thread.
_being_read: contextvars.ContextVar[Objects | None] = contextvars.ContextVar("source", default=None)


class Indexable(Protocol):
    """What `from_source` takes."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


class Objects(Source):
    def __init__(
        self, objects: Indexable, name: str, columns: Columns | None, lengths: object = None
    ) -> None:
        self._objects, self.location = objects, name
        self._lengths = {} if lengths is None else _checked_lengths(lengths, len(objects), columns)
        self.spec = Spec(
            len(objects), columns, _ASSUMED_ROW_BYTES, runs_user_code=True, needs_one_thread=True
        )
        self.fingerprint = digest("source", name, self.spec.rows)
        self.summary = f"from_source named {name!r}"

    def read(self, request: Request) -> Iterator[Row]:
        for number, key in enumerate(request.keys.tolist()):
            request.stopwatch.enter("read")
            token = _being_read.set(self)
            try:
                with user_lock():
                    # Also, a map that works in place must not change what later epochs read.
                    row = snapshot(self._objects[key])
                if self.spec.columns is not None:
                    row = fit_row(row, self.spec.columns)
            except Exception as error:
                if isinstance(error, OSError) and is_accident(error):
                    raise StorageError(
                        f"Cannot read record {key} of {self.location!r}: {error}"
                    ) from error
                what = f"Reading {self.location!r}"
                raise tracing.failure(self, request, number, what, error) from error
            finally:
                _being_read.reset(token)
            if not isinstance(row, Mapping):
                raise InputError(
                    f"Record {key} of {self.location!r} is a {type(row).__name__}. "
                    "A source must give dicts, such as {'x': value}."
                )
            self._check_lengths(row, key)
            yield dict(row)

    def lengths(self, field: str, records: Ints) -> Ints | None:
        return self._lengths[field][records] if field in self._lengths else None

    def _check_lengths(self, row: Mapping[str, Any], key: int) -> None:
        """Rows are planned by these lengths, so a longer record would silently lose its end."""
        for field, lengths in self._lengths.items():
            found = dict(batches.lengths_in(field, field_paths.value_of(field, row))) or {field: 0}
            for name, length in found.items():
                if length != lengths[key]:
                    raise InputError(
                        f"In record {key} of {self.location!r}, field {name!r} has length "
                        f"{length}, but lengths says {lengths[key]}. Measure them again, or leave "
                        "lengths out."
                    )


def _checked_lengths(given: object, records: int, columns: Columns | None) -> dict[str, Ints]:
    if not isinstance(given, Mapping):
        raise InputError(f'lengths must be like {{"tokens": array}}, not a {type(given).__name__}.')
    checked = {}
    for field, values in given.items():
        if columns is not None:
            field_paths.path_of(field, columns)  # raises if there is none
        checked[field] = checked_lengths(field, values, records)
    return checked


def check_draws_are_not_frozen() -> None:
    """Raises if a source indexes a dataset with a random map, which draws as in pass 0 there."""
    if source := _being_read.get():
        raise InputError(
            f"The source {source.location!r} indexes a dataset that has a random_map, so its rows "
            "would get the same random draws in every epoch. Put random_map after from_source."
        )
