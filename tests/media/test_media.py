import io

import cv2
import numpy as np
import pytest
import soundfile
from PIL import Image, ImageOps

import jaxfeed as jf
from tests.helpers import assert_same, descriptors, feed


def reference(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray((np.array(image) >> 8).astype("u1"))
    return image.convert("RGBA").convert("RGB")


def distance(one, other):
    return np.abs(np.asarray(one, float) - np.asarray(other)).mean()


@pytest.mark.parametrize("folder", ["modes", "exif"])
def test_every_mode_and_orientation_comes_out_upright(store, shared, folder):
    paths = sorted((shared / "images" / folder).iterdir())
    data = store([{"image": path} for path in paths], schema={"image": jf.fields.Image()})
    small, from_arrays = (
        data.map(jf.image.resize((24, 32))),
        data.map(dict).map(jf.image.resize((24, 32))),
    )
    for number, path in enumerate(paths):
        expected, pixels = reference(path), data[number]["image"]
        colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
        assert pixels.dtype == "u1" and distance(colours, expected) < 0.5, path
        for resized in (small, from_arrays):
            assert distance(resized[number]["image"], expected.resize((32, 24), Image.BOX)) < 6, (
                path
            )


@pytest.mark.parametrize("size", [170, 130, 100, 60, 20])
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_resizing_is_antialiased(size, format):
    stripes = Image.fromarray(np.tile(np.array([0, 255], "u1"), (240, 120)))
    stripes.save(file := io.BytesIO(), format, quality=100)
    found = jf.image.resize(size)({"image": file.getvalue()})["image"]
    averaged = cv2.resize(np.array(stripes), (size, size), interpolation=cv2.INTER_AREA)
    assert found[4:-4, 4:-4].std() < averaged.std() + 8  # without a filter it is over 70


def test_center_crop():
    pixels = np.arange(6 * 8 * 3, dtype="u1").reshape(6, 8, 3)
    assert_same(jf.image.center_crop((2, 4))({"image": pixels})["image"], pixels[2:4, 2:6])
    doubled = pixels.repeat(2, 0).repeat(2, 1)
    assert (
        distance(jf.image.center_crop(4, resize=6)({"image": doubled})["image"], pixels[1:5, 2:6])
        < 2
    )


def test_random_resized_crops_cover_the_scale_and_both_flips():
    ramp = np.stack([*np.mgrid[:256, :256], np.zeros((256, 256))], -1).astype("u1")
    data = jf.from_source([{"image": ramp}] * 300, "ramp")
    crops = feed(data.random_map(jf.image.random_resized_crop(64, (0.25, 0.5))), 300).batch_at(0)[
        "image"
    ]
    height, width = (crops[:, -1, -1, :2].astype(int) - crops[:, 0, 0, :2]).T / 252
    area = height * abs(width)
    assert 0.23 < area.min() < 0.27 and 0.48 < area.max() < 0.53 and 0.4 < (width < 0).mean() < 0.6


def test_resampling_keeps_the_pitch(store):
    tone = np.sin(np.arange(44_100) * 2 * np.pi * 440 / 44_100).astype("f4")
    data = store(
        [{"audio": (np.stack([tone, tone], 1), 44_100)}], schema={"audio": jf.fields.Audio()}
    )
    row = data.map(jf.audio.resample(16_000, mono=True))[0]
    assert (row["audio"].shape, row["audio"].dtype, row["audio_rate"]) == (
        (16_000, 1),
        "f4",
        16_000,
    )
    assert np.abs(np.fft.rfft(row["audio"][:, 0])).argmax() == 440


def test_a_crop_has_one_offset_and_is_the_same_from_files_and_arrays(store):
    def flac(samples):
        soundfile.write(file := io.BytesIO(), samples, 8000, format="FLAC")
        return file.getvalue()

    ramp = np.arange(30_000, dtype="i2")
    schema = dict.fromkeys("ab", jf.fields.Audio())
    data = store([{"a": flac(ramp), "b": flac(-ramp)}] * 8, schema=schema)
    crop = jf.audio.random_crop(100, fields=("a", "b"))
    batch = feed(data.random_map(crop), 8).batch_at(0)
    assert_same(batch["a"], -batch["b"])
    assert batch["a"].shape == (8, 100, 1) and len(set(batch["a"][:, 0, 0])) == 8
    assert_same(feed(data.map(dict).random_map(crop), 8).batch_at(0), batch)


def test_bad_audio_is_named_and_leaks_no_descriptor():
    broken = jf.from_source([{"audio": b"not audio"}], "noise").map(jf.audio.resample())
    before = descriptors()
    for _ in range(50):
        with pytest.raises(jf.RecordError, match="record 0.*not sound audio"):
            broken[0]
    assert descriptors() < before + 10
