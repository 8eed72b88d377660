"""What format 1 wrote opens whole, and gives the batches that it gave then."""

import json
import tarfile

import numpy as np
import pytest
from orbax.checkpoint import v1 as ocp

import jaxfeed as jf
from tests import helpers


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.name, value.astype(str).tolist()]
    return list(map(plain, value)) if isinstance(value, list) else repr(value)


def feeds(folder):
    data = jf.load(folder / "data")
    concat = data.pack(16, targets=True, mask="mask")
    train = data.split({"train": 0.7, "val": 0.3}, seed=5, stable=False)["train"]
    whole = train.pack(16, mode="whole", targets=True, overlong="split")
    noisy = data.keep("id").random_map(lambda row, rng: row | {"noise": rng.random()})
    both = {"a": data.keep("id"), "b": data[::3].keep("id")}
    schedule = {0: {"concat": 0.7, "whole": 0.3}, 60: {"concat": 1, "whole": 2}}
    cases = {
        "epochs": (noisy, {"seed": 3}),
        "pinned": (jf.load(folder / "data", version=1).keep("id"), {"remainder": "drop"}),
        "even": (jf.interleave(both), {"repeat": True}),
        "turns": (jf.interleave(both, "round_robin"), {}),
        "mix": (jf.mix({"concat": concat, "whole": whole}, schedule), {}),
        "blocks": (jf.mix({"concat": concat, "whole": whole}), {"shuffle": "blocks"}),
    }
    return {n: helpers.feed(d, 4, **{"shuffle": True} | more) for n, (d, more) in cases.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(helpers.ROOT / "tests/fixtures/format-1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("name", ["data", "zstd"])
def test_records_and_fingerprints(folder, expected, store, name):
    data = jf.load(folder / name)
    assert plain(list(data)) == expected["records"]
    assert data.fingerprint == store(data).fingerprint == expected["fingerprint"]


def test_saved_states_give_the_same_batches(folder, expected):
    for name, feed in feeds(folder).items():
        feed.set_state(expected["states"][name])
        assert plain(helpers.take(feed, 12)) == expected["batches"][name], name


def test_an_orbax_checkpoint_gives_the_same_batches(folder, expected):
    feed = feeds(folder)["mix"]
    ocp.load_checkpointables(folder / "checkpoint", {"feed": feed})
    assert plain(helpers.take(feed, 12)) == expected["batches"]["mix"]
