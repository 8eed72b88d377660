"""What a layout is given, and what it gives back.

A layout is a function from a `Folder` to a `Reading`, or to None for a folder of another layout.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxfeed.conversion.formats import detection
from jaxfeed.conversion.formats.base import Context, Format, Input, Options, Piece
from jaxfeed.conversion.formats.files import File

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
        return detection.of_files([self.files[name] for name in names], self.format, self.options)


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
    return {split: with_context(source, classes=classes) for split, source in splits.items()}
