"""Finds spans of a field's first axis in records, and turns their bytes into values.

Some fields say near their start where their entries lie. So each kind of sequence names a preface
to read, then from that the spans' own bytes, and last makes values of those.
"""

from __future__ import annotations

import abc
import copy
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.storage.format import frames, json_values
from jaxfeed.storage.format.codec import Slot
from jaxfeed.storage.record_parts import RecordRanges
from jaxfeed.storage.records import split
from jaxfeed.support.arrays import Buffer, expand
from jaxfeed.support.hashing import Ints

_NOTHING = RecordRanges(*np.empty((3, 0), np.int64))


class RowSpans(NamedTuple):
    """For each row, `size` entries from `start` on, of the record at that place in a read."""

    record: Ints
    start: Ints
    size: Ints


class Sequence(abc.ABC):
    """`field` is where the whole field lies in each record. A null has no bytes."""

    def __init__(self, slot: Slot, field: RecordRanges, spans: RowSpans) -> None:
        self.slot, self.field, self.spans = slot, field, spans

    def preface(self) -> RecordRanges:
        return _NOTHING

    @abc.abstractmethod
    def measure(self, preface: Buffer) -> Ints:
        """Takes the preface's bytes, and gives the field's length in each record."""

    @abc.abstractmethod
    def stretches(self) -> RecordRanges:
        """The bytes of the spans, which must lie within those lengths."""

    @abc.abstractmethod
    def values(self, data: Buffer) -> Any:
        """The entries of all spans: in an array if the schema gives all one shape, else a list."""


class _Arrays(Sequence):
    def __init__(self, slot: Slot, field: RecordRanges, spans: RowSpans) -> None:
        super().__init__(slot, field, spans)
        assert slot.array is not None
        self._kind = slot.array
        self._stated_axes = [axis for axis, n in enumerate(slot.array.shape) if n is None]
        if slot.ragged or slot.array.shape == (None,):
            self._stated_axes = []
        self._skip = 4 * len(self._stated_axes)
        self._shapes = np.tile([n or 0 for n in slot.array.shape], (len(field.size), 1))

    def preface(self) -> RecordRanges:
        return self.field._replace(size=np.minimum(self.field.size, self._skip))

    def measure(self, preface: Buffer) -> Ints:
        if self._stated_axes:
            stated = preface.view("<u4").reshape(-1, len(self._stated_axes))
            self._shapes[np.flatnonzero(self.field.size)[:, None], self._stated_axes] = stated
        elif self._kind.shape[0] is None:
            self._shapes[:, 0] = self.field.size // self.slot.bytes_below(1)
        is_null = (self.field.size == 0) & self.slot.column.nullable
        return np.where(is_null, 0, self._shapes[:, 0])

    def stretches(self) -> RecordRanges:
        record, start, size = self.spans
        widths = self._shapes[record, 1:].prod(axis=1) * self._kind.dtype.itemsize
        skip = np.minimum(self.field.size[record], self._skip)
        return RecordRanges(record, self.field.start[record] + skip + start * widths, size * widths)

    def values(self, data: Buffer) -> Any:
        dtype, inner = self._kind.dtype, self._kind.shape[1:]
        if None not in inner:
            aligned = np.require(data.view(dtype), requirements="A")
            return aligned.reshape(int(self.spans.size.sum()), *inner)
        shapes = np.column_stack([self.spans.size, self._shapes[self.spans.record, 1:]]).tolist()
        return [
            entry
            for span, shape in zip(split(data, self.stretches().size), shapes, strict=True)
            for entry in np.frombuffer(bytearray(span), dtype).reshape(shape)
        ]


class _FrameSequence(Sequence):
    """Its values are files. One that is in several spans is read once, and is one object."""

    def __init__(self, slot: Slot, field: RecordRanges, spans: RowSpans) -> None:
        super().__init__(slot, field, spans)
        row, further = expand(spans.size)
        wanted = spans.record[row] << 32 | spans.start[row] + further
        distinct, self._entries = np.unique(wanted, return_inverse=True)
        self._record, self._frame = distinct >> 32, distinct & 0xFFFFFFFF

    def preface(self) -> RecordRanges:
        """Each record's first offset, and then the two around each frame."""
        record, word = self._record, frames.OFFSET.itemsize
        # Whether a record has these frames is not known yet, so stay within the field.
        skip = np.minimum(word * self._frame, self.field.size[record])
        sizes = np.minimum(2 * word, self.field.size[record] - skip)
        return RecordRanges(
            np.append(self.field.record, record),
            np.append(self.field.start, self.field.start[record] + skip),
            np.append(np.minimum(self.field.size, word), sizes),
        )

    def measure(self, preface: Buffer) -> Ints:
        present, word = np.flatnonzero(self.field.size), frames.OFFSET.itemsize
        lengths = np.zeros_like(self.field.size)
        lengths[present] = preface[: word * len(present)].view(frames.OFFSET) // word - 1
        self._offsets = preface[word * len(present) :]
        return lengths

    def stretches(self) -> RecordRanges:
        begin, end = self._offsets.view(frames.OFFSET).reshape(-1, 2).T.astype(np.int64)
        self._sizes = end - begin
        return RecordRanges(self._record, self.field.start[self._record] + begin, self._sizes)

    def values(self, data: Buffer) -> Any:
        files = list(map(bytes, split(data, self._sizes)))
        return [files[entry] for entry in self._entries.tolist()]


class NotAList(Exception):
    """A JSON value of which a span was wanted."""


class _JsonLists(Sequence):
    """JSON does not say where an entry lies, so the preface is the whole field."""

    def preface(self) -> RecordRanges:
        return self.field

    def measure(self, preface: Buffer) -> Ints:
        texts = split(preface, self.field.size)
        self._lists: list[Any] = [json_values.decode(text) if text else [] for text in texts]
        if not all(isinstance(value, list) for value in self._lists):
            raise NotAList
        return np.array(list(map(len, self._lists)), np.int64)

    def stretches(self) -> RecordRanges:
        return _NOTHING

    def values(self, data: Buffer) -> Any:
        entries = []
        for record, start, size in zip(*(part.tolist() for part in self.spans), strict=True):
            # Rows that overlap must not share a list or a dict, which a map may change.
            entries += copy.deepcopy(self._lists[record][start : start + size])
        return entries


def sequence_of(slot: Slot, field: RecordRanges, spans: RowSpans) -> Sequence:
    """For a slot that `is_sequence`."""
    if slot.array is not None:
        return _Arrays(slot, field, spans)
    kind = _FrameSequence if isinstance(slot.column.type, fields.ImageListField) else _JsonLists
    return kind(slot, field, spans)
