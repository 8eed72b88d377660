"""`set_weights` and `skip`: what they change, and that a state holds them."""

import collections
import json
import os

import jax.numpy as jnp
import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import assert_same, feed, on_hosts, real, take


@pytest.fixture(scope="module")
def sources(hundred):
    return {"a": hundred[:30], "b": hundred[30:70], "c": hundred[70:]}


def sources_at(batches, step):
    return collections.Counter(origin.source for origin in batches.explain(step))


def restored(earlier, data, **options):
    later = feed(data, 12, **options)
    later.set_state(json.loads(json.dumps(earlier.get_state())))
    return later


def test_a_small_source_gets_its_rows_under_a_ramp(hundred):
    ramp = {256 * n: {"a": 0.7 - n / 1000, "b": 0.297 + n / 1000} for n in range(300)}
    ramp = {row: weights | {"rare": 0.001, "scarce": 0.002} for row, weights in ramp.items()}
    data = jf.mix(dict.fromkeys(ramp[0], hundred), ramp)
    for batches in (feed(data, 256), feed(jf.mix({"inner": data}), 256)):
        batches.seek(300)
        rows = [100 * passes for passes in batches.stats()["passes_per_source"].values()]
        assert np.allclose(rows[2:], [76.8, 153.6], atol=1)


def test_weights_hold_from_the_next_batch_and_outlast_a_restart(sources, caplog):
    batches = feed(jf.mix(sources), 12)
    before = take(batches, 2)
    batches.set_weights({"a": jnp.float32(10), "b": np.array(1), "c": jnp.bfloat16(1)})
    assert batches.weights == {"a": 10 / 12, "b": 1 / 12, "c": 1 / 12}
    assert sources_at(batches, 2) == {"a": 10, "b": 1, "c": 1}
    assert_same([batches.batch_at(step) for step in range(2)], before)
    for hosts in (2, 3):
        found, _ = on_hosts(jf.mix(sources), 12, hosts, 4, batches.get_state())
        assert_same(found, [batches.batch_at(step) for step in range(2, 6)])
    assert restored(restored(batches, jf.mix(sources)), jf.mix(sources)).weights == batches.weights
    assert not caplog.text
    renamed = jf.mix({"z": sources["a"], "b": sources["b"], "c": sources["c"]})
    later = restored(restored(batches, renamed, on_change="continue"), renamed)
    assert later.weights == {"z": 10 / 12, "b": 1 / 12, "c": 1 / 12}


def test_the_programs_own_weights_win_once_they_have_changed(sources, caplog):
    batches, edited = feed(jf.mix(sources), 12), jf.mix(sources, {"a": 1, "b": 1, "c": 2})
    batches.set_weights({"a": 1, "b": 0, "c": 0})
    take(batches, 1)
    with pytest.raises(jf.StateMismatchError, match='on_change="continue"'):
        restored(batches, edited)
    later = restored(batches, edited, on_change="continue")
    assert sources_at(later, 1) == {"a": 3, "b": 3, "c": 6} and sources_at(later, 0) == {"a": 12}
    assert "From step 1 on, the mix has the program's weights" in caplog.text
    assert restored(later, jf.mix(sources), on_change="continue").weights["a"] == 1 / 3


def test_weights_follow_a_schedule_and_the_position(sources, hundred):
    batches = feed(jf.mix(sources, {0: {"a": 1, "b": 1, "c": 0}, 13: {"a": 0, "b": 0, "c": 3}}), 12)
    for step, share in ((1, 0), (2, 1), (0, 0)):
        batches.seek(step)
        assert batches.weights["c"] == share and sum(batches.weights.values()) == 1
    assert feed(hundred, 4).weights is None


@pytest.mark.parametrize(
    ("weights", "words"),
    [({"a": 1, "b": 1}, "no weight for 'c'"), ({"a": 1, "b": 1, "c": jnp.nan}, "from 0 up")],
)
def test_bad_weights_change_nothing(sources, hundred, weights, words):
    batches = feed(jf.mix(sources), 12)
    state = batches.get_state()
    with pytest.raises(jf.InputError, match=words):
        batches.set_weights(weights)
    assert batches.get_state() == state
    with pytest.raises(jf.InputError, match="feed of a mix"):
        feed(hundred, 4).set_weights(weights)


def test_workers_follow_changes_without_a_restart(sources):
    data = jf.mix(sources).map(lambda row: row | {"pid": os.getpid()})
    with feed(data, 4, workers=1, shuffle=True) as batches:
        plain, pids = feed(data, 4, threads=0, shuffle=True), set()
        for step, batch in zip(range(12), batches, strict=False):
            assert_same(batch["id"], take(plain, 1)[0]["id"])
            pids |= set(batch["pid"])
            for each in (batches, plain):
                each.set_weights({"a": step, "b": 3, "c": 0.1})
                each.skip(step % 3)
    assert len(pids) == 1


