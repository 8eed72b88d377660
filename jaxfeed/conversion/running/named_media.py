"""Finds the media files that a table names by path, since a change in them changes the records."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.base import Context, Input, parsed_rows, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths, listing
from jaxfeed.storage.columns import Columns
from jaxfeed.support.paths import is_url

_TABLES = {"csv", "tsv", "json", "jsonl", "parquet", "arrow"}


def with_named_media(source: Input, declared: Columns) -> Input:
    """The input with the files that its rows name in the fields that are declared as media."""
    if not set(source.format.split(", ")) <= _TABLES or not _has_media(declared):
        return source
    found: dict[str, File] = {}
    # A table that cannot be read is left for the conversion to report.
    with contextlib.suppress(InputError), read_errors(source.files[0].url):
        for folder, value in _values_in(source, declared):
            if not isinstance(value, str):
                break  # the table holds the media itself
            if is_url(folder):  # a request for each file would take as long as reading it
                return dataclasses.replace(source, identity=None)
            beside = os.path.join(folder, value)
            path = beside if os.path.exists(beside) else os.path.abspath(value)
            if file := listing.find_file(path):
                found[path] = File(*file)
    return dataclasses.replace(source, in_place=list(found.values()))


def _values_in(source: Input, declared: Columns) -> Iterator[tuple[str, Any]]:
    for piece in source.pieces(Context(max(1, source.size), declared, list, {}, False)):
        for _, row, _ in parsed_rows(piece):
            yield from ((piece.folder, value) for value in _media_values(row, declared))


def _has_media(columns: Columns) -> bool:
    return any(
        _has_media(kind)
        if isinstance(kind, dict)
        else isinstance(kind, fields.Image | fields.Audio | fields.Frames)
        for kind in (column.type for column in columns.values())
    )


def _media_values(row: Any, columns: Columns) -> Iterator[Any]:
    for name, column in columns.items():
        path = field_paths.find(name, row) if isinstance(row, Mapping) else None
        value = None if path is None else field_paths.get(row, path)
        if isinstance(column.type, dict):
            yield from _media_values(value, column.type)
        elif isinstance(column.type, fields.Image | fields.Audio) and value is not None:
            yield value
        elif isinstance(column.type, fields.Frames) and isinstance(value, list):
            yield from value
