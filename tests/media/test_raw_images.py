import io
import json
import pathlib
import pickle
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

import jaxfeed as jf
from tests.helpers import assert_same, feed
from tests.media.pictures import file_of, noise, with_palette

RAW = {"mask": jf.fields.Image(raw=True)}
IDS = np.array([[0, 1, 15], [255, 1, 0]])
WIDE = (noise(2, 3, 4).astype("u2") * 255 + 1).astype("u2")


def opencv(suffix, values):
    return bytes(cv2.imencode(suffix, values)[1])


def png(width, bits, colour_type, row):
    """One row, in depths that neither library writes."""
    header = struct.pack(">2I5B", width, 1, bits, colour_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"\0" + row), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def unsigned_tiff(values):
    signed, unsigned = (struct.pack("<2HIH", 339, 3, 1, sample_format) for sample_format in (2, 1))
    return file_of(values.view("i4"), "TIFF").replace(signed, unsigned)


CASES = {
    "4-bit PNG": (png(4, 4, 0, b"\x01\x7f"), np.array([[0, 1, 7, 15]], "u1")),
    "16-bit PNG with alpha": (png(1, 16, 4, b"\1\2\0\3"), np.array([[[258, 3]]], "u2")),
    "uint32 TIFF": (unsigned_tiff(IDS.astype("u4") << 24), IDS.astype("u4") << 24),
    "16-bit PNG": (file_of(IDS.astype("u2")), IDS.astype("u2")),
    "turned 16-bit PNG": (file_of(IDS.astype("u2"), orientation=6), IDS.astype("u2")),
    "palette PNG": (file_of(with_palette(IDS), transparency=0), IDS.astype("u1")),
    "palette GIF": (file_of(with_palette(IDS), "GIF", optimize=False), IDS.astype("u1")),
    "palette BMP": (file_of(with_palette(IDS), "BMP"), IDS.astype("u1")),
    "1-bit PNG": (file_of(IDS > 1), (IDS > 1).astype("u1")),
    "big-endian TIFF": (file_of((IDS * 200).astype(">u2"), "TIFF"), (IDS * 200).astype("u2")),
    "int32 TIFF": (file_of(IDS.astype("i4") * -70_000, "TIFF"), IDS.astype("i4") * -70_000),
    "int16 TIFF": (opencv(".tif", -IDS.astype("i2")), -IDS.astype("i2")),
    "float TIFF": (file_of(IDS.astype("f4") / 7, "TIFF"), IDS.astype("f4") / 7),
    "16-bit RGB PNG": (opencv(".png", WIDE[..., 2::-1]), WIDE[..., :3]),
    "16-bit RGB TIFF": (opencv(".tif", WIDE[..., 2::-1]), WIDE[..., :3]),
    "16-bit JPEG 2000": (file_of(WIDE[..., 0], "JPEG2000"), WIDE[..., 0]),
    "PGM up to 15": (b"P5 3 1 15 \0\1\17", np.array([[0, 1, 15]], "u1")),
    "PGM up to 1000": (b"P2 3 1 1000 0 1 999", np.array([[0, 1, 999]], "u2")),
    "16-bit PGM": (b"P5 2 1 65535 \0\1\1\0", np.array([[1, 256]], "u2")),
    "uint16 RGBA array": (WIDE, WIDE),
    "int32 array": (IDS.astype("i4") << 20, IDS.astype("i4") << 20),
    "float array": (IDS.astype("f4")[..., None] / 3, IDS.astype("f4") / 3),
}


@pytest.mark.parametrize("case", CASES)
def test_a_raw_field_gives_what_the_file_holds(store, case):
    value, expected = CASES[case]
    data = store([{"mask": value}] * 2, schema=RAW)
    assert data.schema == RAW
    assert_same(feed(data, 2).batch_at(0)["mask"], np.stack([np.atleast_3d(expected)] * 2))


def test_indices_past_the_end_of_a_palette_are_kept(store):
    image = Image.fromarray(IDS.astype("u1"))
    image.putpalette([0, 0, 0, 255, 0, 0])
    assert store([{"mask": image}], schema=RAW)[0]["mask"][..., 0].tolist() == IDS.tolist()


