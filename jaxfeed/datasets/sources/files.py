"""What sources that are read from files share: choosing fields, and decoding media."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.keep import kept_columns
from jaxfeed.datasets.core.nodes import Node, Source, Values
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError
from jaxfeed.media import images, raw_images, sounds
from jaxfeed.media.videos import IndexedVideo
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Shape
from jaxfeed.schema.joining import rate_fields


class FileSource(Source):
    """A column with a `decoded` shape is decoded; one without stays a file."""

    def __init__(self, location: str, spec: Spec, decode: bool) -> None:
        assert spec.columns is not None
        self.location, self.spec = location, spec
        self.all_columns = spec.columns  # whatever is kept
        self._set_columns(spec.columns if decode else _as_files(spec.columns, spec.columns))

    @abc.abstractmethod
    def read_undecoded(self, request: Request) -> Batch:
        """The fields in `self.columns`, with media as the bytes of their files."""

    def _set_columns(self, columns: Columns) -> None:
        self.columns = columns
        self.spec = self.spec.replace(columns=columns, decodes_media=_has_media(columns))

    def _with_columns(self, columns: Columns) -> Self:
        changed = copy.copy(self)
        changed._set_columns(columns)
        return changed

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        columns = kept_columns(self.columns, names)
        rates = rate_fields(columns)
        if all(name in columns or name in rates for name in names):
            return self._with_columns(columns)
        return None  # a rate without its audio, which must be decoded all the same

    def with_files(self, names: Sequence[str]) -> Node:
        return self._with_columns(_as_files(self.columns, names))

    def read(self, request: Request) -> Values:
        request.stopwatch.enter("read")
        batch = self.read_undecoded(request)
        return self._decoded_rows(batch, request) if self.spec.decodes_media else batch

    def _decoded_rows(self, batch: Batch, request: Request) -> Iterator[Row]:
        for number, row in enumerate(batches.each(batch, len(request.keys))):
            request.stopwatch.enter("decode")
            self._decode_in_place(row, self.columns, request, number)
            yield row

    def _decode_in_place(self, row: Row, columns: Columns, request: Request, number: int) -> None:
        for name, column in columns.items():
            value = row[name]
            if isinstance(column.type, dict) and value is not None:
                self._decode_in_place(value, column.type, request, number)
            if column.decoded is None:
                continue
            try:
                if isinstance(column.type, fields.Audio):
                    samples_and_rate = (None, None) if value is None else sounds.decode(value)
                    row[name], row[f"{name}_rate"] = samples_and_rate
                elif value is not None:
                    row[name] = _decoded(value, column)
            except Exception as error:
                self._raise_for(name, request, number, error)

    def _raise_for(self, field: str, request: Request, row: int, error: Exception) -> NoReturn:
        """Blames this row's record for an error of decoding."""
        if isinstance(error, InputError):  # a decoder is not installed
            raise error
        what = f"Decoding field {field!r} of {self.location}"
        raise tracing.failure(self, request, row, what, error) from error


def _decoded(value: Any, column: Column) -> Any:
    if isinstance(column.type, fields.Frames):
        return _decode_frames(value, (column.decoded or ())[1:])
    if isinstance(column.type, fields.Images):
        return images.ImageList(map(images.decode, value))
    if isinstance(column.type, fields.Video):
        return IndexedVideo.in_memory(value).decode()
    return raw_images.decode(value, column.raw_dtype) if column.raw_dtype else images.decode(value)


def _decode_frames(files: Sequence[bytes], frame: Shape) -> NDArray[np.uint8]:
    """The frames, stacked. `frame` is their shape, as far as the schema says it."""
    if not files:
        return np.empty((0, *(size or 0 for size in frame)), np.uint8)
    first = images.decode(files[0])
    stacked = np.empty((len(files), *first.shape), np.uint8)
    stacked[0] = first
    for number in range(1, len(files)):
        stacked[number] = images.decode(files[number])
    return stacked


def _has_media(columns: Columns) -> bool:
    return any(
        _has_media(column.type) if isinstance(column.type, dict) else column.decoded is not None
        for column in columns.values()
    )


def _as_files(columns: Columns, names: Collection[str]) -> Columns:
    def undecoded(column: Column) -> Column:
        kind = _as_files(column.type, column.type) if isinstance(column.type, dict) else column.type
        return dataclasses.replace(column, type=kind, decoded=None)

    for path in filter(None, [field_paths.find(name, columns) for name in names]):
        outer: Any = field_paths.column_at(columns, path[:-1]).type if path[1:] else columns
        columns = field_paths.with_value(columns, path, undecoded(outer[path[-1]]))
    return columns
