"""Audio files to float32 `(frames, channels)` arrays, and back. libsndfile releases the GIL."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.support.checks import optional

Samples = NDArray[np.float32]

MAX_SAMPLES = 2**30
SUFFIXES = frozenset("wav flac mp3 ogg oga opus aif aiff au caf w64 sph".split())
# In these, the header's length is exact and a seek lands on the same samples as a full decode.
_EXACT = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")


class AudioFile(bytes):
    """Bytes that an input format knows to be audio."""


@contextlib.contextmanager
def _open(data: bytes) -> Iterator[Any]:
    soundfile = optional("soundfile", "audio")
    try:
        with soundfile.SoundFile(_as_file(data)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise ValueError(
            f"these {len(data):,} bytes are not sound audio: {error.error_string}"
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


def _read(sound: Any, frames: int) -> Samples:
    if frames * sound.channels > MAX_SAMPLES:
        raise ValueError(f"the audio is over the limit of {MAX_SAMPLES:,} samples")
    samples: Samples = sound.read(frames, dtype="float32", always_2d=True)
    if len(samples) != frames and sound.subtype.startswith(_EXACT):
        raise ValueError(f"the audio is cut short: {len(samples):,} of {frames:,} frames decode")
    return samples


def probe(data: bytes) -> tuple[int, int, int]:
    """Frames, channels and rate. Lossy files are decoded, since their headers only estimate."""
    with _open(data) as sound:
        trusted = sound.subtype.startswith(_EXACT) and sound.frames * sound.channels <= MAX_SAMPLES
        frames = sound.frames if trusted else len(_read(sound, sound.frames))
        return frames, sound.channels, sound.samplerate


def decode(data: bytes, start: int = 0, frames: int | None = None) -> tuple[Samples, int]:
    """The samples from `start` on, at most `frames` of them, and the rate."""
    with _open(data) as sound:
        if frames is not None and sound.subtype.startswith(_EXACT):
            sound.seek(start)
            return _read(sound, min(frames, sound.frames - start)), sound.samplerate
        return _read(sound, sound.frames)[start:][:frames], sound.samplerate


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
