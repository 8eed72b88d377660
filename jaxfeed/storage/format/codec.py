"""Records to bytes and back, a batch at a time. docs/format.md describes the bytes."""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import CorruptDataError, InputError
from jaxfeed.media.images import ImageList
from jaxfeed.media.videos import VideoFile
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column, Columns, Path, leaves
from jaxfeed.storage.format import arrow_column, frames, json_values
from jaxfeed.storage.format.arrow_column import ArrowColumn
from jaxfeed.support.arrays import Buffer, starts_of
from jaxfeed.support.hashing import Ints

NULL_SIZE = 0xFFFFFFFF


class Slot(NamedTuple):
    """One field's place in a record."""

    path: Path
    column: Column
    array: fields.Array | None

    @property
    def fixed(self) -> bool:
        return self.array is not None and self.column.stacks

    @property
    def ragged(self) -> bool:
        """Only the first axis varies, so any stretch of it can be read alone."""
        shape = self.array.shape if self.array and not self.column.nullable else ()
        return shape[:1] == (None,) and all(shape[1:])

    @property
    def is_sequence(self) -> bool:
        """Whether it has a first axis, or is JSON, which may hold a list."""
        if self.array is not None:
            return bool(self.array.shape)
        return isinstance(self.column.type, fields.ImageListField | fields.Json)

    def stacked(self, data: Buffer, count: int) -> Any:
        """The values of a field of fixed size, from their bytes end to end."""
        assert self.array is not None
        values = np.require(data.view(self.array.dtype), requirements="A")
        return values.reshape(count, *self.array.shape)

    def bytes_below(self, axis: int) -> int:
        assert self.array is not None
        return math.prod(n or 0 for n in self.array.shape[axis:]) * self.array.dtype.itemsize


