"""Audio transforms. Samples are float32 `(frames, channels)`, and field `x` has `x_rate`.

First in a chain they work from the stored file, and a crop of WAV or FLAC reads and decodes only
its own frames. A lossy file, such as an MP3, is read and decoded whole for each crop.
"""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media.recordings import OpenFile, Recording, decoded, opened
from jaxfeed.media.sounds import Samples
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Path
from jaxfeed.support import checks

__all__ = ["random_crop", "resample"]

_Row = dict[str, Any]

_HIGHEST_RATE = 10**7


def resample(
    rate: int | None = None, mono: bool = False, field: str = "audio"
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that changes the rate or the channels.

    An integer `{field}_length`, as `pad` and `random_crop` give, is brought to the new rate too.

    Args:
        rate: The new rate in Hz. None keeps it.
        mono: If True, the result is the mean of the channels.
        field: The field that holds the audio.

    Example:
        >>> row = {"audio": np.zeros((800, 2), "float32"), "audio_rate": 8000}
        >>> jf.audio.resample(16000, mono=True)(row)["audio"].shape
        (1600, 1)
    """
    rate = None if rate is None else checks.integer("rate", rate, 1, _HIGHEST_RATE)
    return _Resample((field,), rate, checks.flag("mono", mono))


def random_crop(
    frames: int | None = None,
    fields: Sequence[str] = ("audio",),
    *,
    seconds: float | None = None,
    rate: int | None = None,
) -> Callable[[_Row, np.random.Generator], _Row]:
    """A function for `Dataset.random_map` that crops at random. Silence fills a short clip.

    Args:
        frames: The length of the result, in frames.
        fields: The fields that hold audio. All are cropped at one offset.
        seconds: The length in seconds, in place of `frames`. It adds `{field}_length`, the frames
            before any silence that is filled in.
        rate: Resamples the crop to this rate in Hz, so that all rows get one shape.

    Example:
        >>> row = {"audio": np.ones((4000, 1), "float32"), "audio_rate": 8000}
        >>> crop = jf.audio.random_crop(seconds=2, rate=16000)(row, np.random.default_rng(0))
        >>> crop["audio"].shape, int(crop["audio_length"])
        ((32000, 1), 8000)
    """
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not names:
        raise InputError("random_crop needs at least one field.")
    if (frames is None) == (seconds is None):
        raise InputError("random_crop needs either frames or seconds, as in seconds=2.")
    is_number = isinstance(seconds, numbers.Real) and not isinstance(seconds, bool)
    if seconds is not None and not (is_number and 0 < seconds < math.inf):
        raise InputError(f"seconds must be a number above 0, not {seconds!r}.")
    return _RandomCrop(
        tuple(dict.fromkeys(names)),
        None if frames is None else checks.integer("frames", frames, 1),
        None if seconds is None else float(seconds),
        None if rate is None else checks.integer("rate", rate, 1, _HIGHEST_RATE),
    )


def _companion(row: _Row, path: Path, suffix: str) -> Any:
    beside = field_paths.suffixed(path, suffix)
    return field_paths.get(row, beside) if field_paths.has(row, beside) else None


def _with_companion(row: _Row, path: Path, suffix: str, value: Any) -> _Row:
    return field_paths.with_value(row, field_paths.suffixed(path, suffix), value)


def _stated_length(row: _Row, path: Path, frames: int) -> Any:
    """The field's `_length`, if it can be a count of its frames."""
    length = _companion(row, path, "_length")
    is_count = isinstance(length, numbers.Integral) and not isinstance(length, bool)
    return length if is_count and 0 <= length <= frames else None


@contextlib.contextmanager
def _recording(row: _Row, path: Path) -> Iterator[Recording]:
    value = field_paths.get(row, path)
    if isinstance(value, bytes | OpenFile):
        with opened(value) as recording:
            yield recording
        return
    samples = np.asarray(value)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise ValueError(
            f"audio must be floats (frames, channels), not {samples.dtype} {samples.shape}"
        )
    samples = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32, copy=False)
    yield decoded(samples, _companion(row, path, "_rate"))


def _rate_of(recording: Recording, row: _Row, path: Path) -> int:
    if recording.rate is None:
        raise checks.no_field(f"{field_paths.name_of(path)}_rate", field_paths.names_in(row))
    return recording.rate


