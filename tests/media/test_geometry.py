import io

import numpy as np
import pytest
import simplejpeg
from PIL import Image

import jaxfeed as jf
from jaxfeed.media.images import Jpeg
from tests.helpers import assert_same, feed
from tests.media.pictures import file_of, noise, with_palette

BOTH = {"masks": ["mask"], "boxes": ["boxes"]}
SCHEMA = {"image": jf.fields.Image(), "mask": jf.fields.Image(raw=True)}


def scene(height, width):
    """A white rectangle on black, off the centre."""
    x0, y0, x1, y1 = width // 5, height // 3, width * 3 // 5, height * 6 // 7
    mask = np.zeros((height, width), "u2")
    mask[y0:y1, x0:x1] = 300
    image = np.repeat((mask > 0)[..., None], 3, -1).astype("u1") * 255
    return {"image": image, "mask": mask, "boxes": np.array([[x0, y0, x1, y1]])}


def cover(start, stop, count):
    """The share of each pixel that lies between start and stop."""
    return (np.minimum(stop, np.arange(count) + 1) - np.maximum(start, np.arange(count))).clip(0)


def assert_on_the_object(row):
    """The mask is the pixels whose centres are in the box, and the image's edges are the box's."""
    x0, y0, x1, y1 = row["boxes"][0]
    mask, white = row["mask"].reshape(row["mask"].shape[:2]), row["image"][..., 0] / 255
    covered = np.outer(cover(y0, y1, len(mask)), cover(x0, x1, len(mask.T)))
    assert mask.dtype == "u2" and set(np.unique(mask)) <= {0, 300}
    assert (mask[covered > 0.501] == 300).all()
    centres = np.outer(cover(y0, y1, len(mask)) > 0.499, cover(x0, x1, len(mask.T)) > 0.499)
    assert not mask[~centres].any()
    assert np.abs(white - covered).max() < 0.4  # a shift by half a pixel would be 0.5


@pytest.mark.parametrize("interpolation", [None, "bicubic"])
def test_masks_and_boxes_stay_on_their_objects(store, interpolation):
    """At these sizes, JPEGs are decoded at all four scales, which divide neither side."""
    rows = []
    for orientation in range(1, 9):
        for format, size in (("PNG", (77, 101)), ("JPEG", (77, 101)), ("JPEG", (203, 297))):
            row = scene(*size)
            row["image"] = file_of(row["image"], format, orientation, quality=98)
            row["mask"] = file_of(row["mask"], orientation=orientation if format == "PNG" else 1)
            rows.append(row)
    data = store(rows, schema=SCHEMA)
    options = BOTH | {"interpolation": interpolation}
    crops = data.random_map(jf.image.random_resized_crop((16, 20), **options))
    batch = feed(crops, 1000, repeat=True).batch_at(0)
    assert 0.3 < (batch["boxes"][:, 0, ::2].mean(1) > 10).mean() < 0.7  # both flips come
    for number in range(1000):
        assert_on_the_object({name: values[number] for name, values in batch.items()})
    for fixed in (
        jf.image.resize((23, 31), **options),
        jf.image.center_crop(20, 24, **options),
        jf.image.center_crop((30, 50), 24, **options),
        jf.image.center_crop((90, 80), **options),
    ):
        for row in data.map(fixed):
            assert_on_the_object(row)


def test_masks_and_boxes_change_neither_pixels_nor_draws():
    row = scene(203, 297) | {"image": file_of(noise(203, 297, 3), "JPEG")}
    for seed in range(20):
        plain, moved = (
            jf.image.random_resized_crop(24, **options)(row, np.random.default_rng(seed))
            for options in ({}, BOTH)
        )
        assert_same(moved["image"], plain["image"])


