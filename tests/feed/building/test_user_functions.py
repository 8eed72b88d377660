"""In one process, the user's functions run one at a time, and on the CPU."""

import array
import collections
import threading
import time

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.feed.runtime import cursor
from jaxfeed.support import machine
from tests import helpers
from tests.helpers import feed, real, take

KINDS = ["array", "view", "list", "dict", "deque", "array.array", "memoryview", "scratch"]


@pytest.fixture(scope="module")
def photos(store):
    rows = [{"id": n, "image": np.full((40, 40, 3), n, "u1")} for n in range(48)]
    return store(rows, schema={"image": jf.fields.Image()})


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr("jaxfeed.feed.building.builder.cores", lambda: 4)


@pytest.mark.parametrize("is_decoded", [False, True])
@pytest.mark.parametrize("kind", [*KINDS, "batch", "source", "two maps"])
def test_a_function_may_reuse_its_buffers(hundred, photos, four_cores, kind, is_decoded):
    grid, items, whole = np.zeros((4, 9)), [0], {}
    queue, plain = collections.deque([0]), array.array("i", [0])

    def refill(row):
        grid[:] = np.reshape(row["id"], (-1, 1))
        items[0] = whole["x"] = queue[0] = row["id"]
        plain[0] = int(grid[0, 0])
        time.sleep(2e-4)  # any work that releases the GIL
        values = [grid, grid[0], items, None, queue, plain, memoryview(plain), grid.mean()]
        return (
            whole
            if kind == "dict"
            else {"x": dict(zip(KINDS, values, strict=True)).get(kind, grid)}
        )

    class Refilling(list):
        def __getitem__(self, index):
            return refill({"id": index})

    rows = photos if is_decoded else hundred[:48]
    data = rows.map(refill, batched=kind == "batch")
    if kind == "two maps":
        data = jf.interleave({"a": rows[::2].map(refill), "b": rows[1::2].map(lambda r: refill(r))})
    if kind == "source":
        data = jf.from_source(Refilling(range(48)), "refilling")
    for batches in (feed(data, 4), feed(data, 4).to_map_dataset()):  # which has 16 threads
        found = [row for batch in batches for row in batch["x"]]
        assert [(np.min(x), np.max(x)) for x in found] == [(n, n) for n in range(48)]
    if kind != "batch":
        assert [np.max(row["x"]) for row in list(data[:4])] == [0, 1, 2, 3]


def test_two_feeds_and_a_filter_take_turns(hundred):
    running = []

    def checked(row):
        assert not running
        running.append(row)
        time.sleep(2e-4)
        return running.pop()

    one, other = (iter(feed(hundred.map(checked), 5)) for _ in range(2))
    assert real([next(one), next(other)]) == [*range(5)] * 2
    assert len(hundred.filter(checked)) == 100
    assert real(one) == real(other) == [*range(5, 100)]


def test_more_threads_say_that_the_maps_are_thread_safe(hundred):
    together = threading.Barrier(2)

    def meet(row):
        together.wait(60)
        return row

    with feed(hundred[:2].map(meet), 1, threads=2, repeat=True) as batches:
        assert real(take(batches, 1)) == [0]
        together.abort()


def test_decoding_goes_on_while_a_function_runs(photos, four_cores, monkeypatch):
    from jaxfeed.media import images

    decoders, decode = set(), images.decode
    monkeypatch.setattr(
        images, "decode", lambda f: decoders.add(threading.get_ident()) or decode(f)
    )
    data = photos.map(lambda row: helpers.wait_for(lambda: len(decoders) == 4) and row)
    with feed(data, 2) as batches:
        assert real(batches) == list(range(48)) and batches.stats()["threads"] == 4
    assert feed(photos.map(jf.image.resize(8)).map(dict), 2).stats()["threads"] == 4
    assert feed(photos.keep("id").map(dict), 2).stats()["threads"] == 1


def test_a_map_may_read_another_feed(hundred):
    inner = feed(hundred.map(dict), 1, repeat=True)
    take(inner, 1)

    def look_up(row):
        return {"id": inner.batch_at(99 - int(row["id"]))["id"][0], "next": take(inner, 1)[0]["id"]}

    assert real(take(feed(hundred.map(look_up), 4, timeout=60), 2)) == list(range(99, 91, -1))


def test_masked_entries_never_become_numbers(hundred):
    def masked(row):
        return {"x": np.ma.masked_equal([int(row["id"]), 7], 2)}

    declared = {"x": jf.fields.Array("int64", (2,))}
    objects = jf.from_source([masked({"id": n}) for n in range(4)], "masked")
    for data in (hundred.map(masked), hundred.map(masked, schema=declared), objects):
        assert feed(data, 2).batch_at(0)["x"].tolist() == [[0, 7], [1, 7]]
        with pytest.raises(jf.JaxfeedError, match="masked entries.*filled"):
            feed(data, 2).batch_at(1)


def test_jax_in_a_map_is_on_the_cpu_whatever_the_programs_default_is(tmp_path):
    source = """
        import jax, jax.numpy as jnp, jaxfeed as jf

        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_default_device", jax.devices()[1])  # as an accelerator would be
        jax.config.update("jax_transfer_guard", "disallow")
        data = jf.from_source([{}], "one").map(lambda row: {"on": jnp.asarray([1]).device.id})
        print(*(jf.Feed(data, 1, threads=n).batch_at(0)["on"][0] for n in (None, 0, 2)))
    """
    assert helpers.python(helpers.script(tmp_path, source)).stdout.split() == ["0"] * 3


def test_auto_starts_a_worker_for_each_core(hundred):
    with feed(hundred.map(dict), 10, workers="auto") as batches:
        assert real(batches) == list(range(100))
        assert (batches.stats()["workers"], batches.stats()["threads"]) == (machine.cores(), 1)
    with pytest.raises(jf.InputError, match='a number or "auto"'):
        feed(hundred, 10, workers="all")


@pytest.mark.parametrize(("options", "warnings"), [({}, 1), ({"threads": 2}, 0)])
def test_a_loop_that_waits_for_a_map_is_told_once(hundred, caplog, monkeypatch, options, warnings):
    monkeypatch.setattr(cursor, "_LEAST_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(cursor, "cores", lambda: 2)

    def slow(row):
        time.sleep(0.005)
        return row

    list(feed(hundred.map(slow), 4, **options))
    assert caplog.text.count("for map slow, and your functions run one at a time") == warnings
    assert caplog.text.count('workers="auto"') == warnings
