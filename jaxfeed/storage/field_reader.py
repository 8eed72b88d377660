"""Reads some fields of records, or spans of them, and leaves the rest of large records unread."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, cast

import numpy as np

from jaxfeed.storage import sequences
from jaxfeed.storage.codec import NULL_SIZE, Buffer, Codec, Slot, place, schema_errors
from jaxfeed.storage.record_files import FileInRecord
from jaxfeed.storage.record_parts import RecordParts, Stretches
from jaxfeed.storage.records import RecordReader, split
from jaxfeed.storage.sequences import RowSpans
from jaxfeed.support.arrays import groups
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

    def _locate(self) -> list[Stretches]:
        """Where each field lies in each distinct record. A null has the size -1."""
        codec, every = self._codec, np.arange(len(self._parts.records))
        numbers = {slot.path: number for number, slot in enumerate(codec.varying)}
        needed = 1 + max(numbers.get(slot.path, -1) for slot in self._slots)
        table = Stretches(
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
                located.append(Stretches(every, start, np.full_like(every, slot.bytes_below(0))))
            else:
                number = numbers[slot.path]
                located.append(Stretches(every, starts[:, number], sizes[:, number]))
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

    def _read_all(self, wanted: list[Stretches]) -> list[Buffer]:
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


def _without_nulls(field: Stretches) -> Stretches:
    return field._replace(size=np.maximum(field.size, 0))


def _joined(some: list[Stretches]) -> Stretches:
    return Stretches(*map(np.concatenate, zip(*some, strict=True)))
