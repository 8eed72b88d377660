"""Fills, appends, advice on types, and columns that stay whole."""

import gzip
import subprocess

import ml_dtypes
import numpy as np
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import jaxfeed as jf
from jaxfeed import fields
from jaxfeed.conversion.running import engines, receipts
from jaxfeed.storage.format import framing
from tests.conversion.advice import refused
from tests.conversion.test_real_files import plain
from tests.helpers import assert_same, feed, shards_of


def test_a_fill_keeps_a_field_stacking_in_every_format(store, tmp_path):
    rows = [{"x": 0.5, "box": [1, None]}, {"x": None, "box": None}, {"box": [3, 4]}]
    schema = {"x": fields.Array("float32", fill=np.nan), "box": fields.Array("i2", (2,), fill=-1)}
    (tmp_path / "a.csv").write_text('x,box,n\n0.5,"[1,null]",1\n,,1\n"","[3,4]",1\n')
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    expected = {
        "x": np.float32([0.5, np.nan, np.nan]),
        "box": np.int16([[1, -1], [-1, -1], [3, 4]]),
    }
    for source in (rows, tmp_path / "a.csv", tmp_path / "a.parquet"):
        data = store(source, schema=schema, shard_records=2)
        batch = feed(data, 3, shuffle=False).batch_at(0)
        assert_same({name: batch[name] for name in expected}, expected)
        assert repr(data.schema["box"]) == "Array('int16', (2,), fill=-1)"


def test_fills_of_other_shapes_and_places(store):
    schema = {
        "ids": fields.Array("u1", (None,), fill=0),
        "meta": {"day": fields.Array("M8[D]", fill="NaT")},
        "half": fields.Array("bfloat16", (2,), fill=np.nan),
    }
    first = {"ids": [1], "meta": {"day": "2020-01-01"}, "half": np.ma.array([1.0, 2], mask=[0, 1])}
    data = store([first, {}], schema=schema)
    assert data[1]["ids"].shape == (0,) and np.isnat(data[1]["meta"]["day"])
    assert np.isnan(data.column("half").astype("f4")).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(
    ("dtype", "fill"), [("i4", np.nan), ("u1", -1), ("i4", 0.5), ("f2", 1e9), ("?", 2), ("f4", "x")]
)
def test_a_fill_must_fit(dtype, fill):
    with pytest.raises(jf.InputError, match="is not a value of"):
        fields.Array(dtype, fill=fill)


def test_an_append_fills_as_before_and_fills_a_new_field_in_old_rows(tmp_path):
    jf.convert([{"x": 1}], tmp_path, schema={"x": fields.Array("i1", fill=-1)})
    new = {"y": fields.Array("i1", fill=9)}
    data = jf.convert([{"x": None, "y": 2}], tmp_path, mode="append", schema=new)
    assert_same([data.column("x"), data.column("y")], [np.int8([1, -1]), np.int8([9, 2])])


def test_an_append_keeps_the_stored_types(tmp_path, caplog):
    def append(name, rows, **options):
        (tmp_path / name).write_text("zip,n,score,ok\n" + rows)
        return jf.convert(tmp_path / name, tmp_path / "out", mode="append", **options)

    schema = {"n": fields.Array("int16"), "ok": fields.Array("bool")}
    before = append("a.csv", "01067,1,0.5,true\n", schema=schema).schema
    data = append("b.csv", "10115,2,nan,false\n")
    assert data.schema == before and data[1]["zip"] == "10115" and np.isnan(data[1]["score"])
    with pytest.raises(jf.InputError, match="line 3: field \"n\" is the text '007'"):
        append("c.csv", "1,3,1,true\n1,007,1,true\n")
    assert "widens" not in caplog.text
    assert append("d.csv", "1,70000,1,true\n").column("n").tolist() == [1, 2, 70000]
    assert 'widens field "n"' in caplog.text


