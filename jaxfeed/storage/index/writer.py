"""Writes the index of one segment, a shard at a time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from jaxfeed import fields
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.codec import Codec
from jaxfeed.storage.format.encoded import sector_bytes
from jaxfeed.storage.format.manifest import Segment, Shard
from jaxfeed.storage.index import layout
from jaxfeed.support.arrays import bounds_of
from jaxfeed.support.hashing import Ints, Words, key, scramble, subkeys

_CONTENT_KEYS = (key("content", 0), key("content", 1))


class Summary(NamedTuple):
    """What the index needs of one shard."""

    sizes: Ints  # of its records, as stored
    checksums: Words  # of the records before compression
    lengths: Ints  # (records, measured fields)
    sectors: Words  # checksums of the whole file, a sector at a time
    field_bytes: Ints  # in all, of each field whose size varies


def content_of(summaries: Iterable[Summary], before: int) -> list[int]:
    """The share of the fingerprint of these records, when `before` others precede them.

    It is a sum over records, so it is the same however they are split or appended.
    """
    content = [0, 0]
    for summary in summaries:
        numbers = np.arange(before, before + len(summary.sizes))
        for half, content_key in enumerate(_CONTENT_KEYS):
            terms = scramble(subkeys(content_key, numbers) ^ summary.checksums)
            content[half] = (content[half] + int(terms.sum())) % 2**64
        before += len(numbers)
    return content


class IndexWriter:
    """`before` records precede the segment."""

    def __init__(
        self, file: BinaryIO, name: str, codec: Codec, shards: list[Shard], before: int
    ) -> None:
        self._file, self._name, self._salt = file, name, key(name)
        self._codec, self._shards, self._before = codec, shards, before
        self._records = sum(shard.records for shard in shards)
        # A column of nulls is JSON too, and a wide table can have hundreds.
        self._fields = [
            number
            for number, slot in enumerate(codec.measured)
            if not (isinstance(slot.column.type, fields.Json) and slot.column.nullable)
        ]
        self._sectors_at = layout.lengths_at(self._records, len(self._fields))
        self._done = self._shard = self._sectors_done = self._largest = 0
        self._totals = [0] * len(self._fields)
        self._field_bytes = np.zeros(len(codec.varying), np.int64)
        self._content = [0, 0]

    def add(self, summary: Summary) -> None:
        """Takes the summary of the next shard."""
        numbers = np.arange(self._done, self._done + len(summary.sizes))
        rows = np.empty((len(numbers), layout.ROW_WORDS), np.int64)
        rows[:, 0] = framing.record_offsets(summary.sizes)
        rows[:, 1] = summary.sizes | self._shard << 32
        rows[:, 2] = (summary.checksums ^ layout.seal(numbers, self._salt)).view(np.int64)
        guards = layout.row_guard(rows[:, 0], rows[:, 1], summary.checksums)
        rows[:, 3] = guards.view(np.int64)
        self._put(self._done * layout.ROW_WORDS, rows)
        places = np.append(numbers, numbers[-1] + 1)
        for field, lengths in enumerate(summary.lengths.T[self._fields]):
            ends = self._totals[field] + bounds_of(lengths)
            self._totals[field] = int(ends[-1])
            at = layout.lengths_at(self._records, field) + self._done
            self._put(at, ends)
            self._put(at + self._records + 1, layout.length_guard(ends, places, self._salt))
        self._put(self._sectors_at + self._sectors_done, summary.sectors)
        shares = zip(self._content, content_of([summary], self._before + self._done), strict=True)
        self._content = [(so_far + more) % 2**64 for so_far, more in shares]
        self._field_bytes += summary.field_bytes
        self._largest = max(self._largest, int(summary.sizes.max()))
        self._done += len(numbers)
        self._shard += 1
        self._sectors_done += len(summary.sectors)

    def finish(self, zstd: bool) -> Segment:
        has_parts = self._codec.packable or self._largest > framing.LARGE_RECORD
        has_sectors = has_parts and not zstd
        if not has_sectors:
            self._file.truncate(8 * self._sectors_at)
        checksum = xxhash.xxh3_128()
        self._file.seek(0)
        while block := self._file.read(1 << 20):
            checksum.update(block)
        return Segment(
            index=self._name,
            index_checksum=checksum.hexdigest(),
            sector_bytes=sector_bytes(self._codec) if has_sectors else 0,
            compression="zstd" if zstd else None,
            measured=[self._codec.measured[number].path for number in self._fields],
            totals=self._totals,
            field_bytes=self._field_bytes.tolist(),
            content=self._content,
            shards=self._shards,
        )

    def _put(self, word: int, values: Ints | Words) -> None:
        self._file.seek(8 * word)
        self._file.write(values.tobytes())
