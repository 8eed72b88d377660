"""Where a crop takes its pixels from, and the same move for masks and boxes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media import raw_images

Size = tuple[int, int]  # height, width


class Box(NamedTuple):
    top: float
    left: float
    height: float
    width: float


class Geometry(NamedTuple):
    """`box` is scaled to `scaled`. The result is a window on that, perhaps mirrored."""

    box: Box
    scaled: Size
    size: Size
    # The window's top and left. They are negative where it is larger, and zeros fill the rest.
    corner: tuple[int, int] = (0, 0)
    mirror: bool = False

    @property
    def visible(self) -> tuple[slice, slice]:
        """The rows and the columns of the scaled box that lie in the window."""
        rows, columns = (
            slice(max(start, 0), min(start + size, scaled))
            for start, size, scaled in zip(self.corner, self.size, self.scaled, strict=True)
        )
        return rows, columns

    def padded(self, visible: NDArray[Any], axis: int = 0) -> NDArray[Any]:
        """The visible part, whose rows are on `axis`, at the size of the window."""
        if visible.shape[axis : axis + 2] == self.size:
            return visible
        widths = [(0, 0)] * visible.ndim
        for at, start, size in zip((axis, axis + 1), self.corner, self.size, strict=True):
            before = max(-start, 0)
            widths[at] = before, size - before - visible.shape[at]
        return np.pad(visible, widths)


def moved_mask(name: str, value: Any, size: Size, is_stack: bool, geometry: Geometry) -> Any:
    """Checks an array, a file or a list of either against its image. Files give raw values."""
    if isinstance(value, list | tuple) and all(isinstance(v, bytes | np.ndarray) for v in value):
        masks = [raw_images.decode(v) if isinstance(v, bytes) else v for v in value]
        value = masks or np.zeros((0, *size), np.uint8)
    try:
        mask = raw_images.decode(value) if isinstance(value, bytes) else np.asarray(value)
    except ValueError as error:
        raise ValueError(f"mask {name!r} is not an image or an array: {error}") from None
    if mask.dtype.kind in "OUS":
        raise ValueError(f"mask {name!r} must be numbers, not {type(value).__name__}")
    axis = axis_of_rows(mask.shape, size, is_stack)
    if axis is None:
        raise ValueError(
            f"mask {name!r} has the shape {mask.shape}, but its image has the size {size}. "
            "Store both at one size. An image is turned upright as its EXIF orientation says, so "
            "a mask that was drawn on the stored pixels must be turned too"
        )
    return move_mask(mask, axis, geometry)


def axis_of_rows(shape: tuple[int, ...], size: Size, is_stack: bool) -> int | None:
    """0 for `(H, W)` and `(H, W, C)`, 1 for a stack of those, and None if neither has this size."""
    for axis in (1, 0) if is_stack else (0, 1):
        if shape[axis : axis + 2] == size and len(shape) <= axis + 3:
            return axis
    return None


def move_mask(mask: NDArray[Any], axis: int, geometry: Geometry) -> NDArray[Any]:
    """Nearest neighbours of a mask whose rows are on `axis`, and whose columns on the next."""
    box, (rows, columns) = geometry.box, geometry.visible
    down = _nearest(box.top, box.height, geometry.scaled[0])[rows]
    across = _nearest(box.left, box.width, geometry.scaled[1])[columns]
    moved = mask.take(down, axis, mode="clip").take(across, axis + 1, mode="clip")
    moved = geometry.padded(moved, axis)
    return np.flip(moved, axis + 1).copy() if geometry.mirror else moved


def _nearest(start: float, length: float, count: int) -> NDArray[np.intp]:
    """The pixel under the centre of each of `count` equal parts."""
    # Pillow adds the steps up one by one, and that decides where a centre lies on an edge.
    steps = np.full(count, length / count)
    steps[0] /= 2
    return np.cumsum(steps).astype(np.intp) + round(start)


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


def move_boxes(boxes: NDArray[Any], geometry: Geometry) -> NDArray[np.float32]:
    """Boxes of `x0, y0, x1, y1` on the last axis. One that is cut away is left with no area."""
    box, (rows, columns) = geometry.box, geometry.visible
    x = (boxes[..., 0::2].astype(np.float64) - box.left) * geometry.scaled[1] / box.width
    y = (boxes[..., 1::2].astype(np.float64) - box.top) * geometry.scaled[0] / box.height
    x = x.clip(columns.start, columns.stop) - geometry.corner[1]
    y = y.clip(rows.start, rows.stop) - geometry.corner[0]
    moved = np.empty(boxes.shape, np.float32)
    moved[..., 0::2] = geometry.size[1] - x[..., ::-1] if geometry.mirror else x
    moved[..., 1::2] = y
    return moved
