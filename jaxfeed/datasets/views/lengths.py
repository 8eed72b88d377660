"""The lengths that fields have after maps, known without running those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Selection, Transform, View
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.support.hashing import Ints

Declared = Mapping[str, ArrayLike | Callable[[Ints], ArrayLike]]


class DeclaredLengths(Transform):
    """The rows of a map, held to the lengths that were declared for them."""

    def __init__(self, mapped: Transform, declared: Declared) -> None:
        if not isinstance(declared, Mapping):
            raise InputError(f'lengths must be like {{"tokens": array}}, not {declared!r:.60}.')
        keys = mapped.keys_of(np.arange(mapped.spec.length))
        self._by_key = {name: np.empty_like(keys) for name in declared}
        for name, given in declared.items():
            before = mapped.child.spec.columns
            if callable(given) and before is not None and field_paths.find(name, before) is None:
                raise InputError(f"Field {name!r} has no earlier lengths, so give it an array.")
            values = given(planned_lengths(mapped.child, name)) if callable(given) else given
            self._by_key[name][keys] = scanning.checked_lengths(name, values, len(keys))
        super().__init__(mapped)

    def lengths(self, field: str, keys: Ints) -> Ints | None:
        return self._by_key[field][keys] if field in self._by_key else None

    def assemble(self, request: Request) -> Iterator[Row]:
        expected = {name: each[request.keys].tolist() for name, each in self._by_key.items()}
        for number, row in enumerate(read_rows(self.child, request)):
            try:
                for name, lengths in expected.items():
                    check_length(name, field_paths.value_of(name, row), lengths[number])
            except ValueError as mistake:
                raise tracing.failure(self, request, number, "A map", mistake) from None
            yield row


def check_length(name: str, value: Any, planned: int) -> None:
    for inner, length in dict(batches.lengths_in(name, value)).items() or [(name, 0)]:
        if length != planned:
            raise ValueError(
                f"field {inner!r} has the length {length}, but {planned} was expected. A map that "
                f'changes a length declares it, as in lengths={{"{name}": array}}.'
            )


def planned_lengths(node: Node, name: str) -> Ints:
    """A field's length in every row, if maps change only the lengths that they declare."""
    if not node.spec.changes_values:
        return scanning.lengths(node, name)
    found = np.empty(node.spec.length, np.int64)
    for indices in scanning.index_pieces(len(found)):
        found[indices] = _planned(node, name, scanning.request_for(node, indices))
    return found


def _planned(node: Node, name: str, request: Request) -> Ints:
    if isinstance(node, View) and node.spec.changes_values:
        if (stated := node.lengths(name, request.keys)) is not None:
            return stated
        if isinstance(node, Pad) and node.options["field"] == name:
            raise InputError(f"pack would take the padding of field {name!r} for data. Do not pad.")
        if isinstance(node, Transform):
            columns = node.child.spec.columns
            if columns is not None and field_paths.find(name, columns) is None:
                raise InputError(
                    f"The rows have no field {name!r} before their maps. The map that makes it "
                    f'must declare its lengths, as in lengths={{"{name}": array}}.'
                )
            return _planned(node.child, name, request)
        if isinstance(node, Selection):
            found = np.empty_like(request.keys)
            for read in node.resolve(request):
                rows = slice(None) if read.rows is None else read.rows
                found[rows] = _planned(read.child, name, read.request)
            return found
    return scanning.lengths_of(keep(node, (name,)), [name], request)
