import json

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.helpers import assert_same, documents, feed, joined, on_hosts, real, take


@pytest.fixture(scope="module")
def texts(store):
    return store(documents([5, 3, 9, 4, 6, 2]))


def test_repeat_gives_whole_shuffled_rounds_and_then_the_same_part_for_every_seed(hundred):
    data, parts = hundred.repeat(2.5).random_map(lambda row, rng: row | {"x": rng.random()}), []
    assert len(data) == 250
    for seed in (0, 1):
        rows = joined(list(feed(data, 10, shuffle=True, seed=seed)))
        first, second, part = np.split(rows["id"], [100, 200])
        assert sorted(first) == sorted(second) == list(range(100)) and (first != second).any()
        assert len(set(part)) == 50 and len(set(rows["x"])) == 250
        parts.append(set(part))
    assert parts[0] == parts[1] != set(range(50))


@pytest.mark.parametrize("times", [-1, float("inf"), float("nan"), True, None])
def test_repeat_takes_a_finite_number(hundred, times):
    with pytest.raises(jf.InputError, match="repeat=True"):
        hundred.repeat(times)


def test_an_excluded_row_becomes_filler_and_nothing_else_moves(hundred):
    subset, options = hundred[10:50], {"shuffle": True, "repeat": True}
    bad = [*take(feed(subset, 4, **options), 1)[0]["id"], 17]
    before, state = on_hosts(subset, 4, 1, 10, **options)
    after, later_state = on_hosts(subset.exclude(bad), 4, 2, 10, **options)
    before, after = joined(before), joined(after)
    assert state == later_state and not np.isin(after["id"], bad).any()
    assert_same(after["_mask"], ~np.isin(before["id"], bad))
    assert_same(after["id"][after["_mask"]], before["id"][after["_mask"]])


def test_indexing_an_excluded_row_raises_and_iterating_passes_over_it(hundred, store):
    data = hundred[10:14].exclude([11]).exclude({13})
    assert len(data) == 4 and [row["id"] for row in data] == [10, 12]
    with pytest.raises(jf.InputError, match="Row 1 .* excluded"):
        data[1]
    assert real(feed(store(data), 2)) == [10, 12]
    with pytest.raises(jf.InputError, match="Every row"):
        take(feed(data.exclude([10, 12]), 2), 1)


def test_exclude_needs_records_of_one_dataset(hundred, texts):
    with pytest.raises(jf.InputError, match="has several"):
        jf.concat([hundred, texts]).exclude([0])
    with pytest.raises(jf.InputError, match="the records 0 to 99"):
        hundred.exclude([100])


@pytest.mark.parametrize("mode", ["concat", "whole", "single"])
def test_under_a_pack_excluded_tokens_become_padding(texts, mode):
    options = {"mode": mode, "targets": True, "pad_id": 99}
    before = joined(take(feed(texts.pack(10, **options), 2, repeat=True), 3))
    for data in (texts.exclude([2]).pack(10, **options), texts.pack(10, **options).exclude([2])):
        after, gone = (
            joined(take(feed(data, 2, repeat=True), 3)),
            np.isin(before["tokens"], range(9, 18)),
        )
        assert "_mask" not in after
        assert_same(after["tokens"], np.where(gone, 99, before["tokens"]))
        assert_same(after["loss_mask"], before["loss_mask"] & ~gone)
        assert not after["segment_ids"][gone].any()
        assert not np.isin(after["targets"], range(9, 18)).any()


def test_bos_starts_each_document_and_predicts_its_first_token(texts):
    row = texts.pack(12, targets=True, bos_id=50)[0]
    assert row["tokens"].tolist() == [50, 1, 2, 3, 4, 5, 50, 6, 7, 8, 50, 9]
    assert row["positions"].tolist() == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3, 0, 1]
    assert row["targets"][row["loss_mask"]].tolist() == list(range(1, 11))


VIEWS = {
    "stored": lambda data: data,
    "subset": lambda data: data.select([4, 2, 2, 0]),
    "pack": lambda data: data.pack(4, unit=8),
    "whole pack": lambda data: data.pack(10, mode="whole"),
    "repeat": lambda data: data.repeat(1.5),
}


@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
@pytest.mark.parametrize("view", VIEWS)
def test_find_is_the_inverse_of_explain(texts, view, shuffle):
    data = VIEWS[view](texts)
    nested = jf.mix({"a": data, "b": jf.mix({"c": data}, order="shuffled")}, {"a": 2, "b": 1})
    for batches, source in (
        (feed(data, 3, shuffle=shuffle), ""),
        (feed(nested, 3, shuffle=shuffle), "b/c"),
    ):
        assert batches.find(2, source, steps=30) == [
            (step, row)
            for step in range(30)
            for row, origin in enumerate(batches.explain(step))
            if origin.source == source and 2 in origin.records
        ]


def test_find_does_not_walk_through_the_steps():
    data = jf.from_source(range(10**12), "large")
    batches = feed(jf.mix({"a": data, "b": data}), 1000, shuffle=True)
    found = batches.find(123, "b", steps=6 * 10**9)
    assert [batches.explain(step)[row].records for step, row in found] == [[123]] * 3


def test_find_needs_the_dataset_where_a_source_has_several(hundred, texts):
    batches = feed(jf.concat([hundred, texts]), 10)
    with pytest.raises(jf.InputError, match="dataset="):
        batches.find(2, steps=11)
    assert batches.find(2, steps=11, dataset=texts) == [(10, 2)]


def test_a_config_repeats_and_excludes_and_the_command_finds_a_record(hundred, tmp_path, capsys):
    source = {"path": f"{hundred}/..", "steps": [{"exclude": [3]}, {"repeat": 2}]}
    config = {"data": {"mix": {"a": source}, "order": "shuffled"}, "batch_size": 10}
    (path := tmp_path / "feed.yaml").write_text(json.dumps(config))
    expected = feed(jf.mix({"a": hundred.exclude([3]).repeat(2)}, order="shuffled"), 10)
    assert jf.Feed.from_config(path).get_state() == expected.get_state()
    assert_same(take(jf.Feed.from_config(path), 2), take(expected, 2))
    assert main(["explain", str(path), "--record", "42", "--source", "a", "--steps", "20"]) == 0
    assert capsys.readouterr().out.split()[-4:] == ["4", "2", "14", "2"]


@pytest.mark.parametrize("packing", [{"length": 32, "mode": "whole"}, {"length": 8, "unit": 5}])
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_a_part_of_a_pack_that_regroups_always_has_the_same_tokens(store, packing, shuffle):
    texts = store([{"tokens": 100 * n + np.arange(1, 4 + n * 7 % 23)} for n in range(100)])
    packed = texts.pack(**packing)

    def tokens(batches):
        return sorted(t for b in batches for t in b["tokens"][b["_mask"]].ravel().tolist() if t)

    half, whole = tokens(feed(packed.repeat(0.5), 4)), tokens(feed(packed, 4))
    assert 0.4 < len(half) / len(whole) < 0.6
    for seed in (0, 1):
        for times, expected in (0.5, half), (1.5, sorted(whole + half)):
            epochs = feed(packed.repeat(times), 4, shuffle=shuffle, seed=seed)
            assert tokens(epochs) == tokens(epochs) == expected
