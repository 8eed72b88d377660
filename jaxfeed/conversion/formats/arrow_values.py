"""Arrow columns to exact Python and NumPy values, with Hugging Face's features on top."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from jaxfeed import fields
from jaxfeed.conversion.declared import read_named
from jaxfeed.conversion.formats.base import Table
from jaxfeed.datasets.batches import each
from jaxfeed.errors import InputError
from jaxfeed.media.images import ImageFile
from jaxfeed.media.sounds import AudioFile
from jaxfeed.storage.json_values import JsonObject
from jaxfeed.storage.labels import class_ids

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_MEDIA = {"Image": ImageFile, "Audio": AudioFile}


def features_of(schema: Any) -> dict[str, Any]:
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return dict(stored.get("info", {}).get("features") or {})


def to_table(batch: Any, features: dict[str, Any], folder: str) -> Table:
    names = batch.schema.names
    if len(set(names)) < len(names):
        raise InputError(f"The table has two columns with one name: {names}. Rename one.")
    columns = {
        n: _values(c, features.get(n), folder) for n, c in zip(names, batch.columns, strict=True)
    }
    return Table(columns, batch.num_rows)


def _is_numeric(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    )


def _is_time(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_duration(kind))


def _with_nulls(array: Any, convert: Callable[[Any], Any]) -> Any:
    """Converts the values that are there. Left to Arrow, a null would turn integers into floats."""
    if not array.null_count:
        return convert(array)
    present = array.drop_null()
    rest = each(convert(present), len(present))
    return [next(rest) if valid else None for valid in array.is_valid().to_pylist()]


def _values(array: Any, feature: Any, folder: str, plain: bool = False) -> Any:
    """With `plain`, numbers are Python's and lists are lists, as inside a JSON value."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode(), feature, folder, plain)
    if isinstance(kind, pa.FixedShapeTensorType) and not plain:
        return _with_nulls(
            array, lambda present: np.array(present.to_numpy_ndarray()) if len(present) else []
        )
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in (
        "arrow.uuid",
        "arrow.bool8",
    ):
        return _values(array.storage, feature, folder, plain)
    named = feature.get("_type") if isinstance(feature, dict) else None
    if isinstance(named, str) and named in _MEDIA:
        return [_media(value, _MEDIA[named], folder) for value in array.to_pylist()]
    if named == "ClassLabel" and feature.get("names") and not plain:
        return class_ids(array.to_pylist(), fields.Label(feature["names"]))
    if _is_time(kind) or (_is_numeric(kind) and not plain):
        return _with_nulls(array, lambda present: np.array(present.to_numpy(zero_copy_only=False)))
    if pa.types.is_time(kind):
        return array.cast(pa.string()).to_pylist()
    if pa.types.is_struct(kind):
        inner = feature.get("feature") if named == "Sequence" else feature
        return _with_nulls(array, lambda present: _struct(present, inner, folder, plain))
    if pa.types.is_map(kind):
        return _with_nulls(array, lambda present: _maps(present, folder))
    if isinstance(kind, _LISTS):
        inner = (
            feature[0]
            if isinstance(feature, list) and feature
            else named and feature.get("feature")
        )
        return _with_nulls(array, lambda present: _lists(present, inner, folder, plain))
    return array.to_pylist()


def _media(value: Any, wrap: Any, folder: str) -> Any:
    if not isinstance(value, dict):
        return wrap(value) if isinstance(value, bytes) else value
    try:
        return wrap(
            value["bytes"] if value.get("bytes") is not None else read_named(value["path"], folder)
        )
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"A row in {folder} names a media file instead of holding it, and {error}."
        ) from None


def _struct(array: Any, feature: Any, folder: str, plain: bool) -> list[Any]:
    features = feature if isinstance(feature, dict) else {}
    children = zip(array.type, array.flatten(), strict=True)
    columns = {f.name: _values(child, features.get(f.name), folder, plain) for f, child in children}
    return list(each(columns, len(array)))


def _slices(array: Any, flat: Any) -> list[Any]:
    ends = np.cumsum(array.value_lengths().to_numpy(), dtype=np.int64).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _lists(array: Any, feature: Any, folder: str, plain: bool) -> list[Any]:
    flat = innermost = array.flatten()
    depth = 0
    while isinstance(innermost.type, _LISTS) and not innermost.null_count:
        innermost, depth = innermost.flatten(), depth + 1
    if (
        plain
        or innermost.null_count
        or not (_is_numeric(innermost.type) or _is_time(innermost.type))
    ):
        return _slices(array, list(_values(flat, feature, folder, plain=True)))
    if not depth:
        return _slices(array, np.array(flat.to_numpy(zero_copy_only=False)))
    return [_stacked(parts) for parts in _slices(array, _lists(flat, None, folder, False))]


def _stacked(parts: list[Any]) -> Any:
    if parts and all(
        isinstance(p, np.ndarray) and p.size and p.shape == parts[0].shape for p in parts
    ):
        return np.stack(parts)
    return [
        p.tolist() if isinstance(p, np.ndarray) and p.dtype.kind not in "mM" else p for p in parts
    ]


def _maps(array: Any, folder: str) -> list[Any]:
    kind = array.type
    entries = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    keys, items = (list(_values(part, None, folder, True)) for part in entries.flatten().flatten())
    maps: list[Any] = []
    for pairs in _slices(entries, list(zip(keys, items, strict=True))):
        simple = all(isinstance(key, str | int | float | bytes) for key, _ in pairs)
        # A map with repeated or compound keys stays a list of pairs.
        maps.append(JsonObject(pairs) if simple and len(dict(pairs)) == len(pairs) else pairs)
    return maps
