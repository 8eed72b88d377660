"""Archives read as what they hold, and patterns match what the user meant."""

import gc
import io
import os
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxfeed as jf
from jaxfeed.support.paths import expand_braces
from tests.conversion.trees import advice, content, contents, converted, tarred, write, zipped
from tests.helpers import flip
from tests.web_server import WebServer

PACKERS = {
    "in.zip": zipped,
    "stored.ZIP": lambda files: zipped(files, zipfile.ZIP_STORED),
    "in.tar": tarred,
    "in.tar.gz": lambda files: tarred(files, "w:gz"),
}
FOLDERS = [
    "table.csv",
    "corpus.txt README.md",
    "x/train.parquet x/test.parquet",
    "train.json test.json",
    "pets/train/dog/0.png pets/test/dog/0.png pets/train/cat/0.png",
    {"x/0.png": None, "x/1.png": None, "x/metadata.csv": "file_name,n\n1.png,1\n0.png,2\n"},
]


@pytest.mark.parametrize("name", PACKERS)
def test_an_archive_reads_as_the_folder_that_it_holds(tmp_path, name):
    for number, files in enumerate(FOLDERS):
        from_macos = contents({"__MACOSX/._table.csv": b"\0\5", "x/.DS_Store": b"\0"})
        write(tmp_path, {name: PACKERS[name](contents(files) | from_macos)})
        assert converted(tmp_path / name) == converted(write(tmp_path / str(number), files))


@pytest.mark.parametrize("name", ["in.zip", "in.tar.gz"])
def test_large_members_are_read_by_workers_and_leave_no_file(store, tmp_path, monkeypatch, name):
    table = pa.table({"x": np.random.default_rng(0).random(20_000)})
    pq.write_table(table, buffer := io.BytesIO(), row_group_size=5_000)
    write(tmp_path, {name: PACKERS[name]({"a.parquet": buffer.getvalue()})})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    data = store(
        tmp_path / name,
        transform=lambda row: row if row["x"] < 0.01 else None,
        shard_size="4KB",
        workers=2 if "tar" in name else 0,
    )
    assert data.column("x").tolist() == [x for x in table["x"].to_pylist() if x < 0.01]
    gc.collect()
    assert os.listdir(tmp_path) == [name]


def test_archives_in_a_folder(tmp_path, caplog):
    files = {f"{split}.csv.zip": zipped(f"{split}.csv") for split in ("train", "test")}
    expected = {"train": "train.csv", "test": "test.csv"}
    assert converted(write(tmp_path / "a", files)) == converted(tmp_path / "a/*.zip") == expected
    assert converted(tmp_path / "a", splits={"s": "test.csv.zip"}) == {"s": "test.csv"}
    files = {
        "train.zip": zipped("train/a/0.png train/b/0.png"),
        "test.tar": tarred("a/1.png b/1.png"),
    }
    expected = {"train": "train/a/0.png:a train/b/0.png:b", "test": "a/1.png:a b/1.png:b"}
    assert converted(write(tmp_path / "b", files)) == expected

    write(tmp_path / "c", {"a.csv": None, "download.zip": zipped("a.csv")})
    assert converted(tmp_path / "c") == {"train": "a.csv"} and not caplog.text
    write(tmp_path / "c", {"download.zip": zipped("a.csv b.csv")})
    [loose] = advice(tmp_path / "c", "both in download.zip and outside it")
    assert converted(tmp_path / "c", **loose) == {"train": "a.csv"}
    assert converted(tmp_path / "c/download.zip") == {"train": "a.csv b.csv"}


def test_names_in_a_zip_from_macos_are_utf_8(tmp_path):
    # Python would mark such a name as UTF-8, which macOS does not.
    data = zipped({"cafXX/0.png": content("0.png"), "tea/0.png": None})
    write(tmp_path, {"in.zip": data.replace(b"cafXX", "café".encode())})
    assert converted(tmp_path / "in.zip") == {"train": "0.png:café tea/0.png:tea"}


