"""What local and remote readers of shards share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxfeed.support.arrays import Buffer
from jaxfeed.support.hashing import Ints

EXACT_GAP = 256  # an exact read still passes over a block's header, or a record's


class Ranges(NamedTuple):
    """Byte ranges of several files."""

    shard: Ints
    start: Ints
    size: Ints

    def take(self, which: Ints | slice) -> Ranges:
        return Ranges(self.shard[which], self.start[which], self.size[which])


class Shards(Protocol):
    def read(
        self, ranges: Ranges, *, page: int = 0, fresh: bool = False, exact: bool = False
    ) -> Buffer:
        """The bytes of these stretches of files, joined. What a file lacks reads as zeros.

        A reader that has a cache fills it `page` bytes at a time, and `fresh` distrusts it.
        Near neighbours are read together with what lies between them, unless `exact`.
        """

    def read_alike(self, ranges: Ranges) -> Buffer | None:
        """Ranges of one size, if there is a quicker way for those."""

    def warm(self, ranges: Ranges, page: int, exact: bool = False) -> None:
        """Notes that these stretches will be read soon."""

    def size(self, shard: int) -> int:
        """The present size of a file."""


def cut(blobs: Sequence[Any], which: Ints, starts: Ints, sizes: Ints) -> Buffer:
    """Joins the given stretches of `blobs`."""
    views = [memoryview(blob) for blob in blobs]
    places = zip(which.tolist(), starts.tolist(), (starts + sizes).tolist(), strict=True)
    return np.frombuffer(bytearray().join([views[i][a:b] for i, a, b in places]), np.uint8)


def padded(blob: Any, size: int) -> Any:
    return blob if len(blob) == size else bytes(blob)[:size].ljust(size, b"\0")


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
