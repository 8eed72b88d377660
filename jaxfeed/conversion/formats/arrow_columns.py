"""Arrow tables to columns that stay whole where their type allows, with no object per value."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from jaxfeed import fields
from jaxfeed.conversion.formats.arrow_values import check_names, is_numeric, unwrapped, values_of
from jaxfeed.conversion.formats.base import Table
from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.conversion.formats.periods import with_times
from jaxfeed.storage.arrow_column import ArrowColumn, dtype_of, to_numpy

_PLAIN_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_TEXT = (pa.string(), pa.large_string())
_BYTES = (pa.binary(), pa.large_binary())


class RangeIndex(NamedTuple):
    """A named index of evenly spaced integers. pandas writes only its ends, and no column."""

    name: str
    values: range

    @classmethod
    def of(cls, schema: Any) -> RangeIndex | None:
        for index in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get(
            "index_columns", ()
        ):
            if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
                return cls(str(index["name"]), range(index["start"], index["stop"], index["step"]))
        return None

    def checked(self, rows: int) -> RangeIndex | None:
        """None if the file has other rows than the frame had, as one part of a table does."""
        return self if len(self.values) == rows else None


def to_table(batch: Any, rows: Feature, index: RangeIndex | None = None, first: int = 0) -> Table:
    """`first` is the number of the batch's first row in its file."""
    arrays = list(map(with_times, batch.schema, batch.columns))
    columns = _columns(batch.schema.names, arrays, rows)
    if index:
        some = index.values[first : first + batch.num_rows]
        columns[index.name] = some.start + some.step * np.arange(len(some), dtype=np.int64)
    return Table(columns, batch.num_rows)


def _columns(names: Sequence[str], arrays: Sequence[Any], parent: Feature) -> dict[str, Any]:
    check_names(names)
    return {
        name: _column(array, parent.field(name)) for name, array in zip(names, arrays, strict=True)
    }


def _column(array: Any, feature: Feature) -> Any:
    array = unwrapped(array)
    kind = array.type
    if feature.decodes:
        return values_of(array, feature)
    if is_numeric(kind):
        names = feature.class_names
        return ArrowColumn(array, fields.Label(names) if names else fields.Array(dtype_of(kind)))
    if kind in _TEXT:
        array.validate(full=True)  # that it is UTF-8
        return ArrowColumn(array.cast(pa.large_string()), fields.Text())
    if kind in _BYTES:
        return ArrowColumn(array.cast(pa.large_binary()), fields.Bytes())
    if pa.types.is_struct(kind) and kind.num_fields and not array.null_count:
        return _columns([field.name for field in kind], array.flatten(), feature)
    if isinstance(kind, _PLAIN_LISTS):
        if is_numeric(kind.value_type) and not array.flatten().null_count:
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
    if not is_numeric(array.type) or array.null_count or feature.class_names:
        return None
    return to_numpy(array).reshape(shape).copy()  # a transform may write to it
