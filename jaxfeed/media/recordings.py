"""Stretches of audio, from samples, from a file's bytes, or from a file that is read in part."""

from __future__ import annotations

import contextlib
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jaxfeed.media import flac_excerpts, sounds
from jaxfeed.media.sounds import Samples

_LEAST_READ = 4 << 10


class Recording(NamedTuple):
    """Audio of a known length, of which one stretch can be had."""

    frames: int
    rate: int | None
    # Gives the samples from a frame on, and at most so many.
    read: Callable[[int, int], Samples]


@dataclass
class Notes:
    """What one crop has learned of a file, which saves the next one some reads."""

    head: bytes = b""
    flac: flac_excerpts.FlacStream | None = None


class OpenFile(NamedTuple):
    """`file` must raise the error of a failed read again when it is closed."""

    file: BinaryIO
    notes: Notes


def decoded(samples: Samples, rate: int | None) -> Recording:
    return Recording(len(samples), rate, lambda start, frames: samples[start : start + frames])


@contextlib.contextmanager
def opened(data: bytes | OpenFile) -> Iterator[Recording]:
    """It seeks where that is exact, and decodes any other file whole, once. It closes the file."""
    with contextlib.ExitStack() as stack:
        file: bytes | _Buffered
        if isinstance(data, bytes):
            file = data
        else:
            file, notes = _Buffered(stack.enter_context(data.file), data.notes.head), data.notes
            if not notes.head:
                head = file.read_at(0, _LEAST_READ)
                notes.flac, notes.head = flac_excerpts.FlacStream.of(file.read_at, file.size), head
            if stream := notes.flac:
                yield Recording(stream.frames, stream.rate, partial(_flac_stretch, file, stream))
                return
        sound = stack.enter_context(sounds.open_sound(file))
        if sounds.is_exact(sound):
            yield Recording(sound.frames, sound.samplerate, partial(_stretch, file, sound))
            return
        if isinstance(file, _Buffered):
            file.ahead = file.size
        yield decoded(sounds.read(sound, sound.frames), sound.samplerate)


def _stretch(file: bytes | _Buffered, sound: Any, start: int, frames: int) -> Samples:
    frames = min(frames, sound.frames - start)
    if frames <= 0:
        return np.empty((0, sound.channels), np.float32)
    if start:
        sound.seek(start)
    if isinstance(file, _Buffered):
        file.ahead = math.ceil(file.size * frames / sound.frames)
    # soundfile would seek once more after the read, which in FLAC is another search.
    sound.seekable = lambda: False
    return sounds.read(sound, frames)


def _flac_stretch(
    file: _Buffered, stream: flac_excerpts.FlacStream, start: int, frames: int
) -> Samples:
    frames = min(frames, stream.frames - start)
    if excerpt := stream.excerpt(file.read_at, start, frames):
        small_file, skip = excerpt
        with sounds.open_sound(small_file) as sound:
            return _stretch(small_file, sound, 0, skip + frames)[skip:]
    with sounds.open_sound(file) as sound:
        return _stretch(file, sound, start, frames)


class _Buffered:
    """An open file for libsndfile, whose buffer can be filled for a whole stretch in one read."""

    def __init__(self, file: BinaryIO, head: bytes) -> None:
        self._file, self.size = file, file.seek(0, io.SEEK_END)
        self._position, self._start, self._held = 0, 0, head
        # The least that the next read of the file takes.
        self.ahead = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def read_at(self, start: int, size: int) -> bytes:
        size, skip = max(0, min(size, self.size - start)), start - self._start
        if size and not 0 <= skip <= len(self._held) - size:
            self._file.seek(start)
            self._held = self._file.read(max(size, self.ahead, _LEAST_READ))
            self._start, self.ahead, skip = start, 0, 0
        return self._held[skip : skip + size]

    def readinto(self, buffer: Any) -> int:
        try:
            piece = self.read_at(self._position, len(buffer))
        except Exception:  # it cannot pass through libsndfile, and closing the file repeats it
            return 0
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
