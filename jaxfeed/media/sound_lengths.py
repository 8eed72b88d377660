"""Finds sound files that hold less or more than their header says.

libsndfile decodes what it finds in such a file and raises nothing.
"""

from __future__ import annotations

import re
from typing import Any

# Writers to a pipe cannot know the size, and put the largest that they dare in its place.
_PLACEHOLDER_SIZE = 0x7F000000
_CHUNK_NAME = re.compile(rb"[A-Za-z0-9_][ -~]{3}")
_LOGGED_SIZE = re.compile(
    r"^ *(?:SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M
)
_SPHERE_FRAMES = re.compile(rb"\nsample_count -i (\d{1,18})\n")
_MP3_FRAME = 1152
_MP3_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG-1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def length_fault(data: bytes, sound: Any, frames: int) -> str:
    """What is wrong with the length of an open `SoundFile` that gives `frames` frames, or ""."""
    if data.startswith(b"RIFF"):
        return _of_wav(data)
    if data.startswith(b"OggS"):
        return "" if _has_whole_pages(data) else "it is cut short in the middle of a page"
    if sound.format == "MP3":
        # Without this tag, the header's length is only an estimate.
        is_exact = re.search(b"Xing|Info", data[_after_id3(data) :][:64]) is not None
        if is_exact and frames + 2 * _MP3_FRAME < sound.frames:
            return _cut_short(frames, sound.frames, "frames")
        if not is_exact and frames + 2 * _MP3_FRAME < (
            held := _frames_in_mp3(data, sound.samplerate)
        ):
            return (
                f"it is an MP3 of a variable rate without a header that says its length, so only "
                f"{frames:,} of its {held:,} frames decode. `ffmpeg -i in.mp3 -c copy out.mp3` "
                "adds one"
            )
        return ""
    if sound.format == "NIST" and (stated := _SPHERE_FRAMES.search(data, 0, 1024)):
        return _cut_short(frames, int(stated[1]), "frames") if frames < int(stated[1]) else ""
    if logged := _LOGGED_SIZE.search(sound.extra_info):
        return _of_sizes(int(logged[1]), int(logged[2]))
    return ""


def _cut_short(found: int, stated: int, unit: str) -> str:
    return f"it is cut short: it has {found:,} of the {stated:,} {unit} that its header states"


def _of_sizes(stated: int, found: int) -> str:
    if _PLACEHOLDER_SIZE <= stated < 2**32 or stated >= 2**62:
        return ""
    # A last byte that only makes the size even is often left off.
    return _cut_short(found, stated, "bytes") if found + 1 < stated else ""


def _of_wav(data: bytes) -> str:
    at = 12
    while at + 8 <= len(data):
        name, size = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        at += 8
        if name == b"data":
            # Some writers state the size of the whole file here.
            if size in (len(data), len(data) - 8):
                return ""
            return _of_sizes(size, len(data) - at) or _of_rest(data, at + size)
        at += size + size % 2
    return ""


def _of_rest(data: bytes, end: int) -> str:
    """After a WAV file's samples may come other chunks, tags and padding, but no more samples."""
    rest = data[end:].lstrip(b"\0")
    is_chunk = _CHUNK_NAME.match(rest) and int.from_bytes(rest[4:8], "little") <= len(rest)
    if len(rest) <= 256 or is_chunk or rest.startswith((b"ID3", b"APETAGEX")):
        return ""
    return (
        f"its header leaves out the last {len(data) - end:,} bytes, as when a recording is "
        "broken off"
    )


def _has_whole_pages(data: bytes) -> bool:
    at = 0
    while data.startswith(b"OggS", at):
        if at + 27 > len(data):
            return False
        segments = data[at + 26]
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    return at <= len(data)


def _frames_in_mp3(data: bytes, rate: int) -> int:
    """The samples that its chain of Layer III frames holds."""
    at, total, is_mpeg_1 = _after_id3(data), 0, rate >= 32_000
    samples = _MP3_FRAME if is_mpeg_1 else _MP3_FRAME // 2
    while len(header := data[at : at + 4]) == 4 and header[0] == 0xFF and header[1] & 0xE6 == 0xE2:
        if not (kilobits := _MP3_KILOBITS[is_mpeg_1][header[2] >> 4]):
            break
        at += 125 * samples * kilobits // rate + (header[2] >> 1 & 1)
        total += samples
    return total


def _after_id3(data: bytes) -> int:
    if not data.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
