"""`audio_length` is true after every audio transform, and a user's own column is no count."""

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.audio import random_crop, resample
from tests.helpers import assert_same, feed

RATE, LENGTHS = 8000, [300, 2000, 3100, 6000]
SCHEMA = {"audio": jf.fields.Audio()}


def noise(frames):
    """It is never near 0, so real frames can be counted."""
    return np.random.default_rng(frames).uniform(0.4, 0.6, (frames, 1)).astype("f4")


@pytest.fixture(scope="module")
def clips(store):
    return store([{"audio": (noise(n), RATE)} for n in LENGTHS], schema=SCHEMA)


@pytest.fixture(scope="module")
def in_milliseconds(store):
    rows = [{"audio": (noise(n), RATE), "audio_length": n // 8} for n in LENGTHS]
    return store(rows, schema=SCHEMA)


def batch_of(data):
    return feed(data, 16, repeat=True, threads=0).batch_at(0)


def directly(transform):
    return lambda *arguments: transform(*arguments)


def assert_counts_the_first_frames(batch):
    is_real = batch["audio"][..., 0] > 0.25
    assert_same(is_real, np.arange(is_real.shape[1]) < batch["audio_length"][:, None])
    assert batch["audio_length"].dtype == np.int32 and is_real.any()


@pytest.mark.parametrize(
    "before",
    [lambda d: d, lambda d: d.map(dict), lambda d: d.map(resample(mono=True))],
    ids=["files", "arrays", "after resample"],
)
def test_an_own_column_is_no_count_of_frames(clips, in_milliseconds, before):
    data, column = before(in_milliseconds), in_milliseconds.column("audio_length")
    assert_same(data.map(resample(4000)).column("audio_length"), column)
    for crop in (random_crop(1000), random_crop(1000, rate=4000)):
        cropped = data.random_map(crop)
        assert_same(batch_of(cropped)["audio"], batch_of(clips.random_map(crop))["audio"])
        assert_same(cropped.map(resample(2000)).column("audio_length"), column)
    with pytest.raises(jf.RecordError, match="'audio_length', which is there already"):
        data.random_map(random_crop(seconds=0.1))[0]


def test_an_own_column_beside_stored_silence_is_no_count_either(store):
    data = store(
        [{"audio": (np.zeros(8000, "f4"), RATE), "audio_length": 1, "x": [1]}], schema=SCHEMA
    )
    for each in (data, data.pad("x", 2), data.map(resample(16_000))):
        assert each.map(resample(4000))[0]["audio_length"] == 1


def test_an_own_column_that_equals_the_frames_follows_them(store):
    data = store([{"audio": (noise(800), RATE), "audio_length": 800}], schema=SCHEMA)
    assert data.map(resample(4000))[0]["audio_length"] == 400
    assert data.random_map(random_crop(seconds=0.05))[0]["audio_length"] == 400


PADDED = {
    "right": lambda d: d.pad("audio", 6000),
    "left": lambda d: d.pad("audio", 6000, side="left"),
    "with a value": lambda d: d.pad("audio", 6000, -1.0, side="left"),
    "bucket": lambda d: d.bucket("audio", [6000]),
    "kept": lambda d: d.pad("audio", 6000).keep("audio", "audio_length"),
    "mapped": lambda d: d.pad("audio", 6000, side="left").map(dict)[::-1],
    "both sides": lambda d: jf.concat([d.pad("audio", 6000, side=s) for s in ("left", "right")]),
    "cropped": lambda d: d.random_map(random_crop(seconds=0.5)),
}


@pytest.mark.parametrize("padded", PADDED.values(), ids=PADDED)
@pytest.mark.parametrize("call", [lambda f: f, directly], ids=["as a map", "called directly"])
def test_the_length_is_true_of_every_crop_of_padded_audio(clips, padded, call):
    crops = random_crop(2500), random_crop(7000), random_crop(seconds=0.3)
    for crop in (*crops, random_crop(2500, rate=RATE)):
        cropped = padded(clips).random_map(call(crop))
        assert_counts_the_first_frames(batch_of(cropped))
        assert_counts_the_first_frames(batch_of(cropped.random_map(call(random_crop(2000)))))
    lengths = batch_of(padded(clips))["audio_length"]
    doubled = padded(clips).map(call(resample(2 * RATE)))
    assert_same(batch_of(doubled)["audio_length"], 2 * lengths)


def test_direct_calls_can_follow_each_other(clips):
    row = resample(4000)(resample(16_000)(clips.pad("audio", 6000)[1]))
    assert row["audio_length"] == 1000


def test_the_side_of_padding_changes_no_crop_in_seconds(clips):
    crop = random_crop(seconds=0.3)
    left = clips.pad("audio", 6000, side="left")
    assert_same(batch_of(left.random_map(crop)), batch_of(clips.random_map(crop)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_crop_in_frames_never_draws_from_padding(clips, side):
    padded, crop = clips.pad("audio", 6000, side=side), random_crop(1000)
    found = batch_of(padded.random_map(crop))
    assert_same(found["audio"], batch_of(clips.random_map(crop))["audio"])
    assert found["audio_length"].tolist() == [300, 1000, 1000, 1000] * 4
    with pytest.raises(jf.RecordError, match="no 'audio_length' says how much"):
        batch_of(padded.keep("audio").random_map(crop))


def test_padding_that_nothing_counts_is_never_called_real(clips):
    for data in (
        clips.bucket("audio", [6000]).keep("audio"),
        clips.pad("audio", 6000).map(dict).keep("audio", "audio_rate").map(resample(4000)),
        clips.random_map(random_crop(6000)),
    ):
        assert "audio_length" not in batch_of(data.map(resample(2000)))
        with pytest.raises(jf.RecordError, match="Name that field in keep"):
            batch_of(data.random_map(random_crop(seconds=0.1)))


def test_fields_of_different_rates_are_cropped_at_one_time(store):
    def tone(rate):
        return np.sin(2 * np.pi * 301.3 * np.arange(2 * rate) / rate).astype("f4") / 2, rate

    data = store(
        [{"a": tone(44_100), "b": tone(16_000)}], schema=dict.fromkeys("ab", SCHEMA["audio"])
    )
    batch = batch_of(data.random_map(random_crop(fields=["a", "b"], seconds=0.25, rate=8000)))
    assert np.abs(batch["a"] - batch["b"])[:, 100:-100].max() < 1e-3
    assert len(set(batch["a"][:, 500, 0])) > 8
    assert {*batch["a_length"], *batch["b_length"]} == {2000}
    with pytest.raises(jf.RecordError, match="pass rate="):
        data.random_map(random_crop(fields=["a", "b"], seconds=0.25))[0]
