"""Reads any stretches of some records, or a file that one holds, with little else."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.files.core.shards import Ranges, cut
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.codec import mismatch
from jaxfeed.storage.format.encoded import checksums_of
from jaxfeed.storage.records import RecordReader
from jaxfeed.support.arrays import Buffer, expand, starts_of
from jaxfeed.support.hashing import Ints

# A cache holds parts in pages of one of two sizes, so that a page is never much more than a part.
_SMALL_PAGE, _LARGE_PAGE = 2 << 10, 16 << 10
_LARGE_PART = 2 * _LARGE_PAGE
_LEAST_BLOCK = 16 << 10  # decoders read a few bytes at a time


class RecordRanges(NamedTuple):
    """Bytes of records, each of which is named by its place in a `RecordParts`."""

    record: Ints
    start: Ints
    size: Ints

    def take(self, which: Ints) -> RecordRanges:
        return RecordRanges(self.record[which], self.start[which], self.size[which])


class RecordParts:
    """Large records are read by sector. The others, and those without sectors, whole and once."""

    def __init__(self, reader: RecordReader, records: Ints, nearby: bool) -> None:
        """`nearby`: their neighbours come next."""
        self.records, self._reader, self._nearby = records, reader, nearby
        self._places = reader.index.entries(records, guarded=True).ranges
        self.is_whole = ~reader.has_parts(self._places)
        self._whole_records: tuple[Buffer, Ints] | None = None

    def read(self, wanted: RecordRanges) -> Buffer:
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

    def warm(self, wanted: RecordRanges) -> None:
        """Notes that these stretches will be read soon, as far as they are read by sector."""
        for where, page in self._by_page(wanted):
            self._reader.shards.warm(framing.in_file(self._sectors(wanted.take(where))), page, True)

    def _by_page(self, wanted: RecordRanges) -> Iterator[tuple[Ints, int]]:
        """The stretches to read by sector, for each size of page in which they are cached."""
        by_sector = ~self.is_whole[wanted.record] & (wanted.size > 0)
        pages = np.zeros_like(wanted.size)
        if self._reader.caches(self._nearby):
            pages = np.where(wanted.size >= _LARGE_PART, _LARGE_PAGE, _SMALL_PAGE)
        for page in np.unique(pages[by_sector]).tolist():
            yield np.flatnonzero(by_sector & (pages == page)), page

    def _in_whole_records(self, wanted: RecordRanges) -> tuple[Buffer, Ints]:
        if self._whole_records is None:
            sizes, whole = np.zeros_like(self.records), self.records[self.is_whole]
            data, sizes[self.is_whole] = self._reader.read_to_cut(whole, self._nearby)
            self._whole_records = data, sizes
        data, sizes = self._whole_records
        _check_within(wanted, sizes)
        return data, starts_of(sizes)[wanted.record] + wanted.start

    def _sectors(self, wanted: RecordRanges) -> Ranges:
        """For each stretch, the sectors that hold it."""
        _check_within(wanted, self._places.size)
        sector = self._reader.sector_bytes
        begin = self._places.start[wanted.record] + wanted.start
        first, end = begin // sector, -(-(begin + wanted.size) // sector)
        return Ranges(self._places.shard[wanted.record], first * sector, (end - first) * sector)

    def _in_sectors(self, wanted: RecordRanges, page: int) -> tuple[Buffer, Ints]:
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


def _check_within(wanted: RecordRanges, sizes: Ints) -> None:
    if ((wanted.size < 0) | (wanted.start + wanted.size > sizes[wanted.record])).any():
        raise mismatch("its fields do not add up to its size")


class FileInRecord(io.RawIOBase):
    """Every byte is checked. A C decoder swallows the error of a read, so `close` repeats it."""

    def __init__(self, parts: RecordParts, record: int, start: int, size: int) -> None:
        """The file is `size` bytes from `start` on, of the record at that place in `parts`."""
        self._parts, self._record, self._start, self._size = parts, record, start, size
        self._position = self._block_start = 0
        self._block = memoryview(b"")
        self._failure: Exception | None = None

    def opener(self) -> Callable[[], FileInRecord] | None:
        """Opens this file anew without a read. None if that would hold on to the whole record."""
        if self._parts.is_whole.any():
            return None
        return functools.partial(FileInRecord, self._parts, self._record, self._start, self._size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        left = max(0, self._size - self._position)
        count, skip = min(len(target), left), self._position - self._block_start
        if count and not 0 <= skip <= len(self._block) - count:
            self._fetch(min(max(count, _LEAST_BLOCK), left))
            skip = 0
        target[:count] = self._block[skip : skip + count]
        self._position += count
        return count

    def close(self) -> None:
        super().close()
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    def __del__(self) -> None:
        """It holds nothing that needs closing."""

    def _fetch(self, size: int) -> None:
        if self._failure:
            raise self._failure
        wanted = np.array([[self._record], [self._start + self._position], [size]])
        try:
            self._block = self._parts.read(RecordRanges(*wanted)).data
        except Exception as error:
            self._failure = error
            raise
        self._block_start = self._position
