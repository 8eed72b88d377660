"""Real public files read back equal to what each one's own library reads."""

import csv
import datetime
import decimal
import gzip
import io
import json
import shutil
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from array_record.python.array_record_module import ArrayRecordReader
from PIL import Image

import jaxfeed as jf
from tests.helpers import assert_same, feed, joined


def plain(value):
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list) else value


def load_split(data, split, **options):
    return jf.load(f"{data}/..", split, **options)


@pytest.mark.parametrize(("name", "count"), [("gsm8k_test", 1319), ("seed_tasks", 175)])
def test_json_lines(store, shared, name, count):
    path = shared / f"jsonl/{name}.jsonl"
    expected = list(map(json.loads, path.read_bytes().splitlines()))
    assert len(expected) == count
    assert_same(plain(list(store(path))), expected)


def test_text(store, shared):
    path, folder = shared / "text/tinyshakespeare.txt", shared / "text/python_howto"
    assert "\n".join(store(path).column("text")) + "\n" == path.read_text()
    assert len(store(folder)) == 13_134
    files = store(folder, format_options={"record": "file"}).column("text")
    assert [text.encode() for text in files] == [p.read_bytes() for p in sorted(folder.iterdir())]


def test_csv_spectrum(store, shared):
    paths = list((shared / "csv/spectrum/csvs").iterdir())
    assert len(paths) == 6
    for path in paths:
        expected = json.loads((shared / f"csv/spectrum/json/{path.stem}.json").read_text())
        assert list(store(path, schema=dict.fromkeys(expected[0], jf.fields.Text()))) == expected
        assert [
            {k: "" if v is None else str(v) for k, v in row.items()} for row in store(path)
        ] == expected


def test_csv_tables(store, shared):
    table = store(shared / "csv/tables/delta_encoding_optional_column_expect.csv")
    expected = pq.read_table(shared / "parquet/apache/delta_encoding_optional_column.parquet")
    for found, row in zip(table, expected.to_pylist(), strict=True):
        assert list(map(str, found.values())) == list(map(str, row.values()))
    with gzip.open(shared / "csv/tables/digits.csv.gz", "rt") as file:
        digits = [list(map(int, row)) for row in csv.reader(file)]
    assert [list(row.values()) for row in store(shared / "csv/tables/digits.csv.gz")] == digits


def from_arrow(scalar):
    if not scalar.is_valid:
        return None
    if pa.types.is_timestamp(scalar.type):
        return np.datetime64(scalar.value, scalar.type.unit)
    if pa.types.is_map(scalar.type):
        return {pair[0].as_py(): from_arrow(pair[1]) for pair in scalar.values}
    if pa.types.is_struct(scalar.type):
        return {name: from_arrow(scalar[name]) for name in scalar}
    if pa.types.is_list(scalar.type):
        return list(map(from_arrow, scalar.values))
    value = scalar.as_py()
    return str(value) if isinstance(value, decimal.Decimal) else value


def test_parquet_with_all_its_types(store, shared):
    paths = [*(shared / "parquet/apache").iterdir(), *(shared / "parquet/c4").iterdir()]
    assert len(paths) == 22
    for path in paths:
        table = pq.read_table(path)
        expected = [
            {n: from_arrow(table[n][i]) for n in table.schema.names} for i in range(len(table))
        ]
        assert_same(plain(list(store(path))), expected, path.name)


def test_parquet_times_and_narrow_numbers(store, tmp_path):
    day = datetime.date(2020, 2, 29)
    columns = {"day": [day], "gap": [datetime.timedelta(1)], "small": pa.array([1], pa.int8())}
    pq.write_table(pa.table(columns), tmp_path / "table.parquet")
    expected = {
        "day": np.datetime64(day),
        "gap": np.timedelta64(86400 * 10**6, "us"),
        "small": np.int8(1),
    }
    assert_same(store(tmp_path / "table.parquet")[0], expected)


def test_numpy(store, shared):
    with np.load(shared / "numpy/fashion.npz") as arrays:
        data = store(shared / "numpy/fashion.npz")
        assert_same({name: data.column(name) for name in data.schema}, dict(arrays))
    assert store(shared / "numpy/fashion_images.npy").column("data").sum() == 23_533_672
    both = store(shared / "numpy/*.npy")
    assert both.column("fashion_labels").sum() == 1702 and len(both) == 400


