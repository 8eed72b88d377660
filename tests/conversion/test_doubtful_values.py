"""Values that can be read in two ways are read as the input declares, or are refused."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageSequence

import jaxfeed as jf
from tests.conversion.advice import arguments_in, refused
from tests.conversion.trees import write


@pytest.fixture
def read(store, tmp_path):
    return lambda text, name="rows.csv", **options: list(
        store(write(tmp_path, {name: text}) / name, **options)
    )


@pytest.mark.parametrize("beside", ["1,5", "1.234,5"])
def test_a_point_between_thousands_is_no_decimal_point(read, caplog, beside):
    text = f"people;share\n330.000;{beside}\n950;2\n"
    assert [row["people"] for row in read(text)] == ["330.000", "950"]
    comma, schema, point = refused(lambda: read("people;town\n330.000;x\n"), "thousands")
    assert [row["people"] for row in read(text, **comma, **schema)] == [330_000, 950]
    assert [row["people"] for row in read(text, **point)] == [330, 950]
    assert refused(lambda: read(text, **schema), "thousands")[0] == comma


def test_points_that_nothing_speaks_against_stay_decimal(read, caplog):
    assert read("a,b\n330.000,x\n")[0]["a"] == read("a;b\n330.000;1.5\n")[0]["a"] == 330
    assert not caplog.text


@pytest.mark.parametrize("cells", [["250.10", "401.9"], ["1234", "12E3"]])
def test_a_code_that_reads_as_a_number_is_text_if_declared(read, caplog, cells):
    text = "code,name\n" + "".join(f"{cell},x{n}\n" for n, cell in enumerate(cells))
    assert [row["code"] for row in read(text)] == list(map(float, cells))
    assert [row["code"] for row in read(text, schema={"code": jf.fields.Text()})] == cells
    assert not caplog.text


def test_numbers_as_programs_write_them_get_no_warning(read, caplog):
    read("price,float,small\n1.50,1.0,1e-05\n0,2.25,1E3\n12.25,100.0,1.2E10\n")
    assert not caplog.text


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "min", "s"])
def test_a_period_is_the_time_at_which_it_starts(store, tmp_path, frequency):
    periods = pd.PeriodIndex(["1969-03-05 10:20:30", None, "2024-08-17 01:02:03"], freq=frequency)
    pd.DataFrame({"when": periods}).to_parquet(tmp_path / "a.parquet")
    first, missing, last = (row["when"] for row in store(tmp_path / "a.parquet"))
    assert missing is None and [first, last] == list(periods.dropna().to_timestamp().to_numpy())


def test_a_period_is_the_same_in_a_process_without_pandas(store, tmp_path):
    pd.DataFrame({"when": pd.PeriodIndex(["2024-08"], freq="M")}).to_feather(tmp_path / "a.arrow")
    code = "import sys, jaxfeed; print(jaxfeed.convert(*sys.argv[1:]).fingerprint)"
    command = [sys.executable, "-c", code, tmp_path / "a.arrow", tmp_path / "out"]
    data = store(tmp_path / "a.arrow")
    assert subprocess.check_output(command, text=True).strip() == data.fingerprint
    assert data[0]["when"] == np.datetime64("2024-08-01")


CONFIGS = "configs:\n- config_name: default\n  data_files:\n  - split: train\n    path: train.*\n"
FEATURES = """dataset_info:
  features:
  - name: zip
    dtype: string
  - name: label
    dtype:
      class_label:
        names:
          '0': {}
          '1': yes
"""


@pytest.mark.parametrize("configs", [CONFIGS, ""], ids=["with configs", "without"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_card_gives_its_features(tmp_path, configs, suffix):
    rows = [{"zip": "10115", "label": 1}, {"zip": "250.10", "label": -1}]
    pq.write_table(pa.Table.from_pylist(rows), parquet := io.BytesIO())
    files = {
        "csv": "zip,label\n10115,yes\n250.10,-1\n",
        "jsonl": "\n".join(map(json.dumps, rows)),
        "parquet": parquet.getvalue(),
    }

    def convert(first_class):
        write(tmp_path / "in", {"README.md": f"---\n{configs}{FEATURES.format(first_class)}---\n"})
        return jf.convert(tmp_path / "in", tmp_path / "out")

    write(tmp_path / "in", {f"train.{suffix}": files[suffix]})
    data = convert("no")
    assert list(data) == rows and data.schema["label"].names == ["no", "yes"]
    with pytest.raises(jf.InputError, match="features that the card declares"):
        convert("never")


def test_a_header_with_empty_names(read):
    text = "id,,\n1,2,3\n4,5,6\n"
    _, header = refused(lambda: read(text), "only 1 of its 3 cells")
    assert read(text, **header)[0] == {"id": 1, "column_1": 2, "column_2": 3}


@pytest.mark.parametrize("mark", [" ", "\t", ","])
def test_a_table_of_r_with_row_names(read, mark):
    text = '"mpg" "name"\n"a" 21.5 "x_y"\n"b" 4 "z"\n'.replace(" ", mark).replace("_", " ")
    _, names = refused(lambda: read(text), "lacks a name")
    assert read(text, **names)[0] == {"row_name": "a", "mpg": 21.5, "name": "x y"}


def test_a_metadata_column_named_image(store, tmp_path):
    write(tmp_path, {"0.png": None, "metadata.csv": "file_name,image\n0.png,x\n"})
    with pytest.raises(jf.InputError, match='column of paths to "media_file_name"'):
        store(tmp_path)
    [row] = store(write(tmp_path, {"metadata.csv": "media_file_name,image\n0.png,x\n"}))
    assert row["image"] == "x" and row["media"].shape[:2] == (2, 2)


def test_json_with_a_list_for_each_split(read):
    text = '{"train": [{"a": 1}], "test": [{"a": 2}]}'
    with pytest.raises(jf.InputError, match="'train', 'test'") as caught:
        read(text, "a.json")
    train, test, as_test, _ = arguments_in(str(caught.value))
    assert read(text, "a.json", **train) + read(text, "a.json", **test, **as_test) == [
        {"a": 1},
        {"a": 2},
    ]


def test_an_iterable_may_refill_an_image_a_tuple_or_a_series(store):
    frames = [Image.new("L", (1, 1), shade) for shade in (10, 20)]
    frames[0].save(file := io.BytesIO(), "TIFF", save_all=True, append_images=frames[1:])

    def rows():
        buffer, series = np.zeros(1), pd.Series([0.0])
        for number, frame in enumerate(ImageSequence.Iterator(Image.open(file))):
            buffer[0] = series[0] = number
            yield {"image": frame, "pair": (buffer, buffer), "series": series}

    found = [[row[name].max() for name in ("image", "pair", "series")] for row in store(rows())]
    assert found == [[10, 0, 0], [20, 1, 1]]


@pytest.mark.parametrize(("start", "place"), [("[", "line 1.*column 11"), ("[\n", "2.*column 10")])
def test_a_comma_after_the_last_record_is_found_at_its_column(read, start, place):
    with pytest.raises(jf.InputError, match=rf"{place}\b"):
        read(start + '{"a": 1},]', "a.json")
