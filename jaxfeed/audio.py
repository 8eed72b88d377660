"""Audio transforms. Samples are float32 `(frames, channels)`, and field `x` has `x_rate`.

First in a chain they work from the stored file, and a crop of WAV or FLAC reads and decodes only
its own frames. A lossy file, such as an MP3, is read and decoded whole for each crop.
"""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media.sounds import Samples
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns
from jaxfeed.storage import clips
from jaxfeed.storage.clips import Clip
from jaxfeed.support import checks
from jaxfeed.support.padding import Padding, Paddings

__all__ = ["random_crop", "resample"]

_Row = dict[str, Any]

_HIGHEST_RATE = 10**7


def resample(
    rate: int | None = None, mono: bool = False, field: str = "audio"
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that changes the rate or the channels.

    The `{field}_length` of `pad` or `random_crop` is brought to the new rate too. A column of your
    own with that name stays as it is, unless it equals the number of frames.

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
        rate: Resamples the crop to this rate in Hz, so that all rows get one shape. With it,
            the fields may have different rates.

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


def _resampled(samples: Samples, rate: int, new_rate: int) -> Samples:
    if rate == new_rate:
        return samples
    soxr = checks.optional("soxr", "audio")
    changed: Samples = soxr.resample(np.ascontiguousarray(samples), rate, new_rate)
    return changed


@dataclass(frozen=True)
class _Resample:
    _takes_encoded: tuple[str]
    rate: int | None
    mono: bool

    def _bound_to(self, known: Paddings, columns: Columns) -> tuple[Callable[..., _Row], Paddings]:
        paddings = clips.paddings_in(known, columns, self._takes_encoded)
        return functools.partial(self, paddings=paddings), paddings

    def __call__(self, row: _Row, *, paddings: Paddings | None = None) -> _Row:
        with clips.opened(row, self._takes_encoded[0], paddings or {}) as clip:
            samples, rate = clip.recording.read(0, clip.recording.frames), clip.rate_in(row)
        if self.mono and samples.shape[1] > 1:
            samples = samples.mean(axis=1, keepdims=True)
        new_rate = self.rate or rate
        changed = _resampled(samples, rate, new_rate)
        if clip.is_counted and self.rate is not None:
            # Halves are rounded up, as the resampler does.
            scaled = min(len(changed), (2 * clip.length * new_rate + rate) // (2 * rate))
            row = clip.with_length(row, len(changed) if clip.length == len(samples) else scaled)
        return clip.with_samples(row, changed, self.rate or clip.recording.rate)


@dataclass(frozen=True)
class _RandomCrop:
    _takes_encoded: tuple[str, ...]
    frames: int | None
    seconds: float | None
    rate: int | None

    _takes_open_files = True

    def _bound_to(self, known: Paddings, columns: Columns) -> tuple[Callable[..., _Row], Paddings]:
        before = clips.paddings_in(known, columns, self._takes_encoded)
        after = dict(before)
        for name in self._takes_encoded:
            if self.seconds is not None or before.get(name) is Padding.LEFT:
                after[name] = Padding.RIGHT
            elif before.get(name) is Padding.NONE:
                after[name] = Padding.UNCOUNTED
            else:
                after.setdefault(name, Padding.VARIOUS)
        return functools.partial(self, paddings=before), after

    def __call__(
        self, row: _Row, rng: np.random.Generator, *, paddings: Paddings | None = None
    ) -> _Row:
        with contextlib.ExitStack() as stack:
            opened = [
                stack.enter_context(clips.opened(row, name, paddings or {}))
                for name in self._takes_encoded
            ]
            rates = {int(clip.recording.rate) for clip in opened if clip.recording.rate is not None}
            if len(rates) > 1 and self.rate is None:
                raise ValueError(
                    f"the fields have the rates {sorted(rates)}, so one offset cannot align them; "
                    "pass rate=, or resample first"
                )
            if self.frames is not None and self.rate is None:
                return self._crop_as_it_is(row, opened, self.frames, rng)
            return self._crop_in_time(row, opened, rng)

    def _crop_as_it_is(
        self, row: _Row, opened: list[Clip], frames: int, rng: np.random.Generator
    ) -> _Row:
        start = _start(min(clip.length for clip in opened) - frames, rng)
        for clip in opened:
            _check_padding_is_known(clip)
            samples = clip.recording.read(clip.first + start, min(frames, clip.length - start))
            row = clip.with_samples(row, _filled(samples, frames), clip.recording.rate)
            if clip.is_counted and clip.padding is not Padding.NONE:
                row = clip.with_length(row, len(samples))
        return row

    def _crop_in_time(self, row: _Row, opened: list[Clip], rng: np.random.Generator) -> _Row:
        rates = [clip.rate_in(row) for clip in opened]
        new_rate = self.rate or rates[0]
        new_frames = self.frames or max(1, round((self.seconds or 0) * new_rate))
        sizes = [-(-new_frames * rate // new_rate) for rate in rates]
        # A crop starts at a tick: a time at which every field has a frame.
        ticks_a_second = math.gcd(*rates)
        spare_ticks = min(
            (clip.length - size) * ticks_a_second // rate
            for clip, size, rate in zip(opened, sizes, rates, strict=True)
        )
        tick = _start(spare_ticks, rng)
        for clip, size, rate in zip(opened, sizes, rates, strict=True):
            self._check_length(row, clip)
            start = tick * rate // ticks_a_second
            samples = clip.recording.read(clip.first + start, min(size, clip.length - start))
            samples = _resampled(samples, rate, new_rate)[:new_frames]
            row = clip.with_samples(row, _filled(samples, new_frames), new_rate)
            if self.seconds is not None:
                row = field_paths.with_value(row, clip.length_path, np.int32(len(samples)))
            elif clip.is_counted and clip.padding is not Padding.NONE:
                row = clip.with_length(row, len(samples))
        return row

    def _check_length(self, row: _Row, clip: Clip) -> None:
        _check_padding_is_known(clip)
        if self.seconds is None or clip.is_counted:
            return
        name = field_paths.name_of(clip.path)
        if field_paths.has(row, clip.length_path):
            raise ValueError(
                f"it would add the field {name + '_length'!r}, which is there already and is no "
                "count of the frames. Leave it out with keep, or rename it in a map"
            )


def _check_padding_is_known(clip: Clip) -> None:
    if not clip.is_counted and clip.padding not in (None, Padding.NONE):
        name = field_paths.name_of(clip.path)
        raise ValueError(
            f"field {name!r} has been padded, and no {name + '_length'!r} says how much of it "
            "is real. Name that field in keep too, or put this crop before pad and other crops"
        )


def _start(spare: int, rng: np.random.Generator) -> int:
    return int(rng.random() * (max(0, spare) + 1))


def _filled(samples: Samples, frames: int) -> Samples:
    filled = np.zeros((frames, samples.shape[1]), np.float32)
    filled[: len(samples)] = samples
    return filled
