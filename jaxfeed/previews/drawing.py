"""Turns images, masks, boxes and samples into small RGB pictures."""

from __future__ import annotations

import colorsys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media.geometry import Box, Geometry, Size, move_boxes, move_mask
from jaxfeed.media.images import Pixels
from jaxfeed.media.resizing import Picture

SIDE, FRAME_SIDE = 192, 128
_WAVEFORM_SIZE = 96, 320
_MOST_CHANNELS, _MOST_BOXES = 8, 1000
_INK, _PAPER, _PADDING = (30, 90, 160), (240, 240, 240), (205, 205, 205)


def fitting(size: Size, side: int) -> Geometry:
    """Scales an image so that its longer side is `side`."""
    height, width = (max(1, round(each * side / max(size))) for each in size)
    return Geometry(Box(0, 0, *size), (height, width), (height, width))


def picture(values: NDArray[Any], geometry: Geometry) -> Pixels:
    """`(H, W, C)` of any dtype. Enlarged pixels stay sharp, since they are what the model sees."""
    if geometry.size[0] > len(values):
        values = move_mask(values, 0, geometry)
        geometry = fitting(geometry.size, max(geometry.size))
    return Picture(values).cut(geometry)[0]


def value_range(values: NDArray[Any]) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def stretched(values: NDArray[Any], least: float, most: float) -> Pixels:
    """Numbers as levels from black to white."""
    levels = (values.astype(np.float64) - least) * (255 / (most - least or 1))
    return np.nan_to_num(levels).clip(0, 255).round().astype(np.uint8)


def colour_of(number: int) -> tuple[int, ...]:
    """Hues a golden angle apart, so that neighbouring numbers differ most."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.9, 1))


def with_mask(pixels: Pixels, ids: NDArray[Any], geometry: Geometry) -> Pixels:
    """Each id but 0 in a colour of its own, over a darkened image."""
    ids = move_mask(ids, 0, geometry)
    distinct, places = np.unique(ids, return_inverse=True)
    colours = np.array([colour_of(int(n)) if n else (0, 0, 0) for n in distinct.tolist()])
    mixed: Pixels = ((pixels + colours[places.reshape(ids.shape)]) // 2).astype(np.uint8)
    return mixed


def with_boxes(pixels: Pixels, boxes: NDArray[Any], geometry: Geometry) -> Pixels:
    pixels = pixels.copy()
    moved = move_boxes(boxes.reshape(-1, 4)[:_MOST_BOXES], geometry)
    for number, (x0, y0, x1, y1) in enumerate(moved.tolist(), 1):
        if x1 > x0 and y1 > y0:
            inside = pixels[int(y0) : round(y1), int(x0) : round(x1)]
            inside[:2] = inside[-2:] = inside[:, :2] = inside[:, -2:] = colour_of(number)
    return pixels


def waveform(samples: NDArray[Any], is_padding: NDArray[np.bool_]) -> Pixels:
    """A band for each channel, scaled to the loudest sample. Padding has a darker ground."""
    height, width = _WAVEFORM_SIZE
    samples = samples[:, :_MOST_CHANNELS]
    starts = np.linspace(0, len(samples), width, endpoint=False).astype(int)
    low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
    loudest = max(*map(abs, value_range(np.stack([low, high]))), 1e-9)
    low, high = low.T[:, None] / loudest, high.T[:, None] / loudest
    rows = height // samples.shape[1]
    level = np.linspace(1, -1, rows)[None, :, None]
    is_inked = (level >= low - 1 / (rows - 1)) & (level <= high + 1 / (rows - 1))
    ground = np.where(is_padding[starts, None], _PADDING, _PAPER)
    return np.where(is_inked.reshape(-1, width, 1), _INK, ground).astype(np.uint8)
