"""Image transforms. All give upright, antialiased pixels, by default RGB uint8.

First in a chain they work from the stored file, and decode a JPEG no larger than they need. The
frames of a stack or a video share one geometry, and each of a list of `Images` gets its own. Masks
and boxes are those of the upright image, and move with it.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media.geometry import Box, Geometry, Size, moved_boxes, moved_mask
from jaxfeed.media.resizing import INTERPOLATIONS, Pictures, is_list_of_images
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns
from jaxfeed.schema.widening import LOSES_VALUES
from jaxfeed.support import checks
from jaxfeed.support.padding import Paddings, padded_only

__all__ = ["center_crop", "random_resized_crop", "resize"]


_Row = dict[str, Any]
_Interpolation = Literal["bilinear", "bicubic"] | None
_Channels = Literal["rgb", "keep"] | None
_WIDEST = 4 / 3


def resize(
    size: int | tuple[int, int],
    field: str = "image",
    *,
    masks: Sequence[str] = (),
    boxes: Sequence[str] = (),
    interpolation: _Interpolation = None,
    channels: _Channels = None,
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that scales the whole image.

    Args:
        size: A side, or `(height, width)`.
        field: The field that holds the image, or a stack of frames.
        masks: Fields of the image's size that get the same geometry. They take the nearest
            pixel, and keep their values and their dtype.
        boxes: Fields of `(N, 4)`, as `x0, y0, x1, y1` in pixels. They are moved, clipped and
            flipped, and come as float32. A box that is cut away stays, with no area.
        interpolation: `"bilinear"` and `"bicubic"` give exactly what torchvision gives for a
            Pillow image. The default is faster.
        channels: `"rgb"` gives RGB uint8, without alpha. `"keep"` keeps any number of channels,
            and their dtype. That is the default for a stored `Array` with other than 1 or 3.

    Example:
        >>> row = {"image": np.zeros((8, 8, 1), "uint8"), "boxes": [[0, 4, 8, 8]]}
        >>> row = jf.image.resize((2, 3), boxes=["boxes"])(row)
        >>> row["image"].shape, row["boxes"].tolist()
        ((2, 3, 3), [[0.0, 1.0, 3.0, 2.0]])
    """
    return _Resize(_size(size), field, **_options(field, masks, boxes, interpolation, channels))


