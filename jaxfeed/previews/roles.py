"""Which fields of a row are images, which are their masks and boxes, and which is padding.

After a map there is no schema, so most of this goes by shapes and names. It only decides how a
value is drawn.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.core.nodes import Node, nodes_in
from jaxfeed.datasets.core.tracing import sources_in
from jaxfeed.datasets.views.map import Map
from jaxfeed.image import ImageTransform
from jaxfeed.media import images, raw_images
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.geometry import axis_of_rows
from jaxfeed.media.videos import IndexedVideo, VideoFile
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import leaves

# Smaller arrays that are not uint8 are tables of numbers more often than pictures.
_LEAST_SIDE = 16
_MASK_NAME = re.compile(r"mask|seg|label|annotation|trimap", re.IGNORECASE)


class Stated:
    """What a dataset's own sources and transforms say of its fields."""

    def __init__(self, node: Node) -> None:
        columns = (
            leaf for source in sources_in(node) for leaf in leaves(source.spec.columns or {})
        )
        self.raw = {field_paths.name_of(path) for path, column in columns if column.raw_dtype}
        calls: list[object] = [each.function.call for each in nodes_in(node, Map)]
        transforms = [call for call in calls if isinstance(call, ImageTransform)]
        # For each field of masks or boxes, the field of its image.
        self.masks = {name: each.field for each in transforms for name in each.masks}
        self.boxes = {name: each.field for each in transforms for name in each.boxes}

    def may_be_mask(self, name: str) -> bool:
        own_name = name.rpartition("/")[2]
        return name in self.masks or name in self.raw or bool(_MASK_NAME.search(own_name))

    def are_boxes(self, name: str, value: Any) -> bool:
        if not is_numbers(value) or value.shape[-1:] != (4,):
            return False
        # Boxes that lie within 0 and 1 are fractions, in an order that nothing here tells.
        return name in self.boxes or ("box" in name.lower() and bool((value > 1).any()))


def is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (
        value.dtype.kind in "biuf" or "float" in value.dtype.name
    )


def decoded(value: Any, is_raw: bool) -> Any:
    """An image file as an array, and a list of equally large images as a stack."""
    if isinstance(value, bytes) and images.has_signature(value):
        with contextlib.suppress(DecodeError):
            return raw_images.decode(value) if is_raw else images.decode(value)
    if isinstance(value, VideoFile):
        video = IndexedVideo.in_memory(value)
        return video.decode(np.linspace(0, len(video) - 1, min(len(video), 8)).round().astype(int))
    if is_numbers(value) and value.ndim == 5:  # several clips
        return value.reshape(-1, *value.shape[2:])
    if isinstance(value, list) and value and isinstance(value[0], bytes | np.ndarray):
        frames = [decoded(each, is_raw) for each in value]
        if all(is_numbers(frame) and frame.shape == frames[0].shape for frame in frames):
            return np.stack(frames)
    return value


def is_stack_of_planes(name: str, row: Mapping[str, Any], stated: Stated) -> bool:
    """Whether a field is `(T, H, W)`. Its shape alone could be that of one image with channels."""
    value = row[name]
    if not is_numbers(value) or value.ndim != 3:
        return False
    if _valid_flags(name, row) is not None:
        return True
    if found := as_frames(row.get(stated.masks.get(name, "")), is_image=True):
        frames, is_stack = found
        return axis_of_rows(value.shape, (frames.shape[1], frames.shape[2]), is_stack) == 1
    stacks = (each for each in row.values() if is_numbers(each) and each.ndim == 4)
    return any(each.shape[:3] == value.shape for each in stacks)


def as_frames(value: Any, is_image: bool = False) -> tuple[NDArray[Any], bool] | None:
    """An array as `(T, H, W, C)`, and whether it had an axis of time. None if it is no picture."""
    if not is_numbers(value) or not value.size or value.ndim not in (2, 3, 4):
        return None
    if value.ndim == 2 or (value.ndim == 3 and min(value.shape[0], value.shape[2]) > 4):
        value = value[..., None]
    if value.shape[-1] > 4:  # channels first
        value = np.moveaxis(value, -3, -1)
    least = 1 if is_image or value.dtype == np.uint8 else _LEAST_SIDE
    if value.shape[-1] > 4 or min(value.shape[-3:-1]) < least:
        return None
    return (value, True) if value.ndim == 4 else (value[None], False)


def padding_of(name: str, row: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Which entries of a field `pad`, `pack` or `windows` has added."""
    value, valid, length = row[name], _valid_flags(name, row), row.get(f"{name}_length")
    count = len(value)
    if valid is not None:
        return ~valid
    if np.shape(row.get(f"{name}_segment_ids", ())) == (count,):
        return np.asarray(row[f"{name}_segment_ids"] == 0)
    if is_numbers(value) and isinstance(length, int | np.integer) and 0 <= length < count:
        # A row does not say which side was padded, but padding is all one value.
        on_right = np.arange(count) >= length
        for is_padding in (on_right, on_right[::-1]):
            if (value[is_padding] == value[is_padding].flat[0]).all():
                return is_padding
    return np.zeros(count, bool)


def _valid_flags(name: str, row: Mapping[str, Any]) -> NDArray[np.bool_] | None:
    """Those that `windows` gave the field, or a dict that holds it."""
    shape = (len(row[name]),)
    while name:
        valid = row.get(f"{name}_valid")
        if isinstance(valid, np.ndarray) and valid.dtype == bool and valid.shape == shape:
            return valid
        name = name.rpartition("/")[0]
    return None
