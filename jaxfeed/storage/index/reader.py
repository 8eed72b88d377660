"""The index: where each record lies, its checksum, and the running lengths of its fields.

It is never read whole. Every value is tied to its place and its file, so a damaged or misplaced
index gives an error instead of another record. Each lookup works on all segments at once.
"""

from __future__ import annotations

from posixpath import basename
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.files.core.shards import Ranges
from jaxfeed.files.remote.cache import Cache
from jaxfeed.schema.columns import Path
from jaxfeed.storage.format.manifest import Version
from jaxfeed.storage.index import layout
from jaxfeed.storage.index.words import Search, Segments, confirmed, open_words
from jaxfeed.support.arrays import bounds_of, bucket, starts_of
from jaxfeed.support.hashing import Ints, Words, key

_SIDES = np.array([[0], [1]])


class Checksummed(NamedTuple):
    """Stretches that each have a checksum: whole records, or sectors of shards."""

    records: Ints
    ranges: Ranges
    checksums: Words


class _Lengths(NamedTuple):
    """One field's running lengths, for each segment."""

    first_word: Ints
    totals: Ints
    first_unit: Ints  # the total of the segments before


class Index:
    def __init__(self, root: str, version: Version, cache: Cache) -> None:
        segments = version.segments
        sizes = [layout.index_bytes(segment) for segment in segments]
        words = open_words(root, [segment.index for segment in segments], sizes, cache)
        self._root, self._segments, self._words = root, segments, words
        self._salts = np.array([key(basename(s.index)) for s in segments], np.uint64)
        self._records = np.array([segment.records for segment in segments], np.int64)
        self._shards = np.array([len(segment.shards) for segment in segments], np.int64)
        self._first_record, self._first_shard = starts_of(self._records), starts_of(self._shards)
        self._first_row = words.first // layout.ROW_WORDS
        shards = [shard for segment in segments for shard in segment.shards]
        self._shard_sizes = np.array([shard.size for shard in shards], np.uint64)
        self._segment_of_shard = np.arange(len(segments)).repeat(self._shards)
        first_sectors = []
        for first, segment in zip(words.first.tolist(), segments, strict=False):
            at = first + layout.lengths_at(segment.records, len(segment.totals))
            first_sectors.append(at + bounds_of(layout.sector_counts(segment))[:-1])
        self._first_sector = np.concatenate(first_sectors)
        self._last_word = words.first[:-1] + np.array(sizes) // 8 - 1
        self._lengths: dict[Path, _Lengths] = {}

    def entries(self, records: Ints, guarded: bool = False) -> Checksummed:
        """`guarded` is for a reader that may not check the records' own checksums."""
        guarded = guarded or self._words.is_cached
        return confirmed(self._words, lambda fresh: self._entries(records, guarded, fresh))

    def sector_checksums(self, shards: Ints, sectors: Ints, fresh: bool = False) -> Words:
        """They have no guard, since a damaged one matches no sector."""
        segments = self._segment_of_shard[shards] if len(self._segments) > 1 else 0
        places = np.minimum(self._first_sector[shards] + sectors, self._last_word[segments])
        return self._words.take(segments, places, fresh).view(np.uint64)

    def bounds(self, field: Path, records: Ints) -> tuple[Ints, Ints]:
        """The field's running length before and after each record."""
        return confirmed(self._words, lambda fresh: self._bounds(field, records, fresh))

    def find(self, field: Path, units: Ints) -> Ints:
        """The record in which the field's running length passes each of `units`."""
        return confirmed(self._words, lambda fresh: self._find(field, units, fresh))

    def file_of(self, record: int) -> str:
        """The index file that lists a record."""
        (segment,) = bucket(self._first_record, np.array([record]))
        return f"{self._root}/{self._segments[segment].index}"

    def _entries(self, records: Ints, guarded: bool, fresh: bool) -> Checksummed:
        segments, numbers = self._locate(self._first_record, records)
        rows = self._words.take_rows(segments, numbers + self._first_row[segments], fresh)
        start, packed, sealed, guards = np.ascontiguousarray(rows.T)
        shard, size = (packed.view(np.uint64) >> np.uint64(32)).view(np.int64), packed & 0xFFFFFFFF
        checksums = sealed.view(np.uint64) ^ layout.seal(numbers, self._salts[segments])
        if guarded:
            is_changed = guards.view(np.uint64) != layout.row_guard(start, packed, checksums)
            self._check(is_changed, segments, "the places of its records have changed")
        # Checksums catch all other damage, but only reads within the shards are safe to try.
        self._check(shard >= self._shards[segments], segments, "it points outside the shards")
        shard += self._first_shard[segments]
        reach = np.maximum(start.view(np.uint64), (start + size).view(np.uint64))
        self._check(reach > self._shard_sizes[shard], segments, "it points outside the shards")
        return Checksummed(records, Ranges(shard, start, size), checksums)

    def _bounds(self, field: Path, records: Ints, fresh: bool) -> tuple[Ints, Ints]:
        lengths = self._lengths_of(field)
        segments, numbers = self._locate(self._first_record, records)
        numbers = numbers + _SIDES
        places = np.empty((4, len(records)), np.int64)
        np.add(numbers, lengths.first_word[segments], out=places[:2])
        np.add(places[:2], self._records[segments] + 1, out=places[2:])
        words = self._words.take(segments, places, fresh)
        ends, guards = words[:2], words[2:].view(np.uint64)
        is_changed = guards != layout.length_guard(ends, numbers, self._salts[segments])
        self._check(is_changed, segments, "the lengths of its records have changed")
        if len(self._segments) > 1:
            ends += lengths.first_unit[segments]
        return ends[0], ends[1]

    def _find(self, field: Path, units: Ints, fresh: bool) -> Ints:
        lengths = self._lengths_of(field)
        segments, values = self._locate(lengths.first_unit, units)
        low = lengths.first_word[segments]
        search = Search(values, low, low + self._records[segments], lengths.totals[segments])
        records = self._words.search(segments, search, fresh) + (self._first_record[segments] - low)
        # Damage can mislead the search only as far as a value that `bounds` then refuses. But
        # a later call might get a mended page, so of a cached index that is settled here.
        if self._words.is_cached:
            before, after = self._bounds(field, records, fresh)
            is_misled = (units < before) | ((units >= after) & (values < search.total))
            self._check(is_misled, segments, "the lengths of its records have changed")
        return np.asarray(records)

    def _lengths_of(self, field: Path) -> _Lengths:
        if field not in self._lengths:
            numbered = [(segment, segment.measured.index(field)) for segment in self._segments]
            places = [layout.lengths_at(s.records, number) for s, number in numbered]
            totals = np.array([segment.totals[number] for segment, number in numbered], np.int64)
            first_word = self._words.first[:-1] + places
            self._lengths[field] = _Lengths(first_word, totals, starts_of(totals))
        return self._lengths[field]

    def _locate(self, firsts: Ints, values: Ints) -> tuple[Segments, Ints]:
        """The segment of each value, and the value within it."""
        if len(self._segments) == 1:
            return 0, values
        segments = bucket(firsts, values)
        return segments, values - firsts[segments]

    def _check(self, is_wrong: Any, segments: Segments, how: str) -> None:
        if is_wrong.any():
            segment = self._segments[np.broadcast_to(segments, is_wrong.shape)[is_wrong][0]]
            raise layout.damaged_index(f"{self._root}/{segment.index}", how)
