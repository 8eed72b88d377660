"""The view that pads a ragged field to a fixed length."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.dataset import Dataset, View
from jaxfeed.datasets.request import Request
from jaxfeed.errors import InputError
from jaxfeed.storage.columns import Column, Columns
from jaxfeed.support import checks


class Pad(View):
    def __init__(
        self, parent: Dataset, field: str, length: int, value: Any, truncate: bool
    ) -> None:
        self._field, self._length = field, checks.integer("length", length, 1)
        self._value, self._truncate = value, checks.flag("truncate", truncate)
        if not isinstance(value, int | float | np.number | np.bool_):
            raise InputError(f"The value to pad with must be a number, not {value!r}.")
        columns = parent._traits.columns
        super().__init__(
            parent, parent._traits.but("map", columns=columns and self._widen(columns))
        )

    def _widen(self, columns: Columns) -> Columns:
        if self._field not in columns:
            raise checks.no_field(self._field, columns)
        self._check_free(columns)
        column = columns[self._field]
        if not column.shape:
            raise InputError(
                f"Field {self._field!r} is {column.type}, which has no axis to pad. "
                "Text must be tokenized first, best when converting."
            )
        shape = (self._length, *column.shape[1:])
        if isinstance(column.type, fields.Array):
            self._fill(column.type.dtype)
            padded = Column(fields.Array(column.type.dtype, shape))
        else:
            padded = Column(column.type, decoded=shape)
        return {**columns, self._field: padded, f"{self._field}_length": Column(fields.Array("i4"))}

    def _check_free(self, names: Any) -> None:
        if f"{self._field}_length" in names:
            raise InputError(
                f"pad would add the field '{self._field}_length', which is there already. "
                "Leave it out with keep, or rename it in a map."
            )

    def _fill(self, dtype: Any) -> Any:
        with np.errstate(all="ignore"):
            fill = np.array(self._value).astype(dtype)
        if dtype.kind in "biu" and fill.item() != self._value:
            raise InputError(
                f"Field {self._field!r} is {dtype}, which cannot hold the padding {self._value!r}. "
                "Pad with another value, or cast the field in a map first."
            )
        return fill

    def _batch(self, request: Request) -> Batch:
        batch = self._parent._batch(request)
        request.trace.enter("pad")
        if self._field not in batch:
            raise checks.no_field(self._field, batch)
        self._check_free(batch)
        arrays = []
        for row, value in enumerate(batch[self._field]):
            try:
                arrays.append(self._cut_to_length(value))
            except ValueError as error:
                raise self._failure(request, row, f"pad({self._field!r})", error) from None
        lengths = np.fromiter(map(len, arrays), np.int32, len(arrays))
        column = (self._traits.columns or {}).get(self._field)
        # An empty Python list has no dtype or rank of its own.
        telling = [array for array in arrays if len(array)] or arrays
        dtype = np.result_type(*{array.dtype for array in telling})
        shapes = {array.shape[1:] for array in telling}
        padded: Any
        if len(shapes) == 1 and (column is None or column.stacks):
            padded = np.empty((len(arrays), self._length, *shapes.pop()), dtype)
        else:
            padded = [np.empty((self._length, *array.shape[1:]), dtype) for array in arrays]
        fill = self._fill(dtype)
        for out, array in zip(padded, arrays, strict=True):
            if len(array):
                out[: len(array)] = array
            out[len(array) :] = fill
        return {**batch, self._field: padded, f"{self._field}_length": lengths}

    def _cut_to_length(self, value: Any) -> Any:
        array = np.asarray(value)
        if array.ndim == 0 or array.dtype.kind in "OUS":
            raise ValueError(f"it needs an array of numbers, not {type(value).__name__}.")
        if len(array) > self._length and not self._truncate:
            raise ValueError(
                f"its length is {len(array)}, which is longer than {self._length}. "
                "Pad to a greater length, or pass truncate=True."
            )
        return array[: self._length]
