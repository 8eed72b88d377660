"""Folders as people lay them out give the right splits and classes, or a refusal that helps."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxfeed as jf
from tests.conversion.trees import advice, content, converted, write

SHARD = "-00000-of-00001.parquet"

# The splits of each folder, and the other files that lie in it.
TABLES = [
    ({"train": "train.csv", "test": "test.csv"}, "README.md data_description.txt cover.png"),
    ({"train": "TrainSet.csv", "test": "TestSet.csv"}, ""),
    ({"train": "imdb_train.jsonl", "dev": "imdb_dev.json"}, "LICENSE load.py"),
    ({"train": "a/b/train/0.csv a/b/train/1.csv", "val": "a/b/val/0.csv"}, "a/README.txt"),
    ({"train": "train/0.csv", "test": "test/0.csv", "extra": "extra/0.csv"}, ""),
    ({"train": "train/0.csv", "test": "test/0.csv", "dev": "dev.csv"}, ""),
    ({"train": "train/0.csv train/1.csv", "test": "test.csv"}, ""),
    ({"train": "train/0.csv", "test_a": "test_a/0.csv", "test_b": "test_b/0.csv"}, ""),
    ({"train": "train_a/0.csv train_b/0.csv", "test": "test/0.csv"}, ""),
    ({"train": "de_train.csv en_train.csv", "test": "de_test.csv en_test.csv"}, ""),
    ({"train": "train_books.csv train_web.csv", "val": "val.csv"}, ""),
    ({"train": f"c4-train{SHARD}", "validation": f"c4-validation{SHARD}"}, ""),
    ({name: f"data/{name}{SHARD}" for name in ("train_sft", "train_gen", "test_sft")}, ""),
    ({name: f"data/{name}{SHARD}" for name in ("train", "test", "unsupervised")}, "README.md"),
    ({name: f"data/{name}{SHARD}" for name in ("en", "fr")}, ""),
    ({"train": f"books{SHARD} wiki{SHARD}"}, ""),
    ({"test": "test.csv"}, ""),
    ({"test": f"test{SHARD}"}, ""),
    ({"train": "citation-needed.md license-plates.md notice-period.md"}, "README.md LICENSE-MIT"),
    ({"train": "a.csv"}, "a.xlsx requirements.txt params.yaml"),
    ({"train": "train.csv", "holdout": "holdout.csv"}, ""),
    ({"train": "dev/a.md index.md testing.md"}, ""),
    ({"train": "a.txt part-00000"}, "_logs/history.txt"),
    ({"test": "test/0.csv"}, ""),
    ({"train": "a.txt the-night-train.txt unit-testing.txt"}, "README.md NOTICE.txt"),
    ({"train": "a.txt license-3.txt notice.txt"}, "LICENSE.txt assets/a.png assets/b.png"),
    ({"train": "citation-0.jsonl license.jsonl news-0.jsonl readme.jsonl"}, "CITATION.cff"),
    ({"train": "a.json index.json"}, ""),
    ({"train": "_0.csv"}, "_SUCCESS _temporary/0/a.csv a.csv.part a.csv~ beam-temp-1/b.csv"),
    ({"train": "a.parquet"}, "_metadata _committed_12 _tmp.b.parquet _spark_metadata/0 info.json"),
]
MEDIA = [
    ({"train": "cat/0.png:cat dog/0.png:dog"}, "words.txt cover.png"),
    ({"train": "a/b/cat/0.png:cat a/b/dog/x/0.png:dog"}, ""),
    ({"train": "bus/0.png:bus train/0.png:train"}, ""),
    ({"train": "bullet_train/0.png:bullet_train test_tube/0.png:test_tube"}, ""),
    ({"train": "invalid/0.png:invalid valid/0.png:valid"}, ""),
    ({"train": "a.png test_1.png"}, ""),
    ({"train": "images_001/0.png images_002/0.png"}, ""),
    (
        {"train": "p/train/a/0.png:a p/train/b/0.png:b", "test": "p/test/b/0.png:b"},
        "p/logo.png",
    ),
    (
        {"train": "train/a/images/0.png:a train/b/images/0.png:b", "val": "val/images/0.png"},
        "wnids.txt",
    ),
    (
        {
            "train": "seg_train/seg_train/a/0.png:a seg_train/seg_train/b/0.png:b",
            "test": "seg_test/seg_test/a/0.png:a",
            "seg_pred": "seg_pred/seg_pred/0.png",
        },
        "",
    ),
    ({"train": "a/train/0.png:a b/train/0.png:b", "test": "b/test/0.png:b"}, ""),
    ({"train": "train2017/0.png", "val": "val2017/0.png"}, ""),
    ({name: f"{name}/0.png" for name in ("trainA", "trainB", "testA", "testB")}, ""),
    ({"train": "train/a/0.png:a train/b/0.png:b", "unlabeled": "unlabeled/0.png"}, ""),
    ({"train": "train_0.png train_1.png", "test": "test_0.png"}, ""),
    (
        {"train": "train/bus/0.png:bus train/train/0.png:train", "test": "test/train/0.png:train"},
        "",
    ),
]


def names_in(splits):
    return " ".join(each.partition(":")[0] for some in splits.values() for each in some.split())


@pytest.mark.parametrize(("splits", "others"), TABLES + MEDIA, ids=lambda each: str(each)[:50])
def test_splits_and_classes(tmp_path, caplog, splits, others):
    assert converted(write(tmp_path, names_in(splits), others)) == splits and not caplog.text


# The files, words of the refusal, and what each piece of its advice gives.
REFUSED = [
    (
        "train.csv test.csv sample_submission.csv",
        "not which one holds 'sample_submission.csv'",
        [{"train": "train.csv", "test": "test.csv"}],
    ),
    ("train.csv extra.csv", "extra.csv", [{"train": "train.csv"}]),
    ("train/0.csv other/0.csv", "other/0.csv", [{"train": "train/0.csv"}]),
    (
        "a_train.txt a_test.txt b.txt",
        "b.txt",
        [{"train": "a_train.txt", "test": "a_test.txt"}, {"train": "a_test.txt a_train.txt b.txt"}],
    ),
    (
        "data.csv holdout.csv",
        "data.csv",
        [{"train": "data.csv", "holdout": "holdout.csv"}, {"train": "data.csv holdout.csv"}],
    ),
    (
        "train/val.csv test/0.csv",
        "different splits",
        [{"val": "train/val.csv", "test": "test/0.csv"}],
    ),
    ("a.json a.jsonl", "copies", [{"train": "a.json"}, {"train": "a.json a.jsonl"}]),
    ("0.png 0.txt 1.txt", "several", [{"train": "0.png"}, {"train": "0.txt 1.txt"}]),
    (
        {"0.png": None, "1.png": None, "metadata.csv": None},
        '"file_name"',
        [{"train": "0.png 1.png"}, {"train": "metadata.csv"}],
    ),
    (
        "train/train/a/0.png train/val/a/0.png test/a/0.png",
        "different splits",
        [
            {
                "train": "train/train/a/0.png:a",
                "val": "train/val/a/0.png:a",
                "test": "test/a/0.png:a",
            }
        ],
    ),
    (
        "train/train.csv train/val.csv",
        "named as different splits",
        [{"train": "train/train.csv", "val": "train/val.csv"}],
    ),
    (
        "train.csv dev_matched.csv dev_other.csv",
        "one dev split or several",
        [{"train": "train.csv", "dev_matched": "dev_matched.csv", "dev_other": "dev_other.csv"}],
    ),
    (
        dict.fromkeys(["X_train.csv", "X_test.csv"])
        | dict.fromkeys(["y_train.csv", "y_test.csv"], "y,z\n1,2\n"),
        "different columns",
        [{"train": "X_train.csv", "test": "X_test.csv"}],
    ),
    (
        "train.csv train_full.csv val.csv",
        "'train_full.csv' may be more training data",
        [
            {"train": "train.csv", "val": "val.csv"},
            {"train": "train.csv train_full.csv", "val": "val.csv"},
        ],
    ),
    (
        "train/0.csv train_small/0.csv test/0.csv",
        "may be more training data",
        [{"train": "train/0.csv", "test": "test/0.csv"}],
    ),
    ("a.csv b.jsonl", "several formats", [{"train": "a.csv"}, {"train": "b.jsonl"}]),
    ("train.csv test.jsonl", "several formats", [{"train": "train.csv", "test": "test.jsonl"}]),
    (
        "train.txt test.txt vocab.json",
        "several formats",
        [{"train": "train.txt", "test": "test.txt"}, {"train": "vocab.json"}],
    ),
    (
        "train.csv train/0.png train/1.png",
        "several formats.*metadata.csv",
        [{"train": "train/0.png train/1.png"}, {"train": "train.csv"}],
    ),
    ("0.png 1.png 0.wav 1.wav", "several", [{"train": "0.png 1.png"}, {"train": "sound sound"}]),
    ("0.png 1.png 2.heic", "2.heic is image", [{"train": "0.png 1.png"}]),
    ("0.m4a 1.m4a", "m4a is audio.*FLAC", []),
    (
        "cat/0.png dog/0.png test/0.png",
        "not which one holds",
        [
            {"test": "test/0.png", "train": "cat/0.png:cat dog/0.png:dog"},
            {"train": "cat/0.png:cat dog/0.png:dog test/0.png:test"},
        ],
    ),
    ("a/0.png b/0.png 1.png 2.png", "have no class", [{"train": "a/0.png:a b/0.png:b"}]),
    (
        "train/0.png test/0.png 1.png 2.png",
        "not which one holds",
        [{"train": "train/0.png", "test": "test/0.png"}],
    ),
    ("images/0.png masks/0.png", "not like a class", [{"train": "images/0.png"}]),
    ("k=1/0.csv k=2/0.csv all.csv", "not partitioned", [{"train": "k=1/0.csv k=2/0.csv"}]),
    ("talk.png talk.txt", "file_name", [{"train": "talk.png"}]),
    (
        "images/a.png images/b.png labels/a.txt",
        "file_name",
        [{"train": "images/a.png images/b.png"}],
    ),
    ("a/0.png b/0.png boxes.csv", "metadata.csv", [{"train": "a/0.png:a b/0.png:b"}]),
    (
        {"0.png": None, "1.png": None, "all.txt": "1.png a cat"},
        "captions",
        [{"train": "0.png 1.png"}],
    ),
    ("a.csv b.xlsx", "b.xlsx", [{"train": "a.csv"}]),
    ({"users.csv": None, "z.csv": "id,sum\n1,2\n"}, "different columns", [{"train": "users.csv"}]),
    (
        "a-0-of-3.csv a-2-of-3.csv",
        "1 of 3 shards.*a-1-of-3.csv",
        [{"train": "a-0-of-3.csv a-2-of-3.csv"}],
    ),
    ("a-000.csv a-001.csv a-003.csv", "a-002.csv", [{"train": "a-000.csv a-001.csv a-003.csv"}]),
    (
        "a-0-of-999999999.csv a-1-of-999999999.csv",
        "and 999,999,992 more",
        [{"train": "a-0-of-999999999.csv a-1-of-999999999.csv"}],
    ),
    ("_temporary/0/a.csv", "what a writer left", []),
    (f"a{SHARD} a-00000-of-00002.parquet", "two different writes", []),
    ("data/0.parquet metadata/v1.metadata.json", "Iceberg", []),
]


@pytest.mark.parametrize(("files", "words", "results"), REFUSED, ids=lambda each: str(each)[:40])
def test_a_refusal_gives_advice_that_works(tmp_path, files, words, results):
    suggested = advice(write(tmp_path, files), words)
    found = [converted(tmp_path, **arguments) for arguments in suggested]
    assert found[: len(results)] == results and bool(found) == bool(results)


def test_advice_stays_short_for_many_classes(tmp_path):
    write(tmp_path, "1.png 2.png", " ".join(f"{name}/0.png" for name in "abcdefghijklmn"))
    assert advice(tmp_path, "have no class") == [{"splits": {"train": "*/*"}}]
    assert converted(tmp_path, splits={"train": "*/*"})["train"].count(":") == 14


def test_an_earlier_output_inside_the_input_is_not_read(tmp_path):
    jf.convert(write(tmp_path, "a.txt"), tmp_path / "out")
    assert converted(tmp_path) == {"train": "a.txt"}


def test_a_suffix_may_name_the_split(tmp_path):
    write(tmp_path, "cooking.train cooking.valid")
    assert converted(tmp_path, format="text") == {
        "train": "cooking.train",
        "valid": "cooking.valid",
    }


def test_joined_split_folders_are_not_classes(tmp_path):
    write(tmp_path, "train/a/0.png train/b/0.png test/b/0.png")
    [joined] = advice(tmp_path, "no split 'all'", split="all")
    assert converted(tmp_path, **joined) == {
        "all": "test/b/0.png:b train/a/0.png:a train/b/0.png:b"
    }


def test_advice_that_names_another_input_works(tmp_path):
    write(tmp_path / "a", "x/train/good/0.png x/test/bad/0.png y/train/good/0.png")
    with pytest.raises(jf.InputError, match="one at a time, such as .*/a/x\\.$"):
        converted(tmp_path / "a")
    assert converted(tmp_path / "a/x")["test"] == "x/test/bad/0.png:bad"
    write(tmp_path / "b", "a/0.png 1.png 2.png")
    with pytest.raises(jf.InputError, match=r'the glob ".*/b/\*\*"'):
        converted(tmp_path / "b")
    assert converted(tmp_path / "b/**") == {"train": "1.png 2.png a/0.png"}


def test_content_decides_what_a_json_file_or_one_without_a_suffix_is(tmp_path):
    files = {"a.jsonl": None, "config.json": '{"rows": 3}', "part-1": content("part-1.jsonl")}
    files["metadata.json"] = '[{"origin": "metadata.json"}]'
    assert converted(write(tmp_path, files)) == {"train": "a.jsonl metadata.json part-1.jsonl"}


def test_arrays_of_one_split_are_its_fields(tmp_path):
    (tmp_path / "in").mkdir()
    for name, rows in {"x_train": 3, "y_train": 3, "x_test": 2, "y_test": 2}.items():
        np.save(tmp_path / f"in/{name}.npy", np.arange(rows))
    assert len(jf.convert(tmp_path / "in", tmp_path / "out")) == 3
    assert len(jf.load(tmp_path / "out", "test").schema) == 2


def test_splits_say_outright_which_files_are_which(tmp_path):
    write(tmp_path, "a/test.csv a/train.csv b/0.jsonl c.csv x[1].csv x1.csv")
    splits = {"fit": ["a/*.csv", "x[1].csv"], "check": "b"}
    expected = {"fit": "a/test.csv a/train.csv x[1].csv", "check": "b/0.jsonl"}
    assert converted(tmp_path, splits=splits) == expected
    assert converted(tmp_path, splits=splits, split="check") == {"check": "b/0.jsonl"}
    assert converted(tmp_path, splits={"s": tmp_path / "{c,x1}.csv"}) == {"s": "c.csv x1.csv"}
    for splits, words in [
        ({"train": "*.tsv"}, r"matches '\*.tsv'"),
        ({"train": ["c.csv"], "test": "*.csv"}, "c.csv matches both"),
        ({"a/b": "c.csv"}, "plain name"),
        ({"train": []}, "must be a glob"),
        ("c.csv", "must be a dict"),
    ]:
        with pytest.raises(jf.InputError, match=words):
            converted(tmp_path, splits=splits)
    for source in (tmp_path / "c.csv", [{"a": 1}]):
        with pytest.raises(jf.InputError, match="splits"):
            converted(source, splits={"train": "*"})


@pytest.mark.parametrize("pattern", ["{}", "{}/*/*.png", "{}/**"])
def test_given_splits_number_their_classes_alike(tmp_path, pattern):
    write(tmp_path / "in", "x/b/0.png y/a/0.png y/b/0.png")
    splits = {"test": pattern.format("x"), "train": pattern.format("y")}
    train = jf.convert(tmp_path / "in", tmp_path / "out", splits=splits)
    test = jf.load(tmp_path / "out", "test")
    assert (train.column("label").tolist(), test.column("label").tolist()) == ([0, 1], [1])


CARD = """---
configs:
- config_name: no
  data_files:
  - {split: train, path: no/fit-*}
  - {split: few_shot, path: [no/a.csv, no/b.csv]}
  - {split: test, path: no/absent.csv}
