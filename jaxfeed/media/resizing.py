"""Antialiased crops and resizes, from a file or an array. OpenCV releases the GIL."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.media import images
from jaxfeed.media.images import Jpeg, Pixels
from jaxfeed.support.checks import optional

Size = tuple[int, int]  # height, width


class Box(NamedTuple):
    top: float
    left: float
    height: float
    width: float


@functools.cache
def _opencv() -> Any:
    cv2 = optional("cv2", "image")
    cv2.setNumThreads(0)  # the feed's own threads each take an image
    return cv2


class Picture:
    """An image whose size is known. A JPEG is decoded only once the crop is known too."""

    def __init__(self, value: Any) -> None:
        self._jpeg = Jpeg.open(value) if isinstance(value, bytes) else None
        if self._jpeg:
            self.size = self._jpeg.size
            return
        self._pixels = images.decode(value) if isinstance(value, bytes) else np.asarray(value)
        shape, dtype = self._pixels.shape, self._pixels.dtype
        if dtype != np.uint8 or len(shape) not in (2, 3) or not all(shape) or shape[2:] > (4,):
            raise ValueError(
                f"an image must be a file's bytes or uint8 (H, W, C), not {dtype} {shape}"
            )
        self.size = shape[0], shape[1]

    def cut(self, box: Box, size: Size, mirror: bool = False) -> Pixels:
        """The box, as RGB of this size. Transparency is dropped."""
        if self._jpeg:
            ratio = min(box.height / size[0], box.width / size[1])
            pixels = self._jpeg.decode(
                max(shrink for shrink in (1, 2, 4, 8) if shrink == 1 or shrink <= ratio)
            )
        else:
            pixels = np.atleast_3d(self._pixels)
        down, across = pixels.shape[0] / self.size[0], pixels.shape[1] / self.size[1]
        top = min(round(box.top * down), pixels.shape[0] - 1)
        left = min(round(box.left * across), pixels.shape[1] - 1)
        bottom = max(top + 1, round((box.top + box.height) * down))
        right = max(left + 1, round((box.left + box.width) * across))
        pixels = _resize(pixels[top:bottom, left:right, : 3 if pixels.shape[2] > 2 else 1], size)
        cv2 = _opencv()
        pixels = cv2.flip(pixels, 1) if mirror else pixels
        return (
            pixels
            if pixels.shape[2:] == (3,)
            else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
        )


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
