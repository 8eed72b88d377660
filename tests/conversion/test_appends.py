"""An append stores no row twice, and puts each in its own split, partition and class."""

import os
import re
import shutil

import pytest

import jaxfeed as jf
from jaxfeed.conversion.identity import held_files
from tests.conversion.advice import arguments_in
from tests.conversion.test_identity import as_first_release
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


def test_a_grown_file_is_refused_and_one_written_anew_is_appended(tmp_path, append, caplog):
    append(write(tmp_path / "in", {"day.txt": "a\nb\n"}))
    refusal(append, write(tmp_path / "in", {"day.txt": "a\nb\nc\n"}), match="twice")
    assert len(append(write(tmp_path / "in", {"day.txt": "c\nd\ne\n"}))) == 5
    assert not caplog.text


def test_a_file_that_may_be_held_gets_a_warning(tmp_path, append, caplog, monkeypatch):
    append(write(tmp_path / "in", "a.txt"))
    append(shutil.copytree(tmp_path / "in", tmp_path / "moved"))
    assert re.search("may hold rows of .*moved/a.txt", caplog.text)
    monkeypatch.setattr(held_files, "_MOST_SAMPLED_FILES", 1)
    append(write(tmp_path / "many", "b.txt c.txt"))
    refusal(append, "many/b.txt", match="twice")
    os.utime(tmp_path / "many/b.txt", (1, 1))
    append("many/b.txt")
    assert re.search("may hold rows of .*many/b.txt", caplog.text)


def test_a_folder_that_grew_since_the_first_release_read_it(tmp_path, append):
    append(write(tmp_path / "in", "a.txt"))
    as_first_release(tmp_path / "out", [tmp_path / "in/a.txt"])
    os.utime(write(tmp_path / "in", "b.txt") / "b.txt", (2**32, 2**32))
    refusal(append, "in", match="twice.*b.txt")


def test_create_does_not_suggest_appending_what_is_held(tmp_path, append):
    files = [write(tmp_path / "in", "test.csv train.csv") / n for n in ("test.csv", "train.csv")]
    jf.convert(files, tmp_path / "out")
    as_first_release(tmp_path / "out", files)
    [advice] = arguments_in(refusal(append, "in", mode="create", match="splits joined"))
    assert advice == {"mode": "overwrite"} and len(append("in", **advice)) == 1


@pytest.mark.parametrize(
    ("first", "more", "given", "split"),
    [
        ("a.jsonl", "test.jsonl", "test.jsonl", "test"),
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
    glob = re.search('the glob "(.*)"', refusal(append, "more/fox", match="'fox'"))[1]
    assert classes(append(glob)) == ["cat", "dog", "dog", "ant", None]


def test_a_first_partition_keeps_its_value_if_it_is_declared(tmp_path, append, caplog):
    write(tmp_path, "t/day=1/0.csv t/day=2/0.csv")
    assert "day" not in append("t/day=1").schema and "has no field 'day'" in caplog.text
    shutil.rmtree(tmp_path / "out")
    caplog.clear()
    append("t/day=1", schema={"day": jf.fields.Array("int64")})
    assert append("t/day=2").column("day").tolist() == [1, 2] and not caplog.text
