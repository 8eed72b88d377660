"""Audio transforms. Samples are float32 `(frames, channels)`, and field `x` has `x_rate`.

First in a chain they work from the stored file, and a crop of WAV or FLAC reads and decodes only
its own frames. A lossy file, such as an MP3, is read and decoded whole for each crop.
"""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.fields import Audio
from jaxfeed.media import recordings
from jaxfeed.media.recordings import OpenFile, Recording
from jaxfeed.media.sounds import Samples
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns, Path
from jaxfeed.support import checks
from jaxfeed.support.padding import Padding, Paddings

__all__ = ["random_crop", "resample"]

_Row = dict[str, Any]

_HIGHEST_RATE = 10**7
# A resampler lets a recording ring on into its padding. After so many frames, that is below this
# level.
_RINGING = {64: 0.02, 1024: 1e-5}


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
        paddings = _paddings_in(known, columns, self._takes_encoded)
        return functools.partial(self, paddings=paddings), paddings

    def __call__(self, row: _Row, *, paddings: Paddings | None = None) -> _Row:
        with _opened(row, self._takes_encoded[0], paddings or {}) as clip:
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
        before = _paddings_in(known, columns, self._takes_encoded)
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
                stack.enter_context(_opened(row, name, paddings or {}))
                for name in self._takes_encoded
            ]
            rates = {int(clip.recording.rate) for clip in opened if clip.recording.rate is not None}
            if len(rates) > 1 and self.rate is None:
                raise ValueError(
                    f"the fields have the rates {sorted(rates)}, so one offset cannot align them; "
                    "pass rate=, or resample first"
                )
            return self._crop(row, opened, rng)

    def _crop(self, row: _Row, opened: list[_Clip], rng: np.random.Generator) -> _Row:
        # With only `frames`, the row need not say its rate: any one rate gives the same crop.
        needs_rates = self.seconds is not None or self.rate is not None
        rates = [clip.rate_in(row) if needs_rates else 1 for clip in opened]
        new_rate = self.rate or rates[0]
        new_frames = self.frames or max(1, round((self.seconds or 0) * new_rate))
        sizes = [-(-new_frames * rate // new_rate) for rate in rates]
        # A crop starts at a tick: a time at which every field has a frame.
        ticks_a_second = math.gcd(*rates)
        spare_ticks = min(
            (clip.length - size) * ticks_a_second // rate
            for clip, size, rate in zip(opened, sizes, rates, strict=True)
        )
        tick = int(rng.random() * (max(0, spare_ticks) + 1))
        for clip, size, rate in zip(opened, sizes, rates, strict=True):
            if not clip.is_counted:
                self._check_uncounted(row, clip)
            start = tick * rate // ticks_a_second
            samples = clip.recording.read(clip.first + start, min(size, clip.length - start))
            samples = _resampled(samples, rate, new_rate)[:new_frames]
            filled = np.zeros((new_frames, samples.shape[1]), np.float32)
            filled[: len(samples)] = samples
            row = clip.with_samples(row, filled, new_rate if needs_rates else clip.recording.rate)
            if self.seconds is not None:
                row = field_paths.with_value(row, clip.length_path, np.int32(len(samples)))
            elif clip.is_counted and clip.padding is not Padding.NONE:
                row = clip.with_length(row, len(samples))
        return row

    def _check_uncounted(self, row: _Row, clip: _Clip) -> None:
        name = field_paths.name_of(clip.path)
        if clip.padding not in (None, Padding.NONE):
            raise ValueError(
                f"field {name!r} has been padded, and no {name + '_length'!r} says how much of it "
                "is real. Name that field in keep too, or put this crop before pad and other crops"
            )
        if self.seconds is not None and field_paths.has(row, clip.length_path):
            raise ValueError(
                f"it would add the field {name + '_length'!r}, which is there already and is no "
                "count of the frames. Leave it out with keep, or rename it in a map"
            )


class _Clip(NamedTuple):
    """An audio field of a row: its recording, and which frames of that are not padding."""

    path: Path
    recording: Recording
    # None if nothing is known of it.
    padding: Padding | None
    # The real frames: the first, and how many. They are all frames unless `is_counted`.
    first: int
    length: int
    # Whether the row's `{field}_length` is their number.
    is_counted: bool

    @property
    def length_path(self) -> Path:
        return field_paths.suffixed(self.path, "_length")

    def rate_in(self, row: _Row) -> int:
        if self.recording.rate is None:
            name = field_paths.name_of(self.path)
            raise checks.no_field(f"{name}_rate", field_paths.names_in(row))
        return int(self.recording.rate)

    def with_samples(self, row: _Row, samples: Samples, rate: int | None) -> _Row:
        row = field_paths.with_value(row, self.path, samples)
        rate_path = field_paths.suffixed(self.path, "_rate")
        return row if rate is None else field_paths.with_value(row, rate_path, rate)

    def with_length(self, row: _Row, length: int) -> _Row:
        """The count keeps its dtype, unless that has under 32 bits."""
        dtype = np.asarray(field_paths.get(row, self.length_path)).dtype
        value = dtype.type(length) if dtype.itemsize >= 4 else np.int32(length)
        return field_paths.with_value(row, self.length_path, value)


def _paddings_in(known: Paddings, columns: Columns, names: Sequence[str]) -> Paddings:
    """What is known, and which of these fields are recordings as they were stored."""
    paddings = dict(known)
    for name in names:
        path = field_paths.find(name, columns)
        if path and isinstance(field_paths.column_at(columns, path).type, Audio):
            paddings.setdefault(name, Padding.NONE)
    return paddings


@contextlib.contextmanager
def _opened(row: _Row, name: str, paddings: Paddings) -> Iterator[_Clip]:
    path = field_paths.path_of(name, row)
    value, stated = field_paths.get(row, path), _companion(row, path, "_length")
    if isinstance(value, bytes | OpenFile):
        with recordings.opened(value) as recording:
            yield _clip(path, recording, Padding.NONE, stated)
        return
    samples = np.asarray(value)
    has_channels_first = samples.ndim == 2 and 0 < len(samples) <= 8 and samples.shape[1] > 2048
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2) or has_channels_first:
        raise ValueError(
            f"audio must be floats (frames, channels), not {samples.dtype} {samples.shape}"
        )
    samples = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32, copy=False)
    recording = recordings.decoded(samples, _companion(row, path, "_rate"))
    yield _clip(path, recording, paddings.get(name), stated)


