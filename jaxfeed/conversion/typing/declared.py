"""Fits values to a type that the user has declared. Nothing is changed to make it fit."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import pathlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.files.stores import open_store
from jaxfeed.media import images, raw_images, sounds, video_scan
from jaxfeed.media.videos import VideoFile
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column
from jaxfeed.schema.fitting import fit_array
from jaxfeed.schema.marks import ClassId, ClassIds, JsonValue, plain_scalar
from jaxfeed.support.paths import is_url


def fit(value: Any, kind: fields.Field, folder: str, rate: Any = None) -> Any:
    """Raises `ValueError` with the reason. Relative media paths start from `folder`."""
    if isinstance(value, JsonValue):
        value = value.value
    if isinstance(kind, fields.Array):
        return _array(value, kind)
    if isinstance(kind, fields.Label):
        return _label(value, kind)
    if isinstance(kind, fields.Video):  # scanned here, so that an error shows the file's path
        return video_scan.scanned(_media(value, kind, folder, rate))
    if isinstance(kind, fields.Image | fields.Audio):
        return _media(value, kind, folder, rate)
    if isinstance(kind, fields.Frames) and isinstance(value, str | bytes | os.PathLike | Mapping):
        return video_scan.as_jpegs(_media(value, fields.Video(), folder, None))
    if isinstance(kind, fields.ImageListField):
        return _frames(value, folder)
    if isinstance(kind, fields.Bytes):
        if isinstance(value, str):
            return value.encode("utf-8", "surrogateescape")
        if not isinstance(value, bytes | bytearray | memoryview):
            raise ValueError("it is not bytes")
        return bytes(value)
    value = plain_scalar(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return str(value)  # how a column of numbers with a stray "n/a" is kept
    if not isinstance(value, str | bytes):
        raise ValueError("it is not text")
    return value if isinstance(value, str) else value.decode()


def fit_column(values: Any, kind: fields.Array) -> Any:
    """`fit` for all rows of an array at once."""
    return _array(values, fields.Array(kind.dtype, (len(values), *kind.shape)))


def filler(column: Column) -> Any:
    """What is stored for a missing value of this field, or None."""
    kind = column.type
    if isinstance(kind, dict):  # each of its fields is then missing, and is filled in turn
        return {} if kind and all(filler(child) is not None for child in kind.values()) else None
    if not isinstance(kind, fields.Array) or kind.fill is None:
        return None
    return np.full([size or 0 for size in kind.shape], kind.fill, kind.dtype)[()]


def _filled(value: Any, fill: Any, depth: int) -> Any:
    """Lists with `fill` for each missing entry."""
    if isinstance(value, np.ma.MaskedArray):
        value = value.tolist()
    if isinstance(value, list | tuple) and depth:
        return [_filled(item, fill, depth - 1) for item in value]
    return fill if value is None else value


def _class_numbers(value: Any, names: list[str]) -> Any:
    """Lists of class names, or of labels that are numbered in another way, as numbers."""
    if isinstance(value, ClassIds) and value.names not in (None, names):
        own = np.array([*(value.names or ()), -1], object)  # -1 stays unlabelled
        if ((value < -1) | (value >= len(own) - 1)).any():
            raise ValueError("it has a label that is not the index of a class")
        value = own[np.asarray(value)].tolist()
    if isinstance(value, list | tuple):
        return [_class_numbers(item, names) for item in value]
    return _label(value, fields.Label(names)) if isinstance(value, str) else value


def _array(value: Any, kind: fields.Array) -> Any:
    if kind.fill is not None:
        fill = kind.fill if kind.dtype.kind in "mM" else kind.fill.item()
        value = _filled(value, fill, len(kind.shape))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("it has masked entries. Give the field a fill")
    if kind.names:
        value = _class_numbers(value, kind.names)
    if isinstance(value, bytes | bytearray) and kind.dtype == np.uint8:
        value = np.frombuffer(value, np.uint8)
    return fit_array(value, kind)


@functools.lru_cache(16)
def _numbers(label: fields.Label) -> dict[str, list[int]]:
    """A name can have several, as "crane" has in ImageNet."""
    found: dict[str, list[int]] = {}
    for number, name in enumerate(label.names):
        found.setdefault(name, []).append(number)
    return found


@functools.lru_cache(16)
def _places(numbered: fields.Label, kind: fields.Label) -> dict[str, int]:
    """Classes that have only numbers get the declared names in the order of those numbers."""
    names = sorted(filter(str.isdecimal, numbered.names), key=int)
    has_all = len(names) == len(kind.names)
    return {name: place for place, name in enumerate(names) if has_all or place == int(name)}


def _label(value: Any, kind: fields.Label) -> int:
    is_other_label = isinstance(value, ClassId) and value.label is not kind
    if is_other_label and 0 <= value < len(value.label.names):
        name = value.label.names[value]
        if value < len(kind.names) and kind.names[value] == name:
            return int(value)
        value = name if name in _numbers(kind) else _places(value.label, kind).get(name, name)
    if isinstance(value, str):
        if value not in _numbers(kind):
            raise ValueError(f"there is no class named {value!r}")
        if len(found := _numbers(kind)[value]) > 1:
            raise ValueError(f"the classes {found} are all named {value!r}. Give its number")
        return found[0]
    if not isinstance(value, numbers.Integral) or not -1 <= int(value) < len(kind.names):
        raise ValueError(f"it is neither a class name nor an index below {len(kind.names)}")
    return int(value)


def _frames(value: Any, folder: str) -> list[bytes]:
    if not isinstance(value, list | tuple):
        value = np.asarray(value)
        # With three axes, it could be one image with channels or several without.
        if value.ndim != 4 and value.shape != (0,):
            raise ValueError("it must be a list of images, or a uint8 array (T, H, W, C)")
    return [_media(frame, fields.Image(), folder, None) for frame in value]


def _media(value: Any, kind: fields.Field, folder: str, rate: Any) -> bytes:
    if isinstance(value, Mapping):  # as Hugging Face datasets gives them
        rate = value.get("sampling_rate", rate)
        forms = map(value.get, ("bytes", "array", "path"))
        value = next((form for form in forms if form is not None), value)
    if isinstance(value, tuple) and len(value) == 2 and isinstance(kind, fields.Audio):
        value, rate = value
    if isinstance(value, VideoFile):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, str | os.PathLike):
        return read_named(os.fspath(value), folder)
    if isinstance(kind, fields.Video):
        raise ValueError(
            "a video is a path or a file's bytes. Store an array of frames as Frames()"
        )
    if isinstance(kind, fields.Image):
        return raw_images.encode(value) if kind.raw else images.encode(value)
    if not isinstance(rate, numbers.Integral) or not 0 < int(rate) < 2**31:
        raise ValueError("samples need their rate: give (samples, rate), or a field named *_rate")
    return sounds.encode(value, int(rate))


def named_location(path: str, folder: str) -> str:
    """Where the file that a row names lies: beside its table, or else in the working folder."""
    if is_url(path):
        raise ValueError("URLs in rows are not fetched; download the files, or use a transform")
    if is_url(folder) and not os.path.isabs(path):
        return f"{folder}/{path}"
    # A file of that name in the working folder may well be another one.
    if folder and not (os.path.isabs(path) or os.path.isdir(folder)):
        raise ValueError(
            f"{path} is named by a table inside an archive. Unpack it, and convert the folder"
        )
    if "\0" in path:
        raise ValueError(f"there is no file {path}")
    beside = os.path.join(folder, path)
    return beside if os.path.exists(beside) else os.path.abspath(path)


def read_named(path: str, folder: str) -> bytes:
    """A media file that a row names."""
    with contextlib.suppress(FileNotFoundError):
        if is_url(found := named_location(path, folder)):
            return open_store(folder).read(path)
        if os.path.isfile(found):
            if os.path.getsize(found) > MAX_RECORD_BYTES:
                raise ValueError(f"the file is over the limit of {MAX_RECORD_BYTES:,} bytes")
            return pathlib.Path(found).read_bytes()
    raise ValueError(f"there is no file {path}")
