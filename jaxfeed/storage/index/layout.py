"""Where the words of an index lie, and the guards that tie each to its place."""

from __future__ import annotations

from typing import Any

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