@pytest.mark.parametrize("shard_records", [None, 1])
def test_integers_past_int64(store, shard_records):
    for values in ([3, 2**64 - 1], [2**64 - 1, 3]):
        data = store([{"x": x} for x in values], shard_records=shard_records)
        assert_same(data.column("x"), np.array(values, np.uint64))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (1999, "unknown", ["1999", "unknown"]),
        (-1, 2**63, ["-1", str(2**63)]),
        (1, 2**70, ["1", str(2**70)]),
        (1, True, None),
        ([1], "a", None),
        ("a", {"b": 1}, None),
        ({"b": 1}, 2, None),
    ],
)
def test_the_advised_schema_keeps_values_of_mixed_types(store, first, second, expected):
    rows = [{"meta": {"a/b": {"year": value}}} for value in (first, second)]
    (advice,) = refused(lambda: store(rows), "row 1")
    found = [row["meta"]["a/b"]["year"] for row in store(rows, **advice)]
    assert found == (expected or [first, second])


@pytest.mark.parametrize("nested", [False, True])
def test_keys_that_are_data_are_refused_with_a_way_to_store_them(store, nested):
    rows = [{"counts": {f"w{n}": n}} if nested else {f"w{n}": n} for n in range(1500)]
    advice = refused(lambda: store(rows, on_error="skip"), "differ from row to row")
    data = store(rows, **{name: value for piece in advice for name, value in piece.items()})
    assert list(data[1499].values()) == [{"w1499": 1499}]


def test_a_transform_may_refill_one_buffer(store):
    array, inner, image = np.zeros(1), {"list": [0]}, Image.new("L", (1, 1))

    def refill(row):
        array[0] = inner["list"][0] = row["n"]
        image.putpixel((0, 0), row["n"])
        return {"array": array, "inner": inner, "pair": (array, array), "image": image}

    for n, row in enumerate(store([{"n": n} for n in range(4)], transform=refill, workers=0)):
        found = row["array"], row["inner"]["list"], row["pair"][1], row["image"]
        assert [value.item() for value in found] == [n] * 4


