"""A value comes back equal to what went in, or conversion names file, row and field."""

import json
import pathlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import jaxfeed as jf
from jaxfeed import fields
from jaxfeed.conversion.formats.json.parser import parse_quickly
from jaxfeed.conversion.reading.base import Lines
from jaxfeed.conversion.running.tasks import _bunches
from tests.conversion.test_real_files import plain
from tests.helpers import assert_same

INTEGERS = st.integers(-(2**63), 2**63 - 1)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)
DTYPES = st.sampled_from(["?", "u1", "i2", "u8", "f2", "f4", "c8"])
# Each element is a strategy for the values of one field.
LEAVES = st.sampled_from(
    [
        st.booleans(),
        INTEGERS,
        st.floats() | st.integers(-(2**53), 2**53),
        st.text(st.characters(codec=None)),
        st.binary(),
        st.lists(INTEGERS, max_size=4),
        st.lists(st.lists(st.integers(0, 9), max_size=2), max_size=2),
        st.lists(st.text(), max_size=3),
        st.lists(st.dictionaries(st.text(max_size=2), JSON, max_size=2), max_size=2),
    ]
) | st.builds(
    lambda dtype, rank: arrays.arrays(dtype, st.tuples(*[st.integers(0, 3)] * rank)),
    DTYPES,
    st.integers(0, 3),
)


def dicts_of(kinds):
    return st.dictionaries(st.text(max_size=3), kinds, min_size=1, max_size=3).map(
        st.fixed_dictionaries
    )


FIELDS = st.recursive(
    LEAVES, lambda inner: dicts_of(inner) | inner.map(lambda kind: kind | st.none()), max_leaves=5
)


@settings(max_examples=200)
@given(dicts_of(FIELDS).flatmap(lambda row: st.lists(row, min_size=1, max_size=6)))
def test_random_nested_examples_round_trip_however_they_are_sharded(store, rows):
    whole, apart = store(rows), store(rows, shard_records=1)
    assert_same(plain(list(whole)), plain(rows))
    assert_same(list(apart), list(whole))
    assert apart.fingerprint == whole.fingerprint


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: {"b": v}], ids=["alone", "in a dict"])
def test_an_empty_list_takes_no_shape_from_the_rows_before_it(store, tmp_path, wrap):
    rows = [{"a": wrap(value)} for value in ([[0]], [], [[0, 0]])] + [{"a": None}]
    whole = store(rows)
    assert_same(whole[1], {"a": wrap(np.zeros((0, 0), int))})
    jf.convert(rows[:2], tmp_path)
    for data in (store(rows, shard_records=1), jf.convert(rows[2:], tmp_path, mode="append")):
        assert_same(list(data), list(whole))
        assert data.fingerprint == whole.fingerprint


def test_an_empty_array_keeps_its_own_shape_when_the_field_widens(store):
    rows = [{"a": np.zeros(shape)} for shape in ((1, 1), (0, 1), (1, 2))]
    assert_same(list(store(rows, shard_records=1)), rows)


def test_numpy_values_keep_their_dtype_and_pythons_are_64_bits(store):
    import ml_dtypes

    row = {
        "a": np.uint8(3),
        "b": np.ones((2, 2), ml_dtypes.bfloat16),
        "c": np.datetime64("2020-01-01"),
    }
    assert_same(
        store([row | {"d": 1, "e": 0.5}])[0], row | {"d": np.int64(1), "e": np.float64(0.5)}
    )


def test_a_late_row_widens_the_schema_and_no_transform_runs_twice(store):
    calls = []

    def transform(row):
        calls.append(row)
        return row

    rows = [{"x": n, "tags": []} for n in range(1000)] + [{"x": 0.5, "tags": [1], "late": "yes"}]
    data = store(rows, transform=transform, shard_records=300, workers=0)
    assert data.schema["x"] == fields.Array("float64") and len(calls) == 1001
    assert plain(list(data)) == [{"late": None} | row for row in rows]


def test_a_generator_may_reuse_its_row(store):
    def rows(row={"x": np.zeros(1)}):  # noqa: B006, B008
        for row["x"][0] in range(3):
            yield row

    assert store(rows()).column("x").tolist() == [[0], [1], [2]]


def test_a_transform_may_drop_and_multiply_rows(store):
    data = store([{"n": n} for n in range(4)], transform=lambda row: [row] * row["n"] or None)
    assert data.column("n").tolist() == [1, 2, 2, 3, 3, 3]


