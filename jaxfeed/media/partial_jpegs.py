"""Decodes only the top of a JPEG, which the decoder does not offer by itself."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.checks import optional

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN, _RESTART_INTERVAL, _PADDING = 0xDA, 0xDD, 0xFF
_WITHOUT_A_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xDA), _PADDING})
_MOST_SEGMENTS = 256
_ROWS_OF_CONTEXT = 4  # colours are interpolated from the rows below
_LEAST_ROWS_SAVED = 8


class Header(NamedTuple):
    end: int
    # Where the two bytes of the height are, if the file is one plain pass from top to bottom.
    height_at: int | None


def read_header(data: bytes) -> Header:
    """An unusual header counts as the whole file."""
    at, frame_at, has_restarts = 2, None, False
    for _ in range(_MOST_SEGMENTS):
        if at + 10 > len(data) or data[at] != 0xFF or data[at + 1] in _WITHOUT_A_LENGTH:
            break
        marker = data[at + 1]
        if marker == _START_OF_SCAN:
            if frame_at is None or has_restarts:
                return Header(at, None)
            has_every_channel = data[at + 4] == data[frame_at + 9]
            return Header(at, frame_at + 5 if has_every_channel else None)
        if marker in _SEQUENTIAL_FRAMES:
            frame_at = at
        if marker == _RESTART_INTERVAL and data[at + 4 : at + 6] != b"\0\0":
            has_restarts = True
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    return Header(len(data), None)


def decode_first_rows(
    data: bytes, header: Header, shape: tuple[int, int, int], rows: int
) -> NDArray[np.uint8] | None:
    """The first rows of an image of this shape. None if the whole file has to be decoded.

    The decoder is told that the image ends there. It then complains of the bytes that are left,
    but only after the last row. At any earlier flaw it stops with another message.
    """
    at, height = header.height_at, rows + _ROWS_OF_CONTEXT
    if at is None or height + _LEAST_ROWS_SAVED > shape[0]:
        return None
    shorter = bytearray(data)
    shorter[at : at + 2] = height.to_bytes(2)
    pixels = np.empty((height, *shape[1:]), np.uint8)
    colours = "GRAY" if shape[2] == 1 else "RGB"
    try:
        optional("simplejpeg", "image").decode_jpeg(shorter, colours, buffer=pixels)
    except ValueError as error:
        if not str(error).endswith("extraneous bytes before marker 0xd9"):
            return None
    return pixels[:rows]