def _resampled(samples: Samples, rate: int, new_rate: int) -> Samples:
    if rate == new_rate:
        return samples
    soxr = checks.optional("soxr", "audio")
    changed: Samples = soxr.resample(np.ascontiguousarray(samples), int(rate), new_rate)
    return changed


@dataclass(frozen=True)
class _Resample:
    _takes_encoded: tuple[str]
    rate: int | None
    mono: bool

    def __call__(self, row: _Row) -> _Row:
        path = field_paths.path_of(self._takes_encoded[0], row)
        with _recording(row, path) as recording:
            samples, rate = recording.read(0, recording.frames), _rate_of(recording, row, path)
        if self.mono and samples.shape[1] > 1:
            samples = samples.mean(axis=1, keepdims=True)
        length, new_rate = _stated_length(row, path, len(samples)), self.rate or rate
        changed = _resampled(samples, rate, new_rate)
        if length is not None and new_rate != rate:
            # Halves are rounded up, as the resampler does.
            scaled = min(len(changed), (2 * int(length) * new_rate + int(rate)) // (2 * int(rate)))
            scaled = len(changed) if length == len(samples) else scaled
            dtype = np.promote_types(np.asarray(length).dtype, np.int32)
            row = _with_companion(row, path, "_length", dtype.type(scaled))
        return _with_companion(field_paths.with_value(row, path, changed), path, "_rate", new_rate)


@dataclass(frozen=True)
class _RandomCrop:
    _takes_encoded: tuple[str, ...]
    frames: int | None
    seconds: float | None
    rate: int | None

    _takes_open_files = True

    def __call__(self, row: _Row, rng: np.random.Generator) -> _Row:
        paths = [field_paths.path_of(name, row) for name in self._takes_encoded]
        with contextlib.ExitStack() as stack:
            recordings = {path: stack.enter_context(_recording(row, path)) for path in paths}
            rates = {int(each.rate) for each in recordings.values() if each.rate is not None}
            if len(rates) > 1:
                raise ValueError(
                    f"the fields have the rates {sorted(rates)}, so one offset cannot align them; "
                    "resample first"
                )
            if self.frames is not None and self.rate is None:
                return self._crop_as_it_is(row, recordings, self.frames, rng)
            return self._crop_in_time(row, recordings, rng)

    def _crop_as_it_is(
        self, row: _Row, recordings: dict[Path, Recording], frames: int, rng: np.random.Generator
    ) -> _Row:
        start = _start(min(each.frames for each in recordings.values()), frames, rng)
        for path, recording in recordings.items():
            row = field_paths.with_value(row, path, _filled(recording.read(start, frames), frames))
            if recording.rate is not None:
                row = _with_companion(row, path, "_rate", recording.rate)
        return row

    def _crop_in_time(
        self, row: _Row, recordings: dict[Path, Recording], rng: np.random.Generator
    ) -> _Row:
        (rate,) = {int(_rate_of(each, row, path)) for path, each in recordings.items()}
        new_rate = self.rate or rate
        new_frames = self.frames or max(1, round((self.seconds or 0) * new_rate))
        frames = -(-new_frames * rate // new_rate)
        # Padding at the end is no part of the recording.
        stated = {path: _stated_length(row, path, each.frames) for path, each in recordings.items()}
        lengths = {p: int(recordings[p].frames if n is None else n) for p, n in stated.items()}
        start = _start(min(lengths.values()), frames, rng)
        for path, recording in recordings.items():
            samples = recording.read(start, min(frames, lengths[path] - start))
            samples = _resampled(samples, rate, new_rate)[:new_frames]
            row = field_paths.with_value(row, path, _filled(samples, new_frames))
            row = _with_companion(row, path, "_rate", new_rate)
            if self.seconds is not None or stated[path] is not None:
                row = _with_companion(row, path, "_length", np.int32(len(samples)))
        return row


def _start(length: int, frames: int, rng: np.random.Generator) -> int:
    return int(rng.random() * (max(0, length - frames) + 1))


def _filled(samples: Samples, frames: int) -> Samples:
    filled = np.zeros((frames, samples.shape[1]), np.float32)
    filled[: len(samples)] = samples
    return filled