def _clip(path: Path, recording: Recording, padding: Padding | None, stated: Any) -> _Clip:
    frames = recording.frames
    whole = _Clip(path, recording, padding, 0, frames, is_counted=False)
    is_integer = isinstance(stated, numbers.Integral) and not isinstance(stated, bool)
    if not is_integer or not 0 <= stated <= frames or padding is Padding.UNCOUNTED:
        return whole
    length = int(stated)
    if padding is Padding.NONE:
        return whole._replace(is_counted=length == frames)
    if padding not in (Padding.RIGHT, Padding.LEFT):
        padding = _padded_side(recording.read(0, frames), length)
    if padding is None:
        return whole
    first = frames - length if padding is Padding.LEFT else 0
    return whole._replace(first=first, length=length, is_counted=True)


def _padded_side(samples: Samples, length: int) -> Padding | None:
    """After a user's map, only the samples can tell on which side all but `length` are padding."""
    # Each runs from the recording outwards.
    sides = {Padding.RIGHT: samples[length:], Padding.LEFT: samples[: len(samples) - length][::-1]}
    for is_padding in (_is_silence, _is_one_value, _is_resampled_silence):
        for side, rest in sides.items():
            if is_padding(rest):
                return side
    return None


def _is_silence(samples: Samples) -> bool:
    return not samples.any()


def _is_one_value(samples: Samples) -> bool:
    return bool((samples == samples.flat[0]).all())


def _is_resampled_silence(samples: Samples) -> bool:
    return len(samples) > min(_RINGING) and all(
        (np.abs(samples[frames:]) < level).all() for frames, level in _RINGING.items()
    )


def _companion(row: _Row, path: Path, suffix: str) -> Any:
    beside = field_paths.suffixed(path, suffix)
    return field_paths.get(row, beside) if field_paths.has(row, beside) else None
