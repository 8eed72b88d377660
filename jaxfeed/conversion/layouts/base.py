"""What a layout is given, and what it gives back."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxfeed.conversion.formats.base import Context, Format, Input, Options, Piece
from jaxfeed.conversion.formats.files import File
from jaxfeed.errors import InputError

Splits = dict[str | None, Input]  # None: the input has no splits of its own


@dataclass(frozen=True)
class Reading:
    """How a layout reads a folder.

    Attributes:
        layout: Its name, for the summary.
        splits: The input of each split.
        left_out: Why each other file is not read, by its URL.
        warnings: What the user should hear if this reading is the one that is used.
        root: The folder or archive that the user gave, from which the summary names files.
        is_train_by_default: Whether its split is "train" only because nothing named one.
    """

    layout: str
    splits: Splits
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    root: str = ""
    is_train_by_default: bool = False


@dataclass(frozen=True)
class Folder:
    """A folder, an archive, or a part of one.

    Attributes:
        root: Where it is.
        files: Its files by relative name, in natural order, without hidden files and scratch.
        format: The format that the user chose, if any.
        options: The user's `format_options`.
        read: Finds the layout of a part of it, for a layout that only says where the data is.
        is_one_split: Whether all files are known to be of one split, whatever their names say.
        memo: What several layouts would each work out about it.
    """

    root: str
    files: Mapping[str, File]
    format: Format | None
    options: Options
    read: Callable[[Folder], Reading]
    is_one_split: bool = False
    memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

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


class Layout(NamedTuple):
    """A way in which people lay data out.

    Attributes:
        name: What it is called in messages.
        read: Gives None for a folder of another layout. It raises `Unfit` for one that is
            nearly of this layout. Any file that its reading neither reads nor leaves out
            for a stated reason makes the layout unfit too.
    """

    name: str
    read: Callable[[Folder], Reading | None]


class Unfit(InputError):
    """Why a layout does not account for a folder, and what would settle it."""


def with_shared_classes(splits: Splits) -> Splits:
    """The same splits, with labels that are numbered alike in all."""
    classes = {name for source in splits.values() for name in source.classes}

    def pieces(source: Input, context: Context) -> Sequence[Piece]:
        return source.pieces(context._replace(classes=(*classes, *context.classes)))

    return {
        split: dataclasses.replace(source, pieces=functools.partial(pieces, source))
        for split, source in splits.items()
    }
