import json
import pickle

import h5py
import numpy as np
import pytest
import zarr

import jaxfeed as jf
from tests import helpers
from tests.helpers import assert_same

ARRAYS = {"x": np.arange(200 * 600, dtype="float32").reshape(200, 20, 30), "id": np.arange(200)}
KINDS = ["memory", "map", "slice of a map", "zarr", "hdf5"]


def opened(kind, folder):
    if kind == "zarr":
        group = zarr.open_group(folder / "a.zarr", mode="w")
        for name, array in ARRAYS.items():
            group.create_array(name, data=array, chunks=(64, *array.shape[1:]))
        return zarr.open_group(folder / "a.zarr", mode="r")
    if kind == "hdf5":
        with h5py.File(folder / "a.h5", "w") as file:
            file.update(ARRAYS)
        return h5py.File(folder / "a.h5")
    step = 2 if kind == "slice of a map" else 1
    for name, array in ARRAYS.items():
        np.save(folder / f"{name}.npy", array.repeat(step, axis=0))
    mode = None if kind == "memory" else "r"
    return {n: np.load(folder / f"{n}.npy", mmap_mode=mode)[step - 1 :: step] for n in ARRAYS}


@pytest.mark.parametrize("kind", KINDS)
def test_arrays_give_what_their_conversion_does(kind, tmp_path, store):
    data, stored = jf.from_arrays(opened(kind, tmp_path)), store(ARRAYS)
    assert data.schema == stored.schema == jf.from_arrays(ARRAYS).schema
    assert data.fingerprint == jf.from_arrays(ARRAYS).fingerprint
    for view in (
        lambda each: each,
        lambda each: each.keep("id").repeat(2),
        lambda each: each.windows({"x": [-1, 0, 2]}),
        lambda each: each.windows({"x": [-1, 0, 2]}, over="records"),
    ):
        assert_same(*(jf.Feed(view(d), 16, shuffle=True).batch_at(3) for d in (data, stored)))
    assert (len(pickle.dumps(data)) < 5000) == (kind != "memory")
    with jf.Feed(data, 64, shuffle=True, workers=1) as feed:
        assert_same(list(feed), list(jf.Feed(stored, 64, shuffle=True)))


def test_a_feed_takes_the_dict_and_never_hands_out_its_memory():
    arrays = {"id": np.arange(10), "name": np.array(list("abcdefghij")), "in": {"y": np.ones(10)}}
    for batch in jf.Feed(arrays, 5):
        assert batch["name"] == ["abcdefghij"[n] for n in batch["id"]]
        batch["in"]["y"] += 1
    assert arrays["in"]["y"].sum() == 10
    assert helpers.real(jf.Feed({"id": list(range(7))}, 4)) == list(range(7))


def test_other_values_refuse_a_state():
    state = jf.Feed(ARRAYS, 8).get_state()
    jf.Feed({name: array.copy() for name, array in ARRAYS.items()}, 8).set_state(state)
    with pytest.raises(jf.StateMismatchError):
        jf.Feed(ARRAYS | {"x": ARRAYS["x"] + 1}, 8).set_state(state)


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"x": np.zeros(3), "y": np.zeros(4)}, "x has 3.*y has 4"),
        ({"x": [[1], [1, 2]]}, "'x' holds rows of several shapes"),
        ({"x": 3}, "a single value"),
        (np.zeros(3), "arrays by name"),
        ({"x": np.ma.masked_equal([1, 2], 1)}, "filled"),
    ],
)
def test_what_is_no_table_of_arrays_is_refused(arrays, message):
    with pytest.raises(jf.InputError, match=message):
        jf.from_arrays(arrays)


@pytest.mark.parametrize("kind, name", [("zarr", "a.zarr"), ("hdf5", "a.h5")])
def test_their_paths_lead_from_convert_to_from_arrays(kind, name, tmp_path, store):
    arrays = opened(kind, tmp_path)
    with pytest.raises(jf.InputError, match="from_arrays"):
        store(tmp_path / name)
    assert store(jf.from_arrays(arrays)).column("id").tolist() == list(range(200))


def test_a_config_names_npy_files(tmp_path):
    opened("map", tmp_path)
    steps = ["with_index", {"sample": {"weights": "id", "rows": 8}}]
    config = {"data": {"arrays": {"id": "id.npy"}, "steps": steps}, "batch_size": 8}
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    (batch,) = jf.Feed.from_config(tmp_path / "run.yaml")
    assert batch["id"].tolist() == batch["index"].tolist() and batch["id"].all()


def test_files_are_found_after_a_change_of_folder_and_noticed_if_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.arange(1, 9)
    zarr.save_array("z.zarr", values)
    np.save("m.npy", values)
    with h5py.File("h.h5", "w") as file:
        file["x"] = values
    with h5py.File("h.h5") as file:
        arrays = {"z": zarr.open("z.zarr"), "h": file["x"], "m": np.load("m.npy", mmap_mode="r")}
        data = jf.from_arrays(arrays)
        monkeypatch.chdir(tmp_path.parent)
        for each in (data, pickle.loads(pickle.dumps(data))):
            assert {name: int(value) for name, value in each[2].items()} == dict.fromkeys("zhm", 3)
        np.save(tmp_path / "new.npy", -values)
        (tmp_path / "new.npy").replace(tmp_path / "m.npy")
        with pytest.raises(jf.StorageError, match="'m' has changed"):
            pickle.loads(pickle.dumps(data))


@pytest.mark.parametrize(("shape", "dtype"), [((3, 32, 32), "float32"), ((4, 40, 60), "uint8")])
def test_channels_that_come_first_are_not_taken_for_rows(shape, dtype):
    data = jf.from_arrays({"image": np.zeros((2, *shape), dtype)})
    with pytest.raises(jf.RecordError, match="Put channels last"):
        data.map(jf.image.resize(8))[0]
    assert data.map(jf.image.resize(8, channels="keep"))[0]["image"].shape == (8, 8, shape[2])


def test_a_clip_is_not_taken_of_padding():
    padded = jf.from_arrays({"video": np.ones((2, 5, 4, 4, 3), "uint8")}).pad("video", 9)
    with pytest.raises(jf.RecordError, match="video_length.*before pad"):
        padded.random_map(jf.video.random_clip(4))[0]
