import sys
import time

import grain
import jax
import pytest

import jaxfeed as jf
from tests.helpers import assert_same, feed, real, take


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


@pytest.mark.parametrize("epochs", [1, 2])
def test_an_iterator_saved_in_a_later_epoch_goes_on_from_a_fresh_feed(hundred, epochs):
    def fresh():
        return iter(feed(hundred, 25, shuffle=True).to_iter_dataset(epochs))

    batches = feed(hundred, 25, shuffle=True)
    list(batches)
    expected, saved = take(batches, 4 * epochs), feed(hundred, 25, shuffle=True)
    saved.seek(4)
    iterator = iter(saved.to_iter_dataset(epochs))
    for taken in range(len(expected) + 1):
        (restored := fresh()).set_state(iterator.get_state())
        assert_same(list(restored), expected[taken:])
        next(iterator, None)
    saved.seek(4 * epochs + 1)  # a feed's own state says nothing of an end
    (restored := fresh()).set_state(saved.get_state())
    assert len(list(restored)) == 4 * epochs - 1


def test_a_map_dataset_has_this_hosts_batch_of_each_step(hundred):
    options = {"shuffle": True, "host": (1, 2)}
    data = hundred.random_map(lambda row, rng: row | {"noise": rng.random()})
    expected, steps = take(feed(data, 8, **options), 26), feed(data, 8, **options).to_map_dataset()
    assert isinstance(steps, grain.MapDataset) and len(steps) == 13
    assert_same([list(steps), list(steps.repeat(2))], [expected[:13], expected])
    assert_same([steps[-1], steps[2::5][1]], [expected[12], expected[7]])
    endless = feed(jf.mix({"a": data, "b": data}), 8, **options)
    assert len(endless.to_map_dataset()) == sys.maxsize
    assert_same(endless.to_map_dataset()[10**9], endless.batch_at(10**9))


def test_a_map_dataset_of_a_sharded_feed_runs_in_grains_workers(hundred):
    rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("data",)), jax.P("data"))
    steps = jf.Feed(hundred, 8, shuffle=True, sharding=rows).to_map_dataset()
    prefetched = steps.to_iter_dataset(grain.ReadOptions(1, 2)).mp_prefetch(
        grain.MultiprocessingOptions(num_workers=2)
    )
    assert_same(list(prefetched), list(feed(hundred, 8, shuffle=True)))


def test_grains_own_check_of_checkpoints_passes(hundred):
    data = jf.interleave({"a": hundred[:9], "b": hundred[90:]}).random_map(
        lambda row, rng: row | {"noise": rng.random()}
    )
    fresh, later = feed(data, 4, shuffle=True), feed(data, 4, shuffle=True)
    later.seek(7)
    for dataset in (
        fresh.to_iter_dataset(2),
        later.to_iter_dataset(),
        fresh.to_map_dataset().to_iter_dataset(),
        fresh.sampler.data_loader(),
        grain.MapDataset.source(data).to_iter_dataset(),
    ):
        grain.experimental.assert_equal_output_after_checkpoint(dataset)


def test_a_dataset_answers_batched_reads_in_one_read(hundred):
    sizes = []
    data = hundred.map(lambda batch: sizes.append(len(batch["id"])) or batch, batched=True)
    rows = grain.MapDataset.source(data)._getitems([5, 3, 103])
    assert ([row["id"] for row in rows], sizes) == ([5, 3, 3], [3])


def test_next_of_a_feed_says_to_call_iter(hundred):
    with pytest.raises(TypeError, match=r"iter\(feed\)"):
        next(feed(hundred, 4))


def test_an_iterator_keeps_its_end_when_its_feed_has_been_restored_too(hundred):
    iterator = iter(feed(hundred, 25).to_iter_dataset(2))
    for _ in range(5):
        next(iterator)
    (later := feed(hundred, 25)).set_state(iterator.get_state())
    (restored := iter(later.to_iter_dataset(2))).set_state(iterator.get_state())
    assert len(list(restored)) == 3


def test_grains_threads_read_a_python_source_one_at_a_time():
    class Seeking(list):
        def __getitem__(self, index):
            self.position = index
            time.sleep(0.0002)
            return {"id": self.position}

    batches = feed(jf.from_source(Seeking(range(96)), "seeking"), 4)
    assert real(batches.to_map_dataset()) == real(batches.sampler.data_loader()) == [*range(96)]
