"""Random trees of views through chains of changes, against a ledger of what the feed gave.

Every token is unique, and says which record it is of. So a batch shows its own records.
"""

import collections
import json
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.datasets.core.request import Stopwatch
from jaxfeed.feed.building.builder import Builder, BuildOptions
from tests.helpers import assert_same, feed, on_hosts

VERSIONS, EACH = 3, 8
OPTIONS = {"seed": 5, "on_change": "continue", "threads": 0}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """The versions of four datasets. Token t is of dataset t // 1000 - 1, record t % 1000 // 10."""
    rng, corpora = np.random.default_rng(0), []
    for number in range(1, 5):
        firsts = 1000 * number + 10 * np.arange(VERSIONS * EACH, dtype="i4")
        rows = [{"tokens": first + np.arange(rng.integers(1, 9), dtype="i4")} for first in firsts]
        folder = tmp_path_factory.mktemp("corpus")
        parts = [rows[first : first + EACH] for first in range(0, len(rows), EACH)]
        corpora.append([jf.convert(part, folder, mode="append") for part in parts])
    return corpora


def trees(leaves, kinds):
    def views(inner):
        return st.tuples(st.sampled_from(kinds), st.lists(inner, min_size=1, max_size=2))

    return st.recursive(leaves, views, max_leaves=3)


SELECTIONS = ["slice", "select", "split", "repeat", "concat", "interleave"]
DOCUMENTS = trees(st.tuples(st.just("stored"), st.integers(0, 3)), SELECTIONS)
SHAPED = st.tuples(
    st.sampled_from(["concat pack", "single pack", "windows", "pad"]), DOCUMENTS.map(lambda d: [d])
)
ROWS = trees(SHAPED, [kind for kind in SELECTIONS if kind != "split"] + ["zip", "map"])
WHOLE = st.tuples(st.just("whole pack"), DOCUMENTS.map(lambda d: [d]))
TREES = ROWS | WHOLE | st.tuples(st.just("mix"), st.lists(ROWS, min_size=1, max_size=2))


def build(tree, corpora):
    """From the shaped views on, rows have only "tokens", of 8."""
    kind, parts = tree
    if kind == "stored":
        return corpora[parts][0]
    parts = [build(part, corpora) for part in parts]
    named, data = dict(zip("xy", parts, strict=False)), parts[0]
    match kind.split():
        case ["slice"]:
            return data[::-2]
        case ["select"]:
            return data.select(np.array([0, 5, 0, 2]) % len(data))
        case ["split"]:
            return max(data.split({"a": 0.6, "b": 0.4}).values(), key=len)
        case ["repeat"]:
            return data.repeat(1.5)
        case ["concat"]:
            return jf.concat(parts)
        case ["interleave"]:
            return jf.interleave(named)
        case ["mix"]:
            return jf.mix(
                named, {0: dict.fromkeys(named, 1), 3: dict.fromkeys(named, 1) | {"x": 3}}
            )
        case [mode, "pack"]:
            return data.pack(8, mode=mode).keep("tokens")
        case ["windows"]:
            windows = data.windows({"tokens": range(8)}, stride=3)
            return windows.map(lambda row: {"tokens": row["tokens"]})
        case ["pad"]:
            return data.pad("tokens", 8).keep("tokens")
        case ["map"]:
            return data.random_map(lambda row, rng: row)
    length = min(map(len, parts))
    left, right = (part if len(part) == length else part[:length] for part in (data, parts[-1]))
    both = left.zip(right.map(lambda row: {"other": row["tokens"]}))
    return both.map(lambda row: {"tokens": with_others(row["tokens"], row["other"])})


