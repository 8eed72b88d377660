"""Examples that are parsed together give what they give one by one, errors included."""

import json
import struct

import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxfeed as jf
from jaxfeed.datasets.sources import foreign
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.example_batches import parse_examples
from tests.helpers import assert_same, feed, real


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def feature(kind, values, packed=True):
    if kind == "bytes":
        return field(1, b"".join(field(1, value) for value in values))
    items = [varint(v) if kind == "int" else struct.pack("<f", v) for v in values]
    tag = b"\x08" if kind == "int" else b"\x0d"
    content = field(1, b"".join(items)) if packed else b"".join(tag + item for item in items)
    return field(3 if kind == "int" else 2, content)


def example(pairs):
    entries = (field(1, field(1, name.encode()) + field(2, value)) for name, value in pairs)
    return field(1, b"".join(entries))


VALUES = {
    "int": st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 2**15) | st.integers(2**27, 2**36),
    "float": st.floats(width=32),
    "bytes": st.binary(max_size=3) | st.just(b"x" * 20_000),
}


@st.composite
def usual_records(draw):
    names = st.sampled_from(["a", "b", "é/c", "d" * 200])
    kinds = draw(st.dictionaries(names, st.sampled_from(list(VALUES)), min_size=1, max_size=3))
    return [
        [
            (name, kind, draw(st.lists(VALUES[kind], max_size=1 if kind == "bytes" else 3)))
            for name, kind in draw(st.permutations(list(kinds.items())))
        ]
        for _ in range(draw(st.integers(1, 3)))
    ]


def encoded(records):
    return [example((name, feature(*rest)) for name, *rest in record) for record in records]


def assert_alike_or_left(records):
    if examples := parse_examples(records):
        for row, record in zip(examples.rows, records, strict=True):
            expected = tf_example.features(record)
            assert_same(row, expected)
            assert all(type(row[name]) is type(expected[name]) for name in row)
    return examples


@settings(max_examples=100, derandomize=True, deadline=None)
@given(usual_records())
def test_usual_records_in_any_order_of_keys_are_parsed_together(records):
    assert assert_alike_or_left(encoded(records))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(usual_records(), st.sampled_from(["unpacked", "missing", "twice", "kind", "several"]))
def test_unusual_records_are_parsed_alike_or_left(records, how):
    *others, (name, kind, values) = records[-1]
    last = {
        "unpacked": [(name, kind, values, False)],
        "missing": [],
        "twice": [records[-1][0], (name, kind, values[:1])][: 2 - len(others) % 2],
        "kind": [(name, "float" if kind == "int" else "int", [1])],
        "several": [(name, "bytes", [b"a", b"b"])],
    }
    assert_alike_or_left(encoded([*records[:-1], others + last[how]]))


def test_no_damage_to_a_record_is_parsed_otherwise():
    (good,) = encoded([[("a", "int", [-1, 300]), ("b", "float", [0.5]), ("c", "bytes", [b"x"])]])
    damaged = [good + bytes([byte]) for byte in (0, 10)] + [good * 2]
    for at, byte in enumerate(good):
        damaged += [good[:at], good[:at] + good[at + 1 :]]
        for other in {0, 2, 10, 18, 26, 255, byte ^ 1, byte ^ 3, byte ^ 128}:
            damaged.append(good[:at] + bytes([other]) + good[at + 1 :])
    parsed = [assert_alike_or_left(some) for bad in damaged for some in ([bad], [good, bad, good])]
    assert 0 < parsed.count(None) < len(parsed)


def write(path, records, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()
    return path


def tensor(dtype, *shape, **more):
    return {"tensor": {"dtype": dtype, "shape": {"dimensions": shape}, **more}}


def as_tfds(folder, records):
    features = {
        "id": tensor("int16"),
        "grid": tensor("uint64", 2, 2),
        "tokens": tensor("int32", -1),
        "text": {"text": {}},
        "in": {
            "featuresDict": {
                "features": {
                    "label": {"classLabel": {"numClasses": 3}},
                    "steps": {"sequence": {"feature": tensor("float16"), "length": 2}},
                    "pairs": {"sequence": {"feature": tensor("bool", 2)}},
                    "maybe": tensor("int64", optional=True),
                }
            }
        },
    }
    split = {"name": "train", "shardLengths": [len(records)]}
    info = {"name": "x", "fileFormat": "array_record", "splits": [split]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    return write(folder / "x-train.array_record-00000-of-00001", records).parent


def outcomes(data):
    found = []
    for step in range(len(data) // 16):
        try:
            batch = feed(data, 16, threads=0).batch_at(step)
            found.append([batch, repr(batch)])
        except jf.RecordError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("layout", ["tfds", "plain"])
def test_a_feed_gives_the_same_batches_and_errors_either_way(tmp_path, monkeypatch, layout):
    def record(n):
        usual = {
            "id": ("int", [n]),
            "grid": ("int", [-n, 1, 2, 3]),
            "tokens": ("int", range(n % 5)),
            "text": ("bytes", [b"%d" % n]),
            "in/label": ("int", [n % 3]),
            "in/steps": ("float", [n, 0.1]),
            "in/pairs": ("int", [0, 2] * (n % 3)),
            "in/maybe": ("int", [n]),
        }
        odd = {22: {"grid": ("int", [1])}, 38: {"id": ("int", [1, 2])}, 57: {"new": ("int", [1])}}
        return [(name, *rest) for name, rest in (usual | odd.get(n, {})).items()]

    records = encoded(map(record, range(2000)))
    records[70] = records[70][:-1]
    path = as_tfds(tmp_path, records) if layout == "tfds" else write(tmp_path / "a", records)
    data = jf.load(path)[:96]
    with monkeypatch.context() as patch:
        patch.setattr(tf_example, "_message", None)  # so that only the batch parser can work
        assert feed(data, 16).batch_at(0)["id"].tolist() == list(range(16))
    views = [data, data.keep("tokens", "in/label")]
    together = list(map(outcomes, views))
    monkeypatch.setattr(foreign, "FEWEST_RECORDS", 10**9)
    assert_same(together, list(map(outcomes, views)))
    assert "record 70" in together[0][4]


def test_steps_that_are_read_together_have_the_forms_that_they_have_alone(tmp_path):
    def record(n):
        odd = {601: ("int", [n]), 902: ("float", [n, n])}
        return [("x", *odd.get(n, ("int", [n, n]))), ("ragged", "int", range(n % 3))]

    data = jf.load(write(tmp_path / "a.array_record", encoded(map(record, range(2000)))))
    together, alone = (list(feed(data, 20, prefetch=prefetch)) for prefetch in (2, 0))
    assert repr(together) == repr(alone)
    assert [n for n, batch in enumerate(together) if isinstance(batch["x"], list)] == [30, 45]


@pytest.mark.parametrize(("group", "warnings"), [(1, 0), (65536, 1)])
def test_large_groups_are_warned_of_once_and_only_under_a_shuffle(
    tmp_path, caplog, group, warnings
):
    records = encoded([("id", "int", [n])] for n in range(200))
    data = jf.load(write(tmp_path / "a.array_record", records, f"group_size:{group}"))
    assert real(feed(data, 50)) == list(range(200)) and not caplog.text
    for view in (data, jf.interleave({"a": data.keep("id")})):
        steps = feed(view, 50, shuffle=True)
        assert real(steps)[:50] == [row.records[0] for row in steps.explain(0)]
    assert len(caplog.records) == caplog.text.count("groups of 200") == warnings
    assert caplog.text.count("`jaxfeed convert`") == warnings
