"""Fields, spans and files of large records: the right values, from few bytes, all checked."""

import contextlib
import io
import os
import pathlib

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.datasets.core.request import Spans
from jaxfeed.datasets.core.scanning import request_for
from jaxfeed.files.local.mapping import Mapping
from jaxfeed.schema import field_paths
from jaxfeed.storage import field_reader
from tests import helpers
from tests.helpers import assert_same, flip, shards_of
from tests.web_server import WebServer

LENGTHS = [300, 1, 0, 250, 2, 400]
SEQUENCES = [
    "steps/action",
    "steps/done",
    "steps/eye/depth",
    "steps/points",
    "steps/words",
    "reward",
]


def episode(number, length):
    rng = np.random.default_rng(number)
    return {
        "id": number,
        "name": f"episode {number}",
        "note": None if number % 2 else rng.bytes(9000),
        "plan": rng.random((20, 3)),
        "reward": rng.random(length, "f4"),
        "steps": {
            "action": rng.random((length, 7), "f4"),
            "done": np.arange(length) == length - 1,
            "eye": {"depth": rng.integers(256, size=(length, 32, 32), dtype="u1")},
            "points": rng.random((length, number + 1, 2)),
            "words": [f"step {step}" for step in range(length)],
        },
    }


ROWS = [episode(number, length) for number, length in enumerate(LENGTHS)]


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    """The same episodes, in one segment, compressed, and in segments of three kinds."""
    folder = tmp_path_factory.mktemp("episodes")
    jf.convert(ROWS, folder / "plain", shard_records=4)
    jf.convert(ROWS, folder / "zstd", compression="zstd")
    jf.convert(ROWS[:2], folder / "appended")
    jf.convert(ROWS[2:4], folder / "appended", mode="append", compression="zstd")
    jf.convert(ROWS[4:], folder / "appended", mode="append")
    return folder


def spans_of(data, names, records, start, size):
    spans = Spans(tuple(names), np.array(start), np.array(size))
    return data._node.read_spans(request_for(data._node, np.array(records))._replace(spans=spans))


def entries(name, records, start, size):
    spans = zip(records, start, size, strict=True)
    return [e for r, a, n in spans for e in field_paths.value_of(name, ROWS[r])[a : a + n]]


@pytest.fixture(params=["disk", "web", "cache"])
def counted(request, tmp_path, monkeypatch, no_copies):
    """Opens a folder, and gives a function for the bytes of shards that have been read."""
    with contextlib.ExitStack() as stack:

        def load(folder, **options):
            if request.param == "disk":
                sizes, pread = [], os.pread
                monkeypatch.setattr(Mapping, "create", lambda *arguments: None)
                monkeypatch.setattr(os, "pread", lambda *a: sizes.append(a[1]) or pread(*a))
                return jf.load(folder, **options), lambda: sum(sizes)
            server = stack.enter_context(WebServer(folder))
            cache = {"cache_dir": tmp_path / "cache"} if request.param == "cache" else {}
            return jf.load(server.url, **options, **cache), lambda: server.bytes

        yield load


@settings(max_examples=40)
@given(
    st.sampled_from(["plain", "zstd", "appended"]),
    st.lists(st.sampled_from(SEQUENCES), min_size=1, unique=True),
    st.integers(0, 1000),
)
def test_spans_equal_slices_of_whole_records(kinds, kind, names, seed):
    rng = np.random.default_rng(seed)
    records = rng.integers(len(ROWS), size=9)
    start, stop = np.sort(rng.integers(np.take(LENGTHS, records) + 1, size=(2, 9)), axis=0)
    size = np.minimum(stop - start, 12)
    found = spans_of(jf.load(kinds / kind), names, records, start, size)
    assert list(found) == names
    for name in names:
        assert isinstance(found[name], list) == (name in ("steps/points", "steps/words"))
        assert_same(list(found[name]), entries(name, records, start, size), name)


