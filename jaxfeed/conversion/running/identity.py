"""What tells a conversion from another without making its rows: a hash of each of its parts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xxhash

from jaxfeed.conversion.formats import archives
from jaxfeed.conversion.formats.base import Input, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.storage.columns import to_json
from jaxfeed.support.hashing import digest

_UNKNOWN = "?"
_SAMPLED_FILES = 128
_SAMPLED_BYTES = 128 << 10  # at each end of a file
# These parts leave the rows as they are. "splits" names all that one call writes.
_BESIDE_ROWS = frozenset({"compression", "shard_size", "shard_records", "splits"})
_IN_WORDS = {
    "inputs": "the input files or their content",
    "in_place": "the files that the input names or reads in place",
    "layout": "the classes or partitions that the folders give",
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
