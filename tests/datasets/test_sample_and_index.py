import numpy as np
import pytest

import jaxfeed as jf
from tests import helpers


@pytest.mark.parametrize("rows", [None, 7, 1000])
def test_each_pass_gives_a_row_the_floor_or_the_ceiling_of_its_share(hundred, rows):
    weights = np.random.default_rng(0).exponential(size=100) * (np.arange(100) % 7 > 0)
    data, expected = hundred.sample(weights, rows), weights / weights.sum() * (rows or 100)
    feed = jf.Feed(data, len(data), shuffle=True)
    counts = np.array([np.bincount(b["id"], minlength=100) for b in helpers.take(feed, 200)])
    assert ((counts == np.floor(expected)) | (counts == np.ceil(expected))).all()
    assert np.abs(counts.mean(axis=0) - expected).max() < 0.15
    assert len({tuple(each) for each in counts}) > 100


def test_a_sample_is_explained_found_and_the_same_on_any_hosts(hundred):
    data = hundred.sample("id", 60).random_map(lambda row, rng: row | {"noise": rng.random()})
    batches, _ = helpers.on_hosts(data, 12, 1, 12, shuffle=True)
    _, state = helpers.on_hosts(data, 12, 2, 7, shuffle=True)
    helpers.assert_same(helpers.on_hosts(data, 12, 3, 5, state, shuffle=True)[0], batches[7:])
    assert len(set(helpers.real(batches, "noise"))) == 144
    feed, ids = jf.Feed(data, 12, shuffle=True), np.stack([batch["id"] for batch in batches])
    assert [row.records for row in feed.explain(8)] == ids[8, :, None].tolist()
    assert feed.find(97, steps=12) == list(map(tuple, np.argwhere(ids == 97).tolist()))


def test_copies_in_one_pass_get_their_own_draws(hundred):
    noisy = hundred[:2].random_map(lambda row, rng: {"noise": rng.random()})
    assert len(set(noisy.sample([1, 3], 20).column("noise"))) == 20


def test_a_split_after_a_sample_cannot_leak(hundred):
    with pytest.raises(jf.InputError, match="[Ss]plit"):
        hundred.sample("id").split({"train": 0.5, "test": 0.5})


@pytest.mark.parametrize("weights", [[1, 2], [1, -1, 1], [0, 0, 0], [1, np.nan, 1], list("abc")])
def test_bad_weights_are_refused(hundred, weights):
    with pytest.raises(jf.InputError, match="[Ww]eights"):
        hundred[:3].sample(weights)


def test_the_index_is_that_in_the_dataset_whatever_follows(hundred):
    turns = jf.interleave({"a": hundred[:30], "b": hundred[50:]})
    for data in (hundred[::-3], turns, turns.map(dict)):
        feed = jf.Feed(data.with_index("at").repeat(2), 8, shuffle=True)
        batches = list(feed)
        at = helpers.real(batches, "at")
        assert sorted(at) == sorted([*range(len(data))] * 2)
        assert data.column("id")[at].tolist() == helpers.real(batches)
    with pytest.raises(jf.InputError, match="another name"):
        hundred.with_index("id")


def test_rows_that_change_in_each_pass_get_no_index(hundred):
    with pytest.raises(jf.InputError, match="with_index before"):
        hundred.sample(np.arange(100)).with_index()
