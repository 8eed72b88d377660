"""Values that stay in Arrow's buffers on their way into records, with no Python object each.

Arrow's own ways to and from NumPy import pandas, which would double the time that a worker takes
to start. So buffers are viewed directly.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.schema.marks import ClassIds, class_ids
from jaxfeed.support.arrays import cut_into
from jaxfeed.support.hashing import Ints


@dataclass(frozen=True, eq=False)
class ArrowColumn(Sequence[Any]):
    """Text, bytes, numbers, labels or flat lists of numbers, of which any may be null.

    Whoever iterates over it, such as a transform, gets ordinary values.

    Attributes:
        array: The Arrow array. Text and bytes have 64-bit offsets, and lists hold no null.
        type: What the values are. A list is an `Array` of shape `(None,)`.
        python_numbers: Whether iterating gives Python's numbers rather than NumPy's.
    """

    array: Any
    type: fields.Text | fields.Bytes | fields.Array | fields.Label
    python_numbers: bool = False

    @classmethod
    def of_lists(cls, numbers: NDArray[Any], lengths: Ints) -> ArrowColumn:
        """The lists of these lengths that lie end to end in `numbers`."""
        import pyarrow as pa

        kind, offsets = pa.from_numpy_dtype(numbers.dtype), np.append(0, lengths.cumsum())
        flat = pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])
        lists = pa.Array.from_buffers(
            pa.large_list(kind), len(lengths), [None, pa.py_buffer(offsets)], children=[flat]
        )
        return cls(lists, fields.Array(numbers.dtype, (None,)))

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, array=self.array[index])
        at = range(len(self))[index]
        return next(iter(self[at : at + 1]))

    def __iter__(self) -> Iterator[Any]:
        values: Iterable[Any] = self._values()
        return iter(values)

    def _values(self) -> Any:
        if isinstance(self.type, fields.Label):
            return class_ids(self.array.to_pylist(), self.type)
        if self.python_numbers or not isinstance(self.type, fields.Array):
            return self.array.to_pylist()
        values: Any = self.numbers().copy()  # a transform may write to it
        if self.type.names:
            values = ClassIds.of(values, self.type.names)
        if self.type.shape:
            values = cut_into(values, self.lengths())
        if self.array.null_count:
            pairs = zip(values, self.is_present().tolist(), strict=True)
            values = [value if present else None for value, present in pairs]
        return values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """For a field of fixed size."""
        return np.array(self.numbers(), dtype, copy=copy)

    def __reduce__(self) -> Any:
        import pyarrow as pa

        # A slice would be pickled with the whole of the array that it was cut from.
        return ArrowColumn, (pa.concat_arrays([self.array]), self.type, self.python_numbers)

    @property
    def is_list(self) -> bool:
        return isinstance(self.type, fields.Array) and bool(self.type.shape)

    def is_present(self) -> NDArray[np.bool_]:
        if not self.array.null_count:
            return np.ones(len(self), bool)
        return _bits(self.array.buffers()[0], self.array.offset, len(self))

    def numbers(self) -> NDArray[Any]:
        """All numbers end to end. A null number is 0, and a null list is empty."""
        if self.is_list:
            return to_numpy(self.array.flatten())
        values = to_numpy(self.array)
        if self.array.null_count:
            return np.where(self.is_present(), values, np.zeros((), values.dtype))
        return values

    def lengths(self) -> Ints:
        """Of each list, or of each text in bytes. A null has none."""
        if self.is_list:
            lengths = to_numpy(self.array.value_lengths())
        else:
            lengths = np.diff(offsets_of(self.array))
        return np.where(self.is_present(), lengths, 0).astype(np.int64)

    def to_bytes(self, dtype: np.dtype[Any] | None) -> Any:
        """An Arrow array with the bytes of each value, and with numbers as `dtype`."""
        import pyarrow as pa

        if dtype is None:
            return self.array.view(pa.large_binary())
        present, numbers = self.is_present(), self.numbers()
        if self.is_list:
            return binary_array(numbers.astype(dtype), self.lengths() * dtype.itemsize, present)
        return binary_array(numbers[present].astype(dtype), present * dtype.itemsize, present)


@functools.cache
def dtype_of(kind: Any) -> np.dtype[Any]:
    """The NumPy dtype of an Arrow type of numbers or booleans."""
    import pyarrow as pa

    if pa.types.is_boolean(kind):
        return np.dtype(bool)
    if pa.types.is_floating(kind):
        return np.dtype(f"float{kind.bit_width}")
    return np.dtype(str(kind))


def to_numpy(array: Any) -> NDArray[Any]:
    """A view of Arrow's numbers or booleans. What stands in the place of a null is undefined."""
    dtype = dtype_of(array.type)
    if not len(array):
        return np.empty(0, dtype)
    if dtype.kind == "b":
        return _bits(array.buffers()[1], array.offset, len(array))
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def offsets_of(array: Any) -> Ints:
    """Where the values of a large string or binary array start, and where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)


def binary_array(data: NDArray[Any], sizes: Ints, present: NDArray[np.bool_] | None = None) -> Any:
    """An Arrow array of the values that lie end to end in `data`."""
    import pyarrow as pa

    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    content = pa.py_buffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8))
    return pa.Array.from_buffers(
        pa.large_binary(), len(sizes), [validity, pa.py_buffer(offsets), content]
    )


def sizes_of(array: Any) -> Ints:
    """The size of each value of a large binary array, and -1 for a null."""
    column = ArrowColumn(array, fields.Bytes())
    return np.where(column.is_present(), column.lengths(), -1)


def join_rows(header: NDArray[np.uint8], parts: list[Any]) -> list[bytes]:
    """Each row of `header`, followed by that row of each large binary array."""
    import pyarrow.compute as pc

    heads = binary_array(header, np.full(len(header), header.shape[1]))
    nothing = binary_array(np.empty(0, np.uint8), np.zeros(1, np.int64))[0]
    joined = pc.binary_join_element_wise(heads, *parts, nothing, null_handling="replace")
    records: list[bytes] = joined.to_pylist()
    return records


def _bits(buffer: Any, offset: int, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + count + 7) // 8]
    return np.unpackbits(packed, bitorder="little")[offset % 8 :][:count].view(bool)