def with_others(tokens, others):
    """A token for each record of both rows. Beyond eight, the row says that it is incomplete."""
    firsts = np.unique(np.append(tokens, others) // 10 * 10).astype("i4")
    firsts = firsts[firsts != 0]
    return np.pad(firsts, (0, 8 - len(firsts))) if len(firsts) <= 8 else np.full(8, -10, "i4")


def check_explain_and_find(batches, given_batches, corpora):
    stored = {str(versions[0]): number for number, versions in enumerate(corpora)}
    places, datasets = collections.defaultdict(set), {}
    for step, batch in enumerate(given_batches):
        for row, (origin, tokens) in enumerate(
            zip(batches.explain(step), batch["tokens"], strict=True)
        ):
            pairs = list(zip(map(str, origin.datasets), origin.records, strict=True))
            shown = {(t // 1000 - 1, t % 1000 // 10) for t in tokens.tolist() if t}
            if "_mask" in batch and not batch["_mask"][row]:
                assert not pairs
            elif tokens.min() >= 0:
                assert {(stored[name], record) for name, record in pairs} == shown
            for pair, dataset in zip(pairs, origin.datasets, strict=True):
                places[origin.source, *pair].add((step, row))
                datasets[origin.source, *pair] = dataset
    for source, name, record in list(places)[:: len(places) // 5 + 1]:
        dataset = datasets[source, name, record]
        found = batches.find(record, source, steps=len(given_batches), dataset=dataset)
        anywhere = [rows for key, rows in places.items() if key[1:] == (name, record)]
        assert places[source, name, record] <= set(found) <= set().union(*anywhere)


@settings(max_examples=80)
@given(TREES, st.sampled_from([False, True, "blocks"]), st.integers(0, 3))
def test_explain_and_find_agree_with_the_batches_of_any_tree(corpora, tree, shuffle, skipped):
    data, options = build(tree, corpora), OPTIONS | {"shuffle": shuffle}
    batches = feed(data, 6, **options)
    found, _ = on_hosts(data, 6, 2, 2, **options)
    batches.seek(2)
    batches.skip(skipped)
    found += on_hosts(data, 6, 3, 4, batches.get_state(), **options)[0]
    check_explain_and_find(batches, found, corpora)


WEIGHTS = st.lists(st.sampled_from([0, 0.001, 0.3, 1, 1, 7]), min_size=3, max_size=3).filter(any)
CHANGES = st.one_of(
    st.tuples(st.sampled_from(["set_weights", "restore", "schedule"]), WEIGHTS),
    st.tuples(st.sampled_from(["skip", "back"]), st.integers(1, 4)),
    st.tuples(st.just("append"), st.integers(0, 1)),
    st.tuples(st.just("length"), st.sampled_from([4, 8, 16])),
)


class Run:
    """A program that trains on two growing packs and a tree, and restarts after each change."""

    def __init__(self, corpora, tree, shuffle):
        self.corpora, self.options = corpora, OPTIONS | {"shuffle": shuffle}
        self.tree = tree and build(tree, corpora)
        self.versions, self.length, self.weights = [0, 0], 8, dict.fromkeys("abc", 1)
        self.feed, self.given = feed(self.data(), 6, **self.options), []

    def data(self):
        packs = [self.corpora[n][v].pack(self.length, unit=16) for n, v in enumerate(self.versions)]
        third = self.tree or self.corpora[2][0].pack(self.length)
        sources = dict(zip("abc", [*packs, third], strict=True))
        return jf.mix({name: data.keep("tokens") for name, data in sources.items()}, self.weights)

    def restart(self):
        state = json.loads(json.dumps(self.feed.get_state()))
        later = feed(self.data(), 6, **self.options)
        later.set_state(state)
        self.feed = later

    def change(self, kind, value):
        weights = dict(zip("abc", value, strict=True)) if isinstance(value, list) else None
        if kind == "set_weights":
            self.feed.set_weights(weights)
        elif kind == "skip":
            self.feed.skip(value)
        elif kind == "back":
            self.feed.seek(max(0, self.feed.step - value))
            del self.given[self.feed.step :]
        elif kind == "append":
            self.versions[value] = min(self.versions[value] + 1, VERSIONS - 1)
        elif kind == "length" and not self.tree:
            self.length = value
        elif weights:
            ramp = {n: weights if n % 2 else dict.fromkeys("abc", 1) for n in range(0, 400, 5)}
            self.weights = weights if kind == "restore" else ramp

    def train(self, hosts, steps):
        """Other hosts give what this feed would, and it then goes on from their state."""
        expected = [self.feed.batch_at(self.feed.step + n) for n in range(steps)]
        found, state = on_hosts(self.data(), 6, hosts, steps, self.feed.get_state(), **self.options)
        assert_same(found, expected)
        self.feed.set_state(state)
        self.given += found


def check_shares_and_passes(batches):
    """The same run without its skips keeps each source to its share, and to whole passes."""
    sampler = batches.sampler
    rows = sampler.position_of(batches.step)
    whole = sampler.with_history(sampler.history._replace(skipped=()))
    debts, seen = dict.fromkeys("abc", Fraction()), collections.defaultdict(list)
    for number in range(rows // 6):
        blend = whole.streams.blend(whole.batching.range_of(number).stage)
        plan = whole.global_plan(number)
        names = [plan.node.spec.source_names[n][0] for n in plan.node.source_of(plan.rows.keys[0])]
        for position, name in enumerate(names, 6 * number):
            _, weights = [phase for phase in blend.weights if phase[0] <= position][-1]
            assert weights["abc".index(name)]
            for each, weight in zip("abc", weights, strict=True):
                debts[each] += Fraction(weight, sum(weights)) - (each == name)
            assert max(map(abs, debts.values())) <= math.log2(3) + 2
        (built,) = Builder(whole, BuildOptions(False)).build(number, 1, np.arange(6), Stopwatch())
        for name, tokens, stretch in zip(
            names, built.batch["tokens"], plan.rows.passes[0], strict=True
        ):
            seen[name, stretch % 2**40] += tokens[tokens > 0].tolist()
    for (name, number), tokens in seen.items():
        if name != "c":
            assert len(set(tokens)) == len(tokens)
        if name != "c" and sampler.history.settings.shuffle != "blocks":  # whose passes overlap
            assert (name, number + 1) not in seen or set(tokens) >= set(
                seen.get((name, number - 1), ())
            )


@settings(max_examples=40)
@given(
    st.none() | TREES,
    st.sampled_from([False, True, "blocks"]),
    st.lists(st.tuples(CHANGES, st.integers(1, 3), st.integers(0, 4)), min_size=3, max_size=9),
)
def test_any_chain_of_changes_keeps_the_past_the_shares_and_the_passes(
    corpora, tree, shuffle, chain
):
    run = Run(corpora, tree, shuffle)
    for (kind, value), hosts, steps in chain:
        before = list(run.versions), run.length, run.weights
        try:
            run.change(kind, value)
            if kind not in ("set_weights", "skip", "back"):
                run.restart()
        except jf.StateMismatchError as error:
            assert shuffle == "blocks" and "only between windows" in str(error)
            run.versions, run.length, run.weights = before
        run.train(hosts, steps)
    assert_same([run.feed.batch_at(step) for step in range(run.feed.step)], run.given)
    check_explain_and_find(run.feed, run.given, corpora)
    check_shares_and_passes(run.feed)
