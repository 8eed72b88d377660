"""Names that only look like splits are none, and names that are splits are never joined."""

import gzip
import pathlib
import re

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.conversion.finding import splits as split_names
from tests.conversion.advice import arguments_in
from tests.conversion.trees import advice, content, contents, converted, tarred, write


@pytest.mark.parametrize(
    "records",
    [
        "team=dev/0.csv team=test/0.csv",
        "env=dev/0.csv env=prod/0.csv env=test/0.csv",
        "cat/0.png:cat cat/x/0.png:cat dog/0.png:dog",
    ],
)
def test_these_stay_one_split(tmp_path, caplog, records):
    assert converted(write(tmp_path, re.sub(r":\w+", "", records))) == {"train": records}
    assert not caplog.text


@pytest.mark.parametrize(
    "splits",
    [
        {"train": "fold=train/0.csv", "test": "fold=test/0.csv"},
        {"train": "eng.train.txt", "test": "eng.testa.txt"},
        {"train": "wiki_train.txt", "test": "news_test.txt"},
        {"train": "train_de.txt train_en.txt", "test": "test_fr.txt"},
        {"train": "wiki.train.txt", "valid": "ptb.valid.txt", "test": "ptb.test.txt"},
        {"train": "TRAIN.csv", "val": "Val.csv"},
    ],
)
def test_these_are_splits(tmp_path, splits):
    assert converted(write(tmp_path, " ".join(splits.values()))) == splits


def test_a_suffix_such_as_testa_is_a_split(tmp_path):
    write(tmp_path, "eng.train eng.testa")
    assert converted(tmp_path, format="text") == {"train": "eng.train", "test": "eng.testa"}


OTHER_COLUMNS = "y,z\n1,2\n"
# The files, words of the refusal, and what its first piece of advice gives.
REFUSED = [
    (
        "reviews.csv reviews_test.csv",
        "reviews.csv",
        {"train": "reviews.csv", "test": "reviews_test.csv"},
    ),
    ("imdb.txt imdb_heldout.txt", "imdb.txt", {"train": "imdb.txt", "heldout": "imdb_heldout.txt"}),
    (
        "plan_a.txt plan_a_test.txt",
        "plan_a.txt",
        {"train": "plan_a.txt", "test": "plan_a_test.txt"},
    ),
    ("a/0.csv b_dev/0.csv", "a/0.csv", {"train": "a/0.csv", "dev": "b_dev/0.csv"}),
    ("cat_1.png cat_1_test.png", "cat_1.png", {"train": "cat_1.png", "test": "cat_1_test.png"}),
    ("mytest.csv mytrain.csv", "held out", {"train": "mytrain.csv", "test": "mytest.csv"}),
    ("src/a.txt test/b.txt", "src/a.txt", {"train": "src/a.txt", "test": "test/b.txt"}),
    ("a/0.png b/0.png val/0.png", "a/0.png", {"train": "a/0.png:a b/0.png:b", "val": "val/0.png"}),
    (
        "train/a.csv train/a_val.csv test/a.csv",
        "different splits",
        {"train": "train/a.csv", "val": "train/a_val.csv", "test": "test/a.csv"},
    ),
    (
        "eng.train.txt eng.testa.txt eng.testb.txt",
        "one test split or several",
        {"train": "eng.train.txt", "test_a": "eng.testa.txt", "test_b": "eng.testb.txt"},
    ),
    (
        "job=training/0.csv job=dev/0.csv job=sales/0.csv",
        'column "job" may be splits',
        {name: f"job={name}/0.csv" for name in ("training", "dev", "sales")},
    ),
    ("data.csv test.csv", "data.csv", {"train": "data.csv", "test": "test.csv"}),
    (
        "1.png 2.png test/0.png val/0.png",
        "not which one holds",
        {"train": "1.png 2.png", "test": "test/0.png", "val": "val/0.png"},
    ),
    (
        dict.fromkeys(["train-0.csv", "train-1.csv", "test.csv"]) | {"train_y.csv": OTHER_COLUMNS},
        "different columns",
        {"train": "train-0.csv train-1.csv", "test": "test.csv"},
    ),
    (
        "train.csv test.csv test.csv.gz",
        "copies of each other",
        {"train": "train.csv", "test": "test.csv"},
    ),
    (
        "train/k=1/0.csv test/k=1/0.csv test/all.csv",
        "not partitioned",
        {"train": "train/k=1/0.csv", "test": "test/k=1/0.csv"},
    ),
    (
        "train/a/0.png train/b/0.png test/a/0.png test/b/0.png test/1.png test/2.png",
        "have no class",
        {"train": "train/a/0.png:a train/b/0.png:b", "test": "test/a/0.png:a test/b/0.png:b"},
    ),
    (
        "train/images/0.png train/masks/0.png test/images/0.png test/masks/0.png",
        "not like a class",
        {"train": "train/images/0.png", "test": "test/images/0.png"},
    ),
]


