"""Keyed permutations with random access and no memory.

`numpy.random` may change between releases, so no order depends on it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfeed.support.hashing import GOLDEN, Ints, Words, scramble, subkeys

_Step = Callable[[Ints, Any, Words], Ints]

_ROUND_KEYS = np.arange(1, 9, dtype=np.uint64) * GOLDEN
# Up to this length a Feistel network is visibly uneven, and sorting hashes is cheap.
_SORTED_UP_TO = 16


def permute(index: Ints, length: int | Ints, keys: np.uint64 | Words) -> Ints:
    """Where `index` goes in the permutation of `range(length)` that the key picks.

    Lengths and keys may differ from element to element.
    """
    return _apply(_rank, _feistel, index, length, keys)


def unpermute(value: Ints, length: int | Ints, keys: np.uint64 | Words) -> Ints:
    """The index that `permute` takes to `value`."""
    return _apply(_unrank, _unfeistel, value, length, keys)


def _apply(
    short: _Step, long: _Step, index: Ints, length: int | Ints, keys: np.uint64 | Words
) -> Ints:
    keys = np.broadcast_to(keys, index.shape)
    if isinstance(length, int) and length > _SORTED_UP_TO:
        return _walk(long, index, np.int64(length), keys)
    lengths = np.broadcast_to(np.asarray(length, np.int64), index.shape)
    small = lengths <= _SORTED_UP_TO
    if not small.any():
        return _walk(long, index, lengths, keys)
    result = np.empty(len(index), np.int64)
    result[small] = short(index[small], lengths[small], keys[small])
    if not small.all():
        result[~small] = _walk(long, index[~small], lengths[~small], keys[~small])
    return result


def _rank(index: Ints, lengths: Ints, keys: Words) -> Ints:
    others = np.arange(lengths.max())
    # `subkeys` is a bijection of its numbers, so there are no ties.
    below = subkeys(keys[:, None], others) < subkeys(keys, index)[:, None]
    ranks: Ints = (below & (others < lengths[:, None])).sum(axis=1)
    return ranks


def _unrank(ranks: Ints, lengths: Ints, keys: Words) -> Ints:
    others = np.arange(lengths.max())
    by_rank = np.lexsort((subkeys(keys[:, None], others), others >= lengths[:, None]))
    return np.asarray(by_rank[np.arange(len(ranks)), ranks])


def _walk(step: _Step, index: Ints, lengths: Ints | np.int64, keys: Words) -> Ints:
    """Permutes a grid just larger than the range, again for whatever lands outside the range."""
    result = step(index, lengths, keys)
    outside = np.flatnonzero(result >= lengths)
    while len(outside):
        own = lengths[outside] if isinstance(lengths, np.ndarray) else lengths
        result[outside] = step(result[outside], own, keys[outside])
        outside = outside[result[outside] >= own]
    return result


def _grid(lengths: Ints | np.int64) -> tuple[Any, Any]:
    width = np.sqrt(lengths).astype(np.uint64)  # IEEE square roots are the same everywhere
    return (lengths.astype(np.uint64) + width - np.uint64(1)) // width, width


def _feistel(index: Ints, lengths: Ints | np.int64, keys: Words) -> Ints:
    height, width = _grid(lengths)
    left, right = np.divmod(index.astype(np.uint64), width)
    for round_key in _ROUND_KEYS:
        noise = scramble(keys + round_key + right)
        noise >>= np.uint64(1)  # so that the sum cannot wrap
        noise += left
        noise -= noise // height * height  # NumPy has a quick way for // by one number, not for %
        left, right, height, width = right, noise, width, height
    result: Ints = (left * width + right).astype(np.int64)
    return result


def _unfeistel(value: Ints, lengths: Ints | np.int64, keys: Words) -> Ints:
    height, width = _grid(lengths)
    left, right = np.divmod(value.astype(np.uint64), width)
    for round_key in _ROUND_KEYS[::-1]:
        height, width = width, height
        noise = (scramble(keys + round_key + left) >> np.uint64(1)) % height
        left, right = (right + height - noise) % height, left
    result: Ints = (left * width + right).astype(np.int64)
    return result


def spread_sample(length: int, most: int) -> Ints:
    """Up to `most` different numbers from all over `range(length)`, the same ones every time."""
    return permute(np.arange(min(length, most)), length, GOLDEN)
