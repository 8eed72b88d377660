"""What a layout is given and gives back, and the `splits` that its errors advise.

A layout is a function from a `Folder` to a `Reading`, or to None for a folder of another layout.
"""

from __future__ import annotations

import dataclasses
import glob
import json
import re
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import Format, Input, Options
from jaxfeed.conversion.reading.files import File

Splits = dict[str | None, Input]  # None: the input has no splits of its own
Groups = dict[str | None, list[str]]  # the same with the names of files

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_GLOBS = 12


@dataclass(frozen=True)
class Reading:
    """How an input is read.

    Attributes:
        layout: Its name, for the summary.
        splits: The input of each split.
        left_out: Why each other file is not read, by its URL.
        root: The folder or archive from which files are named.
        incomplete: For each split that lacks files, the error that says so.
        default_split: The name of the split None, unless the user gives one.
        is_train_by_default: Whether its split is "train" only because nothing named one.
    """

    layout: str
    splits: Splits
    left_out: dict[str, str] = field(default_factory=dict)
    root: str = ""
    incomplete: dict[str, str] = field(default_factory=dict)
    default_split: str = "train"
    is_train_by_default: bool = False

    def names(self) -> Groups:
        """The files of each split, relative to the root."""
        return {
            split: [file.url.removeprefix(f"{self.root}/") for file in source.files]
            for split, source in self.splits.items()
        }


@dataclass(frozen=True)
class Folder:
    """A folder, an archive, or a part of one.

    Attributes:
        root: Where it is.
        files: Its visible files by relative name, in the order in which they are read.
        format: The format that the user chose, if any.
        options: The user's `format_options`.
        read: Finds the layout of a part of it, for a layout that only says where the data is.
        is_one_split: Whether the user has joined these files, whatever their names say.
        is_listed: Whether a glob or a list chose them. Then all are data, and have no classes.
    """

    root: str
    files: Mapping[str, File]
    format: Format | None
    options: Options
    read: Callable[[Folder], Reading]
    is_one_split: bool = False
    is_listed: bool = False

    def part(self, names: Iterable[str], below: str = "") -> Folder:
        """Only these files, named from the subfolder `below`."""
        prefix = f"{below}/" if below else ""
        files = {name.removeprefix(prefix): self.files[name] for name in names}
        return dataclasses.replace(self, root=f"{self.root}/{prefix}"[:-1], files=files)

    def unwrapped(self) -> Folder:
        """Without the folders that hold everything, as the top one of a download often does."""
        tops = {name.partition("/")[:2] for name in self.files}
        if len(tops) != 1 or not (top := tops.pop())[1]:
            return self
        return self.part(self.files, top[0]).unwrapped()

    def by_url(self, reasons: Mapping[str, str]) -> dict[str, str]:
        return {self.files[name].url: reason for name, reason in reasons.items()}

    def named(self, names: Iterable[str]) -> list[File]:
        return [self.files[name] for name in names]

    def input_of(self, files: Sequence[File]) -> Input:
        return registry.of_files(files, self.format, self.options)


def folder_values(name: str) -> dict[str, str | None]:
    """The partition columns that the folders above a file stand for, as year=2024/ does."""
    if "=" not in name:
        return {}
    pairs = (part.partition("=") for part in name.split("/")[:-1])
    return {
        urllib.parse.unquote(key): None if value == _NULL else urllib.parse.unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def splits_option(globs: Mapping[str, str | list[str]]) -> str:
    return f"splits={json.dumps(globs, ensure_ascii=False)}"


JOIN_ALL = splits_option({"train": "**"})


def splits_for(
    groups: Mapping[Any, list[str]], others: Collection[str] = (), keep: Callable[[str], Any] = bool
) -> str:
    """A `splits` argument with few patterns, for those files of each group that `keep` accepts.

    It selects none of `others` that is in no group. The group None is "train".
    """
    everything = [*others, *(name for some in groups.values() for name in some)]
    kept = {split or "train": list(filter(keep, some)) for split, some in groups.items()}
    return splits_option({split: _globs(some, everything) for split, some in kept.items() if some})


def _globs(names: Sequence[str], everything: Collection[str]) -> str | list[str]:
    """Globs that match `names` and no other of `everything`."""
    wanted = set(names)
    taken = {each for name in everything if name not in wanted for each in _globs_of(name, True)}
    for wide in (False, True):
        found = dict.fromkeys(
            glob.escape(name)
            if len(names) <= 3 and "/" not in name
            else next(each for each in _globs_of(name, wide) if each not in taken)
            for name in names
        )
        if len(found) <= _MOST_GLOBS:
            return list(found) if len(found) > 1 else next(iter(found))
    return [*list(found)[:3], f"and so on, for {len(names):,} files"]


def _globs_of(name: str, wide: bool) -> Iterator[str]:
    """Globs that match a name, the widest first. Unless `wide`, they spell out its folders."""
    *folders, last = map(glob.escape, name.split("/"))
    suffix = last[last.rfind(".") :] if "." in last else ""
    for depth in range(len(folders) + 1):
        start = "".join(f"{folder}/" for folder in folders[:depth])
        if depth:
            yield start[:-1]
        if wide:
            if folders[depth:]:
                yield f"{start}*/*"
            if suffix:
                yield f"{start}**/*{suffix}"
    yield start + re.sub(r"[0-9]+", "[0-9]*", last)
    yield start + last
