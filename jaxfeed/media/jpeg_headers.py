"""Finds the parts of a JPEG's header that the decoder does not report."""

from __future__ import annotations

from typing import NamedTuple

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_START_OF_SCAN, _RESTART_INTERVAL, _PADDING = 0xDA, 0xDD, 0xFF
_WITHOUT_A_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xDA), _PADDING})
_MOST_SEGMENTS = 256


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