@pytest.mark.parametrize("folder", ["modes", "exif"])
def test_real_files(store, shared, folder):
    paths = sorted((shared / "images" / folder).iterdir())
    data = store([{"mask": path} for path in paths], schema=RAW)
    plain = store([{"image": path} for path in paths], schema={"image": jf.fields.Image()})
    for path, row, size in zip(paths, data, plain.image_sizes("image"), strict=True):
        image = ImageOps.exif_transpose(Image.open(path))
        expected = np.atleast_3d(np.array(image) > 0 if image.mode == "1" else np.array(image))
        assert np.array_equal(row["mask"], expected) and tuple(size) == expected.shape[:2], path


def test_all_rows_have_one_dtype_also_after_appends_and_in_a_concat(store, tmp_path):
    narrow, wide = ({"mask": IDS.astype(dtype)} for dtype in ("u1", "u2"))
    mixed = store([narrow, wide], schema=RAW, shard_records=1)
    joined = jf.concat([store([narrow], schema=RAW), store([wide], schema=RAW)])
    jf.convert([narrow], tmp_path, schema=RAW)
    grown = jf.convert([wide], tmp_path, mode="append")
    again = jf.convert([{"mask": IDS.astype("u1") // 2}], tmp_path, mode="append", schema=RAW)
    for data in (mixed, joined, grown, again):
        assert_same(data[0]["mask"], wide["mask"][..., None])
        assert feed(data, 2, host=(0, 2)).batch_at(0)["mask"].dtype == "u2"
    assert jf.load(tmp_path, version=1)[0]["mask"].dtype == "u1"
    with pytest.raises(jf.InputError, match="stored as Image\\(raw=True\\)"):
        jf.convert([narrow] * 2, tmp_path, mode="append", schema={"mask": jf.fields.Image()})


def test_raw_is_part_of_the_type_and_of_the_fingerprint(store):
    rows = [{"mask": file_of(IDS.astype("u2"))}]
    raw, plain = store(rows, schema=RAW), store(rows, schema={"mask": jf.fields.Image()})
    assert raw.fingerprint != plain.fingerprint and raw.schema != plain.schema
    assert store(raw).fingerprint == store(plain, schema=RAW).fingerprint == raw.fingerprint
    assert_same(store(raw, transform=dict)[0], raw[0])
    manifest = json.loads(pathlib.Path(str(raw), "manifest.json").read_text())
    assert '"image"' not in json.dumps(manifest)  # which an earlier release would read as 8 bits
    assert pickle.loads(pickle.dumps(RAW)) == RAW
    with pytest.raises(jf.RecordError, match="not uint16.*masks="):
        raw.map(jf.image.resize(4, "mask"))[0]
    with pytest.raises(jf.InputError, match="not int64.*cast it"):
        store([{"mask": IDS}], schema=RAW)


def test_raw_masks_keep_their_values_through_zip_windows_and_a_crop(store):
    rows = [{"mask": (IDS * factor).astype(dtype)} for factor, dtype in ((1, "u1"), (200, "u2"))]
    images = store([{"image": noise(2, 3, 3)}] * 2, schema={"image": jf.fields.Image()})
    both = images.zip(store(rows, schema=RAW))
    windows = both.windows({"image": [0, 1], "mask": [0, 1]}, over="records")
    row = windows.map(jf.image.center_crop((2, 1), masks=["mask"]))[0]
    assert_same(row["mask"], np.stack([IDS, IDS * 200]).astype("u2")[:, :, 1:2, None])
    assert_same(row["image"], np.stack([noise(2, 3, 3)[:, 1:2]] * 2))
    narrow = store([rows[0]] * 2, schema=RAW).windows({"mask": [0, 1]}, over="records")
    assert jf.concat([narrow, windows.keep("mask")])[0]["mask"].dtype == "u2"


def test_image_sizes_decode_nothing(store, monkeypatch):
    files = [file_of(noise(4, 6, 3), "JPEG", 6), None, file_of(noise(5, 2), "PNG", 8)]
    data = store(
        [{"left": {"image": file}, "title": "a"} for file in files],
        schema={"left": {"image": jf.fields.Image()}},
    )
    small = data.select([0]).map(jf.image.resize((2, 3), "left/image"))
    assert small.image_sizes("left/image").tolist() == [[2, 3]]
    monkeypatch.setattr("jaxfeed.media.images.decode", None)
    assert_same(data[::-1].image_sizes("left/image"), np.array([[5, 2], [0, 0], [4, 6]]))
    assert data[:0].image_sizes("left/image").shape == (0, 2)
    with pytest.raises(jf.InputError, match="'title' is Text"):
        data.image_sizes("title")


@pytest.mark.parametrize("image", [IDS.astype("u2"), with_palette(IDS)], ids=["wide", "palette"])
def test_a_field_whose_files_all_lose_their_values_must_be_declared(store, tmp_path, image):
    for name in ("0.png", "1.png"):
        (tmp_path / name).write_bytes(file_of(image))
    with pytest.raises(jf.InputError, match=r"Image\(raw=True\).*Image\(\)"):
        store(tmp_path)
    assert store(tmp_path, schema={"image": jf.fields.Image()})[0]["image"].dtype == np.uint8
    raw = store(tmp_path, schema={"image": jf.fields.Image(raw=True)})
    assert raw[0]["image"][..., 0].tolist() == IDS.tolist()
    (tmp_path / "2.png").write_bytes(file_of(noise(2, 3, 3)))
    assert len(store(tmp_path)) == 3


def test_a_stack_of_pages_is_not_cut_to_its_first(store, tmp_path):
    pages = [Image.new("L", (4, 4), n) for n in range(3)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with pytest.raises(jf.InputError, match="a.tif.*3 pages"):
        store(tmp_path / "a.tif")
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=[pages[1].resize((2, 2))])
    assert store(tmp_path / "a.tif")[0]["image"].shape == (4, 4, 1)


def tiff(values, **tags):
    """The bytes of `(H, W, C)` under tags that neither library writes."""
    (height, width, bands), strips = values.shape, 1
    if tags.get("planar") == 2:
        values, strips = values.transpose(2, 0, 1), bands
    size = values.nbytes // strips
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    directory.update({256: width, 257: height, 258: (8 * values.itemsize,) * bands, 277: bands})
    directory.update({273: tuple(range(0, values.nbytes, size)), 279: (size,) * strips})
    numbers = {"photometric": 262, "planar": 284, "extra": 338}
    directory.update({numbers[name]: value for name, value in tags.items()})
    return b"II*\0\x08\0\0\0" + directory.tobytes(8) + values.tobytes()


@pytest.mark.parametrize(
    "file, message, colours",
    [
        (tiff(noise(2, 3, 4), photometric=2, extra=0), "4 bands", noise(2, 3, 4)[..., :3]),
        (tiff(noise(2, 3, 4)[..., :1], photometric=0), "inverted", ~noise(2, 3, 4)[..., :1]),
        (tiff(WIDE[..., :3], photometric=2, planar=2), "mixed up", None),
    ],
    ids=["infrared", "white is zero", "planar"],
)
def test_a_tiff_that_would_be_misread_is_refused(store, file, message, colours):
    with pytest.raises(jf.InputError, match=message):
        store([{"mask": file}], schema=RAW)
    plain = {"mask": jf.fields.Image()}
    if colours is None:
        with pytest.raises(jf.InputError, match=message):
            store([{"mask": file}], schema=plain)
    else:
        assert_same(store([{"mask": file}], schema=plain)[0]["mask"], colours)


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_a_pillow_image_in_cmyk_is_as_upright_as_its_file(store, format):
    file = file_of(Image.fromarray(noise(8, 16, 3)).convert("CMYK"), format, orientation=6)
    rows = [{"image": file}, {"image": Image.open(io.BytesIO(file))}]
    data = store(rows, schema={"image": jf.fields.Image()})
    assert_same(data[1], data[0])
