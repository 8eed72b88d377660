"""Integers that remember the names of their classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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


def class_ids(values: Sequence[Any], label: fields.Label) -> list[Any]:
    return [None if value is None else ClassId(value, label) for value in values]
