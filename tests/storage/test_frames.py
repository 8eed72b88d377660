"""Sequences of images that are stored as their files."""

import io
import json

import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from jaxfeed.media import images
from tests.helpers import assert_same, feed, shards_of
from tests.storage.test_partial_reads import spans_of
from tests.web_server import WebServer

FRAMES = jf.fields.Frames()


def clip(length, size=24, seed=0):
    return np.random.default_rng(seed).integers(256, size=(length, size, size, 3), dtype="u1")


def episodes(*clips):
    return [{"steps": {"eye": each, "time": np.arange(len(each))}} for each in clips]


@pytest.mark.parametrize("schema", [{"steps/eye": FRAMES}, {"steps": {"eye": FRAMES}}])
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_whole_reads_and_spans_give_the_frames(store, schema, compression):
    rows = episodes(clip(0), clip(20), clip(3, seed=1))
    data = store(rows, schema=schema, compression=compression, shard_records=1)
    assert data.schema["steps"]["eye"] == FRAMES
    assert_same(list(data), rows)
    assert data.lengths("steps").tolist() == [0, 20, 3]
    found = spans_of(data, ["steps/eye"], [1, 2, 0, 1], [18, 0, 0, 17], [2, 1, 0, 2])["steps/eye"]
    assert_same(found, np.concatenate([clip(20)[18:], clip(3, seed=1)[:1], clip(20)[17:19]]))
    assert spans_of(data, ["steps/eye"], [0], [0], [0])["steps/eye"].shape == (0, 24, 24, 3)
    with pytest.raises(jf.InputError, match="record 2"):
        spans_of(data, ["steps/eye"], [2], [2], [2])


def test_a_span_reads_and_decodes_only_its_own_frames(tmp_path, monkeypatch, no_copies):
    jf.convert(episodes(clip(200)), tmp_path, schema={"steps/eye": FRAMES})
    decoded, decode = [], images.decode
    monkeypatch.setattr(images, "decode", lambda file: decoded.append(len(file)) or decode(file))
    with WebServer(tmp_path) as server:
        found = spans_of(jf.load(server.url), ["steps/eye"], [0, 0], [100, 101], [3, 3])
    assert_same(found["steps/eye"], clip(200)[[100, 101, 102, 101, 102, 103]])
    assert len(decoded) == 4 and sum(decoded) < server.bytes < sum(decoded) + 16_000


def test_clips_of_one_shape_stack_and_others_are_lists(store):
    alike = store([{"x": clip(2)}, {"x": clip(2, seed=1)}], schema={"x": FRAMES})
    assert feed(alike, 2).batch_at(0)["x"].shape == (2, 2, 24, 24, 3)
    rows = [{"x": clip(2)}, {"x": None}, {"x": clip(2, 9)}]
    unlike = store(rows, schema={"x": FRAMES})
    assert_same(list(unlike), rows)
    found = spans_of(unlike, ["x"], [2, 1, 0], [1, 0, 0], [1, 0, 1])["x"]
    assert isinstance(found, list)
    assert_same(found, [clip(2, 9)[1], clip(2)[0]])


def test_files_are_stored_as_they_are_and_keep_their_type(store):
    files = []
    for frame in clip(4):
        Image.fromarray(frame).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    data = store([{"x": []}, {"x": files}], schema={"x": FRAMES})
    assert list(jf.load(f"{data}/..", decode=False)) == [{"x": []}, {"x": files}]
    assert store(data).fingerprint == data.fingerprint
    halved = store(data, transform=lambda row: {"y": row["x"][::2], "last": row["x"][-1:]})
    assert halved.schema == {"y": FRAMES, "last": FRAMES}
    assert_same(halved[1]["y"], data[1]["x"][::2])


def test_empty_lists_before_the_first_frames_become_frames(store, tmp_path):
    one = store([{"x": clip(2)}], schema={"x": FRAMES})
    for name, later in [("typed", {}), ("declared", {"schema": {"x": FRAMES}})]:
        jf.convert([{"x": []}], tmp_path / name)
        data = jf.convert(one, tmp_path / name, mode="append", **later)
        assert_same(list(data), [{"x": clip(0)}, {"x": clip(2)}])
        assert data.lengths("x").tolist() == [0, 2]


def test_an_append_keeps_the_stored_type(tmp_path):
    rows = episodes(clip(2), clip(3), clip(1))
    jf.convert(rows[:1], tmp_path / "files", schema={"steps/eye": FRAMES})
    jf.convert(rows[1:2], tmp_path / "files", mode="append")
    data = jf.convert(rows[2:], tmp_path / "files", mode="append", schema={"steps/eye": FRAMES})
    assert data.schema["steps"]["eye"] == FRAMES
    assert_same(list(data), rows)
    jf.convert(rows[:1], tmp_path / "arrays")
    with pytest.raises(jf.InputError, match="an append cannot make it Frames"):
        jf.convert(rows[1:], tmp_path / "arrays", mode="append", schema={"steps/eye": FRAMES})


@pytest.mark.parametrize(
    "value, problem",
    [
        ([clip(1)[0], clip(1, 9)[0]], "one shape"),
        (clip(1)[0], "list of images"),
        ([b"no image"], "cannot be read as frames"),
    ],
)
def test_what_is_no_sequence_of_frames_is_refused(store, value, problem):
    with pytest.raises(jf.InputError, match=f'field "x".*{problem}'):
        store([{"x": value}], schema={"x": FRAMES})


def test_a_path_in_a_schema_yields_to_a_field_of_that_name(store):
    small = jf.fields.Array("int8")
    data = store([{"a/b": 1, "a": {"b": 2, "c": {"d": 3}}}], schema={"a/b": small, "a/c/d": small})
    assert data.schema == {"a/b": small, "a": {"b": jf.fields.Array("int64"), "c": {"d": small}}}
    with pytest.raises(jf.InputError, match="no row has"):
        store([{"a": {"b": 2}}], schema={"a/x": small})


def test_the_command_reads_frames_that_a_table_names(tmp_path):
    for number, frame in enumerate(clip(3)):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    (tmp_path / "rows.jsonl").write_text(json.dumps({"steps": {"eye": ["2.png", "0.png"]}}))
    command = ["convert", f"{tmp_path}/rows.jsonl", "-o", f"{tmp_path}/out"]
    assert not main([*command, "--schema", "steps/eye=frames"])
    assert_same(jf.load(tmp_path / "out")[0]["steps"]["eye"], clip(3)[[2, 0]])
    Image.fromarray(clip(1, 9)[0]).save(tmp_path / "0.png")
    assert main([*command, "--schema", "steps/eye=frames"])  # the run is no longer the same


def test_episodes_of_tfds_keep_their_files(shared, store):
    folder = shared / "tfds/bridge_dataset"
    arrays = store(folder, split="train")
    files = store(folder, split="train", format_options={"frames": "files"})
    cameras = {f"steps/observation/image_{number}": FRAMES for number in range(4)}
    declared = store(folder, split="train", schema=cameras)
    assert files.schema["steps"]["observation"]["image_0"] == FRAMES
    assert files.fingerprint == declared.fingerprint
    assert_same(list(files), list(arrays))
    sizes = [sum(shard.stat().st_size for shard in shards_of(each)) for each in (files, arrays)]
    assert 2 * sizes[0] < sizes[1]
