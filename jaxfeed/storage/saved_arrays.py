"""The arrays of a saved view. They lie in one file, each followed by a guard word for each value.

They are read as an index is, so they take no memory of their own, and workers get their path.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed.errors import CorruptDataError
from jaxfeed.files.core.store import Store, storage_errors
from jaxfeed.files.remote.cache import Cache
from jaxfeed.storage.index.layout import length_guard
from jaxfeed.storage.index.words import Search, confirmed, open_words
from jaxfeed.support.hashing import Ints, key

_VALUES_AT_ONCE = 1 << 20


def write_arrays(store: Store, name: str, arrays: Sequence[Any]) -> None:
    """Each array takes twice as many words as it has values."""
    draft, first, salt = store.scratch(name), 0, key(name)
    with storage_errors(f"write {store.root}/{name}"), open(draft, "wb") as file:
        for array in arrays:
            for is_guard in (False, True):
                for start in range(0, len(array), _VALUES_AT_ONCE):
                    places = np.arange(start, min(start + _VALUES_AT_ONCE, len(array)))
                    values = np.asarray(array[places], np.int64)
                    words = length_guard(values, first + places, salt) if is_guard else values
                    file.write(words.data)
            first += 2 * len(array)
    store.publish(draft, name)


class ArraysFile:
    """Nothing of it is read before its first use. Each worker opens it again."""

    def __init__(self, root: str, name: str, words: int, cache: Cache) -> None:
        self._arguments = root, name, words, cache
        self.root, self.name, self.salt = root, name, key(name)
        self.words = open_words(root, [name], [8 * words], cache)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArraysFile, self._arguments

    def damaged(self) -> CorruptDataError:
        error = CorruptDataError(
            f"The saved view's file {self.root}/{self.name} is damaged. Copy it again, or delete "
            "the folder and call save_view again."
        )
        error.skippable = False  # without it, there is no telling which row is meant
        return error


class SavedArray:
    """A `Lookup` of the `length` words from word `first` on."""

    def __init__(self, file: ArraysFile, first: int, length: int) -> None:
        self._file, self._first, self._length = file, first, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, indices: Ints) -> Ints:
        if not len(indices):
            return np.empty(0, np.int64)
        return confirmed(self._file.words, lambda fresh: self._take(indices, fresh))

    def whole(self) -> Ints:
        return self[np.arange(self._length)]

    def check(self) -> None:
        """Reads every value, and raises if one is damaged."""
        for start in range(0, self._length, _VALUES_AT_ONCE):
            self[np.arange(start, min(start + _VALUES_AT_ONCE, self._length))]

    def find(self, values: Ints, total: int) -> Ints:
        """In running lengths from 0 to `total`, the last place that is at most each value."""

        def look_up(fresh: bool) -> Ints:
            low = np.full_like(values, self._first)
            search = Search(values, low, low + self._length - 1, np.full_like(values, total))
            found = self._file.words.search(0, search, fresh) - self._first
            before, after = self._take(found + np.array([[0], [1]]), fresh)
            if ((values < before) | (values >= after)).any():
                raise self._file.damaged()
            return found

        return confirmed(self._file.words, look_up) if len(values) else values

    def _take(self, indices: Ints, fresh: bool) -> Ints:
        places = indices + self._first
        values, guards = self._file.words.take(0, np.stack([places, places + self._length]), fresh)
        if (guards.view(np.uint64) != length_guard(values, places, self._file.salt)).any():
            raise self._file.damaged()
        return np.asarray(values)


class SavedExtents:
    """`Extents` from saved running lengths."""

    def __init__(self, bounds: SavedArray, total: int) -> None:
        self._bounds, self.total = bounds, total

    def find(self, tokens: Ints) -> Ints:
        return self._bounds.find(tokens, self.total)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        begin, end = self._bounds[np.stack([documents, documents + 1])]
        return begin, end
