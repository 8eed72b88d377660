import os

import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import Counting, assert_same, feed, joined, numbered, on_hosts, real, take


@pytest.mark.parametrize(("shards", "hosts", "workers"), [(14, 2, 14), (1, 4, 3)])
def test_few_shards_keep_every_worker_busy(store, shards, hosts, workers):
    data = store(numbered(560), shard_records=560 // shards)
    traced = data.map(lambda row: row | {"pid": os.getpid()})
    batches, _ = on_hosts(traced, 8, hosts, 70, shuffle=True, workers=workers)
    assert real(batches) == real(feed(data, 8, shuffle=True))
    assert sorted(real(batches)) == list(range(560))
    assert len(set(real(batches, "pid"))) == hosts * workers


@pytest.mark.parametrize("workers", [0, 4])
def test_a_restore_gives_the_rest_of_the_epoch_and_then_full_ones(hundred, workers):
    expected = take(feed(hundred, 4, shuffle=True), 100)
    with feed(hundred, 4, shuffle=True, workers=workers) as restored:
        for taken in (0, 21, 25):
            restored.seek(0)
            take(restored, taken)
            restored.set_state(restored.get_state())
            assert (restored.step, restored.epoch, len(restored)) == (taken, taken // 25, 25)
            epochs = [list(restored) for _ in range(3)]
            assert list(map(len, epochs)) == [25 - taken % 25, 25, 25]
            assert_same(sum(epochs, []), expected[taken : restored.step])


def test_the_position_moves_on_with_the_last_batch(hundred):
    batches = feed(hundred, 50)
    assert [(batches.step, batches.epoch) for _ in batches] == [(1, 0), (2, 1)]


def test_a_new_loop_ends_the_earlier_one_and_goes_on_from_there(hundred):
    batches = feed(hundred, 10)
    earlier = iter(batches)
    next(earlier)
    assert real(batches) == list(range(10, 100))
    assert list(earlier) == []


def test_repeat_runs_on_across_epoch_ends(hundred):
    batches = take(feed(hundred, 30, shuffle=True, repeat=True), 10)
    epochs = joined(batches)["id"].reshape(3, 100)
    assert "_mask" not in batches[0]
    assert (np.sort(epochs) == np.arange(100)).all() and len(np.unique(epochs, axis=0)) == 3


def test_seeds_and_epochs_are_unrelated(hundred):
    orders = [real(take(feed(hundred, 100, shuffle=True, seed=seed), 3)) for seed in range(3)]
    assert len(np.unique(np.reshape(orders, (9, 100)), axis=0)) == 9


def test_a_host_sees_every_class_early_and_other_records_in_the_next_epoch(store):
    host = feed(store(numbered(8000)), 64, shuffle=True, host=(0, 4))
    first, second = real(host), real(host)
    assert {record // 800 for record in first[:80]} == set(range(10))
    assert len(set(first) & set(second)) < 650


def test_an_evaluation_counts_each_record_once_in_equal_steps(store):
    data = store(numbered(1003))
    hosts = [list(feed(data, 64, host=(host, 4))) for host in range(4)]
    assert [len(batches) for batches in hosts] == [16] * 4
    assert {batch["id"].shape for batches in hosts for batch in batches} == {(16,)}
    rows = joined(sum(hosts, []))
    assert rows["id"][~rows["_mask"]].tolist() == [960] * 21
    assert sorted(rows["id"][rows["_mask"]]) == list(range(1003))


def test_fewer_records_than_a_batch(hundred):
    assert [len(list(feed(hundred[:3], 8, host=(host, 4)))) for host in range(4)] == [1] * 4
    with pytest.raises(jf.InputError, match="3 rows, fewer than one batch of 8"):
        feed(hundred[:3], 8, remainder="drop")
    with pytest.raises(jf.InputError, match="empty"):
        feed(hundred[:0], 8, repeat=True)


def test_batch_at_and_explain_move_nothing(hundred):
    batches = feed(hundred[20:50], 8, shuffle=True)
    last, origins = batches.batch_at(3), batches.explain(3)
    assert batches.step == 0
    assert_same(last, take(batches, 4)[3])
    assert [row.records for row in origins] == [[n] for n in real([last])] + [[], []]


def test_explain_reads_nothing():
    source = Counting(1000)
    assert len(feed(jf.from_source(source, "rows"), 8, shuffle=True).explain(10**9)) == 8
    assert source.read == []


def test_text_and_ragged_fields_come_as_lists_whatever_a_batch_holds(store):
    batch = feed(store([{"text": "a", "x": [1, 2]}] * 3 + [{"text": "b", "x": [3]}]), 2).batch_at(0)
    assert batch["text"] == ["a", "a"] and isinstance(batch["x"], list)


def test_batches_are_the_callers_to_change(hundred):
    batches = feed(hundred, 8)
    for _ in range(2):
        for step, batch in enumerate(batches):
            assert batch["id"][0] == 8 * step and batch["_mask"][0]
            batch["id"][:], batch["_mask"][:] = -1, False


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": (0, 3)}, "does not divide evenly among 3 hosts"),
        ({"host": (2, 2)}, "at most 1"),
        ({"shuffle": "yes"}, "blocks"),
        ({"remainder": "padd"}, "Did you mean 'pad'"),
        ({"workers": -1}, "workers must be at least 0"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_bad_options_are_named(hundred, options, words):
    with pytest.raises(jf.InputError, match=words):
        feed(hundred, 8, **options)


def test_a_dict_of_arrays_can_drop_its_remainder():
    arrays = {"id": np.arange(10)}
    assert real(feed(arrays, 4, remainder="drop")) == list(range(8))
    assert len(jf.Sampler(arrays, 4)) == 8
