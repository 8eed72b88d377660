"""Arrow tables to exact columns, which stay whole where their type allows."""

from __future__ import annotations

import json
import string
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from jaxfeed import fields
from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.conversion.reading.base import Table
from jaxfeed.datasets.core.batches import each
from jaxfeed.errors import InputError
from jaxfeed.schema.marks import ClassIds, JsonObject, class_ids
from jaxfeed.storage.format.arrow_column import ArrowColumn, dtype_of, to_numpy
from jaxfeed.support.arrays import cut_into

_BATCH_BYTES, _BATCH_ROWS = 1 << 20, 16384
_PLAIN_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_LISTS = (*_PLAIN_LISTS, pa.ListViewType, pa.LargeListViewType)
_OWN_VALUES = ("arrow.uuid", "arrow.bool8", "arrow.fixed_shape_tensor")

_EXTENSION = "pandas.period"
# For each frequency: NumPy's unit, how many of them a period has, and where period 0 starts.
_FREQUENCIES = {
    **dict.fromkeys(("Y-DEC", "A-DEC"), ("Y", 1, 0)),
    "Q-DEC": ("M", 3, 0),
    "M": ("M", 1, 0),
    "W-SUN": ("D", 7, -10),
    "D": ("D", 1, 0),
    **dict.fromkeys(("h", "H"), ("h", 1, 0)),
    **dict.fromkeys(("min", "T"), ("m", 1, 0)),
    **dict.fromkeys(("s", "S"), ("s", 1, 0)),
}


def _with_times(field: Any, array: Any) -> Any:
    """The column as timestamps if it holds periods of a known length, and otherwise as it is."""
    # Arrow knows the type only in a process that has used pandas, and otherwise keeps a note.
    stated = b"{}"
    if getattr(field.type, "extension_name", None) == _EXTENSION:
        stated = field.type.__arrow_ext_serialize__()
    elif (field.metadata or {}).get(b"ARROW:extension:name") == _EXTENSION.encode():
        stated = field.metadata.get(b"ARROW:extension:metadata", stated)
    frequency = str(json.loads(stated).get("freq")).lstrip(string.digits)
    if frequency not in _FREQUENCIES:
        return array
    unit, length, first = _FREQUENCIES[frequency]
    counts = getattr(array, "storage", array)
    starts = (counts.fill_null(0).to_numpy() * length + first).astype(f"datetime64[{unit}]")
    missing = np.array(counts.is_null())
    return pa.array(starts.astype("datetime64[s]"), mask=missing)


def _check_names(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise InputError(f"The table has two columns with one name: {names}. Rename one.")


def _unwrapped(array: Any) -> Any:
    """One array, without a dictionary or an extension that adds nothing to its values."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _unwrapped(array.dictionary_decode())
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name not in _OWN_VALUES:
        return _unwrapped(array.storage)
    return array


def _is_numeric(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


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
    array = _unwrapped(array)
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
    if _is_time(kind) or (_is_numeric(kind) and not plain):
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
    _check_names(names)
    children = zip(names, array.flatten(), strict=True)
    columns = {name: values_of(child, feature.field(name), plain) for name, child in children}
    return list(each(columns, len(array)))


def _slices(array: Any, flat: Any) -> list[Any]:
    return cut_into(flat, array.value_lengths().to_numpy())


def _lists(array: Any, item: Feature, plain: bool) -> list[Any]:
    flat = innermost = array.flatten()
    depth, innermost_item = 0, item
    while isinstance(innermost.type, _LISTS) and not innermost.null_count:
        innermost, depth, innermost_item = innermost.flatten(), depth + 1, innermost_item.item()
    are_numbers = _is_numeric(innermost.type) or _is_time(innermost.type)
    if plain or innermost.null_count or not are_numbers:
        return _slices(array, list(values_of(flat, item, plain=True)))
    if depth:
        lists = list(map(_stacked_parts, _slices(array, _lists(flat, item.item(), False))))
    else:
        lists = _slices(array, np.array(flat.to_numpy(zero_copy_only=False)))
    if names := innermost_item.class_names:
        return [ClassIds.of(v, names) if isinstance(v, np.ndarray) else v for v in lists]
    return lists


def _stacked_parts(parts: list[Any]) -> Any:
    shapes = {part.shape if isinstance(part, np.ndarray) and part.size else None for part in parts}
    if len(shapes) == 1 and None not in shapes:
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


def range_indexes(schema: Any, count_rows: Callable[[], int]) -> dict[str, range]:
    """A named index of evenly spaced integers. pandas writes only its ends, and no column."""
    indexes = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in indexes
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names)
    }
    # It does not hold for a file that has only a part of the frame.
    return {name: index for name, index in ranges.items() if len(index) == count_rows()}


def rows_per_batch(rows: int, size: int) -> int:
    """How many to convert at once, of so many rows that take so many bytes."""
    return min(_BATCH_ROWS, max(1, _BATCH_BYTES * rows // max(1, size)))


def to_table(batch: Any, rows: Feature, indexes: dict[str, range], first: int) -> Table:
    """`first` is the number of the batch's first row in its file."""
    arrays = list(map(_with_times, batch.schema, batch.columns))
    columns = _columns(batch.schema.names, arrays, rows)
    for name, index in indexes.items():
        columns[name] = index[first] + index.step * np.arange(batch.num_rows, dtype=np.int64)
    return Table(columns, batch.num_rows)


def _columns(names: Sequence[str], arrays: Sequence[Any], parent: Feature) -> dict[str, Any]:
    _check_names(names)
    return {
        name: _column(array, parent.field(name)) for name, array in zip(names, arrays, strict=True)
    }


def _column(array: Any, feature: Feature) -> Any:
    array = _unwrapped(array)
    kind = array.type
    if feature.decodes:
        return values_of(array, feature)
    if _is_numeric(kind):
        names = feature.class_names
        return ArrowColumn(array, fields.Label(names) if names else fields.Array(dtype_of(kind)))
    if kind in (pa.string(), pa.large_string()):
        array.validate(full=True)  # that it is UTF-8
        return ArrowColumn(array.cast(pa.large_string()), fields.Text())
    if kind in (pa.binary(), pa.large_binary()):
        return ArrowColumn(array.cast(pa.large_binary()), fields.Bytes())
    if pa.types.is_struct(kind) and kind.num_fields and not array.null_count:
        return _columns([field.name for field in kind], array.flatten(), feature)
    if isinstance(kind, _PLAIN_LISTS):
        if _is_numeric(kind.value_type) and not array.flatten().null_count:
            names = feature.item().class_names
            return ArrowColumn(array, fields.Array(dtype_of(kind.value_type), (None,), names=names))
        if (stacked := _stacked(array, feature)) is not None:
            return stacked
    return values_of(array, feature)


def _stacked(array: Any, feature: Feature) -> Any:
    """Nested lists of numbers as one array, or None unless all have one shape."""
    shape = [len(array)]
    while isinstance(array.type, _PLAIN_LISTS) and len(array) and not array.null_count:
        lengths = to_numpy(array.value_lengths())
        if not lengths[0] or (lengths != lengths[0]).any():
            return None
        array, feature = array.flatten(), feature.item()
        shape.append(int(lengths[0]))
    if not _is_numeric(array.type) or array.null_count or feature.class_names:
        return None
    return to_numpy(array).reshape(shape).copy()  # a transform may write to it
