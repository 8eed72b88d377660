"""Reads the records of one stored version, whole or in part. Every byte is checksummed."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128

from jaxfeed.errors import CorruptDataError
from jaxfeed.storage import compression, framing, mapping
from jaxfeed.storage.cache import Cache
from jaxfeed.storage.codec import Buffer
from jaxfeed.storage.framing import Ranges
from jaxfeed.storage.index import PIECE_BYTES, Index, file_checksum, index_bytes
from jaxfeed.storage.local_shards import LocalShards
from jaxfeed.storage.manifest import Segment, Shard, Version
from jaxfeed.storage.remote import RemoteStore
from jaxfeed.storage.remote_shards import RemoteShards
from jaxfeed.storage.shards import Shards, cut
from jaxfeed.storage.stores import storage_errors
from jaxfeed.support.arrays import expand, starts_of
from jaxfeed.support.hashing import Ints, Words
from jaxfeed.support.paths import is_url

_SMALLEST_PAGE, _LARGEST_PAGE = 8 << 10, 256 << 10
_MANY = 64  # from this many records on, a way with more set-up and less work on each pays


def split(data: Buffer, sizes: Ints) -> list[Any]:
    """Records that lie end to end, each as a bytes-like object."""
    view, ends = data.data, sizes.cumsum().tolist()
    return [view[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def checksums_of(records: list[Any]) -> Words:
    return np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(records))


def checksums_in(data: Buffer, sizes: Ints) -> Words:
    """Of records that lie end to end. Small ones are quicker to copy than to make a view of."""
    if len(data) > 2048 * len(sizes):
        return checksums_of(split(data, sizes))
    records: Iterable[bytes] = map(io.BytesIO(data.data).read, sizes.tolist())
    return np.fromiter(map(xxh3_64_intdigest, records), np.uint64, len(sizes))


class _Cells(NamedTuple):
    """Stretches that each have a checksum: whole records, or pieces of long ones."""

    records: Ints
    ranges: Ranges
    checksums: Words


class RecordReader:
    def __init__(self, root: str, version: Version, cache: Cache, mapped: bool = True) -> None:
        self._root, self._cache = root, cache
        self.compressed = any(segment.compression for segment in version.segments)
        self.shard_list = [shard for segment in version.segments for shard in segment.shards]
        self._zstd = np.array([bool(s.compression) for s in version.segments for _ in s.shards])
        mean = sum(shard.size for shard in self.shard_list) // max(1, version.records)
        self._page = min(max(_SMALLEST_PAGE, 1 << mean.bit_length()), _LARGEST_PAGE)
        self.shards = open_shards(root, self.shard_list, cache, version.fingerprint, mapped=mapped)
        opener = functools.partial(open_index, root, cache)
        self.index = Index(version.segments, root, opener)

    def read(self, records: Ints, *, nearby: bool = False) -> tuple[Buffer, Ints]:
        """The records end to end, and their sizes. `nearby`: their neighbours come next."""
        return self._checked(self._whole(records), self._page_for(nearby, self._page))

    def read_parts(self, records: Ints, starts: Ints, sizes: Ints, nearby: bool = False) -> Buffer:
        """The given bytes of each record, end to end. Of long records, little else is read."""
        page = self._page_for(nearby, _SMALLEST_PAGE)
        cells, first_cell, skip = self._covering(records, starts, sizes)
        data, cell_sizes = self._checked(cells, page)
        starts = starts_of(cell_sizes)[first_cell] + skip
        if (starts + sizes > len(data)).any():
            raise self._bad_index()
        parts = mapping.join(mapping.address_of(data) + starts, sizes)
        return cut([data], np.zeros_like(sizes), starts, sizes) if parts is None else parts

    def warm(self, records: Ints, starts: Ints | None = None, sizes: Ints | None = None) -> None:
        if starts is None or sizes is None:
            self.shards.warm(framing.in_file(self._whole(records).ranges), self._page)
        else:
            cells = self._covering(records, starts, sizes)[0]
            self.shards.warm(framing.in_file(cells.ranges), _SMALLEST_PAGE)

    def damaged(self, records: Ints) -> Ints:
        cells = self._whole(records)
        return np.asarray(records[self._fetch(cells, 0, True)[2] != cells.checksums])

    def file_checksum(self, shard: int) -> str:
        state, size = xxh3_128(), self.shard_list[shard].size
        for start in range(0, size, 8 << 20):
            stretch = np.array([[shard], [start], [min(8 << 20, size - start)]])
            state.update(self.shards.read(Ranges(*stretch), fresh=True).data)
        return state.hexdigest()

    def _bad_index(self) -> CorruptDataError:
        return CorruptDataError(f"The index of {self._root} is damaged. Run `jaxfeed verify`.")

    def _page_for(self, nearby: bool, page: int) -> int:
        return page if nearby or self._cache.keeps_records else 0

    def _whole(self, records: Ints) -> _Cells:
        entries = self.index.entries(records)
        return _Cells(records, entries.ranges, entries.checksums)

    def _covering(self, records: Ints, starts: Ints, sizes: Ints) -> tuple[_Cells, Any, Ints]:
        """The cells that hold these parts, each part's first cell, and its offset in that."""
        (shard, offset, size), checksums, first_piece = self.index.entries(records)
        if self.compressed:
            return _Cells(records, Ranges(shard, offset, size), checksums), slice(None), starts
        if (starts + sizes > size).any():
            raise self._bad_index()
        if size.max(initial=0) <= PIECE_BYTES:
            return _Cells(records, Ranges(shard, offset, size), checksums), slice(None), starts
        first = starts // PIECE_BYTES
        counts = np.maximum((starts + sizes - 1) // PIECE_BYTES - first, 0) + 1
        part, piece = expand(counts)
        piece += first[part]
        records, size, skipped = records[part], size[part], piece * PIECE_BYTES
        of_pieces = self.index.piece_checksums(records, first_piece[part] + piece)
        ranges = Ranges(
            shard[part], offset[part] + skipped, np.minimum(size - skipped, PIECE_BYTES)
        )
        cells = _Cells(records, ranges, np.where(size > PIECE_BYTES, of_pieces, checksums[part]))
        return cells, starts_of(counts), starts - first * PIECE_BYTES

    def _fetch(self, cells: _Cells, page: int, fresh: bool) -> tuple[Buffer, Ints, Words]:
        sizes = cells.ranges.size
        if not len(sizes):
            return np.empty(0, np.uint8), sizes, cells.checksums
        alike = len(sizes) >= _MANY and not fresh and (sizes == sizes[0]).all()
        data = self.shards.read_alike(cells.ranges) if alike else None
        if data is None:
            data = self.shards.read(framing.in_file(cells.ranges), page=page, fresh=fresh)
        if not self.compressed:
            return data, sizes, checksums_in(data, sizes)
        parts, which = split(data, sizes), np.flatnonzero(self._zstd[cells.ranges.shard]).tolist()
        records = compression.decompress([parts[at] for at in which])
        for at, record in zip(which, records, strict=True):
            parts[at] = record
        sizes = np.fromiter(map(len, parts), np.int64, len(parts))
        return np.frombuffer(bytearray().join(parts), np.uint8), sizes, checksums_of(parts)

    def _checked(self, cells: _Cells, page: int) -> tuple[Buffer, Ints]:
        # Only damage that a second, uncached read confirms is the same for every host.
        for fresh in (False, True):
            data, sizes, found = self._fetch(cells, page, fresh)
            if (found == cells.checksums).all():
                return data, sizes
        at = np.flatnonzero(found != cells.checksums)[0]
        number = int(cells.ranges.shard[at])
        shard, size = self.shard_list[number], self.shards.size(number)
        how = "its checksum does not match"
        if size != shard.size:
            how = f"the file has {size:,} bytes instead of {shard.size:,}"
        raise CorruptDataError(
            f"Record {cells.records[at]} in {self._root}/{shard.name} is damaged: {how}. "
            "`jaxfeed verify` lists all damage; copy those files again, or convert again."
        )


def open_shards(
    root: str, shards: list[Shard], cache: Cache, content: str, *, mapped: bool
) -> Shards:
    names, sizes = [shard.name for shard in shards], [shard.size for shard in shards]
    if is_url(root):
        return RemoteShards(root, names, sizes, cache, content)
    return LocalShards([f"{root}/{name}" for name in names], sizes, mapped)


def open_index(root: str, cache: Cache, segment: Segment, fresh: bool = False) -> BinaryIO:
    where, size = f"{root}/{segment.index}", index_bytes(segment)
    if not is_url(root):
        with storage_errors(f"read the index {where}"):
            return open(where, "rb")
    download = functools.partial(RemoteStore(root).download, segment.index, size)
    for again in (fresh, True):
        file = cache.open(segment.index_checksum, size, download, fresh=again)
        if file_checksum(file) == segment.index_checksum:
            return file
        file.close()
    raise CorruptDataError(f"The index {where} is damaged. Copy it again.")
