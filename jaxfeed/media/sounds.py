"""Audio files to float32 `(frames, channels)` arrays, and back. libsndfile releases the GIL."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.media.errors import DecodeError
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
        problem = f"not sound audio: {error.error_string}"
        if isinstance(data, str):
            raise DecodeError(f"{data} is {problem}") from None
        size = len(data) if isinstance(data, bytes) else data.size
        raise DecodeError(f"these {size:,} bytes are {problem}") from None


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
    if not is_exact(sound):
        return len(read(sound, sound.frames))
    check_size(sound.frames, sound.channels)
    return int(sound.frames)


def probe(data: bytes) -> tuple[int, int, int]:
    """Frames, channels and rate. Lossy files are decoded, since their headers only estimate."""
    with open_sound(data) as sound:
        return _frames(sound), sound.channels, sound.samplerate


def probe_whole(data: bytes) -> tuple[int, int, int]:
    """As `probe`, but it refuses a file that holds less or more than its header says."""
    with open_sound(data) as sound:
        frames = _frames(sound)
        if fault := _length_fault(data, sound, frames):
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


# How each kind of integer sample is written again. Any other kind is written as float32.
_SUBTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), "PCM_16") | {
    "PCM_24": "PCM_24",
    "PCM_32": "PCM_32",
}


class Cutter:
    """One recording, by its path or its bytes. A lossy one is decoded here, once."""

    def __init__(self, file: str | bytes) -> None:
        self.file = file
        with open_sound(file) as sound:
            self.rate: int = sound.samplerate
            self._samples = None if is_exact(sound) else read(sound, sound.frames)
            self.frames: int = sound.frames if self._samples is None else len(self._samples)

    @property
    def held_bytes(self) -> int:
        decoded = 0 if self._samples is None else self._samples.nbytes
        return decoded + (len(self.file) if isinstance(self.file, bytes) else 0)

    def cut(self, start: int, stop: int) -> bytes:
        """FLAC stays FLAC, and anything else becomes WAV."""
        if self._samples is not None:
            return encode(self._samples[start:stop], self.rate)
        with open_sound(self.file) as sound:
            sound.seek(start)
            if sound.subtype not in _SUBTYPES:
                return encode(read(sound, stop - start), self.rate)
            check_size(stop - start, sound.channels)
            samples = sound.read(stop - start, dtype="int32", always_2d=True)
            if len(samples) < stop - start:
                raise DecodeError("the recording is cut short or damaged")
            out, format = io.BytesIO(), "FLAC" if sound.format == "FLAC" else "WAV"
            soundfile = optional("soundfile", "audio")
            soundfile.write(out, samples, self.rate, _SUBTYPES[sound.subtype], format=format)
            return out.getvalue()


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


def _length_fault(data: bytes, sound: Any, frames: int) -> str:
    """What is wrong with the length of an open `SoundFile` that gives `frames` frames, or ""."""
    if data.startswith(b"RIFF"):
        return _of_wav(data)
    if data.startswith(b"OggS"):
        return _of_ogg(data)
    if sound.format == "MP3":
        # Without this tag, the header's length is only an estimate.
        is_exact = re.search(b"Xing|Info", data[_after_id3(data) :][:64]) is not None
        if is_exact and frames + 2 * _MP3_FRAME < sound.frames:
            return _cut_short(frames, sound.frames, "frames")
        held = _frames_in_mp3(data, sound.samplerate)
        # The tag takes a frame itself, and names up to 4,095 samples to leave out at each end.
        if frames + (9 if is_exact else 2) * _MP3_FRAME < held:
            kind = "that was joined from several," if is_exact else "of a variable rate"
            return (
                f"it is an MP3 {kind} without a header that says its length, so only "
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


def _of_ogg(data: bytes) -> str:
    at, is_past_starts = 0, False
    while data.startswith(b"OggS", at) and at + 27 <= len(data):
        starts_a_stream, segments = data[at + 5] & 2, data[at + 26]
        if starts_a_stream and is_past_starts:
            return "it is a chain of several Ogg streams, of which only the first decodes"
        is_past_starts = not starts_a_stream
        at += 27 + segments + sum(data[at + 27 : at + 27 + segments])
    is_whole = at <= len(data) and not data.startswith(b"OggS", at)
    return "" if is_whole else "it is cut short in the middle of a page"


def _frames_in_mp3(data: bytes, rate: int) -> int:
    """The samples that its chain of Layer III frames holds."""
    at, total, is_mpeg_1 = _after_id3(data), 0, rate >= 32_000
    samples = _MP3_FRAME if is_mpeg_1 else _MP3_FRAME // 2
    while len(header := data[at : at + 4]) == 4 and header[0] == 0xFF and header[1] & 0xE6 == 0xE2:
        if not (kilobits := _MP3_KILOBITS[is_mpeg_1][header[2] >> 4]):
            break
        at += 125 * samples * kilobits // rate + (header[2] >> 1 & 1)
        at, total = _after_id3(data, at), total + samples
    return total


def _after_id3(data: bytes, at: int = 0) -> int:
    """Past the tags that lie here: one that ends a file, and one that starts a file."""
    at += 128 * data.startswith(b"TAG", at)
    if not data.startswith(b"ID3", at):
        return at
    return at + 10 + sum(byte << 7 * n for n, byte in enumerate(reversed(data[at + 6 : at + 10])))
