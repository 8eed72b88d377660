"""What tells a conversion from another without making its rows: a hash of each of its parts."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from jaxfeed import fields
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.base import Context, Input, parsed_rows, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.typing.declared import named_location
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns, to_json
from jaxfeed.support.hashing import digest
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
            with contextlib.suppress(ValueError):  # reported with its row
                if file := listing.find_file(named_location(value, folder)):
                    found[file.url] = File(*file)
    return dataclasses.replace(source, in_place=list(found.values()))


def _values_in(source: Input, declared: Columns) -> Iterator[tuple[str, Any]]:
    for piece in source.pieces(Context(max(1, source.size), declared, list, {}, False)):
        for _, row, _ in parsed_rows(piece):
            yield from ((piece.folder, value) for value in _media_values(row, declared))


def _has_media(columns: Columns) -> bool:
    return any(
        _has_media(kind) if isinstance(kind, dict) else isinstance(kind, fields.MediaField)
        for kind in (column.type for column in columns.values())
    )


def _media_values(row: Any, columns: Columns) -> Iterator[Any]:
    for name, column in columns.items():
        path = field_paths.find(name, row) if isinstance(row, Mapping) else None
        value = None if path is None else field_paths.get(row, path)
        if isinstance(column.type, dict):
            yield from _media_values(value, column.type)
        elif isinstance(column.type, fields.MediaField) and value is not None:
            yield from value if isinstance(value, list) else [value]


_UNKNOWN = "?"
_SAMPLED_FILES = 128
_SAMPLED_BYTES = 128 << 10  # at each end of a file
# These parts leave the rows as they are. "splits" names all that one call writes.
_BESIDE_ROWS = frozenset({"compression", "shard_size", "shard_records", "splits"})
_IN_WORDS = {
    "inputs": "the input files or their content",
    "in_place": "the files that the input names or reads in place",
    "layout": "the classes or partitions that the folders give",
    "chat_rules": "the way in which this release renders chats",
    "card": "the features that the card declares",
}


@dataclass(frozen=True)
class Identity:
    """That of one split's conversion. An option at its default has no part in it."""

    parts: dict[str, str]

    @classmethod
    def of(cls, source: Input, options: Mapping[str, Any], has_transform: bool) -> Identity:
        """`options` are plain values by name. One that is None or empty is at its default."""
        parts = {name: _hash(value) for name, value in options.items() if value not in (None, {})}
        has_version = "transform_version" in parts
        if has_transform and not has_version:
            parts["transform"] = _UNKNOWN
        if source.identity is not None:
            files = [list(file) for file in source.files]
            parts["inputs"] = digest(source.identity, files, _sample(source.files))[:16]
        else:  # without a transform, the version stands for the rows themselves
            parts["inputs"] = "rows" if has_version and not has_transform else _UNKNOWN
        if source.in_place:
            files = [list(file) for file in source.in_place]
            parts["in_place"] = digest(files, _sample(source.in_place))[:16]
        if source.classes or source.partitions:
            parts["layout"] = _hash([source.classes, source.partitions])
        if source.has_types_of_card:
            parts["card"] = digest(to_json(source.types))[:16]
        return cls(parts)

    @classmethod
    def parse(cls, text: str | None) -> Identity:
        """Release 0.1.0 stored no parts, so nothing is known of its runs."""
        parts = dict(part.partition("=")[::2] for part in (text or "").split() if "=" in part)
        return cls(parts or {"inputs": _UNKNOWN})

    @property
    def text(self) -> str:
        """As it is stored."""
        return " ".join(f"{name}={self.parts[name]}" for name in sorted(self.parts))

    @property
    def is_known(self) -> bool:
        """Whether it settles the rows. Code is never compared, and nor is an iterable."""
        return _UNKNOWN not in self.parts.values()

    @property
    def knows_inputs(self) -> bool:
        return self.parts["inputs"] not in (_UNKNOWN, "rows")

    def gives_rows_of(self, other: Identity) -> bool:
        """Whether the two are known to give the same rows. If not, they still may."""
        return self.is_known and not self.differences(other, _BESIDE_ROWS)

    def is_call_of(self, other: Identity) -> bool:
        """Whether the two had the same inputs and options, under the rules of any release."""
        return self.is_known and not self.differences(other, _BESIDE_ROWS | {"chat_rules"})

    def has_other_version_than(self, other: Identity) -> bool:
        versions = {each.parts.get("transform_version") for each in (self, other)}
        return len(versions - {None}) > 1

    def differences(self, other: Identity, ignored: frozenset[str] = _BESIDE_ROWS) -> list[str]:
        """The parts that differ, in words."""
        names = sorted((self.parts.keys() | other.parts.keys()) - ignored)
        return [_IN_WORDS.get(n, n) for n in names if self.parts.get(n) != other.parts.get(n)]


def _hash(value: Any) -> str:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    return digest(_spelled(value))[:16]


def _spelled(value: Any) -> Any:
    """A plain value as JSON. Stored identities depend on this spelling."""
    if isinstance(value, dict):
        return ["dict", *([_spelled(key), _spelled(item)] for key, item in value.items())]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(_spelled, value)]
    return repr(value)


def _sample(files: Sequence[File]) -> str:
    """A hash of the ends of some local files, since `cp -p` and `tar` keep an old time."""
    state = xxhash.xxh3_64()
    for file in files[:: len(files) // _SAMPLED_FILES + 1]:
        if archives.is_local(file):
            with read_errors(file.url), file.open() as content:
                state.update(content.read(_SAMPLED_BYTES))
                content.seek(max(content.tell(), file.size - _SAMPLED_BYTES))
                state.update(content.read(_SAMPLED_BYTES))
    return state.hexdigest()