@pytest.mark.parametrize("size", [8, 3000, 200_000])
def test_shards_stay_within_shard_size(store, size):
    rows = np.zeros((1_200_000 // (size + 60), size), np.uint8)
    data = store(({"x": row} for row in rows), shard_size="500KB")
    sizes = [path.stat().st_size for path in shards_of(data)]
    assert len(data) == len(rows) and max(sizes) <= 500_000 and min(sizes[:-1]) >= 300_000


def test_small_floats_in_numpy_files_need_their_type(store, tmp_path):
    values = np.arange(6).reshape(2, 3).astype(ml_dtypes.bfloat16)
    np.savez(path := tmp_path / "a.npz", x=values)
    as_floats, as_bytes = refused(lambda: store(path), "NumPy saves bfloat16")
    assert_same(store(path, **as_floats).column("x"), values)
    assert b"".join(store(path, **as_bytes)[1]["x"]) == values[1].tobytes()


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_a_named_range_index_of_pandas_is_a_column(store, tmp_path, suffix):
    frame = pandas.DataFrame({"x": range(9)}, index=pandas.RangeIndex(30, 3, -3, name="id"))
    getattr(frame, f"to_{suffix}")(tmp_path / f"a.{suffix}")
    data = store(tmp_path / f"a.{suffix}", shard_size=2)
    assert data.column("id").tolist() == list(frame.index)


def test_an_index_that_does_not_fit_the_file_is_left_out(store, tmp_path):
    frame = pandas.DataFrame({"x": range(4)}, index=pandas.RangeIndex(4, 8, name="id"))
    pq.write_table(pa.Table.from_pandas(frame)[2:], tmp_path / "a.parquet")
    assert "id" not in store(tmp_path / "a.parquet").schema
    frame[2:].to_parquet(tmp_path / "a.parquet", index=True)
    assert store(tmp_path / "a.parquet").column("id").tolist() == [6, 7]


SMALL = st.integers(0, 9)
ARROW_COLUMNS = {
    pa.bool_(): st.booleans(),
    pa.int8(): SMALL,
    pa.string(): st.text(max_size=3),
    pa.binary(): st.binary(max_size=3),
    pa.list_(pa.uint16()): st.lists(SMALL, max_size=2),
    pa.list_(pa.bool_()): st.lists(st.booleans(), min_size=2, max_size=2),
    pa.list_(pa.list_(pa.float32())): st.lists(st.lists(SMALL, min_size=1, max_size=1), max_size=2),
    pa.struct({"a": pa.string(), "b": pa.int8()}): st.fixed_dictionaries(
        {"a": st.text(max_size=2), "b": st.none() | SMALL}
    ),
}


@settings(max_examples=40)
@given(st.data(), st.integers(1, 12))
def test_whole_columns_give_the_records_of_single_rows(store, tmp_path_factory, data, count):
    columns = {}
    for number, (kind, values) in enumerate(ARROW_COLUMNS.items()):
        values = values | st.none() if data.draw(st.booleans()) else values
        columns[f"c{number}"] = pa.array(data.draw(st.tuples(*[values] * count)), kind)
    pq.write_table(pa.table(columns), path := tmp_path_factory.mktemp("table") / "a.parquet")
    whole = store(path, shard_records=data.draw(st.sampled_from([5, None])))
    assert plain(list(whole)) == pa.table(columns).to_pylist()
    assert whole.fingerprint == store(path, transform=dict).fingerprint


def test_one_row_group_is_shared_by_workers(store, tmp_path, monkeypatch):
    numbers = np.random.default_rng(0).integers(2**40, size=40_000)
    pq.write_table(pa.table({"n": numbers}), path := tmp_path / "a.parquet")
    monkeypatch.setattr(engines, "_WORTH_WORKERS_BYTES", 0)
    monkeypatch.setattr(engines, "cores", lambda: 2)
    monkeypatch.setattr(
        "jaxfeed.conversion.running.job.task_bytes", lambda total, shard: total // 5
    )
    data = store(path)
    assert len(shards_of(data)) > 4
    assert_same(data.column("n"), numbers)
    with pytest.raises(jf.InputError, match="row 0: "):
        store(path, schema={"n": fields.Array("i1")})


def test_workers_serve_an_input_that_cannot_be_split(store, tmp_path, monkeypatch):
    lines = "".join(f'{{"n": {n}}}\n' for n in range(20_000))
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    monkeypatch.setattr(engines, "_WORTH_WORKERS_SECONDS", 0)
    monkeypatch.setattr(engines, "cores", lambda: 2)
    monkeypatch.setattr(
        "jaxfeed.conversion.running.job.task_bytes", lambda total, shard: total // 5
    )
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1]
    )
    assert_same(store(path).column("n"), np.arange(20_000))
    workers = [process for process in started if "jaxfeed.workers" in str(process.args)]
    assert len(workers) == 2 and all(worker.returncode is not None for worker in workers)


@pytest.mark.parametrize("constant", ["RECORD_HEADER", "_FILE_HEADER", "_BLOCK_HEADER"])
def test_a_writer_that_puts_records_elsewhere_is_noticed(store, monkeypatch, constant):
    monkeypatch.setattr(framing, constant, getattr(framing, constant) + 1)
    with pytest.raises(jf.StorageError, match="not where they should be"):
        store([{"n": n} for n in range(3)])


def test_work_that_was_cut_in_another_way_is_not_resumed(tmp_path, monkeypatch):
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(6)))
    options = {"shard_records": 2, "workers": 0}
    with monkeypatch.context() as patch:
        patch.setattr(receipts, "_CUTTING", None)
        patch.setattr("jaxfeed.conversion.running.tasks._CHUNK_ROWS", 1)
        jf.convert(path, tmp_path / "out", engine="part:0/1", **options)
    with pytest.raises(jf.InputError, match="have not finished"):
        jf.convert(path, tmp_path / "out", engine="commit", **options)
    assert jf.convert(path, tmp_path / "out", **options).column("n").tolist() == list(range(6))


def test_a_name_of_two_classes_stands_for_neither(store):
    schema = {"label": jf.fields.Label(["crane", "cat", "crane"])}
    stored = store([{"label": each} for each in (0, "cat", 2)], schema=schema)
    assert store(stored, schema=schema).column("label").tolist() == [0, 1, 2]
    with pytest.raises(jf.InputError, match=r"classes \[0, 2\] are all named 'crane'"):
        store([{"label": "crane"}], schema=schema)
