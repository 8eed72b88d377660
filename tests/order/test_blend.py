import math
from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxfeed.order.blend import Even, RoundRobin, Scheduled, whole_weights


def assert_exact_shares(weights, position):
    counts, total = Even(weights).counts(position).tolist(), sum(weights)
    assert sum(counts) == position
    for count, weight in zip(counts, weights, strict=True):
        assert abs(count - Fraction(position * weight, total)) <= math.log2(len(weights)) + 1


def assert_counts_up(turns, sources, start, steps):
    """`draw` agrees with `counts`, which is in Python's exact integers."""
    given = turns.counts(start).copy()
    for source, count in zip(*turns.draw(start + np.arange(steps)), strict=True):
        assert 0 <= source < sources and count == given[source]
        given[source] += 1
    assert np.array_equal(given, turns.counts(start + steps))


@given(
    st.lists(st.just(0.0) | st.floats(1e-9, 1e9), min_size=1, max_size=40).filter(any),
    st.sampled_from([0, 1, 999, 10**13, 2**53 - 200]),
)
def test_shares_are_exact_at_any_position(floats, position):
    weights = whole_weights(floats)
    assert [weight > 0 for weight in weights] == [weight > 0 for weight in floats]
    assert_exact_shares(weights, position)
    assert_counts_up(Even(weights), len(weights), position, 100)


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any),
    st.sampled_from([0, 7, 10**13, 2**53 - 300]),
)
def test_small_weights_over_many_rounds_of_their_pattern(weights, position):
    assert_counts_up(Even(weights), len(weights), position, 250)


def test_a_thousand_sources_and_a_tiny_weight_at_position_1e13():
    floats = [*np.random.default_rng(0).random(999) / 500, 1e-6]
    weights = whole_weights(floats)
    for position in (1, 12_345, 10**13):
        assert_exact_shares(weights, position)
        assert_counts_up(Even(weights), 1000, position, 3000)
    assert abs(Even(weights).counts(10**13)[-1] - 10**7 / sum(floats)) < 12


def test_a_weight_of_one_in_a_million_is_drawn_once_in_a_million():
    sources, _ = Even(whole_weights([1e-6, 0.999999])).draw(np.arange(3_000_000))
    assert np.diff(np.flatnonzero(sources == 0)).tolist() == [10**6] * 2


def test_weights_in_the_same_ratio_are_the_same_weights():
    assert whole_weights([0.7, 0.3]) == whole_weights([70, 30]) == [7, 3]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6).filter(any))
def test_round_robin_takes_turns(lengths):
    expected = [(s, n) for n in range(9) for s, length in enumerate(lengths) if n < length]
    assert list(zip(*RoundRobin(lengths).draw(np.arange(sum(lengths))), strict=True)) == expected
    assert_counts_up(RoundRobin(lengths), len(lengths), 0, sum(lengths))


def test_a_schedule_goes_on_where_each_source_was():
    turns = Scheduled([(0, [1, 1]), (10, [0, 1]), (15, [3, 1])])
    assert_counts_up(turns, 2, 0, 40)
    assert turns.counts(23).tolist() == [11, 12]
