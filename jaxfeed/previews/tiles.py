"""The pictures of one row: images with their masks and boxes, frames, and waveforms."""

from __future__ import annotations

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media.geometry import Box, Geometry, axis_of_rows, move_boxes, move_mask
from jaxfeed.media.images import ImageList, Pixels
from jaxfeed.media.resizing import Picture
from jaxfeed.previews import roles
from jaxfeed.previews.cards import Strip, Tile
from jaxfeed.previews.roles import Stated
from jaxfeed.support import checks

_SIDE, _FRAME_SIDE = 192, 128
_WAVEFORM_SIZE = 96, 320
_MOST_FRAMES, _MOST_STRIPS, _MOST_CHANNELS, _MOST_BOXES = 8, 12, 8, 1000
_MOST_IDS = 256  # with more, a mask is drawn as a picture of its own, as a depth map is
_INK, _PAPER, _PADDING = (30, 90, 160), (240, 240, 240), (205, 205, 205)


@dataclass
class _ImageField:
    name: str
    frames: NDArray[Any]  # (T, H, W, C)
    is_stack: bool
    masks: dict[str, NDArray[Any]] = field(default_factory=dict)  # each (T, H, W)
    boxes: list[Any] = field(default_factory=list)  # each has an array for each frame


def strips_of(row: Mapping[str, Any], stated: Stated) -> tuple[list[Strip], set[str]]:
    """The tiles of a flat row, and the fields that need no line of text besides."""
    lists = [name for name, value in row.items() if isinstance(value, ImageList) and value]
    listed = {f"{name}[{at}]": image for name in lists for at, image in enumerate(row[name])}
    row = {name: value for name, value in row.items() if name not in lists} | listed
    row = {name: roles.decoded(value, stated.may_be_mask(name)) for name, value in row.items()}
    sounds = [name for name in row if _is_audio(name, row)][:_MOST_STRIPS]
    images: list[_ImageField] = []
    for name in sorted(row, key=stated.may_be_mask):  # an image comes before its masks
        if name in sounds or stated.are_boxes(name, row[name]):
            continue
        if stated.may_be_mask(name) and _add_mask(name, row[name], images, stated):
            continue
        value = row[name][..., None] if roles.is_stack_of_planes(name, row, stated) else row[name]
        found = roles.as_frames(value, is_image=name in stated.raw or name in stated.masks)
        if found and len(images) < _MOST_STRIPS:
            images.append(_ImageField(name, *found))
    for name in row:
        _add_boxes(name, row, images, stated)
    singles, strips = [], [Strip([_waveform(name, row)]) for name in sounds]
    for image in images:
        if image.is_stack:
            strips += _strips(image, row)
        else:
            singles += [Tile(tiles[0].pixels, caption) for tiles, caption in _strips(image, row)]
    drawn = {name for each in images for name in (each.name, *each.masks)}
    drawn |= {*lists, *sounds, *(f"{name}_rate" for name in sounds)}
    return [Strip(singles), *strips] if singles else strips, drawn


def form_of(value: NDArray[Any]) -> str:
    return f"{value.dtype} {value.shape}"


def _is_audio(name: str, row: Mapping[str, Any]) -> bool:
    value = row[name]
    is_samples = roles.is_numbers(value) and value.ndim in (1, 2) and value.size > 0
    return is_samples and f"{name}_rate" in row and value.shape[1:] < (64,)


def _waveform(name: str, row: Mapping[str, Any]) -> Tile:
    """A band for each channel, scaled to the loudest sample. Padding has a darker ground."""
    height, width = _WAVEFORM_SIZE
    samples = row[name].reshape(len(row[name]), -1)[:, :_MOST_CHANNELS].astype("f4", copy=False)
    starts = np.linspace(0, len(samples), width, endpoint=False).astype(int)
    low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    loudest = max(*map(abs, _value_range(np.stack([low, high]))), 1e-9)
    low, high = low.T[:, None] / loudest, high.T[:, None] / loudest
    rows = height // samples.shape[1]
    level = np.linspace(1, -1, rows)[None, :, None]
    is_inked = (level >= low - 1 / (rows - 1)) & (level <= high + 1 / (rows - 1))
    ground = np.where(roles.padding_of(name, row)[starts, None], _PADDING, _PAPER)
    caption, rate = f"{name}: {form_of(row[name])}", row[f"{name}_rate"]
    if isinstance(rate, int | np.integer) and rate > 0:
        caption += f", {len(samples) / rate:.2f} s at {rate} Hz"
    return Tile(np.where(is_inked.reshape(-1, width, 1), _INK, ground).astype(np.uint8), caption)


