import io

import numpy as np
import pytest
import soundfile

import jaxfeed as jf
from jaxfeed.datasets.views import open_files
from jaxfeed.media import flac_excerpts, recordings, sounds
from tests.helpers import assert_same, feed, flip, shards_of


def sound(frames, rate=16_000, format="WAV", channels=1):
    noise = np.random.default_rng(frames).uniform(-0.9, 0.9, (frames, channels))
    soundfile.write(file := io.BytesIO(), noise, rate, format=format)
    return file.getvalue()


def stored(store, files):
    rows = [{"id": number, "d": {"audio": file}} for number, file in enumerate(files)]
    return store(rows, schema={"d": {"audio": jf.fields.Audio()}})


@pytest.mark.parametrize("format", ["WAV", "FLAC", "MP3", "OGG"])
@pytest.mark.parametrize("least_row_bytes", [0, 2**30], ids=["in part", "whole"])
def test_a_crop_is_the_slice_that_its_one_draw_names(store, monkeypatch, format, least_row_bytes):
    monkeypatch.setattr(open_files, "_LEAST_ROW_BYTES", least_row_bytes)

    def slice_of(row, rng):
        samples = row["d"]["audio"]
        start = int(rng.random() * (max(0, len(samples) - 5000) + 1))
        crop = np.pad(samples[start : start + 5000], ((0, max(0, 5000 - len(samples))), (0, 0)))
        return row | {"d": row["d"] | {"audio": crop}}

    data = stored(store, [sound(frames, format=format) for frames in (60_000, 3000, 5000, 90_001)])
    data = jf.concat([data, data[::-1]]).zip(store([{"x": 1}] * 8))
    found = feed(data.random_map(jf.audio.random_crop(5000, "d/audio")), 8, seed=3).batch_at(0)
    assert_same(found, feed(data.random_map(slice_of), 8, seed=3).batch_at(0))


class CountingFile(io.BytesIO):
    reads = 0

    def read(self, size):
        self.reads += 1
        return super().read(size)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "level"),
    [(16_000, 1, "PCM_16", 0.5), (11_025, 2, "PCM_24", 0), (37_001, 1, "PCM_S8", 1)],
)
def test_any_stretch_of_flac_is_found_in_few_reads(monkeypatch, rate, channels, subtype, level):
    monkeypatch.setattr(flac_excerpts, "_GRID", 64 << 10)
    rng = np.random.default_rng(0)
    loudness = rng.choice([0, 0.01, 0.9], (30, 1, 1))
    samples = (rng.uniform(-1, 1, (30, 20_011, channels)) * loudness).reshape(-1, channels)
    options = {"format": "FLAC", "compression_level": level}
    soundfile.write(out := io.BytesIO(), samples, rate, subtype, **options)
    whole, notes, reads = sounds.decode(out.getvalue())[0], recordings.Notes(), []
    for start in [0, 4096, len(whole) - 1, len(whole) - 5000, *rng.integers(0, len(whole), 60)]:
        file, frames = CountingFile(out.getvalue()), int(rng.choice([1, 4096, 30_000]))
        with recordings.opened(recordings.OpenFile(file, notes)) as recording:
            assert recording[:2] == (len(whole), rate)
            assert_same(recording.read(int(start), frames), whole[start : start + frames])
        reads.append(file.reads)
    assert notes.flac and np.mean(reads[30:]) < 2


def test_long_silences_do_not_make_a_search_in_flac_long(monkeypatch):
    monkeypatch.setattr(flac_excerpts, "_GRID", 64 << 10)
    noise = np.random.default_rng(0).integers(-20_000, 20_000, (400_000, 1), "int16")
    samples = np.concatenate([noise * 0] * 8 + [noise] + [noise * 0] * 4 + [noise])
    soundfile.write(out := io.BytesIO(), samples, 16_000, format="FLAC")
    for start in range(0, len(samples), 190_001):
        file = CountingFile(out.getvalue())
        with recordings.opened(recordings.OpenFile(file, recordings.Notes())) as recording:
            assert_same(recording.read(start, 9000), samples[start:][:9000] / np.float32(2**15))
        assert file.reads < 20


