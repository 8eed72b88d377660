"""Opens files of 64-bit words: mapped from a disk, or fetched a page at a time from a store."""

from __future__ import annotations

import collections
import itertools
import os
import threading
from collections.abc import Sequence

import numpy as np

from jaxfeed.files.core.shards import Ranges
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.local.mapping import SideBySide
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.remote.shards import RemoteShards
from jaxfeed.storage.index.layout import (
    ROW_WORDS,
    IndexWords,
    Search,
    Segments,
    bisect,
    damaged_index,
)
from jaxfeed.support.arrays import bounds_of, bucket, groups, starts_of
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url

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
                words[begin] <= values, bisect(words.take, begin, end, values), begin - 1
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


def open_words(root: str, names: Sequence[str], sizes: Sequence[int], cache: Cache) -> IndexWords:
    if is_url(root):
        return PagedWords(root, names, sizes, cache)
    return MappedWords(root, names, sizes)
