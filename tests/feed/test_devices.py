import itertools
import pickle
import threading

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxfeed as jf
from jaxfeed.feed.runtime.devices import Devices
from tests import helpers
from tests.helpers import documents, feed, take

MESHES = """
    import sys
    import jax
    import numpy as np
    from jax.experimental import multihost_utils
    from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
    import jaxfeed as jf

    data = jf.load(sys.argv[1]).pack(12).map(lambda row: row | {"first": row["tokens"][0]})
    expected = list(jf.Feed(data, 12, shuffle=True, host=(0, 1)))
    devices, axes = np.array(jax.devices()), ("data", "model")
    grid = Mesh(devices.reshape(2, -1), axes)
    explicit = jax.make_mesh((len(devices),), ("data",))
    cases = [
        (NamedSharding(grid, P("data")), {4: [6] * 4, 3: [6, 12, 6]}),
        (NamedSharding(Mesh(devices.reshape(-1, 2).T, axes), P("data")), {4: [6] * 4, 3: [12] * 3}),
        (NamedSharding(Mesh(devices.reshape(1, -1), axes), P("data")), {4: [12] * 4, 3: [12] * 3}),
        (NamedSharding(grid, P("data", "model")), {4: [6] * 4, 3: [6, 12, 6]}),
        (NamedSharding(grid, P(("model", "data"))), {4: [3] * 4, 3: [4] * 3}),
        ({"tokens": NamedSharding(grid, P("data", "model"))}, {4: [6] * 4, 3: [6, 12, 6]}),
        (NamedSharding(explicit, P("data")), {4: [3] * 4, 3: [4] * 3}),
    ]
    for sharding, rows in cases:
        with jf.Feed(data, 12, shuffle=True, sharding=sharding) as feed:
            for step, (batch, wanted) in enumerate(zip(feed, expected, strict=True)):
                if step == 0:
                    read = feed.stats()["rows_per_source"][""]
                    assert read == rows[jax.process_count()][jax.process_index()], (sharding, read)
                for name, array in batch.items():
                    assert array.shape == wanted[name].shape
                    for shard in array.addressable_shards:
                        np.testing.assert_array_equal(shard.data, wanted[name][shard.index])
        gathered = multihost_utils.process_allgather(batch["tokens"], tiled=True)
        np.testing.assert_array_equal(gathered, wanted["tokens"])

    import grain

    stored = jf.load(sys.argv[1]).pad("tokens", 20)
    loader = grain.DataLoader(
        data_source=stored,
        sampler=jf.Sampler(stored, 12, shuffle=True),
        shard_options=grain.sharding.ShardByJaxProcess(),
        operations=[grain.transforms.Batch(12 // jax.process_count())],
    )
    feed = jf.Feed(stored, 12, shuffle=True, remainder="drop")
    for theirs, ours in zip(loader, feed, strict=True):
        np.testing.assert_array_equal(theirs["tokens"], ours["tokens"])
    print("checked")
"""


@pytest.fixture
def rows():
    return NamedSharding(Mesh(jax.devices(), ("data",)), P("data"))


@pytest.mark.parametrize(("hosts", "devices"), [(4, 1), (3, 2)])
def test_real_hosts_on_any_mesh_make_the_one_host_batch(store, tmp_path, hosts, devices):
    data = store(documents(np.arange(50) % 19 + 1))
    printed = helpers.hosts(hosts, helpers.script(tmp_path, MESHES), f"{data}/..", devices=devices)
    assert printed.count("checked") == hosts


@pytest.mark.parametrize("workers", [0, 1])
def test_kept_device_batches_hold_their_values(store, rows, workers):
    data = store([{"x": np.full(4096, n, np.float32)} for n in range(400)])
    with jf.Feed(data, 4, sharding=rows, workers=workers, repeat=True) as batches:
        kept = take(batches, 20)
        take(batches, 200)
    assert all(isinstance(batch["x"], jax.Array) and batch["x"].sharding == rows for batch in kept)
    assert (np.concatenate([batch["x"] for batch in kept]) == np.arange(80)[:, None]).all()


