"""The column of some image files, and the refusal of one that would not give their values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.typing.array_types import common_shape
from jaxfeed.conversion.typing.widening import DECLARED, NO_FRAMES, PLAIN_IMAGE, declaration
from jaxfeed.errors import InputError
from jaxfeed.media import images, raw_images
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Column, Shape, leaves

# A note on a column that is not raw, though a file of it has palette indices or wide numbers.
_LOSES_VALUES = "loses_values"


class Probed(NamedTuple):
    shape: tuple[int, int, int]
    dtype: str | None = None
    loses_values: bool = False


def probe(kind: fields.Image, file: bytes) -> Probed:
    images.refuse_pages(file)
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
    return _notes(raw_images.has_raw_values(file) for files in clips for file in files)


def _notes(lose_values: Iterable[bool]) -> frozenset[str]:
    return frozenset(_LOSES_VALUES if loses else PLAIN_IMAGE for loses in lose_values)


def image_column(kind: fields.Image, files: Iterable[Probed]) -> Column:
    distinct = set(files)
    dtypes = [file.dtype for file in distinct if file.dtype]
    return Column(
        kind,
        decoded=common_shape({file.shape for file in distinct}),
        notes=_notes(file.loses_values for file in distinct),
        raw_dtype=np.result_type(*dtypes).name if dtypes else None,
    )


def refuse_lost_values(rows: Column) -> None:
    """Raises for a field of images that all lose their values, unless its type is declared."""
    assert isinstance(rows.type, dict)
    for path, column in leaves(rows.type):
        if _LOSES_VALUES in column.notes and not column.notes & {PLAIN_IMAGE, DECLARED}:
            raw = declaration(path, "Image(raw=True)")
            if isinstance(column.type, fields.Frames):
                raw = "a transform that decodes them into an array"
            raise InputError(
                f'All images in field "{field_paths.name_of(path)}" have a palette, 16 or 32-bit '
                "integers or floats. To keep those values, as for masks or depth maps, pass "
                f"{raw}. To read them as 8-bit grey or colours, pass "
                f"{declaration(path, type(column.type).__name__ + '()')}."
            )
