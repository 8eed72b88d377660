import os
import pathlib
import pickle
import shutil
import weakref

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordReader
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.files.local import mapping
from jaxfeed.storage.format import encoded
from jaxfeed.storage.records import RecordReader, split
from tests import helpers
from tests.helpers import assert_same, feed, flip, shards_of

SIZES = st.one_of(
    st.integers(0, 200),
    st.integers(16_370, 16_390),  # where the size's varint grows
    st.integers(65_380, 65_560),  # where a block header falls into the framing
    st.sampled_from([131_000, 2**21 - 5, 2**21 - 4, 3_000_000]),
)


@settings(max_examples=40)
@given(st.lists(SIZES, min_size=1, max_size=12), st.integers(1, 12))
@example([0] * 2000, 2000)
@example(list(range(65_400, 65_440)), 1)
def test_direct_reads_equal_the_librarys(store, sizes, per_shard):
    rng = np.random.default_rng(0)
    rows = [{"data": rng.bytes(size)} for size in sizes]
    data = store(rows, shard_records=per_shard)
    expected = [r for shard in shards_of(data) for r in ArrayRecordReader(str(shard)).read_all()]
    order = rng.integers(len(rows), size=2 * len(rows))
    for mapped in (True, False):
        reader = RecordReader(str(data), data._node.manifest, data._node.reader.cache, mapped)
        assert list(map(bytes, split(*reader.read(order)))) == [expected[i] for i in order]
    assert list(data) == rows


@pytest.fixture
def blobs(tmp_path):
    rows = [{"id": n, "data": bytes([n]) * 3000} for n in range(50)]
    return rows, jf.convert(rows, tmp_path / "data", shard_records=10)


def test_damaged_shards_never_give_wrong_bytes(blobs, tmp_path):
    rows, data = blobs
    cut, flipped, swapped, other, _ = shards_of(data)
    os.truncate(cut, 10_000)
    flip(flipped, 5000)
    shutil.copy(other, swapped)
    failed = []
    for number, row in enumerate(rows):
        try:
            assert data[number] == row
        except jf.CorruptDataError as error:
            assert f"Record {number} " in str(error) and shards_of(data)[number // 10].name in str(
                error
            )
            failed.append(number)
    assert failed == [*range(3, 10), 11, *range(20, 30)]

    done = helpers.python("-m", "jaxfeed", "verify", tmp_path / "data", check=False)
    assert done.returncode == 1
    assert [shard.name in done.stdout for shard in shards_of(data)] == [True] * 3 + [False] * 2


def test_a_shard_that_is_cut_while_it_is_mapped_does_not_kill_the_process(blobs):
    rows, data = blobs
    assert list(data) == rows
    os.truncate(shards_of(data)[0], 0)
    with pytest.raises(jf.CorruptDataError, match="has 0 bytes"):
        data[3]


def test_many_records_of_one_size_take_the_quick_path_safely(tmp_path):
    values = np.random.default_rng(0).integers(256, size=(3000, 785), dtype="u1")
    data = jf.convert([{"x": row} for row in values], tmp_path, shard_records=1000)
    batches = feed(data, 500, shuffle=True)
    order = [origin.records[0] for origin in batches.explain(0)]
    assert_same(batches.batch_at(0)["x"], values[order])
    os.truncate(shards_of(data)[1], 4096)
    with pytest.raises(jf.CorruptDataError, match="4,096 bytes"):
        batches.batch_at(0)


def test_a_missing_shard_is_never_skipped(blobs):
    shards_of(blobs[1])[1].unlink()
    with pytest.raises(jf.StorageError, match="array_record"):
        list(feed(blobs[1], 10, on_error="skip"))


def test_a_damaged_index_never_gives_another_record(tmp_path):
    rows = helpers.documents([5, 3000, 7, 1, 2500])
    data = jf.convert(rows, tmp_path)
    expected, (index,) = list(data.pack(700)), pathlib.Path(str(data)).glob("*.index")
    refused = 0
    for offset in range(index.stat().st_size):
        flip(index, offset)
        try:
            assert_same(list(jf.load(tmp_path)), rows)
            assert_same(list(jf.load(tmp_path).pack(700)), expected)
        except jf.CorruptDataError:
            refused += 1
        flip(index, offset)
    assert refused > index.stat().st_size // 2


