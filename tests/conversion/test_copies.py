"""Copies that lie beside their originals, and folders that could be classes at two levels."""

import pytest

from tests.conversion.trees import advice, content, converted, write


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
@pytest.mark.parametrize(
    "copy",
    [
        "data/a (1).csv",
        "data/a(2).csv",
        "data/a copy.csv",
        "data/a copy 2.csv",
        "data/a - Copy (2).csv",
        "data/Copy of a.csv",
        "data copy/a.csv",
        "Data/a.csv",
    ],
)
def test_a_copy_beside_its_original_is_refused(tmp_path, copy, pattern):
    write(tmp_path, {"data/a.csv": None, copy: content("data/a.csv")})
    one, both = advice(tmp_path / pattern, "may be copies")
    assert converted(tmp_path / pattern, **one) == {"train": "data/a.csv"}
    assert converted(tmp_path / pattern, **both) == {"train": "data/a.csv data/a.csv"}


def test_a_copied_folder_of_photos_is_refused(tmp_path):
    for top in ("Flowers", "flowers"):
        write(tmp_path / top, "0.png 1.png")
    assert advice(tmp_path, "So may 1 more files")[0] == {"splits": {"train": "Flowers"}}


def test_files_that_are_only_numbered_like_copies_are_none(tmp_path, caplog):
    write(tmp_path, dict.fromkeys(["a (1).csv", "a (2).csv"]))
    assert converted(tmp_path) == {"train": "a (1).csv a (2).csv"} and not caplog.text


def test_classes_with_the_same_subfolders_are_refused(tmp_path, caplog):
    write(tmp_path, "color/rose/0.png color/tulip/0.png grey/rose/0.png grey/tulip/0.png")
    [outer] = advice(tmp_path, "give one folder such as 'color'")
    assert converted(tmp_path, **outer)["train"].startswith("color/rose/0.png:color")
    assert converted(tmp_path / "color")["train"] == "color/rose/0.png:rose color/tulip/0.png:tulip"
    assert not caplog.text


@pytest.mark.parametrize(
    "files",
    [
        "cat/images/0.png dog/images/0.png",
        "cat/a/0.png cat/b/0.png dog/c/0.png dog/d/0.png",
        "cat/train/0.png cat/test/0.png dog/train/0.png dog/test/0.png",
    ],
)
def test_other_subfolders_of_classes_are_no_classes(tmp_path, caplog, files):
    assert converted(write(tmp_path, files))["train"].endswith(":dog") and not caplog.text


def test_a_split_of_one_class_keeps_its_label(tmp_path):
    write(tmp_path, "train/cat/0.png train/dog/0.png test/dog/0.png test/1.png test/2.png")
    assert converted(tmp_path, **advice(tmp_path, "have no class")[0]) == {
        "train": "train/cat/0.png:cat train/dog/0.png:dog",
        "test": "test/dog/0.png:dog",
    }
