"""Adds each row's index as a field."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Part, Transform, Values
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column
from jaxfeed.support.hashing import Ints


class WithIndex(Transform):
    def __init__(self, child: Node, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise InputError(f"with_index takes the name of a new field, not {name!r}.")
        child.spec.check_has_no_buckets()
        if child.spec.regroups_rows and not child.spec.is_endless:
            raise InputError(
                'The rows of a sample or of a "whole" pack hold other records in every shuffled '
                "epoch, so an index would not name them. Call with_index before that."
            )
        self.name, rows = name, child.spec.length
        self._by_key: Ints | None = None
        if child.spec.has_own_order:
            self._by_key = np.argsort(child.keys_of(np.arange(rows)))
        super().__init__(child)

    def make_spec(self) -> Spec:
        spec = self.children[0].spec
        if spec.columns is None:
            return spec
        self._check_is_new(spec.columns)
        return spec.replace(columns=spec.columns | {self.name: Column(fields.Array(np.int64))})

    def _check_is_new(self, names: field_paths.Tree) -> None:
        if self.name in names:
            raise InputError(f"The rows have a field {self.name!r}. Pass with_index another name.")

    def assemble(self, request: Request, parts: Sequence[Part]) -> Values:
        indices = request.keys.copy() if self._by_key is None else self._by_key[request.keys]
        if self.spec.decodes_media or not self.spec.has_exact_columns:
            return self._rows(parts[0], indices)
        return parts[0].batch() | {self.name: indices}

    def _rows(self, part: Part, indices: Ints) -> Iterator[Row]:
        for row, index in zip(part.rows(), indices, strict=True):
            self._check_is_new(row)
            yield row | {self.name: index}

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        others = tuple(name for name in names if name != self.name)
        if not others:
            return None
        child = keep(self.children[0], others)
        return self.with_children([child]) if self.name in names else child

    def with_files(self, names: Sequence[str]) -> Node:
        return self.with_children([self.children[0].with_files(names)])

    def holder_of(self, field: str) -> int | None:
        return None if field == self.name else 0

    def assemble_spans(self, request: Request, parts: Sequence[Part]) -> Batch:
        return parts[0].spans()
