import json
import shutil

import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import (
    Counting,
    assert_same,
    documents,
    feed,
    joined,
    numbered,
    on_hosts,
    real,
    take,
)


def test_a_restore_on_other_hosts_and_workers_equals_an_unbroken_run(store):
    data = store(numbered(500), shard_records=70)
    expected = take(feed(data, 12, shuffle=True), 90)
    before, state = on_hosts(data, 12, 4, 7, shuffle=True, workers=2)
    for hosts, workers in ((3, 1), (6, 0)):
        after, _ = on_hosts(data, 12, hosts, 83, state, shuffle=True, workers=workers)
        assert_same(before + after, expected)


def test_saving_right_after_a_restore_loses_nothing(hundred):
    found, state = [], None
    for steps in (5, 0, 1, 0, 30):
        batches, state = on_hosts(hundred, 8, 1, steps, json.loads(json.dumps(state)), shuffle=True)
        found += batches
    assert_same(found, take(feed(hundred, 8, shuffle=True), 36))
    assert len(state["stages"]) == 1


def test_a_state_is_a_snapshot(hundred):
    batches = feed(hundred, 8)
    state = batches.get_state()
    take(batches, 3)
    batches.get_state()["stages"].clear()
    assert state["step"] == 0 and len(batches.get_state()["stages"]) == 1


def test_moved_data_restores_and_changed_data_is_refused(tmp_path, store):
    state = feed(jf.convert(numbered(100), tmp_path / "old"), 4).get_state()
    shutil.move(tmp_path / "old", tmp_path / "new")
    feed(jf.load(tmp_path / "new"), 4).set_state(state)
    feed(store(numbered(100), shard_records=7, compression="zstd"), 4).set_state(state)
    with pytest.raises(jf.StateMismatchError, match="other content"):
        feed(store(numbered(100, 1)), 4).set_state(state)
    appended = jf.convert(numbered(1), tmp_path / "new", mode="append")
    with pytest.raises(jf.StateMismatchError, match="was 100 rows.*now 101 rows.*version=1"):
        feed(appended, 4).set_state(state)
    feed(jf.load(tmp_path / "new", version=1), 4).set_state(state)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 3}, "seed was 0 and is now 3"),
        ({"shuffle": True}, "shuffle was False and is now True"),
        ({"repeat": True}, "repeat was False and is now True"),
        ({"remainder": "drop"}, "remainder was 'pad' and is now 'drop'"),
    ],
)
def test_other_settings_are_refused_with_both_values(hundred, change, words):
    with pytest.raises(jf.StateMismatchError, match=words):
        feed(hundred, 4, **change).set_state(feed(hundred, 4).get_state())


def test_foreign_damaged_and_newer_states_are_refused(hundred):
    batches = feed(hundred, 4)
    state = batches.get_state()
    for wrong, words in [
        ({"next_index": 3}, "not the state of a jaxfeed feed"),
        (None, "not the state of a jaxfeed feed"),
        (state | {"step": 5}, "damaged or was edited"),
        (state | {"format_version": 99}, "Upgrade"),
    ]:
        with pytest.raises(jf.StateMismatchError, match=words):
            batches.set_state(wrong)


def test_a_late_restore_reads_no_more_than_the_prefetch_depth():
    source = Counting(1_000_000)
    batches = feed(jf.from_source(source, "rows"), 10, shuffle=True, prefetch=2)
    batches.seek(99_990)
    with feed(jf.from_source(source, "rows"), 10, shuffle=True, prefetch=2) as restored:
        restored.set_state(batches.get_state())
        take(restored, 1)
    assert 10 <= len(source.read) <= 30


def test_random_numbers_never_repeat_and_do_not_depend_on_topology(hundred):
    data = hundred.random_map(lambda row, rng: row | {"a": rng.random()})
    data = data.random_map(lambda row, rng: row | {"b": rng.random()})
    expected = take(feed(data, 20, shuffle=True), 15)
    assert len({*real(expected, "a"), *real(expected, "b")}) == 600
    before, state = on_hosts(data, 20, 2, 7, shuffle=True, workers=1)
    after, _ = on_hosts(data, 20, 5, 8, state, shuffle=True, threads=3)
    assert_same(before + after, expected)


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_packed_mix_restores_at_every_step_across_the_end_of_a_pass(store, shuffle):
    data = store(documents(np.random.default_rng(0).integers(1, 20, 30)))
    mixed = jf.mix({"a": data.pack(16), "b": data[::2].pack(16, mode="whole", overlong="split")})
    expected, state = take(feed(mixed, 6, shuffle=shuffle), 16), None
    for step in range(16):
        found, state = on_hosts(mixed, 6, 1 + step % 3, 1, state, shuffle=shuffle)
        assert_same(found[0], expected[step])


def test_another_batch_size_goes_on_from_the_same_row(hundred):
    before, state = on_hosts(hundred, 8, 1, 5, shuffle=True)
    restored = feed(hundred, 25, shuffle=True)
    restored.set_state(state)
    assert real(before) + real(restored) == real(feed(hundred, 100, shuffle=True))
    assert (restored.step, len(list(restored))) == (8, 4)
    assert_same(restored.batch_at(2), before[2])
    with pytest.raises(jf.StateMismatchError, match="batch_size was 8 and is now 4"):
        feed(hundred, 4, shuffle="blocks").set_state(feed(hundred, 8, shuffle="blocks").get_state())


def test_sources_leave_and_come_back_where_they_were(hundred):
    sources = {"a": hundred[:30], "b": hundred[30:60], "c": hundred[60:]}
    found, state = [], None
    for weights in ({"a": 1, "b": 1}, {"a": 1, "c": 3}, {"b": 3, "c": 1}):
        mixed = jf.mix({name: sources[name] for name in weights}, weights)
        if state:
            with pytest.raises(jf.StateMismatchError, match='on_change="continue"'):
                feed(mixed, 4).set_state(state)
        batches, state = on_hosts(mixed, 4, 2, 4, state, on_change="continue")
        found += batches
    assert sorted(joined(found)["id"]) == [*range(12), *range(30, 50), *range(60, 76)]
    assert (state["step"], len(state["stages"])) == (12, 3)
