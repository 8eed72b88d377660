"""The three kinds of shuffle, forwards and backwards."""

from __future__ import annotations

from jaxfeed.order.blocks import permute_blocks, unpermute_blocks
from jaxfeed.order.permutation import permute, unpermute
from jaxfeed.support.hashing import Ints, Words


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
