"""Spans of top-level arrays of one axis, whose bytes the index alone can tell.

Packing reads thousands of short spans at once, so it gets a way with no round of headers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed.storage.codec import Codec, Slot
from jaxfeed.storage.columns import Path
from jaxfeed.storage.field_reader import UnevenSpans
from jaxfeed.storage.records import RecordReader
from jaxfeed.support.hashing import Ints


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
