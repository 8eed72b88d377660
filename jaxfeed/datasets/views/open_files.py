"""Gives a media transform open files in place of their bytes, so that it reads only what it needs.

The files never leave the transform, which closes them.
"""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep_paths
from jaxfeed.datasets.core.nodes import Node, Selection, Transform
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.media.recordings import Notes, OpenFile
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Path, leaves
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.storage.record_parts import FileInRecord

# Smaller records are quicker to read whole, a batch at a time.
_LEAST_ROW_BYTES = 512 << 10
# Long recordings are few and are cropped again and again. For so many, it remembers all that
# is read besides the crop itself.
_MOST_KNOWN, _MOST_OTHER_BYTES = 4096, 4096

_Key = tuple[int, bool]


class _Known(NamedTuple):
    others: Row
    files: list[tuple[Callable[[], BinaryIO], Notes]]


def with_open_files(node: Node, names: Sequence[str]) -> Node:
    """The same rows, with these undecoded fields as open files wherever a source can give them."""
    if isinstance(node, Selection | Zip):
        return node.with_children([with_open_files(child, names) for child in node.children])
    if not isinstance(node, Stored) or node.spec.row_bytes < _LEAST_ROW_BYTES:
        return node
    no_rows = scanning.request_for(node, np.empty(0, np.int64))
    names = [name for name in names if node.open_files(name, no_rows) is not None]
    return OpenFiles(node, names) if names else node


class OpenFiles(Transform):
    reads_whole_rows = False

    def __init__(self, source: Stored, names: Sequence[str]) -> None:
        columns = source.spec.columns or {}
        self._source = source
        self._paths: dict[str, Path] = {name: field_paths.path_of(name, columns) for name in names}
        every = [path for path, _ in leaves(columns)]
        others = [path for path in every if path not in self._paths.values()]
        self._others = keep_paths(source, others) if others else None
        self._known: dict[_Key, _Known] = {}
        super().__init__(source)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def assemble(self, request: Request) -> Iterator[Row]:
        # Under "blocks" the files read through the cache, so they are other files.
        keys = [(key, request.order.shuffle == "blocks") for key in request.keys.tolist()]
        known = [self._known.get(key) for key in keys]
        new = self._open(request.take(np.flatnonzero([each is None for each in known])))
        for key, each in zip(keys, known, strict=True):
            if each is None:
                row, files = next(new)
                each = self._remember(key, row, files)
            if each is not None:
                row = snapshot(each.others)
                opened = [OpenFile(opener(), notes) for opener, notes in each.files]
            else:
                opened = [OpenFile(file, Notes()) for file in files]
            for path, file in zip(self._paths.values(), opened, strict=True):
                row = field_paths.with_value(row, path, file)
            yield row

    def _open(self, request: Request) -> Iterator[tuple[Row, Sequence[BinaryIO]]]:
        """Each row's other fields, and its files."""
        files = [self._source.open_files(name, request) or [] for name in self._paths]
        rows: Iterator[Row] = itertools.repeat({}, len(request.keys))
        if self._others is not None:
            rows = read_rows(self._others, request)
        yield from zip(rows, zip(*files, strict=True), strict=True)

    def _remember(self, key: _Key, others: Row, files: Sequence[BinaryIO]) -> _Known | None:
        """Nothing is evicted, since a shuffle comes back to all records equally soon."""
        if len(self._known) >= _MOST_KNOWN or len(pickle.dumps(others)) > _MOST_OTHER_BYTES:
            return None
        openers: list[Any] = [isinstance(f, FileInRecord) and f.opener() for f in files]
        if not all(openers):
            return None
        return self._known.setdefault(key, _Known(others, [(each, Notes()) for each in openers]))
