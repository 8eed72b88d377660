"""Reads some fields of records, or spans of them, and leaves the rest unread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

import numpy as np

from jaxfeed.schema.columns import Path
from jaxfeed.storage import sequences
from jaxfeed.storage.format.codec import NULL_SIZE, Codec, Slot, place, schema_errors
from jaxfeed.storage.record_parts import FileInRecord, RecordParts, RecordRanges
from jaxfeed.storage.records import RecordReader, split
from jaxfeed.storage.sequences import RowSpans
from jaxfeed.support.arrays import Buffer, groups
from jaxfeed.support.hashing import Ints

_WHOLE_BYTES = 64 << 20


class UnevenSpans(Exception):
    """The fields of this record differ in length, or are too short for a span."""

    def __init__(self, record: int) -> None:
        self.record = record


class FieldReader:
    """Serves one request, for `slots` of `records`, among which one may come several times."""

    def __init__(
        self, reader: RecordReader, codec: Codec, slots: Sequence[Slot], records: Ints, nearby: bool
    ) -> None:
        self._codec, self._slots = codec, slots
        distinct, self._record_of_row = np.unique(records, return_inverse=True)
        self._parts = RecordParts(reader, distinct, nearby)

    def read(self) -> dict[str, Any]:
        """A batch of the whole fields. Media stay encoded."""
        located = [field.take(self._record_of_row) for field in self._locate()]
        wanted = [_without_nulls(field) for field in located]
        batch: dict[str, Any] = {}
        for slot, field, data in zip(self._slots, located, self._read_all(wanted), strict=True):
            with schema_errors():
                place(batch, slot.path, self._values(slot, field.size, data))
        return batch

    def read_spans(self, start: Ints, size: Ints) -> list[Any]:
        """For each field, the entries of each row's span, end to end."""
        measured = self._measure(start, size)
        blobs = self._read_all([sequence.stretches() for sequence in measured])
        return [sequence.values(data) for sequence, data in zip(measured, blobs, strict=True)]

    def open_files(self) -> list[BinaryIO]:
        """The file in each row, of one field that is never None."""
        (field,) = self._locate()
        places = zip(*(part.tolist() for part in field.take(self._record_of_row)), strict=True)
        return [cast(BinaryIO, FileInRecord(self._parts, *each)) for each in places]

    def warm(self) -> None:
        self._parts.warm(_joined([_without_nulls(field) for field in self._locate()]))

    def warm_spans(self, start: Ints, size: Ints) -> None:
        self._parts.warm(_joined([each.stretches() for each in self._measure(start, size)]))

    def _values(self, slot: Slot, sizes: Ints, data: Buffer) -> Any:
        if slot.fixed:
            return slot.stacked(data, len(sizes))
        pieces = zip(split(data, np.maximum(sizes, 0)), sizes.tolist(), strict=True)
        return [None if size < 0 else self._codec.decode_one(slot, each) for each, size in pieces]

    def _locate(self) -> list[RecordRanges]:
        """Where each field lies in each distinct record. A null has the size -1."""
        codec, every = self._codec, np.arange(len(self._parts.records))
        numbers = {slot.path: number for number, slot in enumerate(codec.varying)}
        needed = 1 + max(numbers.get(slot.path, -1) for slot in self._slots)
        table = RecordRanges(
            every, np.full_like(every, codec.sizes_at), np.full_like(every, 4 * needed)
        )
        stated = self._parts.read(table).view("<u4").reshape(len(every), needed).astype(np.int64)
        sizes = np.where(stated == NULL_SIZE, -1, stated)
        taken = np.maximum(sizes, 0)
        starts = codec.header_bytes + taken.cumsum(axis=1) - taken
        located = []
        for slot in self._slots:
            if slot.fixed:
                start = np.full_like(every, codec.offsets[slot.path])
                located.append(RecordRanges(every, start, np.full_like(every, slot.bytes_below(0))))
            else:
                number = numbers[slot.path]
                located.append(RecordRanges(every, starts[:, number], sizes[:, number]))
        return located

    def _measure(self, start: Ints, size: Ints) -> list[sequences.Sequence]:
        """The sequences, once their prefaces are read and the spans are known to fit them."""
        spans = RowSpans(self._record_of_row, start, size)
        found = [
            sequences.sequence_of(slot, _without_nulls(field), spans)
            for slot, field in zip(self._slots, self._locate(), strict=True)
        ]
        prefaces = self._read_all([sequence.preface() for sequence in found])
        with schema_errors():
            lengths = np.array([s.measure(data) for s, data in zip(found, prefaces, strict=True)])
        lengths = lengths[:, spans.record]
        is_uneven = (lengths != lengths[0]).any(axis=0) | (start < 0) | (start + size > lengths[0])
        if is_uneven.any():
            raise UnevenSpans(int(self._parts.records[spans.record[is_uneven][0]]))
        return found

    def _read_all(self, wanted: list[RecordRanges]) -> list[Buffer]:
        """The bytes of each, from one round of requests."""
        ends = np.cumsum([each.size.sum() for each in wanted])
        return np.split(self._parts.read(_joined(wanted)), ends[:-1])