def test_spans_of_a_field_of_fixed_length_and_of_one_that_may_be_none(store):
    rng = np.random.default_rng(0)
    rows = [{"x": rng.random((900, 3)), "y": rng.random((900, 2)), "z": rng.random((900, 2))}] * 2
    data = store([*rows, rows[0] | {"y": None, "z": None}, rows[0] | {"z": rows[0]["z"][:5]}])
    found = spans_of(data, ["x", "y", "z"], [1, 0], [898, 3], [2, 1])
    assert_same(found, {name: values[[898, 899, 3]] for name, values in rows[0].items()})
    assert spans_of(data, ["y", "z"], [2], [0], [0])["z"].shape == (0, 2)
    for names, record, start in [(["y"], 2, 0), (["x"], 0, 900), (["x", "z"], 3, 0)]:
        with pytest.raises(jf.InputError, match=f"record {record}"):
            spans_of(data, names, [record], [start], [1])


def test_records_without_sectors_are_held_a_few_at_a_time(kinds, monkeypatch):
    monkeypatch.setattr(field_reader, "_WHOLE_BYTES", 400_000)
    data, held = jf.load(kinds / "zstd"), []
    reader = data._node.reader.open()
    read = reader.read_to_cut
    monkeypatch.setattr(reader, "read_to_cut", lambda *a: held.append(len(a[0])) or read(*a))
    wanted = [0, 0, 3, 5, 5, 3], [1, 2, 3, 4, 5, 6], [2] * 6
    found = spans_of(data, ["steps/action", "steps/words"], *wanted)
    assert_same(list(found["steps/action"]), entries("steps/action", *wanted))
    assert found["steps/words"] == entries("steps/words", *wanted)
    assert max(held) < 3


@pytest.mark.parametrize("kind", ["plain", "zstd", "appended"])
def test_the_index_knows_nested_lengths(kinds, kind):
    source = jf.load(kinds / kind)._node
    for name in SEQUENCES:
        assert source.lengths(name, np.arange(6)).tolist() == LENGTHS
    assert source.lengths("plan", np.arange(2)).tolist() == [20, 20]


def test_json_that_is_not_a_list_is_measured_as_before(store):
    data = store([{"x": ["a", "b"]}, {"x": "abc"}], schema={"x": jf.fields.Json()})
    assert data.lengths("x").tolist() == [2, 3]
    assert spans_of(data, ["x"], [0, 1], [0, 0], [1, 1]) is None


@pytest.mark.parametrize("kind", ["plain", "zstd", "appended"])
@pytest.mark.parametrize("names", [["id"], ["steps/action", "note", "name"], ["steps/eye", "plan"]])
def test_kept_fields_equal_those_of_whole_records(kinds, kind, names):
    whole = jf.load(kinds / kind)
    paths = [field_paths.path_of(name, ROWS[0]) for name in names]
    assert_same(list(whole.keep(*names)), [field_paths.only(row, paths) for row in whole])


def test_a_field_of_a_dict_that_may_be_none_is_kept_alone(store):
    data = store([{"id": 0, "a": {"x": 1, "y": bytes(30_000)}}, {"id": 1, "a": None}])
    assert list(data.keep("a/x")) == [{"a": {"x": 1}}, {"a": None}]


def test_a_small_field_costs_little_more_than_its_bytes(kinds, counted):
    data, bytes_read = counted(kinds / "plain")
    for record in (0, 3, 5):
        before, action = bytes_read(), data.keep("steps/action")[record]["steps"]["action"]
        assert_same(action, ROWS[record]["steps"]["action"])
        assert action.nbytes <= bytes_read() - before <= action.nbytes + 10_000


def test_a_span_costs_little_more_than_its_bytes(kinds, counted):
    data, bytes_read = counted(kinds / "plain")
    names = ["steps/action", "steps/done", "steps/eye/depth", "reward"]
    for record, start in [(0, 100), (3, 7), (5, 390)]:
        before, found = bytes_read(), spans_of(data, names, [record], [start], [4])
        size = sum(values.nbytes for values in found.values())
        assert size <= bytes_read() - before <= size + 16_000


