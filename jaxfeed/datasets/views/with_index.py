"""Adds each row's index as a field."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Transform, Values
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column
from jaxfeed.support.hashing import Ints


class WithIndex(Transform):
    passes_media_on = True

    def __init__(self, child: Node, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"with_index takes the name of a new field, not {name!r}.")
        self.name, rows = name, child.spec.length_of_fixed_rows("Call with_index before that.")
        self._by_key: Ints | None = None
        if child.spec.has_own_order:
            self._by_key = np.argsort(child.keys_of(np.arange(rows)))
        super().__init__(child)

    def make_spec(self) -> Spec:
        spec = self.child.spec
        if spec.columns is None:
            return spec
        self._check_is_new(spec.columns)
        return spec.replace(columns=spec.columns | {self.name: Column(fields.Array(np.int64))})

    def _check_is_new(self, names: field_paths.Tree) -> None:
        if self.name in names:
            raise InputError(f"The rows have a field {self.name!r}. Pass with_index another name.")

    def assemble(self, request: Request) -> Values:
        indices = request.keys.copy() if self._by_key is None else self._by_key[request.keys]
        if self.spec.decodes_media or not self.spec.has_exact_columns:
            return self._rows(request, indices)
        return read_batch(self.child, request) | {self.name: indices}

    def _rows(self, request: Request, indices: Ints) -> Iterator[Row]:
        for row, index in zip(read_rows(self.child, request), indices, strict=True):
            self._check_is_new(row)
            yield row | {self.name: index}

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        others = tuple(name for name in names if name != self.name)
        if not others:
            return None
        child = keep(self.child, others)
        return self.with_children([child]) if self.name in names else child

    def holder_of(self, field: str) -> int | None:
        return None if field == self.name else 0
