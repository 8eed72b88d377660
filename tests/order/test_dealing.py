"""Under "blocks" a host plans only its own slots, and gets the rows of a plan of all."""

import tracemalloc

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests.helpers import Counting, feed

SIZES = st.integers(1, 40) | st.integers(100, 3000)
NAMES = st.sampled_from("abc")
FINITE = st.recursive(
    SIZES,
    lambda inner: (
        st.tuples(st.just("repeat"), st.sampled_from([1, 2, 2.5]), inner)
        | st.tuples(
            st.just("interleave"),
            st.sampled_from(["even", "round_robin"]),
            st.dictionaries(NAMES, inner, min_size=1),
        )
    ),
    max_leaves=4,
)
TREES = st.recursive(
    FINITE,
    lambda inner: st.tuples(
        st.just("mix"),
        st.sampled_from(["even", "even", "shuffled"]),
        st.dictionaries(NAMES, inner, min_size=1),
    ),
    max_leaves=3,
)


def build(tree):
    if isinstance(tree, int):
        return jf.from_source(Counting(tree), "rows")
    kind, option, inner = tree
    if kind == "repeat":
        return build(inner).repeat(option)
    sources = {name: build(part) for name, part in inner.items()}
    if kind == "interleave":
        return jf.interleave(sources, option)
    return jf.mix(sources, {name: ord(name) % 5 + 1 for name in sources}, order=option)


def assert_own_slots_are_those_of_the_whole(sampler, step, slots):
    whole = sampler.plan(step, np.arange(sampler.batch_size_at(step)))
    own = sampler.plan(step, np.array(sorted(slots)))
    for found, expected in zip((*own.rows, own.is_real), (*whole.rows, whole.is_real), strict=True):
        np.testing.assert_array_equal(found, expected[:, sorted(slots)])


@settings(max_examples=60)
@given(TREES, st.sets(st.integers(0, 7), min_size=1), st.integers(0, 600), st.booleans())
def test_any_slots_of_any_tree(tree, slots, step, repeat):
    sampler = feed(build(tree), 8, shuffle="blocks", repeat=repeat).sampler
    assert_own_slots_are_those_of_the_whole(sampler, step, slots)


def test_after_an_append_and_a_change_of_weights(tmp_path):
    old = jf.convert([{"id": n} for n in range(3000)], tmp_path)
    new = jf.convert([{"id": n} for n in range(500)], tmp_path, mode="append")
    state, other = None, build(700)
    for data, weight, step in ((old, 1, 128), (new, 1, 300), (new, 3, 300)):
        mixed = jf.mix({"a": data, "b": other}, {"a": weight, "b": 1})
        batches = feed(mixed, 8, shuffle="blocks", on_change="continue")
        batches.set_state(state or batches.get_state())
        batches.seek(step)
        state = batches.get_state()
    for step in range(0, 1500, 100):
        assert_own_slots_are_those_of_the_whole(batches.sampler, step, {2, 3, 6})


def test_one_host_of_4096_plans_a_window_in_little_memory():
    mixed = jf.mix({name: build(10**10) for name in "abc"}, {"a": 5, "b": 2, "c": 1})
    sampler = feed(mixed, 65_536, shuffle="blocks").sampler
    tracemalloc.start()
    try:
        sampler.plan(1000, np.arange(32_000, 32_016))
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
