"""Each kind of feature is written by TFDS itself, and comes out as TFDS gives it."""

import gzip
import io
import json
import struct
import zlib

import cv2
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import jaxfeed as jf
from jaxfeed.conversion.formats.tfrecord import _crc
from tests.conversion.test_real_files import plain
from tests.helpers import assert_same

F = tfds.features
PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 4), dtype=np.uint8)
DEEP = PIXELS[..., :3].astype(np.uint16) * 200
BOX = F.BBox(0.0, 0.25, 0.5, 1.0)


def saved(pixels, format="PNG", orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), format, exif=exif)
    return file.getvalue()


# A feature, and its value in each of two examples.
CASES = {
    "scalar": (np.int16, 1, -2),
    "flags": (F.Tensor(shape=(2,), dtype=np.bool_), [True, False], [False, False]),
    "ragged": (F.Tensor(shape=(None, 2), dtype=np.float32), [[1, 2]], [[3, 4], [5, 6]]),
    "zlib": (F.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"), [0.1, 2], [3, 4]),
    "strings": (F.Tensor(shape=(2, 1), dtype=np.str_), [["a"], ["b"]], [["c"], [""]]),
    "box": (F.BBoxFeature(), BOX, BOX),
    "label": (F.ClassLabel(names=["a", "b\u2028c"]), 1, 0),
    "image/class": (F.FeaturesDict({"a/b": F.ClassLabel(names=["x", "y"])}), *[{"a/b": 1}] * 2),
    "tags": (F.Sequence(F.ClassLabel(names=["joy", "awe"])), [1, 0], [1]),
    "objects": (F.Sequence({"box": F.BBoxFeature()}), [{"box": BOX}], [{"box": BOX}] * 2),
    "text": (F.Text(), "Zoë", b"caf\xe9"),
    "pair": (F.Translation(["de", "en"]), *[{"de": "ja", "en": "yes"}] * 2),
    "photo": (F.Image(), saved(PIXELS[..., 0], "JPEG"), saved(PIXELS[..., :3], "JPEG", 6)),
    "drawing": (F.Image(shape=(4, 6, 3)), saved(PIXELS[..., 0]), saved(PIXELS[..., :3], "PNG", 8)),
    "mask": (F.LabeledImage(labels=["a"], shape=(4, 6, 1)), *[saved(PIXELS[..., 0])] * 2),
    "depth": (F.Image(shape=(4, 6, 1), dtype=np.uint16), *[saved(DEEP[..., 0])] * 2),
    "deep": (F.Image(dtype=np.uint16), *[cv2.imencode(".png", DEEP)[1].tobytes()] * 2),
}
# TFDS reads these only through TensorFlow, so they are compared with what was written.
FRAME = saved(PIXELS[..., :3], "PNG", 6)
WRITTEN = {
    "maybe": (F.Text(optional=True), "a", None),
    "maybe_numbers": (F.Tensor(shape=(2,), dtype=np.int32, optional=True), None, [1, 2]),
    "maybe_bytes": (F.Tensor(shape=(), dtype=np.str_, optional=True), None, b"a"),
    "large": (F.Tensor(shape=(1,), dtype=np.uint64), [2**64 - 1], [0]),
    "rows": (F.Sequence(F.Tensor(shape=(2,), dtype=np.str_)), [[b"a", b"b"]], [[b"c", b"d"]] * 2),
    "frames": (F.Sequence(F.Image(shape=(4, 6, 3))), [FRAME], [FRAME]),
}


class JaxfeedKinds(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, folder, cases):
        self._cases = cases
        super().__init__(data_dir=folder, file_format="array_record")

    def _info(self):
        features = F.FeaturesDict({name: case[0] for name, case in self._cases.items()})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        return ((n, {name: case[1 + n] for name, case in self._cases.items()}) for n in range(2))


def prepared(folder, cases):
    builder = JaxfeedKinds(folder, cases)
    builder.download_and_prepare()
    return builder


def as_bytes(value):
    if isinstance(value, dict):
        return {name: as_bytes(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(as_bytes, value))
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def test_features_converted_and_in_place(store, tmp_path):
    builder = prepared(tmp_path, CASES)
    expected = as_bytes(plain(list(builder.as_data_source("train"))))
    for data in (store(builder.data_dir), jf.load(builder.data_dir)):
        assert_same(as_bytes(plain(list(data))), expected)
        assert data.schema["image/class"]["a/b"].names == ["x", "y"]
        assert data.schema["tags"].names == ["joy", "awe"]
        assert data.schema["label"].names == builder.info.features["label"].names
        assert data.schema["box"] == jf.fields.Array("float32", (4,))
    assert store(builder.data_dir, schema={"text": jf.fields.Bytes()})[1]["text"] == b"caf\xe9"


def test_features_that_tfds_reads_only_with_tensorflow(store, tmp_path):
    folder = prepared(tmp_path, WRITTEN).data_dir
    frames = {"frames": [PIXELS[..., :3].tolist()]}
    expected = [{name: case[n] for name, case in WRITTEN.items()} | frames for n in (1, 2)]
    assert plain(list(store(folder))) == plain(list(jf.load(folder))) == expected


def test_a_video_of_16_bits_keeps_them(tmp_path):
    frames = F.Sequence(F.Image(shape=(4, 6, 1), dtype=np.uint16))
    folder = prepared(tmp_path, {"depth": (frames, *[[saved(DEEP[..., 0])]] * 2)}).data_path
    # TFDS makes a Video only with TensorFlow. Its records are those of this sequence.
    video = {"video": {"dtype": "uint16", "shape": {"dimensions": [-1, 4, 6, 1]}}}
    features = {"featuresDict": {"features": {"depth": video}}}
    (folder / "features.json").write_text(json.dumps(features))
    assert_same(jf.load(folder)[0], {"depth": DEEP[None, ..., :1]})


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zlib.compress])
def test_compressed_tfrecords(store, tmp_path, compress):
    records, content = [b"\xff first", b"\xff second"], b""
    for record in records:
        size = struct.pack("<Q", len(record))
        content += size + _crc(size) + record + _crc(record)
    for name in ("a.tfrecord", "no_suffix"):
        (tmp_path / name).write_bytes(compress(content))
        assert store(tmp_path / name).column("bytes").tolist() == records
    (tmp_path / "a.tfrecord").write_bytes(compress(content)[:-3])
    with pytest.raises(jf.InputError, match="cut short"):
        store(tmp_path / "a.tfrecord")
