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


WEIGHTS = st.sampled_from([0, 0, 1, 1, 2, 5, 1000, 10**9 + 7])


@given(
    st.integers(1, 20).flatmap(
        lambda sources: st.lists(
            st.tuples(
                st.integers(1, 9), st.lists(WEIGHTS, min_size=sources, max_size=sources).filter(any)
            ),
            min_size=1,
            max_size=4,
        )
    )
)
def test_sources_keep_to_the_running_sum_of_their_shares(phases):
    phases = phases * 40  # whatever one round gets wrong adds up
    starts = np.cumsum([0, *(rows for rows, _ in phases)]).tolist()
    turns = Scheduled([(start, each) for start, (_, each) in zip(starts, phases, strict=False)])
    shares = np.array([np.divide(each, sum(each)) for rows, each in phases for _ in range(rows)])
    sources, counts = turns.draw(np.arange(len(shares)))
    assert shares[np.arange(len(shares)), sources].all()
    debts = np.cumsum(shares - np.eye(shares.shape[1])[sources], axis=0)
    assert np.abs(debts).max() <= math.log2(shares.shape[1]) + 2
    assert_counts_up(turns, shares.shape[1], len(shares) - 20, 60)
    for position in range(len(shares) - 20, len(shares)):
        assert turns.position_of(sources[position], counts[position]) == position


def test_shuffled_turns_pay_their_debts_by_the_end_of_a_block():
    first = Scheduled([(0, [1, 1, 2])], shuffle_key=np.uint64(1))
    cursors, owed = first.counts(2000).tolist(), first.owed_at(2000)
    later = Scheduled([(0, [5, 2, 1])], 2000, cursors, owed, np.uint64(1))
    assert abs(cursors[0] - 500) > 2
    assert later.counts(2000 + 4096).tolist() == [500 + 2560, 500 + 1024, 1000 + 512]


def test_a_schedule_goes_on_where_each_source_was():
    turns = Scheduled([(0, [1, 1]), (10, [0, 1]), (15, [3, 1])])
    assert_counts_up(turns, 2, 0, 40)
    assert turns.counts(23).tolist() == [11, 12]