class Codec:
    """A record is its fixed-size fields, a uint32 size for each other field, then those fields."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.slots = {path: Slot(path, c, _array_of(c)) for path, c in leaves(columns)}
        slots = [self.slots[path] for path in sorted(self.slots)]
        self.fixed = [slot for slot in slots if slot.fixed]
        # Ragged arrays come first, so that their places follow from the lengths in the index.
        others = [slot for slot in slots if not slot.fixed]
        self.varying = sorted(others, key=lambda slot: not (slot.ragged and len(slot.path) == 1))
        widths = [slot.bytes_below(0) for slot in self.fixed]
        self.offsets = dict(
            zip((slot.path for slot in self.fixed), accumulate([0, *widths]), strict=False)
        )
        self.sizes_at = sum(widths)
        self.header_bytes = self.sizes_at + 4 * len(self.varying)
        # The fields whose lengths an index may hold, and those of them that format 1 held.
        self.measured = [slot for slot in self.varying if _has_length(slot)]
        self.measured_in_format_1 = [
            slot
            for slot in self.measured
            if len(slot.path) == 1 and not isinstance(slot.column.type, fields.Json | fields.Frames)
        ]
        self._nested = {s.path: Codec(t) for s in slots if isinstance(t := s.column.type, dict)}

    @property
    def layout(self) -> list[Any]:
        """Equal for two codecs exactly when they read each other's records."""
        return [
            (
                slot.path,
                slot.fixed,
                slot.ragged and slot.column.shape != (None,),  # it then does not state its axes
                self._nested[slot.path].layout
                if slot.path in self._nested
                else slot.array or slot.column.type,
            )
            for slot in self.fixed + self.varying
        ]

    @property
    def packable(self) -> bool:
        arrays = [slot.array for slot in self.slots.values() if slot.array and len(slot.path) == 1]
        return any(len(array.shape) == 1 and array.dtype.kind in "iu" for array in arrays)

    def encode(self, values: dict[Path, Any], count: int) -> tuple[list[bytes], Ints]:
        """The records, and in each the size of each varying field.

        `values` holds `count` values for each field, which must already fit its type.
        """
        header = np.empty((count, self.header_bytes), np.uint8)
        for slot in self.fixed:
            assert slot.array is not None
            at, width = self.offsets[slot.path], slot.bytes_below(0)
            stacked = np.ascontiguousarray(values[slot.path], slot.array.dtype)
            if width:  # copied as one item a row, which is quicker than byte by byte
                target = header[:, at : at + width].view(f"V{width}")
                target[:, 0] = stacked.reshape(-1).view(np.uint8).view(target.dtype)
        parts = [self._encode_each(slot, values[slot.path]) for slot in self.varying]
        sizes = np.array(list(map(_sizes, parts)), np.int64).reshape(len(parts), count).T
        taken = np.maximum(sizes, 0)
        largest = self.header_bytes + int(taken.sum(axis=1).max(initial=0))
        if largest > MAX_RECORD_BYTES:
            raise InputError(
                f"a record of {largest:,} bytes is over the limit of {MAX_RECORD_BYTES:,}. "
                "Cut it into several records."
            )
        header[:, self.sizes_at :] = sizes.astype("<u4", order="C").view(np.uint8)
        if not parts:
            return _split_rows(header), taken
        if not any(isinstance(part, list) for part in parts):
            return arrow_column.join_rows(header, parts), taken
        parts = [part if isinstance(part, list) else part.to_pylist() for part in parts]
        for at in np.flatnonzero((sizes < 0).any(axis=0)).tolist():
            parts[at] = [piece or b"" for piece in parts[at]]
        return list(map(b"".join, zip(_split_rows(header), *parts, strict=True))), taken

    def _encode_each(self, slot: Slot, values: Any) -> Any:
        """The bytes of each value, or a null: in a list, or in an Arrow array if they came so."""
        if isinstance(values, ArrowColumn):
            return values.to_bytes(slot.array.dtype if slot.array else None)
        if slot.array is not None:
            return [None if v is None else _encode_array(slot, slot.array, v) for v in values]
        if slot.path in self._nested:
            codec = self._nested[slot.path]
            present = [value for value in values if value is not None]
            by_path = {path: [pick(value, path) for value in present] for path in codec.slots}
            records = iter(codec.encode(by_path, len(present))[0])
            return [None if value is None else next(records) for value in values]
        if isinstance(slot.column.type, fields.Text):
            with contextlib.suppress(TypeError, UnicodeError):  # a null, or a lone surrogate
                return list(map(str.encode, values))
            return [None if v is None else v.encode("utf-8", "surrogatepass") for v in values]
        if isinstance(slot.column.type, fields.Video):
            return [None if file is None else file.table + file for file in values]
        if isinstance(slot.column.type, fields.ImageListField):
            return [None if files is None else frames.encode(files) for files in values]
        return list(values)  # bytes, media files, and JSON that is already encoded

    def decode(self, data: Buffer, sizes: Ints, kept: Columns) -> dict[str, Any]:
        """The fields in `kept`, of records that lie end to end. Media stay encoded."""
        with schema_errors():
            return self._decode(data, sizes, kept)

    def slots_in(self, kept: Columns) -> list[Slot]:
        """The slots of these columns, which are some of the codec's own."""
        paths = {path for path, _ in leaves(kept)}
        return [slot for slot in self.slots.values() if slot.path in paths]

    def _decode(self, data: Buffer, sizes: Ints, kept: Columns) -> dict[str, Any]:
        count = len(sizes)
        places = {}
        if not self.varying:
            header = data.reshape(count, self.header_bytes)
        else:
            if (sizes < self.header_bytes).any():
                raise ValueError("it is shorter than its header")
            starts = starts_of(sizes)
            shape = max(0, len(data) - self.header_bytes + 1), self.header_bytes
            header = np.ndarray(shape, np.uint8, data, strides=(1, 1))[starts]
            stated = header[:, self.sizes_at :].copy().view("<u4").astype(np.int64)
            lengths = np.where(stated == NULL_SIZE, 0, stated)
            ends = lengths.cumsum(axis=1) + (starts + self.header_bytes)[:, None]
            if (ends[:, -1] != starts + sizes).any():
                raise ValueError("its fields do not add up to its size")
            begins = np.where(stated == NULL_SIZE, -1, ends - lengths)
            places = {s.path: (begins[:, i], ends[:, i]) for i, s in enumerate(self.varying)}
        batch: dict[str, Any] = {}
        for slot in self.slots.values() if kept is self.columns else self.slots_in(kept):
            values: Any
            if slot.fixed:
                at = self.offsets[slot.path]
                raw = np.ascontiguousarray(header[:, at : at + slot.bytes_below(0)]).reshape(-1)
                values = slot.stacked(raw, count)
            else:
                view = data.data
                spans = zip(*(side.tolist() for side in places[slot.path]), strict=True)
                values = [None if a < 0 else self.decode_one(slot, view[a:b]) for a, b in spans]
            place(batch, slot.path, values)
        return batch

    def decode_one(self, slot: Slot, data: memoryview) -> Any:
        kind = slot.column.type
        if slot.array is not None:
            return _decode_array(slot, slot.array, data)
        if isinstance(kind, fields.Text):
            return str(data, "utf-8", "surrogatepass")
        if isinstance(kind, fields.Json):
            return json_values.decode(data)
        if isinstance(kind, fields.Frames):
            return frames.decode(data)
        if isinstance(kind, fields.Images):
            return ImageList(frames.decode(data))
        if isinstance(kind, fields.Video):
            return VideoFile.of_stored(data)
        if isinstance(kind, dict):
            record = np.frombuffer(bytearray(data), np.uint8)
            return row_of(self._nested[slot.path]._decode(record, np.array([len(data)]), kind), 0)
        return bytes(data)


