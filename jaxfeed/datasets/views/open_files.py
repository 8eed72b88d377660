"""Gives a media transform open files in place of their bytes, so that it reads only what it needs.

The files never leave the transform, which closes them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from jaxfeed.datasets import scanning
from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.nodes import Node, Part, Selection, Source, Transform
from jaxfeed.datasets.reader import read_rows
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.spec import Spec
from jaxfeed.datasets.views.keep import keep
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Path, leaves

# Smaller records are quicker to read whole, a batch at a time.
_LEAST_ROW_BYTES = 512 << 10


def with_open_files(node: Node, names: Sequence[str]) -> Node:
    """The same rows, with these undecoded fields as open files wherever a source can give them."""
    if isinstance(node, Selection | Zip):
        return node.with_children([with_open_files(child, names) for child in node.children])
    if not isinstance(node, Source) or node.spec.row_bytes < _LEAST_ROW_BYTES:
        return node
    no_rows = scanning.request_for(node, np.empty(0, np.int64))
    names = [name for name in names if node.open_files(name, no_rows) is not None]
    return OpenFiles(node, names) if names else node


class OpenFiles(Transform):
    reads_whole_rows = False

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        columns = source.spec.columns or {}
        self._source = source
        self._paths: dict[str, Path] = {name: field_paths.path_of(name, columns) for name in names}
        every = [path for path, _ in leaves(columns)]
        others = [path for path in every if path not in self._paths.values()]
        self._others: Node | None = None
        if others:
            other_names = tuple(map(field_paths.name_of, others))
            are_reached = [field_paths.find(name, columns) for name in other_names] == others
            self._others = keep(source, other_names) if are_reached else source
        super().__init__(source)

    def make_spec(self) -> Spec:
        return self.children[0].spec

    def assemble(self, request: Request, parts: Sequence[Part]) -> Iterator[Row]:
        files = {p: self._source.open_files(name, request) or [] for name, p in self._paths.items()}
        rows: Iterator[Row] = itertools.repeat({}, len(request.keys))
        if self._others is not None:
            rows = read_rows(self._others, request)
        for number, row in enumerate(rows):
            for path, each in files.items():
                row = field_paths.with_value(row, path, each[number])
            yield row
