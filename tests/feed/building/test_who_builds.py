"""A batch does not depend on which host, thread or job builds it."""

import itertools

import grain
import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter

import jaxfeed as jf
from jaxfeed.storage.foreign import tf_example
from tests.helpers import assert_same, documents, feed, on_hosts, real, take


def on_each_host(data, size, hosts, step=0, **options):
    return [feed(data, size, host=(n, hosts), **options).batch_at(step) for n in range(hosts)]


def noise(row, rng):
    return row | {"noise": rng.random()}


@pytest.mark.parametrize("prefetch", [0, 2])
def test_sources_of_two_dtypes_are_padded_in_the_schemas(store, prefetch):
    narrow, wide = (store([{"x": np.ones(n, d)} for n in (1, 2)]) for d in ("uint16", "int32"))
    data = jf.concat([narrow, wide]).pad("x", 3)
    for host, size in itertools.product(range(2), (2, 4)):
        found = take(feed(data, size, host=(host, 2), prefetch=prefetch), 6)
        assert {batch["x"].dtype for batch in found} == {data.schema["x"].dtype}
    assert data[0]["x"].dtype == jf.concat([narrow, wide])[0]["x"].dtype == np.int32


def test_an_empty_list_is_padded_to_the_shape_of_the_other_rows(hundred):
    data = hundred.map(lambda row: {"boxes": [[1.0, 2, 3, 4]] if row["id"] % 2 else []})
    for batch in [
        *on_each_host(data.pad("boxes", 5), 2, 2),
        feed(data.pad("boxes", 5), 1).batch_at(0),
    ]:
        assert (batch["boxes"].shape, batch["boxes"].dtype) == ((1, 5, 4), np.float64)
    with pytest.raises(jf.InputError, match=r"np.zeros\(\(0, 4\).*schema="):
        data[::2].map(dict).select([0]).map(lambda row: {"boxes": []}).pad("boxes", 5)[0]
    schema = {"boxes": jf.fields.Array("float32", (None, 4))}
    for declared in (
        hundred.map(lambda row: {"boxes": []}, schema=schema),
        hundred.map(lambda row: {"boxes": np.zeros((0, 4), "float32")}),
    ):
        assert_same(declared.pad("boxes", 5)[0]["boxes"], np.zeros((5, 4), "float32"))


@pytest.mark.parametrize(
    "value",
    [
        lambda n: 0.5 if n % 3 == 0 else 1,
        lambda n: np.ones(1 + n % 3),
        lambda n: None if n % 3 == 0 else 1,
        lambda n: {"a": 1} if n % 3 == 0 else {"b": 1},
    ],
    ids=["dtypes", "shapes", "None", "keys"],
)
def test_rows_that_vary_have_the_form_of_the_global_batch_on_every_host(hundred, value, caplog):
    data = hundred.map(lambda row: {"x": value(int(row["id"]))})
    for step in range(6):
        whole = feed(data, 2).batch_at(step)["x"]
        for host, batch in enumerate(on_each_host(data, 2, 2, step)):
            assert type(batch["x"]) is type(whole)
            if not isinstance(whole, dict):
                assert_same(batch["x"], whole[host : host + 1])
    assert "field 'x" in caplog.text and "schema=" in caplog.text


def test_a_rare_row_of_another_dtype_is_an_error_until_the_schema_is_declared():
    rows = [{"x": 0.5 if n == 501 else 1} for n in range(1000)]
    with pytest.raises(jf.InputError, match="'x' is float64 .* step 250, but int64.*schema="):
        on_each_host(jf.from_source(rows, "rows"), 2, 2, 250)
    declared = jf.from_source(rows, "rows", schema={"x": jf.fields.Array("float32")})
    found = [batch["x"] for batch in on_each_host(declared, 2, 2, 250)]
    assert_same(found, [np.array([1], "f4"), np.array([0.5], "f4")])


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ({"id": jf.fields.Array("int8")}, "record 64.*128 would become"),
        ({"id": jf.fields.Array("int64", (2,))}, r"declared as Array\('int64', \(2,\)\)"),
        ({"id": jf.fields.Text()}, "declared as Text.*but is int64"),
        ({"id": jf.fields.Label(["a", "b"])}, "is 2, which is none of its classes"),
        ({"id": jf.fields.Array("float8_e5m2")}, "65536 would become"),
        ({"other": jf.fields.Array("int64")}, "has the fields 'other', not 'id'"),
    ],
)
def test_a_row_that_breaks_its_declared_schema_is_named(hundred, kind, words, batched):
    factor = 2**16 if "65536" in words else 2
    with pytest.raises(jf.RecordError, match=words):
        list(hundred.map(lambda row: {"id": row["id"] * factor}, batched, schema=kind))


