"""The identity of a conversion: a hash of each of its parts, so a refusal can name the part."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from jaxfeed.conversion.formats import archives
from jaxfeed.conversion.formats.base import Input, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.storage.columns import to_json
from jaxfeed.support.code_identity import code
from jaxfeed.support.code_identity.first_walk import Doubt, FirstWalk
from jaxfeed.support.hashing import digest

_UNKNOWN = "?"
_SAMPLED_FILES = 128
_SAMPLED_BYTES = 128 << 10  # at each end of a file
_FIRST_PYTHONS = [(3, minor) for minor in range(11, 16)]
_FIRST_OPTIONS = frozenset(
    "format format_options schema tokenizer compression on_error shard_size shard_records".split()
)
_TRANSFORM_PARTS = ("transform", "transform_version", "libraries")
_PARTS_BESIDE_ROWS = frozenset(
    "inputs in_place layout card libraries format compression on_error shard_size "
    "shard_records".split()
)
_IN_WORDS = {
    "inputs": "the input files or their content",
    "in_place": "the files that the input names or reads in place",
    "layout": "the classes or partitions that the folders give",
    "card": "the features that the card declares",
    "libraries": "the Python version or a library that the transform uses",
    "transform": "the transform or a value that it refers to",
}


class Verdict(NamedTuple):
    """How a run compares with an earlier one.

    Attributes:
        reason: Why they are not identical, as a clause. Empty if they are.
        same_inputs: Whether they are known to read the same files.
        in_doubt: Whether they may be identical all the same.
    """

    reason: str
    same_inputs: bool = False
    in_doubt: bool = False


@dataclass(frozen=True)
class Recipe:
    """All that decides the records of a run, other than its input.

    Attributes:
        parts: A hash for each option and for the transform. An option at its default has none.
        doubt: Why the transform cannot be compared, if it cannot.
        transform: The transform itself.
        reading: `format` and `format_options`, as release 0.1.0 hashed them.
        first_options: The schema and the other options, likewise. None if the run uses an option
            which that release lacked.
    """

    parts: dict[str, str]
    doubt: str
    transform: Any
    reading: list[Any]
    first_options: list[Any] | None

    @classmethod
    def of(
        cls,
        options: Mapping[str, Any],
        transform: Any,
        transform_version: str | None,
        reading: list[Any],
        first_options: list[Any],
    ) -> Recipe:
        """`options` are plain values by name. One that is None or empty is at its default."""
        parts = {name: _hash(value) for name, value in options.items() if value not in (None, {})}
        has_new_option = not parts.keys() <= _FIRST_OPTIONS
        doubt = ""
        if transform_version is not None:
            parts["transform_version"] = _hash(transform_version)
        elif transform is not None:
            try:
                own, libraries = code.identify(transform)
                parts |= {"transform": own[:16], "libraries": libraries[:16]}
            except Doubt as error:
                parts["transform"], doubt = _UNKNOWN, str(error)
        return cls(parts, doubt, transform, reading, None if has_new_option else first_options)


@dataclass(frozen=True)
class Identity:
    """That of one split's conversion. The version of the stored format is no part of it.

    Attributes:
        parts: The recipe's, and those of the input.
        recipe: The options and the transform.
        source: The input.
        joined: The files of all splits as one input, which is how release 0.1.0 may have read them.
    """

    parts: dict[str, str]
    recipe: Recipe
    source: Input
    joined: Any

    @classmethod
    def of(cls, source: Input, recipe: Recipe, joined: Any) -> Identity:
        parts = {"inputs": _UNKNOWN}
        if source.identity is not None:
            files = [list(file) for file in source.files]
            parts["inputs"] = digest(source.identity, files, _sample(source.files))[:16]
        if source.in_place:
            parts["in_place"] = digest(
                [list(f) for f in source.in_place], _sample(source.in_place)
            )[:16]
        if source.classes or source.partitions:
            parts["layout"] = _hash([source.classes, source.partitions])
        if source.has_types_of_card:
            parts["card"] = digest(to_json(source.types))[:16]
        return cls(parts | recipe.parts, recipe, source, joined)

    @property
    def text(self) -> str:
        """As it is stored."""
        return " ".join(f"{name}={self.parts[name]}" for name in sorted(self.parts))

    @property
    def doubt(self) -> str:
        """Why no earlier run can be known to be this one, as a clause. Empty if one can."""
        if self.parts["inputs"] == _UNKNOWN:
            return "this input cannot be compared, as only files and stored datasets can"
        if self.recipe.doubt:
            return f"the transform cannot be compared, because {self.recipe.doubt}"
        return ""

    def compare(self, stored: str | None, written_ns: int = 0) -> Verdict:
        """`written_ns` is when the earlier run ended, if that is known."""
        if stored is None or is_from_first_release(stored):
            return self._compare_with_first_release(stored, written_ns)
        theirs = dict(part.partition("=")[::2] for part in stored.split())
        ours = self.parts
        if _UNKNOWN in (ours["inputs"], theirs.get("inputs")):
            return Verdict(self.doubt or "its input was one that cannot be compared")
        same_inputs = ours["inputs"] == theirs.get("inputs")
        differing = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
        doubt = self.doubt
        if not doubt and theirs.get("transform") == _UNKNOWN:
            doubt = "its transform was one that cannot be compared"
        elif not doubt and {"transform", "transform_version"} <= set(differing):
            doubt = "only one of the two has a transform_version, so they cannot be compared"
        if doubt:
            differing = [name for name in differing if name not in _TRANSFORM_PARTS]
        both_have_code = "libraries" in ours and "libraries" in theirs
        if "libraries" in differing and not both_have_code:
            differing.remove("libraries")
        words = "; ".join(_IN_WORDS.get(name, name) for name in differing)
        difference = words and f"it was made with other inputs or options (what differs: {words})"
        reason = ", and ".join(filter(None, [difference, doubt]))
        return Verdict(
            reason, same_inputs, bool(doubt or {"libraries", "in_place"} & set(differing))
        )

    def makes_other_rows_than(self, stored: str | None) -> bool:
        """Whether this run is known to make other rows of a file than an earlier one did."""
        if stored is None or is_from_first_release(stored) or not can_be_compared(stored):
            return False
        theirs = dict(part.partition("=")[::2] for part in stored.split())
        deciding = (self.parts.keys() | theirs.keys()) - _PARTS_BESIDE_ROWS
        return not self.doubt and any(self.parts.get(n) != theirs.get(n) for n in deciding)

    def read_by_first_release(self, stored: str | None, written_ns: int) -> list[File]:
        """The files that were there when a run of that release ended, if it read just those."""
        older = [file for file in self.source.files if _is_older(file, written_ns)]
        hashes = self._first_hashes([list(file) for file in older], self.recipe.transform)
        return older if stored in hashes else []

    def _compare_with_first_release(self, stored: str | None, written_ns: int) -> Verdict:
        """That release stored one hash of everything, or none in doubt."""
        transform = self.recipe.transform
        if stored is None:
            return Verdict(self.doubt or "its input or transform was one that cannot be compared")
        if stored in self._first_hashes(self.source.identity, transform):
            if "transform_version" in self.parts:
                return Verdict("it was made without a transform_version", True, True)
            if not code.is_unchanged_since(transform, written_ns):
                reason = "the installed code of the transform may have changed since it was made"
                return Verdict(reason, True, True)
            if not all(_is_older(file, written_ns) for file in self.source.in_place):
                return Verdict("the input's files may have changed since it was made", True, True)
            return Verdict("", True)
        if stored in self._first_hashes(self.joined, transform):
            return Verdict("an earlier jaxfeed made it from all these splits joined", True, True)
        same_inputs = stored in self._first_hashes(self.source.identity, None)
        reason = self.doubt or "it was made with other inputs or options"
        return Verdict(reason, same_inputs, bool(self.doubt))

    def _first_hashes(self, files: Any, transform: Any) -> list[str]:
        if files is None or self.recipe.first_options is None:
            return []
        with contextlib.suppress(Exception):  # then that release could not compare it either
            described = FirstWalk().describe([transform, self.recipe.reading])
            pythons = _FIRST_PYTHONS if transform is None else [sys.version_info[:2]]
            return [
                digest(files, digest(python, described), *self.recipe.first_options, 1)
                for python in pythons
            ]
        return []


def is_from_first_release(stored: str | None) -> bool:
    return stored is None or "=" not in stored


def has_known_inputs(stored: str | None) -> bool:
    return stored is not None and f"inputs={_UNKNOWN}" not in stored


def can_be_compared(stored: str | None) -> bool:
    return stored is not None and f"={_UNKNOWN}" not in stored


def _is_older(file: File, time_ns: int) -> bool:
    return archives.is_local(file) and int(file.stamp) <= time_ns


def _hash(value: Any) -> str:
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    return digest(FirstWalk().describe(value))[:16]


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
