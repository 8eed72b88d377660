"""Antialiased crops and resizes, from a file or an array. OpenCV releases the GIL."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxfeed.media import images
from jaxfeed.media.geometry import Box, Geometry, Size
from jaxfeed.media.images import Jpeg, Pixels
from jaxfeed.media.videos import IndexedVideo, VideoFile
from jaxfeed.support.checks import optional

INTERPOLATIONS = ("bilinear", "bicubic")


@functools.cache
def _opencv() -> Any:
    cv2 = optional("cv2", "image")
    cv2.setNumThreads(0)  # the feed's own threads each take an image
    return cv2


class Picture:
    """An image whose size is known. A JPEG is decoded only once the crop is known too."""

    def __init__(self, value: Any, keeps_channels: bool = False) -> None:
        self._keeps_channels = keeps_channels
        self._jpeg = Jpeg.open(value) if isinstance(value, bytes) else None
        if self._jpeg:
            self.size = self._jpeg.size
            return
        self._pixels = images.decode(value) if isinstance(value, bytes) else np.asarray(value)
        shape, dtype = self._pixels.shape, self._pixels.dtype
        fits = dtype.kind in "iufV" if keeps_channels else dtype == np.uint8 and shape[2:] <= (4,)
        if not fits or len(shape) not in (2, 3) or not all(shape):
            raise ValueError(
                "an image must be a file's bytes, uint8 (H, W, C) or a stack of those, not "
                f"{dtype} {shape}. Put channels last. For other numbers or channels pass "
                'channels="keep", and name a field of ids in masks='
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
        pixels = pixels[rows, columns]
        corner = rows.start * shrink - above, columns.start * shrink - left
        shown = Box(*corner, pixels.shape[0] * shrink, pixels.shape[1] * shrink)
        if self._keeps_channels:
            return _by_channels(pixels, 4, lambda some: _resize(some, size), geometry), shown
        return _finished(_resize(_without_alpha(pixels), size), geometry), shown

    def cut_with_pillow(self, geometry: Geometry, interpolation: str) -> Pixels:
        """RGB pixels as torchvision makes them: decoded at full scale, cropped, then resized."""
        images.check_size(*geometry.scaled)
        pillow = optional("PIL.Image", "image")
        rows, columns = _whole_pixels(geometry.box, self.size, self.size)
        pixels = self._top(rows.stop)[rows, columns]

        def scale(some: Any) -> Any:
            some = some if some.dtype == np.uint8 else some.astype(np.float32)
            image = pillow.fromarray(some[..., 0] if some.shape[2] == 1 else some)
            scaled = image.resize(geometry.scaled[::-1], pillow.Resampling[interpolation.upper()])
            return np.asarray(scaled)[geometry.visible].copy()

        if self._keeps_channels:
            kept: Pixels = _by_channels(pixels, 1, scale, geometry)
            return kept
        return _finished(scale(_without_alpha(pixels)), geometry)

    def _top(self, rows: int) -> Pixels:
        return self._jpeg.decode_top(rows) if self._jpeg else np.atleast_3d(self._pixels)


class Pictures:
    """One image, or a stack of equally large ones: `(T, H, W, C)`, or a list of files or arrays."""

    def __init__(self, value: Any, keeps_channels: bool = False) -> None:
        value = IndexedVideo.in_memory(value).decode() if isinstance(value, VideoFile) else value
        self._outer: tuple[int, ...] = ()  # the axes of clips and their frames
        if getattr(value, "ndim", 0) == 5:
            self._outer, value = value.shape[:2], value.reshape(-1, *value.shape[2:])
        if isinstance(value, list | tuple):
            self.is_stack = all(isinstance(v, bytes) or np.ndim(v) > 1 for v in value)
        else:
            self.is_stack = getattr(value, "ndim", 0) == 4
        self._pictures = [
            Picture(each, keeps_channels) for each in (value if self.is_stack else [value])
        ]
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
        if not self.is_stack:
            return cuts[0], geometry
        return np.stack(cuts).reshape(*self._outer or (-1,), *cuts[0].shape), geometry


def is_list_of_images(value: Any) -> bool:
    """Whether it is a list of `Images`, or another list that cannot be the frames of one stack."""
    if not isinstance(value, list | tuple) or isinstance(value, images.ImageList):
        return isinstance(value, images.ImageList)
    are_arrays = all(isinstance(each, np.ndarray) and each.ndim > 1 for each in value)
    return are_arrays and len({each.shape[:2] for each in value}) != 1


def _by_channels(pixels: Any, most: int, scale: Callable[[Any], Any], geometry: Geometry) -> Any:
    """Scales so many channels at a time, as the library can, and keeps the dtype."""
    dtype = pixels.dtype
    if dtype not in (np.uint8, np.uint16, np.int16, np.float32):
        pixels = pixels.astype(np.float64)
    parts = [scale(pixels[..., at : at + most]) for at in range(0, pixels.shape[2], most)]
    scaled = geometry.padded(np.dstack(parts))
    if dtype.kind in "iu" and scaled.dtype != dtype:
        scaled = scaled.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.ascontiguousarray(scaled[:, ::-1] if geometry.mirror else scaled, dtype)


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
