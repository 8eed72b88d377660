"""Values that say which type of field they want: labels that know their classes, and JSON."""

from __future__ import annotations

import datetime
import decimal
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields


class ClassId(int):
    """A label as an input format gives it. Arithmetic on it gives a plain int."""

    label: fields.Label

    def __new__(cls, value: int, label: fields.Label) -> ClassId:
        self = super().__new__(cls, value)
        self.label = label
        return self

    def __reduce__(self) -> Any:
        return ClassId, (int(self), self.label)


class ClassIds(np.ndarray[Any, Any]):
    """An array of labels as an input format gives it. Arithmetic on it gives a plain array."""

    names: list[str] | None

    @classmethod
    def of(cls, values: Any, names: list[str] | None) -> ClassIds:
        self = np.asarray(values).view(cls)
        self.names = names
        return self

    def __array_finalize__(self, source: Any) -> None:
        self.names = getattr(source, "names", None)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return ClassIds.of, (np.asarray(self), self.names)


def class_ids(values: Sequence[Any], label: fields.Label) -> list[Any]:
    return [None if value is None else ClassId(value, label) for value in values]


class JsonObject(dict[Any, Any]):
    """A dict that an input format wants kept as one value, not as nested fields."""


@dataclass(frozen=True)
class JsonValue:
    """Any other value that an input format wants kept as JSON, whatever its field's others are."""

    value: Any


def plain_scalar(value: Any) -> Any:
    """Times as NumPy's (aware ones in UTC); decimals, times of day and UUIDs as exact text."""
    if isinstance(value, datetime.datetime | datetime.timedelta) and hasattr(value, "to_numpy"):
        return value.to_numpy()  # pandas keeps nanoseconds
    if isinstance(value, datetime.datetime):
        utc = value.astimezone(datetime.UTC).replace(tzinfo=None) if value.tzinfo else value
        return np.datetime64(utc, "us")
    if isinstance(value, datetime.date):
        return np.datetime64(value, "D")
    if isinstance(value, datetime.timedelta):
        return np.timedelta64(value // datetime.timedelta(microseconds=1), "us")
    if isinstance(value, decimal.Decimal):
        return format(value, "f" if not value.is_finite() or abs(value.adjusted()) < 100 else "")
    return str(value) if isinstance(value, datetime.time | uuid.UUID) else value
