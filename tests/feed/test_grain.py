import grain
import pytest

import jaxfeed as jf
from tests.helpers import feed, real, take


def test_the_iterator_is_grains_and_moves_the_feeds_position(hundred):
    batches = feed(hundred, 10)
    iterator = iter(batches)
    assert isinstance(iterator, grain.DatasetIterator)
    next(iterator)
    state = iterator.get_state()
    assert state == batches.get_state() and len(list(iterator)) == 9
    iterator.set_state(state)
    assert real(iterator) == list(range(10, 100))


def test_iterators_of_an_iter_dataset_own_their_positions(hundred):
    batches = feed(hundred, 25, shuffle=True)
    dataset = batches.to_iter_dataset(epochs=2).map(lambda batch: {"id": batch["id"] + 1})
    first, second = iter(dataset), iter(dataset)
    next(first)
    second.set_state(first.get_state())
    assert batches.step == 0
    assert real(first) == real(second) == [n + 1 for n in real(take(batches, 8)[1:])]


def test_a_plain_data_loader_gets_the_feeds_order(hundred):
    sampler = jf.Sampler(hundred, 8, shuffle=True, seed=3)
    loader = grain.DataLoader(data_source=hundred, sampler=sampler)
    assert [row["id"] for row in loader] == real(feed(hundred, 8, shuffle=True, seed=3))[:96]
    endless = jf.Sampler(hundred, 8, shuffle=True, repeat=True)
    expected = real(take(feed(hundred, 8, shuffle=True, repeat=True), 30))
    assert [endless[index].record_key for index in range(240)] == expected
    with pytest.raises(jf.InputError, match="Use a Feed"):
        jf.Sampler(jf.mix({"a": hundred}), 8)[0]
