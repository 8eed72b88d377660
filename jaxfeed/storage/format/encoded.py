"""Records on their way into a shard, perhaps compressed, with what the index will need."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_digest

from jaxfeed import fields
from jaxfeed.media.videos import IndexedVideo
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Path
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.arrow_column import ArrowColumn
from jaxfeed.storage.format.codec import Codec, Slot
from jaxfeed.storage.format.json_values import EncodedList
from jaxfeed.support.arrays import Buffer
from jaxfeed.support.hashing import Ints, Words


def checksums_of(records: Iterable[Any]) -> Words:
    return np.frombuffer(b"".join(map(xxh3_64_digest, records)), ">u8").astype(np.uint64)


def checksums_in(data: Buffer, sizes: Ints) -> Words:
    """Of records that lie end to end. A list of views would set off the garbage collector."""
    if (sizes == sizes[0]).all():
        return checksums_of(data.reshape(len(sizes), sizes[0]))
    if len(data) <= 2048 * len(sizes):  # small ones are quicker to copy than to make a view of
        return checksums_of(map(io.BytesIO(data.data).read, sizes.tolist()))
    ends = sizes.cumsum().tolist()
    return checksums_of(map(data.data.__getitem__, map(slice, [0, *ends], ends)))


def _zstd() -> Any:
    import pyarrow

    return pyarrow.Codec("zstd", 3)


def compress(records: list[bytes]) -> list[bytes]:
    zstd = _zstd()
    return [len(r).to_bytes(4, "little") + zstd.compress(r, asbytes=True) for r in records]


def decompress(frames: list[Any]) -> list[bytes]:
    """A frame that is damaged gives bytes that fail the record's checksum."""
    zstd = _zstd()
    records = []
    for frame in frames:
        size = int.from_bytes(frame[:4], "little")
        try:
            sound = size <= MAX_RECORD_BYTES
            records.append(zstd.decompress(frame[4:], size, asbytes=True) if sound else b"?")
        except (OSError, ValueError):
            records.append(b"?")
    return records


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
        records = compress(records) if zstd else records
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
    if isinstance(slot.column.type, fields.Video):
        return [0 if value is None else len(IndexedVideo.in_memory(value)) for value in values]
    if isinstance(slot.column.type, fields.Audio):
        return [0 if value is None else value.frames for value in values]
    return [0 if value is None else len(value) for value in values]
