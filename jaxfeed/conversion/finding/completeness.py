"""Refuses an input that has some of its data twice, or lacks numbered shards."""

from __future__ import annotations

import functools
import os
import re

from jaxfeed.conversion.finding.base import JOIN_ALL, Folder, Reading, splits_for
from jaxfeed.conversion.finding.splits import is_split
from jaxfeed.conversion.formats.registry import MEDIA
from jaxfeed.conversion.reading.archives import is_local
from jaxfeed.conversion.reading.base import read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.support.shard_names import gaps_in

_COMPARED_BYTES = 64 << 10
# As in "a (1).csv", "a(1).csv", "a copy 2.csv", "a - copy (2).csv" and "copy of a.csv".
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| (?:- )?copy(?: \d+)?)(?=[ ./]|$)|(?<=/)copy of ")
_SAVED_AS = re.compile(r"(\.(csv|tsv|jsonl?|ndjson|txt))?(\.(gz|bz2|xz|zstd?))?$")


def refuse_named_copies(reading: Reading) -> None:
    """Of files whose paths differ only in case, a link, the mark of a copy, or how they are saved.

    Such a table beside its original may be another download of it, so it need not be equal.
    """
    copies: dict[str, str] = {}
    real_path = functools.cache(os.path.realpath)  # a link such as latest -> v2 gives files twice
    for source in reading.splits.values():
        originals: dict[str, File] = {}
        for file in sorted(source.files, key=lambda file: len(file.url)):
            path = f"{real_path(file.folder)}/{file.name}" if is_local(file) else file.url
            key = _SAVED_AS.sub("", _COPY_MARK.sub("", path.lower()))
            first = originals.setdefault(key, file)
            if first.url == file.url or not file.size:
                continue
            is_original = not _COPY_MARK.search(first.url.lower())
            is_table = (
                source.format not in (*MEDIA, "text") and first.url.lower() != file.url.lower()
            )
            if (is_table and is_original) or _start_alike(first, file):
                copies[file.url.removeprefix(f"{reading.root}/")] = first.url
    if copies:
        names, (copy, original) = reading.names(), next(iter(copies.items()))
        unwanted = [url.removeprefix(f"{reading.root}/") for url in reading.left_out]
        without = splits_for(names, unwanted, keep=lambda name: name not in copies)
        more = f" So may {len(copies) - 1:,} more files." if len(copies) > 1 else ""
        raise InputError(
            f"{original} and {copy!r} may be copies of each other.{more} Move the copies away, or "
            f"leave them out with {without}. To read all, pass {splits_for(names, unwanted)}."
        )


def refuse_nested_copy(folder: Folder, names: list[str]) -> None:
    """A subfolder that repeats what lies beside it would be read as a class or a split."""
    inside: dict[tuple[str, ...], list[str]] = {}  # the files below each folder, were it not there
    for name in names:
        parts = name.split("/")
        for depth in range(len(parts) - 1):
            twin = "/".join(parts[:depth] + parts[depth + 1 :])
            inside.setdefault(tuple(parts[: depth + 1]), []).append(twin)
    for top, twins in inside.items():
        # "test/cat" beside "cat" is a split, but "train/train/cat" beside "train/cat" is not.
        if is_split(top[-1]) and top[-2:-1] != top[-1:]:
            continue
        path, start = "/".join(top), len("/".join([*top[:-1], ""]))
        if all(twin in folder.files for twin in twins):
            own = folder.files[f"{path}/{twins[0][start:]}"]
            if _start_alike(own, folder.files[twins[0]]):
                raise InputError(
                    f"In {folder.root}, {path!r} repeats the files that lie beside it, so it may "
                    f"be a copy of them. If it is, move it away, or give {folder.root}/{path} as "
                    f"the input to read only that. If not, {JOIN_ALL} reads all as one split."
                )


def _start_alike(one: File, other: File) -> bool:
    """Whether their sizes, where those can be compared, and their first bytes are the same."""
    with read_errors(one.url):
        if one.size != other.size and not (one.is_compressed() or other.is_compressed()):
            return False
        return one.head(_COMPARED_BYTES) == other.head(_COMPARED_BYTES)


def refuse_gaps(reading: Reading, may_be_chosen: bool) -> None:
    """`may_be_chosen` says that a glob may have passed over shards that are in their folder."""
    tables = [each for each in reading.splits.values() if each.format not in (*MEDIA, "text")]
    files = [file for source in tables for file in source.files]
    if len(files) < 2:  # a lone shard is a sample that someone picked
        return
    gaps = gaps_in(file.url for file in files)
    if gaps and may_be_chosen:
        folders = {start.rpartition("/")[0] for start in gaps}
        real = gaps_in(f"{at}/{each.name}" for at in folders for each in open_store(at).list()[0])
        gaps = {start: real[start] for start in gaps if start in real}
    for gap in gaps.values():
        raise InputError(
            f"{gap} Get them, or convert only the others with {splits_for(reading.names())}."
        )
