"""Fills rows with documents under several budgets at once.

The documents are scattered over lanes. Each lane fills one row at a time from a pool of its next
documents, and all lanes take each step together, as one operation on arrays. Only integers are
used, so every machine makes the same rows. Changing any of it changes users' batches.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from jaxfeed.order.permutation import permute
from jaxfeed.support.hashing import Ints, key

_SCATTER = key("budgets")
_POOL = 256
_LANE, _MOST_LANES = 4096, 256
_UNITS = 1024  # of a budget, in which sizes are compared across budgets
MOST_BUDGETS = 64  # so that a score fits in 32 bits
_GONE = np.iinfo(np.int32).max  # the size of a place in a pool that holds no document


def rows_for(sizes: Sequence[Ints], budgets: Sequence[int]) -> Ints:
    """Each document's row. `sizes` has an array for each budget, and none is over it."""
    rows, count = np.empty(len(sizes[0]), np.int64), 0
    left = permute(np.arange(len(rows)), len(rows), _SCATTER) if len(rows) else rows
    demands = [int(each.sum()) // budget + 1 for each, budget in zip(sizes, budgets, strict=True)]
    # The budget that needs the most rows has the most say.
    weights = [1 + 15 * demand**2 // max(demands) ** 2 for demand in demands]
    lane_size = max(_LANE, 4 * len(rows) // max(demands))
    # Large documents first is best unless that strands small ones, as a bound on their number can.
    sample = [each[left[:_LANE]] for each in sizes]
    trials = [_fill_lanes(sample, budgets, each, 1) for each in (weights, None)]
    is_in_order = trials[1].max(initial=0) < trials[0].max(initial=0)
    if len(left) <= _LANE:
        rows[left] = trials[int(is_in_order)]
        return rows
    while len(left):
        lanes = min(_MOST_LANES, max(1, len(left) // lane_size))
        found = _fill_lanes(
            [each[left] for each in sizes], budgets, None if is_in_order else weights, lanes
        )
        # The last row of each lane may be nearly empty, so those documents are packed again.
        is_done = found >= 0
        numbers, rows[left[is_done]] = np.unique(found[is_done], return_inverse=True)
        rows[left[is_done]] += count
        count, left = count + len(numbers), left[~is_done]
    return rows


def _fill_lanes(
    sizes: list[Ints], budgets: Sequence[int], weights: list[int] | None, lanes: int
) -> Ints:
    """A number for each document's row, or -1 for those of the last row of one of several lanes.

    With `weights`, a row takes the document that is largest in the budgets with the most room
    left. Without, it takes the first that fits.
    """
    count = len(sizes[0])
    # Lane `n` has the documents n, n + lanes and so on. The number `count` stands for none.
    padded = np.full((len(sizes), count + 1), _GONE, np.int32)
    padded[:, :count] = sizes
    full, lane = np.array(budgets, np.int64)[:, None], np.arange(lanes)
    pool = np.minimum(lane[:, None] + lanes * np.arange(min(_POOL, -(-count // lanes))), count)
    pooled, following = padded[:, pool], lane + lanes * pool.shape[1]
    units = (np.minimum(pooled, full[..., None]) * _UNITS // full[..., None] + 1).astype(np.int32)
    room, row, found = full.repeat(lanes, 1), lane.copy(), np.empty(count, np.int64)
    placed = 0
    while placed < count:
        if weights is None:
            scores = count - pool
        else:
            wanted = np.array(weights)[:, None] * (room * _UNITS // full + 1)
            scores = np.einsum("blp,bl->lp", units, wanted.astype(np.int32))
        scores *= (pooled <= room.astype(np.int32)[..., None]).all(axis=0)
        best = scores.argmax(axis=1)
        fits = scores[lane, best] > 0
        is_closed = ~fits & (pool.min(axis=1) < count)
        row[is_closed] += lanes
        room[:, is_closed] = full
        own, place = lane[fits], best[fits]
        found[pool[own, place]] = row[own]
        room[:, own] -= pooled[:, own, place]
        pool[own, place] = new = np.minimum(following[own], count)
        pooled[:, own, place] = padded[:, new]
        units[:, own, place] = np.minimum(padded[:, new], full) * _UNITS // full + 1
        following[own] += lanes
        placed += len(own)
    if lanes > 1:
        found[found == row[found % lanes]] = -1
    return found