def test_advice_works_inside_an_archive(tmp_path):
    write(tmp_path, {"in.zip": zipped("train.csv test.csv other.csv")})
    for source in (tmp_path / "in.zip", tmp_path):
        splits, _ = advice(source, "other.csv")
        assert converted(source, **splits) == {"train": "train.csv", "test": "test.csv"}


def test_a_bad_archive_is_named(tmp_path):
    rows = {"a.jsonl": '{"a": 1111}\n' * 100}
    link = tarfile.TarInfo("b.csv")
    link.type, link.linkname = tarfile.SYMTYPE, "/etc/hostname"
    for name, data, words in [
        ("a.zip", zipped(rows)[:-30], "a.zip is damaged"),
        ("a.zip", zipped({}), "empty archive"),
        ("a.zip", zipped({"train.zip": zipped(rows)}), "archive inside an archive"),
        ("a.zip", zipped({"a.jsonl": '{"a": 1}\n{'}), "a.zip/a.jsonl, line 2"),
        ("a.tar", link.tobuf() + tarred("a.csv"), "b.csv is a link"),
        ("a.tgz", tarred(rows, "w:gz")[:-40], "a.tgz is damaged"),
    ]:
        with pytest.raises(jf.InputError, match=words):
            converted(write(tmp_path, {name: data}) / name)
    flip(write(tmp_path, {"a.zip": (data := zipped(rows, 0))}) / "a.zip", data.index(b"1111"))
    with pytest.raises(jf.InputError, match="a.jsonl is damaged.*CRC"):
        converted(tmp_path / "a.zip")


def samples(*names):
    return tarred({name: name[0] if name.endswith("txt") else "1" for name in names})


@pytest.mark.parametrize("order", ["a.cls b.cls a.txt b.txt", "a.txt b.cls b.txt a.cls"])
def test_tar_members_that_lie_apart_are_one_sample(store, tmp_path, order):
    write(tmp_path, {"in.tar": samples(*order.split())})
    assert list(store(tmp_path)) == [{"__key__": key, "cls": 1, "txt": key} for key in "ab"]


def test_a_late_member_that_lies_apart_is_refused_until_gathered(store, tmp_path):
    names = [f"{number}.{field}" for number in range(40) for field in ("cls", "txt")]
    write(tmp_path, {"in.tar": samples(*names, "3.count")})
    [gather] = advice(tmp_path, "3.count lies apart")
    assert [row["count"] for row in store(tmp_path, **gather)] == [None] * 3 + [1] + [None] * 36


def test_a_key_may_come_again_as_another_sample(store, tmp_path):
    first = samples("a.cls", "a.txt", "b.cls", "b.txt")[:4096]
    write(tmp_path, {"in.tar": first + samples("a.cls", "a.txt")})
    assert list(store(tmp_path).column("__key__")) == ["a", "b", "a"]


def test_a_chosen_format_says_what_a_tar_is(store, tmp_path):
    write(tmp_path, {"in.tar": tarred("a/0.png b/0.png"), "flat.tar": tarred("0.png 1.png")})
    assert list(store(tmp_path / "in.tar", format="webdataset").schema) == ["__key__", "png"]
    assert list(store(tmp_path / "flat.tar").schema) == ["__key__", "png"]
    assert converted(tmp_path / "flat.tar", format="image") == {"train": "0.png 1.png"}


@pytest.mark.parametrize("name", ["run[1]", "run{1,2}", "run*", "ru?1"])
def test_a_name_that_exists_is_no_pattern(tmp_path, monkeypatch, name):
    write(tmp_path, f"{name}/a.csv run1/a.csv run1/b.csv run2/a.csv")
    monkeypatch.chdir(tmp_path / name)
    for source in ("*.csv", ".", tmp_path / name / "*.csv", "a.csv"):
        assert converted(source) == {"train": f"{name}/a.csv"}
    with pytest.raises(jf.InputError, match="does not exist"):
        converted("b.csv")


