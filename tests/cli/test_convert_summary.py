"""`jaxfeed convert` says what it will do before it does it."""

import os

import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.conversion.trees import write


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_dry_run_tells_all_and_a_real_run_tells_it_in_short(tmp_path, capsys):
    write(tmp_path / "in", "train/cat/0.png train/dog/0.png test/0.png notes.txt")
    assert main(["convert", "in", "-o", "out", "--dry-run"]) == 0
    lines = [line.partition(" file")[0] for line in capsys.readouterr().out.splitlines()]
    assert lines == [
        f"Layout: class folders, in {tmp_path}/in",
        "Format: image",
        "Split test: 1",
        "  test/0.png",
        "Split train: 2",
        "  train/cat/0.png",
        "  train/dog/0.png",
        "Classes (2): 'cat', 'dog'",
        "Left out (a note):",
        "  notes.txt",
    ]
    assert main(["convert", "in", "--dry-run"]) == 0 and os.listdir() == ["in"]
    capsys.readouterr()
    assert main(["convert", "in", "-o", "out"]) == 0
    printed = capsys.readouterr()
    for words in ("Format: image", "no labels ('test/0.png')", "'cat', 'dog'", "'notes.txt'"):
        assert printed.out.count(words) == 1
    assert "Format" not in printed.err


def test_only_a_dry_run_needs_no_output_and_it_downloads_nothing(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["convert", "in"])
    assert main(["convert", "tfds:anything", "--dry-run"]) == 1
    assert "writes nothing" in capsys.readouterr().err


def test_splits_as_flags_and_as_a_refusal_prints_them(tmp_path, capsys):
    write(tmp_path / "in", "train.csv test.csv more.csv")
    assert main(["convert", "in", "--dry-run"]) == 1
    advised = capsys.readouterr().err.partition("splits=")[2].partition(", or")[0]
    assert main(["convert", "in", "-o", "a", "--splits", advised]) == 0
    flags = ["--splits", "train=tr*", "test=te*", "--splits", "train=more.csv"]
    assert main(["convert", "in", "-o", "b", *flags]) == 0
    assert [len(jf.load(out, split)) for out in "ab" for split in ("train", "test")] == [1, 1, 2, 1]


def test_transform_version(tmp_path):
    write(tmp_path, "a.csv", {"f.py": "import sys\nlog = sys.stdin\nf = lambda row: log and row"})
    command = ["convert", "a.csv", "-o", "out", "--transform", "f.py:f", "--transform-version"]
    assert [main([*command, version]) for version in "112"] == [0, 0, 1]
