"""The features that a hub card declares for files that do not say them themselves."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.base import Context, Input, Piece
from jaxfeed.conversion.layouts import tables
from jaxfeed.conversion.layouts.base import Folder
from jaxfeed.storage.columns import Column, Columns
from jaxfeed.storage.labels import ClassId

_WITHOUT_TYPES = ("csv", "tsv")
_WITHOUT_LABELS = (*_WITHOUT_TYPES, "json", "jsonl", "parquet")


def declared_in(dataset_info: Any, subset: str) -> Columns:
    """The subset's top-level texts and class labels. Numbers need no declaration to stay equal."""
    columns: Columns = {}
    for info in _dicts(dataset_info):
        for feature in _dicts(info.get("features")):
            kind = _type(feature.get("dtype"))
            if kind and info.get("config_name", "default") == subset:
                columns[str(feature.get("name"))] = Column(kind)
    return columns


def _dicts(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _type(dtype: Any) -> fields.Field | None:
    if dtype in ("string", "large_string"):
        return fields.Text()
    label = dtype.get("class_label") if isinstance(dtype, dict) else None
    names = label.get("names") if isinstance(label, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        return fields.Label(names)
    return None


def with_types(source: Input, columns: Columns, folder: Folder) -> Input:
    """The input with those of these columns that its first row has. `schema` still overrules."""
    if not columns or source.format not in _WITHOUT_LABELS:
        return source
    row = tables.first_row(folder, source.files[0])
    types = {
        name: column
        for name, column in columns.items()
        if name in row
        and not isinstance(row[name], ClassId)  # the file says so itself
        and (source.format in _WITHOUT_TYPES or isinstance(column.type, fields.Label))
    }

    def pieces(context: Context) -> Sequence[Piece]:
        return source.pieces(context._replace(declared=types | context.declared))

    return dataclasses.replace(source, pieces=pieces, types=types, has_types_of_card=bool(types))
