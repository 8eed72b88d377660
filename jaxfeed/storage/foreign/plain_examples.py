"""Records of plain ArrayRecord files, whose fields are guessed from a sample of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.storage.columns import Column
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.example_batches import ValueLists, parse_examples


class PlainDecoder:
    def __init__(self, sample: Sequence[bytes]) -> None:
        kind = self._kind = tf_example.kind_of(sample)
        lists = (tf_example.list_names(record, kind) for record in sample if kind != "bytes")
        self._lists: frozenset[str] = frozenset().union(*lists)
        rows = [tf_example.decode(record, kind, self._lists) for record in sample]
        rows = rows or [{"bytes": b""}]
        names = sorted({name for row in rows for name in row})
        self.columns = {name: _guess([row.get(name) for row in rows]) for name in names}

    def __call__(self, record: bytes) -> dict[str, Any]:
        row = tf_example.decode(record, self._kind, self._lists)
        if unknown := row.keys() - self.columns.keys():
            raise ValueError(
                f"it has the features {sorted(unknown)}, which the sampled records lack. "
                "`jaxfeed convert` finds the fields of all records."
            )
        return row

    def decode_together(self, records: Sequence[bytes]) -> dict[str, Any] | None:
        """Each field as one array or as a list of its values, if the records allow that."""
        examples = parse_examples(records) if self._kind == "example" else None
        if examples is None or examples.features.keys() != self.columns.keys():
            return None
        return {name: self._field(name, lists) for name, lists in examples.features.items()}

    def _field(self, name: str, lists: ValueLists) -> Any:
        column = self.columns[name]
        if column.stacks and isinstance(column.type, fields.Array):
            stacked = lists.stacked(column.type.shape)
            if stacked is not None and stacked.dtype == column.type.dtype:
                return stacked
        if name in self._lists:
            return lists.each()
        return [values[0] if len(values) == 1 else values for values in lists.each()]


def _guess(values: list[Any]) -> Column:
    """From a sample. Other values still come through as they are, in a list."""
    present = [value for value in values if value is not None]
    nullable = len(present) < len(values)
    if all(isinstance(value, bytes) for value in present):
        return Column(fields.Bytes(), nullable)
    if not all(isinstance(value, np.ndarray | np.generic) for value in present):
        return Column(fields.Json(), nullable)
    shapes = {value.shape for value in present}
    return Column(
        fields.Array(present[0].dtype, shapes.pop() if len(shapes) == 1 else (None,)), nullable
    )
