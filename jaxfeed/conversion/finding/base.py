"""What a layout is given and gives back, and the `splits` that its errors advise.

A layout is a function from a `Folder` to a `Reading`, or to None for a folder of another layout.
"""

from __future__ import annotations

import dataclasses
import functools
import glob
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import Context, Format, Input, Options, Piece
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError

Splits = dict[str | None, Input]  # None: the input has no splits of its own
Groups = dict[str | None, list[str]]  # the same with the names of files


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

    def names(self) -> dict[str, list[str]]:
        """The files of each split, relative to the root."""
        return {
            str(split): [file.url.removeprefix(f"{self.root}/") for file in source.files]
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

    def input_of(self, names: Iterable[str]) -> Input:
        return registry.of_files([self.files[name] for name in names], self.format, self.options)


def with_context(source: Input, **changes: Any) -> Input:
    """The same input, whose format is told these parts of its `Context`."""
    pieces = functools.partial(_pieces_in_context, source, changes)
    return dataclasses.replace(source, pieces=pieces)


def _pieces_in_context(source: Input, changes: dict[str, Any], context: Context) -> Sequence[Piece]:
    if "classes" in changes:
        changes = changes | {"classes": (*changes["classes"], *context.classes)}
    return source.pieces(context._replace(**changes))


def with_shared_classes(splits: Splits) -> Splits:
    """The same splits, with labels that are numbered alike in all."""
    classes = {name for source in splits.values() for name in source.classes}
    _check_spelled_alike(splits)
    return {split: with_context(source, classes=classes) for split, source in splits.items()}


def _check_spelled_alike(splits: Splits) -> None:
    """Refuses "cat" in one split for "Cat" in another, or "train_cat" for "test_cat"."""
    spellings: dict[str, tuple[str, Input]] = {}
    for split, source in splits.items():
        for name in source.classes:
            bare = name.casefold().replace(str(split).casefold(), "").strip("-_. ")
            other, owner = spellings.setdefault(bare, (name, source))
            if other not in source.classes and name not in owner.classes:
                raise InputError(
                    f"The class {name!r} of the split {split!r} is spelled {other!r} in another "
                    "split, so it would get two labels. Give those folders one name."
                )


_MOST_GLOBS = 12


def splits_option(globs: Mapping[str, str | list[str]]) -> str:
    return f"splits={json.dumps(globs, ensure_ascii=False)}"


JOIN_ALL = splits_option({"train": "**"})


def splits_for(groups: Mapping[str, list[str]], unwanted: Collection[str] = ()) -> str:
    """A `splits` argument that selects just these files, with few patterns."""
    everything = [*unwanted, *(name for some in groups.values() for name in some)]
    return splits_option({split: _globs(some, everything) for split, some in groups.items()})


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
