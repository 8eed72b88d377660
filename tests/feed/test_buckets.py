"""Buckets: one feed, one state, and the same shape on every host at each step."""

import collections
import json
import logging

import jax
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from tests import helpers
from tests.helpers import assert_same, feed, on_hosts, real, take

LENGTHS = np.random.default_rng(0).integers(0, 33, 300)
EDGES = [8, 16, 32]


def on_one_device():
    return jax.NamedSharding(jax.sharding.Mesh(jax.devices()[:1], "data"), jax.P("data"))


@pytest.fixture(scope="module")
def texts(store):
    rows = enumerate(LENGTHS.tolist())
    return store({"id": n, "tokens": np.full(size, n + 1, np.uint16)} for n, size in rows)


@pytest.fixture(scope="module")
def bucketed(texts):
    return texts.bucket("tokens", EDGES)


@settings(max_examples=40)
@given(
    shuffle=st.sampled_from([False, True, "blocks"]),
    remainder=st.sampled_from(["pad", "drop"]),
    repeat=st.booleans(),
    parts=st.dictionaries(
        st.sampled_from("abc"), st.tuples(st.integers(0, 33), st.integers(1, 4)), min_size=1
    ),
    runs=st.lists(st.tuples(st.sampled_from([1, 2, 3]), st.integers(0, 9)), max_size=3),
)
def test_buckets_follow_the_model_through_any_restores(
    hundred, shuffle, remainder, repeat, parts, runs
):
    ids = {n: range(33 * "abc".index(n), 100)[:rows] for n, (rows, _) in parts.items()}
    cost = {name: each for name, (_, each) in parts.items()}
    sizes = {name: 6 * (max(cost.values()) // cost[name]) for name in parts}
    rounded = np.ceil if remainder == "pad" else np.floor
    batches = {name: int(rounded(len(ids[name]) / sizes[name])) for name in parts}
    assume(steps := sum(batches.values()))
    data = jf.buckets({name: hundred.select(ids[name]) for name in parts}, cost)
    options = {"shuffle": shuffle, "remainder": remainder, "repeat": repeat, "seed": 3}
    if any(ids[name] and not batches[name] for name in parts):
        with pytest.raises(jf.InputError, match='would never come.*remainder="pad"'):
            feed(data, 6, **options)
        return
    whole, found, state = feed(data, 6, threads=0, prefetch=0, **options), [], None
    for hosts, count in [*runs, (2, 2 * steps)]:
        more, state = on_hosts(data, 6, hosts, count, state, **options)
        found += more
    assert_same(found, take(whole, len(found)))
    for epoch in range(2):
        by_bucket = collections.defaultdict(list)
        for step in range(epoch * steps, (epoch + 1) * steps):
            name = whole.explain(step)[0].source
            assert len(found[step]["id"]) == sizes[name]
            assert ("_mask" in found[step]) == (remainder == "pad")
            by_bucket[name] += real([found[step]])
        for name in parts:
            given_ids, count = by_bucket[name], min(len(ids[name]), batches[name] * sizes[name])
            assert len(given_ids) == len(set(given_ids) & set(ids[name])) == count
            assert shuffle or given_ids == list(ids[name][:count])


def test_each_row_is_padded_to_the_first_edge_that_it_fits(bucketed):
    batches = feed(bucketed, 4, shuffle=True)
    epoch = list(batches)
    assert len(epoch) == len(batches) and batches.epoch == 1
    assert {batch["tokens"].shape for batch in epoch} == {(16, 8), (8, 16), (4, 32)}
    for batch in epoch:
        lengths, edge = LENGTHS[batch["id"]], batch["tokens"].shape[1]
        assert {EDGES[n] for n in np.searchsorted(EDGES, lengths)} == {edge}
        assert_same(batch["tokens_length"], lengths.astype(np.int32))
        expected = (np.arange(edge) < lengths[:, None]) * (batch["id"][:, None] + 1)
        assert_same(batch["tokens"], expected.astype(np.int32))
    assert sorted(sum((real([batch]) for batch in epoch), [])) == list(range(300))
    assert batches.stats()["passes_per_source"] == {"": 1.0}


def test_buckets_are_spread_over_the_epoch_in_an_order_of_the_seed():
    rows = jf.from_source(helpers.Counting(4000), "rows")
    data = jf.buckets({"a": rows[:3000], "b": rows[3000:]})

    def order(seed, epoch):
        batches = feed(data, 4, shuffle=True, seed=seed)
        return [batches.sampler.batching.range_of(1000 * epoch + n).bucket for n in range(1000)]

    assert order(0, 0) != order(0, 1) != order(1, 1)
    assert np.abs(np.cumsum(order(0, 0)) - np.arange(1000) / 4).max() <= 4
    assert real(feed(data, 4, shuffle="blocks")) != real(feed(data, 4, shuffle=True))
    for shuffle in (True, "blocks"):
        assert sorted(real(feed(data, 4, shuffle=shuffle))) == list(range(4000))


@pytest.mark.parametrize(
    ("multiple", "sizes"), [(None, {8, 24}), (2, {8, 14, 26}), (1, {8, 14, 26}), (4, {8, 12, 24})]
)
def test_batch_sizes_are_rounded_down_to_a_multiple(texts, multiple, sizes):
    data = texts.bucket("tokens", [10, 18, 33], multiple=multiple)
    assert {len(batch["id"]) for batch in feed(data, 8)} == sizes


def test_overlong_rows(texts, caplog):
    with pytest.raises(jf.InputError, match="'tokens' is over 16 long.*overlong="):
        texts.bucket("tokens", [8, 16])
    with caplog.at_level(logging.WARNING):
        dropped = texts.bucket("tokens", [8, 16], overlong="drop")
    assert len(dropped) == (LENGTHS <= 16).sum() and "drops them" in caplog.text
    cut = texts.bucket("tokens", [8, 16], overlong="truncate")
    assert cut.column("tokens_length").sum() == np.minimum(LENGTHS, 16).sum()


def test_maps_apply_to_each_bucket_and_draw_anew_in_each_epoch(bucketed):
    noisy = bucketed.random_map(lambda row, rng: row | {"noise": rng.random()})
    batches = feed(noisy, 4, shuffle=True, sharding=None)
    epochs = [list(batches), list(batches)]
    assert len({value for epoch in epochs for b in epoch for value in real([b], "noise")}) == 600
    assert all(isinstance(batch["tokens"], np.ndarray) for batch in epochs[0])
    assert noisy.fingerprint == bucketed.fingerprint


def test_buckets_may_have_different_fields(hundred, texts):
    data = jf.buckets({"ids": hundred[:4], "texts": texts[:4].pad("tokens", 32)})
    placed = jf.Feed(data, 4, sharding=on_one_device())
    assert sorted(len(batch) for batch in placed) == [2, 4]


def test_rows_of_an_interleave_keep_their_sources(texts):
    data = jf.interleave({"a": texts[:100], "b": texts[100:]}).bucket("tokens", EDGES)
    batches = feed(data, 4, shuffle=True)
    list(batches)
    assert batches.stats()["rows_per_source"] == {"a": 100, "b": 200}
    found = batches.find(150, "b", steps=2 * len(batches))
    assert [batches.batch_at(step)["id"][row] for step, row in found] == [150, 150]
    assert [batches.explain(step)[row].source for step, row in found] == ["b", "b"]


def test_excluded_and_skipped_rows_become_filler_of_their_own_bucket(texts):
    longest = np.flatnonzero(LENGTHS == 32)
    data = texts.bucket("tokens", [16, 31, 32])

    def fail_on_7(row):
        assert row["id"] != 7
        return row

    changed = data.exclude([5, *longest]).map(fail_on_7)
    assert changed.fingerprint == data.fingerprint
    steps = len(feed(data, 4))
    found, _ = on_hosts(changed, 4, 2, steps, on_error="skip")
    assert [b["tokens"].shape for b in found] == [b["tokens"].shape for b in feed(data, 4)]
    assert set(sum((real([b]) for b in found), [])) == set(range(300)) - {5, 7, *longest}
    assert not any(np.isin(batch["tokens"], longest + 1).any() for batch in found)


@pytest.mark.parametrize("how", ["exclude", "skip"])
def test_a_bucket_of_one_bad_row_gives_blank_filler(store, how):
    rows = [{"id": n, "tokens": [n + 1] * (30 if n == 9 else 3)} for n in range(10)]

    def fail_on_9(row):
        assert row["id"] != 9
        return row | {"twice": row["tokens"] * 2}

    data = store(rows).bucket("tokens", [4, 32]).map(fail_on_9)
    options = {"on_error": "skip"} if how == "skip" else {}
    found, _ = on_hosts(data.exclude([9]) if how == "exclude" else data, 2, 2, 2, **options)
    (blank,) = [batch for batch in found if batch["twice"].shape == (2, 32)]
    assert not any(values.any() for values in blank.values())


def test_batch_specs_compile_every_shape_ahead(bucketed, hundred):
    batches = jf.Feed(bucketed, 4, sharding=on_one_device())
    total = jax.jit(lambda batch: batch["tokens"].sum())
    compiled = {spec["tokens"].shape: total.lower(spec).compile() for spec in batches.batch_specs()}
    assert len(compiled) == 3 and batches.step == 0
    assert all(compiled[b["tokens"].shape](b) == b["tokens"].sum() for b in batches)
    parts = jf.buckets({"a": hundred[:3], "b": hundred[3:]}, {"a": 1, "b": 2})
    never = feed(parts.exclude([0, 1, 2]), 2, remainder="drop")
    assert [spec["id"] for spec in never.batch_specs()] == [jax.ShapeDtypeStruct((2,), np.int64)]


def test_grains_datasets_give_the_same_batches(bucketed):
    batches = feed(bucketed, 4, shuffle=True)
    as_map, as_iterable = list(batches.to_map_dataset()), list(batches.to_iter_dataset())
    assert_same(as_map, as_iterable)
    assert_same(as_map, list(batches))


def test_a_config_has_both_kinds(texts, bucketed, tmp_path):
    folder = str(texts).rsplit("/", 1)[0]
    by_length = {"path": folder, "steps": [{"bucket": {"field": "tokens", "edges": EDGES}}]}
    named = {"buckets": {"a": folder, "b": folder}, "cost": {"a": 1, "b": 2}, "multiple": 2}
    expected = [bucketed, jf.buckets({"a": texts, "b": texts}, {"a": 0.5, "b": 1}, 2)]
    for config, data in zip((by_length, named), expected, strict=True):
        (tmp_path / "feed.yaml").write_text(json.dumps({"data": config, "batch_size": 4}))
        assert jf.Feed.from_config(tmp_path / "feed.yaml").get_state() == feed(data, 4).get_state()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda t, b: feed(b, {0: 4, 5: 8}), "cannot follow a schedule"),
        (
            lambda t, b: feed(b, 8).set_state(feed(b, 4).get_state()),
            "with buckets.*the order depends",
        ),
        (
            lambda t, b: feed(t.bucket("tokens", [9, 32]), 4).set_state(feed(b, 4).get_state()),
            "does not fit",
        ),
        (lambda t, b: feed(t.bucket("tokens", [9, 32], multiple=1), 4, host=(0, 4)), "14 does not"),
        (lambda t, b: feed(t.bucket("tokens", [30, 32], multiple=8), 4), "fewer than multiple=8"),
        (lambda t, b: feed(b, 400, remainder="drop"), "leaves nothing"),
        (lambda t, b: b[:5], "Buckets come last"),
        (lambda t, b: b.repeat(2), "Buckets come last"),
        (lambda t, b: b.pack(8), "Buckets come last"),
        (lambda t, b: jf.mix({"a": b}), "Buckets come last"),
        (lambda t, b: jf.buckets({"a": jf.mix({"a": t})}), "is a mix"),
        (lambda t, b: jf.buckets({"a": t}, {"b": 1}), "a number for each of 'a'"),
        (lambda t, b: jf.buckets({"a": t}, {"a": 0}), "above 0"),
        (lambda t, b: t.bucket("tokens", [16, 8]), "rising lengths"),
        (lambda t, b: jf.Sampler(b, 4).data_loader(), "cannot give buckets"),
    ],
)
def test_mistakes_are_named(texts, bucketed, mistake, message):
    with pytest.raises(jf.JaxfeedError, match=message):
        mistake(texts, bucketed)


