"""Reads the records of one stored version, whole or in part. Every byte is checksummed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import CorruptDataError
from jaxfeed.files.core.shards import Ranges, Shards
from jaxfeed.files.local.shards import LocalShards
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.remote.shards import RemoteShards
from jaxfeed.storage.format import encoded, framing
from jaxfeed.storage.format.encoded import checksums_in, checksums_of
from jaxfeed.storage.format.framing import SECTOR
from jaxfeed.storage.format.manifest import Shard, Version
from jaxfeed.storage.index.reader import Checksummed, Index
from jaxfeed.support.arrays import Buffer, cut_into, starts_of
from jaxfeed.support.bulk import pick_out
from jaxfeed.support.hashing import Ints, Words
from jaxfeed.support.paths import is_url

_SMALLEST_PAGE, _LARGEST_PAGE = 8 << 10, 256 << 10
_MANY = 64  # from this many records on, a way with more set-up and less work on each pays


def split(data: Buffer, sizes: Ints) -> list[Any]:
    """Records that lie end to end, each as a bytes-like object."""
    return cut_into(data.data, sizes)


class _Cover(NamedTuple):
    """The cells that hold some parts of records."""

    cells: Checksummed
    first: Ints | slice  # the cell in which each part starts
    skip: Ints  # and where in it


class RecordReader:
    def __init__(self, root: str, version: Version, cache: Cache, mapped: bool = True) -> None:
        self._root, self._cache = root, cache
        self.compressed = any(segment.compression for segment in version.segments)
        self._has_sectors = all(segment.sector_bytes == SECTOR for segment in version.segments)
        sector_bytes = np.array([s.sector_bytes for s in version.segments for _ in s.shards])
        self.sector_bytes = int(sector_bytes.max())  # it follows from the schema
        self._shard_has_sectors = (sector_bytes > 0) & (sector_bytes == self.sector_bytes)
        self.shard_list = [shard for segment in version.segments for shard in segment.shards]
        self._zstd = np.array([bool(s.compression) for s in version.segments for _ in s.shards])
        mean = sum(shard.size for shard in self.shard_list) // max(1, version.records)
        self._page = min(max(_SMALLEST_PAGE, 1 << mean.bit_length()), _LARGEST_PAGE)
        # Where large records are read in part, their size says nothing of the others.
        self._page_to_cut = _SMALLEST_PAGE // 2 if self.sector_bytes else self._page
        self.shards = open_shards(root, self.shard_list, cache, version.fingerprint, mapped=mapped)
        self.index = Index(root, version, cache)

    def has_parts(self, records: Ranges) -> NDArray[np.bool_]:
        """Which of the records at these places can be read in part, and are worth it."""
        return np.asarray(
            self._shard_has_sectors[records.shard] & (records.size > framing.LARGE_RECORD)
        )

    def caches(self, nearby: bool) -> bool:
        """Whether what is read goes through the cache."""
        return is_url(self._root) and (nearby or self._cache.keeps_records)

    def read(self, records: Ints, *, nearby: bool = False) -> tuple[Buffer, Ints]:
        """The records end to end, and their sizes. `nearby`: their neighbours come next."""
        return self._checked(self.index.entries(records), self._page_for(nearby, self._page))

    def read_to_cut(self, records: Ints, nearby: bool) -> tuple[Buffer, Ints]:
        """As `read`, for records of which parts are wanted, but which `has_parts` rules out."""
        page = self._page_for(nearby, self._page_to_cut)
        return self._checked(self.index.entries(records), page)

    def warm_to_cut(self, records: Ints) -> None:
        self.shards.warm(framing.in_file(self.index.entries(records).ranges), self._page_to_cut)

    def read_parts(self, records: Ints, starts: Ints, sizes: Ints, nearby: bool = False) -> Buffer:
        """The given bytes of each record, end to end. Of long records, little else is read."""
        page = self._page_for(nearby, _SMALLEST_PAGE)
        try:
            return self._parts(self._covering(records, starts, sizes), sizes, page)
        except CorruptDataError:
            # A sector holds several short records, and the damage may be in another's, or in a
            # cached checksum.
            return self._parts(self._covering(records, starts, sizes, runs=False), sizes, page)

    def warm(self, records: Ints, starts: Ints | None = None, sizes: Ints | None = None) -> None:
        if starts is None or sizes is None:
            self.shards.warm(framing.in_file(self.index.entries(records).ranges), self._page)
        else:
            cells = self._covering(records, starts, sizes).cells
            self.shards.warm(framing.in_file(cells.ranges), _SMALLEST_PAGE)

    def damaged(self, records: Ints) -> Ints:
        cells = self.index.entries(records)
        return np.asarray(records[self._fetch(cells, 0, True)[2] != cells.checksums])

    def damage(self, record: int, number: int, start: int, size: int) -> CorruptDataError:
        """For a record, or a sector of it, that has failed its check twice.

        It is `size` bytes from `start` on, in the shard with this number.
        """
        try:
            place = self.index.entries(np.array([record], np.int64), guarded=True).ranges
        except CorruptDataError as error:
            return error
        shard, file_size = self.shard_list[number], self.shards.size(int(number))
        what, how = f"Record {record} in {self._root}/{shard.name}", "its checksum does not match"
        if file_size != shard.size:
            how = f"the file has {file_size:,} bytes instead of {shard.size:,}"
        elif (start, size) != (place.start[0], place.size[0]):
            # A sector may hold other records too, and its checksum in the index has no guard.
            what += f", what lies beside it, or the index {self.index.file_of(record)}"
        return CorruptDataError(
            f"{what} is damaged: {how}. "
            "`jaxfeed verify` lists all damage; copy those files again, or convert again."
        )

    def _bad_index(self) -> CorruptDataError:
        return CorruptDataError(f"The index of {self._root} is damaged. Run `jaxfeed verify`.")

    def _page_for(self, nearby: bool, page: int) -> int:
        return page if self.caches(nearby) else 0

    def _covering(self, records: Ints, starts: Ints, sizes: Ints, runs: bool = True) -> _Cover:
        """Sectors hold the parts of long records and, with `runs`, of records that follow each
        other, which then need no checksum each. Other records are read whole."""
        whole = self.index.entries(records, guarded=True)
        _, (shard, offset, size), checksums = whole
        if not self.compressed and (starts + sizes > size).any():
            raise self._bad_index()
        in_sectors = size > SECTOR
        follows = records[1:] - records[:-1] == 1
        if runs:
            in_sectors[1:] |= follows
            in_sectors[:-1] |= follows
        if not self._has_sectors or not in_sectors.any():
            return _Cover(whole, slice(None), starts)
        begin = offset + starts
        first, last = begin // SECTOR, (begin + np.maximum(sizes, 1) - 1) // SECTOR
        shared = np.zeros(len(records), bool)  # whether the part before has brought `first`
        if runs:
            shared[1:] = follows & (first[1:] == last[:-1]) & (shard[1:] == shard[:-1])
        counts = np.where(in_sectors, last - first + 1 - shared, 1)
        ends = counts.cumsum()
        part = np.arange(len(counts)).repeat(counts)
        sector = np.arange(1, len(part) + 1) + (last - ends)[part]
        shard, is_sector = shard[part], in_sectors[part]
        cells = Checksummed(
            records[part],
            Ranges(
                shard,
                np.where(is_sector, sector * SECTOR, offset[part]),
                np.where(is_sector, SECTOR, size[part]),
            ),
            np.where(
                is_sector, self.index.sector_checksums(shard, sector, not runs), checksums[part]
            ),
        )
        skip = np.where(in_sectors, begin - first * SECTOR, starts)
        return _Cover(cells, ends - counts - shared, skip)

    def _parts(self, cover: _Cover, sizes: Ints, page: int) -> Buffer:
        data, cell_sizes = self._checked(cover.cells, page)
        starts = starts_of(cell_sizes)[cover.first] + cover.skip
        if self.compressed and (cover.skip + sizes > cell_sizes).any():
            raise self._bad_index()
        return pick_out(data, starts, sizes)

    def _fetch(self, cells: Checksummed, page: int, fresh: bool) -> tuple[Buffer, Ints, Words]:
        sizes = cells.ranges.size
        if not len(sizes):
            return np.empty(0, np.uint8), sizes, cells.checksums
        alike = len(sizes) >= _MANY and not fresh and (sizes == sizes[0]).all()
        data = framing.read_alike(self.shards, cells.ranges) if alike else None
        if data is None:
            data = self.shards.read(framing.in_file(cells.ranges), page=page, fresh=fresh)
        if not self.compressed:
            return data, sizes, checksums_in(data, sizes)
        parts, which = split(data, sizes), np.flatnonzero(self._zstd[cells.ranges.shard]).tolist()
        records = encoded.decompress([parts[at] for at in which])
        for at, record in zip(which, records, strict=True):
            parts[at] = record
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        return np.frombuffer(bytearray().join(parts), np.uint8), sizes, checksums_of(parts)

    def _checked(self, cells: Checksummed, page: int) -> tuple[Buffer, Ints]:
        # Only damage that a second, uncached read confirms is the same for every host.
        for fresh in (False, True):
            data, sizes, found = self._fetch(cells, page, fresh)
            if (found == cells.checksums).all():
                return data, sizes
        at = np.flatnonzero(found != cells.checksums)[0]
        raise self.damage(cells.records[at], *(part[at] for part in cells.ranges))


def open_shards(
    root: str, shards: list[Shard], cache: Cache, content: str, *, mapped: bool
) -> Shards:
    names, sizes = [shard.name for shard in shards], [shard.size for shard in shards]
    if is_url(root):
        return RemoteShards(root, names, sizes, cache, content)
    return LocalShards([f"{root}/{name}" for name in names], sizes, mapped)