def _owners(name: str, stated_image: str | None, images: list[_ImageField]) -> list[_ImageField]:
    """The images to which a field may belong: the stated one, then those of the same dict."""
    parent = name.rpartition("/")[0]
    return sorted(
        images, key=lambda each: (each.name != stated_image, each.name.rpartition("/")[0] != parent)
    )


def _add_mask(name: str, mask: Any, images: list[_ImageField], stated: Stated) -> bool:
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


def _add_boxes(
    name: str, row: Mapping[str, Any], images: list[_ImageField], stated: Stated
) -> None:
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


def _strips(image: _ImageField, row: Mapping[str, Any]) -> list[Strip]:
    """A strip of frames with their boxes, and one of the same frames under each mask."""
    frames, caption = image.frames, f"{image.name}: {form_of(row[image.name])}"
    times = _times(image, row)
    shown = frames[list(times)]
    if frames.dtype != np.uint8 or frames.max() == 1:
        least, most = _value_range(frames)
        levels = (shown.astype(np.float64) - least) * (255 / (most - least or 1))
        shown = np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)
        caption += f", {least:.4g} to {most:.4g}"
    own, masked = Strip([], caption), {}
    for name in image.masks:
        ids = checks.listing(np.unique(row[name]).tolist(), 8)
        masked[name] = Strip([], f"{name}: {form_of(row[name])}, ids {ids}")
    for frame, (time, label) in zip(shown, times.items(), strict=True):
        pixels, geometry = _fitted(frame, _FRAME_SIDE if image.is_stack else _SIDE)
        for name, mask in image.masks.items():
            masked[name].tiles.append(Tile(_with_mask(pixels, mask[time], geometry), label))
        for boxes in image.boxes:
            pixels = _with_boxes(pixels, boxes[time], geometry)
        own.tiles.append(Tile(pixels, label))
    return [own, *masked.values()]


def _times(image: _ImageField, row: Mapping[str, Any]) -> dict[int, str]:
    """Frames that are spread evenly over time, each with its caption."""
    count = len(image.frames)
    is_padding = np.zeros(count, bool)
    if image.is_stack and len(row[image.name]) == count:
        is_padding = roles.padding_of(image.name, row)
    if f"{image.name}_segment_ids" in row:  # a pack's padding is not worth a look
        count = int(np.flatnonzero(~is_padding).max(initial=0)) + 1
    times = np.linspace(0, count - 1, min(count, _MOST_FRAMES)).round().astype(int).tolist()
    return {time: f"[{time}] padding" if is_padding[time] else f"[{time}]" for time in times}


def _fitted(frame: Pixels, side: int) -> tuple[Pixels, Geometry]:
    """A frame as RGB whose longer side is `side`, and how it was scaled."""
    height, width = frame.shape[:2]
    scale = side / max(height, width)
    size = max(1, round(height * scale)), max(1, round(width * scale))
    geometry = rest = Geometry(Box(0, 0, height, width), size, size)
    if size[0] > height:  # enlarged pixels stay sharp, since they are what the model sees
        frame, rest = move_mask(frame, 0, geometry), Geometry(Box(0, 0, *size), size, size)
    return Picture(frame).cut(rest)[0], geometry


def _value_range(values: NDArray[Any]) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def colour_of(number: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbouring numbers differ most."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.9, 1))


def _with_mask(pixels: Pixels, ids: NDArray[Any], geometry: Geometry) -> Pixels:
    """Each id but 0 in a colour of its own, over a darkened image."""
    ids = move_mask(ids, 0, geometry)
    distinct, places = np.unique(ids, return_inverse=True)
    colours = np.array([colour_of(int(n)) if n else (0, 0, 0) for n in distinct.tolist()])
    return np.asarray((pixels + colours[places.reshape(ids.shape)]) // 2, np.uint8)


def _with_boxes(pixels: Pixels, boxes: NDArray[Any], geometry: Geometry) -> Pixels:
    pixels = pixels.copy()
    moved = move_boxes(boxes.reshape(-1, 4)[:_MOST_BOXES], geometry)
    for number, (x0, y0, x1, y1) in enumerate(moved.tolist(), 1):
        if x1 > x0 and y1 > y0:
            inside = pixels[int(y0) : round(y1), int(x0) : round(x1)]
            inside[:2] = inside[-2:] = inside[:, :2] = inside[:, -2:] = colour_of(number)
    return pixels
