"""What datasets that are read from files share: choosing fields, and decoding media."""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Self

from jaxfeed import fields
from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.maps import Keep, kept_names
from jaxfeed.datasets.request import Request, Traits
from jaxfeed.errors import InputError
from jaxfeed.media import images, sounds
from jaxfeed.storage.columns import Column, Columns


class FileDataset(Dataset):
    """A column with a `decoded` shape is decoded; one without stays a file."""

    def __init__(self, where: str, traits: Traits, decode: bool) -> None:
        assert traits.columns is not None
        self._where, self._traits = where, traits
        self._set_columns(traits.columns if decode else _as_files(traits.columns, traits.columns))

    def __str__(self) -> str:
        return self._where

    @abc.abstractmethod
    def _undecoded(self, request: Request) -> Batch:
        """The fields in `self._columns`, with media as the bytes of their files."""

    def _set_columns(self, columns: Columns) -> None:
        self._columns, self._decodes = columns, _has_media(columns)
        has = self._traits.has | {"decode"} if self._decodes else self._traits.has - {"decode"}
        self._traits = self._traits.but(columns=columns, has=has)

    def _with_columns(self, columns: Columns) -> Self:
        changed = copy.copy(self)
        changed._set_columns(columns)
        return changed

    def _keep(self, names: tuple[str, ...]) -> Dataset:
        columns, _ = kept_names(self._columns, names)
        if all(name in columns or name.removesuffix("_rate") in columns for name in names):
            return self._with_columns(columns)
        return Keep(self, names)

    def _encoded(self, names: Sequence[str]) -> Dataset:
        return self._with_columns(_as_files(self._columns, names))

    def _batch(self, request: Request) -> Batch:
        return super()._batch(request) if self._decodes else self._undecoded(request)

    def _rows(self, request: Request) -> Iterator[Row]:
        for at, row in enumerate(batches.each(self._undecoded(request), len(request.keys))):
            if self._decodes:
                request.trace.enter("decode")
                self._decode(row, self._columns, request, at)
            yield row

    def _decode(self, row: Row, columns: Columns, request: Request, at: int) -> None:
        for name, column in columns.items():
            value = row[name]
            if isinstance(column.type, dict) and value is not None:
                self._decode(value, column.type, request, at)
            if column.decoded is None:
                continue
            try:
                if isinstance(column.type, fields.Audio):
                    both = (None, None) if value is None else sounds.decode(value)
                    row[name], row[f"{name}_rate"] = both
                elif value is not None:
                    row[name] = images.decode(value)
            except InputError:  # a decoder is not installed
                raise
            except Exception as error:
                what = f"Decoding field {name!r} of {self._where}"
                raise self._failure(request, at, what, error) from error


def _has_media(columns: Columns) -> bool:
    return any(
        _has_media(column.type) if isinstance(column.type, dict) else column.decoded is not None
        for column in columns.values()
    )


def _as_files(columns: Columns, names: Collection[str]) -> Columns:
    def undecoded(column: Column) -> Column:
        kind = _as_files(column.type, column.type) if isinstance(column.type, dict) else column.type
        return dataclasses.replace(column, type=kind, decoded=None)

    return {name: undecoded(c) if name in names else c for name, c in columns.items()}
