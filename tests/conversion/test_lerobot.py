import shutil

import numpy as np
import pytest

import jaxfeed as jf
from jaxfeed.cli.main import main
from tests.conversion import lerobot_folders
from tests.conversion.lerobot_folders import CAMERAS, TASKS
from tests.media import films

LENGTHS = [7, 12, 5, 9]
TOP = "observation.images.top"


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("codec", ["libsvtav1", "libx264"])
def test_a_folder_gives_episodes_with_their_tasks_and_cameras(tmp_path, version, codec, caplog):
    root = lerobot_folders.write(tmp_path / "robot", version, LENGTHS, codec)
    assert main(["convert", str(root), "-o", str(tmp_path / "out")]) == 0
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    data = jf.load(tmp_path / "out")
    assert data.column("task").tolist() == TASKS * 2 and data.lengths("steps").tolist() == LENGTHS
    assert data.schema["steps"]["action"] == jf.fields.Array("float32", (None, 2))
    for camera, first in CAMERAS.items():
        assert data.schema["steps"][camera] == jf.fields.Video()
        ours = np.concatenate([row["steps"][camera] for row in data])
        files = sorted(path for path in root.rglob("*.mp4") if camera in path.parts)
        # Equal pixels show that nothing was encoded again.
        assert np.array_equal(ours, np.concatenate([films.decoded(path)[0] for path in files]))
        assert films.numbers_in(ours) == list(range(first, first + sum(LENGTHS)))

    windows = data.windows({f"steps/{TOP}": [-1, 0], "steps/action": range(3)})
    steps = jf.Feed(windows, 33, shuffle=True).batch_at(0)["steps"]
    assert films.numbers_in(steps[TOP][:, 1]) == steps["index"].tolist()
    assert films.numbers_in(steps["observation.images.wrist"]) == (steps["index"] + 2000).tolist()
    assert jf.convert(root, tmp_path / "out").fingerprint == data.fingerprint
    assert jf.convert(data, tmp_path / "copy").fingerprint == data.fingerprint


def test_its_splits_stay_apart(tmp_path):
    splits = {"train": "0:3", "test": "3:4"}
    root = lerobot_folders.write(tmp_path / "robot", "v3.0", LENGTHS, "libx264", splits=splits)
    assert jf.convert(root, tmp_path / "out").lengths("steps").tolist() == LENGTHS[:3]
    assert jf.load(tmp_path / "out", "test").lengths("steps").tolist() == LENGTHS[3:]


def test_a_camera_that_is_short_or_absent_is_named(store, tmp_path):
    root = lerobot_folders.write(tmp_path / "robot", "v2.1", LENGTHS, "libx264")
    short, long = (root / f"videos/chunk-000/{TOP}/episode_00000{n}.mp4" for n in (0, 1))
    shutil.copy(short, long)
    with pytest.raises(jf.InputError, match="episode 1.*episode_000001.mp4.*step 7"):
        store(root)
    assert store(root, on_error="skip").lengths("steps").tolist() == [7, 5, 9]
    long.unlink()
    with pytest.raises(jf.InputError, match="lacks .*episode_000001.mp4"):
        store(root)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_a_folder_that_has_grown_is_not_stored_twice(tmp_path, version):
    def recorded(name, lengths):
        return lerobot_folders.write(tmp_path / name, version, lengths, "libx264")

    jf.convert(recorded("robot", [4, 5]), tmp_path / "out")
    with pytest.raises(jf.InputError, match="twice.*folder of their own"):
        jf.convert(recorded("robot", [4, 5, 6]), tmp_path / "out", mode="append")
    for _ in range(2):
        more = jf.convert(recorded("later", [3]), tmp_path / "out", mode="append")
    assert more.lengths("steps").tolist() == [4, 5, 3]
