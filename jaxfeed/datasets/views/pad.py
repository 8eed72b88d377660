"""Pads a ragged field to a fixed length."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node, Transform
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.order.permutation import spread_sample
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Path
from jaxfeed.support import checks
from jaxfeed.support.padding import Padding

_MOST_ROWS_TO_SEARCH = 1024


class Pad(Transform):
    def __init__(
        self,
        child: Node,
        field: str,
        length: int,
        value: Any,
        truncate: bool,
        side: str = "right",
        dtype: Any = None,
    ) -> None:
        self._field = field
        self._length = checks.integer("length", length, 1)
        self._truncate = checks.flag("truncate", truncate)
        if not isinstance(value, int | float | np.number | np.bool_):
            raise InputError(f"The value to pad with must be a number, not {value!r}.")
        self._value = value
        self._on_left = checks.choice("side", side, ("right", "left")) == "left"
        self._dtype = None if dtype is None else checks.dtype("dtype", dtype, "biuf")
        if self._dtype is not None:
            self._fill_value(self._dtype)  # raises if the dtype cannot hold it
        super().__init__(child)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that make it again, as JSON values."""
        return {
            "field": self._field,
            "length": self._length,
            "value": np.asarray(self._value).item(),
            "truncate": self._truncate,
            "side": "left" if self._on_left else "right",
            "dtype": None if self._dtype is None else self._dtype.name,
        }

    def make_spec(self) -> Spec:
        spec = self.child.spec
        columns = None if spec.columns is None else self._padded_columns(spec.columns)
        paddings = {**spec.paddings, self._field: Padding.LEFT if self._on_left else Padding.RIGHT}
        return spec.replace(columns=columns, changes_values=True, paddings=paddings)

    def _padded_columns(self, columns: Columns) -> Columns:
        path, length_path = self._paths(columns)
        column = field_paths.column_at(columns, path)
        if isinstance(column.type, dict):
            raise InputError(
                f"Field {self._field!r} is a dict. Pad each of its fields, as in "
                f"pad('{self._field}/{next(iter(column.type), 'x')}', {self._length})."
            )
        if not column.shape:
            raise InputError(
                f"Field {self._field!r} is {column.type}, which has no axis to pad. "
                "Text must be tokenized first, best when converting."
            )
        shape = (self._length, *column.shape[1:])
        if isinstance(column.type, fields.Array):
            dtype = column.type.dtype if self._dtype is None else self._dtype
            self._fill_value(dtype)  # raises if the dtype cannot hold it
            padded = Column(fields.Array(dtype, shape, names=column.type.names))
        elif self._dtype is not None:
            raise InputError(
                f"Field {self._field!r} is {column.type}, whose dtype pad does not change. "
                "Cast it in a map."
            )
        else:
            padded = Column(column.type, decoded=shape, raw_dtype=column.raw_dtype)
        columns = field_paths.with_value(columns, path, padded)
        return field_paths.with_value(columns, length_path, Column(fields.Array(np.int32)))

    def _paths(self, tree: field_paths.Tree) -> tuple[Path, Path]:
        """Those of the field, and of its length."""
        path = field_paths.path_of(self._field, tree)
        length_path = field_paths.suffixed(path, "_length")
        if field_paths.has(tree, length_path):
            raise InputError(
                f"pad would add the field {self._field + '_length'!r}, which is there already. "
                "Leave it out with keep, or rename it in a map."
            )
        return path, length_path

    def _fill_value(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            fill = np.array(self._value).astype(dtype)
        if dtype.kind in "biu" and fill.item() != self._value:
            raise InputError(
                f"Field {self._field!r} is {dtype}, which cannot hold the padding {self._value!r}. "
                'Pad with another value, or pass a dtype that holds it, such as dtype="int32".'
            )
        return fill

    def assemble(self, request: Request) -> Batch:
        batch, columns = read_batch(self.child, request), self.child.spec.columns
        request.stopwatch.enter("pad")
        path, length_path = self._paths(batch if columns is None else columns)
        arrays = []
        for row, value in enumerate(batches.field_at(batch, path)):
            try:
                arrays.append(self._cast(self._cut_to_length(value)))
            except ValueError as error:
                raise tracing.failure(self, request, row, f"pad({self._field!r})", error) from None
        padded = self._allocate(arrays, path)
        fill = self._fill_value(padded[0].dtype)
        for target, array in zip(padded, arrays, strict=True):
            if self._on_left:
                target, array = target[::-1], array[::-1]
            if len(array):
                target[: len(array)] = array
            target[len(array) :] = fill
        lengths = np.fromiter(map(len, arrays), np.int32, len(arrays))
        batch = batches.with_field(batch, path, padded)
        return dict(batches.with_field(batch, length_path, lengths))

    def _cut_to_length(self, value: Any) -> NDArray[Any]:
        array = np.asarray(value)
        if array.ndim == 0 or array.dtype.kind in "OUS":
            raise ValueError(f"it needs an array of numbers, not {type(value).__name__}.")
        if len(array) > self._length and not self._truncate:
            raise ValueError(
                f"its length is {len(array)}, which is longer than {self._length}. "
                "Pad to a greater length, or pass truncate=True."
            )
        return array[-self._length :] if self._on_left else array[: self._length]

    def _cast(self, array: NDArray[Any]) -> NDArray[Any]:
        """Floats may be rounded. Any other change of a value is an error."""
        if self._dtype is None or np.can_cast(array.dtype, self._dtype) or not len(array):
            return array
        with np.errstate(all="ignore"):
            cast = array.real.astype(self._dtype)
        is_lost = cast != array
        if self._dtype.kind == array.dtype.kind == "f":
            is_lost = np.isinf(cast) & np.isfinite(array)
        if is_lost.any():
            raise ValueError(
                f"it holds {array[is_lost][0]}, which {self._dtype} cannot. Pass a wider dtype."
            )
        return cast

    def _allocate(self, arrays: list[NDArray[Any]], path: Path) -> Any:
        """One array for all rows, or a list of arrays if their other axes may differ."""
        columns = self.spec.columns
        column = None if columns is None else field_paths.column_at(columns, path)
        typed = [array for array in arrays if len(array)]
        if not typed:
            # An empty Python list, to which NumPy gives this form, has no dtype or rank itself.
            typed = [array for array in arrays if array.shape != (0,) or array.dtype != float]
        if not typed:
            typed = arrays if self.spec.has_exact_columns else [self._example]
        dtype = self._dtype
        if dtype is None:
            dtype = np.result_type(*{array.dtype for array in typed})
        shapes = {array.shape[1:] for array in typed}
        if len(shapes) == 1 and (column is None or column.stacks):
            return np.empty((len(arrays), self._length, *shapes.pop()), dtype)
        return [np.empty((self._length, *array.shape[1:]), dtype) for array in arrays]

    @functools.cached_property
    def _example(self) -> NDArray[Any]:
        """A value that is not empty. Every host finds the same one."""
        child = self.child
        request = scanning.request_for(child, spread_sample(child.spec.rows, _MOST_ROWS_TO_SEARCH))
        for number in range(len(request.keys)):
            try:
                (row,) = read_rows(child, request.only(number))
            except JaxfeedError as error:
                if not error.skippable:
                    raise
                continue  # the step that holds this row will say so
            path = field_paths.find(self._field, row)
            value = np.asarray(None if path is None else field_paths.get(row, path))
            if value.ndim and len(value) and value.dtype.kind not in "OUS":
                return value
        raise InputError(
            f"Field {self._field!r} is empty in all rows that pad looked at, so its dtype and "
            "shape are unknown. Give an empty array of the right form, such as "
            'np.zeros((0, 4), "float32"), or declare it with map(fn, schema=...).'
        )
