"""A second run returns the dataset if its rows are the same, and is refused if they are not."""

import functools
import os
import shutil

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.files.stores import LocalStore, open_store
from jaxfeed.storage.format import manifest
from tests import helpers
from tests.conversion.trees import write


@pytest.fixture
def run(tmp_path):
    rows = write(tmp_path, {"rows.jsonl": '{"n": 1}\n{"n": 2}\n'}) / "rows.jsonl"
    return functools.partial(jf.convert, rows, tmp_path / "out", workers=0)


@pytest.fixture
def read_only(monkeypatch):
    def make():
        for name in ("lock", "write", "scratch", "delete"):
            monkeypatch.delattr(LocalStore, name)  # root may write even to a read-only folder

    return make


def test_the_same_rows_are_returned_and_nothing_is_written(run, tmp_path, read_only, caplog):
    run()
    read_only()
    for options in ({}, {"mode": "append"}, {"shard_records": 1}, {"compression": "zstd"}):
        assert run(**options).version == 1 and not caplog.text
    os.utime(tmp_path / "rows.jsonl", (1, 1))
    assert run().version == run(transform=dict).version == 1 and "transform_version" in caplog.text
    assert jf.convert(({"n": n} for n in (1, 2)), tmp_path / "out").version == 1


@pytest.mark.parametrize(
    "rows",
    [
        [{"n": 1}],
        [{"n": 2}, {"n": 1}],
        [{"n": 1}, {"n": 2}, {"n": 3}],
        [{"m": 1}, {"m": 2}],
        [{"n": 1.0}, {"n": 2.0}],
        [{"n": np.int32(1)}, {"n": np.int32(2)}],
        [],
    ],
)
def test_other_rows_are_refused(run, tmp_path, rows):
    run()
    with pytest.raises(jf.InputError, match='other rows.*mode="overwrite"'):
        jf.convert(rows, tmp_path / "out")


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_rows_whose_types_widen_late_are_recognised(tmp_path, compression):
    rows = [{"n": n, "list": [1]} for n in range(5000)] + [{"n": 0.5, "list": [], "more": "x"}]
    for _ in range(2):
        assert jf.convert(iter(rows), tmp_path, compression=compression).version == 1


def test_a_transform_that_reads_a_changed_file_is_noticed(run, tmp_path):
    def keep(row):
        return None if str(row["n"]) in (tmp_path / "blocked").read_text() else row

    write(tmp_path, {"blocked": "1"})
    assert list(run(transform=keep)) == list(run(transform=keep)) == [{"n": 2}]
    write(tmp_path, {"blocked": "2"})
    for mode in ("create", "append"):
        with pytest.raises(jf.InputError, match="overwrite"):
            run(transform=keep, mode=mode)


def test_transform_version_stands_for_the_transform_or_the_rows(run, tmp_path):
    def never(row):
        raise AssertionError

    with pytest.raises(jf.InputError, match='transform_version="1"'):
        run(transform=dict, engine="part:0/1")
    run(transform=dict, transform_version="1", engine="part:0/1")
    run(transform=dict, transform_version="1", engine="commit")
    for mode in ("create", "append"):
        assert len(run(transform=never, transform_version="1", mode=mode)) == 2
        with pytest.raises(jf.InputError, match="overwrite"):
            run(transform=never, transform_version="2", mode=mode)
    for options in ({"transform_version": "1"}, {"transform": dict, "transform_version": ""}):
        with pytest.raises(jf.InputError, match="transform_version"):
            run(**options)
    for rows in ([{"n": 1}], map(never, "a")):
        assert len(jf.convert(rows, tmp_path / "rows", transform_version="1")) == 1
    assert len(jf.convert([{"n": 2}], tmp_path / "rows", transform_version="1", mode="append")) == 2


