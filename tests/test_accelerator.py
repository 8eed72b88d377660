"""What could go wrong only on an accelerator. `make accelerator` runs these on JAX's default."""

import functools
import itertools
import os

import jax
import numpy as np
import psutil
import pytest

import jaxfeed as jf
from tests import helpers

WIDTH = 1 << 18  # a batch of 8 rows takes 8 MiB, so that its transfer takes a while


@pytest.fixture
def rows():
    return jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))


@pytest.fixture
def size():
    return np.lcm(8, jax.device_count()).item()


@jax.jit
def extremes(batch):
    return batch["x"].min(axis=1), batch["x"].max(axis=1)


def assert_numbered(found, size):
    for step, pair in enumerate(found):
        assert (
            np.array(pair).tolist()
            == [[n % 100 for n in range(step * size, (step + 1) * size)]] * 2
        )


def test_a_donated_batch_changes_no_other_and_not_the_data(rows, size):
    values = np.arange(100, dtype="f4")[:, None].repeat(4096, axis=1)

    @functools.partial(jax.jit, donate_argnums=0)
    def spoil(batch):
        return {"x": -1 - batch["x"]}, extremes(batch)

    with jf.Feed({"x": values}, size, repeat=True, sharding=rows) as feed:
        assert_numbered([spoil(batch)[1] for batch in itertools.islice(feed, 60)], size)
        assert_numbered([extremes(feed.batch_at(0))], size)
    assert (values == np.arange(100)[:, None]).all()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_buffer_that_is_used_again_does_not_reach_a_transfer(hundred, rows, size, workers):
    scratch = np.empty((size, WIDTH), "f4")

    def fill(batch):
        scratch[:] = batch["id"][:, None]
        return {"x": scratch}

    data = hundred.map(fill, batched=True)
    with jf.Feed(data, size, repeat=True, sharding=rows, workers=workers) as feed:
        assert_numbered(list(map(extremes, itertools.islice(feed, 30))), size)


def test_devices_hold_the_loops_batch_and_those_of_prefetch(hundred, rows, size):
    def in_use():
        if stats := jax.devices()[0].memory_stats():
            return stats["bytes_in_use"] * jax.device_count()
        whole = (x for x in jax.live_arrays() if x.shape == (size, WIDTH))
        return len({x.unsafe_buffer_pointer() for x in whole}) * size * WIDTH * 4

    data = hundred.map(lambda row: {"x": np.zeros(WIDTH, "f4")})
    before, held = in_use(), []
    with jf.Feed(data, size, repeat=True, sharding=rows, threads=8, prefetch=2) as feed:
        for batch in itertools.islice(feed, 30):
            jax.block_until_ready(extremes(batch))
            held.append((in_use() - before) / batch["x"].nbytes)
    assert 1 <= max(held) < 3.5


def test_maps_that_use_jax_leave_the_accelerator_alone(hundred, rows, size):
    def where(row):
        (device,) = (jax.numpy.asarray(row["id"]) + 1).devices()
        return {"platform": device.platform, "process": str(os.getpid())}

    for workers in (0, 1):
        with jf.Feed(hundred.map(where), size, workers=workers) as feed:
            batch = next(iter(feed))
            assert set(batch["platform"]) == {"cpu"}
            if workers:
                mapped = psutil.Process(int(batch["process"][0])).memory_maps()
                assert not [each.path for each in mapped if each.path.startswith("/dev/nvidia")]


def test_the_benchmark_of_waiting_runs():
    options = "--seconds=0.1", "--workers=0", "--tiny"
    command = "-m", "benchmarks.accelerator", *options
    printed = helpers.python(*command, cwd=helpers.ROOT).stdout
    assert all(f"| {work} |" in printed for work in ("Tokens", "JPEGs", "Video"))
    assert printed.count("%") == 6