@pytest.mark.parametrize(("files", "words", "result"), REFUSED, ids=lambda each: str(each)[:30])
def test_advice_keeps_all_splits(tmp_path, files, words, result):
    write(tmp_path, files)
    if (packed := tmp_path / "test.csv.gz").exists():
        packed.write_bytes(gzip.compress(content("test.csv")))
    first, *others = advice(tmp_path, words)
    assert converted(tmp_path, **first) == result
    for joining in others:
        assert len(" ".join(converted(tmp_path, **joining).values()).split()) == len(
            contents(files)
        )


@pytest.mark.parametrize(
    ("files", "outer", "copy"),
    [
        ("daisy/0.png rose/0.png", "flowers/", "flowers/flowers/"),
        ("train/a/0.png train/b/0.png test/a/0.png", "", "xray/"),
        ("a/0.png b/0.png", "train/", "train/train/"),
        ("train.csv test.csv", "", "titanic/"),
        ("rows.csv", "", "rows/"),
    ],
)
def test_a_nested_copy_is_refused(tmp_path, files, outer, copy):
    write(tmp_path / outer, files)
    expected = converted(tmp_path)
    write(tmp_path / copy, files)
    with pytest.raises(jf.InputError, match="may be a copy") as caught:
        converted(tmp_path)
    assert converted(re.search(r"give (\S+) as the input", str(caught.value))[1]) == expected


def test_a_tar_of_a_corpus_is_not_one_sample(tmp_path):
    for name in ("ptb", "wikitext-103"):
        splits = {split: f"data/{name}.{split}.txt" for split in ("train", "valid", "test")}
        write(tmp_path, {"a.tar": tarred(" ".join(splits.values()))})
        assert converted(tmp_path / "a.tar") == splits
    write(tmp_path, {"b.tar": tarred("news.de.jsonl news.en.jsonl")})
    assert converted(tmp_path / "b.tar") == {"train": "news.de.jsonl news.en.jsonl"}


@pytest.mark.parametrize("tars", [["train test"], ["train", "test"]])
def test_split_folders_in_a_webdataset_are_not_joined(tmp_path, store, tars):
    for number, splits in enumerate(tars):
        members = {
            f"{s}/{n}.{e}": "1" for s in splits.split() for n in "01" for e in ("txt", "cls")
        }
        write(tmp_path, {f"shard-{number}.tar": tarred(members)})
    with pytest.raises(jf.InputError, match="named as different splits") as caught:
        store(tmp_path)
    test, as_test, train, as_train, joining = arguments_in(str(caught.value))
    for split, options in {"test": test | as_test, "train": train | as_train}.items():
        assert options["split"] == split
        assert [row["__key__"] for row in store(tmp_path, **options)] == [
            f"{split}/0",
            f"{split}/1",
        ]
    assert len(store(tmp_path, **joining)) == 4


