"""The type of a field that is not a dict and is not declared, from a list of its values."""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.typing import image_columns
from jaxfeed.conversion.typing.array_types import (
    JSON,
    PYTHON_NUMBERS,
    array_column,
    common_shape,
    of_arrays,
)
from jaxfeed.conversion.typing.widening import Misfit, clash, common_frames, declaration, widen
from jaxfeed.media import images, raw_images, sounds
from jaxfeed.storage import json_values
from jaxfeed.storage.columns import Column, Path
from jaxfeed.storage.frames import FrameFile
from jaxfeed.storage.json_values import JsonObject, JsonValue
from jaxfeed.storage.labels import ClassId

Seen = tuple[Column, Any]  # a column, and values that are ready for the codec


def each_of(
    values: Sequence[Any], path: Path, verdict: str, function: Any, *more: Any
) -> list[Any]:
    results = []
    for arguments in zip(values, *more, strict=True):
        try:
            results.append(function(*arguments))
        except (ValueError, TypeError, OverflowError, OSError, SyntaxError, EOFError) as error:
            missing_package = isinstance(error.__cause__, ImportError)
            if missing_package or (isinstance(error, OSError) and error.errno):
                raise
            raise Misfit(f"is {show(arguments[0])}, which {verdict}: {error}", path) from error
    return results


def show(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > 8:
        return f"a {value.dtype} array of shape {value.shape}"
    if isinstance(value, bytes) and len(value) > 30:
        return f"{len(value):,} bytes"
    if isinstance(value, int) and value.bit_length() > 256:
        return "a huge integer"
    return f"the text {reprlib.repr(value)}" if isinstance(value, str) else reprlib.repr(value)


class _Sound(bytes):
    frames: int


def media_column(kind: fields.Field, files: list[Any], path: Path, rates: Any) -> Column:
    """Also notes the frames of each audio file in `files`, for the index."""
    if isinstance(kind, fields.Image):
        probe = functools.partial(image_columns.probe, kind)
        probed = each_of(files, path, "cannot be read as an image", probe)
        return image_columns.image_column(kind, probed)
    if isinstance(kind, fields.Frames):
        clips = each_of(files, path, "cannot be read as frames", image_columns.probe_frames)
        notes = image_columns.notes_of_frames(files)
        return Column(kind, decoded=functools.reduce(common_frames, set(clips)), notes=notes)
    shapes = []
    for at, (frames, channels, rate) in enumerate(
        each_of(files, path, "cannot be read as audio", sounds.probe_whole)
    ):
        if rates is not None and rates[at] is not None and rates[at] != rate:
            raise Misfit(
                f"has the rate {rate}, but the field {path[-1]}_rate says {rates[at]!r}", path
            )
        files[at] = _Sound(files[at])
        files[at].frames = frames
        shapes.append((frames, channels))
    return Column(kind, decoded=common_shape(set(shapes)))


def infer(values: list[Any], types: set[type], hint: Column | None, path: Path, rates: Any) -> Seen:
    if len(types) == 1:
        groups: dict[Any, Any] = {None: range(len(values))}
    else:
        groups = {}
        for at, value in enumerate(values):
            groups.setdefault(type(value), []).append(at)
    ready = list(values)
    for where in groups.values():
        alike = values if len(groups) == 1 else [values[at] for at in where]
        columns, converted = _of_one_type(alike, hint, path, rates if len(groups) == 1 else None)
        for column in columns:
            try:
                hint = widen(hint, column, path)
            except Misfit:
                assert hint is not None
                raise clash(f"is {show(alike[0])}", hint, column, path) from None
        if len(groups) == 1:
            ready = converted
        else:
            for at, value in zip(where, converted, strict=True):
                ready[at] = value
    assert hint is not None
    return hint, ready


def _of_one_type(
    values: list[Any], hint: Column | None, path: Path, rates: Any
) -> tuple[list[Column], Any]:
    first = values[0]
    if isinstance(first, str):
        return [Column(fields.Text())], values
    if type(first) in PYTHON_NUMBERS:
        array = _python_numbers(values, path)
        return [array_column(array.dtype, (), [array], hint, path)], array
    if isinstance(first, ClassId):
        labels = {id(value.label): value.label for value in values}.values()
        return [Column(label) for label in labels], values
    if isinstance(first, images.ImageFile | sounds.AudioFile):
        image = fields.Image(raw=isinstance(first, raw_images.RawImageFile))
        kind = image if isinstance(first, images.ImageFile) else fields.Audio()
        files = list(values)
        return [media_column(kind, files, path, rates)], files
    if isinstance(first, bytes | bytearray | memoryview):
        return [Column(fields.Bytes())], list(map(bytes, values))
    if isinstance(first, JsonObject | JsonValue):
        return [JSON], values
    if isinstance(first, Mapping):
        return [Column({})], values  # among values of other types, so it will be refused
    if isinstance(first, list | tuple) and _are_frames(values):
        return [media_column(fields.Frames(), values, path, None)], values
    if isinstance(first, list | tuple | np.ndarray | np.generic):
        return of_arrays(values, hint, path)
    if type(first).__module__.startswith("PIL."):
        files = each_of(values, path, "cannot be stored", images.encode)
        return [media_column(fields.Image(), files, path, None)], files
    for base in (bool, int, float):  # an enum, say
        if isinstance(first, base):
            return _of_one_type(list(map(base, values)), hint, path, rates)
    if (plain := json_values.plain_scalar(first)) is not first or hasattr(first, "__array__"):
        convert = json_values.plain_scalar if plain is not first else np.asarray
        return _of_one_type(each_of(values, path, "cannot be stored", convert), hint, path, rates)
    raise Misfit(
        f"is a {type(first).__name__}, which cannot be stored. Turn it into text, bytes or numbers "
        "in a transform; for the path of a media file, declare the field as Image() or Audio()",
        path,
    )


def _are_frames(lists: list[Any]) -> bool:
    return any(lists) and all(isinstance(item, FrameFile) for each in lists for item in each)


def _python_numbers(values: list[Any], path: Path) -> Any:
    with contextlib.suppress(OverflowError):
        return np.array(values, PYTHON_NUMBERS[type(values[0])])
    if min(values) >= 0 and max(values) < 2**64:
        return np.array(values, np.uint64)
    raise Misfit(
        f"is {show(max(values, key=abs))}, which is too large for 64 bits. To keep such values, "
        f"pass {declaration(path, 'Text()')}",
        path,
    )
