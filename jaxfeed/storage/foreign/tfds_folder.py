"""A folder that TFDS has prepared: its splits, their shards, and the decoding of their records.

TFDS's own loader imports the Python classes that `features.json` names. This reads only its data.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.media import images
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column, Columns, Path, Shape
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.example_batches import Examples, parse_examples
from jaxfeed.support import checks
from jaxfeed.support.paths import natural

Features = Mapping[str, Any]
_ReadItems = Callable[[Features, str], Any]  # gives all items that are stored under a name

_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class TfdsFolder:
    def __init__(self, root: str, info: bytes) -> None:
        self.root = root
        try:
            document = json.loads(info)
            self.format = document.get("fileFormat", "tfrecord")
            # `tfds convert_format` adds shards in another format, and lists that here.
            if "array_record" in document.get("alternativeFileFormats", ()):
                self.format = "array_record"
            self.splits = {
                split["name"]: self._shards(document["name"], split) for split in document["splits"]
            }
            self._features = json.loads(open_store(root).read("features.json"))
        except _MALFORMED as error:
            raise InputError(
                f"{root} is not a finished TFDS dataset ({error!r}). Prepare it again."
            ) from error

    @classmethod
    def find(cls, root: str, depth: int = 3) -> TfdsFolder | None:
        """At `root`, or below it in NAME/CONFIG/VERSION. Of several versions, the latest."""
        store = open_store(root)
        try:
            return cls(root, store.read("dataset_info.json"))
        except FileNotFoundError:
            files, folders = store.list()
        folders = [
            name for name in folders if not name.startswith(".") and "incomplete" not in name
        ]
        if not depth or any(not file.name.startswith(".") for file in files) or len(folders) > 64:
            return None
        if folders and all(re.fullmatch(r"\d+\.\d+\.\d+", name) for name in folders):
            folders = [max(folders, key=natural)]
        found = [f for name in folders if (f := cls.find(f"{root}/{name}", depth - 1))]
        if len(found) > 1:
            raise InputError(
                f"{root} holds several TFDS datasets. Choose one: "
                f"{checks.listing(f.root for f in found)}."
            )
        return found[0] if found else None

    def _shards(self, dataset: str, split: Any) -> list[tuple[str, int]]:
        lengths = list(map(int, split.get("shardLengths", ())))
        shards = []
        for number, length in enumerate(lengths):
            name = split.get("filepathTemplate") or _TEMPLATE
            words = {
                "DATASET": dataset,
                "SPLIT": split["name"],
                "FILEFORMAT": self.format,
                "SHARD_X_OF_Y": f"{number:05}-of-{len(lengths):05}",
                "SHARD_INDEX": f"{number:05}",
                "NUM_SHARDS": f"{len(lengths):05}",
            }
            for word, value in words.items():
                name = name.replace(f"{{{word}}}", value)
            shards.append((name, length))
        return shards

    def decoder(
        self, decode_frames: bool, typed_frames: Collection[str] | None = ()
    ) -> TfdsDecoder:
        """The sequences of 8-bit images in `typed_frames`, or with None all, become `Frames`."""
        try:
            return TfdsDecoder(self.root, self._features, decode_frames, typed_frames, {})
        except InputError:
            raise
        except _MALFORMED as error:
            raise InputError(f"Cannot read {self.root}/features.json: {error!r}.") from error


class _TfdsFeature(NamedTuple):
    column: Column
    read: Callable[[Features], Any]
    # A quicker way to `read_all`, which gives None for records that it does not suit.
    read_together: Callable[[Examples], Any] | None = None

    def read_all(self, examples: Examples) -> Any:
        """Its values in many records: an array, a list, or a dict of those."""
        values = self.read_together(examples) if self.read_together else None
        return list(map(self.read, examples.rows)) if values is None else values


class TfdsDecoder:
    """From a record's bytes to a row, with single images and audio left as their files."""

    def __init__(
        self,
        root: str,
        features: Any,
        decode_frames: bool,
        typed_frames: Collection[str] | None,
        class_names: dict[str, list[str]],
    ) -> None:
        """`class_names` keeps those that have been read, so that no worker reads them again."""
        self._arguments = root, features, decode_frames, typed_frames, class_names
        self._root, self._class_names = root, class_names
        self._decode_frames, self._typed_frames = decode_frames, typed_frames
        self._record = self._feature(features)
        if not isinstance(self._record.column.type, dict):
            raise InputError(f"The records of {root} are not dicts of features.")
        self.columns: Columns = self._record.column.type

    def __reduce__(self) -> tuple[Any, ...]:
        return TfdsDecoder, self._arguments

    def __call__(self, record: bytes) -> dict[str, Any]:
        return dict(self._record.read(tf_example.features(record)))

    def decode_together(self, records: Sequence[bytes]) -> dict[str, Any] | None:
        """Each field as one array or as a list of its values, if the records allow that."""
        examples = parse_examples(records)
        return None if examples is None else dict(self._record.read_all(examples))

    def _feature(self, node: Any, path: Path = (), axes: Shape = ()) -> _TfdsFeature:
        """`axes` are those of the sequences around it; TFDS stores a sequence field by field."""
        key = "/".join(path)
        if "jsonFeature" in node or "content" in node:
            return self._feature(_from_old_form(node), path, axes)
        if "featuresDict" in node:
            children = {
                name: self._feature(child, (*path, name), axes)
                for name, child in sorted(node["featuresDict"]["features"].items())
            }
            column = Column({name: child.column for name, child in children.items()})
            return _TfdsFeature(
                column,
                lambda found: {n: c.read(found) for n, c in children.items()},
                lambda examples: {n: c.read_all(examples) for n, c in children.items()},
            )
        if "sequence" in node:
            length = _size(node["sequence"].get("length", -1))
            return self._feature(node["sequence"]["feature"], path, (*axes, length))
        if "translation" in node:
            text: dict[str, Any] = {"text": {}}
            if node["translation"].get("variableLanguagesPerExample"):
                parts = dict.fromkeys(("language", "translation"), {"sequence": {"feature": text}})
            else:
                parts = dict.fromkeys(node["translation"]["languages"], text)
            return self._feature({"featuresDict": {"features": parts}}, path, axes)
        if "video" in node:
            frames, *shape = _shape(node["video"])
            frame = node["video"] | {"shape": {"dimensions": shape}}
            return self._feature({"image": frame}, path, (*axes, frames))
        is_typed = self._typed_frames is None or key in self._typed_frames
        is_8_bit_image = "image" in node and node["image"].get("dtype", "uint8") == "uint8"
        if is_typed and is_8_bit_image and len(axes) == 1:
            image, files = self._image(node["image"], in_sequence=False)
            column = Column(fields.Frames(), decoded=(*axes, *(image.decoded or ())))
            return _TfdsFeature(column, lambda found: files(found, key))
        column, items = self._leaf(node, path, bool(axes))
        together = _reader_of_numbers(node, key, column, axes)
        if not axes:
            return _TfdsFeature(column, lambda found: _only(items, found, key, column), together)
        kind = column.type
        if isinstance(kind, fields.Array) and len(axes) == 1:
            column = Column(fields.Array(kind.dtype, (*axes, *kind.shape), names=kind.names))
        else:
            column = Column(fields.Json())
        return _TfdsFeature(column, lambda found: _nested(found, key, len(axes), items), together)

    def _leaf(self, node: Any, path: Path, in_sequence: bool) -> tuple[Column, _ReadItems]:
        """The column of one item, and how to get the items."""
        if node.get("text", {}).get("use_encoder"):
            node = {"tensor": {"dtype": "int64", "shape": {"dimensions": [-1]}}}
        if "text" in node:
            return Column(fields.Text()), _texts
        if node.get("tensor", {}).get("dtype") in ("string", "object", "str"):
            shape, optional = _shape(node["tensor"]), bool(node["tensor"].get("optional"))
            column = Column(fields.Json() if shape else fields.Bytes(), nullable=optional)
            return column, lambda found, name: _strings(found, name, shape, in_sequence)
        if "classLabel" in node:
            names = self._names_of_classes(path)
            count = int(node["classLabel"].get("numClasses", 0))
            label: fields.Field = fields.Array(np.int64, names=names or None)
            if not in_sequence and (names or 0 < count <= 2**20):
                label = fields.Label(names or map(str, range(count)))
            return Column(label), lambda found, name: np.asarray(found.get(name, ()), np.int64)
        if "boundingBox" in node:
            corners = {"dtype": "float32", "shape": {"dimensions": [4]}}
            node = {"tensor": corners | node["boundingBox"]}
        if "image" in node:
            return self._image(node["image"], in_sequence)
        if "audio" in node and node["audio"].get("lazyDecode"):
            return Column(fields.Audio(), decoded=(None, None)), _blobs
        spec = node.get("tensor") or node.get("audio")
        if spec is None:
            raise InputError(
                f"The TFDS feature {'/'.join(path)!r} is of a kind that jaxfeed cannot read: "
                f"{list(node)}."
            )
        tensor = fields.Array(spec["dtype"], _shape(spec))
        column = Column(tensor, nullable=bool(spec.get("optional")))
        encoding = spec.get("encoding", "none").lower()
        return column, lambda found, name: _tensors(found, name, tensor, encoding, in_sequence)

    def _names_of_classes(self, path: Path) -> list[str]:
        file = "-".join(path).replace("/", ".") + ".labels.txt"
        if file not in self._class_names:
            try:
                text = open_store(self._root).read(file).decode()
            except FileNotFoundError:
                text = ""
            self._class_names[file] = [name.strip() for name in text.split("\n") if name.strip()]
        return self._class_names[file]

    def _image(self, spec: Any, in_sequence: bool) -> tuple[Column, _ReadItems]:
        shape, dtype = _shape(spec) or (None, None, None), np.dtype(spec.get("dtype", "uint8"))
        if dtype == np.uint8 and not in_sequence:
            return Column(fields.Image(), decoded=shape), lambda found, name: [
                _image_file(data, shape[-1]) for data in found.get(name, ())
            ]
        if dtype == np.uint8 and not self._decode_frames:
            return Column(fields.Bytes()), _blobs

        def decode(found: Features, name: str) -> Any:
            files = _blobs(found, name)
            return _stacked([images.decode_as(data, dtype, shape[-1]) for data in files])

        return Column(fields.Array(dtype, shape)), decode


