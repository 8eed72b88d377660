"""The size of each image of a field, from the schema or the files' headers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.errors import InputError
from jaxfeed.media import images
from jaxfeed.media.videos import IndexedVideo, VideoFile
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column
from jaxfeed.support.hashing import Ints


def image_sizes(node: Node, name: str) -> NDArray[Any]:
    """`(height, width)` for each row. For `Images`, an array of those for each row."""
    sizes: NDArray[Any] = np.zeros((node.spec.length, 2), np.int64)
    size_of: Callable[[Any], Any] = _size
    node = keep(node, (name,))
    if column := node.spec.column(name):
        if isinstance(column.type, fields.Text | fields.Label | fields.Audio | dict):
            kind = "a dict" if isinstance(column.type, dict) else column.type
            raise InputError(f"Field {name!r} is {kind}, which has no image size.")
        if isinstance(column.type, fields.Images):
            sizes, size_of = np.empty(node.spec.length, object), _sizes_of_each
        elif node.spec.has_exact_columns and (size := _stated_size(column)):
            sizes[:] = size
            return sizes
    node, done = node.with_files([name]), 0
    for request in scanning.scan(node):
        for number, row in enumerate(read_rows(node, request)):
            try:
                sizes[done + number] = size_of(field_paths.value_of(name, row))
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


def _sizes_of_each(values: list[Any] | None) -> Ints:
    return np.array(list(map(_size, values or ())), np.int64).reshape(-1, 2)


def _size(value: Any) -> tuple[int, ...]:
    """Of an image, or of the first of some frames."""
    if isinstance(value, list):
        value = value[0] if value else None
    if value is None:
        return 0, 0
    if isinstance(value, VideoFile):
        return IndexedVideo.in_memory(value).shape[1:3]
    if isinstance(value, bytes):
        return images.probe(value)[:2]
    shape: tuple[int, ...] = np.shape(value)
    if len(shape) not in (2, 3, 4):
        raise ValueError(f"a {type(value).__name__} of the shape {shape} is not an image")
    return shape[1:3] if len(shape) == 4 else shape[:2]