def test_one_odd_record_of_a_plain_file_changes_only_its_own_batch(tmp_path):
    writer = ArrayRecordWriter(str(tmp_path / "a.array_record"), "group_size:1")
    for number in range(1000):
        example = tf_example._messages()["example"]()
        values = example.features.entry.add(key="x").value.int64_list.value
        values.extend([number] * (5 if number == 601 else 3))
        writer.write(example.SerializeToString())
    writer.close()
    data = jf.load(tmp_path / "a.array_record")
    for prefetch, size in itertools.product((0, 2), (1, 4)):
        found = [batch["x"] for batch in feed(data, size, prefetch=prefetch)]
        assert [n for n, x in enumerate(found) if isinstance(x, list)] == [601 // size]
        assert found[601 // size][601 % size].tolist() == [601] * 5


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_filler_has_no_loss_before_any_map_runs(store, on_error):
    def rename(row):
        if row["tokens"][0] > 10:
            raise ValueError
        return {"weights": row["loss_mask"]}

    data = store(documents([10, 10])).pack(10, targets=True)[: 1 + (on_error == "skip")]
    (batch,), _ = on_hosts(jf.interleave({"a": data}).map(rename), 4, 2, 1, on_error=on_error)
    assert batch["weights"].sum(axis=1).tolist() == [9, 0, 0, 0]


def test_each_use_of_a_row_has_its_own_draws_and_the_first_keeps_its_old_ones(hundred):
    a, b = hundred[:10].random_map(noise), hundred[10:30].random_map(noise)
    thrice, named = a.select([0, 0, 0]), jf.interleave({"x": a})
    cases = [
        (jf.concat([a, b]), {0: a[0], 9: a[9], 20: b[10]}),
        (thrice, {0: a[0]}),
        (jf.concat([thrice, thrice, a]), {0: a[0], 7: a[1]}),
        (jf.concat([a[:6], a[3:]]).select([0, 7, 7, 4, 12]), {0: a[0], 3: a[4], 4: a[9]}),
        (jf.concat([named, jf.concat([a, named])]), {0: named[0], 10: a[0]}),
    ]
    for data, unchanged in cases:
        assert {index: data[index] for index in unchanged} == unchanged
        expected = take(feed(data, 2, shuffle=True, repeat=True), len(data))
        assert len(set(real(expected, "noise"))) == 2 * len(data)
        assert_same(on_hosts(data, 2, 2, len(data), shuffle=True, repeat=True)[0], expected)


def test_from_source_does_not_freeze_random_draws(hundred):
    noisy = hundred.random_map(noise)
    with pytest.raises(jf.InputError, match="same draws in every epoch"):
        jf.from_source(noisy, "noisy")
    with pytest.raises(jf.RecordError, match="same random draws in every epoch"):
        list(jf.from_source(grain.MapDataset.source(noisy), "wrapped"))


def test_a_rare_row_that_does_not_stack_is_an_error_and_no_list_on_one_host(hundred):
    data = hundred.map(lambda row: {"x": None if row["id"] == 43 else 1})
    assert feed(data, 4).batch_at(10)["x"] == [1, 1, 1, None]
    with pytest.raises(jf.InputError, match="'x' is no array at step 10.*schema="):
        jf.Feed(data, 4, host=(1, 2)).batch_at(10)