TRAINING = """
    import json, sys
    import jax, numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    from orbax.checkpoint import v1 as ocp
    import jaxfeed as jf

    folder, checkpoint, leg = sys.argv[1:]
    sharding = NamedSharding(Mesh(np.array(jax.devices()), "data"), P("data"))
    data = jf.load(folder).bucket("tokens", [8, 16, 32])
    feed, traced = jf.Feed(data, 6, shuffle=True, repeat=True, sharding=sharding), []

    @jax.jit
    def step(batch):
        traced.append(batch["tokens"].shape)
        return (batch["tokens"].sum(1) * batch["_mask"] * np.arange(len(batch["id"]))).sum()

    if leg == "second":
        ocp.load_checkpointables(checkpoint, {"data": feed})
    batches = iter(feed)
    sums = [int(step(next(batches))) for _ in range(30)]
    if leg == "first":
        ocp.save_checkpointables(checkpoint, {"data": feed})
    if jax.process_index() == 0:
        print("RESULT", json.dumps([sums, sorted(traced)]))
"""


def test_saved_on_2_real_hosts_they_go_on_on_3_with_one_compilation_for_each_shape(
    texts, bucketed, tmp_path
):
    script, sums = helpers.script(tmp_path, TRAINING), []
    for count, leg in ((2, "first"), (3, "second")):
        printed = helpers.hosts(count, script, f"{texts}/..", tmp_path / "checkpoint", leg)
        more, traced = json.loads(printed.split("RESULT")[1].splitlines()[0])
        assert traced == [[6, 32], [12, 16], [24, 8]]
        sums += more
    assert sums == [
        (batch["tokens"].sum(1) * batch["_mask"] * np.arange(len(batch["id"]))).sum()
        for batch in take(feed(bucketed, 6, shuffle=True, repeat=True), 60)
    ]
