"""The three kinds of shuffle, forwards and backwards."""

from __future__ import annotations

import numpy as np

from jaxfeed.order.permutation import permute, unpermute
from jaxfeed.support.hashing import Ints, Words, subkeys

BLOCK_ROWS = 128
WINDOW_STEPS = 128


def permute_blocks(index: Ints, length: int | Ints, keys: Words) -> Ints:
    """Permutes the blocks of `range(length)`, and the rows within each."""
    full, tail = np.divmod(np.broadcast_to(length, index.shape), BLOCK_ROWS)
    tail_start = _tail_start(full, keys)
    in_tail = (index >= tail_start) & (index < tail_start + tail)
    block, row = np.divmod(np.where(index >= tail_start + tail, index - tail, index), BLOCK_ROWS)
    block[in_tail] = full[in_tail]
    block[~in_tail] = permute(block[~in_tail], full[~in_tail], keys[~in_tail])
    row = permute(row, np.where(in_tail, tail, BLOCK_ROWS), subkeys(keys, block))
    return np.asarray(block * BLOCK_ROWS + row)


def unpermute_blocks(value: Ints, length: int | Ints, keys: Words) -> Ints:
    """The index that `permute_blocks` takes to `value`."""
    full, tail = np.divmod(np.broadcast_to(length, value.shape), BLOCK_ROWS)
    block, row = np.divmod(value, BLOCK_ROWS)
    in_tail, tail_start = block == full, _tail_start(full, keys)
    row = unpermute(row, np.where(in_tail, tail, BLOCK_ROWS), subkeys(keys, block))
    block[~in_tail] = unpermute(block[~in_tail], full[~in_tail], keys[~in_tail])
    start = block * BLOCK_ROWS
    return np.where(in_tail, tail_start, np.where(start >= tail_start, start + tail, start)) + row


def _tail_start(full_blocks: Ints, keys: Words) -> Ints:
    """The short last block goes anywhere, or every epoch would end with the same rows."""
    return (keys % (full_blocks + 1).astype(np.uint64)).astype(np.int64) * BLOCK_ROWS


def shuffled(shuffle: bool | str, places: Ints, length: int | Ints, keys: Words) -> Ints:
    """What stands at each place of `range(length)` after the shuffle that its key picks."""
    if not shuffle:
        return places
    return (permute_blocks if shuffle == "blocks" else permute)(places, length, keys)


def unshuffled(shuffle: bool | str, values: Ints, length: int | Ints, keys: Words) -> Ints:
    """The place at which `shuffled` has each value."""
    if not shuffle:
        return values
    return (unpermute_blocks if shuffle == "blocks" else unpermute)(values, length, keys)
