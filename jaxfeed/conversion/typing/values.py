"""The type of a field that is not a dict and is not declared, from a list of its values."""

from __future__ import annotations

import contextlib
import functools
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.media import images, raw_images, sounds, video_scan
from jaxfeed.media.videos import IndexedVideo, VideoFile
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Path, common_raw_dtype, common_shape, leaves
from jaxfeed.schema.marks import ClassId, ClassIds, JsonObject, JsonValue, plain_scalar
from jaxfeed.schema.widening import (
    DECLARED,
    EMPTY,
    LOSES_VALUES,
    NATURAL,
    NO_FRAMES,
    PLAIN_IMAGE,
    STORED,
    WIDE,
    Misfit,
    clash,
    common_frames,
    declaration,
    widen,
)
from jaxfeed.storage.format.frames import FrameFile

_PYTHON_NUMBERS: dict[type, Any] = {bool: bool, int: np.int64, float: np.float64, complex: complex}
_JSON = Column(fields.Json())
_EMPTY_LIST = Column(fields.Json(), notes=frozenset({EMPTY}))


def _of_arrays(values: list[Any], hint: Column | None, path: Path) -> tuple[list[Column], Any]:
    columns, arrays = [], []
    alike: dict[Any, list[Any]] = {}
    for value in values:
        if isinstance(value, list | tuple):
            array = _rectangular(value, 0) if value else np.empty(0)
        elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
            raise Misfit("is a masked array. Fill it, and store the mask as a field", path)
        else:
            array = None if value.dtype.kind in "OUST" else value
        if array is None or (isinstance(value, list | tuple) and not value):
            columns.append(_JSON if array is None else _EMPTY_LIST)
        else:
            alike.setdefault((array.dtype, array.ndim), []).append(array)
        arrays.append(array)
    columns = list({id(column): column for column in columns}.values())
    for (dtype, _), some in alike.items():
        shape = common_shape(*{array.shape for array in some})
        columns.append(array_column(dtype, shape, some, hint, path))
    return columns, arrays


