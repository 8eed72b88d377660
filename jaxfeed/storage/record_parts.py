"""Reads any stretches of some records, with as little else as checksums allow."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxfeed.storage import framing
from jaxfeed.storage.codec import Buffer, mismatch
from jaxfeed.storage.framing import Ranges
from jaxfeed.storage.records import RecordReader, checksums_of
from jaxfeed.storage.shards import cut
from jaxfeed.support.arrays import expand, starts_of
from jaxfeed.support.hashing import Ints

# A cache holds parts in pages of one of two sizes, so that a page is never much more than a part.
_SMALL_PAGE, _LARGE_PAGE = 2 << 10, 16 << 10
_LARGE_PART = 2 * _LARGE_PAGE


class Stretches(NamedTuple):
    """Bytes of records, each of which is named by its place in a `RecordParts`."""

    record: Ints
    start: Ints
    size: Ints

    def take(self, which: Ints) -> Stretches:
        return Stretches(self.record[which], self.start[which], self.size[which])


class RecordParts:
    """Large records are read by sector. The others, and those without sectors, whole and once."""

    def __init__(self, reader: RecordReader, records: Ints, nearby: bool) -> None:
        """`nearby`: their neighbours come next."""
        self.records, self._reader, self._nearby = records, reader, nearby
        self._places = reader.index.entries(records, guarded=True).ranges
        self.is_whole = ~reader.has_parts(self._places)
        self._whole_records: tuple[Buffer, Ints] | None = None

    def read(self, wanted: Stretches) -> Buffer:
        """These stretches end to end."""
        blobs = [np.empty(0, np.uint8)]
        which, starts = np.zeros_like(wanted.size), np.zeros_like(wanted.size)
        if len(where := np.flatnonzero(self.is_whole[wanted.record])):
            blobs[0], starts[where] = self._in_whole_records(wanted.take(where))
        for where, page in self._by_page(wanted):
            data, starts[where] = self._in_sectors(wanted.take(where), page)
            which[where] = len(blobs)
            blobs.append(data)
        return cut(blobs, which, starts, wanted.size)

    def warm(self, wanted: Stretches) -> None:
        """Notes that these stretches will be read soon, as far as they are read by sector."""
        for where, page in self._by_page(wanted):
            self._reader.shards.warm(framing.in_file(self._sectors(wanted.take(where))), page, True)

    def _by_page(self, wanted: Stretches) -> Iterator[tuple[Ints, int]]:
        """The stretches to read by sector, for each size of page in which they are cached."""
        by_sector = ~self.is_whole[wanted.record] & (wanted.size > 0)
        pages = np.zeros_like(wanted.size)
        if self._reader.caches(self._nearby):
            pages = np.where(wanted.size >= _LARGE_PART, _LARGE_PAGE, _SMALL_PAGE)
        for page in np.unique(pages[by_sector]).tolist():
            yield np.flatnonzero(by_sector & (pages == page)), page

    def _in_whole_records(self, wanted: Stretches) -> tuple[Buffer, Ints]:
        if self._whole_records is None:
            sizes, whole = np.zeros_like(self.records), self.records[self.is_whole]
            data, sizes[self.is_whole] = self._reader.read_to_cut(whole, self._nearby)
            self._whole_records = data, sizes
        data, sizes = self._whole_records
        _check_within(wanted, sizes)
        return data, starts_of(sizes)[wanted.record] + wanted.start

    def _sectors(self, wanted: Stretches) -> Ranges:
        """For each stretch, the sectors that hold it."""
        _check_within(wanted, self._places.size)
        sector = self._reader.sector_bytes
        begin = self._places.start[wanted.record] + wanted.start
        first, end = begin // sector, -(-(begin + wanted.size) // sector)
        return Ranges(self._places.shard[wanted.record], first * sector, (end - first) * sector)

    def _in_sectors(self, wanted: Stretches, page: int) -> tuple[Buffer, Ints]:
        """Checked bytes, and where each stretch starts in them."""
        reader, sector, ranges = self._reader, self._reader.sector_bytes, self._sectors(wanted)
        part, further = expand(ranges.size // sector)
        shards, numbers = ranges.shard[part], ranges.start[part] // sector + further
        for fresh in (False, True):
            expected = reader.index.sector_checksums(shards, numbers, fresh)
            data = reader.shards.read(framing.in_file(ranges), page=page, fresh=fresh, exact=True)
            wrong = np.flatnonzero(checksums_of(data.reshape(-1, sector)) != expected)
            if not len(wrong):
                skip = self._places.start[wanted.record] + wanted.start - ranges.start
                return data, starts_of(ranges.size) + skip
        at = wrong[0]
        record = self.records[wanted.record[part[at]]]
        raise reader.damage(record, shards[at], numbers[at] * sector, sector)


def _check_within(wanted: Stretches, sizes: Ints) -> None:
    if ((wanted.size < 0) | (wanted.start + wanted.size > sizes[wanted.record])).any():
        raise mismatch("its fields do not add up to its size")