def _size(value: Any) -> int | None:
    return None if value is None or int(value) < 0 else int(value)


def _shape(spec: Any) -> Shape:
    return tuple(map(_size, spec.get("shape", {}).get("dimensions", ())))


def _stacked(items: list[Any]) -> Any:
    return np.stack(items) if items and len({item.shape for item in items}) == 1 else items


def _tensors(found: Features, name: str, kind: fields.Array, encoding: str, many: bool) -> Any:
    shape = [-1 if n is None else n for n in kind.shape]
    if encoding == "none":
        flat = np.asarray(found.get(name, ()))
        is_unsigned = kind.dtype == np.uint64 and flat.size
        flat = flat.view(np.uint64) if is_unsigned else flat.astype(kind.dtype)
        if many or (not flat.size and -1 not in shape and 0 not in shape):
            return flat.reshape(-1, *shape)
        return flat.reshape(1, *shape)
    if shape.count(-1) > 1:
        blobs, shapes = found[f"{name}/value"], found[f"{name}/shape"].reshape(-1, len(shape))
    else:
        blobs = _blobs(found, name)
        shapes = [shape] * len(blobs)
    if encoding == "zlib":
        blobs = [zlib.decompressobj().decompress(blob, MAX_RECORD_BYTES) for blob in blobs]
    arrays = [np.frombuffer(bytearray(blob), kind.dtype) for blob in blobs]
    return _stacked([array.reshape(shapes[i]) for i, array in enumerate(arrays)])


