import os
import shutil
import threading

import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, flip, real, shards_of, take
from tests.web_server import WebServer


def blobs(count, size=2000, seed=0):
    rng = np.random.default_rng(seed)
    return [{"id": number, "data": rng.bytes(size)} for number in range(count)]


@pytest.fixture
def server(tmp_path):
    with WebServer(tmp_path) as started:
        yield started


@pytest.fixture
def local(tmp_path):
    return jf.convert(blobs(300), tmp_path / "my data", shard_records=100)


@pytest.fixture
def url(server, local):
    return f"{server.url}/my%20data"


@pytest.mark.parametrize("cached", [False, True])
def test_passing_faults_leave_the_output_unchanged(server, local, url, tmp_path, cached):
    data = jf.load(url, cache_dir=tmp_path / "cache" if cached else None)
    server.faults += [503, 503, "cut", 429, 500, "flip"]
    assert_same(
        list(feed(data, 16, shuffle=True, on_error="skip")), list(feed(local, 16, shuffle=True))
    )
    assert not server.faults


@pytest.mark.parametrize("fault", [503, 403, "hang"])
def test_a_lasting_outage_is_an_error_and_is_never_skipped(server, url, monkeypatch, fault):
    monkeypatch.setenv("JAXFEED_RETRY_SECONDS", "0.5")
    batches = feed(jf.load(url), 16, on_error="skip", threads=0)
    take(batches, 2)
    server.faults += [fault] * 10_000
    with pytest.raises(jf.StorageError, match="array_record"):
        list(batches)
    server.faults.clear()
    assert real(batches) == list(range(32, 300))


def test_neighbours_share_a_request_and_a_cache_saves_them_all(server, url, tmp_path, no_copies):
    feed(jf.load(url), 100, threads=0).batch_at(0)
    assert server.requests == 1
    list(feed(jf.load(url, cache_dir=tmp_path / "cache"), 10, shuffle=True, threads=0))
    server.requests = 0
    with feed(jf.load(url, cache_dir=tmp_path / "cache"), 10, shuffle=True, workers=2) as batches:
        assert sorted(real(batches)) == list(range(300))
    assert server.requests == 0


def test_replaced_data_is_never_served_from_the_cache(url, tmp_path):
    options = {"cache_dir": tmp_path / "cache"}
    assert list(jf.load(url, **options)) == blobs(300)
    shutil.rmtree(tmp_path / "my data")
    jf.convert(blobs(300, seed=1), tmp_path / "my data", shard_records=100)
    assert list(jf.load(url, **options)) == blobs(300, seed=1)


def test_the_cache_keeps_its_limit_and_spares_other_files(url, tmp_path):
    cache = tmp_path / "cache"
    mine = [cache / "notes.txt", cache / "jaxfeed-cache/ab/notes.bytes"]
    for path in mine:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
        os.utime(path, (0, 0))
    with feed(
        jf.load(url, cache_dir=cache, cache_size="200KB"), 10, shuffle=True, workers=2
    ) as batches:
        assert sorted(real(batches)) == list(range(300))
    assert 0 < sum(path.stat().st_size for path in cache.rglob("*.bytes")) <= 200_004
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_a_bad_cached_copy_is_fetched_again_and_true_damage_is_skipped(local, url, tmp_path):
    list(jf.load(url, cache_dir=tmp_path / "cache"))
    for path in (tmp_path / "cache").rglob("*.bytes"):
        flip(path, 200)
    flip(shards_of(local)[0], 200)
    found = real(feed(jf.load(url, cache_dir=tmp_path / "cache"), 10, on_error="skip"))
    assert found == list(range(1, 300))


def test_compressed_and_foreign_shards(server, tmp_path, shared):
    jf.convert(blobs(50), tmp_path / "zstd", compression="zstd")
    assert list(jf.load(f"{server.url}/zstd")) == blobs(50)
    shutil.copytree(shared / "tfds/fashion_sample/1.0.0", tmp_path / "tfds")
    remote, local = jf.load(f"{server.url}/tfds", "test"), jf.load(tmp_path / "tfds", "test")
    assert_same(list(remote), list(local))
    assert remote.fingerprint == local.fingerprint


def test_a_missing_url_is_named(server):
    with pytest.raises(jf.InputError, match="no dataset at http"):
        jf.load(f"{server.url}/nothing")


@pytest.mark.parametrize("form", ["alone", "packed", "mixed"])
def test_under_blocks_each_host_fetches_little_more_than_its_share(
    server, tmp_path, no_copies, form
):
    def build(path, **options):
        data = jf.load(path, **options)
        rows = data if form == "alone" else data.pack(500)
        return jf.mix({"a": rows[:4096], "b": rows[4096:]}) if form == "mixed" else rows

    jf.convert(documents([500] * 8192), tmp_path / "data")
    options = {"batch_size": 16, "shuffle": "blocks", "host": (1, 4)}
    with feed(build(f"{server.url}/data", cache_dir=tmp_path / "cache"), **options) as batches:
        assert_same(take(batches, 430), take(feed(build(tmp_path / "data"), **options), 430))
    share = 8192 * 2050 / 4
    assert server.requests < 100 and server.bytes < (1.6 if form == "mixed" else 1.3) * share


def test_closing_a_feed_stops_fetching_ahead(server, tmp_path):
    jf.convert(blobs(40_000, 100), tmp_path / "data")
    server.delay = 0.02
    data = jf.load(f"{server.url}/data", cache_dir=tmp_path / "cache")
    with feed(data, 128, shuffle="blocks", threads=0) as batches:
        take(batches, 65)
    assert not any(thread.name == "jaxfeed-warm" for thread in threading.enumerate())