def row_groups(reader: RecordReader, records: Ints) -> Iterator[slice]:
    """Consecutive rows whose records, where they must be read whole, fit in memory together."""
    distinct, first_rows = np.unique(records, return_index=True)
    places = reader.index.entries(distinct).ranges
    new_bytes = np.zeros_like(records)
    new_bytes[first_rows] = np.where(reader.has_parts(places), 0, places.size)
    for _, rows in groups(new_bytes.cumsum() // _WHOLE_BYTES):
        yield slice(int(rows[0]), int(rows[-1]) + 1)


def _without_nulls(field: RecordRanges) -> RecordRanges:
    return field._replace(size=np.maximum(field.size, 0))


def _joined(some: list[RecordRanges]) -> RecordRanges:
    return RecordRanges(*map(np.concatenate, zip(*some, strict=True)))


class TokenSpans:
    """Of each record, `size` entries from `start` on. The caller knows that they are there."""

    def __init__(
        self,
        reader: RecordReader,
        codec: Codec,
        slots: Sequence[Slot],
        records: Ints,
        start: Ints,
        size: Ints,
    ) -> None:
        self._reader, self._codec, self._slots = reader, codec, slots
        self._count = int(size.sum())
        offsets = self._field_offsets(records)
        self._ranges = (
            np.concatenate([records] * len(slots)),
            np.concatenate([offsets[slot.path] + start * slot.bytes_below(1) for slot in slots]),
            np.concatenate([size * slot.bytes_below(1) for slot in slots]),
        )

    @staticmethod
    def can_read(slot: Slot) -> bool:
        has_one_axis = slot.array is not None and len(slot.array.shape) == 1
        return has_one_axis and len(slot.path) == 1 and (slot.ragged or slot.fixed)

    def read(self, nearby: bool) -> list[Any]:
        """For each field, the spans end to end."""
        data, values, start = self._reader.read_parts(*self._ranges, nearby), [], 0
        for slot in self._slots:
            assert slot.array is not None
            stop = start + self._count * slot.bytes_below(1)
            values.append(np.require(data[start:stop].view(slot.array.dtype), requirements="A"))
            start = stop
        return values

    def warm(self) -> None:
        self._reader.warm(*self._ranges)

    def _field_offsets(self, records: Ints) -> dict[Path, Any]:
        """Where the fields start in each record. It raises if their lengths differ."""
        offsets: dict[Path, Any] = dict(self._codec.offsets)
        lengths: dict[Path, Any] = {
            slot.path: slot.column.shape[0] for slot in self._slots if slot.column.shape
        }
        left = {slot.path for slot in self._slots if not slot.fixed}
        offset: Any = self._codec.header_bytes
        # Top-level ragged arrays come first in a record, and the index holds all their lengths.
        for slot in self._codec.varying:
            if not left:
                break
            offsets[slot.path] = offset
            left.discard(slot.path)
            if left or len(self._slots) > 1:  # a lone first field, the usual case, needs no length
                before, after = self._reader.index.bounds(slot.path, records)
                lengths[slot.path] = after - before
                offset = offset + (after - before) * slot.bytes_below(1)
        if len(self._slots) > 1:
            table = np.array([np.broadcast_to(lengths[s.path], records.shape) for s in self._slots])
            is_uneven = (table != table[0]).any(axis=0)
            if is_uneven.any():
                raise UnevenSpans(int(records[is_uneven][0]))
        return offsets