def test_a_name_with_brackets_wins_after_a_wildcard_too(tmp_path):
    write(tmp_path, "a/x[1].csv a/x1.csv a/x2.csv")
    assert converted(tmp_path / "*/x[1].csv") == {"train": "a/x[1].csv"}
    assert converted(tmp_path / "*/x[12].csv") == {"train": "a/x1.csv a/x2.csv"}


def test_braces(tmp_path):
    assert expand_braces("{a,}{08..10}-{2..1}")[:3] == ["a08-2", "a08-1", "a09-2"]
    assert expand_braces("{9..10}{x}") == ["9{x}", "10{x}"]
    write(tmp_path, "s-00.csv s-01.csv s-02.csv s-04.csv")
    assert converted(tmp_path / "s-{00..01}.csv") == {"train": "s-00.csv s-01.csv"}
    assert converted(tmp_path / "*{4,2}.csv") == {"train": "s-04.csv s-02.csv"}
    with pytest.raises(jf.InputError, match="s-03.csv does not exist"):
        converted(tmp_path / "s-{00..04}.csv")
    with pytest.raises(jf.InputError, match="more than 1,000,000"):
        converted(tmp_path / "{0..9999}{0..999999999999}")


def test_braces_and_archives_behind_a_web_server(tmp_path):
    write(tmp_path, "0.csv 1.csv", {name: pack(FOLDERS[-1]) for name, pack in PACKERS.items()})
    with WebServer(tmp_path) as server:
        assert converted(f"{server.url}/{{0..1}}.csv") == {"train": "0.csv 1.csv"}
        for name in PACKERS:
            assert converted(f"{server.url}/{name}") == {"train": "x/1.png x/0.png"}


def test_a_glob_keeps_splits_apart(tmp_path):
    write(tmp_path, "train.csv test.csv README.md _temporary/0.csv train/a/0.png test/a/0.png")
    assert converted(tmp_path / "**/*.csv") == {"train": "train.csv", "test": "test.csv"}
    assert converted(tmp_path / "*.csv", split="test") == {"test": "test.csv"}
    assert converted(tmp_path / "te*.csv", split="held") == {"held": "test.csv"}
    assert converted(tmp_path / "*/*/*.png") == {"train": "train/a/0.png", "test": "test/a/0.png"}
    assert converted(tmp_path / "_temporary/*") == {"train": "_temporary/0.csv"}
    [joined] = advice(tmp_path / "*.csv", "no split 'all'", split="all")
    shutil.rmtree(tmp_path / "train")
    shutil.rmtree(tmp_path / "test")
    assert converted(tmp_path, **joined) == {"all": "test.csv train.csv"}
    write(tmp_path, "other.csv")
    assert [converted(tmp_path, **each) for each in advice(tmp_path / "*.csv", "other.csv")] == [
        {"train": "train.csv", "test": "test.csv"},
        {"train": "other.csv test.csv train.csv"},
    ]


def test_listed_inputs_of_different_splits_are_joined_only_when_told(tmp_path):
    files = [write(tmp_path, "train.csv val.csv") / name for name in ("val.csv", "train.csv")]
    apart, joined = advice(files, "named as different splits")
    assert converted(files, **apart) == {"train": "train.csv", "val": "val.csv"}
    assert converted(files, **joined) == {"train": "val.csv train.csv"}
    assert converted(files[:1], split="val") == converted(tmp_path, split="val")
    folders = [write(tmp_path, "x/train/0.csv x/test/0.csv") / f"x/{n}" for n in ("train", "test")]
    apart, joined = advice(folders, "named as different splits")
    assert converted(folders, **apart) == {"train": "x/train/0.csv", "test": "x/test/0.csv"}
    assert converted(folders, **joined) == {"train": "x/train/0.csv x/test/0.csv"}


def test_an_npz_in_a_sample_gives_its_arrays(store, tmp_path):
    np.savez(arrays := io.BytesIO(), depth=np.arange(3))
    write(tmp_path, {"a.tar": tarred({"0.npz": arrays.getvalue(), "0.cls": "1"})})
    assert store(tmp_path)[0]["npz"]["depth"].tolist() == [0, 1, 2]
