"""Checks the masks and boxes of a row against its image, and moves them with it."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed.media import raw_images
from jaxfeed.media.geometry import Geometry, Size, move_boxes, move_mask
from jaxfeed.media.resizing import Pictures


def moved_mask(name: str, value: Any, frames: Pictures, geometry: Geometry) -> Any:
    """An array, a file, or a list of either. Files give their raw values."""
    if isinstance(value, list | tuple) and all(isinstance(v, bytes | np.ndarray) for v in value):
        masks = [raw_images.decode(v) if isinstance(v, bytes) else v for v in value]
        value = masks or np.zeros((0, *frames.size), np.uint8)
    try:
        mask = raw_images.decode(value) if isinstance(value, bytes) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"mask {name!r} is not an image or an array: {error}") from None
    if mask.dtype.kind in "OUS":
        raise ValueError(f"mask {name!r} must be numbers, not {type(value).__name__}")
    axis = axis_of_rows(mask.shape, frames.size, frames.is_stack)
    if axis is None:
        raise ValueError(_other_size(name, mask.shape, frames))
    return move_mask(mask, axis, geometry)


def axis_of_rows(shape: tuple[int, ...], size: Size, is_stack: bool) -> int | None:
    """0 for `(H, W)` and `(H, W, C)`, 1 for a stack of those, and None if neither has this size."""
    for axis in (1, 0) if is_stack else (0, 1):
        if shape[axis : axis + 2] == size and len(shape) <= axis + 3:
            return axis
    return None


def _other_size(name: str, shape: tuple[int, ...], frames: Pictures) -> str:
    problem = f"mask {name!r} has the shape {shape}, but its image has the size {frames.size}"
    if axis_of_rows(shape, frames.size[::-1], frames.is_stack) is None:
        return f"{problem}. Store both at one size"
    return (
        f"{problem}. An image is turned upright as its EXIF orientation says, so a mask that was "
        "drawn on the stored pixels must be turned too, or be given the same EXIF orientation"
    )


def moved_boxes(name: str, value: Any, geometry: Geometry) -> Any:
    """An array whose last axis is `x0, y0, x1, y1`, or a list of those, one for each frame."""
    try:
        boxes = np.asarray(value)
    except ValueError:  # each frame has its own number of boxes
        if all(np.ndim(each) == 2 or np.size(each) == 0 for each in value):
            return [moved_boxes(name, each, geometry) for each in value]
        raise ValueError(f"each box in {name!r} must be four numbers") from None
    if boxes.shape[-1:] == (0,):  # an empty list has no axis of four
        boxes = np.zeros((0, 4) if not len(boxes) else (*boxes.shape, 4))
    if boxes.dtype.kind not in "iuf" or boxes.shape[-1:] != (4,):
        raise ValueError(
            f"boxes {name!r} must be numbers of the shape (N, 4), not {boxes.dtype} {boxes.shape}"
        )
    is_reversed = (boxes[..., 2:] < boxes[..., :2]).any(axis=-1)
    if is_reversed.any():
        raise ValueError(
            f"the box {boxes[is_reversed][0].tolist()} in {name!r} ends before it starts. Boxes "
            "are x0, y0, x1, y1 in pixels; convert x, y, width, height to that first"
        )
    return move_boxes(boxes, geometry)
