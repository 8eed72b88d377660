"""Antialiased crops and resizes, from a file or an array. OpenCV releases the GIL."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from jaxfeed.media import images
from jaxfeed.media.geometry import Box, Geometry, Size
from jaxfeed.media.images import Jpeg, Pixels
from jaxfeed.support.checks import optional

INTERPOLATIONS = ("bilinear", "bicubic")


@functools.cache
def _opencv() -> Any:
    cv2 = optional("cv2", "image")
    cv2.setNumThreads(0)  # the feed's own threads each take an image
    return cv2


class Picture:
    """An image whose size is known. A JPEG is decoded only once the crop is known too."""

    def __init__(self, value: Any) -> None:
        self._file = value if isinstance(value, bytes) else None
        self._jpeg = Jpeg.open(value) if isinstance(value, bytes) else None
        if self._jpeg:
            self.size = self._jpeg.size
            return
        self._pixels = images.decode(value) if isinstance(value, bytes) else np.asarray(value)
        shape, dtype = self._pixels.shape, self._pixels.dtype
        if dtype != np.uint8 or len(shape) not in (2, 3) or not all(shape) or shape[2:] > (4,):
            raise ValueError(
                "an image must be a file's bytes, uint8 (H, W, C) or a stack of those, not "
                f"{dtype} {shape}. Name a field of other values in masks="
            )
        self.size = shape[0], shape[1]

    def cut(self, geometry: Geometry, may_shrink: bool = True) -> tuple[Pixels, Box]:
        """RGB pixels, and the box that they really show: it has whole decoded pixels."""
        box, size, shrink = geometry.box, geometry.scaled, 1
        if self._jpeg and may_shrink:
            ratio = min(box.height / size[0], box.width / size[1])
            shrink = max(each for each in (1, 2, 4, 8) if each == 1 or each <= ratio)
        if self._jpeg and shrink > 1:
            pixels = self._jpeg.decode(shrink)
            rows, columns = _whole_pixels(box, self.size, pixels.shape[:2])
            if pixels.shape[:2] == self.size:  # a flawed file, which Pillow has decoded
                shrink = 1
        else:
            rows, columns = _whole_pixels(box, self.size, self.size)
            pixels = self._top(rows.stop)
        above, left = self._jpeg.overhang(shrink) if self._jpeg else (0, 0)
        pixels = _without_alpha(pixels[rows, columns])
        corner = rows.start * shrink - above, columns.start * shrink - left
        shown = Box(*corner, pixels.shape[0] * shrink, pixels.shape[1] * shrink)
        return _finished(_resize(pixels, size), geometry), shown

    def cut_with_pillow(self, geometry: Geometry, interpolation: str) -> Pixels:
        """RGB pixels as torchvision makes them: decoded at full scale, cropped, then resized."""
        images.check_size(*geometry.scaled)
        pillow = optional("PIL.Image", "image")
        rows, columns = _whole_pixels(geometry.box, self.size, self.size)
        pixels = _without_alpha(self._top(rows.stop)[rows, columns])
        image = pillow.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        scaled = image.resize(geometry.scaled[::-1], pillow.Resampling[interpolation.upper()])
        return _finished(np.asarray(scaled)[geometry.visible].copy(), geometry)

    def _top(self, rows: int) -> Pixels:
        return self._jpeg.decode_top(rows) if self._jpeg else np.atleast_3d(self._pixels)


class Pictures:
    """One image, or a stack of equally large ones: `(T, H, W, C)`, or a list of files or arrays."""

    def __init__(self, value: Any) -> None:
        if isinstance(value, list | tuple):
            self.is_stack = all(isinstance(v, bytes) or np.ndim(v) > 1 for v in value)
        else:
            self.is_stack = getattr(value, "ndim", 0) == 4
        self._pictures = [Picture(each) for each in (value if self.is_stack else [value])]
        sizes = sorted({picture.size for picture in self._pictures})
        if len(sizes) != 1:
            raise ValueError(f"a stack needs frames of one size, but has {sizes or 'none'}")
        self.size = sizes[0]

    def cut(self, geometry: Geometry, interpolation: str | None) -> tuple[Pixels, Geometry]:
        """RGB pixels, and the geometry that they really have."""
        if interpolation is not None:
            cuts = [each.cut_with_pillow(geometry, interpolation) for each in self._pictures]
        else:
            results = [each.cut(geometry) for each in self._pictures]
            if len({box for _, box in results}) > 1:  # some were decoded at another scale
                results = [each.cut(geometry, may_shrink=False) for each in self._pictures]
            cuts = [pixels for pixels, _ in results]
            geometry = geometry._replace(box=results[0][1])
        return np.stack(cuts) if self.is_stack else cuts[0], geometry


def _whole_pixels(box: Box, size: Size, decoded: tuple[int, ...]) -> tuple[slice, slice]:
    """The rows and columns of a box, in an image of `size` that was decoded at another."""
    down, across = decoded[0] / size[0], decoded[1] / size[1]
    top = min(round(box.top * down), decoded[0] - 1)
    left = min(round(box.left * across), decoded[1] - 1)
    bottom = max(top + 1, round((box.top + box.height) * down))
    right = max(left + 1, round((box.left + box.width) * across))
    return slice(top, bottom), slice(left, right)


def _without_alpha(pixels: Pixels) -> Pixels:
    return pixels[:, :, : 3 if pixels.shape[2] > 2 else 1]


def _finished(visible: Any, geometry: Geometry) -> Pixels:
    cv2 = _opencv()
    pixels = geometry.padded(visible)
    if geometry.mirror:
        pixels = cv2.flip(pixels, 1)
    if pixels.shape[2:] != (3,):
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return pixels


def _resize(pixels: Any, size: Size) -> Any:
    cv2 = _opencv()
    down, across = pixels.shape[0] / size[0], pixels.shape[1] / size[1]
    if max(down, across) > 2:
        smaller = min(size[1], pixels.shape[1]), min(size[0], pixels.shape[0])
        pixels = cv2.resize(pixels, smaller, interpolation=cv2.INTER_AREA)
    elif max(down, across) > 1.05:
        # A slight blur before linear interpolation filters as well as area averaging, far faster.
        (rows, sigma_y), (columns, sigma_x) = _blur(down), _blur(across)
        pixels = cv2.GaussianBlur(pixels, (columns, rows), sigma_x, sigmaY=sigma_y)
    return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_LINEAR)


def _blur(ratio: float) -> tuple[int, float]:
    """The taps and the sigma of a kernel whose variance suits shrinking by `ratio`."""
    if ratio <= 1.05:
        return 1, 1.0
    variance = min(0.5, (ratio**2 - 1) / 5)
    return 3, math.sqrt(-0.5 / math.log(variance / (2 - 2 * variance)))