def mismatch(how: object) -> CorruptDataError:
    return CorruptDataError(f"A record does not match the dataset's schema: {how}")


@contextlib.contextmanager
def schema_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, struct.error) as e:
        raise mismatch(e) from e


def _array_of(column: Column) -> fields.Array | None:
    if isinstance(column.type, fields.Label):
        return fields.Array(np.int64)
    return column.type if isinstance(column.type, fields.Array) else None


def _has_length(slot: Slot) -> bool:
    if slot.array is not None:
        return slot.array.shape[:1] == (None,)
    return isinstance(
        slot.column.type, fields.Audio | fields.ImageListField | fields.Video | fields.Json
    )


def _encode_array(slot: Slot, kind: fields.Array, value: Any) -> bytes:
    array = np.asarray(value, kind.dtype)
    if kind.shape == (None,) or (None not in kind.shape) or (slot.ragged and array.size):
        return array.tobytes()
    if slot.ragged:
        return b""
    shape = array.shape + (0,) * (len(kind.shape) - array.ndim)  # [] has any rank
    axes = [n for n, stated in zip(shape, kind.shape, strict=True) if stated is None]
    return struct.pack(f"<{len(axes)}I", *axes) + array.tobytes()


def _decode_array(slot: Slot, kind: fields.Array, data: memoryview) -> Any:
    if kind.shape == (None,):
        return np.frombuffer(bytearray(data), kind.dtype)
    if slot.ragged:
        axes, skip = iter([len(data) // slot.bytes_below(1)]), 0
    else:
        skip = 4 * kind.shape.count(None)
        axes = iter(struct.unpack_from(f"<{skip // 4}I", data))
    shape = [next(axes) if n is None else n for n in kind.shape]
    return np.frombuffer(bytearray(data[skip:]), kind.dtype).reshape(shape)[()]


def _sizes(values: Any) -> Ints:
    """-1 for a null."""
    if not isinstance(values, list):
        return arrow_column.sizes_of(values)
    try:
        return np.fromiter(map(len, values), np.int64, len(values))
    except TypeError:
        return np.array([-1 if value is None else len(value) for value in values], np.int64)


def _split_rows(matrix: Buffer) -> list[bytes]:
    if not matrix.shape[1]:
        return [b""] * len(matrix)
    rows: list[bytes] = matrix.view(f"V{matrix.shape[1]}")[:, 0].tolist()
    return rows


def pick(tree: Any, path: Path) -> Any:
    for name in path:
        tree = tree[name]
    return tree


def place(tree: dict[str, Any], path: Path, value: Any) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value


def row_of(batch: dict[str, Any], index: Any) -> dict[str, Any]:
    """One row of a batch, or with a slice a smaller batch."""
    return {
        name: row_of(values, index) if isinstance(values, dict) else values[index]
        for name, values in batch.items()
    }
