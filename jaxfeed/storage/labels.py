"""Integers that remember the names of their classes."""

from __future__ import annotations

from collections.abc import Sequence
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
