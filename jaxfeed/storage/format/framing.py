"""Where records lie in an ArrayRecord file written with `group_size:1,uncompressed`.

Every 64 KiB block starts with a header that can interrupt anything. Offsets in the index, and
everywhere outside this module, count as if those headers were not there.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from jaxfeed.files.core.shards import Ranges, Shards
from jaxfeed.support.arrays import Buffer, expand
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


def read_alike(shards: Shards, records: Ranges) -> Buffer | None:
    """Reads records of one size at once, if the shards can, and mends those that a header cuts."""
    blocks = records.start // _BLOCK_DATA + 1
    data = shards.read_alike(records._replace(start=records.start + _BLOCK_HEADER * blocks))
    if data is None:
        return None
    cut = np.flatnonzero(records.start + records.size > blocks * _BLOCK_DATA)
    if len(cut):
        size = int(records.size[0])
        data.reshape(-1, size)[cut] = shards.read(in_file(records.take(cut))).reshape(-1, size)
    return data
