"""Compares rows with those that a dataset holds, by the checksums in its index."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxfeed.conversion.running.encoding import Encoder, Outcome
from jaxfeed.files.remote.cache import Cache
from jaxfeed.schema.columns import Column, to_json
from jaxfeed.schema.widening import Misfit
from jaxfeed.storage.format.codec import Codec
from jaxfeed.storage.format.manifest import Version
from jaxfeed.storage.records import RecordReader
from jaxfeed.support.hashing import Words

_BLOCK_ROWS = 1 << 18
# So many rows in a row, of which so many differ, do not come again by chance.
_RUN_ROWS, _RUN_DISTINCT_ROWS = 64, 4


class StoredRows:
    """The rows of one version."""

    def __init__(self, root: str, version: Version) -> None:
        self._version = version
        self._index = RecordReader(root, version, Cache.create(), mapped=False).index

    def are_made_by(self, outcomes: Iterable[Outcome], encoder: Encoder, rows: range) -> bool:
        """Whether these chunks give just those rows. It stops at the first that does not."""
        stored, at, last = Column(self._version.columns), rows.start, None
        layout = Codec(self._version.columns).layout
        with contextlib.suppress(Misfit):
            for encoded, column, *_ in outcomes:
                if encoded and column and isinstance(last := column.type, dict):
                    if Codec(last).layout != layout:
                        encoded = encoder.again(encoded.records, encoder.zstd, column, stored)
                    if not self.begin_with(encoded.checksums, range(at, rows.stop)):
                        return False
                    at += len(encoded.checksums)
            if at == rows.stop and isinstance(last, dict):
                return to_json(last, identity=True) == to_json(self._version.columns, identity=True)
        return False

    def begin_with(self, checksums: Words, rows: range) -> bool:
        """Whether the first of these rows have those checksums."""
        return len(checksums) <= len(rows) and all(
            np.array_equal(block, checksums[at : at + len(block)])
            for at, block in self._blocks(rows[: len(checksums)])
        )

    def overlap(self, checksums: Words, rows: range) -> bool:
        """Whether the start of these rows is among the new ones, or the other way round."""
        _, start = next(self._blocks(rows[:_RUN_ROWS]))
        blocks = (block for _, block in self._blocks(rows, _RUN_ROWS))
        return _has_run(checksums, start) or any(
            _has_run(block, checksums[:_RUN_ROWS]) for block in blocks
        )

    def _blocks(self, rows: range, more: int = 0) -> Iterator[tuple[int, Words]]:
        """Checksums by their place among `rows`. Each block has `more` of the next."""
        for at in range(0, len(rows), _BLOCK_ROWS):
            some = rows[at : at + _BLOCK_ROWS + more]
            yield at, self._index.entries(np.arange(some.start, some.stop)).checksums


def added_rows(versions: Sequence[Version]) -> list[range]:
    """The rows that each version added to those before it."""
    ends = [version.records for version in versions]
    return list(map(range, [0, *ends], ends))


def _has_run(checksums: Words, run: Words) -> bool:
    if len(np.unique(run)) < _RUN_DISTINCT_ROWS:
        return False
    places = np.flatnonzero(checksums[: max(0, len(checksums) - len(run) + 1)] == run[0])
    for offset, value in enumerate(run):
        places = places[checksums[places + offset] == value]
    return len(places) > 0
