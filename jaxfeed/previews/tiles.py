"""The pictures of one row: images with their masks and boxes, frames, and waveforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media.annotations import axis_of_rows
from jaxfeed.previews import drawing, roles
from jaxfeed.previews.cards import Strip, Tile
from jaxfeed.previews.roles import Stated
from jaxfeed.support import checks

_MOST_FRAMES, _MOST_STRIPS = 8, 12
_MOST_IDS = 256  # with more, a mask is drawn as a picture of its own, as a depth map is


@dataclass
class _Image:
    name: str
    frames: NDArray[Any]  # (T, H, W, C)
    is_stack: bool
    masks: dict[str, NDArray[Any]] = field(default_factory=dict)  # each (T, H, W)
    boxes: list[Any] = field(default_factory=list)  # each has an array for each frame


def strips_of(row: Mapping[str, Any], stated: Stated) -> tuple[list[Strip], set[str]]:
    """The tiles of a flat row, and the fields that need no line of text besides."""
    row = {name: roles.decoded(value, stated.may_be_mask(name)) for name, value in row.items()}
    sounds = [name for name in row if _is_audio(name, row)][:_MOST_STRIPS]
    images: list[_Image] = []
    for name in sorted(row, key=stated.may_be_mask):  # an image comes before its masks
        if name in sounds or stated.are_boxes(name, row[name]):
            continue
        if stated.may_be_mask(name) and _add_mask(name, row[name], images, stated):
            continue
        value = row[name][..., None] if roles.is_stack_of_planes(name, row, stated) else row[name]
        found = roles.as_frames(value, is_image=name in stated.raw or name in stated.masks)
        if found and len(images) < _MOST_STRIPS:
            images.append(_Image(name, *found))
    for name in row:
        _add_boxes(name, row, images, stated)
    singles = [tile for each in images if not each.is_stack for tile in _single(each, row)]
    strips = [Strip(singles), *(Strip([_waveform(name, row)]) for name in sounds)]
    strips += [strip for each in images if each.is_stack for strip in _stack(each, row)]
    drawn = {name for each in images for name in (each.name, *each.masks)}
    drawn |= {*sounds, *(f"{name}_rate" for name in sounds)}
    return [strip for strip in strips if strip.tiles], drawn


def form_of(value: NDArray[Any]) -> str:
    return f"{value.dtype} {value.shape}"


def _is_audio(name: str, row: Mapping[str, Any]) -> bool:
    value = row[name]
    is_samples = roles.is_numbers(value) and value.ndim in (1, 2) and value.size > 0
    return is_samples and f"{name}_rate" in row and value.shape[1:] < (64,)


def _waveform(name: str, row: Mapping[str, Any]) -> Tile:
    samples, rate = row[name].reshape(len(row[name]), -1), row[f"{name}_rate"]
    caption = f"{name}: {form_of(row[name])}"
    if isinstance(rate, int | np.integer) and rate > 0:
        caption += f", {len(samples) / rate:.2f} s at {rate} Hz"
    is_padding = roles.padding_of(name, row)
    return Tile(drawing.waveform(samples.astype(np.float32, copy=False), is_padding), caption)


def _owners(name: str, stated_image: str | None, images: list[_Image]) -> list[_Image]:
    """The images to which a field may belong: the stated one, then those of the same dict."""
    parent = name.rpartition("/")[0]
    return sorted(
        images, key=lambda each: (each.name != stated_image, each.name.rpartition("/")[0] != parent)
    )


def _add_mask(name: str, mask: Any, images: list[_Image], stated: Stated) -> bool:
    if not roles.is_numbers(mask) or mask.dtype.kind not in "biu" or not mask.size:
        return False
    for image in _owners(name, stated.masks.get(name), images):
        count, height, width = image.frames.shape[:3]
        axis = axis_of_rows(mask.shape, (height, width), image.is_stack)
        if axis is None or mask.shape[axis + 2 :] not in ((), (1,)):
            continue
        ids = mask.reshape(-1, height, width)
        if axis == 1 and not image.is_stack:  # a plane for each object
            ids = np.where(ids.any(axis=0), (ids != 0).argmax(axis=0) + 1, 0)[None]
        if len(ids) in (1, count) and len(np.unique(ids[0])) <= _MOST_IDS:
            image.masks[name] = np.broadcast_to(ids, (count, height, width))
            return True
    return False


def _add_boxes(name: str, row: Mapping[str, Any], images: list[_Image], stated: Stated) -> None:
    value = row[name]
    is_ragged = isinstance(value, list) and name in stated.boxes
    if not images or not (is_ragged or stated.are_boxes(name, value)):
        return
    image = _owners(name, stated.boxes.get(name), images)[0]
    if image.is_stack and (is_ragged or value.ndim == 3):
        if len(value) == len(image.frames) and all(stated.are_boxes(name, v) for v in value):
            image.boxes.append(value)
    elif not is_ragged:
        image.boxes.append([value] * len(image.frames))


def _frame(image: _Image, time: int, side: int, levels: Any) -> tuple[Any, dict[str, Any]]:
    """One frame with its boxes, and the same under each of its masks."""
    frame = image.frames[time]
    geometry = drawing.fitting((frame.shape[0], frame.shape[1]), side)
    pixels = drawing.picture(drawing.stretched(frame, *levels) if levels else frame, geometry)
    masked = {name: drawing.with_mask(pixels, m[time], geometry) for name, m in image.masks.items()}
    for boxes in image.boxes:
        pixels = drawing.with_boxes(pixels, boxes[time], geometry)
    return pixels, masked


def _levels(image: _Image) -> tuple[float, float] | None:
    """The values that black and white stand for, unless they are 0 and 255."""
    if image.frames.dtype == np.uint8 and image.frames.max() != 1:
        return None
    return drawing.value_range(image.frames)


def _caption(name: str, value: NDArray[Any], levels: tuple[float, float] | None) -> str:
    caption = f"{name}: {form_of(value)}"
    return f"{caption}, {levels[0]:.4g} to {levels[1]:.4g}" if levels else caption


def _mask_caption(name: str, row: Mapping[str, Any]) -> str:
    return f"{name}: {form_of(row[name])}, ids {checks.listing(np.unique(row[name]).tolist(), 8)}"


def _single(image: _Image, row: Mapping[str, Any]) -> list[Tile]:
    levels = _levels(image)
    pixels, masked = _frame(image, 0, drawing.SIDE, levels)
    tiles = [Tile(pixels, _caption(image.name, row[image.name], levels))]
    return tiles + [Tile(each, _mask_caption(name, row)) for name, each in masked.items()]


def _stack(image: _Image, row: Mapping[str, Any]) -> list[Strip]:
    """A strip of frames that are spread evenly over time, and one for each mask."""
    count, levels = len(image.frames), _levels(image)
    is_padding = np.zeros(count, bool)
    if len(row[image.name]) == count:
        is_padding = roles.padding_of(image.name, row)
    strips: dict[str, list[Tile]] = {name: [] for name in (image.name, *image.masks)}
    for time in np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int).tolist():
        pixels, masked = _frame(image, time, drawing.FRAME_SIDE, levels)
        caption = f"[{time}] padding" if is_padding[time] else f"[{time}]"
        for name, each in {image.name: pixels, **masked}.items():
            strips[name].append(Tile(each, caption))
    captions = {name: _mask_caption(name, row) for name in image.masks}
    captions[image.name] = _caption(image.name, row[image.name], levels)
    return [Strip(tiles, captions[name]) for name, tiles in strips.items()]