def test_a_packed_row_reads_only_its_part_of_a_long_document(tmp_path):
    data = jf.convert(helpers.documents([1_000_000]), tmp_path)
    flip(shards_of(data)[0], 2_000_000)
    rows = data.pack(1000)
    assert rows[10]["tokens"][0] == 10_001 and rows[990]["tokens"][0] == 990_001
    with pytest.raises(jf.CorruptDataError):
        rows[499]


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([0, 1, 30, 200, 855, 861, 862, 16_400]), min_size=1, max_size=60),
    st.integers(1, 60),
    st.integers(0, 1000),
)
@example([200] * 400, 150, 0)
def test_parts_of_records_in_any_order_equal_slices_of_them(store, lengths, per_shard, seed):
    rows, rng = helpers.documents(lengths), np.random.default_rng(seed)
    folder = f"{store(rows, shard_records=per_shard)}/.."
    data = jf.convert(rows, folder, mode="append")
    runs = [np.arange(*sorted(rng.integers(len(data) + 1, size=2))) for _ in range(6)]
    order = np.concatenate([*runs, rng.integers(len(data), size=20).repeat(2)])
    reader = data._node.reader.open()
    joined, sizes = reader.read(order)
    low, high = np.sort(rng.integers(sizes + 1, size=(2, len(order))), axis=0)
    parts = [part[a:b] for part, a, b in zip(split(joined, sizes), low, high, strict=True)]
    assert reader.read_parts(order, low, high - low).tobytes() == b"".join(parts)


def test_a_run_of_short_documents_is_checked_by_sector(store, monkeypatch):
    rows, hashed = store(helpers.documents([10] * 5000)).pack(2000), []
    digest = encoded.xxh3_64_digest
    monkeypatch.setattr(encoded, "xxh3_64_digest", lambda part: hashed.append(1) or digest(part))
    assert rows[7]["tokens"].tolist() == list(range(14_001, 16_001))
    assert 5 <= len(hashed) <= 7  # for 200 documents


@pytest.mark.parametrize("hosts", [1, 5])
def test_damage_costs_only_the_row_with_that_document_and_not_its_sector(tmp_path, hosts):
    data = jf.convert(helpers.documents([10] * 200), tmp_path)
    (shard,) = shards_of(data)
    flip(shard, shard.read_bytes().index(np.int32([1005, 1006]).tobytes()))
    (batch,), _ = helpers.on_hosts(data.pack(40), 50, hosts, 1, on_error="skip")
    assert np.flatnonzero(~batch["_mask"]).tolist() == [25]
    assert (
        helpers.real([batch], "tokens") == np.delete(np.r_[1:2001].reshape(50, 40), 25, 0).tolist()
    )


def test_a_dataset_pickles_without_its_open_files(blobs):
    rows, data = blobs
    assert data[0] == rows[0]
    assert list(pickle.loads(pickle.dumps(data))) == rows


def test_two_thousand_shards_under_a_limit_of_256_descriptors(tmp_path):
    source = """
        import os, resource, sys
        import numpy as np
        import jaxfeed as jf
        from jaxfeed.files.local.mapping import Mapping

        os.fsync = lambda descriptor: None
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        jf.convert(({"id": n} for n in range(4000)), sys.argv[1], shard_records=2)
        for _ in ("mapped", "plain reads, as on a network mount"):
            feed = jf.Feed(jf.load(sys.argv[1]), 400, shuffle=True, threads=16, host=(0, 1))
            for epoch in range(2):
                assert sorted(np.concatenate([b["id"] for b in feed])) == list(range(4000))
            Mapping.create = lambda *arguments: None
    """
    helpers.python(helpers.script(tmp_path, source), tmp_path / "data")
    assert len(shards_of(jf.load(tmp_path / "data"))) == 2000
    shutil.rmtree(tmp_path / "data")  # a shard takes at least 128 KiB


def test_a_mix_of_a_thousand_stored_sources_keeps_few_descriptors(hundred):
    before = helpers.descriptors()
    sources = {str(number): jf.load(f"{hundred}/..") for number in range(1000)}
    with feed(jf.mix(sources), 2000) as batches:
        assert sorted(batches.batch_at(0)["id"]) == [0] * 1000 + [1] * 1000
        assert helpers.descriptors() < before + 50


def test_cold_datasets_are_read_through_only_while_all_together_are_small(store, monkeypatch):
    read, sources = [], [store(helpers.numbered(3)) for _ in range(3)]
    monkeypatch.setattr(mapping, "_live", weakref.WeakSet())
    monkeypatch.setattr(mapping, "_SMALL_BYTES", shards_of(sources[0])[0].stat().st_size)
    monkeypatch.setattr(mapping.Mapping, "_read_through", lambda self: read.append(self))
    for data in sources:
        if (mapped := data._node.reader.open().shards._mapping) is None:
            pytest.skip("shards are not mapped on this file system")
        mapped._cold = True
        assert data[1] == {"id": 1}
    assert len(helpers.wait_for(lambda: read)) == 1
