"""Arrow arrays to exact Python and NumPy values, one for each row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jaxfeed import fields
from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.datasets.batches import each
from jaxfeed.errors import InputError
from jaxfeed.storage.json_values import JsonObject
from jaxfeed.storage.labels import ClassIds, class_ids

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_OWN_VALUES = ("arrow.uuid", "arrow.bool8", "arrow.fixed_shape_tensor")


def check_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"The table has two columns with one name: {names}. Rename one.")


def unwrapped(array: Any) -> Any:
    """One array, without a dictionary or an extension that adds nothing to its values."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return unwrapped(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in _OWN_VALUES:
        return unwrapped(array.storage)
    return array


def is_numeric(kind: Any) -> bool:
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


def values_of(array: Any, feature: Feature, plain: bool = False) -> Any:
    """With `plain`, numbers are Python's and lists are lists, as inside a JSON value."""
    array = unwrapped(array)
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        if plain:
            return values_of(array.storage, feature, plain)
        return _with_nulls(
            array, lambda present: np.array(present.to_numpy_ndarray()) if len(present) else []
        )
    if feature.decodes:
        return list(map(feature.decode, array.to_pylist()))
    if feature.class_names and not plain:
        return class_ids(array.to_pylist(), fields.Label(feature.class_names))
    if _is_time(kind) or (is_numeric(kind) and not plain):
        return _with_nulls(array, lambda present: np.array(present.to_numpy(zero_copy_only=False)))
    if pa.types.is_time(kind):
        return array.cast(pa.string()).to_pylist()
    if pa.types.is_struct(kind):
        return _with_nulls(array, lambda present: _struct(present, feature, plain))
    if pa.types.is_map(kind):
        return _with_nulls(array, lambda present: _maps(present, feature._replace(spec=None)))
    if isinstance(kind, _LISTS):
        return _with_nulls(array, lambda present: _lists(present, feature.item(), plain))
    return array.to_pylist()


def _struct(array: Any, feature: Feature, plain: bool) -> list[Any]:
    names = [field.name for field in array.type]
    check_names(names)
    children = zip(names, array.flatten(), strict=True)
    columns = {name: values_of(child, feature.field(name), plain) for name, child in children}
    return list(each(columns, len(array)))


def _slices(array: Any, flat: Any) -> list[Any]:
    ends = np.cumsum(array.value_lengths().to_numpy(), dtype=np.int64).tolist()
    return [flat[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _lists(array: Any, item: Feature, plain: bool) -> list[Any]:
    flat = innermost = array.flatten()
    depth, innermost_item = 0, item
    while isinstance(innermost.type, _LISTS) and not innermost.null_count:
        innermost, depth, innermost_item = innermost.flatten(), depth + 1, innermost_item.item()
    if (
        plain
        or innermost.null_count
        or not (is_numeric(innermost.type) or _is_time(innermost.type))
    ):
        return _slices(array, list(values_of(flat, item, plain=True)))
    if depth:
        lists = [_stacked(parts) for parts in _slices(array, _lists(flat, item.item(), False))]
    else:
        lists = _slices(array, np.array(flat.to_numpy(zero_copy_only=False)))
    if names := innermost_item.class_names:
        return [ClassIds.of(v, names) if isinstance(v, np.ndarray) else v for v in lists]
    return lists


def _stacked(parts: list[Any]) -> Any:
    if parts and all(
        isinstance(p, np.ndarray) and p.size and p.shape == parts[0].shape for p in parts
    ):
        return np.stack(parts)
    return [
        p.tolist() if isinstance(p, np.ndarray) and p.dtype.kind not in "mM" else p for p in parts
    ]


def _maps(array: Any, feature: Feature) -> list[Any]:
    kind = array.type
    entries = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    keys, items = (list(values_of(part, feature, True)) for part in entries.flatten().flatten())
    maps: list[Any] = []
    for pairs in _slices(entries, list(zip(keys, items, strict=True))):
        simple = all(isinstance(key, str | int | float | bytes) for key, _ in pairs)
        # A map with repeated or compound keys stays a list of pairs.
        maps.append(JsonObject(pairs) if simple and len(dict(pairs)) == len(pairs) else pairs)
    return maps
