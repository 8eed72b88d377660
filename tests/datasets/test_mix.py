import math
import os

import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import feed, joined, numbered, on_hosts, real, take


def source(count, first=0):
    return jf.from_source(numbered(count, first), f"from {first}")


@pytest.mark.parametrize(("hosts", "workers"), [(1, 0), (2, 1), (1, 4)])
def test_unequal_sources_all_come_once_evenly_mixed(store, hosts, workers):
    def mapped(field, first, count, shards):
        data = store([{field: first + n} for n in range(count)], shard_records=count // shards)
        return data.map(lambda row: {"id": row[field], "pid": os.getpid()})

    sources = {
        "a": mapped("x", 0, 1000, 2),
        "b": mapped("y", 1000, 150, 1),
        "c": mapped("z", 1150, 300, 3),
    }
    data = jf.interleave(sources)
    batches, state = on_hosts(data, 16, hosts, 91, shuffle=True, workers=workers)
    found = np.array(real(batches))
    assert sorted(found) == list(range(1450))
    assert len(set(real(batches, "pid"))) == max(1, hosts * workers)
    for first, count in ((0, 1000), (1000, 150), (1150, 300)):
        so_far = np.cumsum((found >= first) & (found < first + count))
        assert np.abs(so_far - np.arange(1, 1451) * count / 1450).max() <= math.log2(3) + 1
    after = feed(data, 16, shuffle=True)
    after.set_state(state)
    assert after.epoch == 1


def test_round_robin_drops_a_used_up_source():
    data = jf.interleave({"b": source(4), "a": source(2, 10), "none": source(0)}, "round_robin")
    assert [row["id"] for row in data] == [0, 10, 1, 11, 2, 3]


def test_a_zero_weight_is_never_drawn():
    data = jf.mix({"a": source(5), "b": source(5, 10), "c": source(0)}, {"a": 1, "b": 0, "c": 0})
    assert set(real(take(feed(data, 50), 10))) == set(range(5))


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"web": -1, "code": 2, "none": 0}, "from 0 up"),
        ({"web": math.nan, "code": 2, "none": 0}, "from 0 up"),
        ({"web": 0, "code": 0, "none": 0}, "All weights are zero"),
        ({"wbe": 1, "code": 1, "none": 0}, "Did you mean 'web'"),
        ({"web": 1, "none": 0}, "no weight for 'code'"),
        ({"web": 1, "code": 1, "none": 1}, "'none' is empty"),
        ({5: {"web": 1, "code": 1, "none": 0}}, "row 0"),
    ],
)
def test_bad_weights_are_refused(weights, words):
    with pytest.raises(jf.InputError, match=words):
        jf.mix({"web": source(5), "code": source(5), "none": source(0)}, weights)


def test_each_pass_over_a_small_source_is_whole_and_new():
    data = jf.mix({"small": source(10), "large": source(1000, 10)}, {"small": 1, "large": 1})
    found = np.array(real(take(feed(data, 20, shuffle=True), 10)))
    passes = found[found < 10].reshape(10, 10)
    assert (np.sort(passes) == np.arange(10)).all() and len(np.unique(passes, axis=0)) == 10


def test_one_dataset_under_two_names_comes_in_unrelated_orders():
    mixed = feed(jf.mix({"a": source(500), "b": source(500)}), 1000, shuffle=True)
    found, names = mixed.batch_at(0)["id"], np.array([row.source for row in mixed.explain(0)])
    assert abs(np.corrcoef(found[names == "a"], found[names == "b"])[0, 1]) < 0.15


def test_schedules_count_the_rows_of_their_own_mix():
    inner = jf.mix(
        {"x": source(50), "y": source(50, 100)}, {0: {"x": 1, "y": 0}, 10: {"x": 0, "y": 1}}
    )
    mixed = feed(jf.mix({"in": inner, "z": source(50, 200)}), 20)
    found = joined(take(mixed, 2))["id"]
    assert found[found < 200].tolist() == [*range(10), *range(100, 110)]
    assert mixed.stats()["rows_per_source"] == {"in/x": 10, "in/y": 10, "z": 20}


def test_a_mix_is_endless(hundred):
    data = jf.mix({"a": hundred})
    for use in (len, list, lambda d: d[0], lambda d: d.filter(bool), lambda d: jf.concat([d])):
        with pytest.raises(TypeError, match="endless"):
            use(data)
    with pytest.raises(TypeError):
        len(feed(data, 4))
    assert feed(data, 4) and feed(data, 4).epoch is None


def test_sources_must_end_in_the_same_fields(store, hundred):
    with pytest.raises(jf.InputError, match="'id'.*'other'"):
        feed(jf.mix({"a": hundred, "b": store([{"other": 1}])}), 4)


def test_a_mix_has_one_dtype_whichever_sources_a_batch_holds(store):
    sources = {"a": store([{"x": np.int32(-1)}]), "b": store([{"x": np.uint8(200)}])}
    for size in (1, 4):
        found = take(feed(jf.mix(sources), size), 4)
        assert {batch["x"].dtype.name for batch in found} == {"int32"}
        assert set(real(found, "x")) == {-1, 200}
