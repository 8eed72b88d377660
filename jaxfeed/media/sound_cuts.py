"""Cuts stretches out of a recording as files of their own, which decode to the same samples."""

from __future__ import annotations

import io
from typing import Any

from jaxfeed.media import sounds
from jaxfeed.media.errors import DecodeError
from jaxfeed.support.checks import optional

# How each kind of integer sample is written again. Any other kind is written as float32.
_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), "PCM_16") | {
    "PCM_24": "PCM_24",
    "PCM_32": "PCM_32",
}


class Cutter:
    """One recording, by its path or its bytes. A lossy one is decoded here, once."""

    def __init__(self, file: str | bytes) -> None:
        self.file = file
        with sounds.open_sound(file) as sound:
            self.rate: int = sound.samplerate
            self._samples = None if sounds.is_exact(sound) else sounds.read(sound, sound.frames)
            self.frames: int = sound.frames if self._samples is None else len(self._samples)

    @property
    def held_bytes(self) -> int:
        decoded = 0 if self._samples is None else self._samples.nbytes
        return decoded + (len(self.file) if isinstance(self.file, bytes) else 0)

    def cut(self, start: int, stop: int) -> bytes:
        """FLAC stays FLAC, and anything else becomes WAV."""
        if self._samples is not None:
            return sounds.encode(self._samples[start:stop], self.rate)
        with sounds.open_sound(self.file) as sound:
            sound.seek(start)
            if sound.subtype not in _SUBTYPES:
                return sounds.encode(sounds.read(sound, stop - start), self.rate)
            sounds.check_size(stop - start, sound.channels)
            samples = sound.read(stop - start, dtype="int32", always_2d=True)
            if len(samples) < stop - start:
                raise DecodeError("the recording is cut short or damaged")
            return _written(samples, sound)


def _written(samples: Any, like: Any) -> bytes:
    out, format = io.BytesIO(), "FLAC" if like.format == "FLAC" else "WAV"
    write = optional("soundfile", "audio").write
    write(out, samples, like.samplerate, _SUBTYPES[like.subtype], format=format)
    return out.getvalue()
