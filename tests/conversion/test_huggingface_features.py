"""Each kind of feature is written by Hugging Face's library, and comes out as that gives it."""

import io

import datasets
import numpy as np
import pytest
import soundfile
from PIL import Image

import jaxfeed as jf
from tests.conversion.advice import refused
from tests.conversion.test_real_files import plain
from tests.helpers import assert_same
from tests.media import films

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 4), dtype=np.uint8)
TAG = datasets.ClassLabel(names=["joy", "awe"])
INTEGER, JSON = datasets.Value("int32"), datasets.Json()


def png(pixels, orientation=1):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
    return {"bytes": file.getvalue(), "path": None}


# A feature, and its value in each of three rows.
CASES = {
    "number": (datasets.Value("float16"), [0.5, 1, None]),
    "text": (datasets.Value("large_string"), ["a", "", None]),
    "label": (TAG, [1, -1, 0]),
    "tags": (datasets.List(TAG), [[0, 1], [], None]),
    "fixed": (datasets.List(INTEGER, length=2), [[1, 2], [3, 4], [5, 6]]),
    "grid": (datasets.Array2D((1, 2), "uint8"), [[[1, 2]], [[3, 4]], [[5, 6]]]),
    "stack": (datasets.Array2D((None, 1), "int64"), [[[1]], [[2], [3]], [[4]]]),
    "objects": (datasets.List({"n": INTEGER, "more": JSON}), [[{"n": 1, "more": [2]}], [], []]),
    "answers": (datasets.Sequence({"tag": TAG}), [{"tag": [1]}, {"tag": [0, 0]}, {"tag": []}]),
    "tool": (JSON, [{"a": 1}, [1, "x"], 7]),
    "inner": ({"json": JSON}, [{"json": True}, None, {"json": [1, 2]}]),
    "image": (datasets.Image(), [png(PIXELS), png(PIXELS, 6), None]),
    "rgb": (
        datasets.Image(mode="RGB"),
        [png(PIXELS), png(PIXELS[..., 0], 6), png(PIXELS[..., :3])],
    ),
    "grey": (datasets.Image(mode="L"), [png(PIXELS)] * 3),
}


def dataset(**cases):
    features = datasets.Features({name: feature for name, (feature, _) in cases.items()})
    return datasets.Dataset.from_dict({name: rows for name, (_, rows) in cases.items()}, features)


def test_features_in_objects_folders_and_parquet(store, tmp_path):
    theirs = dataset(**CASES)
    theirs.save_to_disk(tmp_path / "folder")
    theirs.to_parquet(tmp_path / "a.parquet")
    expected = [
        {n: np.atleast_3d(v) if isinstance(v, Image.Image) else v for n, v in row.items()}
        for row in theirs
    ]
    forms = [store(source) for source in (theirs, tmp_path / "folder", tmp_path / "a.parquet")]
    for data in [*forms, store(theirs, shard_records=1), store(forms[0])]:
        assert_same(plain(list(data)), plain(expected))
        assert data.schema["tags"].names == data.schema["answers"]["tag"].names == TAG.names
        assert data.fingerprint == forms[0].fingerprint


def test_translations(store):
    theirs = dataset(
        pair=(datasets.Translation(["de", "en"]), [{"de": "ja", "en": "yes"}]),
        any=(datasets.TranslationVariableLanguages(["de", "en"]), [{"de": ["ja", "doch"]}]),
    )
    assert list(store(theirs)) == list(theirs)


def test_names_of_tags_last_through_a_transform_but_not_through_arithmetic(store):
    data = store(
        dataset(tags=(datasets.List(TAG), [[0, 1]])),
        transform=lambda row: row | {"other": row["tags"] + 1},
    )
    assert (data.schema["tags"].names, data.schema["other"].names) == (TAG.names, None)


@pytest.mark.parametrize("many", [False, True])
def test_files_that_number_their_classes_differently(store, tmp_path, many):
    for name, names in (("a", ["joy", "awe"]), ("b", ["awe", "ire"])):
        label = datasets.ClassLabel(names=names)
        case = (datasets.List(label), [[0], [1]]) if many else (label, [0, 1])
        dataset(tags=case).to_parquet(tmp_path / f"{name}.parquet")
    (advice,) = refused(lambda: store(tmp_path / "*.parquet"), "b.parquet, row 0")
    data = store(tmp_path / "*.parquet", **advice)
    found = [data.schema["tags"].names[row["tags"].item()] for row in data]
    assert found == ["joy", "awe", "awe", "ire"]


def test_json_that_is_stored_as_text_stays_so_in_an_append(tmp_path):
    theirs = dataset(tool=(JSON, [[1]]))
    jf.convert(theirs, tmp_path, schema={"tool": jf.fields.Text()})
    assert jf.convert(dataset(tool=(JSON, [[2]])), tmp_path, mode="append").column(
        "tool"
    ).tolist() == ["[1]", "[2]"]


def test_audio_gets_its_features_rate_and_channels(store):
    def tone(rate):
        return np.sin(np.arange(rate // 10) * 2 * np.pi * 440 / rate) / 2

    soundfile.write(file := io.BytesIO(), np.stack([tone(16000)] * 2, 1), 16000, format="FLAC")
    raw = datasets.Dataset.from_dict({"audio": [{"bytes": file.getvalue(), "path": "a.flac"}]})
    row = store(raw.cast_column("audio", datasets.Audio(8000, num_channels=1)))[0]
    assert (row["audio"].shape, row["audio_rate"]) == ((800, 1), 8000)
    np.testing.assert_allclose(row["audio"][100:-100, 0], tone(8000)[100:-100], atol=1e-3)
    same = store(raw.cast_column("audio", datasets.Audio(16000)))
    assert jf.load(f"{same}/..", decode=False)[0]["audio"] == file.getvalue()


def test_videos_and_lists_of_images_are_decoded(store, tmp_path):
    film = films.write(tmp_path / "a.mp4", 5)
    theirs = dataset(
        video=(datasets.Value("string"), [str(film)]),
        pages=(datasets.List(datasets.Image()), [[png(PIXELS)]]),
        objects=(datasets.List({"tag": TAG}), [[{"tag": 1}]]),
    ).cast_column("video", datasets.Video())
    ours = store(theirs)
    assert (ours.schema["video"], ours.schema["pages"]) == (jf.fields.Video(), jf.fields.Images())
    assert_same([ours[0]["video"], ours[0]["pages"]], [films.decoded(film)[0], [PIXELS]])
    apart = store(theirs, transform=lambda row: [{"page": page} for page in row["pages"]])
    assert_same(apart[0]["page"], PIXELS)
    (tmp_path / "a.mp4").unlink()
    with pytest.raises(jf.InputError, match="there is no file"):
        store(theirs)
