"""The column of some image files, and the warning for values that it will not give."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.array_types import common_shape
from jaxfeed.conversion.widening import NO_FRAMES, declaration
from jaxfeed.media import images, raw_images
from jaxfeed.storage import field_paths, manifest
from jaxfeed.storage.columns import Column, Columns, Path, Shape
from jaxfeed.storage.stores import open_store

_log = logging.getLogger("jaxfeed")

# A note on a column that is not raw, though a file of it has palette indices or wide numbers.
_LOSES_VALUES = "loses_values"


class Probed(NamedTuple):
    shape: tuple[int, int, int]
    dtype: str | None = None
    loses_values: bool = False


def probe(kind: fields.Image, file: bytes) -> Probed:
    if kind.raw:
        shape, dtype = raw_images.probe(file)
        return Probed(shape, dtype.name)
    return Probed(images.probe(file), loses_values=raw_images.has_raw_values(file))


def probe_frames(files: Sequence[bytes]) -> Shape:
    shapes = list(dict.fromkeys(map(images.probe, files)))
    if len(shapes) > 1:
        raise ValueError(f"they must have one shape, not both {shapes[0]} and {shapes[1]}")
    return (len(files), *shapes[0]) if files else NO_FRAMES


def notes_of_frames(clips: Iterable[Sequence[bytes]]) -> frozenset[str]:
    loses_values = any(raw_images.has_raw_values(file) for files in clips for file in files)
    return frozenset({_LOSES_VALUES} if loses_values else ())


def image_column(kind: fields.Image, files: Iterable[Probed]) -> Column:
    distinct = set(files)
    dtypes = [file.dtype for file in distinct if file.dtype]
    return Column(
        kind,
        decoded=common_shape({file.shape for file in distinct}),
        notes=frozenset(_LOSES_VALUES for file in distinct if file.loses_values),
        raw_dtype=np.result_type(*dtypes).name if dtypes else None,
    )


def warn_of_lost_values(output: str, splits: Iterable[str]) -> None:
    """Once for each field, however many of these splits have it."""
    versions = (manifest.read(open_store(f"{output}/{split}"))[-1] for split in splits)
    for path, kind in dict(pair for each in versions for pair in _lossy(each.columns)).items():
        remedy = f"{declaration(path, 'Image(raw=True)')}, or raw_image in the command's --schema"
        if isinstance(kind, fields.Frames):
            remedy = "a transform that decodes them into an array"
        _log.warning(
            f'Field "{field_paths.name_of(path)}" has images with a palette, 16 or 32-bit integers '
            "or floats, and will be read as 8-bit grey or colours. If these are masks or depth "
            f"maps, convert again with {remedy}."
        )


def _lossy(columns: Columns, above: Path = ()) -> Iterator[tuple[Path, fields.Field]]:
    for name, column in columns.items():
        if isinstance(column.type, dict):
            yield from _lossy(column.type, (*above, name))
        elif _LOSES_VALUES in column.notes:
            yield (*above, name), column.type
