"""The size of each image of a field, from the schema or the files' headers."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.errors import InputError
from jaxfeed.media import images
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column
from jaxfeed.support.hashing import Ints


def image_sizes(node: Node, name: str) -> Ints:
    """`(height, width)` for each row."""
    sizes = np.zeros((node.spec.length, 2), np.int64)
    node = keep(node, (name,))
    if columns := node.spec.columns:
        column = field_paths.column_at(columns, field_paths.path_of(name, columns))
        if isinstance(column.type, fields.Text | fields.Label | fields.Audio | dict):
            kind = "a dict" if isinstance(column.type, dict) else column.type
            raise InputError(f"Field {name!r} is {kind}, which has no image size.")
        if node.spec.has_exact_columns and (size := _stated_size(column)):
            sizes[:] = size
            return sizes
    node, done = node.with_files([name]), 0
    for request in scanning.scan(node):
        for number, row in enumerate(read_rows(node, request)):
            try:
                sizes[done + number] = _size(field_paths.value_of(name, row))
            except InputError:  # a decoder is not installed
                raise
            except ValueError as error:
                what = f"image_sizes({name!r})"
                raise tracing.failure(node, request, number, what, error) from error
        done += len(request.keys)
    return sizes


def _stated_size(column: Column) -> tuple[int, int] | None:
    shape = column.shape or ()
    if column.nullable or len(shape) not in (2, 3, 4):
        return None
    height, width = shape[1:3] if len(shape) == 4 else shape[:2]
    return None if height is None or width is None else (height, width)


def _size(value: Any) -> tuple[int, ...]:
    """Of an image, or of the first of some frames."""
    if isinstance(value, list):
        value = value[0] if value else None
    if value is None:
        return 0, 0
    if isinstance(value, bytes):
        return images.probe(value)[:2]
    shape: tuple[int, ...] = np.shape(value)
    if len(shape) not in (2, 3, 4):
        raise ValueError(f"a {type(value).__name__} of the shape {shape} is not an image")
    return shape[1:3] if len(shape) == 4 else shape[:2]
