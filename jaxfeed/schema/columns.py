"""The stored schema: field types, with what else a reader or a converter must know of each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError

Shape = tuple[int | None, ...]
Path = tuple[str, ...]
Schema = dict[str, Any]

MAX_DEPTH = 32
MAX_FIELDS = 4096
MAX_RECORD_BYTES = 2**30

_PLAIN: dict[str, fields.Field] = {
    "text": fields.Text(),
    "bytes": fields.Bytes(),
    "json": fields.Json(),
    "image": fields.Image(),
    "raw_image": fields.Image(raw=True),
    "audio": fields.Audio(),
    "frames": fields.Frames(),
    "images": fields.Images(),
    "video": fields.Video(),
}


@dataclass(frozen=True)
class Column:
    """A field, or a nested dict of fields."""

    type: fields.Field | dict[str, Column]
    nullable: bool = False
    decoded: Shape | None = None  # of an image or audio field; None on the axes that vary
    notes: frozenset[str] = frozenset()  # what inference has seen so far; readers ignore them
    raw_dtype: str | None = None  # of a raw image field: one that holds the values of every file

    @property
    def shape(self) -> Shape | None:
        """The shape of a value that is read as an array."""
        if isinstance(self.type, fields.Array):
            return self.type.shape
        return () if isinstance(self.type, fields.Label) else self.decoded

    @property
    def stacks(self) -> bool:
        """Whether a batch holds this field as one array, rather than as a list."""
        return not self.nullable and self.shape is not None and None not in self.shape


Columns = dict[str, Column]


def common_shape(*shapes: Shape) -> Shape:
    """The shape that describes all these, which have one rank."""
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))


def common_raw_dtype(columns: Iterable[Column]) -> str | None:
    """The dtype that holds the raw images of all these columns."""
    dtypes = [column.raw_dtype for column in columns if column.raw_dtype]
    return np.result_type(*dtypes).name if dtypes else None


def leaves(columns: Columns, prefix: Path = ()) -> Iterator[tuple[Path, Column]]:
    """Every field with its path. A dict that may be None counts as one field."""
    for name, column in columns.items():
        if isinstance(column.type, dict) and column.type and not column.nullable:
            yield from leaves(column.type, (*prefix, name))
        else:
            yield (*prefix, name), column


def to_schema(columns: Columns) -> Schema:
    return {
        name: to_schema(column.type) if isinstance(column.type, dict) else column.type
        for name, column in columns.items()
    }


def from_schema(schema: Any, notes: frozenset[str] = frozenset(), depth: int = 0) -> Columns:
    if not isinstance(schema, Mapping) or depth > MAX_DEPTH:
        raise InputError(f"A schema is a dict of field types, not {schema!r}.")
    columns = {}
    for name, kind in schema.items():
        if isinstance(kind, Mapping):
            columns[name] = Column(from_schema(kind, notes, depth + 1))
        elif isinstance(kind, fields.Field) and type(kind) is not fields.Field:
            columns[name] = Column(kind, notes=notes)
        else:
            raise InputError(
                f"The schema gives {kind!r} for field {name!r}. Use a type from jaxfeed.fields, "
                'such as Text() or Array("int32", (None,)).'
            )
    return columns


def to_json(columns: Columns, *, identity: bool = False) -> list[dict[str, Any]]:
    """With `identity`, only what tells records apart, in an order that the input cannot change."""
    entries = []
    for name in sorted(columns) if identity else columns:
        column = columns[name]
        entry: dict[str, Any] = {"name": name}
        if isinstance(column.type, dict):
            entry |= {"type": "dict", "fields": to_json(column.type, identity=identity)}
        else:
            entry["type"] = type(column.type).__name__.lower()
        if column.type == _PLAIN["raw_image"]:  # a type of its own, which no reader can overlook
            entry["type"] = "raw_image"
        if column.raw_dtype and not identity:
            entry["dtype"] = column.raw_dtype
        if isinstance(column.type, fields.Array):
            entry |= {"dtype": column.type.dtype.name, "shape": list(column.type.shape)}
            if column.type.fill is not None and not identity:
                entry["fill"] = np.asarray(column.type.fill).tobytes().hex()
            if column.type.names is not None and not identity:
                entry["names"] = column.type.names
        if isinstance(column.type, fields.Label):
            entry["names"] = column.type.names
        if column.nullable:
            entry["nullable"] = True
        if column.decoded is not None and not identity:
            entry["decoded"] = list(column.decoded)
        if column.notes and not identity:
            entry["notes"] = sorted(column.notes)
        entries.append(entry)
    return entries


def from_json(entries: list[dict[str, Any]]) -> Columns:
    return {
        entry["name"]: Column(
            _type_of(entry),
            entry.get("nullable", False),
            tuple(entry["decoded"]) if "decoded" in entry else None,
            frozenset(entry.get("notes", ())),
            fields.Array(entry["dtype"]).dtype.name if _has_raw_dtype(entry) else None,
        )
        for entry in entries
    }


def _has_raw_dtype(entry: dict[str, Any]) -> bool:
    return entry["type"] == "raw_image" and "dtype" in entry


def _type_of(entry: dict[str, Any]) -> fields.Field | Columns:
    if entry["type"] == "dict":
        return from_json(entry["fields"])
    if entry["type"] == "array":
        dtype, fill = fields.Array(entry["dtype"]).dtype, None
        if "fill" in entry:
            fill = np.frombuffer(bytes.fromhex(entry["fill"]), dtype)[0]
        return fields.Array(dtype, entry["shape"], fill=fill, names=entry.get("names"))
    return fields.Label(entry["names"]) if entry["type"] == "label" else _PLAIN[entry["type"]]