def test_tfds_in_array_record_format_converted_and_in_place(store, shared):
    import tensorflow_datasets as tfds

    folder = shared / "tfds/fashion_sample/1.0.0"
    converted, builder = store(folder), tfds.builder_from_directory(folder)
    for split, labels in (("train", 1286), ("test", 416)):
        expected = list(builder.as_data_source(split))
        for data in (load_split(converted, split), jf.load(folder, split)):
            assert_same(list(data), expected)
            assert data.schema["label"].names == builder.info.features["label"].names
            assert joined(list(feed(data, 50, shuffle=True)))["label"].sum() == labels


def test_tfds_by_name(store, tmp_path):
    import tensorflow_datasets as tfds

    class JaxfeedSquares(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"n": np.int32, "parity": tfds.features.ClassLabel(names=["even", "odd"])}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((n, {"n": n * n, "parity": n % 2}) for n in range(9))

    data = store("tfds:jaxfeed_squares", format_options={"data_dir": str(tmp_path)})
    assert sorted(data.column("n")) == [n * n for n in range(9)]
    assert data.schema["parity"].names == ["even", "odd"]


def tfrecords(path):
    content = path.read_bytes()
    while content:
        (size,) = struct.unpack_from("<Q", content)
        yield content[12 : 12 + size]
        content = content[16 + size :]


def test_c4_in_every_form(store, shared):
    from tensorflow_datasets.proto import tf_example_pb2

    shards = sorted((shared / "array_record").glob("c4-*"))
    records = [record for path in shards for record in ArrayRecordReader(str(path)).read_all()]
    features = [tf_example_pb2.Example.FromString(record).features.feature for record in records]
    expected = [{name: found[name].bytes_list.value[0] for name in found} for found in features]
    assert sum(len(row["text"]) for row in expected) == 2_026_105
    assert list(jf.load(shared / "array_record/c4-*")) == expected
    assert list(store(shards)) == list(store(shared / "tfds/c4/en/3.0.1/*.tfrecord-*")) == expected
    assert list(store(shared / "tfds/c4")) == [{"text": row["text"].decode()} for row in expected]


def test_raw_records_and_sequence_examples(store, shared):
    from tensorflow_datasets.proto import tf_example_pb2

    digits = jf.load(shared / "array_record/digits.*")
    assert [row["bytes"] for row in digits] == [b"%d" % n for n in range(10)]
    path = shared / "tfrecord/morris_sequence_first_5.tfrecord"
    assert store(path).column("bytes").tolist() == list(tfrecords(path))
    path = shared / "tfrecord/sequence_example.tfrecord"
    for row, record in zip(store(path), tfrecords(path), strict=True):
        message = tf_example_pb2.SequenceExample.FromString(record)
        expected = {name: values_of(found) for name, found in message.context.feature.items()}
        expected["x_byte"] = expected["x_byte"][0]
        for name, steps in message.feature_lists.feature_list.items():
            expected[name] = list(map(values_of, steps.feature))
        assert_same(plain(row), expected)


def values_of(feature):
    return list(getattr(feature, feature.WhichOneof("kind")).value)


def test_nested_tfds_episodes(store, shared):
    import tensorflow_datasets as tfds

    folder = shared / "tfds/bridge_dataset/1.0.0"
    data, features = store(folder, split="val"), tfds.builder_from_directory(folder).info.features
    records = list(tfrecords(next(folder.glob("*val.tfrecord*"))))
    assert len(data) == len(records) == 25 and len(data[0]["steps"]["action"]) == 10
    from tensorflow_datasets.proto import tf_example_pb2

    for row, record in zip(data[:3], records, strict=False):
        stored = tf_example_pb2.Example.FromString(record).features.feature
        assert row["steps"].keys() == set(features["steps"].keys())
        assert row["steps"]["action"].ravel().tolist() == values_of(stored["steps/action"])
        assert (
            row["episode_metadata"]["file_path"].encode()
            == values_of(stored["episode_metadata/file_path"])[0]
        )
        frames = values_of(stored["steps/observation/image_0"])
        assert_same(list(row["steps"]["observation"]["image_0"]), list(map(pixels, frames)))


