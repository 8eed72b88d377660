"""Opens files of 64-bit words: mapped from a disk, or fetched a page at a time from a store.

Both kinds number the words of all their files in one sequence, in which `first` holds the first
word of each file. `segments` says in which file each place lies, and `fresh` distrusts the cache.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from jaxfeed.errors import CorruptDataError
from jaxfeed.files.core.shards import Ranges
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.local.mapping import SideBySide
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.remote.shards import RemoteShards
from jaxfeed.storage.index.layout import ROW_WORDS, damaged_index
from jaxfeed.support.arrays import bounds_of, bucket, groups, starts_of
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url

T = TypeVar("T")

_FEW_SEGMENTS = 4  # up to this many, a compiled search in each beats one bisection of all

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


class MappedWords:
    is_cached = False

    def __init__(self, root: str, names: Sequence[str], sizes: Sequence[int]) -> None:
        self._paths, self._files = [f"{root}/{name}" for name in names], SideBySide(sizes)
        self.first = self._files.offsets // 8
        self._words = np.frombuffer(self._files.buffer, np.int64)
        self._rows = self._words.reshape(-1, ROW_WORDS)

    def take(self, segments: Segments, places: Ints, fresh: bool) -> Ints:
        self._files.require(segments, self._add_file)
        return self._words.take(places)

    def take_rows(self, segments: Segments, rows: Ints, fresh: bool) -> Ints:
        """The rows with these numbers, if all words are counted off in rows."""
        self._files.require(segments, self._add_file)
        return self._rows.take(rows, 0)

    def search(self, segments: Segments, search: Search, fresh: bool) -> Ints:
        """The last place below `high` whose word is at most the value."""
        self._files.require(segments, self._add_file)
        if len(self._paths) == 1 and len(search.values):
            return self._search_one(search.low.flat[0], search.high.flat[0], search.values)
        if len(self._paths) > _FEW_SEGMENTS:
            return _bisect(self._words.take, search.low, search.high, search.values)
        found = np.empty_like(search.values)
        for _, where in groups(np.broadcast_to(segments, found.shape)):
            low, high = search.low[where[0]], search.high[where[0]]
            found[where] = self._search_one(low, high, search.values[where])
        return found

    def _search_one(self, low: np.int64, high: np.int64, values: Ints) -> Ints:
        return self._words[low + 1 : high].searchsorted(values, "right") + low

    def _add_file(self, number: int) -> None:
        path, expected = self._paths[number], self._files.sizes[number]
        with storage_errors(f"read the index {path}"), open(path, "rb") as file:
            if (size := file.seek(0, 2)) != expected:
                raise damaged_index(path, f"it has {size:,} bytes instead of {expected:,}")
            self._files.add(number, file)


_PAGE_BYTES = 4096
_PAGE_WORDS = _PAGE_BYTES // 8
_PAGES_IN_MEMORY = 8192  # for all datasets of a process together
_INTERPOLATIONS = 4  # enough for 10 billion documents in random order

_Key = tuple[int, int]  # a reader's number, and a page's

_lock = ProcessLock()
_in_memory: collections.OrderedDict[_Key, bytes] = collections.OrderedDict()
_under_way: dict[_Key, threading.Event] = {}
_reader_numbers = itertools.count()
os.register_at_fork(after_in_child=_under_way.clear)  # the child has no thread that fetches them


class PagedWords:
    is_cached = True

    def __init__(self, root: str, names: Sequence[str], sizes: Sequence[int], cache: Cache) -> None:
        self._sizes = np.array(sizes, np.int64)
        self._first_page = bounds_of(-(-self._sizes // _PAGE_BYTES))
        self.first = self._first_page * _PAGE_WORDS
        # An index never changes and has a random name, so its pages serve later versions too.
        self._files = RemoteShards(root, names, sizes, cache, "index")
        self._number = next(_reader_numbers)

    def take(self, segments: Segments, places: Ints, fresh: bool) -> Ints:
        words, shifts = self._pages_under(places, fresh)
        return words.take(places + shifts)

    def take_rows(self, segments: Segments, rows: Ints, fresh: bool) -> Ints:
        words, shifts = self._pages_under(rows * ROW_WORDS, fresh)
        return words.reshape(-1, ROW_WORDS).take(rows + shifts // ROW_WORDS, 0)

    def search(self, segments: Segments, search: Search, fresh: bool) -> Ints:
        """Running lengths grow about evenly, so interpolation finds the page in a few tries."""
        at_low = np.zeros_like(search.values)
        low, high, at_high = (at_low + each for each in (search.low, search.high, search.total))
        tries = 0
        while len(left := np.flatnonzero(high - low > 1)):
            values = search.values[left]
            share = (values - at_low[left]) / np.maximum(at_high[left] - at_low[left], 1)
            if tries >= _INTERPOLATIONS and tries % 2:  # for lengths that are far from even
                share[:] = 0.5
            guess = low[left] + (share.clip(0, 1) * (high - low)[left]).astype(np.int64)
            guess = guess.clip(low[left] + 1, high[left] - 1)
            words, shifts = self._pages_under(guess, fresh)
            page = guess - guess % _PAGE_WORDS
            begin = np.maximum(page, low[left] + 1) + shifts
            end = np.minimum(page + _PAGE_WORDS, high[left]) + shifts
            below = np.where(
                words[begin] <= values, _bisect(words.take, begin, end, values), begin - 1
            )
            has = below >= begin
            low[left[has]], at_low[left[has]] = (below - shifts)[has], words[below[has]]
            has = below + 1 < end
            high[left[has]], at_high[left[has]] = (below - shifts)[has] + 1, words[below[has] + 1]
            tries += 1
        return low

    def _pages_under(self, places: Ints, fresh: bool) -> tuple[Ints, Ints]:
        """The words of the pages that hold these places, and how far each place has moved."""
        pages = places // _PAGE_WORDS
        numbers, which = np.unique(pages, return_inverse=True)
        found: dict[int, bytes] = {}
        while missing := [number for number in numbers.tolist() if number not in found]:
            found |= self._get(missing, fresh)
        words = np.frombuffer(b"".join([found[number] for number in numbers.tolist()]), np.int64)
        return words, (which.reshape(pages.shape) - pages) * _PAGE_WORDS

    def _get(self, numbers: list[int], fresh: bool) -> dict[int, bytes]:
        """These pages, less those that other threads were fetching. It waits for those."""
        found, mine, others, done = {}, [], set(), threading.Event()
        try:
            with _lock.held:
                for number in numbers:
                    key = self._number, number
                    if key in _in_memory and not fresh:
                        _in_memory.move_to_end(key)
                        found[number] = _in_memory[key]
                    elif key in _under_way:
                        others.add(_under_way[key])
                    else:
                        mine.append(number)
                        _under_way[key] = done
            if mine:
                found |= self._fetch(mine, fresh)
        finally:
            with _lock.held:
                for number in mine:
                    _under_way.pop((self._number, number), None)
                    if number in found:
                        _in_memory[self._number, number] = found[number]
                while len(_in_memory) > _PAGES_IN_MEMORY:
                    _in_memory.popitem(last=False)
            done.set()
        for event in others:
            event.wait()
        return found

    def _fetch(self, numbers: list[int], fresh: bool) -> dict[int, bytes]:
        files = bucket(self._first_page, np.array(numbers))
        starts = (numbers - self._first_page[files]) * _PAGE_BYTES
        sizes = np.minimum(self._sizes[files] - starts, _PAGE_BYTES)
        ranges = Ranges(files, starts, sizes)
        data = self._files.read(ranges, page=_PAGE_BYTES, fresh=fresh, exact=True)
        return {
            number: data[start : start + size].tobytes().ljust(_PAGE_BYTES, b"\0")
            for number, start, size in zip(numbers, starts_of(sizes), sizes, strict=True)
        }


IndexWords = MappedWords | PagedWords


def open_words(root: str, names: Sequence[str], sizes: Sequence[int], cache: Cache) -> IndexWords:
    if is_url(root):
        return PagedWords(root, names, sizes, cache)
    return MappedWords(root, names, sizes)


def confirmed(words: IndexWords, look_up: Callable[[bool], T]) -> T:
    """Calls `look_up(fresh)`. Only damage that an uncached read finds is the same on every host."""
    if words.is_cached:
        with contextlib.suppress(CorruptDataError):
            return look_up(False)
    return look_up(True)


def _bisect(take: Callable[[Ints], Ints], low: Ints, high: Ints, values: Ints) -> Ints:
    """The last place from `low` to below `high` whose word is at most the value, or `low`."""
    found, last = low, high - 1
    for power in reversed(range(int((last - low).max(initial=0)).bit_length())):
        further = np.minimum(found + (1 << power), last)
        found = np.where(take(further) <= values, further, found)
    return found