def test_declared_types(store):
    pixels, samples = (
        np.arange(24, dtype="u1").reshape(2, 4, 3),
        np.linspace(0, 1, 8, dtype="f4")[:, None],
    )
    schema = {
        "ids": fields.Array("u2", (None,)),
        "label": fields.Label(["cat", "dog"]),
        "any": fields.Json(),
        "image": fields.Image(),
        "audio": fields.Audio(),
    }
    row = {
        "ids": [1, 2],
        "label": "dog",
        "any": {"a": 1},
        "image": pixels,
        "audio": samples,
        "audio_rate": 8000,
    }
    data = store([row], schema=schema)
    assert data.schema == schema
    assert_same(data[0], row | {"ids": np.array([1, 2], "u2"), "label": np.int64(1)})


@pytest.mark.parametrize(
    ("line", "schema", "words"),
    [
        ('{"x": "n/a"}', None, "field \"x\" is the text 'n/a', but earlier rows hold integers"),
        ('{"x": true}', None, 'field "x" is True'),
        ('{"x": 99999999999999999999}', None, 'field "x".*too large'),
        ('{"x": 300}', {"x": fields.Array("u1")}, 'field "x" is 300'),
        ('{"x": 1.5}', {"x": fields.Array("i4")}, "1.5 would become 1"),
        ('{"x": 1, "x": 2}', None, 'field "x" appears twice'),
        ('{"y" : 1, "x": 1, "x": 2}', None, 'field "x" appears twice'),
        ('{"x": 1, "y": [{"a": 1, "a": "\\u0022:"}]}', None, 'field "a" appears twice'),
        ('{"x": 1', None, "not valid JSON"),
        ("[1]", None, "must be a dict"),
        ('{"y":' * 40 + "1" + "}" * 40, None, "limit of 32 levels"),
        ("[" * 100_000, None, "limit of 32 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_row_is_named_or_skipped_and_reported(tmp_path, line, schema, words):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"x": 1}\n\n' + line + '\n{"x": 2}\n')
    with pytest.raises(jf.InputError, match=f"rows.jsonl, line 3: .*{words}"):
        jf.convert(path, tmp_path / "out", schema=schema)
    data = jf.convert(path, tmp_path / "out", schema=schema, on_error="skip")
    assert list(data) == [{"x": 1}, {"x": 2}]
    (report,) = pathlib.Path(str(data)).glob("*skipped.jsonl")
    assert json.loads(report.read_text())["where"] == f"{path}, line 3"


JSON_TEXT = st.lists(
    st.sampled_from(["a", ":", " ", r"\"", r"\\", r"\u005c", r"\u003a"]), max_size=4
)
JSON_PAIR = st.tuples(JSON_TEXT, st.sampled_from(["", "", "", " ", "\t "]), JSON_TEXT)


@settings(max_examples=600)
@given(st.lists(JSON_PAIR, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_the_quick_json_parser_never_hides_a_repeated_key(pairs, repeat, among_many):
    pairs = pairs + [(pairs[0][0], *pairs[-1][1:])] * repeat
    line = "{" + ",".join(f'"{"".join(k)}"{gap}:"{"".join(v)}"' for k, gap, v in pairs) + "}"
    found = parse_quickly([line.encode()] + [b'{"filler": "text"}'] * 500 * among_many)
    if found is not None:
        assert list(found[0].items()) == json.loads(line, object_pairs_hook=list)


@given(st.lists(st.integers(1, 30), max_size=40), st.integers(1, 9), st.integers(1, 9))
def test_chunks_do_not_depend_on_how_lines_were_read(sizes, together, rows):
    lines, numbers = [bytes(size) for size in sizes], range(len(sizes))
    some = [slice(at, at + together) for at in numbers[::together]]
    grouped = [(0, Lines(numbers[these], lines[these]), 0) for these in some]
    singly = zip(numbers, lines, sizes, strict=True)
    assert list(_bunches(grouped, lambda: rows, 50)) == list(_bunches(singly, lambda: rows, 50))


def test_an_integer_is_never_rounded_into_a_float(store):
    with pytest.raises(jf.InputError, match="row 1.*too large for a float"):
        store([{"x": 2**53 + 1}, {"x": 0.5}])


def test_an_image_past_the_pixel_limit_is_refused_from_its_header(store):
    with pytest.raises(jf.InputError, match="limit of 150,000,000 pixels"):
        store([{"image": b"P5 13000 13000 255 "}], schema={"image": fields.Image()})


def test_pickles_are_refused(store, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(jf.InputError, match="never unpickles"):
        store(tmp_path / "objects.npy")


@pytest.mark.parametrize(
    ("rows", "words"), [([], "empty"), ("no/such.jsonl", "does not exist"), (5, "iterable")]
)
def test_no_input(store, rows, words):
    with pytest.raises(jf.InputError, match=words):
        store(rows)