def test_arrays_have_the_same_fields_in_all_splits(tmp_path, store):
    (tmp_path / "in").mkdir()
    for name in ("x_train", "train_labels", "x_test", "test_labels"):
        np.save(tmp_path / f"in/{name}.npy", np.arange(2))
    for split in ("train", "test"):
        assert set(store(tmp_path / "in", split=split).schema) == {"x", "labels"}
    assert set(store(tmp_path / "in/*train*").schema) == {"x_train", "train_labels"}


def test_the_manual_names_every_word_for_a_split():
    manual = (pathlib.Path(__file__).parents[2] / "docs/inputs.md").read_text()
    section = manual.partition("### Names of splits")[2].partition("\n#")[0]
    words = {*split_names.MEANINGS, *split_names.OTHER_SPLITS}
    assert words <= set(re.findall("[a-z]+", section))


@pytest.mark.parametrize("train", [["a/train", "b/train"], "*/train"])
def test_classes_lie_below_the_split_folders_that_are_joined(tmp_path, train):
    write(tmp_path, "a/train/cat/1.png a/train/dog/2.png b/train/cat/3.png a/test/dog/4.png")
    assert converted(tmp_path, splits={"train": train, "test": "a/test"}) == {
        "train": "a/train/cat/1.png:cat a/train/dog/2.png:dog b/train/cat/3.png:cat",
        "test": "a/test/dog/4.png:dog",
    }


@pytest.mark.parametrize(
    ("names", "splits", "words"),
    [
        ("train/cat/1.png train/dog/2.png x/y/cat/3.png", {"train": ["train", "x/y"]}, "no class"),
        ("cat/1.png dog/2.png train/cat/3.png train/dog/4.png", {"train": "**"}, "no class"),
        ("train/cat/1.png train/dog/2.png test/Cat/3.png test/Dog/4.png", None, "two labels"),
        (
            "train/train_a/1.png train/train_b/2.png test/test_a/3.png test/test_b/4.png",
            None,
            "two labels",
        ),
    ],
)
def test_folders_that_would_give_wrong_labels_are_refused(tmp_path, names, splits, words):
    with pytest.raises(jf.InputError, match=words):
        converted(write(tmp_path, names), splits=splits)


@pytest.mark.parametrize("name", ["fold{}/{}.csv", "cv{}_{}.csv"])
def test_folds_of_a_cross_validation_are_not_joined(tmp_path, name):
    write(tmp_path, " ".join(name.format(n, split) for n in (0, 1) for split in ("train", "val")))
    with pytest.raises(jf.InputError, match="one at a time") as refusal:
        converted(tmp_path)
    found = converted(tmp_path, **arguments_in(str(refusal.value))[0])
    assert found == {split: name.format(0, split) for split in ("train", "val")}


def test_listed_folders_number_their_classes_alike_in_all_splits(tmp_path):
    write(tmp_path, "x/train/a/0.png x/train/b/0.png x/test/b/0.png")
    write(tmp_path, "y/train/c/0.png y/train/d/0.png y/test/d/0.png")
    train = jf.convert([tmp_path / "x", tmp_path / "y"], tmp_path / "out")
    test = jf.load(tmp_path / "out", "test")
    assert train.schema == test.schema
    assert (train.column("label").tolist(), test.column("label").tolist()) == ([0, 1, 2, 3], [1, 3])


def test_a_file_that_two_inputs_name_is_not_stored_twice(tmp_path):
    write(tmp_path, "a.jsonl b.jsonl")
    with pytest.raises(jf.InputError, match="more than once"):
        converted([tmp_path / "a.jsonl", tmp_path / "*.jsonl"])


def test_a_split_that_is_made_from_itself_leaves_the_others(tmp_path):
    data = jf.convert(write(tmp_path / "in", "train.jsonl test.jsonl"), tmp_path / "out")
    jf.convert(data, tmp_path / "out", mode="overwrite", transform=lambda row: row | {"n": 1})
    assert jf.load(tmp_path / "out", "test")[0] == {"origin": "test.jsonl"}