def test_a_lossy_file_is_decoded_once(store, monkeypatch):
    data = stored(store, [sound(20_000, format="MP3")])
    decoded, read = [], sounds.read
    monkeypatch.setattr(sounds, "read", lambda *args: decoded.append(1) or read(*args))
    assert data.random_map(jf.audio.random_crop(100, "d/audio"))[0]["d"]["audio"].any()
    assert len(decoded) == 1


def test_seconds_and_rate_give_one_shape_and_true_lengths(store):
    clips = [(44_100, 44_100), (4000, 8000), (100_000, 22_050), (1, 48_000), (12_000, 16_000)]
    data = stored(store, [sound(frames, rate) for frames, rate in clips])
    crop = jf.audio.random_crop(fields="d/audio", seconds=0.75, rate=16_000)
    batch = feed(data.random_map(crop), 5).batch_at(0)["d"]
    assert batch["audio"].shape == (5, 12_000, 1) and set(batch["audio_rate"]) == {16_000}
    assert_same(batch["audio_length"], np.int32([12_000, 8000, 12_000, 0, 12_000]))
    assert batch["audio"][1, 7990:8000].all() and not batch["audio"][1, 8000:].any()
    assert_same(feed(data.map(dict).random_map(crop), 5).batch_at(0)["d"], batch)
    padded = feed(data.pad("d/audio", 200_000).random_map(crop), 5).batch_at(0)["d"]
    assert_same(padded, batch)
    by_frames = data.random_map(jf.audio.random_crop(12_000, "d/audio", rate=16_000))
    assert_same(feed(by_frames, 5).batch_at(0)["d"]["audio"], batch["audio"])
    own_rate = data.random_map(jf.audio.random_crop(fields="d/audio", seconds=1))[1]["d"]
    assert (len(own_rate["audio"]), own_rate["audio_length"]) == (8000, 4000)


@pytest.mark.parametrize("rate", [8000, 22_050, 44_100])
def test_resampling_keeps_the_length_true(store, rate):
    data = stored(store, [sound(frames) for frames in (1, 3, 999, 1001, 2000)])
    resample = jf.audio.resample(rate, field="d/audio")
    lengths = data.pad("d/audio", 2000).map(resample).column("d/audio_length")
    assert_same(lengths, data.map(resample).lengths("d/audio").astype("int32"))
    row = {"audio": np.zeros(16_000, "f4"), "audio_rate": 16_000, "audio_length": 1.0}
    assert jf.audio.resample(rate)(row)["audio_length"] == 1  # not a count of frames


@pytest.mark.parametrize(
    "options", [{}, {"frames": 1, "seconds": 1}, {"seconds": 0}, {"seconds": "2"}, {"rate": 0.5}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(jf.InputError, match="seconds"):
        jf.audio.random_crop(**options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_damage_under_a_crop_is_found_and_elsewhere_costs_nothing(store, format):
    data = stored(store, [sound(1_000_000, format=format)])
    cropped = data.random_map(jf.audio.random_crop(100_000, "d/audio"))
    expected = feed(cropped, 1, repeat=True, threads=0)
    expected = [expected.batch_at(step) for step in range(60)]
    flip(shards_of(data)[0], 1_300_001)
    again = jf.load(f"{data}/..").random_map(jf.audio.random_crop(100_000, "d/audio"))
    batches, failures = feed(again, 1, repeat=True, threads=0), 0
    for step in range(60):
        try:
            assert_same(batches.batch_at(step), expected[step])
        except jf.CorruptDataError:
            failures += 1
    assert 0 < failures < 30


@pytest.mark.parametrize("format", ["MP3", "OGG"])
def test_files_that_were_joined_are_not_cut_to_the_first(store, format):
    tags = b"TAG".ljust(128, b"\0") + b"ID3\3\0\0\0\0\0\2\0\0" if format == "MP3" else b""
    with pytest.raises(jf.InputError, match="several.*only"):
        stored(store, [sound(16_000, format=format) + tags + sound(17_000, format=format)])


def test_channels_that_come_first_are_not_taken_for_frames():
    row = {"audio": np.zeros((2, 16_000), "f4"), "audio_rate": 16_000}
    with pytest.raises(ValueError, match=r"\(frames, channels\), not"):
        jf.audio.resample(mono=True)(row)