def _rectangular(value: Any, depth: int) -> Any:
    """A list as an array, or None if an array would not hold it exactly."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.kind in "biuf" and value.size else None
    types = set(map(type, value))
    try:
        if types == {int} or types == {bool} or types == {float}:
            return np.array(value, _PYTHON_NUMBERS[types.pop()])
        if types == {int, float}:
            array = np.array(value, np.float64)
            return array if array.tolist() == list(value) or np.nanmax(abs(array)) < 2**53 else None
    except OverflowError:
        return None
    if len(types) == 1 and issubclass(next(iter(types)), np.number | np.bool_):
        return np.array(value)
    if not types or not types <= {list, tuple, np.ndarray} or depth >= 16:
        return None
    parts = []
    for item in value:
        parts.append(_rectangular(item, depth + 1))
        if parts[-1] is None or parts[-1].shape != parts[0].shape:
            return None
    dtypes = {part.dtype for part in parts}
    if dtypes == {np.dtype("i8"), np.dtype("f8")}:
        return None if _is_wide([p for p in parts if p.dtype == "i8"]) else np.stack(parts)
    return np.stack(parts) if len(dtypes) == 1 else None


def _is_wide(arrays: list[Any]) -> bool:
    flat = _flat(arrays)
    return bool(flat.size and (flat.max() > 2**53 or flat.min() < -(2**53)))


def array_column(
    dtype: Any, shape: Any, arrays: list[Any], hint: Column | None, path: Path
) -> Column:
    """The column of these arrays. In an append it has the stored dtype, if that holds them."""
    try:
        kind = fields.Array(dtype, shape)
    except InputError as error:
        raise Misfit(f"cannot be stored. {str(error).rstrip('.')}", path) from None
    if hint and STORED in hint.notes and isinstance(hint.type, fields.Array):
        if _holds(hint.type.dtype, kind.dtype, arrays):
            kind = fields.Array(hint.type.dtype, shape)
    if names := _class_names(arrays):
        kind = fields.Array(kind.dtype, shape, names=names)
    notes = {NATURAL} if kind.dtype.kind == "u" else set()
    if kind.dtype.kind in "iu" and kind.dtype.itemsize == 8:
        flat = _flat(arrays)
        if _is_wide([flat]):
            notes.add(WIDE)
        if not flat.size or flat.min() >= 0:
            notes.add(NATURAL)
    return Column(kind, notes=frozenset(notes))


def _class_names(arrays: list[Any]) -> list[str] | None:
    first = arrays[0]
    if not isinstance(first, ClassIds) or first.dtype.kind not in "iu":
        return None
    alike = all(isinstance(array, ClassIds) and array.names == first.names for array in arrays)
    return first.names if alike else None


def _holds(dtype: np.dtype[Any], given: np.dtype[Any], arrays: list[Any]) -> bool:
    """Whether another dtype of numbers holds these arrays exactly."""
    if dtype == given or dtype.kind not in "iufV" or given.kind not in "iuf":
        return False
    flat = _flat(arrays)
    with np.errstate(all="ignore"):
        cast = flat.astype(dtype)
        same_sign = ((cast < 0) == (flat < 0)).all()
        return bool(same_sign) and np.array_equal(cast.astype(given), flat, equal_nan=True)


def _flat(arrays: list[Any]) -> Any:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None)


def _notes_of_images(files: Iterable[bytes]) -> frozenset[str]:
    return frozenset(LOSES_VALUES if raw_images.has_raw_values(f) else PLAIN_IMAGE for f in files)


def _column_of_image(kind: fields.Image, file: bytes) -> Column:
    images.refuse_pages(file)
    if not kind.raw:
        return Column(kind, decoded=images.probe(file), notes=_notes_of_images([file]))
    shape, dtype = raw_images.probe(file)
    return Column(kind, decoded=shape, notes=frozenset({PLAIN_IMAGE}), raw_dtype=dtype.name)


def _column_of_images(kind: fields.ImageListField, files: Sequence[bytes]) -> Column:
    if not files:
        return Column(kind, decoded=NO_FRAMES)
    shapes = list(dict.fromkeys(map(images.probe, files)))
    if isinstance(kind, fields.Images):
        for file in files:
            images.refuse_pages(file)
    elif len(shapes) > 1:
        raise ValueError(f"they must have one shape, not both {shapes[0]} and {shapes[1]}")
    count = None if isinstance(kind, fields.Images) else len(files)
    return Column(kind, decoded=(count, *common_shape(*shapes)), notes=_notes_of_images(files))


def _common_column(columns: list[Column]) -> Column:
    """Of single images, or lists of images, that have one type."""
    decoded = functools.reduce(common_frames, {each.decoded for each in columns if each.decoded})
    notes = frozenset(note for each in columns for note in each.notes)
    return replace(columns[0], decoded=decoded, notes=notes, raw_dtype=common_raw_dtype(columns))


def refuse_lost_values(rows: Column) -> None:
    """Raises for a field of images that all lose their values, unless its type is declared."""
    assert isinstance(rows.type, dict)
    for path, column in leaves(rows.type):
        if LOSES_VALUES in column.notes and not column.notes & {PLAIN_IMAGE, DECLARED}:
            raw = declaration(path, "Image(raw=True)")
            if isinstance(column.type, fields.ImageListField):
                raw = "a transform that decodes them into an array"
            raise InputError(
                f'All images in field "{field_paths.name_of(path)}" have a palette, 16 or 32-bit '
                "integers or floats. To keep those values, as for masks or depth maps, pass "
                f"{raw}. To read them as 8-bit grey or colours, pass "
                f"{declaration(path, type(column.type).__name__ + '()')}."
            )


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
            raise Misfit(f"is {_show(arguments[0])}, which {verdict}: {error}", path) from error
    return results


def _show(value: Any) -> str:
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
        probe = functools.partial(_column_of_image, kind)
        return _common_column(each_of(files, path, "cannot be read as an image", probe))
    if isinstance(kind, fields.ImageListField):
        what, probe = type(kind).__name__.lower(), functools.partial(_column_of_images, kind)
        return _common_column(each_of(files, path, f"cannot be read as {what}", probe))
    if isinstance(kind, fields.Video):
        files[:] = each_of(files, path, "cannot be read as a video", video_scan.scanned)
        return Column(kind, decoded=common_shape(*{IndexedVideo.in_memory(f).shape for f in files}))
    shapes = []
    probed = each_of(files, path, "cannot be read as audio", sounds.probe_whole)
    for at, (frames, channels, rate) in enumerate(probed):
        if rates is not None and rates[at] is not None and rates[at] != rate:
            raise Misfit(
                f"has the rate {rate}, but the field {path[-1]}_rate says {rates[at]!r}", path
            )
        files[at] = _Sound(files[at])
        files[at].frames = frames
        shapes.append((frames, channels))
    return Column(kind, decoded=common_shape(*set(shapes)))


def infer(values: list[Any], types: set[type], hint: Column | None, path: Path, rates: Any) -> Seen:
    """The column that holds `hint` and these values, which are of these types."""
    if len(types) > 1:
        places: dict[type, list[int]] = {}
        for at, value in enumerate(values):
            places.setdefault(type(value), []).append(at)
        ready = list(values)
        for kind, where in places.items():
            hint, converted = infer([values[at] for at in where], {kind}, hint, path, None)
            for at, value in zip(where, converted, strict=True):
                ready[at] = value
    else:
        columns, ready = _of_one_type(values, hint, path, rates)
        for column in columns:
            try:
                hint = widen(hint, column, path)
            except Misfit:
                assert hint is not None
                raise clash(f"is {_show(values[0])}", hint, column, path) from None
    assert hint is not None
    return hint, ready


def _of_one_type(
    values: list[Any], hint: Column | None, path: Path, rates: Any
) -> tuple[list[Column], Any]:
    first = values[0]
    if isinstance(first, str):
        return [Column(fields.Text())], values
    if type(first) in _PYTHON_NUMBERS:
        array = _python_numbers(values, path)
        return [array_column(array.dtype, (), [array], hint, path)], array
    if isinstance(first, ClassId):
        labels = {id(value.label): value.label for value in values}.values()
        return [Column(label) for label in labels], values
    if kind := _media_kind(values):
        files = list(values)
        if _is_pillows(first) or kind == fields.Images():
            encode = images.encode if _is_pillows(first) else _image_files
            files = each_of(values, path, "cannot be stored", encode)
        return [media_column(kind, files, path, rates)], files
    if isinstance(first, bytes | bytearray | memoryview):
        return [Column(fields.Bytes())], list(map(bytes, values))
    if isinstance(first, JsonObject | JsonValue):
        return [_JSON], values
    if isinstance(first, Mapping):
        return [Column({})], values  # among values of other types, so it will be refused
    if isinstance(first, list | tuple | np.ndarray | np.generic):
        return _of_arrays(values, hint, path)
    for base in (bool, int, float):  # an enum, say
        if isinstance(first, base):
            return _of_one_type(list(map(base, values)), hint, path, rates)
    if (plain := plain_scalar(first)) is not first or hasattr(first, "__array__"):
        convert = plain_scalar if plain is not first else np.asarray
        return _of_one_type(each_of(values, path, "cannot be stored", convert), hint, path, rates)
    raise Misfit(
        f"is a {type(first).__name__}, which cannot be stored. Turn it into text, bytes or numbers "
        "in a transform; for the path of a media file, declare the field as Image(), Audio() or "
        "Video()",
        path,
    )


def _media_kind(values: list[Any]) -> fields.MediaField | None:
    """The type that values of one class show, if they are media."""
    first = values[0]
    if isinstance(first, images.ImageFile) or _is_pillows(first):
        return fields.Image(raw=isinstance(first, raw_images.RawImageFile))
    if isinstance(first, sounds.AudioFile | VideoFile):
        return fields.Video() if isinstance(first, VideoFile) else fields.Audio()
    if isinstance(first, list | tuple) and any(values):
        if all(isinstance(item, FrameFile) for each in values for item in each):
            return fields.Frames()
        if all(type(i) is images.ImageFile or _is_pillows(i) for each in values for i in each):
            return fields.Images()
    return None


def _is_pillows(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _image_files(items: Sequence[Any]) -> list[bytes]:
    return [item if isinstance(item, bytes) else images.encode(item) for item in items]


def _python_numbers(values: list[Any], path: Path) -> Any:
    with contextlib.suppress(OverflowError):
        return np.array(values, _PYTHON_NUMBERS[type(values[0])])
    if min(values) >= 0 and max(values) < 2**64:
        return np.array(values, np.uint64)
    raise Misfit(
        f"is {_show(max(values, key=abs))}, which is too large for 64 bits. To keep such values, "
        f"pass {declaration(path, 'Text()')}",
        path,
    )
