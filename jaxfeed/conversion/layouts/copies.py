"""Notices files and folders that repeat others, as downloads and file managers leave them."""

from __future__ import annotations

import re

from jaxfeed.conversion.formats.base import read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.advice import splits_option
from jaxfeed.conversion.layouts.base import Folder, Splits
from jaxfeed.errors import InputError

_COMPARED_BYTES = 64 << 10
_COMPARED_PAIRS = 8
# As in "a (1).csv", "a(1).csv", "a copy 2.csv", "a - copy (2).csv" and "copy of a.csv".
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| (?:- )?copy(?: \d+)?)(?=[ ./]|$)|(?<=/)copy of ")


def warnings_of_named_copies(splits: Splits) -> list[str]:
    """Of files that are alike, and whose paths differ only in case or in the mark of a copy."""
    first: dict[tuple[str, int], File] = {}
    pairs = []
    for source in splits.values():
        for file in source.files:
            original = first.setdefault((_COPY_MARK.sub("", file.url.lower()), file.size), file)
            if original.url != file.url and file.size:
                pairs.append((original, file))
    for one, other in pairs[:_COMPARED_PAIRS]:
        if _start_alike(one, other):
            more = f" {len(pairs) - 1:,} more files may be copies too." if pairs[1:] else ""
            return [
                f"{one.url} and {other.url} look like copies of each other, and both are read."
                f"{more} To have each record once, move the copies away."
            ]
    return []


def refuse_nested_copy(folder: Folder) -> None:
    """It would be read as a class or a split, and its records would be there twice."""
    sizes: dict[tuple[str, ...], dict[str, int]] = {}  # of the data files in each folder
    for names in kinds.sort(folder).data.values():
        for name in names:
            *path, last = name.split("/")
            sizes.setdefault(tuple(path), {})[last] = folder.files[name].size
    # For each folder: those in it that hold files, and where they would be without it.
    inside: dict[tuple[str, ...], dict[tuple[str, ...], tuple[str, ...]]] = {}
    for holder in sizes:
        for depth in range(len(holder)):
            twin = holder[:depth] + holder[depth + 1 :]
            inside.setdefault(holder[: depth + 1], {})[holder] = twin
    for top, twins in inside.items():
        if any(twin not in sizes or twin in twins for twin in twins.values()):
            continue
        if top in sizes:
            is_copy = _has_same_files(folder, top, sizes[top], sizes[top[:-1]])
        else:
            is_copy = len(twins) > 1
        # "test/cat" beside "cat" is a split, but "train/train/cat" beside "train/cat" is not.
        repeats_parent = len(top) > 1 and top[-1].lower() == top[-2].lower()
        if is_copy and (repeats_parent or not split_names.is_split(top[-1])):
            name = "/".join(top)
            raise InputError(
                f"In {folder.root}, {name!r} repeats the names that lie beside it, so it may be a "
                f"copy of them. If it is, move it away, or give {folder.root}/{name} as the input "
                f"to read only that. If not, say which files are which: "
                f"{splits_option({'train': '**'})} reads all as one split."
            )


def _has_same_files(
    folder: Folder, inner: tuple[str, ...], sizes: dict[str, int], beside: dict[str, int]
) -> bool:
    if not sizes.items() <= beside.items() or len(sizes) == 1 < len(beside):
        return False
    # Arrays and uncompressed media of one shape all have one size.
    name = max(sizes, key=sizes.__getitem__)
    one, other = (folder.files["/".join([*path, name])] for path in (inner, inner[:-1]))
    return _start_alike(one, other)


def _start_alike(one: File, other: File) -> bool:
    with read_errors(one.url):
        return one.head(_COMPARED_BYTES) == other.head(_COMPARED_BYTES)
