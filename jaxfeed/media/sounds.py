"""Audio files to float32 `(frames, channels)` arrays, and back. libsndfile releases the GIL."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media.errors import DecodeError
from jaxfeed.media.sound_lengths import length_fault
from jaxfeed.support.checks import optional

Samples = NDArray[np.float32]

MAX_SAMPLES = 2**30
SUFFIXES = frozenset("wav flac mp3 ogg oga opus aif aiff au caf w64 sph".split())
# In these, the header's length is exact and a seek lands on the same samples as a full decode.
_EXACT = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_UNKNOWN_LENGTH = 2**63 - 1  # of a FLAC file that was written to a pipe
_BLOCK_FRAMES = 1 << 16


class AudioFile(bytes):
    """Bytes that an input format knows to be audio."""


@contextlib.contextmanager
def open_sound(data: Any) -> Iterator[Any]:
    """A `SoundFile` of bytes, of a path, or of an open file with a `size`."""
    soundfile = optional("soundfile", "audio")
    try:
        with soundfile.SoundFile(_as_file(data) if isinstance(data, bytes) else data) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        if isinstance(data, str):
            raise DecodeError(f"{data} is not sound audio: {error.error_string}") from None
        size = len(data) if isinstance(data, bytes) else data.size
        raise DecodeError(
            f"these {size:,} bytes are not sound audio: {error.error_string}"
        ) from None


def _as_file(data: bytes) -> int | io.BytesIO:
    """A descriptor, which libsndfile closes even when opening fails.

    Reading a Python file object would take the GIL for every few kilobytes.
    """
    if not hasattr(os, "memfd_create"):
        return io.BytesIO(data)
    descriptor, written = os.memfd_create("jaxfeed"), 0
    with contextlib.suppress(OSError):
        written = os.pwrite(descriptor, data, 0)
    if written == len(data):
        return descriptor
    os.close(descriptor)
    return io.BytesIO(data)


def is_exact(sound: Any) -> bool:
    return bool(sound.subtype.startswith(_EXACT) and sound.frames != _UNKNOWN_LENGTH)


def check_size(frames: int, channels: int) -> None:
    if frames * channels > MAX_SAMPLES:
        raise DecodeError(f"the audio is over the limit of {MAX_SAMPLES:,} samples")


def read(sound: Any, frames: int) -> Samples:
    if frames == _UNKNOWN_LENGTH:
        return _read_to_end(sound)
    check_size(frames, sound.channels)
    samples: Samples = sound.read(frames, dtype="float32", always_2d=True)
    if len(samples) != frames and is_exact(sound):
        raise DecodeError(f"the audio is cut short: {len(samples):,} of {frames:,} frames decode")
    return samples


def _read_to_end(sound: Any) -> Samples:
    # soundfile seeks after each read of a file that can, and a seek to an unknown end fails.
    sound.seekable = lambda: False
    blocks: list[Samples] = []
    while not blocks or len(blocks[-1]):
        blocks.append(sound.read(_BLOCK_FRAMES, dtype="float32", always_2d=True))
        check_size((len(blocks) - 2) * _BLOCK_FRAMES, sound.channels)
    return np.concatenate(blocks)


def _frames(sound: Any) -> int:
    check_size(sound.frames if is_exact(sound) else 0, sound.channels)
    return int(sound.frames if is_exact(sound) else len(read(sound, sound.frames)))


def probe(data: bytes) -> tuple[int, int, int]:
    """Frames, channels and rate. Lossy files are decoded, since their headers only estimate."""
    with open_sound(data) as sound:
        return _frames(sound), sound.channels, sound.samplerate


def probe_whole(data: bytes) -> tuple[int, int, int]:
    """As `probe`, but it refuses a file that holds less or more than its header says."""
    with open_sound(data) as sound:
        frames = _frames(sound)
        if fault := length_fault(data, sound, frames):
            raise DecodeError(f"{fault}. Get the file again, or write it anew")
        if sound.format == "FLAC" and frames and is_exact(sound):
            try:
                sound.seek(frames - 1)
                read(sound, 1)
            except RuntimeError:
                raise DecodeError("it is cut short or damaged. Get the file again") from None
        return frames, sound.channels, sound.samplerate


def decode(data: bytes) -> tuple[Samples, int]:
    """The samples and the rate."""
    with open_sound(data) as sound:
        return read(sound, sound.frames), sound.samplerate


def conformed(data: bytes, rate: int | None, channels: int | None) -> bytes:
    """The file itself if it has this rate and 1 or 2 channels as asked, or else one that has."""
    with open_sound(data) as sound:
        if rate in (None, sound.samplerate) and channels in (None, sound.channels):
            return data
    probe_whole(data)
    samples, own_rate = decode(data)
    if channels not in (None, samples.shape[1]):
        samples = samples.mean(axis=1, keepdims=True).repeat(channels or 1, axis=1)
    if rate not in (None, own_rate):
        samples = optional("soxr", "audio").resample(samples, own_rate, rate)
    return encode(samples, rate or own_rate)


def encode(value: Any, rate: int) -> bytes:
    """A lossless file. int16 samples come back as float32 between -1 and 1."""
    samples = np.asarray(value)
    if samples.dtype == np.float64 and np.array_equal(samples, samples.astype("f4"), True):
        samples = samples.astype(np.float32)
    if samples.dtype not in (np.float32, np.int16) or samples.ndim not in (1, 2):
        raise ValueError(
            f"audio must be float32 or int16 (frames,) or (frames, channels), not "
            f"{samples.dtype} {samples.shape}; use astype(np.float32) if rounding is fine"
        )
    if samples.ndim == 2 and not 1 <= samples.shape[1] <= 255:
        raise ValueError(f"audio has its channels last, but this has shape {samples.shape}")
    out = io.BytesIO()
    subtype = "PCM_16" if samples.dtype == np.int16 else "FLOAT"
    optional("soundfile", "audio").write(out, samples, rate, subtype, format="WAV")
    data = out.getvalue()
    # A float WAV notes the time of writing, which would change the fingerprint on every run.
    peak = data.find(b"PEAK", 0, 128) if subtype == "FLOAT" else -1
    return data if peak < 0 else data[: peak + 12] + bytes(4) + data[peak + 16 :]