def pixels(content):
    return np.atleast_3d(Image.open(io.BytesIO(content)))


def test_hugging_face_folders_files_and_objects(store, shared):
    import datasets

    folder = shared / "hf_disk/fashion_mnist"
    theirs, ours = datasets.load_from_disk(folder), store(folder)
    train = [store(shared / "parquet/hf"), store(theirs["train"]), store(folder / "train/*.arrow")]
    train += [ours, store(theirs["train"].to_iterable_dataset(3))]
    for split, forms in (("train", train), ("test", [load_split(ours, "test")])):
        expected = [row | {"image": np.atleast_3d(row["image"])} for row in theirs[split]]
        assert_same(list(forms[0]), expected)
        assert forms[0].schema["label"].names == theirs[split].features["label"].names
        assert len({data.fingerprint for data in forms}) == 1
    tasks = shared / "hf_disk/seed_tasks"
    assert_same(plain(list(store(tasks))), datasets.load_from_disk(tasks).to_list())


def test_hugging_face_audio(store, shared, tmp_path):
    path = shared / "audio/codecs/LJ002-0020.wav"
    features = {"info": {"features": {"audio": {"_type": "Audio"}}}}
    table = pa.table({"audio": [{"bytes": path.read_bytes(), "path": path.name}]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "a.parquet"
    )
    row = store(tmp_path / "a.parquet")[0]
    assert (row["audio"].shape, row["audio_rate"]) == ((33_949, 1), 22_050)


@pytest.mark.parametrize(
    ("pattern", "count"), [("sample.tgz", 90), ("testgz.tar", 1000), ("clothing-*", 40)]
)
def test_webdataset(store, shared, pattern, count):
    import webdataset

    paths = sorted(map(str, (shared / "webdataset").glob(pattern)))
    readers = {
        "cls": int,
        "json": json.loads,
        "txt.gz": lambda data: gzip.decompress(data).decode(),
    }
    expected = [
        {
            n: readers.get(n, lambda v: v)(v)
            for n, v in row.items()
            if n == "__key__" or n[:2] != "__"
        }
        for row in webdataset.WebDataset(paths, shardshuffle=False)
    ]
    data = store(paths)
    assert list(load_split(data, "train", decode=False)) == expected and len(data) == count
    assert all(data.schema[name] == jf.fields.Image() for name in {"png", "jpg"} & set(data.schema))


def test_an_image_folder_with_splits_and_classes(store, shared):
    folder = shared / "images/clothing"
    converted = store(folder)
    for split, count in (("train", 160), ("validation", 40)):
        data = load_split(converted, split, decode=False)
        found = {(data.schema["label"].names[row["label"]], row["image"]) for row in data}
        assert found == {(p.parent.name, p.read_bytes()) for p in (folder / split).glob("*/*")}
        assert len(data) == count and data.schema == converted.schema


def test_audio_folders(store, shared):
    data = store(shared / "audio/speech_commands")
    lengths = data.lengths("audio")
    assert (len(data.schema["label"].names), lengths.sum(), (lengths == 16_000).sum()) == (
        12,
        1_912_531,
        114,
    )
    assert feed(data.pad("audio", 16_000), 8).batch_at(0)["audio"].shape == (8, 16_000, 1)
    assert store(shared / "audio/librivox").lengths("audio").sum() == 395_680


def test_every_audio_codec(store, shared):
    data = store(shared / "audio/codecs")
    assert data.lengths("audio").tolist() == [186_560, 33_949, 110_592, 202_311, 48_000]
    for row, path in zip(data, sorted((shared / "audio/codecs").iterdir()), strict=True):
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        assert_same(row, {"audio": samples, "audio_rate": rate})


def test_tfds_with_array_record_as_an_alternative_format(shared, tmp_path):
    original = shared / "tfds/fashion_sample/1.0.0"
    folder = shutil.copytree(original, tmp_path / "both", copy_function=shutil.copyfile)
    info = json.loads((folder / "dataset_info.json").read_text())
    info |= {"fileFormat": "tfrecord", "alternativeFileFormats": ["array_record"]}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    assert jf.load(folder).fingerprint == jf.load(original).fingerprint