FEEDS = {
    "epochs": lambda d: (d, {}),
    "dropped": lambda d: (d, {"remainder": "drop"}),
    "blocks": lambda d: (d, {"shuffle": "blocks", "repeat": True}),
    "mix": lambda d: (jf.mix({"a": d[:9], "b": d[9:]}, order="shuffled"), {}),
    "buckets": lambda d: (jf.buckets({"a": d[:40], "b": d[40:]}, {"a": 1, "b": 2}), {}),
}


@pytest.mark.parametrize("name", FEEDS)
def test_a_skip_gives_the_later_batches_at_the_same_step(hundred, name):
    data, options = FEEDS[name](hundred.random_map(lambda row, rng: row | {"x": rng.random()}))
    options = {"shuffle": True} | options
    plain, batches = feed(data, 6, **options), feed(data, 6, **options)
    found = take(batches, 3)
    batches.skip(2)
    batches.skip(jnp.int32(1))
    found += take(batches, 2)
    batches.skip(130)
    assert batches.step == 5
    found += on_hosts(data, 6, 3, 20, batches.get_state(), **options)[0]
    numbers = [0, 1, 2, 6, 7, *range(138, 158)]
    assert_same(found, [plain.batch_at(number) for number in numbers])
    assert_same([batches.batch_at(step) for step in range(25)], found)
    assert [batches.explain(step) for step in range(25)] == list(map(plain.explain, numbers))
    source = plain.explain(6)[0].source
    (record,) = plain.explain(6)[0].records
    places = plain.find(record, source, steps=158)
    expected = [(numbers.index(number), row) for number, row in places if number in numbers]
    assert batches.find(record, source, steps=25) == expected
    assert len(batches.batch_specs()) == len(plain.batch_specs())
    plain.seek(138)
    assert batches.epoch == plain.epoch
    assert batches.stats()["passes_per_source"] == plain.stats()["passes_per_source"]


def test_skipped_batches_stay_skipped_after_a_seek_back(hundred):
    batches = feed(hundred, 1)
    batches.seek(5)
    batches.skip(2)
    batches.seek(2)
    batches.skip(1)
    batches.seek(0)
    assert real(take(batches, 6)) == [0, 1, 3, 4, 7, 8]


def test_a_skip_past_the_end_of_an_epoch_ends_its_loop(hundred):
    batches, found = feed(hundred, 20), []
    for batch in batches:
        found.append(batch)
        batches.skip(5)
    assert len(found) == 1 and (batches.step, batches.epoch) == (1, 1)
    assert real(batches) == list(range(20, 100))


def test_a_schedule_of_sizes_keeps_to_the_optimizers_steps(hundred):
    batches = feed(hundred, {0: 2, 3: 4}, repeat=True)
    batches.seek(1)
    batches.skip(3)
    later = feed(hundred, {0: 2, 3: 4}, repeat=True)
    later.set_state(batches.get_state())
    for each in (batches, later):
        assert [b["id"].tolist() for b in take(each, 3)] == [[8, 9], [10, 11], [12, 13, 14, 15]]


def test_only_what_format_2_cannot_hold_is_written_in_format_3(sources):
    def version(data, change=lambda batches: None):
        batches = feed(data, 12)
        batches.seek(3)
        change(batches)
        return batches.get_state()["format_version"]

    even, exact = jf.mix(sources), dict.fromkeys((0, 9), dict.fromkeys("abc", 1))
    owing = jf.mix(sources, dict.fromkeys((0, 10), dict.fromkeys("abc", 1)))
    assert (
        version(even) == version(jf.mix(sources, exact)) == version(even, lambda b: b.skip(0)) == 1
    )
    assert version(owing) == version(jf.mix({"in": owing})) == 3
    assert version(even, lambda batches: batches.skip(1)) == 3
    assert version(even, lambda batches: batches.set_weights({"a": 1, "b": 2, "c": 3})) == 3


def test_a_change_after_a_seek_back_keeps_the_weights_of_that_step(sources):
    batches = feed(jf.mix({"a": sources["a"], "b": sources["b"]}), 12)
    batches.seek(10)
    batches.set_weights({"a": 1, "b": 0})
    batches.seek(5)
    renamed = jf.mix({"a": sources["a"], "z": sources["b"]})
    assert restored(batches, renamed, on_change="continue").weights == {"a": 0.5, "z": 0.5}


def test_an_interrupted_change_leaves_no_worker_with_other_weights(sources, monkeypatch):
    def interrupt(pool, change):
        raise KeyboardInterrupt

    monkeypatch.setattr("jaxfeed.workers.processes.ProcessPool.update", interrupt)
    with feed(jf.mix(sources), 12, workers=1) as batches:
        take(batches, 1)
        with pytest.raises(KeyboardInterrupt):
            batches.set_weights({"a": 1, "b": 0, "c": 0})
        expected = take(restored(batches, jf.mix(sources)), 3)
        assert_same(take(batches, 3), expected)
