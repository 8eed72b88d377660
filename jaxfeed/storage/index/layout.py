"""Where the words of an index lie, and the guards that tie each to its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxfeed.errors import CorruptDataError
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.manifest import Segment
from jaxfeed.support.hashing import GOLDEN, Ints, Words

ROW_WORDS = 4
_GUARD = np.uint64(0xD6E8FEB86659FD93)


def seal(numbers: Ints, salts: Any) -> Words:
    return np.asarray(numbers.view(np.uint64) * GOLDEN + salts)


def length_guard(ends: Ints, numbers: Ints, salts: Any) -> Words:
    return ends.view(np.uint64) * _GUARD + seal(numbers, salts)


def row_guard(start: Ints, packed: Ints, checksums: Words) -> Words:
    return start.view(np.uint64) * _GUARD + packed.view(np.uint64) * GOLDEN + checksums


def lengths_at(records: int, field: int) -> int:
    """The first word of a field's running lengths. The sectors follow those of the last field."""
    return records * ROW_WORDS + 2 * field * (records + 1)


def sector_counts(segment: Segment) -> list[int]:
    """For each shard, how many checksums of sectors the index holds."""
    size = segment.sector_bytes
    return [framing.sectors_in(shard.size, size) if size else 0 for shard in segment.shards]


def index_bytes(segment: Segment) -> int:
    return 8 * (lengths_at(segment.records, len(segment.totals)) + sum(sector_counts(segment)))


def damaged_index(where: str, how: str) -> CorruptDataError:
    return CorruptDataError(
        f"The index {where} is damaged: {how}. Copy it again, or convert again."
    )


# A segment's number for each of several places, or one number for all.
Segments = Ints | int


class Search(NamedTuple):
    """For each value, running lengths that go from 0 at word `low` to `total` at word `high`.

    Where all values are of one segment, each of those three may be one number.
    """

    values: Ints
    low: Ints
    high: Ints
    total: Ints


class IndexWords(Protocol):
    """`segments` says in which file each place lies, and `fresh` distrusts what is cached."""

    first: Ints  # the first word of each file, which is also the first of a row
    is_cached: bool

    def take(self, segments: Segments, places: Ints, fresh: bool) -> Ints:
        """The words at these places."""

    def take_rows(self, segments: Segments, rows: Ints, fresh: bool) -> Ints:
        """The rows with these numbers, if all words are counted off in rows."""

    def search(self, segments: Segments, search: Search, fresh: bool) -> Ints:
        """The last place below `high` whose word is at most the value."""


def bisect(take: Callable[[Ints], Ints], low: Ints, high: Ints, values: Ints) -> Ints:
    """The last place from `low` to below `high` whose word is at most the value, or `low`."""
    found, last = low, high - 1
    for power in reversed(range(int((last - low).max(initial=0)).bit_length())):
        further = np.minimum(found + (1 << power), last)
        found = np.where(take(further) <= values, further, found)
    return found
