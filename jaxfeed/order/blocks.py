"""The order of `shuffle="blocks"`, under which a host reads long runs of neighbouring rows."""

from __future__ import annotations

import numpy as np

from jaxfeed.order.permutation import permute
from jaxfeed.support.hashing import Ints, Words, subkeys

BLOCK_ROWS = 128
WINDOW_STEPS = 128


def permute_blocks(index: Ints, length: int, keys: Words) -> Ints:
    """Permutes the blocks of `range(length)`, and the rows within each."""
    full, tail = divmod(length, BLOCK_ROWS)
    # The short last block goes anywhere, or every epoch would end with the same rows.
    tail_start = (keys % np.uint64(full + 1)).astype(np.int64) * BLOCK_ROWS
    in_tail = (index >= tail_start) & (index < tail_start + tail)
    block, row = np.divmod(np.where(index >= tail_start + tail, index - tail, index), BLOCK_ROWS)
    block[in_tail] = full
    block[~in_tail] = permute(block[~in_tail], full, keys[~in_tail])
    row = permute(row, np.where(in_tail, tail, BLOCK_ROWS), subkeys(keys, block))
    return np.asarray(block * BLOCK_ROWS + row)


def deal(index: Ints, passes: Ints, slots: Ints) -> Ints:
    """Rearranges one window's places so that each slot of the batch gets consecutive ones.

    The arguments are in stream order. No place moves to another pass.
    """
    dealt = np.empty_like(index)
    dealt[np.lexsort((slots, passes))] = index
    return dealt
