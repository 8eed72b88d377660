"""Python iterables of dicts, and jaxfeed's own datasets."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.reading.base import BadRow, Context, Input, Item, Piece, Report
from jaxfeed.conversion.reading.files import File
from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import Node, Source, nodes_in
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.sources.arrays import ArraySource
from jaxfeed.datasets.sources.files import FileSource
from jaxfeed.datasets.views.with_index import WithIndex
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import InputError
from jaxfeed.media.images import ImageFile
from jaxfeed.media.raw_images import RawImageFile
from jaxfeed.media.sounds import AudioFile
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column, Columns
from jaxfeed.schema.marks import ClassId, ClassIds, JsonObject
from jaxfeed.schema.snapshots import TOO_LARGE, snapshot_and_size
from jaxfeed.storage.format.frames import FrameFile


class _Iterable(Piece):
    name, size, portable = "the input", 0, False

    def __init__(self, rows: Iterable[Any], has_transform: bool) -> None:
        self._rows, self._has_transform = rows, has_transform

    def read(self, report: Report) -> Iterator[Item]:
        unreported = 0
        for number, row in enumerate(self._rows):
            row, size = snapshot_and_size(row)
            is_too_large = size > MAX_RECORD_BYTES and not self._has_transform
            yield number, BadRow(TOO_LARGE) if is_too_large else row, size
            unreported += size
            if number % 64 == 0:
                report(unreported)
                unreported = 0


def from_iterable(rows: Iterable[Any]) -> Input:
    return Input(lambda context: [_Iterable(rows, context.has_transform)])


def typed(row: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """Marks the values whose type does not show, so that it lasts through a transform."""
    for name, column in columns.items():
        kind, value = column.type, row.get(name)
        if isinstance(kind, dict) and value is not None:
            typed(value, kind)
        elif kind == fields.Image(raw=True) and isinstance(value, bytes):
            row[name] = RawImageFile(value)
        elif isinstance(kind, fields.Image | fields.Audio) and isinstance(value, bytes):
            row[name] = (ImageFile if isinstance(kind, fields.Image) else AudioFile)(value)
        elif isinstance(kind, fields.Frames) and isinstance(value, list):
            row[name] = list(map(FrameFile, value))
        elif isinstance(kind, fields.Images) and isinstance(value, list):
            row[name] = [ImageFile(each) if isinstance(each, bytes) else each for each in value]
        elif isinstance(kind, fields.Label) and value is not None:
            row[name] = ClassId(value, kind)
        elif isinstance(kind, fields.Array) and kind.names and isinstance(value, np.ndarray):
            row[name] = ClassIds.of(value, kind.names)
        elif isinstance(kind, fields.Json) and isinstance(value, dict):
            row[name] = JsonObject(value)
    return row


def _types(columns: Columns) -> Columns:
    return {
        name: Column(_types(column.type) if isinstance(column.type, dict) else column.type)
        for name, column in columns.items()
        if (isinstance(column.type, dict | fields.Json) and not column.notes)
        or column.type == fields.Images()
    }


class DatasetRows(Piece):
    def __init__(self, data: Dataset, start: int, stop: int) -> None:
        node = node_of(data)
        self._node = node.with_files(list(node.spec.columns or ()))
        self._start, self._stop = start, stop
        self.name, self.size = "the dataset", (stop - start) * node.spec.row_bytes
        self.portable = not (node.spec.runs_user_code or nodes_in(node, ArraySource))

    def read(self, report: Report) -> Iterator[Item]:
        spec, number = self._node.spec, self._start
        for request in scanning.scan_allowed(self._node, self._start, self._stop):
            for row in read_rows(self._node, request):
                for document in _documents_in(row, spec):
                    document, size = snapshot_and_size(document)
                    yield number, typed(document, spec.columns or {}), size
                number += 1
            report(len(request.keys) * spec.row_bytes)


def _has_separators(spec: Spec) -> bool:
    """Whether a row holds several documents, as a token file with an `eos_id` does."""
    return spec.document_separators != {None} and not spec.is_packed


def _documents_in(row: dict[str, Any], spec: Spec) -> Iterator[dict[str, Any]]:
    if not _has_separators(spec):
        yield row
        return
    (separator,), tokens = spec.document_separators, row["tokens"]
    assert separator is not None
    ends = np.flatnonzero((tokens[1:] if separator.starts else tokens[:-1]) == separator.id) + 1
    for start, end in itertools.pairwise([0, *ends.tolist(), len(tokens)]):
        yield {"tokens": tokens[start:end]}


def _kept_nested_fields(node: Node) -> list[str] | None:
    """The paths of all fields, unless each dict has the fields that it was stored with."""
    columns = node.spec.columns or {}
    paths = set(field_paths.paths_below(columns))
    for source in tracing.sources_in(node):
        stored = source.all_columns if isinstance(source, FileSource) else {}
        nested = (path for path in field_paths.paths_below(stored) if len(path) > 1)
        if any(path[0] in columns and path not in paths for path in nested):
            return sorted(map(json.dumps, paths))
    return None


def _identity(node: Node) -> list[Any] | None:
    """What settles the rows of a dataset that changes no values, if anything does."""
    if not node.spec.columns or nodes_in(node, ArraySource):  # whose fingerprint is of a sample
        return None
    identity: list[Any] = [node.fingerprint, list(node.spec.columns)]
    identity += filter(None, [tracing.fingerprint_of_exclusions(node), _kept_nested_fields(node)])
    # A fingerprint does not say which side of a zip gives a field, or which rows an index counts.
    for view in [*nodes_in(node, Zip), *nodes_in(node, WithIndex)]:
        for child in view.children:
            identity.append([child.fingerprint, *field_paths.paths_below(child.spec.columns or {})])
    return identity


def _origin(source: Source) -> str:
    split = source.opening and source.opening.arguments.get("split")
    return f"{source.opening.path}/{split}" if source.opening and split else source.location


def from_dataset(data: Dataset) -> Input:
    node = node_of(data)
    length, spec, sources = len(data), node.spec, list(tracing.sources_in(node))
    is_plain = not spec.runs_user_code and not spec.changes_values

    is_tokens_alone = is_plain and list(spec.columns or ()) == ["tokens"]
    if _has_separators(spec) and not (is_tokens_alone and len(spec.document_separators) == 1):
        raise InputError(
            "Converting this would lose the ends of documents that eos_id or bos_id marks. Convert "
            "each set of token files alone, which stores its documents apart, and go on from that."
        )

    def pieces(context: Context) -> list[Piece]:
        step = max(1, context.piece_bytes // max(1, spec.row_bytes) if is_plain else length)
        return [DatasetRows(data, at, min(at + step, length)) for at in range(0, length, step)]

    types = _types(spec.columns or {})
    tokenizer = None if spec.runs_user_code else spec.tokenizer
    if tokenizer:
        names = [n for n in tokenizer.get("fields", ["tokens"]) if n in (spec.columns or ())]
        tokenizer = tokenizer | {"fields": names} if "fields" in tokenizer else tokenizer
        tokenizer = tokenizer if names else None
    return Input(
        pieces,
        length * spec.row_bytes,
        _identity(node) if is_plain else None,
        types,
        in_place=[File(*file) for source in sources for file in source.files],
        tokenizer=tokenizer,
        loaded_from=list(map(_origin, sources)),
    )
