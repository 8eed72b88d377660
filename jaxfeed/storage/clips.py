"""An audio field of a row: its recording, and which frames of that are not padding."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.media import recordings
from jaxfeed.media.recordings import OpenFile, Recording
from jaxfeed.media.sound_padding import padded_side
from jaxfeed.media.sounds import Samples
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns, Path
from jaxfeed.support import checks
from jaxfeed.support.padding import Padding, Paddings

Row = dict[str, Any]


class Clip(NamedTuple):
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

    def rate_in(self, row: Row) -> int:
        if self.recording.rate is None:
            name = field_paths.name_of(self.path)
            raise checks.no_field(f"{name}_rate", field_paths.names_in(row))
        return int(self.recording.rate)

    def with_samples(self, row: Row, samples: Samples, rate: int | None) -> Row:
        row = field_paths.with_value(row, self.path, samples)
        rate_path = field_paths.suffixed(self.path, "_rate")
        return row if rate is None else field_paths.with_value(row, rate_path, rate)

    def with_length(self, row: Row, length: int) -> Row:
        """The count keeps its dtype, unless that has under 32 bits."""
        dtype = np.asarray(field_paths.get(row, self.length_path)).dtype
        value = dtype.type(length) if dtype.itemsize >= 4 else np.int32(length)
        return field_paths.with_value(row, self.length_path, value)


def paddings_in(known: Paddings, columns: Columns, names: Sequence[str]) -> Paddings:
    """What is known, and which of these fields are recordings as they were stored."""
    paddings = dict(known)
    for name in names:
        path = field_paths.find(name, columns)
        if path and isinstance(field_paths.column_at(columns, path).type, fields.Audio):
            paddings.setdefault(name, Padding.NONE)
    return paddings


@contextlib.contextmanager
def opened(row: Row, name: str, paddings: Paddings) -> Iterator[Clip]:
    path = field_paths.path_of(name, row)
    value, stated = field_paths.get(row, path), _companion(row, path, "_length")
    if isinstance(value, bytes | OpenFile):
        with recordings.opened(value) as recording:
            yield _clip(path, recording, Padding.NONE, stated)
        return
    samples = np.asarray(value)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        raise ValueError(
            f"audio must be floats (frames, channels), not {samples.dtype} {samples.shape}"
        )
    samples = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32, copy=False)
    recording = recordings.decoded(samples, _companion(row, path, "_rate"))
    yield _clip(path, recording, paddings.get(name), stated)


def _clip(path: Path, recording: Recording, padding: Padding | None, stated: Any) -> Clip:
    frames = recording.frames
    whole = Clip(path, recording, padding, 0, frames, is_counted=False)
    is_integer = isinstance(stated, numbers.Integral) and not isinstance(stated, bool)
    if not is_integer or not 0 <= stated <= frames or padding is Padding.UNCOUNTED:
        return whole
    length = int(stated)
    if padding is Padding.NONE:
        return whole._replace(is_counted=length == frames)
    if padding in (Padding.RIGHT, Padding.LEFT):
        is_on_left = padding is Padding.LEFT
    elif side := padded_side(recording.read(0, frames), length):
        is_on_left = side == "left"
    else:
        return whole
    return whole._replace(
        first=frames - length if is_on_left else 0, length=length, is_counted=True
    )


def _companion(row: Row, path: Path, suffix: str) -> Any:
    beside = field_paths.suffixed(path, suffix)
    return field_paths.get(row, beside) if field_paths.has(row, beside) else None
