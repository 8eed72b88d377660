"""The index: where each record lies, its checksum, and the running lengths of its fields.

It is memory-mapped and never read whole. Every value is tied to its place and its file, so a
damaged or misplaced index gives an error instead of another record.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash

from jaxfeed.errors import CorruptDataError
from jaxfeed.storage import framing
from jaxfeed.storage.framing import Ranges
from jaxfeed.storage.local.mapping import map_file
from jaxfeed.storage.manifest import Segment
from jaxfeed.support.arrays import bounds_of, bucket, groups
from jaxfeed.support.hashing import GOLDEN, Ints, Words, key, scramble, subkeys

_ROW_WORDS = 4
_SIDES = np.array([[0], [1]])
_GUARD = np.uint64(0xD6E8FEB86659FD93)
_CONTENT_KEYS = (key("content", 0), key("content", 1))


class Summary(NamedTuple):
    """What the index needs of some records."""

    sizes: Ints  # as stored
    checksums: Words  # of the records before compression
    lengths: Ints  # (records, measured fields)
    sectors: Words  # checksums of the whole file, a sector at a time


class Entries(NamedTuple):
    ranges: Ranges
    checksums: Words


def _seal(numbers: Ints, salt: np.uint64) -> Words:
    return numbers.view(np.uint64) * GOLDEN + salt


def _guard(ends: Ints, numbers: Ints, salt: np.uint64) -> Words:
    return ends.view(np.uint64) * _GUARD + _seal(numbers, salt)


def _row_guard(start: Ints, packed: Ints, checksums: Words) -> Words:
    return start.view(np.uint64) * _GUARD + packed.view(np.uint64) * GOLDEN + checksums


class IndexWriter:
    """Writes one segment's index a shard at a time. `before` records precede the segment."""

    def __init__(
        self, file: BinaryIO, name: str, records: int, fields: int, before: int, sectors: bool
    ) -> None:
        self._file, self._salt, self._records, self._before = file, key(name), records, before
        self._has_sectors = sectors
        self._done = self._shard = self._sectors_done = 0
        self.totals = [0] * fields
        self.content = [0, 0]

    def add(self, summary: Summary) -> None:
        numbers = np.arange(self._done, self._done + len(summary.sizes))
        rows = np.empty((len(numbers), _ROW_WORDS), np.int64)
        rows[:, 0] = framing.record_offsets(summary.sizes)
        rows[:, 1] = summary.sizes | self._shard << 32
        rows[:, 2] = (summary.checksums ^ _seal(numbers, self._salt)).view(np.int64)
        rows[:, 3] = _row_guard(rows[:, 0], rows[:, 1], summary.checksums).view(np.int64)
        self._put(self._done * _ROW_WORDS, rows)
        at = self._records * _ROW_WORDS
        places = np.append(numbers, numbers[-1] + 1)
        for field, lengths in enumerate(summary.lengths.T):
            ends = self.totals[field] + bounds_of(lengths)
            self.totals[field] = int(ends[-1])
            for words in (ends, _guard(ends, places, self._salt)):
                self._put(at + self._done, words)
                at += self._records + 1
        if self._has_sectors:
            self._put(at + self._sectors_done, summary.sectors)
        # A sum over records, so the fingerprint is the same however they are split or appended.
        for half, content_key in enumerate(_CONTENT_KEYS):
            terms = scramble(subkeys(content_key, numbers + self._before) ^ summary.checksums)
            self.content[half] = (self.content[half] + int(terms.sum())) % 2**64
        self._done += len(numbers)
        self._shard += 1
        self._sectors_done += len(summary.sectors)

    def _put(self, word: int, values: Ints | Words) -> None:
        self._file.seek(8 * word)
        self._file.write(values.tobytes())


def file_checksum(file: BinaryIO) -> str:
    state = xxhash.xxh3_128()
    file.seek(0)
    while block := file.read(1 << 20):
        state.update(block)
    return state.hexdigest()


def _sector_counts(segment: Segment) -> list[int]:
    return [framing.sectors_in(shard.size) * segment.has_sectors for shard in segment.shards]


def index_bytes(segment: Segment) -> int:
    records, sectors = segment.records, sum(_sector_counts(segment))
    return 8 * (records * _ROW_WORDS + 2 * len(segment.totals) * (records + 1) + sectors)


