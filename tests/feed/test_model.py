"""Feeds against a slow, obvious model: Python generators that give one row at a time."""

import collections
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.order.permutation import permute
from jaxfeed.support.hashing import key, subkeys
from tests.helpers import documents, feed, joined, on_hosts, real, take

WIDTH = 6


def shuffled(rows, seed, name, number):
    if seed is None or not rows:
        return rows
    (pass_key,) = subkeys(key("order", seed, name), np.array([number]))
    return [rows[i] for i in permute(np.arange(len(rows)), len(rows), pass_key)]


@settings(max_examples=120)
@given(
    length=st.integers(1, 100),
    seed=st.none() | st.integers(0, 2**64 - 1),
    ending=st.sampled_from(["pad", "drop", "repeat"]),
    runs=st.lists(
        st.tuples(st.integers(1, 4), st.integers(1, 6), st.integers(0, 3), st.integers(0, 12)),
        min_size=1,
        max_size=4,
    ),
)
def test_global_batches_follow_the_model_through_any_restores(hundred, length, seed, ending, runs):
    assume(ending != "drop" or all(hosts * rows <= length for hosts, rows, _, _ in runs))
    options = {"repeat": True} if ending == "repeat" else {"remainder": ending}
    options |= {"shuffle": seed is not None, "seed": seed or 0}
    epochs = (shuffled(list(range(length)), seed, "", number) for number in itertools.count())
    left, state = next(epochs), None
    for hosts, rows, threads, steps in runs:
        size = hosts * rows
        found, state = on_hosts(
            hundred[:length], size, hosts, steps, state, threads=threads, **options
        )
        for batch in [*found, None]:
            while len(left) < (1 if ending == "pad" else size):
                left = (left if ending == "repeat" else []) + next(epochs)
            if batch:
                expected, left = left[:size], left[size:]
                assert batch["id"].tolist() == expected + expected[:1] * (size - len(expected))
                assert real([batch]) == expected and ("_mask" in batch) == (ending == "pad")


# Trees of select, pack, windows, zip, interleave and mix.

LENGTHS = np.random.default_rng(0).integers(1, 15, 40)
SELECTIONS = st.lists(st.integers(0, 39), min_size=1, max_size=12, unique=True)
NAMES = st.sampled_from("abcd")
PACKS = st.tuples(st.just("pack"), st.sampled_from(["concat", "single"]), SELECTIONS)
# These have the fields "tokens" and "tokens_valid", so they combine only with each other.
WINDOWS = st.tuples(st.just("windows"), st.sampled_from(["field", "records", "zip"]), SELECTIONS)
WEIGHTS = st.fixed_dictionaries(dict.fromkeys("abcd", st.integers(1, 9)))


def forests(leaves):
    finite = st.recursive(
        leaves,
        lambda inner: st.tuples(
            st.just("interleave"),
            st.sampled_from(["even", "round_robin"]),
            st.dictionaries(NAMES, inner, min_size=1, max_size=3),
        ),
        max_leaves=4,
    )
    trees = finite | st.tuples(st.just("mix"), WEIGHTS, st.dictionaries(NAMES, finite, min_size=1))
    return st.fixed_dictionaries(dict.fromkeys("abcd", trees))


@pytest.fixture(scope="module")
def corpus(store):
    return store(documents(LENGTHS), shard_records=16)


def build(tree, corpus):
    kind, option, parts = tree
    if kind == "pack":
        return corpus.select(parts).pack(WIDTH, mode=option, overlong="split")
    if kind == "windows":
        ahead, chosen = {"tokens": range(WIDTH)}, corpus.select(parts)
        if option == "field":
            return chosen.windows(ahead, stride=4)
        if option == "zip":
            packed = chosen.pack(WIDTH).keep("tokens")
            return packed.zip(chosen.windows(ahead)[: len(packed)].keep("tokens_valid"))
        schema = {"tokens": jf.fields.Array("int32")}
        places = {row["tokens"][0]: place for place, row in enumerate(chosen)}
        firsts = chosen.map(
            lambda row: {"tokens": row["tokens"][0], "time": places[row["tokens"][0]]},
            schema=schema | {"time": jf.fields.Array("int64")},
        )
        return firsts.windows(ahead, over="records", stride=4, time="time").keep("tokens")
    sources = {name: build(part, corpus) for name, part in parts.items()}
    if kind == "mix":
        return jf.mix(sources, {name: option[name] for name in sources})
    return jf.interleave(sources, option)


