"""Audio transforms. Samples are float32 `(frames, channels)`, and field `x` has `x_rate`.

First in a chain they work from the stored file, and a crop decodes only its own frames.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media import sounds
from jaxfeed.support import checks

__all__ = ["random_crop", "resample"]

_Row = dict[str, Any]


def resample(
    rate: int | None = None, mono: bool = False, field: str = "audio"
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that changes the rate or the channels.

    Args:
        rate: The new rate in Hz. None keeps it.
        mono: If True, the result is the mean of the channels.
        field: The field that holds the audio.

    Example:
        >>> row = {"audio": np.zeros((800, 2), "float32"), "audio_rate": 8000}
        >>> jf.audio.resample(16000, mono=True)(row)["audio"].shape
        (1600, 1)
    """
    rate = None if rate is None else checks.integer("rate", rate, 1, 10**7)
    return _Resample((field,), rate, checks.flag("mono", mono))


def random_crop(
    frames: int, fields: Sequence[str] = ("audio",)
) -> Callable[[_Row, np.random.Generator], _Row]:
    """A function for `Dataset.random_map` that crops at random. Silence fills a short clip.

    Args:
        frames: The length of the crop.
        fields: The fields that hold audio. All are cropped at one offset.
    """
    names = (fields,) if isinstance(fields, str) else tuple(fields)
    if not names:
        raise InputError("random_crop needs at least one field.")
    return _RandomCrop(names, checks.integer("frames", frames, 1))


def _value(row: _Row, field: str) -> Any:
    if field not in row:
        raise checks.no_field(field, row)
    if isinstance(row[field], bytes):
        return row[field]
    samples = np.asarray(row[field])
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise ValueError(
            f"audio must be floats (frames, channels), not {samples.dtype} {samples.shape}"
        )
    return (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32, copy=False)


@dataclass(frozen=True)
class _Resample:
    _takes_encoded: tuple[str]
    rate: int | None
    mono: bool

    def __call__(self, row: _Row) -> _Row:
        (field,) = self._takes_encoded
        samples, rate = _value(row, field), row.get(f"{field}_rate")
        if isinstance(samples, bytes):
            samples, rate = sounds.decode(samples)
        if rate is None:
            raise checks.no_field(f"{field}_rate", row)
        if self.mono and samples.shape[1] > 1:
            samples = samples.mean(axis=1, keepdims=True)
        if self.rate not in (None, rate):
            samples = checks.optional("soxr", "audio").resample(
                np.ascontiguousarray(samples), int(rate), self.rate
            )
        return {**row, field: samples, f"{field}_rate": self.rate or rate}


@dataclass(frozen=True)
class _RandomCrop:
    _takes_encoded: tuple[str, ...]
    frames: int

    def __call__(self, row: _Row, rng: np.random.Generator) -> _Row:
        row = dict(row)
        values = {field: _value(row, field) for field in self._takes_encoded}
        lengths = []
        for field, value in values.items():
            length = len(value)
            if isinstance(value, bytes):
                length, _, row[f"{field}_rate"] = sounds.probe(value)
            lengths.append(length)
        rates = {int(row[name]) for field in values if (name := f"{field}_rate") in row}
        if len(rates) > 1:
            raise ValueError(
                f"the fields have the rates {sorted(rates)}, so one offset cannot align them; "
                "resample first"
            )
        start = int(rng.random() * (max(0, min(lengths) - self.frames) + 1))
        for field, value in values.items():
            is_file = isinstance(value, bytes)
            samples = (
                sounds.decode(value, start, self.frames)[0]
                if is_file
                else value[start : start + self.frames]
            )
            row[field] = np.pad(samples, ((0, self.frames - len(samples)), (0, 0)))
        return row
