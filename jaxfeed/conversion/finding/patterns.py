"""Splits that are given outright as globs, by the user or by a dataset's card."""

from __future__ import annotations

import dataclasses
import os
import posixpath
import re
from collections.abc import Mapping, Sequence

from jaxfeed.conversion.finding import unpacking
from jaxfeed.conversion.finding.base import Folder, Reading, Splits
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import expand_braces, has_wildcards


def matches(folder: Folder, pattern: str, files_only: bool = False) -> list[str]:
    """The names of the files that match or, unless `files_only`, lie in a folder that does."""
    pattern = posixpath.normpath(pattern.removeprefix(f"{folder.root}/"))
    pattern = "" if pattern == "." else pattern
    if pattern in folder.files:
        return [pattern]
    # A card may have hundreds of patterns, of which each concerns few of the files.
    start = re.split(r"[*?[{]", pattern)[0]
    names = [name for name in folder.files if name.startswith(start)]
    if files_only and has_wildcards(pattern) and "**" not in pattern:
        names = [name for name in names if name.count("/") == pattern.count("/")]
    return listing.matching(names, pattern) or [
        name for each in expand_braces(pattern) for name in listing.matching(names, each)
    ]


def read_given(folder: Folder, splits: Mapping[str, Sequence[str]]) -> Reading:
    """Reads the user's `splits`. Their patterns may name archives, or what is in them."""
    if not all(matches(folder, pattern) for some in splits.values() for pattern in some):
        files = unpacking.opened(folder.root, folder.files, None)[0]
        folder = dataclasses.replace(folder, files=files, is_listed=False)
    owners: dict[str, str] = {}
    for split, some in splits.items():
        for pattern in some:
            if not (names := matches(folder, pattern)):
                raise InputError(
                    f"No file in {folder.root} matches {pattern!r}, the pattern of the split "
                    f"{split!r}. It holds {checks.listing(folder.files, 5)}."
                )
            for name in names:
                if owners.setdefault(name, split) != split:
                    raise InputError(
                        f"{folder.files[name].url} matches both the splits {owners[name]!r} and "
                        f"{split!r}. Narrow their patterns, or convert the splits one at a time."
                    )
    return read(folder, "the given splits", splits, "no pattern of splits matches it")


def read(
    folder: Folder,
    layout: str,
    patterns: Mapping[str, Sequence[str]],
    why: str,
    files_only: bool = False,
) -> Reading:
    """Reads the files that match each split's patterns, whatever their names say.

    Args:
        folder: Where the patterns start.
        layout: The name of the reading.
        patterns: The globs of each split. Each split must match some file.
        why: The reason for leaving out the files that no pattern matches.
        files_only: Whether a wildcard that matches a folder leaves its files out, as on the hub.
    """
    parts: dict[str, tuple[list[str], str]] = {}
    for split, some in patterns.items():
        matched = {name for pattern in some for name in matches(folder, pattern, files_only)}
        names = [name for name in folder.files if name in matched]
        parts[split] = names, _fixed_folder(some, names)

    def read_part(names: list[str], below: str) -> Reading:
        return folder.read(dataclasses.replace(folder.part(names, below), is_one_split=True))

    readings = {split: read_part(*part) for split, part in parts.items()}
    classes = {name for each in readings.values() for name in each.splits[None].classes}
    left_out = folder.by_url(dict.fromkeys(folder.files, why))
    for split, (names, fixed) in parts.items():
        above, last = posixpath.split(fixed)
        # "test/cat" spells out its folder, which is still a class if another split has it.
        if last in classes and not readings[split].splits[None].classes:
            readings[split] = read_part(names, above)
        left_out |= readings[split].left_out
    splits: Splits = {split: reading.splits[None] for split, reading in readings.items()}
    read = {file.url for source in splits.values() for file in source.files}
    return Reading(layout, splits, {url: left_out[url] for url in left_out if url not in read})


def _fixed_folder(patterns: Sequence[str], names: Sequence[str]) -> str:
    """The folder that all patterns spell out. Only folders below it are classes or partitions."""
    shared = os.path.commonprefix([name.split("/")[:-1] for name in names])
    depth = len(shared)
    for pattern in patterns:
        parts = posixpath.normpath(pattern).split("/")
        spelled = [part in shared or not has_wildcards(part) for part in parts]
        if not pattern.startswith("/") and "://" not in pattern:
            depth = min(depth, [*spelled, False].index(False))
    return "/".join(shared[:depth])