def test_a_turned_photo_never_takes_its_mask_silently(store):
    row = scene(20, 30)
    row["image"] = file_of(row["image"], "JPEG", 6)
    data = store([row] * 3 + [row | {"mask": row["mask"].T}], schema=SCHEMA)
    small = data.map(jf.image.resize(8, **BOTH))
    list(small[:3])
    with pytest.raises(jf.RecordError, match=r"record 3.*\(30, 20, 1\).*\(20, 30\).*EXIF"):
        small[3]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"mask": np.zeros((10, 15))}, r"'mask' has the shape \(10, 15\).*one size"),
        ({"mask": "a.png"}, "must be numbers"),
        ({"boxes": [[1, 2, 3]]}, r"shape \(N, 4\)"),
        ({"boxes": [[1, 2, 3, 4], [1]]}, "four numbers"),
        ({"boxes": [[10, 10, 4, 4]]}, "x0, y0, x1, y1"),
        ({"image": [noise(20, 30, 3), noise(30, 20, 3)]}, "an entry for each of the 2 images"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jf.image.resize(8, **BOTH)(scene(20, 30) | change)


def test_bad_options_are_refused():
    for options in ({"interpolation": "cubic"}, {"masks": ["image"]}, {"boxes": 3}):
        with pytest.raises(jf.InputError, match="interpolation|twice|boxes"):
            jf.image.resize(8, **options)
    with pytest.raises(jf.InputError, match="Did you mean 'mask'"):
        jf.image.resize(8, masks="masks")(scene(20, 30))


def test_empty_boxes_keep_their_shape_and_can_be_padded(tmp_path):
    rows = [scene(20, 30) | {"boxes": boxes} for boxes in ([], [[0, 0, 15, 10], [40, 0, 50, 5]])]
    stored = jf.convert(rows, tmp_path / "scenes", schema=SCHEMA)
    (tmp_path / "feed.yaml").write_text(
        "data: {path: scenes, steps: [image.resize: {size: 10, masks: [mask], boxes: boxes, "
        "interpolation: bilinear}, pad: {field: boxes, length: 3}]}\nbatch_size: 2"
    )
    expected = np.zeros((2, 3, 4), "f4")
    expected[1, :2] = [[0, 0, 5, 5], [10, 0, 10, 2.5]]
    assert_same(jf.Feed.from_config(tmp_path / "feed.yaml").batch_at(0)["boxes"], expected)
    for data in (stored, jf.from_source(rows, "lists")):
        small = data.map(jf.image.resize(10, **BOTH))
        assert_same(small[0]["boxes"], np.zeros((0, 4), "f4"))
        for host in (0, 1):
            batch = feed(small.pad("boxes", 3), 2, host=(host, 2)).batch_at(0)
            assert_same(batch["boxes"], expected[host : host + 1])
            assert batch["boxes_length"].tolist() == [2 * host]


def test_nested_frames_masks_and_boxes_get_one_geometry():
    frames, masks = noise(3, 67, 83, 3), noise(3, 67, 83, seed=1)
    boxes = [np.array([[5, 5, 60, 40]] * count).reshape(-1, 4) for count in (1, 0, 2)]
    of_one = jf.image.random_resized_crop(8, **BOTH)
    of_all = jf.image.random_resized_crop(8, field="s/image", masks="s/mask", boxes="s/boxes")
    jpegs = [file_of(frame, "JPEG") for frame in frames]
    for images, planes in ((frames, masks), (jpegs, [file_of(with_palette(m)) for m in masks])):
        row = {"s": {"image": images, "mask": planes, "boxes": boxes, "other": 1}}
        found = of_all(row, np.random.default_rng(3))["s"]
        assert found["other"] == 1 and row["s"]["image"] is images
        for at in range(3):
            one = {"image": images[at], "mask": planes[at], "boxes": boxes[at]}
            expected = of_one(one, np.random.default_rng(3))
            assert_same({name: found[name][at] for name in expected}, expected)
    # A JPEG beside a PNG cannot be decoded at a smaller scale, which would move its edges.
    mixed = jf.image.resize(8)({"image": [jpegs[0], file_of(simplejpeg.decode_jpeg(jpegs[0]))]})
    assert_same(mixed["image"][0], mixed["image"][1])


def resize_and_centre(image, shorter, size, resample):
    """torchvision's Resize and CenterCrop."""
    if shorter:
        longer = int(shorter * max(image.size) / min(image.size))
        is_tall = image.width <= image.height
        image = image.resize((shorter, longer) if is_tall else (longer, shorter), resample)
    left, top = (
        int(round((side - size) / 2.0)) if side >= size else -((size - side) // 2)
        for side in image.size
    )
    return image.crop((left, top, left + size, top + size))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_interpolation_equals_pillow(interpolation):
    resample, rng = Image.Resampling[interpolation.upper()], np.random.default_rng(0)
    options = {"masks": ["mask"], "interpolation": interpolation}
    for seed in range(60):
        height, width, size, shorter = rng.integers(5, 120, 4).tolist()
        mode, format = [("RGB", "JPEG"), ("L", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")][seed % 4]
        file = file_of(Image.fromarray(noise(height, width, 3)).convert(mode), format)
        image, mask = Image.open(io.BytesIO(file)).convert("RGB"), noise(height, width)
        row = {"image": file, "mask": mask, "boxes": [[0, 0, 1, 1]]}
        shorter = shorter if seed % 5 else None

        found = jf.image.center_crop(size, shorter, **options)(row)
        assert_same(found["image"], np.array(resize_and_centre(image, shorter, size, resample)))
        nearest = resize_and_centre(Image.fromarray(mask), shorter, size, Image.NEAREST)
        assert_same(found["mask"], np.array(nearest))
        found = jf.image.resize((size, 9), **options)(row)
        assert_same(found["image"], np.array(image.resize((9, size), resample)))

        # Enlarged, a mask of coordinates shows which box was drawn.
        row["mask"] = np.stack(np.mgrid[:height, :width], -1)
        found = jf.image.random_resized_crop(128, **options)(row, np.random.default_rng(seed))
        (top, first), (bottom, last) = found["mask"][0, 0], found["mask"][-1, -1]
        box = min(first, last), top, max(first, last) + 1, bottom + 1
        expected = np.array(image.crop(box).resize((128, 128), resample))
        assert_same(found["image"], expected[:, ::-1] if first > last else expected)


@pytest.mark.parametrize(
    "options",
    [{"subsampling": n} for n in (0, 1, 2)] + [{"progressive": True}, {"restart_marker_rows": 1}],
)
def test_decoding_only_the_top_of_a_jpeg_changes_no_pixel(options):
    for shape in ((70, 37, 3), (70, 37)):
        whole = file_of(noise(*shape), "JPEG", **options)
        flawed = whole[:-2] + b"spare" + whole[-2:]
        for file in (whole, flawed):
            for rows in range(1, 71):
                assert_same(
                    Jpeg.open(file).decode_top(rows)[:rows], Jpeg.open(file).decode()[:rows]
                )
    with pytest.raises(ValueError, match="damaged"):
        Jpeg.open(whole[:-200]).decode_top(8)
    if "subsampling" in options:
        assert len(Jpeg.open(whole).decode_top(8)) == 8


@pytest.mark.parametrize("dtype, channels", [("uint8", 4), ("uint16", 13), ("float32", 2)])
@pytest.mark.parametrize("interpolation", [None, "bilinear"])
def test_a_stored_array_keeps_its_channels(store, dtype, channels, interpolation):
    bands = np.broadcast_to(np.arange(channels, dtype=dtype) * 17, (20, 30, channels))
    data = store([{"image": bands}])
    crop = jf.image.random_resized_crop(8, interpolation=interpolation)
    for found in (data.random_map(crop)[0], data.map(jf.image.center_crop(8, 10))[0]):
        assert found["image"].dtype == dtype
        np.testing.assert_allclose(found["image"], bands[:8, :8], rtol=1e-6)


def test_channels_says_what_becomes_of_a_fourth(store):
    pixels = noise(8, 8, 4)
    photos, arrays = (
        store([{"image": pixels}], schema=s) for s in ({"image": jf.fields.Image()}, None)
    )
    assert_same(photos.map(jf.image.resize(8))[0]["image"], pixels[..., :3])
    assert_same(photos.map(jf.image.resize(8, channels="keep"))[0]["image"], pixels)
    assert_same(arrays.map(jf.image.resize(8, channels="rgb"))[0]["image"], pixels[..., :3])
    assert_same(jf.from_arrays({"image": pixels[None]}).map(jf.image.resize(8))[0]["image"], pixels)


def test_masks_that_have_lost_their_ids_are_refused(store):
    masks = [Image.fromarray(np.full((4, 4), 7, dtype)) for dtype in ("u1", "u2")]
    rows = [{"image": noise(4, 4, 3), "mask": mask} for mask in masks]
    resize = jf.image.resize(2, masks=["mask"])
    with pytest.raises(jf.InputError, match=r"Image\(raw=True\)"):
        store(rows).map(resize)
    assert [row["mask"].max() for row in store(rows, schema=SCHEMA).map(resize)] == [7, 7]