@pytest.mark.parametrize("kind", ["plain", "appended"])
def test_what_is_warmed_is_not_fetched_again(kinds, tmp_path, no_copies, kind):
    with WebServer(kinds / kind) as server:
        data = jf.load(server.url, cache_dir=tmp_path)
        kept, request = data.keep("plan")._node, request_for(data._node, np.array([5, 1, 3]))
        spans = Spans(("steps/eye/depth",), np.array([300, 0, 9]), np.array([40, 1, 2]))
        kept.warm(request)
        data._node.warm(request._replace(spans=spans))
        warmed = server.bytes
        assert_same(list(kept.read(request)["plan"]), [ROWS[n]["plan"] for n in (5, 1, 3)])
        assert len(data._node.read_spans(request._replace(spans=spans))["steps/eye/depth"]) == 43
        assert server.bytes == warmed < (100_000 if kind == "plain" else 800_000)


def test_no_flipped_bit_gives_a_wrong_value_and_verify_finds_each(tmp_path):
    rows = [episode(0, 9), episode(1, 12)]
    data = jf.convert(rows, tmp_path)

    def read():
        data = jf.load(tmp_path)
        spans = spans_of(data, SEQUENCES, [1, 0], [3, 5], [4, 2])
        return spans, list(data.keep("steps/action", "id")), data.lengths("steps/done")

    expected, (shard,), (index,) = read(), shards_of(data), pathlib.Path(str(data)).glob("*.index")
    for file, offsets in [(shard, range(100, 34_000, 301)), (index, range(0, 700, 7))]:
        refused = 0
        for offset in offsets:
            flip(file, offset)
            try:
                assert_same(read(), expected)
            except jf.CorruptDataError:
                refused += 1
            flip(file, offset)
        assert 20 < refused < len(offsets)  # what is not read does no harm
    flip(index, index.stat().st_size - 1)  # the checksum of the last sector
    done = helpers.python("-m", "jaxfeed", "verify", tmp_path, check=False)
    assert done.returncode == 1 and index.name in done.stdout


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    samples = np.random.default_rng(0).integers(-3000, 3000, 16_000 * 120, "i2")
    rows = []
    for format in ("WAV", "FLAC"):
        file = io.BytesIO()
        soundfile.write(file, samples, 16_000, format=format)
        rows.append({"a": format, "audio": file.getvalue()})
    folder = tmp_path_factory.mktemp("recordings")
    jf.convert(rows, folder, schema={"audio": jf.fields.Audio()})
    return folder, samples, rows


def files_of(data, records):
    return data._node.open_files("audio", request_for(data._node, np.array(records)))


def test_a_decoder_seeks_in_a_stored_file(recordings, counted):
    folder, samples, _ = recordings
    data, bytes_read = counted(folder)
    for file in files_of(data, [0, 1]):
        before = bytes_read()
        with file, soundfile.SoundFile(file) as sound:
            sound.seek(1_234_567)
            assert_same(sound.read(32_000, "int16"), samples[1_234_567:][:32_000])
        assert bytes_read() - before < 400_000


def test_a_stored_file_acts_as_any_other(recordings):
    folder, _, rows = recordings
    (file,), model = files_of(jf.load(folder), [1]), io.BytesIO(rows[1]["audio"])
    for offset, whence, size in [(0, 0, 4), (9, 1, 70_000), (-5, 2, 9), (3, 2, 1), (99, 0, -1)]:
        assert file.seek(offset, whence) == model.seek(offset, whence)
        assert file.read(size) == model.read(size) and file.tell() == model.tell()


def test_damage_that_a_decoder_swallows_is_raised_when_the_file_is_closed(recordings, tmp_path):
    data = jf.convert(recordings[2][:1], tmp_path, schema={"audio": jf.fields.Audio()})
    flip(shards_of(data)[0], 2_000_000)
    with pytest.raises(jf.CorruptDataError, match="Record 0"), files_of(data, [0])[0] as file:
        assert file.read(1_000_000) == recordings[2][0]["audio"][:1_000_000]
        with contextlib.suppress(jf.CorruptDataError):
            file.read()


def test_a_late_none_rewrites_arrays_that_then_state_their_axes(tmp_path):
    rows = [{"x": np.full((n, 3), n, "i4")} for n in (1, 2)]
    jf.convert(rows, tmp_path)
    assert_same(list(jf.convert([{"x": None}], tmp_path, mode="append")), [*rows, {"x": None}])
