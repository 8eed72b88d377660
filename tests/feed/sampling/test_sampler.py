"""A sampler in a `DataLoader` that is wired by hand."""

import grain
import pytest

import jaxfeed as jf
from tests.helpers import documents, feed, real, take


def test_a_plain_data_loader_gets_the_feeds_order(hundred):
    sampler = jf.Sampler(hundred, 8, shuffle=True, seed=3)
    loader = grain.DataLoader(data_source=hundred, sampler=sampler)
    assert [row["id"] for row in loader] == real(feed(hundred, 8, shuffle=True, seed=3))[:96]
    endless = jf.Sampler(hundred, 8, shuffle=True, repeat=True)
    expected = real(take(feed(hundred, 8, shuffle=True, repeat=True), 30))
    assert [endless[index].record_key for index in range(240)] == expected


def test_each_of_grains_workers_gets_whole_batches_in_whole_rounds(hundred):
    sampler = jf.Sampler(hundred, 8, shuffle=True, workers=5)
    assert len(sampler) == 80 and repr(sampler).endswith("repeat=False, workers=5)")
    assert repr(jf.Sampler(hundred, 8, workers=1)) == repr(jf.Sampler(hundred, 8))
    batches = list(feed(hundred, 8, shuffle=True))
    for worker in range(5):
        keys = [sampler[index].record_key for index in range(worker, 80, 5)]
        assert keys == real(batches[worker:10:5])


def test_it_names_data_loader_where_keys_cannot_give_the_feeds_rows(hundred, store):
    whole = store(documents([3] * 20)).pack(4, mode="whole")
    for data in (jf.mix({"a": hundred}), jf.interleave({"a": hundred}).map(dict), whole):
        with pytest.raises(jf.InputError, match="data_loader"):
            next(iter(grain.DataLoader(data_source=data, sampler=jf.Sampler(data, 8))))
    noisy = hundred.random_map(lambda row, rng: row)
    with pytest.raises(jf.InputError, match="same numbers in every epoch.*data_loader"):
        next(iter(grain.DataLoader(data_source=noisy, sampler=jf.Sampler(noisy, 10))))


def test_excluded_rows_are_refused_from_the_first_row_on(hundred):
    with pytest.raises(jf.InputError, match="excluded rows"):
        jf.Sampler(hundred.exclude([50]), 4)[0]
