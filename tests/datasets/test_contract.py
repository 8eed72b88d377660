"""What every source and every view must do. A new one joins with a line in `CASES`."""

import functools
import io
import itertools
import pickle
import re
import types

import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from PIL import Image

import jaxfeed as jf
from jaxfeed.datasets.core.nodes import Node, Source
from jaxfeed.datasets.dataset import node_of
from jaxfeed.datasets.views import open_files
from tests.helpers import assert_same, feed, take

IDS = {"id": jf.fields.Array("int16"), "ones": jf.fields.Array("float32", (None,))}


def double(row):
    return row | {"id": row["id"] * 2}


def noise(row, rng):
    return row | {"noise": rng.random()}


def with_a_draw(row, rng):
    return {"tokens": np.append(row["tokens"], rng.integers(99))}


def ones(row):
    return {"id": row["id"], "ones": [1] * int(row["id"] % 3)}


def with_label(row):
    return {"id": row["id"], "label": row["id"] % 2}


def labelled(data, names):
    schema = {"id": jf.fields.Array("int64"), "label": jf.fields.Label(list(names))}
    return data.map(with_label, schema=schema)


# Each gets `narrow` and `wide`, whose fields differ in dtype, and `media`, `plain` and `objects`.
CASES = {
    "stored": lambda d: d.narrow,
    "media": lambda d: d.media,
    "plain ArrayRecord": lambda d: d.plain,
    "token files": lambda d: d.tokens,
    "pack of token files": lambda d: d.tokens.pack(5, targets=True),
    "objects": lambda d: d.objects,
    "keep": lambda d: d.objects.keep("id"),
    "slice": lambda d: d.narrow[3:],
    "select": lambda d: d.narrow.select([4, 4, 9, 0, 17, 4, 2]),
    "concat": lambda d: jf.concat([d.narrow, d.wide]),
    "joined classes": lambda d: jf.concat([labelled(d.narrow, "ab"), labelled(d.wide, "cb")]),
    "interleave": lambda d: jf.interleave({"a": d.narrow, "b": d.wide}),
    "subset of an interleave": lambda d: jf.interleave({"a": d.narrow, "b": d.wide})[::2],
    "mix": lambda d: jf.mix({"a": d.narrow, "b": jf.mix({"c": d.wide})}, {"a": 2, "b": 1}),
    "map": lambda d: jf.concat([d.narrow, d.wide]).map(double),
    "map of a mix": lambda d: jf.mix({"a": d.narrow, "b": d.wide}).keep("id").map(double),
    "map with a schema": lambda d: d.wide.map(ones, schema=IDS),
    "batched map": lambda d: d.wide.map(double, batched=True),
    "random map": lambda d: jf.concat([d.narrow.random_map(noise), d.wide.random_map(noise)]),
    "pad": lambda d: jf.concat([d.narrow, d.wide]).pad("tokens", 9),
    "pad of a map": lambda d: d.wide.map(ones).pad("ones", 3),
    "pack": lambda d: jf.concat([d.narrow, d.wide]).pack(7, targets=True, extra=["weights"]),
    "pack with a unit": lambda d: d.narrow.pack(4, unit=12, bos_id=70_000, targets=True),
    "pack with an odd unit": lambda d: d.objects.pack(4, unit=7, bos_id=1),
    "repeat": lambda d: jf.interleave({"a": d.narrow, "b": d.wide}).random_map(noise).repeat(1.5),
    "zip": lambda d: d.wide[:13].keep("id", "text").zip(d.tokens),
    "zip of an interleave": lambda d: (
        jf.interleave({"a": d.narrow[:4], "b": d.wide[:5]})
        .keep("tokens")
        .zip(d.objects[:9].keep("id").random_map(noise))
    ),
    "pack of a zip": lambda d: (
        d.wide.keep("tokens").zip(d.wide.keep("weights")).pack(7, targets=True, mask="weights")
    ),
    "windows": lambda d: jf.concat([d.narrow, d.wide]).windows({"tokens": [-2, 0, 1]}, stride=2),
    "windows of objects": lambda d: d.objects.random_map(noise).windows({"tokens": range(2)}),
    "windows over records": lambda d: d.narrow.windows(
        {"id": range(-2, 1), "text": [1]}, over="records"
    ),
    "windows over objects": lambda d: d.objects.windows({"id": [3]}, over="records", edges="drop"),
    "crop of open files": lambda d: d.sounds.random_map(jf.audio.random_crop(9)),
    "whole pack": lambda d: d.narrow.pack(9, mode="whole", targets=True),
    "repeat of a whole pack": lambda d: d.narrow.pack(9, mode="whole").repeat(1.5),
    "buckets": lambda d: jf.buckets({"a": d.narrow, "b": d.wide.map(double)}),
    "buckets by length": lambda d: jf.interleave({"a": d.narrow, "b": d.wide}).bucket(
        "tokens", [5, 8]
    ),
    "pack to budgets": lambda d: jf.concat([d.narrow, d.wide]).pack(
        {"tokens": 16, "weights": 12}, mode="whole", targets=True, max_segments=3, carry=["id"]
    ),
    "pack of a random map": lambda d: d.narrow.random_map(
        with_a_draw, lengths={"tokens": lambda n: n + 1}
    ).pack(5, targets=True),
    "arrays": lambda d: d.arrays,
    "sample": lambda d: d.narrow.random_map(noise).sample(np.arange(23) % 4 + 1, 30),
    "index": lambda d: jf.interleave({"a": d.narrow, "b": d.wide}).with_index(),
    "single pack": lambda d: d.objects.pack(4, mode="single", overlong="split"),
}