def test_changed_content_is_noticed_under_the_same_time(run, tmp_path):
    run()
    before = (rows := tmp_path / "rows.jsonl").stat()
    rows.write_text('{"n": 1}\n{"n": 3}\n')
    os.utime(rows, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(jf.InputError, match="what differs: the input files"):
        run()


def test_a_file_that_a_declared_field_names_is_an_input_too(tmp_path):
    write(tmp_path, "0.png 1.png", {"a.csv": "photo,n\n0.png,1\n"})
    schema = {"photo": jf.fields.Image()}
    jf.convert(tmp_path / "a.csv", tmp_path / "out", schema=schema)
    shutil.copy(tmp_path / "1.png", tmp_path / "0.png")
    with pytest.raises(jf.InputError, match="the files that the input names"):
        jf.convert(tmp_path / "a.csv", tmp_path / "out", schema=schema)


def test_options_are_hashed_as_they_were_released(run, tmp_path):
    run(format_options={"encoding": "utf-8"}, schema={"n": jf.fields.Text()})
    parts = manifest.read(open_store(f"{tmp_path}/out/train"))[0].identity.split()
    assert set(parts) > {"format_options=ded4cce18d54d347", "schema=876e973d453aa5e2"}


def test_no_split_is_written_if_one_is_refused(tmp_path):
    jf.convert([{"n": 1}], tmp_path / "out")
    with pytest.raises(jf.InputError, match="out/train already holds"):
        jf.convert(write(tmp_path / "in", "train.csv test.csv"), tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["train"]


def test_an_overwrite_leaves_no_split_of_the_earlier_run(tmp_path):
    def overwrite(names, **options):
        folder = write(tmp_path / names, names)
        jf.convert(folder, tmp_path / "out", mode="overwrite", **options)
        return sorted(os.listdir(tmp_path / "out"))

    assert overwrite("train.csv test.csv") == ["test", "train"]
    assert overwrite("train.csv val.csv") == ["train", "val"]
    assert overwrite("all.csv") == ["train"]
    assert overwrite("more.csv", split="extra") == overwrite("all.csv") == ["extra", "train"]
    with pytest.raises(jf.InputError, match="also holds the splits 'extra'"):
        overwrite("train.csv val.csv")


def test_a_killed_run_of_an_iterable_starts_over(tmp_path):
    source = """
        import os, jaxfeed as jf
        rows = ({"id": n} if n < 30 else os.kill(os.getpid(), 9) for n in range(50))
        jf.convert(rows, "out", shard_records=5)
    """
    assert helpers.python(helpers.script(tmp_path, source), cwd=tmp_path, check=False).returncode
    rows = helpers.numbered(50)[::-1]
    assert list(jf.convert(iter(rows), tmp_path / "out", shard_records=5)) == rows


def test_an_input_that_changes_meanwhile_is_not_committed(tmp_path):
    write(tmp_path / "in", dict.fromkeys(["0.jsonl", "1.jsonl"], '{"a": 1}\n' * 300))

    def meanwhile(row):
        os.truncate(tmp_path / "in/1.jsonl", 900)
        return row

    with pytest.raises(jf.InputError, match="1.jsonl had 2,700 bytes.*now has 900"):
        jf.convert(tmp_path / "in", tmp_path / "out", transform=meanwhile, workers=0)


def test_rows_over_the_limit_are_refused_before_they_are_copied(store):
    shared = 1
    for _ in range(30):
        shared = {"a": shared, "b": shared}
    for row in (shared, {"x": np.broadcast_to(np.uint8(1), (2**40,))}):
        for rows, transform in (([row], None), ([{}], lambda _, row=row: row)):
            with pytest.raises(jf.InputError, match="row 0.*over the limit"):
                store(rows, transform=transform, workers=0)


def test_views_with_one_fingerprint_and_other_values_are_told_apart(tmp_path, store):
    a, b = (store([{"x": n, "y": n, "z": n}] * 2) for n in (1, 2))
    pairs = {
        "index": (a.with_index()[1:], a[1:].with_index()),
        "zip": (a.keep("x", "y").zip(b.keep("z")), a.keep("x").zip(b.keep("y", "z"))),
    }
    for name, (first, second) in pairs.items():
        assert first.fingerprint == second.fingerprint
        assert list(jf.convert(first, tmp_path / name)) == list(first)
        with pytest.raises(jf.InputError, match="with other rows"):
            jf.convert(second, tmp_path / name)


def test_a_split_that_is_made_anew_from_its_own_folder_leaves_the_others(tmp_path):
    out = tmp_path / "out"
    jf.convert(write(tmp_path / "in", "train.csv test.csv"), out)
    jf.convert(out / "train", out, mode="overwrite", compression="zstd")
    assert len(jf.load(out)) == len(jf.load(out, "test")) > 0


def test_a_token_file_that_has_changed_between_its_samples_is_noticed(tmp_path):
    path, tokens = tmp_path / "tokens.npy", np.arange(50_000, dtype="uint16")
    np.save(path, tokens)
    before = jf.load_tokens(path)
    jf.convert(before, tmp_path / "out")
    tokens[3001] = 7
    np.save(path, tokens)
    os.utime(path, (1, 1))
    assert jf.load_tokens(path).fingerprint == before.fingerprint
    with pytest.raises(jf.InputError, match="with other rows"):
        jf.convert(jf.load_tokens(path), tmp_path / "out")
