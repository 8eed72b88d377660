"""Where records lie in an ArrayRecord file written with `group_size:1,uncompressed`.

Every 64 KiB block starts with a header that can interrupt anything. Offsets in the index, and
everywhere outside this module, count as if those headers were not there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.arrays import expand
from jaxfeed.support.hashing import Ints

WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"

BLOCK = 65536
_BLOCK_HEADER = 24
_BLOCK_DATA = BLOCK - _BLOCK_HEADER
# Both divide a block's data, so no header interrupts a sector.
SECTOR, SMALL_SECTOR = _BLOCK_DATA // 19, _BLOCK_DATA // 76
LARGE_RECORD = 8 << 10  # up to this size, a record is read whole even for one of its fields
_FILE_HEADER = 40
RECORD_HEADER = 42  # and the record's size as a varint


class Ranges(NamedTuple):
    """Stretches of shards."""

    shard: Ints
    start: Ints
    size: Ints

    def take(self, which: Ints | slice) -> Ranges:
        return Ranges(self.shard[which], self.start[which], self.size[which])


def record_offsets(sizes: Ints) -> Ints:
    varint = 1 + sum(sizes >= 1 << bits for bits in (7, 14, 21, 28))
    return np.asarray(_FILE_HEADER + np.cumsum(RECORD_HEADER + varint + sizes) - sizes)


def sectors_in(file_size: int, sector_bytes: int) -> int:
    return -(-file_size // BLOCK) * (_BLOCK_DATA // sector_bytes)


def without_headers(blocks: bytes) -> NDArray[np.uint8]:
    """The data of consecutive blocks. A last one that is not whole is filled up with zeros."""
    whole = np.frombuffer(blocks + bytes(-len(blocks) % BLOCK), np.uint8)
    return whole.reshape(-1, BLOCK)[:, _BLOCK_HEADER:].ravel()


def in_file(ranges: Ranges) -> Ranges:
    """The stretches of the real files that, joined, hold these ranges."""
    shard, start, size = ranges
    block = start // _BLOCK_DATA
    crossings = (start + size - 1) // _BLOCK_DATA - block
    if crossings.any():
        which, further = expand(np.maximum(crossings, 0) + 1)
        shard, block, end = shard[which], block[which] + further, (start + size)[which]
        start = np.maximum(start[which], block * _BLOCK_DATA)
        size = np.minimum(end, (block + 1) * _BLOCK_DATA) - start
    return Ranges(shard, start + _BLOCK_HEADER * (block + 1), size)


def file_starts(ranges: Ranges) -> tuple[Ints, Ints]:
    """Where these ranges start in the real files, and which of them a header interrupts."""
    blocks = ranges.start // _BLOCK_DATA + 1
    broken = np.flatnonzero(ranges.start + ranges.size > blocks * _BLOCK_DATA)
    return ranges.start + _BLOCK_HEADER * blocks, broken


def coalesce(ranges: Ranges, gap: int, most: int) -> tuple[Ranges, Ints]:
    """Joins near neighbours into reads of about `most` bytes. Also gives each range's read."""
    order = np.lexsort((ranges.start, ranges.shard))
    shard, start, size = ranges.take(order)
    # One axis for all shards, on which no two of them are near each other.
    begin = (shard << 40) + start
    reach = np.maximum.accumulate(begin + size)
    fresh = np.ones(len(order), bool)
    fresh[1:] = begin[1:] > reach[:-1] + gap
    lap = (begin - begin[fresh][fresh.cumsum() - 1]) // most
    fresh[1:] |= lap[1:] != lap[:-1]
    read = np.empty_like(order)
    read[order] = fresh.cumsum() - 1
    ends = np.maximum.reduceat(start + size, np.flatnonzero(fresh))
    return Ranges(shard[fresh], start[fresh], ends - start[fresh]), read