@pytest.mark.parametrize("options", [{}, {"prefetch": 0}, {"threads": 0}, {"workers": 1}])
def test_devices_hold_only_a_few_batches_of_a_job(hundred, rows, options):
    options = {"threads": 1, "prefetch": 2} | options
    before, most = len(jax.live_arrays()), 0
    with jf.Feed(hundred.keep("id"), 4, sharding=rows, repeat=True, **options) as batches:
        for step, batch in enumerate(itertools.islice(batches, 300)):
            assert np.asarray(batch["id"])[0] == 4 * step % 100
            most = max(most, len(jax.live_arrays()) - before)
    assert most <= 2 * options["prefetch"] + 3


def test_the_next_batch_is_placed_while_the_loop_works(hundred, rows, monkeypatch):
    placed, place = {}, Devices.place

    def noting(devices, batch, size):
        placed[int(batch["id"][0])] = threading.current_thread()
        return place(devices, batch, size)

    monkeypatch.setattr(Devices, "place", noting)
    with jf.Feed(hundred, 1, sharding=rows, threads=1) as batches:
        for step, _ in enumerate(itertools.islice(batches, 60)):
            helpers.wait_for(lambda step=step: step + 1 in placed)
            assert sum(other > step for other in list(placed)) <= 4
    assert threading.current_thread() not in placed.values()


def test_a_batch_that_cannot_be_placed_fails_at_its_own_step(store, rows):
    batches = jf.Feed(store([{"x": 2**31 * (n == 41)} for n in range(60)]), 1, sharding=rows)
    with pytest.raises(jf.InputError, match="'x' holds 2147483648"):
        list(batches)
    assert batches.step == 41


def test_wide_numbers_narrow_unless_they_would_wrap(store, rows):
    data = store([{"real": 0.5, "count": n} for n in (1, 2**31)])
    batches = jf.Feed(data, 1, sharding=rows)
    assert [batches.batch_at(0)[name].dtype for name in ("real", "count")] == ["f4", "i4"]
    with pytest.raises(jf.InputError, match="'count' holds 2147483648"):
        list(batches)
    assert batches.step == 1
    with jax.enable_x64():
        assert take(jf.Feed(data, 1, sharding=rows), 2)[1]["count"].tolist() == [2**31]


def test_what_cannot_go_onto_devices_is_refused(store, rows):
    data = store([row | {"text": "a"} for row in documents([1, 2])])
    for refused in (data.keep("text"), data.keep("tokens"), data.keep("tokens").map(dict)):
        for size in (1, 2):
            with pytest.raises(jf.InputError, match="keep.*pad|pad.*keep"):
                list(jf.Feed(refused, size, sharding=rows))
    with pytest.raises(jf.InputError, match="not both"):
        feed(data, 2, sharding=rows)


@pytest.mark.parametrize(
    "options", [{"threads": 32}, {"workers": 2}, {"threads": 8, "prefetch": 0}]
)
def test_devices_hold_no_more_batches_with_more_threads(hundred, rows, options):
    data = hundred.map(lambda row: {"wide": np.zeros(123, "f4")})
    with jf.Feed(data, 2, repeat=True, sharding=rows, timeout=60, **options) as batches:
        for _ in itertools.islice(batches, 5):
            tasks = batches._cursor._prefetcher._tasks
            helpers.wait_for(lambda tasks=tasks: all(task.is_done for task in tasks))
            held = [x for x in jax.live_arrays() if x.shape == (2, 123)]
            assert len({x.unsafe_buffer_pointer() for x in held}) <= options.get("prefetch", 2) + 1
            del held


def test_a_guard_against_transfers_lets_a_feed_work(hundred, rows):
    jax.config.update("jax_transfer_guard", "disallow")
    try:
        for threads in (0, 1):
            found = take(jf.Feed(hundred, 4, sharding=rows, threads=threads), 3)
            assert jax.device_get(found[2]["id"]).tolist() == [8, 9, 10, 11]
    finally:
        jax.config.update("jax_transfer_guard", "allow")


def test_a_sharded_feed_pickles(hundred):
    sharding = NamedSharding(jax.make_mesh((1,), ("data",)), P("data"))
    for given in (sharding, {"id": sharding}):
        batches = jf.Feed(hundred, 4, sharding=given)
        take(batches, 2)
        (batch,) = take(pickle.loads(pickle.dumps(batches)), 1)
        assert batch["id"].tolist() == [8, 9, 10, 11] and batch["id"].sharding == sharding
