"""`tf.train.Example` and `SequenceExample` records, without TensorFlow."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.schema.columns import Column
from jaxfeed.storage.foreign.example_batches import ValueLists, parse_examples

KINDS = ("example", "sequence_example", "bytes")
_DTYPES = {"int64_list": np.int64, "float_list": np.float32}


@functools.cache
def _messages() -> dict[str, Any]:
    """The message classes, in a pool of their own so that they cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    types = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="jaxfeed_example.proto", syntax="proto3")
    layouts: dict[str, list[tuple[str, Any, bool]]] = {
        "Bytes": [("value", types.TYPE_BYTES, True)],
        "Floats": [("value", types.TYPE_FLOAT, True)],
        "Ints": [("value", types.TYPE_INT64, True)],
        "Feature": [
            ("bytes_list", "Bytes", False),
            ("float_list", "Floats", False),
            ("int64_list", "Ints", False),
        ],
        "Entry": [("key", types.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("entry", "Entry", True)],
        "Steps": [("feature", "Feature", True)],
        "StepsEntry": [("key", types.TYPE_STRING, False), ("value", "Steps", False)],
        "AllSteps": [("entry", "StepsEntry", True)],
        "example": [("features", "Features", False)],
        "sequence_example": [("features", "Features", False), ("steps", "AllSteps", False)],
    }
    for name, layout in layouts.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind, repeated) in enumerate(layout, 1):
            field = message.field.add(name=field_name, number=number)
            field.label = types.LABEL_REPEATED if repeated else types.LABEL_OPTIONAL
            if isinstance(kind, str):
                field.type, field.type_name = types.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kind
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {
        kind: message_factory.GetMessageClass(pool.FindMessageTypeByName(kind))
        for kind in KINDS[:2]
    }


def _message(record: bytes, kind: str) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _messages()[kind].FromString(record)
    except DecodeError as error:
        raise ValueError(f"the record is not a tf.train {kind}: {error}") from None


def kind_of(records: Iterable[bytes]) -> str:
    """The first kind that explains every byte of all these records."""
    records = list(records)

    def fits(record: bytes, kind: str) -> bool:
        try:
            message = _message(record, kind)
        except ValueError:
            return False
        size = message.ByteSize()
        message.DiscardUnknownFields()
        return message.ByteSize() == size and all(entry.key for entry in message.features.entry)

    for kind in KINDS[:2]:
        if any(records) and all(fits(record, kind) for record in records):
            return kind
    return "bytes"


def _values(feature: Any) -> Any:
    """A NumPy array, a list of bytes, or an empty list if the feature has no kind."""
    kind = feature.WhichOneof("kind")
    if kind not in _DTYPES:
        return list(feature.bytes_list.value)
    return np.array(getattr(feature, kind).value, _DTYPES[kind])


def features(record: bytes) -> dict[str, Any]:
    return {entry.key: _values(entry.value) for entry in _message(record, "example").features.entry}


def list_names(record: bytes, kind: str) -> set[str]:
    """The features that do not hold exactly one value."""
    names = set()
    for entry in _message(record, kind).features.entry:
        held = entry.value.WhichOneof("kind")
        if not held or len(getattr(entry.value, held).value) != 1:
            names.add(entry.key)
    return names


def decode(record: bytes, kind: str, lists: Collection[str]) -> dict[str, Any]:
    """A feature's single value is unwrapped, unless it is one of `lists`."""
    if kind == "bytes":
        return {"bytes": record}
    message, row = _message(record, kind), {}
    if record and not message.ListFields():
        raise ValueError(f"the record is not a tf.train {kind}")
    for entry in sorted(message.features.entry, key=lambda entry: entry.key):
        values = _values(entry.value)
        row[entry.key] = values[0] if len(values) == 1 and entry.key not in lists else values
    steps = message.steps.entry if kind == "sequence_example" else ()
    for entry in sorted(steps, key=lambda entry: entry.key):
        if entry.key in row:
            raise ValueError(f"{entry.key!r} is both a context feature and a feature list")
        row[entry.key] = [_values(feature) for feature in entry.value.feature]
    return row


class PlainDecoder:
    def __init__(self, sample: Sequence[bytes]) -> None:
        kind = self._kind = kind_of(sample)
        lists = (list_names(record, kind) for record in sample if kind != "bytes")
        self._lists: frozenset[str] = frozenset().union(*lists)
        rows = [decode(record, kind, self._lists) for record in sample]
        rows = rows or [{"bytes": b""}]
        names = sorted({name for row in rows for name in row})
        self.columns = {name: _guess([row.get(name) for row in rows]) for name in names}

    def __call__(self, record: bytes) -> dict[str, Any]:
        row = decode(record, self._kind, self._lists)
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
    shape = shapes.pop() if len(shapes) == 1 else (None,)
    return Column(fields.Array(present[0].dtype, shape), nullable)