def make_sources(store, folder, first):
    def rows(count, start, dtype):
        for number in range(start, start + count):
            tokens = np.arange(number, number + 1 + number % 8).astype(dtype)
            yield {"id": dtype(number), "tokens": tokens, "weights": tokens, "text": f"t{number}"}

    def picture(number):
        Image.new("L", (2 + number % 2, 2), number).save(file := io.BytesIO(), "PNG")
        return {"id": number, "image": file.getvalue()}

    def sound(number):
        return {"id": number, "audio": (np.arange(140_000, dtype="f4") + number, 8000)}

    writer = ArrayRecordWriter(str(folder / f"{first}.array_record"), "group_size:1")
    for number in range(first, first + 15):
        writer.write(b"\xff" * number)
    writer.close()
    np.save(folder / f"{first}.npy", np.arange(first, first + 39).reshape(13, 3))
    return types.SimpleNamespace(
        tokens=jf.load_tokens(folder / f"{first}.npy", eos_id=7),
        narrow=store(rows(23, first, np.uint16), shard_records=10),
        wide=store(rows(14, first + 50, np.int32)),
        media=store(map(picture, range(first, first + 9)), schema={"image": jf.fields.Image()}),
        sounds=store(map(sound, range(first, first + 7)), schema={"audio": jf.fields.Audio()}),
        arrays=jf.from_arrays({"id": np.arange(first, first + 11), "x": np.ones((11, 2))}),
        plain=jf.load(folder / f"{first}.array_record"),
        objects=jf.from_source(list(rows(13, first, np.int64)), f"from {first}"),
    )


@pytest.fixture(scope="module")
def sources(store, tmp_path_factory):
    return make_sources(store, tmp_path_factory.mktemp("plain"), 1)


@pytest.fixture(params=CASES)
def data(request, sources):
    return CASES[request.param](sources)


def nodes_in(node):
    return [node, *itertools.chain.from_iterable(map(nodes_in, node.children))]


def kinds_of(base):
    kinds = {base}.union(*map(kinds_of, base.__subclasses__()))
    return {kind for kind in kinds if kind.__module__.startswith("jaxfeed.")}


def shuffled(data, **options):
    return feed(data, 6, shuffle=True, seed=5, **{"threads": 0} | options)


def rows_of(batch, rows):
    return {name: values[rows] for name, values in batch.items()}


def assert_identical(found, expected):
    assert_same(found, expected)
    assert {n: type(v) for n, v in found.items()} == {n: type(v) for n, v in expected.items()}


def test_every_kind_of_node_has_a_case(sources):
    covered = {type(n) for make in CASES.values() for n in nodes_in(node_of(make(sources)))}
    assert {kind for kind in kinds_of(Node) if not kind.__subclasses__()} <= covered