class _SegmentIndex:
    def __init__(self, file: BinaryIO, segment: Segment, where: str) -> None:
        self.where, self._salt = where, key(segment.index)
        self._shard_sizes = np.array([shard.size for shard in segment.shards], np.uint64)
        size, records = file.seek(0, 2), segment.records
        if size != index_bytes(segment):
            raise self.damage(f"it has {size:,} bytes instead of {index_bytes(segment):,}")
        words = np.frombuffer(map_file(file, size), np.int64)
        self._first_sector = bounds_of(_sector_counts(segment))
        edges = [records * _ROW_WORDS, len(words) - self._first_sector[-1]]
        rows, runs, sectors = np.split(words, edges)
        self._rows = rows.reshape(records, _ROW_WORDS)
        self.runs = runs.reshape(len(segment.totals), 2, records + 1)
        self._sectors = sectors.view(np.uint64)

    def damage(self, how: str) -> CorruptDataError:
        return CorruptDataError(
            f"The index {self.where} is damaged: {how}. Copy it again, or convert again."
        )

    def entries(self, records: Ints, guarded: bool) -> Entries:
        start, packed, sealed, guards = np.ascontiguousarray(self._rows.take(records, 0).T)
        shard, size = (packed.view(np.uint64) >> np.uint64(32)).view(np.int64), packed & 0xFFFFFFFF
        checksums = sealed.view(np.uint64) ^ _seal(records, self._salt)
        if guarded and (guards.view(np.uint64) != _row_guard(start, packed, checksums)).any():
            raise self.damage("the places of its records have changed")
        # Checksums catch all other damage, but only reads within the shards are safe to try.
        reach = np.maximum(start.view(np.uint64), (start + size).view(np.uint64))
        if (shard >= len(self._shard_sizes)).any() or (reach > self._shard_sizes[shard]).any():
            raise self.damage("it points outside the shards")
        return Entries(Ranges(shard, start, size), checksums)

    def sector_checksums(self, shards: Ints, sectors: Ints) -> Words:
        return np.asarray(self._sectors.take(self._first_sector[shards] + sectors, mode="clip"))

    def ends(self, field: int, places: Ints) -> Ints:
        ends, guards = self.runs[field, 0][places], self.runs[field, 1][places]
        if (guards.view(np.uint64) != _guard(ends, places, self._salt)).any():
            raise self.damage("the lengths of its records have changed")
        return np.asarray(ends)


class Index:
    """The segments of one version, read as one index. Each file is opened on first use."""

    def __init__(
        self, segments: Sequence[Segment], root: str, opener: Callable[[Segment], BinaryIO]
    ) -> None:
        self._segments, self._root, self._opener = segments, root, opener
        self._opened: dict[int, _SegmentIndex] = {}
        self._first_record = bounds_of([segment.records for segment in segments])
        self._first_shard = bounds_of([len(segment.shards) for segment in segments])
        self._first_unit = [
            bounds_of(list(t)) for t in zip(*(s.totals for s in segments), strict=True)
        ]

    def _part(self, number: int) -> _SegmentIndex:
        if number not in self._opened:
            segment = self._segments[number]
            with self._opener(segment) as file:
                self._opened[number] = _SegmentIndex(file, segment, f"{self._root}/{segment.index}")
        return self._opened[number]

    def _split(self, bounds: Ints, values: Ints) -> Iterable[tuple[int, Ints | slice]]:
        return [(0, slice(None))] if len(self._segments) == 1 else groups(bucket(bounds, values))

    def entries(self, records: Ints, guarded: bool = False) -> Entries:
        """`guarded` is for a reader that may not check the records' own checksums."""
        if len(self._segments) == 1:
            return self._part(0).entries(records, guarded)
        table = np.empty((4, len(records)), np.int64)
        for number, where in self._split(self._first_record, records):
            found = self._part(number).entries(records[where] - self._first_record[number], guarded)
            table[:, where] = *found.ranges, found.checksums.view(np.int64)
            table[0, where] += self._first_shard[number]
        return Entries(Ranges(*table[:3]), table[3].view(np.uint64))

    def sector_checksums(self, shards: Ints, sectors: Ints) -> Words:
        if len(self._segments) == 1:
            return self._part(0).sector_checksums(shards, sectors)
        checksums = np.empty(len(shards), np.uint64)
        for number, where in self._split(self._first_shard, shards):
            own = shards[where] - self._first_shard[number]
            checksums[where] = self._part(number).sector_checksums(own, sectors[where])
        return checksums

    def bounds(self, field: int, records: Ints) -> tuple[Ints, Ints]:
        """The field's running length before and after each record."""
        if len(self._segments) == 1:
            before, after = self._part(0).ends(field, records + _SIDES)
            return before, after
        bounds = np.empty((2, len(records)), np.int64)
        for number, where in self._split(self._first_record, records):
            places = records[where] - self._first_record[number] + _SIDES
            bounds[:, where] = (
                self._part(number).ends(field, places) + self._first_unit[field][number]
            )
        return bounds[0], bounds[1]

    def find(self, field: int, units: Ints) -> Ints:
        """The record in which the field's running length passes each of `units`."""
        records = np.empty(len(units), np.int64)
        for number, where in self._split(self._first_unit[field], units):
            ends = self._part(number).runs[field, 0]
            found = bucket(ends, units[where] - self._first_unit[field][number])
            # Damage can mislead the search only as far as a value that `bounds` then refuses.
            records[where] = (
                np.minimum(np.maximum(found, 0), len(ends) - 2) + self._first_record[number]
            )
        return records
