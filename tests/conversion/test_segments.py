import json

import numpy as np
import pytest
import soundfile

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.media import sounds
from tests.conversion.trees import write, zipped
from tests.helpers import assert_same, feed, shards_of

RATE = 16_000
# None is on a frame, and the last is a little past the end, as rounding leaves it.
TIMES = [0, 0.33337, 1.00003, 1.70009, 2.004]


def recording(path, subtype=None):
    noise = np.random.default_rng(0).uniform(-0.9, 0.9, (2 * RATE, 2))
    soundfile.write(path, noise, RATE, subtype)
    return sounds.decode(path.read_bytes())[0]


def manifest(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def nemo_rows(name):
    pairs = zip(TIMES, TIMES[1:], strict=False)
    return [{"audio_filepath": name, "offset": a, "duration": b - a, "text": "t"} for a, b in pairs]


@pytest.mark.parametrize(
    ("name", "subtype"),
    [("a.wav", kind) for kind in ("PCM_16", "PCM_24", "PCM_32", "PCM_U8", "ULAW", "FLOAT")]
    + [("a.flac", "PCM_16"), ("a.flac", "PCM_24"), ("a.mp3", None), ("a.ogg", None)],
)
def test_segments_that_meet_hold_every_sample_once(tmp_path, name, subtype):
    whole = recording(tmp_path / name, subtype)
    table = manifest(tmp_path / "manifest.json", nemo_rows(name))
    data = jf.convert(table, tmp_path / "out", segments=True)
    clips = [row["audio"] for row in data]
    assert_same(np.concatenate(clips), whole)
    assert data.lengths("audio").tolist() == list(map(len, clips)) == [5334, 10666, 11201, 4799]
    assert (data[1]["audio_filepath"], data[1]["audio_rate"]) == (name, RATE)
    if subtype in ("PCM_16", "PCM_24"):
        stored = sum(shard.stat().st_size for shard in shards_of(data))
        assert stored < (tmp_path / name).stat().st_size + 140_000  # a shard's padding
    shapes = {batch["audio"].shape[1] for batch in feed(data.bucket("audio", [6000, 12_000]), 2)}
    assert shapes == {6000, 12_000}


def test_a_lossy_recording_is_decoded_once_for_all_its_rows(tmp_path, monkeypatch):
    for name in ("a.ogg", "b.ogg"):
        recording(tmp_path / name)
    rows = [
        row for pair in zip(nemo_rows("a.ogg"), nemo_rows("b.ogg"), strict=True) for row in pair
    ]
    decoded, read = [], sounds.read
    monkeypatch.setattr(sounds, "read", lambda *args: decoded.append(1) or read(*args))
    jf.convert(manifest(tmp_path / "m.jsonl", rows), tmp_path / "out", segments=True, workers=0)
    assert len(decoded) == 2


def test_tables_named_columns_and_the_command(tmp_path):
    (tmp_path / "in").mkdir()
    whole = recording(tmp_path / "in/a.wav")
    (tmp_path / "in/metadata.csv").write_text("file_name,start,end\na.wav,0.5,1\na.wav,1.5,\n")
    (tmp_path / "other.csv").write_text("wav,from,to\nin/a.wav,0.5,1\nin/a.wav,1.5,2\n")
    named = ["--segments", "path=wav", "start=from", "end=to"]
    runs = [("in/metadata.csv", ["--segments"]), ("in", ["--segments"]), ("other.csv", named)]
    for number, (source, options) in enumerate(runs):
        out = tmp_path / str(number)
        assert main(["convert", str(tmp_path / source), "-o", str(out), *options]) == 0
        assert_same([row["audio"] for row in jf.load(out)], [whole[8000:16_000], whole[24_000:]])
    rows = [{"audio": tmp_path / "in/a.wav", "duration": 1.99}]
    assert_same(jf.convert(iter(rows), tmp_path / "whole", segments=True)[0]["audio"], whole)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"offset": 1500, "duration": 200},
            "not within its recording of 2 s. Times are in seconds",
        ),
        ({"start": 1, "end": 1}, "is empty"),
        ({"start": -1, "end": 1}, '"start" must be seconds from 0 up'),
        ({"start": "0:01", "end": 2}, '"start" must be seconds'),
        ({"start_sec": 1, "duration": 0.5}, "has no start"),
        ({"start": 1, "stop": 1.5}, "no end and no duration"),
        ({"start": 1, "end": 1.5, "duration": 2}, "disagree"),
        ({"start": 1, "offset": 0, "end": 2}, "which of 'offset', 'start' is the start"),
        ({"start": 0, "end": 1, "audio_filepath": "b.wav"}, "there is no file b.wav"),
        ({"start": 0, "end": 1, "audio_filepath": "m.jsonl"}, "not sound audio"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    recording(tmp_path / "a.wav")
    rows = [*nemo_rows("a.wav")[:1], {"audio_filepath": "a.wav"} | row]
    table = manifest(tmp_path / "m.jsonl", rows)
    with pytest.raises(jf.InputError, match=f"m.jsonl, line 2: .*{message}"):
        jf.convert(table, tmp_path / "out", segments=True)
    assert len(jf.convert(table, tmp_path / "out", segments=True, on_error="skip")) == 1


def test_times_may_be_durations(tmp_path, store):
    samples = recording(tmp_path / "a.wav")
    times = {"start": np.timedelta64(500, "ms"), "end": np.timedelta64(1, "s")}
    data = store([{"path": str(tmp_path / "a.wav"), **times}], segments=True)
    assert_same(data[0]["audio"], samples[RATE // 2 : RATE])


@pytest.mark.parametrize("options", [{"segments": True}, {"schema": {"path": jf.fields.Audio()}}])
def test_an_archived_table_never_reads_the_working_folder(tmp_path, store, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    recording(tmp_path / "a.wav")
    row = json.dumps({"path": "a.wav", "start": 0, "end": 1})
    write(tmp_path, {"corpus.zip": zipped({"rows.jsonl": row, "a.wav": None})})
    with pytest.raises(jf.InputError, match="inside an archive"):
        store(tmp_path / "corpus.zip", format="jsonl", **options)


def test_another_recording_is_another_input_and_uncut_rows_are_refused(tmp_path, store):
    recording(tmp_path / "a.wav")
    table = manifest(tmp_path / "m.jsonl", nemo_rows("a.wav"))
    for _ in range(2):
        assert jf.convert(table, tmp_path / "out", segments=True).version == 1
    samples, rate = soundfile.read(tmp_path / "a.wav")
    soundfile.write(tmp_path / "a.wav", -samples, rate)
    with pytest.raises(jf.InputError, match="the files that the input names"):
        jf.convert(table, tmp_path / "out", segments=True)
    schema = {"audio_filepath": jf.fields.Audio()}
    with pytest.raises(jf.InputError, match="segments=True.*segments=False"):
        store(table, schema=schema, on_error="skip")
    cut, whole = (store(table, schema=schema, segments=each) for each in (True, False))
    assert [each.lengths("audio_filepath")[0] for each in (cut, whole)] == [5334, len(samples)]


def test_an_end_of_minus_one_or_a_little_late_is_the_end_of_the_recording(tmp_path, store):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000), 8000)
    (tmp_path / "cuts.csv").write_text("path,start,end\na.wav,0.25,-1\na.wav,0.5,1.4\n")
    assert store(tmp_path / "cuts.csv", segments=True).lengths("audio").tolist() == [6000, 4000]


def test_an_mp3_that_would_decode_only_in_part_is_refused(tmp_path, store):
    sound = np.r_[np.random.default_rng(0).normal(0, 0.2, 44_100), np.zeros(3 * 44_100)]
    soundfile.write(
        tmp_path / "a.mp3", sound, 44_100, bitrate_mode="VARIABLE", compression_level=0.3
    )
    whole = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(whole[whole.index(b"\xff\xfb", 4) :])
    with pytest.raises(jf.InputError, match="variable rate without a header"):
        store(tmp_path / "a.mp3")
