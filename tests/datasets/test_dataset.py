import pickle

import grain
import numpy as np
import pytest

import jaxfeed as jf
from tests.helpers import Counting, assert_same, documents, feed, numbered, real, take


def ids(data):
    return [int(row["id"]) for row in data]


def test_indexing_and_slices_behave_as_a_lists(hundred):
    assert hundred[-1] == {"id": 99} and hundred[np.int32(3)] == {"id": 3}
    for chosen in (slice(5, 20), slice(None, None, -7), slice(90, 900), slice(4, 4)):
        assert ids(hundred[chosen]) == list(range(100))[chosen]
    assert ids(hundred[10:50][::10][1:]) == [20, 30, 40]
    with pytest.raises(IndexError):
        hundred[100]


def test_select_and_filter(hundred):
    assert ids(hundred.select([5, 2, 2, -1])) == [5, 2, 2, 99]
    even = hundred.filter(lambda row: row["id"] % 2 == 0)
    assert ids(even) == list(range(0, 100, 2))
    assert even.fingerprint == hundred.select(np.arange(100) % 2 == 0).fingerprint
    assert even.fingerprint == hundred[::2].fingerprint != hundred[1::2].fingerprint


def test_columns_and_lengths(store):
    data = store([row | {"text": "a" * n, "n": n} for n, row in enumerate(documents([3, 0, 5]))])
    assert_same(data.column("n"), np.arange(3))
    assert data.column("text").tolist() == ["", "a", "aa"]
    assert data[::-1].lengths("tokens").tolist() == [5, 0, 3]
    assert data.keep("n")[1] == {"n": 1}


def test_transforms_leave_the_fingerprint_and_drop_the_schema(hundred):
    mapped = hundred.keep("id").map(lambda row: {"x": row["id"] * 2})
    assert (mapped.fingerprint, mapped.schema, mapped[4]) == (hundred.fingerprint, None, {"x": 8})
    assert hundred.schema == {"id": jf.fields.Array("int64", ())}


def test_batched_maps_and_grains_transforms(hundred):
    class Double(grain.transforms.Map):
        def map(self, row):
            return {"id": row["id"] * 2}

    class Noise(grain.transforms.RandomMap):
        def random_map(self, row, rng):
            return row | {"noise": rng.random()}

    data = hundred.map(Double()).map(lambda batch: {"id": batch["id"] + 1}, batched=True)
    assert real(feed(data, 8)) == list(range(1, 200, 2))
    assert (
        data.random_map(Noise())[3]["noise"]
        == feed(data.random_map(Noise()), 8).batch_at(0)["noise"][3]
    )


def test_pad(store):
    data = store(documents([2, 4]))
    batch = feed(data.pad("tokens", 3, value=-1, truncate=True), 2).batch_at(0)
    assert batch["tokens"].tolist() == [[1, 2, -1], [3, 4, 5]]
    assert batch["tokens_length"].tolist() == [2, 3]
    with pytest.raises(jf.RecordError, match="record 1.*truncate=True"):
        data.pad("tokens", 3)[1]


def test_a_failed_map_names_source_and_record_and_keeps_its_cause(hundred):
    broken = hundred[50:].map(lambda row: {"id": 1 // int(row["id"] - 57)})
    with pytest.raises(jf.RecordError, match="record 57 of source 'web'") as caught:
        take(feed(jf.mix({"web": broken}), 4), 5)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_dataset_is_a_grain_source_and_pickles(hundred):
    view = pickle.loads(pickle.dumps(jf.concat([hundred[95:], hundred.select([1, 0])])))
    assert ids(grain.MapDataset.source(view)) == [95, 96, 97, 98, 99, 1, 0]


def test_from_source_reads_lazily_and_protects_its_rows():
    source = Counting(10**12)
    assert jf.from_source(source, "big")[10**11 :][5] == {"id": 10**11 + 5}
    assert source.read == [10**11 + 5]
    rows = [{"x": np.zeros(2)}]
    jf.from_source(rows, "rows")[0]["x"][:] = 1
    assert not rows[0]["x"].any()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda data: jf.load("no/such/place"), "does not exist"),
        (lambda data: jf.load(str(data)), "one split of a dataset"),
        (lambda data: jf.load(str(data).removesuffix("/train"), "trian"), "Did you mean 'train'"),
        (lambda data: jf.load(str(data).removesuffix("/train"), version=2), "no version 2"),
        (lambda data: data.keep("idd"), "Did you mean 'id'"),
        (lambda data: data.select([100]), "only 100 rows"),
        (lambda data: data.select([True]), "mask has 1 values"),
        (lambda data: data.split({"a": 0.5}), "add up to 1"),
        (lambda data: data.pad("id", 3), "no axis to pad"),
        (lambda data: data.map("id"), "takes a function"),
        (lambda data: jf.from_source(iter(numbered(3)), "rows"), "sequence of dicts"),
        (lambda data: jf.from_source([1], "rows")[0], "must give dicts"),
    ],
)
def test_mistakes_are_named(hundred, mistake, words):
    with pytest.raises(jf.InputError, match=words):
        mistake(hundred)