def _reader_of_numbers(
    node: Any, key: str, item: Column, axes: Shape
) -> Callable[[Examples], Any] | None:
    """For a feature whose numbers are stored as they are, and not as bytes."""
    encoding = node.get("tensor", {}).get("encoding", "none").lower()
    is_plain = "classLabel" in node or ("tensor" in node and encoding == "none")
    if not is_plain or item.shape is None or item.nullable or len(axes) > 1:
        return None
    shape = (*axes, *item.shape)
    dtype = item.type.dtype if isinstance(item.type, fields.Array) else np.dtype(np.int64)

    def read(examples: Examples) -> Any:
        lists = examples.features.get(key)
        if lists is None or isinstance(lists.values, list):
            return None
        if dtype == np.uint64 and lists.values.dtype != np.int64:
            return None
        lists = lists._replace(values=lists.values.astype(dtype, copy=False))
        return lists.each() if shape == (None,) else lists.stacked(shape)

    return read


def _blobs(found: Features, name: str) -> Any:
    return found.get(name, [])


def _texts(found: Features, name: str) -> list[str]:
    """TFDS does not check that text is UTF-8. Other bytes become surrogates, as in file names."""
    return [data.decode("utf-8", "surrogateescape") for data in found.get(name, ())]


def _strings(found: Features, name: str, shape: Shape, many: bool) -> Any:
    flat = np.array(list(found.get(name, ())), object)
    sizes = [-1 if size is None else size for size in shape]
    return flat.reshape(-1 if many or not shape else 1, *sizes).tolist()


