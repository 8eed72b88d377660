import json

import numpy as np
import pytest
from PIL import Image

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.helpers import documents, take

MIX = """
data:
  mix:
    a: {path: tokens, steps: [pack: 10]}
    b: {path: tokens, steps: [slice: {stop: 5}, pack: 10]}
  weights: {a: 3, b: 1}
batch_size: 4
shuffle: true
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def command(line, *more):
        assert main([*line.split(), *map(str, more)]) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    jf.convert(documents([8] * 25), "tokens")
    (tmp_path / "mix.yaml").write_text(MIX)
    return command


def test_convert_inspect_head_and_verify(run, tmp_path):
    (tmp_path / "in.csv").write_text("1;cat\n2;dog\n")
    (tmp_path / "change.py").write_text("def more(row):\n    return row | {'half': row['n'] / 2}")
    options = (
        '--format-options header=["n","pet"] --schema pet=label[cat,dog] --transform change.py:more'
    )
    assert "2 records" in run(f"convert in.csv -o out --split test {options}")
    assert list(map(json.loads, run("head out -n 1").splitlines())) == [
        {"n": 1, "pet": 0, "half": 0.5}
    ]
    assert json.loads(run("inspect out --json"))["splits"]["test"]["records"] == 2
    assert "Label(['cat', 'dog'])" in run("inspect out")
    assert json.loads(run("verify out --json")) == {"ok": True, "records": 2, "damaged": []}


@pytest.mark.parametrize(
    ("flag", "word"),
    [
        ("missing=null", "null"),
        ("missing=NaN", "NaN"),
        ('missing=["NaN"]', "NaN"),
        ('{"missing":"null"}', "null"),
    ],
)
def test_an_options_text_stays_as_it_was_typed(run, tmp_path, flag, word):
    (tmp_path / "in.csv").write_text(f"n,pet\n1,cat\n2,{word}\n")
    run(f"convert in.csv -o out --workers 0 --format-options {flag}")
    assert [row["pet"] for row in jf.load("out")] == ["cat", None]


def test_foreign_data_is_inspected_in_place(run, shared):
    splits = json.loads(run("inspect --json", shared / "tfds/fashion_sample"))["splits"]
    assert {name: facts["records"] for name, facts in splits.items()} == {"train": 300, "test": 100}
    assert "1,000 records are sound" in run("verify", shared / "array_record/c4-*")


def test_inspect_says_what_each_source_gives_in_a_run(run):
    sources = json.loads(run("inspect mix.yaml --steps 100 --json"))["sources"]
    found = [(each["source"], each["rows"], each["tokens"], each["passes"]) for each in sources]
    assert found == [("a", 300, 3000, 15), ("b", 100, 1000, 25)]


def test_explain_names_the_documents_of_a_step_from_a_saved_state(run, tmp_path):
    earlier = jf.Feed.from_config("mix.yaml", batch_size=6, host=(0, 1))
    take(earlier, 3)
    (tmp_path / "state.json").write_text(json.dumps(earlier.get_state()))
    rows = json.loads(run("explain mix.yaml --step 2 --state state.json --json"))
    expected = [np.unique((tokens - 1) // 8).tolist() for tokens in earlier.batch_at(2)["tokens"]]
    assert [row["records"] for row in rows] == expected
    assert len(run("explain mix.yaml --step 2").splitlines()) == 5


def test_bench_says_where_the_time_goes(run):
    report = json.loads(run("bench mix.yaml --steps 20 --json"))
    assert {"read", "pack"} <= {each["stage"] for each in report["stages"]} and report["advice"]
    assert "workers: 0" in run("bench mix.yaml --steps 20 --workers 1")


def test_preview_draws_images_and_prints_text(run, tmp_path):
    jf.convert([{"image": Image.new("RGB", (9, 9), "red")}] * 3, "red")
    (tmp_path / "red.yaml").write_text("data: red\nbatch_size: 4")
    assert "3 tiles" in run("preview red.yaml -o sheet.png")
    assert Image.open("sheet.png").getpixel((50, 50)) == (255, 0, 0)
    jf.convert([{"tokens": list(text)} for text in (b"one", b"two")], "text")
    (tmp_path / "text.yaml").write_text("data: {path: text, steps: [pack: 8]}\nbatch_size: 1")
    assert "one | two" in run("preview text.yaml")


@pytest.mark.parametrize(
    "line",
    [
        "convert none.jsonl -o out",
        "convert mix.yaml -o out",
        "convert tokens -o out --schema tokens=what",
        "convert tokens -o out --transform none:f",
        "convert tokens -o mix.yaml",
        "convert tokens -o out --schema tokens=int8[8] --schema tokens=int32[8]",
        "convert tokens -o out --part 3/3",
        "inspect none",
        "head mix.yaml",
        "verify .",
        "explain mix.yaml --step -1",
        "explain mix.yaml --step 0 --state mix.yaml",
        "preview none.yaml",
        "bench tokens",
    ],
)
def test_bad_input_gets_a_short_message(run, capsys, line):
    assert main(line.split()) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.startswith("jaxfeed: error: ")
    assert printed.err.count("\n") == 1
