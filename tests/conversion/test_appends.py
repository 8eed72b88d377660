"""An append stores no row twice, and puts each in its own split, partition and class."""

import os
import re
import shutil

import pytest

import jaxfeed as jf
from tests.conversion.advice import arguments_in
from tests.conversion.trees import write


@pytest.fixture
def append(tmp_path):
    def run(source, **options):
        return jf.convert(tmp_path / source, tmp_path / "out", **{"mode": "append"} | options)

    return run


def refusal(function, *arguments, match, **options):
    with pytest.raises(jf.InputError, match=match) as caught:
        function(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "png"])
@pytest.mark.parametrize("again", ["in", "in/*", "in/a.{}"], ids=["folder", "glob", "file"])
def test_a_held_file_is_not_appended_again(tmp_path, append, suffix, again):
    append(write(tmp_path / "in", f"a.{suffix} b.{suffix}"))
    write(tmp_path / "in", f"c.{suffix}")
    os.utime(tmp_path / f"in/a.{suffix}", (1, 1))
    message = refusal(append, again.format(suffix), match=f"a.{suffix}.*twice")
    if again != "in/a.{}":
        [new] = re.findall(r"only the new files \('(.*?)'\)", message)
        assert len(append(new)) == len(append(new)) == 3
    assert len(append("in", mode="overwrite")) == 3


def test_a_grown_file_is_refused_and_one_written_anew_is_appended(tmp_path, append):
    append(write(tmp_path / "in", {"day.txt": "a\nb\n"}))
    refusal(append, write(tmp_path / "in", {"day.txt": "a\nb\nc\n"}), match="twice")
    assert len(append(write(tmp_path / "in", {"day.txt": "c\nd\ne\n"}))) == 5


@pytest.mark.parametrize(
    ("first", "more", "given", "split"),
    [
        ("a.jsonl", "test.jsonl", "test.jsonl", "test"),
        ("a.jsonl", "x_test.jsonl", "x_test.jsonl", "test"),
        ("a.jsonl", "val/0.jsonl", "val", "val"),
        ("a.jsonl", "val/0.jsonl", "val/*.jsonl", "val"),
        ("train.jsonl validation.jsonl", "news_val.jsonl", "", "validation"),
        ("a/0.png b/0.png", "val/a/0.png val/b/0.png", "val", "val"),
    ],
)
def test_held_out_data_is_not_appended_to_train(tmp_path, append, first, more, given, split):
    rows = len(append(write(tmp_path / "first", first)))
    source = write(tmp_path / "more", more) / given
    own, train = arguments_in(refusal(append, source, match="would be appended to 'train'"))
    assert own == {"split": split}
    append(source, **own)
    assert len(jf.load(tmp_path / "out", "train")) == rows
    assert len(append(source, **train)) > rows
    assert append(source).version == 2  # an identical run has nothing to do


@pytest.mark.parametrize("transform", [None, dict])
@pytest.mark.parametrize("given", ["", "/0.parquet", "/*.parquet"])
def test_one_partition_keeps_its_value(tmp_path, append, given, transform):
    append(write(tmp_path / "t", "day=1/0.parquet"), transform=transform)
    write(tmp_path / "t", "day=2/0.parquet")
    assert append(f"t/day=2{given}", transform=transform).column("day").tolist() == [1, 2]


def classes(data):
    names = data.schema["label"].names
    return [None if row["label"] is None else names[row["label"]] for row in data]


def test_one_class_folder_keeps_its_class(tmp_path, append):
    append(write(tmp_path / "in", "cat/0.png dog/0.png"))
    write(tmp_path / "more", "dog/1.png ant/0.png fox/0.png")
    assert classes(append("more/dog")) == ["cat", "dog", "dog"]
    message = refusal(append, "more/ant", match="'ant' would get none")
    parent = re.search(r"give (\S+) as the input", message)[1]
    assert classes(append(parent, **arguments_in(message)[0])) == ["cat", "dog", "dog", "ant"]
    refusal(append, "more/fox/**", match='rows without field "label"')


