"""Image transforms. All give upright, antialiased RGB uint8.

First in a chain they work from the stored file, and decode a JPEG no larger than they need.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media.resizing import Box, Picture, Size
from jaxfeed.support import checks

__all__ = ["center_crop", "random_resized_crop", "resize"]

_Row = dict[str, Any]
_WIDEST = 4 / 3


def resize(size: int | tuple[int, int], field: str = "image") -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that scales the whole image.

    Args:
        size: A side, or `(height, width)`.
        field: The field that holds the image.

    Example:
        >>> jf.image.resize((2, 3))({"image": np.zeros((8, 8, 1), "uint8")})["image"].shape
        (2, 3, 3)
    """
    return _Resize(_size(size), field)


def center_crop(
    size: int | tuple[int, int], resize: int | None = None, field: str = "image"
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that takes the middle of the image. Black fills what lacks.

    Args:
        size: A side, or `(height, width)`.
        resize: If given, the image is first scaled so that its shorter side is this long.
        field: The field that holds the image.
    """
    shorter = None if resize is None else checks.integer("resize", resize, 1, 2**15)
    return _CenterCrop(_size(size), field, shorter)


def random_resized_crop(
    size: int | tuple[int, int],
    scale: tuple[float, float] = (0.08, 1.0),
    flip: bool = True,
    field: str = "image",
) -> Callable[[_Row, np.random.Generator], _Row]:
    """A function for `Dataset.random_map` that scales a random box, with sides from 3:4 to 4:3.

    Args:
        size: A side of the result, or its `(height, width)`.
        scale: The least and the most of the image's area that the box covers.
        flip: If True, half of the results are mirrored.
        field: The field that holds the image.
    """
    try:
        least, most = map(float, scale)
    except (TypeError, ValueError):
        least = most = math.nan
    if not 0 < least <= most <= 1:
        raise InputError(f"scale must be (least, most) with 0 < least <= most <= 1, not {scale!r}.")
    return _RandomResizedCrop(_size(size), field, (least, most), checks.flag("flip", flip))


def _size(size: Any) -> Size:
    height, width = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return checks.integer("size", height, 1, 2**15), checks.integer("size", width, 1, 2**15)


@dataclass(frozen=True)
class _Transform:
    size: Size
    field: str

    @property
    def _takes_encoded(self) -> tuple[str, ...]:
        return (self.field,)

    def _open(self, row: _Row) -> Picture:
        if self.field not in row:
            raise checks.no_field(self.field, row)
        return Picture(row[self.field])


@dataclass(frozen=True)
class _Resize(_Transform):
    def __call__(self, row: _Row) -> _Row:
        picture = self._open(row)
        return {**row, self.field: picture.cut(Box(0, 0, *picture.size), self.size)}


@dataclass(frozen=True)
class _CenterCrop(_Transform):
    shorter: int | None

    def __call__(self, row: _Row) -> _Row:
        picture = self._open(row)
        (height, width), (rows, columns) = picture.size, self.size
        ratio = min(height, width) / self.shorter if self.shorter else 1
        shown = min(rows, round(height / ratio)), min(columns, round(width / ratio))
        top, left = (
            max(0, side - n * ratio) // 2 for side, n in zip(picture.size, shown, strict=True)
        )
        pixels = picture.cut(Box(top, left, shown[0] * ratio, shown[1] * ratio), shown)
        if shown != self.size:
            spare = rows - shown[0], columns - shown[1], 0
            pixels = np.pad(pixels, [(n // 2, n - n // 2) for n in spare])
        return {**row, self.field: pixels}


@dataclass(frozen=True)
class _RandomResizedCrop(_Transform):
    scale: tuple[float, float]
    flip: bool

    def __call__(self, row: _Row, rng: np.random.Generator) -> _Row:
        picture = self._open(row)
        height, width = picture.size
        down, across, side, *tries = rng.random(23).tolist()
        for share, slant in zip(tries[::2], tries[1::2], strict=True):
            area = height * width * (self.scale[0] + share * (self.scale[1] - self.scale[0]))
            aspect = _WIDEST ** (2 * slant - 1)
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                break
        else:  # a very long image: the largest box of an allowed shape
            rows, columns = min(height, round(width * _WIDEST)), min(width, round(height * _WIDEST))
        box = Box(
            int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns
        )
        return {**row, self.field: picture.cut(box, self.size, self.flip and side < 0.5)}
