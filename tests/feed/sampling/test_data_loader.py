import json

import grain
import numpy as np
import pytest

import jaxfeed as jf
from tests import helpers
from tests.helpers import assert_same, documents, feed, real, take

JOB = """
    import itertools, sys
    import grain, jax
    import numpy as np
    import orbax.checkpoint as ocp
    from orbax.checkpoint import v1
    import jaxfeed as jf

    def noise(row, rng):
        return row | {"noise": rng.random()}

    def check(batches, feed, steps):
        for step in steps:
            np.testing.assert_equal(next(batches), feed.batch_at(step))

    if __name__ == "__main__":
        path, out, action = sys.argv[1:]
        stored = jf.load(path)
        whole = stored.pack(16, mode="whole", overlong="split")
        data = jf.mix({"a": stored.pack(16), "b": whole}, {"a": 3, "b": 1}).random_map(noise)
        feed = jf.Feed(data, 6, shuffle=True)
        loader = jf.Sampler(data, 6, shuffle=True, workers=2 * (action == "save")).data_loader()
        if action == "save":
            check(batches := iter(loader), feed, range(25))
            v1.save_checkpointables(f"{out}/new", {"feed": batches})
            with ocp.CheckpointManager(f"{out}/old") as manager:
                manager.save(1, args=ocp.args.Composite(feed=jf.checkpoint.Save(batches)))
                check(batches, feed, range(25, 30))
            batches.close()

            plain = stored.pad("tokens", 30)
            by_hand = grain.DataLoader(
                data_source=plain,
                sampler=jf.Sampler(plain, 8, shuffle=True, workers=2),
                shard_options=grain.sharding.ShardByJaxProcess(),
                operations=[grain.transforms.Batch(4)],
                worker_count=2,
            )
            expected = list(jf.Feed(plain, 8, shuffle=True, remainder="drop"))
            assert len(expected) == 7
            np.testing.assert_equal(list(by_hand), expected[:6])
        else:
            v1.load_checkpointables(f"{out}/new", {"feed": (batches := iter(loader))})
            check(batches, feed, range(25, 60))
            with ocp.CheckpointManager(f"{out}/old") as manager:
                manager.restore(1, args=ocp.args.Composite(feed=jf.checkpoint.Restore(batches)))
            check(batches, feed, range(25, 60))
        print("checked")
"""


class Double(grain.transforms.Map):
    def map(self, row):
        return row | {"id": row["id"] * 2}


class Noise(grain.transforms.RandomMap):
    def random_map(self, row, rng):
        return row | {"noise": rng.random()}


def test_saved_on_2_real_hosts_with_2_workers_each_it_goes_on_on_3(store, tmp_path):
    data, job = store(documents(np.arange(60) % 23 + 1)), helpers.script(tmp_path, JOB)
    assert helpers.hosts(2, job, f"{data}/..", tmp_path, "save").count("checked") == 2
    assert helpers.hosts(3, job, f"{data}/..", tmp_path, "restore").count("checked") == 3


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_it_gives_the_feeds_batches_with_operations_as_maps(hundred, shuffle):
    data = jf.interleave({"a": hundred, "b": hundred[:9]}).random_map(Noise())
    loader = jf.Sampler(data, 8, shuffle=shuffle, seed=3).data_loader([Double(), Noise()])
    mapped = data.map(Double()).random_map(Noise())
    expected = list(feed(mapped, 8, shuffle=shuffle, seed=3, remainder="drop"))
    assert isinstance(loader, grain.DataLoader) and len(expected) == 13
    assert_same([list(loader), list(loader)], [expected, expected])


def test_a_feeds_own_sampler_follows_its_history(hundred):
    sources = {"a": hundred[:30], "b": hundred[30:]}
    before = take(first := feed(jf.mix(sources), 4, shuffle=True), 3)
    later = feed(jf.mix(sources, {"a": 1, "b": 5}), 6, shuffle=True, on_change="continue")
    later.set_state(first.get_state())
    assert isinstance(later.sampler, jf.Sampler)
    assert_same(take(later.sampler.data_loader(), 9), before + take(later, 6))
    padding = feed(hundred, 8)
    assert_same(list(padding.sampler.data_loader()), list(padding)[:-1])


@pytest.mark.parametrize("remainder", ["pad", "drop"])
@pytest.mark.parametrize("taken", [0, 5, 12])
def test_its_state_restores_into_a_feed_with_either_remainder(hundred, remainder, taken):
    batches = iter(jf.Sampler(hundred, 8, shuffle=True).data_loader())
    for _ in range(taken):
        next(batches)
    restored, unbroken = (feed(hundred, 8, shuffle=True, remainder=remainder) for _ in range(2))
    restored.set_state(json.loads(json.dumps(batches.get_state())))
    assert_same(take(restored, 20), take(unbroken, taken + 20)[taken:])
    assert restored.get_state() == unbroken.get_state()


@pytest.mark.parametrize(("size", "remainder"), [(8, "pad"), (8, "drop"), (10, "pad")])
def test_a_feeds_state_gives_the_rest_of_its_epoch_and_an_ended_loader_nothing(
    hundred, size, remainder
):
    loader = jf.Sampler(hundred, size, shuffle=True).data_loader()
    for epochs, steps in ((0, 3), (1, 0), (2, 3)):
        saved, batches = feed(hundred, size, shuffle=True, remainder=remainder), iter(loader)
        saved.seek(epochs * len(saved) + steps)
        batches.set_state(saved.get_state())
        assert real(batches) == real(saved)[: 100 - 100 % size - steps * size]
        ended = iter(loader)
        ended.set_state(batches.get_state())
        assert list(ended) == []


def test_a_changed_mix_is_refused_unless_it_may_continue(hundred):
    sources = {"a": hundred[:30], "b": hundred[30:]}
    take(saved := feed(jf.mix(sources), 4), 3)
    changed = jf.mix(sources, {"a": 0, "b": 1})
    with pytest.raises(jf.StateMismatchError, match="on_change"):
        iter(jf.Sampler(changed, 4).data_loader()).set_state(saved.get_state())
    batches = iter(jf.Sampler(changed, 2, on_change="continue").data_loader())
    batches.set_state(saved.get_state())
    assert next(batches)["id"].tolist() == [36, 37]


def test_any_values_come_through_grains_workers_and_a_failure_loses_no_batch(store, tmp_path):
    def fail_once(row):
        if row["id"] == 5 and not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            raise ValueError("once")
        return row

    small = jf.fields.Array("bfloat16", (2,)).dtype
    row = {"text": "a", "maybe": None, "in": {"none": np.zeros(0), "small": np.ones(2, small)}}
    row |= {"time": np.datetime64("2020-01-01")}
    data = store([row | {"id": n, "ragged": np.ones(n)} for n in range(16)]).map(fail_once)
    batches = iter(jf.Sampler(data, 4, workers=2).data_loader())
    found = [next(batches)]
    with pytest.raises(jf.RecordError, match="record 5"):
        next(batches)
    assert_same(found + list(batches), list(feed(data, 4, remainder="drop")))


def test_mistakes_are_named(hundred):
    sampler = jf.Sampler(hundred, 8)
    with pytest.raises(jf.InputError, match="makes the batches itself"):
        sampler.data_loader([grain.transforms.Batch(8)])
    with pytest.raises(jf.InputError, match="no key 'data_source'"):
        sampler.data_loader(data_source=hundred)
