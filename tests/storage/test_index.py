"""The index of many appends, and that of a store, which comes in pages."""

import concurrent.futures
import json
import pathlib
import tarfile

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.storage.index import words
from tests import helpers
from tests.helpers import assert_same, feed, flip
from tests.storage.test_partial_reads import spans_of
from tests.web_server import WebServer

pytestmark = pytest.mark.usefixtures("no_copies")

LENGTHS = {
    "random": np.random.default_rng(0).integers(0, 9, 30_000),
    "uneven": np.r_[np.zeros(5000, int), np.ones(9000, int), [50_000] * 3, np.zeros(700, int)],
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    for name, lengths in LENGTHS.items():
        jf.convert(helpers.documents(lengths), folder / name)
    return folder


def assert_finds(data, lengths):
    ends, extents = np.cumsum(lengths), data._node.extents("tokens")
    tokens = np.r_[0, np.random.default_rng(0).integers(ends[-1], size=60), ends[-1] - 1]
    tokens = np.append(tokens, ends[ends < ends[-1]][511::512])  # where pages meet
    found = extents.find(tokens)
    assert found.tolist() == ends.searchsorted(tokens, "right").tolist()
    assert_same(extents.bounds(found), [(ends - lengths)[found], ends[found]])


@pytest.mark.parametrize("name", LENGTHS)
def test_a_search_in_pages_finds_each_document(folders, tmp_path, monkeypatch, name):
    monkeypatch.setattr(words, "_PAGES_IN_MEMORY", 5)
    with WebServer(folders / name) as server:
        assert_finds(jf.load(server.url, cache_dir=tmp_path), LENGTHS[name])


def test_a_row_needs_a_few_pages_and_threads_fetch_each_once(folders, tmp_path):
    rows = jf.load(folders / "random").pack(64)
    with WebServer(folders / "random", delay=0.01) as server:
        remote = jf.load(server.url, cache_dir=tmp_path, cache_size=1).pack(64)
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert_same(list(pool.map(remote.__getitem__, [700] * 8)), [rows[700]] * 8)
    assert 4 * 4096 <= server.index_bytes <= 8 * 4096  # of 1.4 MB


def test_pages_are_cached_and_a_bad_copy_is_fetched_again(folders, tmp_path):
    def batch(where, **options):
        return feed(jf.load(where, **options).pack(64), 4, shuffle=True).batch_at(0)

    with WebServer(folders / "random") as server:
        expected = batch(folders / "random")
        assert_same(batch(server.url, cache_dir=tmp_path), expected)
        fetched = server.index_requests
        assert_same(batch(server.url, cache_dir=tmp_path), expected)
        assert server.index_requests == fetched
        for page in [page for page in tmp_path.rglob("*.bytes") if page.stat().st_size == 4096]:
            sound = page.read_bytes()
            page.write_bytes(bytes(byte ^ 1 for byte in sound))
            assert_same(batch(server.url, cache_dir=tmp_path), expected)
            page.write_bytes(sound)
        assert server.index_requests > fetched


def test_a_damaged_remote_index_never_gives_another_record(tmp_path):
    rows = helpers.documents([5, 3000, 7, 1, 2500])
    data = jf.convert(rows, tmp_path / "data")
    expected, (index,) = data.pack(2800)[1], pathlib.Path(str(data)).glob("*.index")
    refused = 0
    with WebServer(tmp_path / "data") as server:
        for offset in range(0, 330, 7):
            flip(index, offset)
            remote = jf.load(server.url, cache_dir=tmp_path / "cache", cache_size=1)
            try:
                assert_same(remote.pack(2800)[1], expected)
                assert_same(remote[offset % 5], rows[offset % 5])
            except jf.CorruptDataError:
                refused += 1
            flip(index, offset)
        index.write_bytes(index.read_bytes()[:40])
        with pytest.raises(jf.CorruptDataError, match=index.name):
            jf.load(server.url, cache_dir=tmp_path / "cache", cache_size=1)[3]
    assert refused > 20


def test_many_appends_read_as_one_and_the_manifest_grows_evenly(store, tmp_path):
    lengths = np.random.default_rng(0).integers(0, 9, (24, 5))
    lengths[0, 1:], lengths[23] = 1, 0  # a whole append without a token
    rows, sizes = helpers.documents(lengths.ravel()), []
    for first in range(0, len(rows), 5):
        data = jf.convert(
            rows[first : first + 5],
            tmp_path / "data",
            mode="append",
            schema={"tokens": jf.fields.Array("int32", (None,))},
        )
        sizes.append((tmp_path / "data/train/manifest.json").stat().st_size)
    assert max(np.diff(sizes)) < min(np.diff(sizes)) + 25 < 700
    with WebServer(tmp_path / "data") as server:
        for each in (data, jf.load(server.url)):
            assert_same(list(each), rows)
            assert_finds(each, lengths.ravel())
            assert_same(list(each.pack(50)), list(store(rows).pack(50)))
    assert_same(list(jf.load(tmp_path / "data", version=9)), rows[:45])


def test_format_1_is_read_in_pages_and_takes_an_append(tmp_path):
    with tarfile.open(helpers.ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    old = jf.load(tmp_path / "data")
    rows, packed = list(old), list(old.pack(16, targets=True, mask="mask"))
    with WebServer(tmp_path / "data") as server:
        assert_same(list(jf.load(server.url).pack(16, targets=True, mask="mask")), packed)
    new = jf.convert(old[::-1], tmp_path / "data", mode="append")
    assert json.loads((tmp_path / "data/train/manifest.json").read_text())["format_version"] == 2
    assert new.schema == old.schema
    assert new._node.manifest.segments[:-1] == old._node.manifest.segments
    assert_same(list(new), rows + rows[::-1])
    assert new.lengths("tokens").tolist() == [len(row["tokens"]) for row in rows + rows[::-1]]
    longest = int(old.lengths("tokens").argmax())
    found = spans_of(new, ["tokens"], [longest, len(new) - 1 - longest], [1, 1], [2, 2])
    assert found["tokens"].tolist() == rows[longest]["tokens"][1:3].tolist() * 2
    earlier = jf.load(tmp_path / "data", version=old.version)
    assert earlier.fingerprint == old.fingerprint
    assert_same(list(earlier.pack(16, targets=True, mask="mask")), packed)


def test_threads_fetch_a_foreign_shard_once_even_without_a_cache(store, tmp_path):
    (shard,) = helpers.shards_of(store(helpers.numbered(100)))
    with WebServer(shard.parent, delay=0.01) as server:
        records = jf.load(
            f"{server.url}/{shard.name}", cache_dir=tmp_path, cache_size=1
        )._node.records
        records.__del__()  # closes what `load` has opened
        before = server.bytes
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert len(list(pool.map(records.read, np.arange(8)[:, None]))) == 8
        assert server.bytes - before == shard.stat().st_size


@pytest.mark.parametrize("word", [0, 1, 2], ids=["offset", "size", "checksum"])
def test_a_damaged_entry_is_blamed_on_the_index(store, word):
    data = store([{"text": "abc" * n} for n in range(1, 9)])
    (index,) = pathlib.Path(str(data)).glob("*.index")
    flip(index, 8 * (4 * 3 + word))
    with pytest.raises(jf.CorruptDataError, match=f"The index .*{index.name} is damaged"):
        jf.load(f"{data}/..")[3]


def test_a_damaged_checksum_of_a_sector_is_blamed_on_the_index(store):
    data = store([{"x": np.arange(n), "y": np.arange(9)} for n in (40_000, 1)])
    (index,) = pathlib.Path(str(data)).glob("*.index")
    flip(index, index.stat().st_size // 2)
    with pytest.raises(jf.CorruptDataError, match=f"or the index .*{index.name} is damaged"):
        jf.load(f"{data}/..").windows({"x": range(40_000)})[0]