def center_crop(
    size: int | tuple[int, int],
    resize: int | None = None,
    field: str = "image",
    *,
    masks: Sequence[str] = (),
    boxes: Sequence[str] = (),
    interpolation: _Interpolation = None,
    channels: _Channels = None,
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that takes the middle of the image. Zeros fill what lacks.

    Args:
        size: A side, or `(height, width)`.
        resize: If given, the image is first scaled so that its shorter side is this long.
        field: The field that holds the image, or a stack of frames.
        masks: As for `resize`.
        boxes: As for `resize`.
        interpolation: With `"bilinear"` or `"bicubic"`, the result is exactly that of
            torchvision's `Resize(resize)` and `CenterCrop(size)` on a Pillow image.
        channels: As for `resize`.

    Example:
        >>> crop = jf.image.center_crop(224, resize=256, interpolation="bicubic")
        >>> crop({"image": np.zeros((375, 500, 3), "uint8")})["image"].shape
        (224, 224, 3)
    """
    shorter = None if resize is None else checks.integer("resize", resize, 1, 2**15)
    options = _options(field, masks, boxes, interpolation, channels)
    return _CenterCrop(_size(size), field, shorter, **options)


def random_resized_crop(
    size: int | tuple[int, int],
    scale: tuple[float, float] = (0.08, 1.0),
    flip: bool = True,
    field: str = "image",
    *,
    masks: Sequence[str] = (),
    boxes: Sequence[str] = (),
    interpolation: _Interpolation = None,
    channels: _Channels = None,
) -> Callable[[_Row, np.random.Generator], _Row]:
    """A function for `Dataset.random_map` that scales a random box, with sides from 3:4 to 4:3.

    Args:
        size: A side of the result, or its `(height, width)`.
        scale: The least and the most of the image's area that the box covers.
        flip: If True, half of the results are mirrored.
        field: The field that holds the image. All frames of a stack get the same box.
        masks: As for `resize`.
        boxes: As for `resize`.
        interpolation: As for `resize`. It does not change which box is drawn.
        channels: As for `resize`.

    Example:
        >>> row = {"image": np.zeros((40, 60, 3), "uint8"), "ids": np.full((40, 60), 300)}
        >>> row = jf.image.random_resized_crop(2, masks=["ids"])(row, np.random.default_rng(0))
        >>> row["ids"].tolist()
        [[300, 300], [300, 300]]
    """
    try:
        least, most = map(float, scale)
    except (TypeError, ValueError):
        least = most = math.nan
    if not 0 < least <= most <= 1:
        raise InputError(f"scale must be (least, most) with 0 < least <= most <= 1, not {scale!r}.")
    options = _options(field, masks, boxes, interpolation, channels)
    flip = checks.flag("flip", flip)
    return _RandomResizedCrop(_size(size), field, (least, most), flip, **options)


def _size(size: Any) -> Size:
    height, width = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return checks.integer("size", height, 1, 2**15), checks.integer("size", width, 1, 2**15)


def _options(
    field: str, masks: object, boxes: object, interpolation: object, channels: object
) -> dict[str, Any]:
    masks, boxes = checks.names("masks", masks), checks.names("boxes", boxes)
    named = [field, *masks, *boxes]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InputError(f"Field {twice[0]!r} is named twice among field, masks and boxes.")
    if interpolation is not None:
        checks.choice("interpolation", interpolation, INTERPOLATIONS)
    if channels is not None:
        checks.choice("channels", channels, ("rgb", "keep"))
    return {"masks": masks, "boxes": boxes, "interpolation": interpolation, "channels": channels}


def _may_have_channels_first(shape: tuple[int | None, ...]) -> bool:
    """As `(3, 224, 224)` has. Such an array is refused, unless the user passes `channels`."""
    first, height, width = (size or math.inf for size in shape[-3:])
    return first <= 4 and min(height, width) > 16


@dataclass(frozen=True)
class ImageTransform:
    """What the three transforms share. A preview asks it which fields are masks and boxes."""

    size: Size
    field: str
    _: dataclasses.KW_ONLY
    masks: tuple[str, ...] = ()
    boxes: tuple[str, ...] = ()
    interpolation: str | None = None
    channels: str | None = None

    @property
    def _takes_encoded(self) -> tuple[str, ...]:
        return (self.field,)

    def _bound_to(self, known: Paddings, columns: Columns) -> tuple[ImageTransform, Paddings]:
        """Refuses grey masks that decoding has scaled. Those with a palette show their colours."""
        for name in self.masks:
            path = field_paths.find(name, columns)
            column = field_paths.column_at(columns, path) if path else None
            if column and LOSES_VALUES in column.notes and (column.decoded or ())[-1:] == (1,):
                raise InputError(
                    f"Mask {name!r} has files of 16 or 32 bits, but is stored as {column.type}, "
                    "which scales them to 8 and so loses their ids. Convert it as "
                    "jaxfeed.fields.Image(raw=True), or a stack of masks as an Array."
                )
        return self, padded_only(known)

    def for_stored_arrays(self, shapes: set[tuple[int | None, ...]]) -> ImageTransform:
        """The transform for a field that is stored as arrays of these shapes."""
        channels = {shape[-1] for shape in shapes if not _may_have_channels_first(shape)}
        keeps = self.channels is None and channels - {1, 3, None}
        return dataclasses.replace(self, channels="keep") if keeps else self

    def _apply(self, row: _Row, plan: Callable[[Size], Geometry]) -> _Row:
        path = field_paths.path_of(self.field, row)
        value = field_paths.get(row, path)
        if is_list_of_images(value):
            return self._apply_to_each(row, plan)
        frames = Pictures(value, self.channels == "keep")
        pixels, geometry = frames.cut(plan(frames.size), self.interpolation)
        row = field_paths.with_value(row, path, pixels)
        for name in self.masks + self.boxes:
            path = field_paths.path_of(name, row)
            value = field_paths.get(row, path)
            if value is None:
                continue
            if name in self.masks:
                value = moved_mask(name, value, frames.size, frames.is_stack, geometry)
            else:
                value = moved_boxes(name, value, geometry)
            row = field_paths.with_value(row, path, value)
        return row

    def _apply_to_each(self, row: _Row, plan: Callable[[Size], Geometry]) -> _Row:
        """For a list of images. Masks and boxes are then lists too, with an entry for each."""
        paths = {n: field_paths.path_of(n, row) for n in (self.field, *self.masks, *self.boxes)}
        lists = {name: field_paths.get(row, path) for name, path in paths.items()}
        count = len(lists[self.field])
        for name, values in lists.items():
            if values is not None and len(values) != count:
                raise ValueError(f"{name!r} needs an entry for each of the {count} images")
        results = [
            self._apply({n: None if each is None else each[at] for n, each in lists.items()}, plan)
            for at in range(count)
        ]
        for name in (name for name, values in lists.items() if values is not None):
            values = [result[name] for result in results]
            if name not in self.boxes:
                none = np.zeros((0, *self.size, 3 if name == self.field else 1), np.uint8)
                values = np.stack(values) if values else none
            row = field_paths.with_value(row, paths[name], values)
        return row


@dataclass(frozen=True)
class _Resize(ImageTransform):
    def __call__(self, row: _Row) -> _Row:
        return self._apply(row, lambda size: Geometry(Box(0, 0, *size), self.size, self.size))


@dataclass(frozen=True)
class _CenterCrop(ImageTransform):
    shorter: int | None

    def __call__(self, row: _Row) -> _Row:
        return self._apply(row, self._scale_whole if self.interpolation else self._scale_middle)

    def _scale_middle(self, size: Size) -> Geometry:
        (height, width), (rows, columns) = size, self.size
        ratio = min(height, width) / self.shorter if self.shorter else 1
        shown = min(rows, round(height / ratio)), min(columns, round(width / ratio))
        top, left = (max(0, side - n * ratio) // 2 for side, n in zip(size, shown, strict=True))
        corner = -((rows - shown[0]) // 2), -((columns - shown[1]) // 2)
        box = Box(top, left, shown[0] * ratio, shown[1] * ratio)
        return Geometry(box, shown, self.size, corner)

    def _scale_whole(self, size: Size) -> Geometry:
        """As torchvision: the longer side is rounded down, and an offset to the even pixel."""
        shorter = self.shorter or min(size)
        height, width = (int(shorter * side / min(size)) for side in size)
        top, left = (
            round(spare / 2) if spare >= 0 else -(-spare // 2)
            for spare in (height - self.size[0], width - self.size[1])
        )
        return Geometry(Box(0, 0, *size), (height, width), self.size, (top, left))


@dataclass(frozen=True)
class _RandomResizedCrop(ImageTransform):
    scale: tuple[float, float]
    flip: bool

    def __call__(self, row: _Row, rng: np.random.Generator) -> _Row:
        return self._apply(row, lambda size: self._draw(size, rng))

    def _draw(self, size: Size, rng: np.random.Generator) -> Geometry:
        height, width = size
        down, across, side, *tries = rng.random(23).tolist()
        for share, slant in zip(tries[::2], tries[1::2], strict=True):
            area = height * width * (self.scale[0] + share * (self.scale[1] - self.scale[0]))
            aspect = _WIDEST ** (2 * slant - 1)
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                break
        else:  # a very long image: the largest box of an allowed shape
            rows, columns = min(height, round(width * _WIDEST)), min(width, round(height * _WIDEST))
        top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
        box = Box(top, left, rows, columns)
        return Geometry(box, self.size, self.size, mirror=self.flip and side < 0.5)
