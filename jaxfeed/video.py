"""Clips of videos. As a dataset's first map, they read and decode only the frames that they need.

They also take a field of `Frames`, or an array whose first axis is time.
"""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.media import images, video_scan
from jaxfeed.media.recordings import OpenFile
from jaxfeed.media.videos import IndexedVideo
from jaxfeed.schema import field_paths
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

__all__ = ["clips", "random_clip"]

_Row = dict[str, Any]
_ROUNDING = 1e-6  # seconds, so that a time which is a frame's own never falls just before it


def random_clip(
    frames: int, *, stride: int = 1, fps: float | None = None, field: str = "video"
) -> Callable[[_Row, np.random.Generator], _Row]:
    """A function for `Dataset.random_map` that gives `(frames, H, W, 3)` from a random start.

    A video that is too short repeats its last frame, and `{field}_length` counts the real ones.

    Args:
        frames: How many frames the clip has.
        stride: Takes every so many frames.
        fps: Takes the frames that are on show at so many times in a second, whatever the video's
            own rate. With a `stride`, it takes every so many of those.
        field: The field that holds the video.

    Example:
        >>> row = {"video": np.zeros((5, 8, 8, 3), "uint8")}
        >>> row = jf.video.random_clip(4, stride=2)(row, np.random.default_rng(0))
        >>> row["video"].shape, int(row["video_length"])
        ((4, 8, 8, 3), 3)
    """
    return _RandomClip(*_checked(frames, stride, fps), field)


def clips(
    frames: int, count: int, *, stride: int = 1, fps: float | None = None, field: str = "video"
) -> Callable[[_Row], _Row]:
    """A function for `Dataset.map` that gives `(count, frames, H, W, 3)`, for evaluation.

    The clips are evenly spaced: the first starts with the video, and the last of several ends
    with it. `{field}_length` counts the real frames in each.

    Args:
        frames: How many frames each clip has.
        count: How many clips there are.
        stride: As for `random_clip`.
        fps: As for `random_clip`.
        field: The field that holds the video.

    Example:
        >>> row = {"video": np.arange(10, dtype="uint8").reshape(10, 1, 1, 1)}
        >>> jf.video.clips(2, 3)(row)["video"].reshape(3, 2).tolist()
        [[0, 1], [4, 5], [8, 9]]
    """
    return _Clips(*_checked(frames, stride, fps), field, checks.integer("count", count, 1, 2**16))


def _checked(frames: int, stride: int, fps: float | None) -> tuple[int, int, float | None]:
    is_rate = isinstance(fps, numbers.Real) and not isinstance(fps, bool) and 0 < fps < math.inf
    if fps is not None and not is_rate:
        raise InputError(f"fps must be a positive number, not {fps!r}.")
    return (
        checks.integer("frames", frames, 1, 2**20),
        checks.integer("stride", stride, 1, 2**20),
        None if fps is None else float(fps),
    )


@contextlib.contextmanager
def _opened(value: Any) -> Iterator[Any]:
    """An `IndexedVideo`, or frames that have no times."""
    if isinstance(value, OpenFile):
        with value.file as file:
            yield IndexedVideo.in_file(file)
    elif isinstance(value, bytes):
        yield IndexedVideo.in_memory(video_scan.scanned(value))
    elif value is None or not len(value):
        raise ValueError("there are no frames to take a clip of")
    else:
        yield value


def _pixels(video: Any, numbers: Ints) -> Any:
    if isinstance(video, IndexedVideo):
        return video.decode(numbers)
    frames = {number: video[number] for number in set(numbers.tolist())}
    decoded = {
        n: images.decode(each) if isinstance(each, bytes) else each for n, each in frames.items()
    }
    return np.stack([decoded[number] for number in numbers.tolist()])


@dataclass(frozen=True)
class _ClipTransform:
    frames: int
    stride: int
    fps: float | None
    field: str

    _takes_open_files = True

    @property
    def _takes_encoded(self) -> tuple[str, ...]:
        return (self.field,)

    def _apply(self, row: _Row, starts_in: Callable[[Any, Any], Any]) -> _Row:
        """`starts_in` takes the video and a clip's span, in frames or with `fps` in seconds."""
        path, offsets = field_paths.path_of(self.field, row), np.arange(self.frames) * self.stride
        if field_paths.has(row, field_paths.suffixed(path, "_length")):
            raise ValueError(
                f"the row has a field '{self.field}_length', so the frames may be padded. Take the "
                "clip before pad and other clips. Leave a column of your own out with keep"
            )
        with _opened(field_paths.get(row, path)) as video:
            if self.fps is None:
                wanted = np.add.outer(starts_in(video, offsets[-1]), offsets)
                is_real, numbers = wanted < len(video), np.minimum(wanted, len(video) - 1)
            elif isinstance(video, IndexedVideo):
                seconds = offsets / self.fps
                times = np.add.outer(starts_in(video, seconds[-1]), seconds) + _ROUNDING
                is_real = (times < video.header.end) | (offsets == 0)
                numbers = np.reshape(list(map(video.frame_at, times.flat)), times.shape)
            else:
                raise ValueError(
                    "fps needs the times of the frames, which only the first map of a stored "
                    "Video has, and Frames never. Pass stride"
                )
            pixels = _pixels(video, numbers.ravel())
        row = field_paths.with_value(row, path, pixels.reshape(*numbers.shape, *pixels.shape[1:]))
        length = np.int32(is_real.sum(axis=-1).min())
        return field_paths.with_value(row, field_paths.suffixed(path, "_length"), length)


@dataclass(frozen=True)
class _RandomClip(_ClipTransform):
    def __call__(self, row: _Row, rng: np.random.Generator) -> _Row:
        def start_in(video: Any, span: Any) -> Any:
            if self.fps is None:
                return rng.integers(max(1, len(video) - span))
            latest = video.frame_at(video.header.end - span - 2 * _ROUNDING)
            return video.time_of(int(rng.integers(latest + 1)))

        return self._apply(row, start_in)


@dataclass(frozen=True)
class _Clips(_ClipTransform):
    count: int

    def __call__(self, row: _Row) -> _Row:
        return self._apply(row, self._starts_in)

    def _starts_in(self, video: Any, span: Any) -> Any:
        if self.fps is None:
            return np.linspace(0, max(0, len(video) - 1 - span), self.count).round().astype(int)
        first, last = video.time_of(0), video.time_of(len(video) - 1)
        return np.linspace(first, max(first, last - span), self.count)
