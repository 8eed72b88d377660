"""The bytes that crops, windows and `keep` fetch from a store, those of the index included."""

import io

import numpy as np
import pytest
import soundfile
from PIL import Image

import jaxfeed as jf
from tests.helpers import assert_same, feed
from tests.web_server import WebServer

ROWS, SLACK = 8, 16_000


def bytes_per_row(data, shape, shuffle=True):
    def batch(stored):
        return feed(shape(stored), ROWS, shuffle=shuffle, repeat=True, threads=0).batch_at(0)

    with WebServer(f"{data}/..") as server:
        assert_same(batch(jf.load(server.url)), batch(data))
        return (server.bytes + server.index_bytes) / ROWS


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
def test_a_crop_of_a_long_recording(store, format):
    rng = np.random.default_rng(0)
    # Its loudness varies, so that a place in the FLAC file does not follow from the time.
    noise = rng.integers(-100, 100, (30, 160_000), "int16") * rng.integers(1, 300, (30, 1), "int16")
    soundfile.write(file := io.BytesIO(), noise.ravel(), 16_000, format=format)
    data = store([{"audio": file.getvalue(), "id": 1}], schema={"audio": jf.fields.Audio()})
    most = {"WAV": 2 * 64_000 + SLACK, "FLAC": 600_000}[format]
    for shuffle in (True, "blocks"):
        crop = jf.audio.random_crop(seconds=2)
        assert bytes_per_row(data, lambda stored: stored.random_map(crop), shuffle) < most  # noqa: B023


def test_windows_and_small_fields_of_long_episodes(store):
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(0, 256, (32, 32, 3), "uint8")).save(file := io.BytesIO(), "PNG")

    def episode(length):
        steps = {
            "image": [file.getvalue()] * length,
            "depth": rng.integers(0, 256, (length, 40, 40), "uint8"),
            "action": rng.random((length, 7), "float32"),
        }
        return {"steps": steps, "id": length}

    schema = {"steps": {"image": jf.fields.Frames()}}
    data = store(map(episode, range(300, 300 + ROWS)), schema=schema)
    offsets = {"steps/image": [-100, 0], "steps/action": range(8)}
    for shape, needed in [
        (lambda stored: stored.windows(offsets), 2 * file.tell() + 1600 + 8 * 28 + 8),
        (lambda stored: stored.windows(offsets).keep("steps/action"), 8 * 28),
        (lambda stored: stored.keep("steps/action"), 300 * 28),
        (lambda stored: stored.keep("id"), 8),
    ]:
        assert bytes_per_row(data, shape) < 2 * needed + SLACK
    # This fetches many steps' windows ahead, but never an episode's other fields.
    actions = bytes_per_row(data, lambda d: d.windows(offsets).keep("steps/action"), "blocks")
    assert actions < 2 * 300 * 28 + SLACK