- config_name: folder
  data_dir: more
- config_name: bars
  data_files: bars.csv
  sep: "!"
---
# A card
"""


def test_a_card_declares_subsets_and_splits(tmp_path):
    root = write(tmp_path / "repository", "no/fit-0.csv no/a.csv no/b.csv more/train.csv")
    write(root, "no/fit-old/0.csv")  # on the hub, a wildcard matches no folder
    write(root, {"more/test.csv": None, "bars.csv": "origin!n\nbars!1\n", "README.md": CARD})
    [chosen] = advice(tmp_path, "subsets 'no', 'folder', 'bars'")
    [present] = advice(root, "lists 'no/absent.csv'", **chosen)
    assert converted(root, **present)["few_shot"] == "no/a.csv no/b.csv"
    assert converted(root, split="train", **chosen) == {"train": "no/fit-0.csv"}
    in_folder = {"train": "more/train.csv", "test": "more/test.csv"}
    assert converted(root, format_options={"subset": "folder"}) == in_folder
    assert converted(root, format_options={"subset": "bars"}) == {"train": "bars"}
    write(
        root, {"README.md": CARD.replace("more\n", "more\n  default: true\n").replace("\n", "\r\n")}
    )
    assert converted(root) == in_folder
    shutil.rmtree(root / "more")
    with pytest.raises(jf.InputError, match="'folder' are not in"):
        converted(root, format_options={"subset": "folder"})
    write(root, {"README.md": "---\nconfigs: [\n---\n"})
    with pytest.raises(jf.InputError, match="dataset card.*splits"):
        converted(root)
    assert converted(root, splits={"train": "no/a.csv"}) == {"train": "no/a.csv"}


def test_a_subset_of_only_test_rows_is_not_train(tmp_path):
    write(tmp_path, {"more/test.csv": None, "README.md": CARD})
    assert converted(tmp_path) == {"test": "more/test.csv"}


def test_metadata_that_names_a_partition_beside_splits_is_refused(tmp_path):
    names = ["k=1/0.png", "test/0.png", "train/0.png"]
    write(tmp_path, " ".join(names), {"metadata.csv": "\n".join(["file_name", *names])})
    [joined] = advice(tmp_path, "'k=1/0.png' outside them")
    assert converted(tmp_path, **joined) == {"train": " ".join(names)}


def test_metadata_is_found_whatever_its_size_and_keeps_splits_apart(tmp_path):
    rows = [{"file_name": f"{split}/0.png", "note": "word " * 99} for split in ("train", "test")]
    write(tmp_path / "a", "train/0.png test/0.png test/unnamed.png")
    write(tmp_path / "a", {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    [named] = advice(tmp_path / "a", "No row.*test/unnamed.png")
    assert converted(tmp_path / "a", **named) == {"train": "train/0.png", "test": "test/0.png"}
    (tmp_path / "a/test/unnamed.png").unlink()
    write(tmp_path / "a", {"1.png": None, "metadata.csv": "file_name\n1.png\n"})
    [joined] = advice(tmp_path / "a", "'1.png' outside them")
    assert converted(tmp_path / "a", **joined) == {"train": "1.png train/0.png test/0.png"}

    tables = {f"x/{split}/metadata.csv": "file_name\n0.png\n" for split in ("train", "val")}
    write(tmp_path / "b", "x/train/0.png x/val/0.png", tables)
    assert converted(tmp_path / "b") == {"train": "x/train/0.png", "val": "x/val/0.png"}


def test_metadata_as_a_spreadsheet_saves_it_or_broken(tmp_path):
    write(tmp_path, "b/0.png", {"metadata.csv": "File Name;n\r\nb\\0.png;1\r\n"})
    assert converted(tmp_path) == {"train": "b/0.png"}
    (tmp_path / "metadata.csv").unlink()
    with pytest.raises(jf.InputError, match="metadata.jsonl, line 1"):
        converted(write(tmp_path, {"metadata.jsonl": "{'file_name': 'a/0.png'}\n"}))


def test_metadata_pairs_images_with_masks(store, tmp_path):
    table = "file_name,mask_file_name\nimages/0.png,masks/0.png\n"
    data = store(write(tmp_path, "images/0.png masks/0.png", {"metadata.csv": table}))
    assert data.schema == {"image": jf.fields.Image(), "mask": jf.fields.Image()}


def test_metadata_names_files_from_its_own_folder_only(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, "0.png in/1.png"))
    write(tmp_path, {"in/metadata.csv": "file_name\n1.png\n0.png\n"})
    with pytest.raises(jf.InputError, match="line 3.*no file .*in/0.png"):
        converted("in")
    assert converted("in", on_error="skip") == {"train": "in/1.png"}
    for path in ("../0.png", tmp_path / "0.png"):
        write(tmp_path, {"in/metadata.csv": f"file_name\n1.png\n{path}\n"})
        [named] = advice("in", "outside that folder")
        assert converted("in", **named) == {"train": "in/1.png 0.png"}


def test_audio_that_cannot_be_decoded_is_refused_as_audio(tmp_path):
    write(tmp_path, {"0.m4a": None, "metadata.csv": "file_name,n\n0.m4a,1\n"})
    for format in (None, "audio"):
        with pytest.raises(jf.InputError, match="0.m4a is audio"):
            converted(tmp_path, format=format)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "txt"])
def test_partition_columns(store, tmp_path, suffix):
    folders = ["k=2/zip=007/w=0.5/c=a%2Fb", "k=10/zip=12/w=2/c=__HIVE_DEFAULT_PARTITION__"]
    write(tmp_path, " ".join(f"{folder}/0.{suffix}" for folder in folders))
    expected = [(2, "007", 0.5, "a/b"), (10, "12", 2.0, None)]
    for source in (tmp_path, tmp_path / f"**/*.{suffix}"):
        assert [(r["k"], r["zip"], r["w"], r["c"]) for r in store(source)] == expected
    schema = {"k": jf.fields.Text(), "zip": jf.fields.Array("int8")}
    assert [(r["k"], r["zip"]) for r in store(tmp_path, schema=schema)] == [("2", 7), ("10", 12)]


def test_a_table_that_arrow_partitioned_by_split(tmp_path):
    table = pa.table({"x": [1, 2, 3], "split": ["train", "test", "train"], "y": ["a", "a", "b"]})
    pq.write_to_dataset(table, tmp_path / "in", partition_cols=["y", "split"])
    train = jf.convert(tmp_path / "in", tmp_path / "out")
    assert [*train, *jf.load(tmp_path / "out", "test")] == table.take([0, 2, 1]).to_pylist()


def test_files_that_are_joined_outright_may_lack_a_partition(store, tmp_path):
    data = store(write(tmp_path, "all.csv k=1/0.csv"), splits={"train": "**"})
    assert [row["k"] for row in data] == [None, 1]


def test_a_partition_column_that_the_files_hold_too_is_theirs(store, tmp_path):
    assert list(store(write(tmp_path, {"k=1/0.jsonl": '{"k": "1"}'}))) == [{"k": "1"}]


def delta_log(*commits, first=0):
    return {
        f"_delta_log/{number:020}.json": "\n".join(map(json.dumps, actions))
        for number, actions in enumerate(commits, first)
    }


def added(path, **more):
    return {"add": {"path": path, **more}}


def test_a_delta_table_gives_its_present_rows(tmp_path):
    write(tmp_path, "k=a%2Fb/old.parquet k=a%2Fb/new.parquet k=c/failed.parquet")
    old, new = "k=a%252Fb/old.parquet", "k=a%252Fb/new.parquet"
    write(tmp_path, delta_log([added(old)], [{"remove": {"path": old}}, added(new)]))
    for source in (tmp_path, tmp_path / "*/*.parquet", tmp_path / "k=a%2Fb"):
        assert converted(source) == {"train": "k=a%2Fb/new.parquet"}

    shutil.rmtree(tmp_path / "_delta_log")
    write(tmp_path, delta_log([added(new)], first=8))
    with pytest.raises(jf.InputError, match="Delta.*version 0 is missing"):
        converted(tmp_path)
    pq.write_table(pa.Table.from_pylist([added(old)]), checkpoint := io.BytesIO())
    write(tmp_path, {f"_delta_log/{7:020}.checkpoint.parquet": checkpoint.getvalue()})
    assert converted(tmp_path) == {"train": "k=a%2Fb/new.parquet k=a%2Fb/old.parquet"}


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (added("a.parquet", deletionVector={"cardinality": 1}), "deletion vectors"),
        (added("b.parquet"), "b.parquet is missing"),
        (added("a.parquet", partitionValues={"k": "1"}), "partitions"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "column names"),
        ({"add": 3}, "damaged"),
    ],
)
def test_a_delta_table_that_would_be_misread_is_refused(tmp_path, action, words):
    with pytest.raises(jf.InputError, match=f"Delta table.*{words}"):
        converted(write(tmp_path, "a.parquet", delta_log([action])))


@pytest.mark.parametrize("name", ["test.csv", "test.parquet", "test.zip", "test/0.png"])
def test_a_git_lfs_pointer_is_refused(tmp_path, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 1234\n"
    write(tmp_path, {name: pointer, name.replace("test", "train").replace("zip", "csv"): None})
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(jf.InputError, match=f"{name} is a Git LFS pointer"):
            converted(source)
    if not name.endswith("zip"):
        assert list(converted(tmp_path, split="train")) == ["train"]


def test_partitions_that_spell_one_number_stay_apart(tmp_path, store):
    write(tmp_path, "s=1.1/0.csv s=1.10/0.csv")
    assert list(store(tmp_path).column("s")) == ["1.1", "1.10"]
    assert store(tmp_path, schema={"s": jf.fields.Array("float64")}).column("s")[1] == 1.1


def test_a_glob_may_choose_shards_but_not_miss_one(tmp_path):
    write(tmp_path, "a-0-of-3.csv a-1-of-3.csv a-2-of-3.csv")
    assert converted(tmp_path / "a-[02]*") == {"train": "a-0-of-3.csv a-2-of-3.csv"}
    (tmp_path / "a-2-of-3.csv").unlink()
    [others] = advice(tmp_path / "*.csv", "a-2-of-3.csv")
    assert converted(tmp_path / "*.csv", **others) == {"train": "a-0-of-3.csv a-1-of-3.csv"}


def test_media_rows_get_their_file_name_for_a_transform(tmp_path, store):
    write(tmp_path, "images/train/a.png images/val/b.png labels/train/a.txt labels/val/b.txt")

    def with_boxes(row):
        path = row["file_name"].replace("images", "labels").replace("png", "txt")
        return row | {"boxes": (tmp_path / path).read_text()}

    options = {"format": "image", "format_options": {"file_name": True}}
    assert store(tmp_path, transform=with_boxes, **options)[0]["boxes"] == "labels/train/a.txt"
    write(tmp_path / "x", "in/a/0.png", {"in/metadata.csv": "file_name,n\na/0.png,1\n"})
    assert store(tmp_path / "x", **options)[0]["file_name"] == "in/a/0.png"


def test_a_table_that_deltalake_has_written_and_changed(tmp_path, store):
    deltalake = pytest.importorskip("deltalake")
    for first in (0, 4):
        rows = pa.table({"x": range(first, first + 4), "k": ["a b", "c"] * 2})
        deltalake.write_deltalake(tmp_path, rows, mode="append", partition_by=["k"])
        deltalake.DeltaTable(tmp_path).delete(f"x = {first + 1}")
        deltalake.DeltaTable(tmp_path).create_checkpoint()
    deltalake.DeltaTable(tmp_path).delete("x = 0")
    found = sorted((row["x"], row["k"]) for row in store(tmp_path))
    assert found == [(2, "a b"), (3, "c"), (4, "a b"), (6, "a b"), (7, "c")]


@pytest.mark.parametrize("given", ["outer/data", "outer/data/train", "outer", "view"])
def test_a_stored_dataset_gives_its_rows_and_never_its_bytes(tmp_path, store, given):
    data = jf.convert([{"x": 1}, {"x": 2}], tmp_path / "outer/data")
    data[:].save_view(tmp_path / "view")
    assert list(store(tmp_path / given)) == [{"x": 1}, {"x": 2}]


def test_a_folder_of_stored_datasets_is_refused(tmp_path, store):
    for name in "ab":
        jf.convert([{"x": 1}], write(tmp_path, "README.md") / name)
    with pytest.raises(jf.InputError, match="several jaxfeed datasets.*list of their folders"):
        store(tmp_path)
    assert list(store([tmp_path / "a", tmp_path / "b"])) == [{"x": 1}, {"x": 1}]


def test_listed_cards_keep_their_classes_or_are_refused(tmp_path, store):
    card = "---\ndataset_info: {features: [{name: y, dtype: {class_label: {names: [%s]}}}]}\n---\n"
    for name, classes in {"a": "cat, dog", "b": "cat, dog", "c": "dog, cat"}.items():
        write(tmp_path / name, {"README.md": card % classes, "train.csv": f"x,y\n{name},1\n"})
    assert store([tmp_path / "a", tmp_path / "b"]).schema["y"] == jf.fields.Label(["cat", "dog"])
    with pytest.raises(jf.InputError, match="give 'y' the same classes"):
        store([tmp_path / "a", tmp_path / "c"])


def test_listed_datasets_keep_their_tokenizer_or_are_refused(tmp_path, store):
    for name, word in {"a": "one", "b": "one", "c": "two"}.items():
        model = {"type": "WordLevel", "vocab": {word: 0}, "unk_token": word}
        write(tmp_path, {f"{name}.json": json.dumps({"model": model})})
        options = {"tokenizer": tmp_path / f"{name}.json", "eos_id": False}
        jf.convert([{"text": word}], tmp_path / name, **options)
    joined = store([tmp_path / "a", tmp_path / "b"])
    with pytest.raises(jf.InputError, match="ids mean different things"):
        jf.concat([joined, jf.load(tmp_path / "c")])
    with pytest.raises(jf.InputError, match="ids mean different things"):
        store([tmp_path / "a", tmp_path / "c"])


@pytest.mark.parametrize(
    ("names", "are_pairs"),
    [
        ("x64_09 x64_10 y_9 y_10", True),
        ("in/x_0 in/x_1 out/y_0 out/y_1", True),
        ("a/x b/x a/y b/y", True),
        ("x_0 x_1 y_1 y_0", False),
        ("x_0 x_1 y_1 y_2", False),
        ("a/x b/x b/y c/y", False),
    ],
)
def test_arrays_are_fields_of_one_row_only_if_numbered_alike(tmp_path, store, names, are_pairs):
    paths = [tmp_path / f"{name}.npy" for name in names.split()]
    for number, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        np.save(path, [number])
    if are_pairs:
        assert list(store(paths)) == [{"x": 0, "y": 2}, {"x": 1, "y": 3}]
    else:
        with pytest.raises(jf.InputError, match="may not belong together"):
            store(paths)


@pytest.mark.parametrize("first", [0, 1])
def test_numbered_class_folders_get_declared_names_in_the_order_of_their_numbers(tmp_path, first):
    root = write(tmp_path / "in", " ".join(f"{first + number}/0.png" for number in range(11)))
    named = jf.convert(root, tmp_path / "a", schema={"label": jf.fields.Label(list("abcdefghijk"))})
    assert named.column("label").tolist() == list(range(11))
    shutil.rmtree(root / "3")
    with pytest.raises(jf.InputError, match="no class named"):
        jf.convert(root, tmp_path / "b", schema=named.schema)


def arrays(root, names):
    for number, name in enumerate(names.split()):
        (root / name).parent.mkdir(exist_ok=True, parents=True)
        np.save(root / name, [number])
    return root


@pytest.mark.parametrize(
    "names",
    [
        "0_train_x 1_train_x 0_train_y 1_train_y test_x test_y",
        "x_0_train x_1_train y_0_train y_1_train x_test y_test",
        "train-x-00000-of-00002 train-x-00001-of-00002 train-y-00000-of-00002 "
        "train-y-00001-of-00002 test-x-00000-of-00001 test-y-00000-of-00001",
    ],
)
def test_arrays_follow_each_other_wherever_their_numbers_stand(tmp_path, store, names):
    data = store(arrays(tmp_path, names))
    assert list(data) == [{"x": 0, "y": 2}, {"x": 1, "y": 3}]


def test_folders_of_arrays_that_may_be_fields_are_refused(tmp_path, store):
    [stacked] = advice(arrays(tmp_path / "a", "images/0 images/1 masks/0 masks/1"), "same rows")
    assert store(tmp_path / "a", **stacked).column("data").tolist() == [0, 1, 2, 3]
    assert len(store(arrays(tmp_path / "b", "day1/0 day2/0"))) == 2


def test_advice_holds_out_every_file_that_looks_like_it(tmp_path):
    apart, _ = advice(write(tmp_path, "atrain.csv btrain.csv aval.csv bval.csv"), "held out")
    found = converted(tmp_path, **apart)
    assert found == {"train": "atrain.csv btrain.csv", "val": "aval.csv bval.csv"}


def test_files_that_a_link_shows_again_are_not_stored_twice(tmp_path):
    (write(tmp_path, "v2/a.jsonl") / "latest").symlink_to("v2")
    without, _ = advice(tmp_path, "copies of each other")
    assert converted(tmp_path, **without) == {"train": "v2/a.jsonl"}


def test_numbered_arrays_beside_one_without_a_number_are_fields(tmp_path, store):
    data = store(arrays(tmp_path, "x1_train x2_train y_train x1_test x2_test y_test"))
    assert list(data) == [{"x1": 0, "x2": 1, "y": 2}]


def test_another_programs_manifest_and_index_are_no_dataset(tmp_path):
    write(tmp_path, {"a.csv": None, "manifest.json": '{"model": "m"}', "vectors.index": "x"})
    assert converted(tmp_path) == {"train": "a.csv"}
