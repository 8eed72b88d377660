"""Records on their way into a shard, with what the index will need of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.storage import compression, framing
from jaxfeed.storage.arrow_column import ArrowColumn
from jaxfeed.storage.codec import Codec, Slot
from jaxfeed.storage.columns import Path
from jaxfeed.storage.json_values import EncodedList
from jaxfeed.storage.records import checksums_of
from jaxfeed.support.hashing import Ints, Words

_MANY_SEQUENCES = 3


class Encoded(NamedTuple):
    """Records as they will be stored."""

    records: list[bytes]
    sizes: Ints
    checksums: Words  # before compression
    lengths: Ints  # (records, measured fields)
    field_sizes: Ints  # (records, fields whose size varies)
    sector_bytes: int

    @classmethod
    def of(cls, codec: Codec, values: dict[Path, Any], count: int, zstd: bool) -> Encoded:
        """`values` holds `count` values for each field, which must already fit its type."""
        records, field_sizes = codec.encode(values, count)
        lengths = np.zeros((count, len(codec.measured)), np.int64)
        for number, slot in enumerate(codec.measured):
            lengths[:, number] = _lengths(slot, values[slot.path])
        checksums = checksums_of(records)
        records = compression.compress(records) if zstd else records
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        return cls(records, sizes, checksums, lengths, field_sizes, sector_bytes(codec))

    def part(self, start: int, stop: int) -> Encoded:
        these = slice(start, stop)
        return self._replace(
            records=self.records[these],
            sizes=self.sizes[these],
            checksums=self.checksums[these],
            lengths=self.lengths[these],
            field_sizes=self.field_sizes[these],
        )


def sector_bytes(codec: Codec) -> int:
    """A window takes a few bytes of each of many sequences, and pays a sector for each."""
    sequences = sum(slot.is_sequence for slot in codec.slots.values())
    is_episodic = sequences >= _MANY_SEQUENCES and not codec.packable
    return framing.SMALL_SECTOR if is_episodic else framing.SECTOR


def _lengths(slot: Slot, values: Any) -> Any:
    if isinstance(slot.column.type, fields.Json):
        # One more than the length, so that 0 can stand for a value that is no list.
        return [value.entries + 1 if isinstance(value, EncodedList) else 0 for value in values]
    if isinstance(values, ArrowColumn):
        return values.lengths()
    if isinstance(slot.column.type, fields.Audio):
        return [0 if value is None else value.frames for value in values]
    return [0 if value is None else len(value) for value in values]