def turns(weights):
    """Whose turn it is, for ever: half of the names on each side, each side by its share."""
    names = sorted(weights)
    if len(names) == 1:
        yield from itertools.repeat(names[0])
    sides = [
        {name: weights[name] for name in half}
        for half in (names[: len(names) // 2], names[len(names) // 2 :])
    ]
    left, total = sum(sides[0].values()), sum(weights.values())
    streams, given = list(map(turns, sides)), 0
    for rows in itertools.count(1):
        goes_left = (rows * left + total // 2) // total > given
        given += goes_left
        yield next(streams[not goes_left])


def one_pass(tree, seed, name, number):
    kind, option, parts = tree
    if option == "zip":
        kind, option = "pack", "concat"
    if kind == "windows":
        texts = [documents(LENGTHS)[i]["tokens"].tolist() for i in parts]
        texts = [[text[0] for text in texts]] if option == "records" else texts
        rows = [
            (text[at:] + text[-1:] * WIDTH)[:WIDTH]
            for text in texts
            for at in range(0, len(text), 4)
        ]
        return shuffled(rows, seed, name, number)
    if kind == "pack":
        texts = [documents(LENGTHS)[i]["tokens"].tolist() for i in parts]
        texts = [sum(texts, [])] if option == "concat" else texts
        rows = [
            (text[at:] + [0] * WIDTH)[:WIDTH] for text in texts for at in range(0, len(text), WIDTH)
        ]
        return shuffled(rows, seed, name, number)
    rows = {n: one_pass(part, seed, f"{name}/{n}", number) for n, part in parts.items()}
    if option == "round_robin":
        return [row for turn in itertools.zip_longest(*rows.values()) for row in turn if row]
    lengths = {n: len(some) for n, some in rows.items()}
    return [rows[n].pop(0) for n in itertools.islice(turns(lengths), sum(lengths.values()))]


def endless(tree, seed, name):
    if tree[0] != "mix":
        for number in itertools.count():
            yield from one_pass(tree, seed, name, number)
    streams = {n: endless(part, seed, f"{name}/{n}") for n, part in tree[2].items()}
    yield from (next(streams[n]) for n in turns({n: tree[1][n] for n in streams}))


def lowest_terms(weights):
    return {
        name: weight // np.gcd.reduce(list(weights.values())) for name, weight in weights.items()
    }


RUNS = st.lists(
    st.tuples(
        st.dictionaries(NAMES, st.integers(1, 9), min_size=1),
        st.integers(1, 3),
        st.integers(1, 4),
        st.integers(1, 6),
    ),
    min_size=1,
    max_size=4,
)


@settings(max_examples=100)
@given(forests(PACKS) | forests(WINDOWS), st.none() | st.integers(0, 9), RUNS)
def test_trees_follow_the_model_through_changes_of_hosts_size_and_weights(
    corpus, trees, seed, runs
):
    # A source that leaves keeps a weight of 0, or a new one with its data would be refused.
    streams = {name: endless(tree, seed, name) for name, tree in trees.items()}
    options = {"shuffle": seed is not None, "seed": seed or 0, "on_change": "continue"}
    state, before, history = None, {}, []
    for weights, hosts, rows, steps in runs:
        is_first, weights = not before, dict.fromkeys(before, 0) | weights
        mixed, before = (
            jf.mix({name: build(trees[name], corpus) for name in weights}, weights),
            weights,
        )
        found, state = on_hosts(mixed, hosts * rows, hosts, steps, state, **options)
        explained = feed(mixed, hosts * rows, **options)
        explained.set_state(state)
        origins = [row for n in range(len(history), explained.step) for row in explained.explain(n)]
        # After a change, the turns also depend on what is owed, which test_runs_model.py checks.
        order = turns(lowest_terms(weights)) if is_first else (row.source[0] for row in origins)
        expected = [next(streams[next(order)]) for _ in origins]
        assert joined(found)["tokens"].tolist() == expected
        history += found

    # Every earlier step can still be replayed.
    everything = {name: build(tree, corpus) for name, tree in trees.items()}
    replay = feed(jf.mix(everything, dict.fromkeys(trees, 0) | weights), 1, **options)
    replay.set_state(state)
    replay.seek(0)
    assert real(take(replay, len(history)), "tokens") == real(history, "tokens")


@settings(max_examples=60)
@given(
    sizes=st.fixed_dictionaries(dict.fromkeys("abcd", st.integers(1, 900))),
    runs=st.lists(
        st.tuples(st.dictionaries(NAMES, st.integers(1, 9), min_size=1), st.integers(0, 150)),
        min_size=1,
        max_size=4,
    ),
)
def test_blocks_lose_and_repeat_no_row_through_changes_of_weights(sizes, runs):
    """At any time, a source is at most one window ahead of its finished passes."""
    sources = {name: jf.from_source([{}] * size, name) for name, size in sizes.items()}
    seen, state = collections.defaultdict(list), None
    for weights, steps in [*runs, (dict.fromkeys(sizes, 1), 384)]:
        mixed = jf.mix({name: sources[name] for name in weights}, weights)
        batches = feed(mixed, 4, shuffle="blocks", on_change="continue")
        batches.set_state(state or batches.get_state())
        for step in range(batches.step, batches.step + steps):
            (passes,) = batches.sampler.global_plan(step).rows.passes
            for origin, number in zip(batches.explain(step), passes, strict=True):
                seen[origin.source].append((number, *origin.records))
        batches.seek(batches.step + steps)
        state = batches.get_state()
    for name, rows in seen.items():
        assert len(set(rows)) == len(rows)
        given = collections.Counter(number for number, _ in rows)
        assert all(given[number] == sizes[name] for number in range(max(given)))
