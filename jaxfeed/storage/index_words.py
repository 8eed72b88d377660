"""What mapped and remote indexes share. Both show a version's index files as one array."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jaxfeed.support.hashing import Ints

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
