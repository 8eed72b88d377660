"""Where a crop takes its pixels from, and the same move for masks and boxes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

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
