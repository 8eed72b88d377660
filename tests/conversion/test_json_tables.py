"""JSON as pandas writes it, and JSON whose rows are not objects."""

import json

import pandas
import pytest

import jaxfeed as jf
from tests.conversion.advice import refused
from tests.conversion.test_real_files import plain

ROWS = [{"text": "a", "y": 1}, {"text": "b", "y": 2}, {"text": None, "y": 3}]


@pytest.fixture
def read(store, tmp_path):
    def convert(text, name="rows.json", **options):
        (tmp_path / name).write_text(text)
        return plain(list(store(tmp_path / name, **options)))

    return convert


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_the_layouts_of_pandas_keep_an_index_that_says_something(read, orient):
    assert read(pandas.DataFrame(ROWS).to_json(orient=orient)) == ROWS
    shuffled = pandas.DataFrame(ROWS, [7, 3, 5]).to_json(orient=orient, indent=1)
    assert read(shuffled) == [{"index": n} | row for n, row in zip([7, 3, 5], ROWS, strict=True)]


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_with_names_on_both_axes_the_layout_is_asked_for(read, orient):
    text = pandas.DataFrame(ROWS, list("pqr")).to_json(orient=orient)
    advice = refused(lambda: read(text), "may be a table")
    rows = read(text, **advice[["columns", "index"].index(orient)])
    assert rows == [{"index": name} | row for name, row in zip("pqr", ROWS, strict=True)]
    assert read(text, **advice[2]) == [json.loads(text)]


def test_other_objects_that_may_hold_a_table(read):
    frame = pandas.DataFrame(ROWS)
    lists = json.dumps({"text": ["a", "b", None], "y": [1, 2, 3]})
    for text in (lists, frame.to_json(orient="table", index=False)):
        table, record = refused(lambda text=text: read(text), "the file is one object")
        assert read(text, **table) == ROWS and len(read(text, **record)) == 1
    values = read(frame.to_json(orient="values"), format_options={"orient": "values"})
    assert values[0] == {"column_0": "a", "column_1": 1}
    with pytest.raises(jf.InputError, match='layout of orient="split"'):
        read(lists, format_options={"orient": "split"})
    with pytest.raises(jf.InputError, match='rows.json, row 1: field "x"'):
        read('{"x": {"0": 1, "1": "one"}}')


def test_among_many_files_an_object_is_a_record_unless_it_has_row_numbers(store, tmp_path):
    record = {"start": [1, 2], "end": [3, 4]}
    for name in "ab":
        (tmp_path / f"{name}.json").write_text(json.dumps(record))
    assert plain(list(store(tmp_path / "*.json"))) == [record, record]
    for name in "ab":
        pandas.DataFrame(ROWS).to_json(tmp_path / f"{name}.json")
    advice = refused(lambda: store(tmp_path / "*.json"), "may be a table")
    assert plain(list(store(tmp_path / "*.json", **advice[0]))) == ROWS * 2


def test_a_transform_gets_a_lone_object_whole(read):
    text = pandas.DataFrame(ROWS).to_json()
    assert len(read(text, transform=dict)) == 1
    assert read(text, transform=dict, format_options={"orient": "columns"}) == ROWS


def test_rows_that_are_not_objects(read):
    texts = [{"text": "one"}, {"text": "two"}]
    assert read('["one", "two"]') == read('"one"\n"two"\n', "rows.jsonl") == texts
    assert read('["one", "two"]', transform=lambda text: {"text": text}) == texts
    (advice,) = refused(lambda: read("[[1, 2], [3, 4]]"), "must be a dict")
    assert read("[[1, 2], [3, 4]]", **advice) == [{"value": [1, 2]}, {"value": [3, 4]}]