def _image_file(data: bytes, channels: int | None) -> bytes:
    try:
        return images.unturned(data, channels)
    except ValueError:  # a bad file or a missing decoder is reported when the image is decoded
        return data


def _only(items: _ReadItems, found: Features, key: str, column: Column) -> Any:
    # features.json does not say whether a text is optional.
    is_optional = column.nullable or isinstance(column.type, fields.Text)
    if is_optional and key not in found and f"{key}/value" not in found:
        return None
    values = items(found, key)
    if len(values) != 1:
        raise ValueError(f"feature {key!r} has {len(values)} values instead of one")
    return values[0]


def _nested(found: Features, key: str, depth: int, items: _ReadItems) -> Any:
    if depth == 1:
        return items(found, key)
    values = items(found, f"{key}/ragged_flat_values")
    for level in reversed(range(depth - 1)):
        lengths = found.get(f"{key}/ragged_row_lengths_{level}", [])
        ends = np.cumsum(lengths, dtype=np.int64).tolist()
        values = [values[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return values


def _from_old_form(node: Any) -> Any:
    """TFDS before 4.5 wrote each feature as a class name and its arguments."""
    if "jsonFeature" in node:
        node = {"type": node["pythonClassName"], "content": json.loads(node["jsonFeature"]["json"])}
    kind, content = node["type"].rsplit(".", 1)[-1], node["content"]
    if kind == "FeaturesDict":
        return {"featuresDict": {"features": content}}
    if kind in ("Sequence", "Dataset"):
        return {"sequence": content}
    if kind == "ClassLabel":
        return {"classLabel": {"numClasses": content.get("num_classes") or 0}}
    if kind == "BBoxFeature":
        return {"boundingBox": {}}
    if kind == "LabeledImage":
        kind = "Image"
    if kind in ("Translation", "TranslationVariableLanguages"):
        return {"translation": content | {"variableLanguagesPerExample": kind != "Translation"}}
    if kind in ("Image", "Video", "Tensor", "Scalar", "Audio"):
        name = "tensor" if kind == "Scalar" else kind.lower()
        spec = {"dtype": "int64"} if kind == "Audio" else {}
        return {name: spec | content | {"shape": {"dimensions": content.get("shape", ())}}}
    return {kind.lower(): content}