def test_a_copy_or_other_options_store_nothing_twice(tmp_path, append):
    append(write(tmp_path / "first", "a.txt"))
    append(write(tmp_path / "in", "b.txt"))
    assert len(append(shutil.copytree(tmp_path / "in", tmp_path / "moved"))) == 2
    for options in ({"shard_size": "1MB"}, {"compression": "zstd"}, {"transform": dict}):
        assert append("in", **options).version == 2
    refusal(append, "in", transform=lambda row: {"text": "other"}, match="twice")
    refusal(append, write(tmp_path / "moved", "c.txt"), match="twice.*c.txt")


def test_the_same_rows_again_are_not_stored_also_after_a_widening(tmp_path):
    parts = [[{"n": 1}, {"n": 2}], [{"n": 0.5}], [{"n": 3}]]
    for rows in parts * 2:
        data = jf.convert(iter(rows), tmp_path, mode="append")
    assert (data.version, data.column("n").tolist()) == (3, [1, 2, 0.5, 3])


def test_files_are_known_by_their_rows_where_no_list_of_them_is_stored(tmp_path, append):
    files = {f"{n}.txt": "".join(f"{n}-{m}\n" for m in range(100)) for n in range(3)}
    append(write(tmp_path / "in", files))
    next((tmp_path / "out/train").glob("*-inputs.bin")).unlink()  # as release 0.1.0 left it
    refusal(append, "in/1.txt", match="holds some of these rows")
    refusal(append, write(tmp_path / "in", "3.txt"), match="holds some of these rows")
    assert len(append("in/3.txt")) == 301


def test_a_partitions_value_is_never_lost(tmp_path, append):
    write(tmp_path, "t/day=1/0.csv t/day=2/0.csv")
    append("t/day=1")
    assert append("t/day=2").column("day").tolist() == [1, 2]
    append("t/day=1", mode="overwrite")
    [without] = arguments_in(refusal(append, "t/day=2", match="no such field"))
    assert list(append("t/day=2", **without).schema) == ["origin", "n"]


def test_a_field_stops_stacking_only_when_told(tmp_path):
    def append(**schema):
        return jf.convert([{"a": 2}], tmp_path, mode="append", schema=schema)

    jf.convert([{"a": 1, "b": 1.5, "note": "x"}], tmp_path)
    refusal(append, match='without field "b".*fill=')
    assert append(b=jf.fields.Array("float64", fill=0)).column("b").tolist() == [1.5, 0]


def test_an_append_never_gives_a_stored_class_another_number(tmp_path):
    def append(*names):
        schema = {"label": jf.fields.Label(names)}
        return jf.convert([{"label": names[-1]}], tmp_path, mode="append", schema=schema)

    append("cat", "dog")
    refusal(append, "ant", "cat", "dog", match=r"\['cat', 'dog', 'ant'\]")
    assert classes(append("cat", "dog", "ant")) == ["dog", "ant"]


@pytest.mark.parametrize("library", ["jaxfeed", "datasets"])
def test_a_dataset_of_held_out_rows_is_not_appended_to_train(tmp_path, store, library):
    held_out = store([{"x": 2}], split="test")
    if library == "datasets":
        held_out = pytest.importorskip(library).Dataset.from_list([{"x": 2}], split="test")
    jf.convert([{"x": 1}], tmp_path)
    with pytest.raises(jf.InputError, match='split="test" or split="train"'):
        jf.convert(held_out, tmp_path, mode="append")
    assert len(jf.convert(held_out, tmp_path, mode="append", split="train")) == 2


@pytest.mark.parametrize("again", ["abc", "b"])
def test_a_stored_dataset_is_not_appended_to_one_that_has_its_rows(tmp_path, again):
    for name in "abc":
        jf.convert([{"id": f"{name}{n}"} for n in range(5)], tmp_path / name)
    out = tmp_path / "out"
    jf.convert([tmp_path / "a", tmp_path / "b"], out)
    with pytest.raises(jf.InputError, match="would store them twice"):
        jf.convert([tmp_path / name for name in again], out, mode="append")
    assert len(jf.convert(tmp_path / "c", out, mode="append")) == 15
