"""Opens files of 64-bit words: mapped from a disk, or a page at a time from a store."""

from __future__ import annotations

from collections.abc import Sequence

from jaxfeed.storage.index_words import IndexWords
from jaxfeed.storage.local.index_words import MappedWords
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.storage.remote.index_words import PagedWords
from jaxfeed.support.paths import is_url


def open_words(root: str, names: Sequence[str], sizes: Sequence[int], cache: Cache) -> IndexWords:
    if is_url(root):
        return PagedWords(root, names, sizes, cache)
    return MappedWords(root, names, sizes)
