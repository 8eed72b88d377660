"""The index files of a version on a disk, mapped side by side. Each is opened on first use."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxfeed.storage.index_format import ROW_WORDS, damaged_index
from jaxfeed.storage.index_words import Search, Segments, bisect
from jaxfeed.storage.local.mapping import SideBySide
from jaxfeed.storage.store_protocol import storage_errors
from jaxfeed.support.arrays import groups
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock

_FEW_SEGMENTS = 4  # up to this many, a compiled search in each beats one bisection of all


class MappedWords:
    is_cached = False

    def __init__(self, root: str, names: Sequence[str], sizes: Sequence[int]) -> None:
        self._paths = [f"{root}/{name}" for name in names]
        self._sizes = sizes
        self._files = SideBySide(self._sizes)
        self.first = self._files.offsets // 8
        self._is_absent = np.ones(len(names), bool)
        self._is_complete = False
        self._lock = ProcessLock()

    def take(self, segments: Segments, places: Ints, fresh: bool) -> Ints:
        self._open(segments)
        return self._words.take(places)

    def take_rows(self, segments: Segments, rows: Ints, fresh: bool) -> Ints:
        self._open(segments)
        return self._rows.take(rows, 0)

    def search(self, segments: Segments, search: Search, fresh: bool) -> Ints:
        self._open(segments)
        if len(self._paths) == 1 and len(search.values):
            return self._search_one(search.low.flat[0], search.high.flat[0], search.values)
        if len(self._paths) > _FEW_SEGMENTS:
            return bisect(self._words.take, search.low, search.high, search.values)
        found = np.empty_like(search.values)
        for _, where in groups(np.broadcast_to(segments, found.shape)):
            low, high = search.low[where[0]], search.high[where[0]]
            found[where] = self._search_one(low, high, search.values[where])
        return found

    def _search_one(self, low: np.int64, high: np.int64, values: Ints) -> Ints:
        return self._words[low + 1 : high].searchsorted(values, "right") + low

    def _open(self, segments: Segments) -> None:
        if self._is_complete or not self._is_absent[segments].any():
            return
        with self._lock.held:
            wanted = np.unique(segments)
            for number in wanted[self._is_absent[wanted]].tolist():
                path, expected = self._paths[number], self._sizes[number]
                with storage_errors(f"read the index {path}"), open(path, "rb") as file:
                    if (size := file.seek(0, 2)) != expected:
                        raise damaged_index(path, f"it has {size:,} bytes instead of {expected:,}")
                    self._files.add(number, file)
                self._words = np.frombuffer(self._files.buffer, np.int64)
                whole_rows = len(self._words) // ROW_WORDS * ROW_WORDS
                self._rows = self._words[:whole_rows].reshape(-1, ROW_WORDS)
                self._is_absent[number] = False
            self._is_complete = not self._is_absent.any()
