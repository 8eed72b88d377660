"""Which part of a split a record belongs to. No answer depends on how many records there are.

Shares are given from the largest down, and parts are their places in that list.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.hashing import Ints, Words, scramble, subkeys

_FLOAT_BITS = 53


def parts_of_records(numbers: Ints, shares: Sequence[float], key: np.uint64) -> Ints:
    """Each record gets a random point from 0 to 1, and the parts lie side by side on that line.

    The points are spread evenly: of each two neighbouring records one is in each half, of each
    four one is in each quarter, and so on. A point's binary digits are drawn only until its part
    is certain.
    """
    ends, parts = _ends(shares), np.empty_like(numbers)
    open_rows, digits = np.arange(len(numbers)), np.zeros_like(numbers)
    for level in range(_FLOAT_BITS):
        group = subkeys(subkeys(key, digits + (1 << level)), numbers >> (level + 1))
        digits = 2 * digits + (((numbers >> level) ^ group.astype(np.int64)) & 1)
        width = 0.5 ** (level + 1)
        parts[open_rows] = first = ends.searchsorted(digits * width, side="right")
        is_open = ends.searchsorted((digits + 1) * width) > first
        open_rows, numbers, digits = open_rows[is_open], numbers[is_open], digits[is_open]
        if not len(open_rows):
            break
    return parts


def parts_of_values(hashes: Words, shares: Sequence[float], key: np.uint64) -> Ints:
    """Each value gets a random point on the same line, with no regard to the others."""
    return _ends(shares).searchsorted(_fractions(scramble(hashes ^ key)), side="right")


def parts_in_classes(classes: Words, shares: Sequence[float], key: np.uint64) -> Ints:
    """The parts of records in stored order, given the hash of each one's class.

    Each part in turn takes its share of what the larger ones have left of a class, to within a row.
    """
    order = np.argsort(classes, kind="stable")
    ordered = classes[order]
    ranks = np.arange(len(order)) - ordered.searchsorted(ordered)
    parts, keys = np.zeros(len(order), np.int64), scramble(ordered ^ key)
    for part, share in enumerate(shares[:-1]):
        rest = sum(shares[part + 1 :])
        if not rest:
            break
        keys = scramble(keys)
        is_picked, picked_before = _pick(ranks, min(share, rest) / (share + rest), keys)
        goes_on = is_picked if rest <= share else ~is_picked
        ranks = picked_before if rest <= share else ranks - picked_before
        order, ranks, keys = order[goes_on], ranks[goes_on], keys[goes_on]
        parts[order] = part + 1
    return parts


def _pick(ranks: Ints, share: float, keys: Words) -> tuple[NDArray[np.bool_], Ints]:
    """Picks one random rank from each run of `1 / share`.

    It gives whether each rank is picked, and how many lower ones are.
    """
    shift, share = _fractions(keys), max(share, 0.5**_FLOAT_BITS)

    def start_of(run: Ints) -> Ints:
        return np.asarray(run / share + shift).astype(np.int64)

    run = (ranks * share).astype(np.int64)
    run += start_of(run + 1) <= ranks
    run -= start_of(run) > ranks
    start = start_of(run)
    picked = start + (_fractions(subkeys(keys, run + 1)) * (start_of(run + 1) - start)).astype(int)
    return picked == ranks, run + (picked < ranks)


def _ends(shares: Sequence[float]) -> NDArray[np.float64]:
    ends = np.cumsum(shares, dtype=np.float64)
    return np.asarray(ends[:-1] / ends[-1])


def _fractions(words: Words) -> NDArray[np.float64]:
    return np.asarray((words >> np.uint64(64 - _FLOAT_BITS)) * 0.5**_FLOAT_BITS)