def test_output_is_true_to_the_schema(data):
    spec = node_of(data).spec
    batches = take(shuffled(data), 8)
    rows = [] if spec.is_endless else list(data)
    assert len(rows) == (0 if spec.is_endless else len(data))
    for name, kind in (data.schema or {}).items():
        values = [row[name] for row in rows] + [v for batch in batches for v in batch[name]]
        for value in values if isinstance(kind, jf.fields.Array) else ():
            assert value.dtype == kind.dtype
            assert all(n in (None, size) for n, size in zip(kind.shape, value.shape, strict=True))
        parts = node_of(data).children if spec.buckets else [node_of(data)]
        is_array = all(part.spec.columns[name].stacks for part in parts)
        assert all(isinstance(batch[name], np.ndarray) == is_array for batch in batches)
    if data.schema:
        assert all(set(each) - {"_mask"} == set(data.schema) for each in rows + batches)


def test_batches_do_not_depend_on_who_builds_them(data):
    expected = take(shuffled(data, prefetch=0), 12)
    ways = [(6, {}), (3, {"threads": 1}), (2, {"threads": 3, "prefetch": 5}), (1, {"threads": 2})]
    for hosts, options in ways:
        for host in range(hosts):
            own = slice(host * 6 // hosts, (host + 1) * 6 // hosts)
            with shuffled(data, host=(host, hosts), **options) as part:
                for found, whole in zip(take(part, 12), expected, strict=True):
                    assert_identical(found, rows_of(whole, own))
    with shuffled(data, workers=1, host=(1, 2)) as in_a_worker:
        for found, whole in zip(take(in_a_worker, 12), expected, strict=True):
            assert_identical(found, rows_of(whole, slice(3, 6)))


def test_explain_names_the_records_that_are_read(data, monkeypatch):
    monkeypatch.setattr(open_files, "_MOST_KNOWN", 0)  # so that each file is opened at its source
    batches, read = shuffled(data), set()
    batches.batch_at(1)  # whatever is looked up only once

    def noting(source, method, *arguments):
        read.update((source.location, key) for key in arguments[-1].keys.tolist())
        return method(source, *arguments)

    for kind in kinds_of(Source):
        for name in {"read", "read_spans", "open_files"} & set(vars(kind)):
            monkeypatch.setattr(kind, name, functools.partialmethod(noting, vars(kind)[name]))
    for step in range(7):
        read.clear()
        origins = batches.explain(step)
        assert not read
        batches.batch_at(step)
        pairs = (zip(map(str, row.datasets), row.records, strict=True) for row in origins)
        assert set(itertools.chain.from_iterable(pairs)) == read


def test_other_rows_give_another_fingerprint(sources, store, tmp_path):
    others = make_sources(store, tmp_path, 2)
    records_by_fingerprint = {}
    for name, make in CASES.items():
        data = make(sources)
        assert data.fingerprint != make(others).fingerprint, name
        batches = feed(data, 6)
        records = [
            [(row.records, list(map(str, row.datasets))) for row in batches.explain(step)]
            for step in range(8)
        ]
        assert records_by_fingerprint.setdefault(data.fingerprint, records) == records, name


def test_a_saved_view_is_the_same_or_is_refused(data, tmp_path):
    try:
        data.save_view(tmp_path)
    except jf.InputError as error:
        assert not list(tmp_path.iterdir())
        assert re.search("a map|a mix|from_source|Save the data below that", str(error))
        return
    copy = jf.load(tmp_path)
    assert (type(copy), repr(copy), copy.schema) == (type(data), repr(data), data.schema)
    assert shuffled(copy).get_state() == shuffled(data).get_state()
    assert_same(take(shuffled(pickle.loads(pickle.dumps(copy))), 8), take(shuffled(data), 8))


def test_it_pickles_after_use_too(data):
    expected = take(shuffled(data), 3)
    copy = pickle.loads(pickle.dumps(data))
    assert (type(copy), repr(copy), copy.schema) == (type(data), repr(data), data.schema)
    assert_same(take(shuffled(copy), 3), expected)
