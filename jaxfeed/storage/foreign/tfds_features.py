"""Decodes records as a TFDS `features.json` describes them.

TFDS's own loader imports the Python classes that the file names. This reads only its data.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.media import images
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column, Shape
from jaxfeed.storage.foreign.example_batches import Examples

Features = Mapping[str, Any]


class TfdsFeature(NamedTuple):
    column: Column
    read: Callable[[Features], Any]
    # A quicker way to `read_all`, which gives None for records that it does not suit.
    read_together: Callable[[Examples], Any] | None = None

    def read_all(self, examples: Examples) -> Any:
        """Its values in many records: an array, a list, or a dict of those."""
        values = self.read_together(examples) if self.read_together else None
        return list(map(self.read, examples.rows)) if values is None else values


class FeatureReader:
    def __init__(
        self,
        side_file: Callable[[str], str | None],
        decode_frames: bool,
        typed_frames: Collection[str] | None = (),
    ) -> None:
        """`side_file` gives the text of a file beside features.json, if there is one.

        The sequences of 8-bit images in `typed_frames`, or with None all, stay files, as `Frames`.
        """
        self._side_file, self._decode_frames = side_file, decode_frames
        self._typed_frames = typed_frames

    def feature(self, node: Any, key: str = "", axes: Shape = ()) -> TfdsFeature:
        """`axes` are those of the sequences around it; TFDS stores a sequence field by field."""
        if "jsonFeature" in node or "content" in node:
            return self.feature(_from_old_form(node), key, axes)
        if "featuresDict" in node:
            children = {
                name: self.feature(child, f"{key}/{name}" if key else name, axes)
                for name, child in sorted(node["featuresDict"]["features"].items())
            }
            column = Column({name: child.column for name, child in children.items()})
            return TfdsFeature(
                column,
                lambda found: {n: c.read(found) for n, c in children.items()},
                lambda examples: {n: c.read_all(examples) for n, c in children.items()},
            )
        if "sequence" in node:
            return self.feature(
                node["sequence"]["feature"], key, (*axes, _size(node["sequence"].get("length", -1)))
            )
        if "translation" in node:
            text: dict[str, Any] = {"text": {}}
            if node["translation"].get("variableLanguagesPerExample"):
                parts = dict.fromkeys(("language", "translation"), {"sequence": {"feature": text}})
            else:
                parts = dict.fromkeys(node["translation"]["languages"], text)
            return self.feature({"featuresDict": {"features": parts}}, key, axes)
        if "video" in node:
            frames, *shape = _shape(node["video"])
            return self.feature({"image": {"shape": {"dimensions": shape}}}, key, (*axes, frames))
        is_typed = self._typed_frames is None or key in self._typed_frames
        is_8_bit_image = "image" in node and node["image"].get("dtype", "uint8") == "uint8"
        if is_typed and is_8_bit_image and len(axes) == 1:
            image, files = self._image(node["image"], in_sequence=False)
            column = Column(fields.Frames(), decoded=(*axes, *(image.decoded or ())))
            return TfdsFeature(column, lambda found: files(found, key))
        column, items = self._leaf(node, key, bool(axes))
        together = _reader_of_numbers(node, key, column, axes)
        if not axes:
            return TfdsFeature(column, lambda found: _only(items, found, key, column), together)
        kind = column.type
        if isinstance(kind, fields.Array) and len(axes) == 1:
            column = Column(fields.Array(kind.dtype, (*axes, *kind.shape), names=kind.names))
        else:
            column = Column(fields.Json())
        return TfdsFeature(column, lambda found: _nested(found, key, len(axes), items), together)

    def _leaf(
        self, node: Any, key: str, in_sequence: bool
    ) -> tuple[Column, Callable[[Features, str], Any]]:
        """The column of one item, and how to get all items that are stored under a name."""
        if node.get("text", {}).get("use_encoder"):
            node = {"tensor": {"dtype": "int64", "shape": {"dimensions": [-1]}}}
        if "text" in node:
            return Column(fields.Text()), _texts
        if node.get("tensor", {}).get("dtype") in ("string", "object", "str"):
            shape, optional = _shape(node["tensor"]), bool(node["tensor"].get("optional"))
            column = Column(fields.Json() if shape else fields.Bytes(), nullable=optional)
            return column, lambda found, name: _strings(found, name, shape, in_sequence)
        if "classLabel" in node:
            listed = self._side_file(f"{key.replace('/', '-')}.labels.txt") or ""
            names = [name.strip() for name in listed.split("\n") if name.strip()]
            count = int(node["classLabel"].get("numClasses", 0))
            label: fields.Field = fields.Array(np.int64, names=names or None)
            if not in_sequence and (names or 0 < count <= 2**20):
                label = fields.Label(names or map(str, range(count)))
            return Column(label), lambda found, name: np.asarray(found.get(name, ()), np.int64)
        if "boundingBox" in node:
            node = {
                "tensor": {"dtype": "float32", "shape": {"dimensions": [4]}} | node["boundingBox"]
            }
        if "image" in node:
            return self._image(node["image"], in_sequence)
        if "audio" in node and node["audio"].get("lazyDecode"):
            return Column(fields.Audio(), decoded=(None, None)), lambda found, name: found.get(
                name, []
            )
        spec = node.get("tensor") or node.get("audio")
        if spec is None:
            raise InputError(
                f"The TFDS feature {key!r} is of a kind that jaxfeed cannot read: {list(node)}."
            )
        tensor = fields.Array(spec["dtype"], _shape(spec))
        column = Column(tensor, nullable=bool(spec.get("optional")))
        encoding = spec.get("encoding", "none").lower()
        return column, lambda found, name: _tensors(found, name, tensor, encoding, in_sequence)

    def _image(self, spec: Any, in_sequence: bool) -> tuple[Column, Callable[[Features, str], Any]]:
        shape, dtype = _shape(spec) or (None, None, None), np.dtype(spec.get("dtype", "uint8"))
        if dtype == np.uint8 and not in_sequence:
            return Column(fields.Image(), decoded=shape), lambda found, name: [
                _image_file(data, shape[-1]) for data in found.get(name, ())
            ]
        if dtype == np.uint8 and not self._decode_frames:
            return Column(fields.Bytes()), lambda found, name: found.get(name, [])

        def decode(found: Features, name: str) -> Any:
            return _stacked(
                [images.decode_as(data, dtype, shape[-1]) for data in found.get(name, ())]
            )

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
        flat = (
            flat.view(np.uint64)
            if kind.dtype == np.uint64 and flat.size
            else flat.astype(kind.dtype)
        )
        if many or (not flat.size and -1 not in shape and 0 not in shape):
            return flat.reshape(-1, *shape)
        return flat.reshape(1, *shape)
    blobs, shapes = found.get(name, ()), None
    if shape.count(-1) > 1:
        blobs, shapes = found[f"{name}/value"], found[f"{name}/shape"].reshape(-1, len(shape))
    if encoding == "zlib":
        blobs = [zlib.decompressobj().decompress(blob, MAX_RECORD_BYTES) for blob in blobs]
    arrays = [np.frombuffer(bytearray(blob), kind.dtype) for blob in blobs]
    return _stacked(
        [a.reshape(shape if shapes is None else shapes[i]) for i, a in enumerate(arrays)]
    )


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


def _only(items: Callable[[Features, str], Any], found: Features, key: str, column: Column) -> Any:
    # features.json does not say whether a text is optional.
    is_optional = column.nullable or isinstance(column.type, fields.Text)
    if is_optional and key not in found and f"{key}/value" not in found:
        return None
    values = items(found, key)
    if len(values) != 1:
        raise ValueError(f"feature {key!r} has {len(values)} values instead of one")
    return values[0]


def _nested(found: Features, key: str, depth: int, items: Callable[[Features, str], Any]) -> Any:
    if depth == 1:
        return items(found, key)
    values = items(found, f"{key}/ragged_flat_values")
    for level in reversed(range(depth - 1)):
        ends = np.cumsum(
            found.get(f"{key}/ragged_row_lengths_{level}", []), dtype=np.int64
        ).tolist()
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
