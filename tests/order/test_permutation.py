import collections

import numpy as np
import pytest

from jaxfeed.order.permutation import permute
from jaxfeed.order.shuffles import BLOCK_ROWS, permute_blocks
from jaxfeed.support.hashing import key, subkeys

AWKWARD = [1, 2, 3, 15, 16, 17, 127, 128, 129, 255, 257, 1009, 4097, 65535, 65536, 65537, 1000003]


def assert_uniform(counts):
    """Chi-squared, neither too uneven nor too even to be chance."""
    counts = np.ravel(counts)
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert statistic < freedom + 5 * np.sqrt(2 * freedom)
    assert freedom < 100 or statistic > freedom * 0.8 - 5 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("length", AWKWARD)
def test_both_shuffles_are_bijections(length):
    index, keys = np.arange(length), np.full(length, key(length))
    assert np.array_equal(np.sort(permute(index, length, keys)), index)
    assert np.array_equal(np.sort(permute_blocks(index, length, keys)), index)


def test_a_huge_range_needs_no_memory():
    length = 2**52 + 1
    found = permute(np.arange(length - 10_000, length), length, key(0))
    assert len(set(found.tolist())) == 10_000 and found.min() >= 0 and found.max() < length


@pytest.mark.parametrize("length", [5, 17, 26, 100])
def test_every_index_is_as_likely_in_every_place(length):
    draws = 2000
    index, keys = np.tile(np.arange(length), draws), subkeys(key(1), np.arange(draws))
    found = permute(index, length, np.repeat(keys, length))
    assert_uniform(np.bincount(index * length + found, minlength=length**2))


def test_every_order_of_four_is_as_likely():
    keys = np.repeat(subkeys(key(2), np.arange(12_000)), 4)
    orders = permute(np.tile(np.arange(4), 12_000), 4, keys).reshape(-1, 4)
    counts = collections.Counter(map(tuple, orders.tolist()))
    assert len(counts) == 24
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize("length", [65536, 65537, 250_000])
def test_low_and_high_bits_say_nothing_of_the_index_or_the_neighbour(length):
    index = np.arange(length)
    found, other = permute(index, length, key(3)), permute(index, length, key(4))
    for first, second in [(index, found), (found[:-1], found[1:]), (found, other)]:
        assert_uniform(np.bincount(first % 16 * 16 + second % 16))
        assert_uniform(np.bincount(first * 16 // length * 16 + second * 16 // length))


def test_blocks_keep_neighbours_together():
    length = 50 * BLOCK_ROWS
    blocks = permute_blocks(np.arange(length), length, np.full(length, key(5))) // BLOCK_ROWS
    assert np.count_nonzero(np.diff(blocks)) == 49
    assert not np.array_equal(blocks, np.sort(blocks))


def test_golden_values():
    assert permute(np.arange(10), 10, key(0)).tolist() == [3, 0, 4, 9, 2, 8, 5, 6, 1, 7]
    assert permute(np.arange(6), 65537, key(0)).tolist() == [
        27931,
        37178,
        48804,
        33053,
        22982,
        25912,
    ]
    assert permute(np.arange(2), 10**13, key(0)).tolist() == [3709139160584, 9330088487706]
