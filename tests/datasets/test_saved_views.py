import json
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests import helpers
from tests.helpers import assert_same, documents, feed, take
from tests.web_server import WebServer

ROWS = [row | {"id": n} for n, row in enumerate(documents(np.arange(3000) % 13))]
CHOSEN = np.random.default_rng(0).random(len(ROWS)) < 0.7

VIEWS = {
    "subset": lambda data: data.select(CHOSEN),
    "strided": lambda data: data[::3],
    "pack": lambda data: data.select(CHOSEN).pack(8, targets=True, bos_id=0),
    "whole pack": lambda data: data.pack(8, mode="whole", overlong="split"),
    "single pack": lambda data: data.pack(8, mode="single", overlong="drop"),
    "buckets": lambda data: data.select(CHOSEN).bucket("tokens", [4, 12]),
    "exclusions": lambda data: data.keep("id").select(CHOSEN).exclude(range(0, 3000, 2)),
    "zip": lambda data: data.keep("id").zip(data.keep("tokens")[::-1]).select(CHOSEN).pack(8),
    "budget": lambda data: jf.interleave({"a": data.repeat(0.3), "b": data[:9]}, "round_robin"),
}


@pytest.fixture(scope="module")
def original(store):
    return store(ROWS)


@pytest.fixture
def data(original, tmp_path):
    shutil.copytree(f"{original}/..", tmp_path / "project/data")
    return jf.load(tmp_path / "project/data")


def batches_of(data, **options):
    return take(feed(data, 4, shuffle=True, **options), 12)


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_moves_with_its_data_and_a_worker_gets_only_its_path(data, tmp_path, view):
    made = VIEWS[view](data)
    expected, state = batches_of(made), feed(made, 4).get_state()
    made.save_view(tmp_path / "project/view")
    (tmp_path / "project").rename(tmp_path / "moved")
    loaded = jf.load(tmp_path / "moved/view")
    assert feed(loaded, 4).get_state() == state
    assert len(pickle.dumps(loaded)) < (20_000 if view == "exclusions" else 8_000)
    assert_same(batches_of(pickle.loads(pickle.dumps(loaded))), expected)
    loaded.save_view(tmp_path / "again")
    with WebServer(tmp_path) as server:
        assert_same(batches_of(jf.load(f"{server.url}/again")), expected)


def test_a_pack_of_a_loaded_subset_holds_nothing_for_each_document(data, tmp_path):
    data.select(CHOSEN).save_view(tmp_path / "subset")
    tracemalloc.start()
    packed = jf.load(tmp_path / "subset").pack(16)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(pickle.dumps(packed)) < 8_000 and held < 200_000
    expected = data.select(CHOSEN).pack(16)
    assert packed.fingerprint == expected.fingerprint
    assert_same(batches_of(packed, workers=1), batches_of(expected))
    assert feed(packed, 4).find(1, steps=999) == feed(expected, 4).find(1, steps=999) != []
    packed.save_view(tmp_path / "pack")
    assert len(pickle.dumps(jf.load(tmp_path / "pack"))) < 8_000


def test_a_view_keeps_its_version_after_an_append_and_refuses_other_data(data, tmp_path):
    folder, view = tmp_path / "project/data", tmp_path / "view"
    data.select(CHOSEN).save_view(view)
    jf.convert(ROWS[:5], folder, mode="append")
    assert jf.load(view).column("id").tolist() == np.flatnonzero(CHOSEN).tolist()
    shutil.move(view, tmp_path / "project/alone")  # so only the absolute path still holds
    assert len(jf.load(tmp_path / "project/alone")) == CHOSEN.sum()
    jf.convert(ROWS[::-1], folder, mode="overwrite")
    with pytest.raises(jf.InputError, match="now holds other records"):
        jf.load(tmp_path / "project/alone")


@pytest.mark.parametrize("view", ["subset", "pack", "whole pack"])
def test_no_damage_gives_another_row(data, tmp_path, view):
    made, errors = VIEWS[view](data[:3000]), 0
    made.save_view(tmp_path / "view")
    (arrays,) = (tmp_path / "view").glob("*.index")
    for offset in np.random.default_rng(0).integers(0, arrays.stat().st_size, 6).tolist():
        helpers.flip(arrays, offset)
        try:
            loaded = jf.load(tmp_path / "view")
            assert_same(loaded.column("tokens").tolist(), made.column("tokens").tolist())
        except jf.CorruptDataError:
            errors += 1
        helpers.flip(arrays, offset)
    assert errors


def test_nothing_is_overwritten(data, tmp_path):
    data[:5].save_view(tmp_path / "view")
    data[:5].save_view(tmp_path / "view")
    with pytest.raises(jf.InputError, match="already holds another view"):
        data[:6].save_view(tmp_path / "view")
    with pytest.raises(jf.InputError, match="already holds other files"):
        data[:6].save_view(tmp_path / "project/data")
    with pytest.raises(jf.InputError, match="no splits"):
        jf.load(tmp_path / "view", "test")
    path = tmp_path / "view/view.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"lengths": [1]}))
    with pytest.raises(jf.CorruptDataError, match="was edited"):
        jf.load(tmp_path / "view")


def test_the_commands_take_a_view(data, tmp_path, capsys):
    data.select(CHOSEN).keep("id").save_view(tmp_path / "view")
    assert main(["inspect", str(tmp_path / "view")]) == 0
    assert f"{CHOSEN.sum():,}" in capsys.readouterr().out
    assert main(["head", str(tmp_path / "view"), "-n", "1"]) == 0
    assert json.loads(capsys.readouterr().out) == {"id": CHOSEN.argmax()}
    assert main(["verify", str(tmp_path / "view")]) == 0
    helpers.flip(next((tmp_path / "view").glob("*.index")), 800)
    assert main(["verify", str(tmp_path / "view")]) == 1
