"""Generators that are seeded a batch at a time are those that NumPy makes one by one."""

import copy
import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxfeed.support.generators import generators

WORDS = st.integers(0, 2**64 - 1) | st.sampled_from([0, 1, 2**32 - 1, 2**32, 2**64 - 1])


def both(pairs):
    high, low = np.array(pairs, np.uint64).T
    expected = [np.random.Generator(np.random.PCG64(upper << 64 | lower)) for upper, lower in pairs]
    return zip(list(generators(high, low)), expected, strict=True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, WORDS), min_size=6, max_size=20))
def test_they_start_in_the_same_state_and_can_be_kept(pairs):
    for found, expected in both(pairs):
        assert found.bit_generator.state == expected.bit_generator.state
        assert found.integers(2**32, dtype="u4") == expected.integers(2**32, dtype="u4")


def test_their_seed_sequences_answer_as_numpys_do():
    def answers(rng):
        seed = rng.bit_generator.seed_seq
        children = [*rng.spawn(2), *rng.spawn(1), np.random.default_rng(seed)]
        twins = [copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
        children += [*twins, *(twin.spawn(1)[0] for twin in twins)]
        return [
            [child.random() for child in children],
            [isinstance(seed, np.random.SeedSequence), repr(seed), seed.state, seed.pool.tolist()],
            [seed.entropy, seed.spawn_key, seed.pool_size, seed.n_children_spawned],
            [seed.generate_state(4, kind).tolist() for kind in (np.uint64, np.uint32)],
            rng.bit_generator.jumped().state,
        ]

    for found, expected in both([(2**63 + n, n) for n in range(10)]):
        assert answers(found) == answers(expected)
