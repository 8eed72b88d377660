import io

import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from tests.helpers import assert_same, documents, feed, flip, joined, on_hosts, real, shards_of


@pytest.fixture(scope="module")
def photos(store):
    """Records 0 and 57 are cut short."""
    rows, rng = [], np.random.default_rng(0)
    for number in range(100):
        Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="u1")).save(
            file := io.BytesIO(), "JPEG"
        )
        rows.append({"id": number, "image": file.getvalue()[: 900 if number in (0, 57) else None]})
    return store(rows, schema={"image": jf.fields.Image()})


@pytest.mark.parametrize("transform", [dict, jf.image.resize(8)])
def test_a_bad_image_is_named(photos, transform):
    batches = feed(photos[1:].map(transform), 8)
    for _ in range(2):
        with pytest.raises(jf.RecordError, match="record 57"):
            list(batches)
        assert batches.step == 7


def test_skipped_rows_become_the_same_filler_on_any_topology(photos, caplog):
    options = {"on_error": "skip"}
    expected = list(one := feed(photos, 8, **options))
    assert real(expected) == [n for n in range(100) if n not in (0, 57)]
    assert expected[0]["id"][0] == 1 and expected[7]["id"][1] == 56
    assert one.stats()["errors_skipped"] == 2 and "record 57" in caplog.text
    before, state = on_hosts(photos, 8, 8, 5, **options)
    after, _ = on_hosts(photos, 8, 2, 8, state, workers=1, **options)
    assert_same(before + after, expected)


def test_it_stops_if_all_rows_are_bad_or_too_many(photos):
    with pytest.raises(jf.RecordError):
        list(feed(photos.select([0, 57] * 10), 4, on_error="skip", repeat=True))
    with pytest.raises(jf.RecordError, match="max_errors=1"):
        list(feed(photos, 4, on_error="skip", max_errors=1))


def test_a_failed_batched_map_is_retried_row_by_row(hundred):
    def check(batch):
        assert 42 not in batch["id"]
        return batch

    found = real(feed(hundred.map(check, batched=True), 10, on_error="skip"))
    assert found == [n for n in range(100) if n != 42]


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "Input/output error")])
def test_what_another_host_might_not_see_is_never_skipped(hundred, error):
    def fail(row):
        raise error

    with pytest.raises(jf.RecordError, match=type(error).__name__):
        list(feed(jf.concat([hundred, hundred[:1].map(fail)]), 10, on_error="skip"))


def test_damage_on_disk_masks_only_the_packed_rows_that_need_it(tmp_path):
    data = jf.convert(documents([8] * 20), tmp_path)
    (shard,) = shards_of(data)
    flip(shard, shard.read_bytes().index(data[5]["tokens"].tobytes()))
    rows = joined(list(feed(data.pack(8, targets=True), 4, on_error="skip")))
    assert np.flatnonzero(~rows["_mask"]).tolist() == [5]
    assert rows["loss_mask"].sum(axis=1).tolist() == [7] * 5 + [0] + [7] * 14
