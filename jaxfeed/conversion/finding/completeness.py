"""Refuses an input that has some of its data twice, or lacks numbered shards."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from jaxfeed.conversion.finding.base import JOIN_ALL, Folder, Reading, splits_for
from jaxfeed.conversion.finding.splits import is_split
from jaxfeed.conversion.formats.registry import MEDIA
from jaxfeed.conversion.reading.base import read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store

_COMPARED_BYTES = 64 << 10
# As in "a (1).csv", "a(1).csv", "a copy 2.csv", "a - copy (2).csv" and "copy of a.csv".
_COPY_MARK = re.compile(r"(?: ?\(\d+\)| (?:- )?copy(?: \d+)?)(?=[ ./]|$)|(?<=/)copy of ")
_SAVED_AS = re.compile(r"(\.(csv|tsv|jsonl?|ndjson|txt))?(\.(gz|bz2|xz|zstd?))?$")
_OF_TOTAL = re.compile(r"(.*?)(?<!\d)(\d{1,9})([-_]of[-_])(\d{1,9})(?!\d)(-[0-9a-f]{8,})?([^/]*)")
_COUNTED = re.compile(r"(.*[-_./])(0\d{2,8}|[1-9]\d{2,5})(\.[^/\d]*(?:bz2)?|)")
_MOST_NAMED = 5


def refuse_named_copies(reading: Reading) -> None:
    """Of files whose paths differ only in case, in the mark of a copy, or in how they are saved.

    Such a table beside its original may be another download of it, so it need not be equal.
    """
    copies: dict[str, str] = {}
    for source in reading.splits.values():
        originals: dict[str, File] = {}
        for file in sorted(source.files, key=lambda file: len(file.url)):
            key = _SAVED_AS.sub("", _COPY_MARK.sub("", file.url.lower()))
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
    gaps = _gaps_in(file.url for file in files)
    if gaps and may_be_chosen:
        folders = {start.rpartition("/")[0] for start in gaps}
        real = _gaps_in(f"{at}/{each.name}" for at in folders for each in open_store(at).list()[0])
        gaps = {start: real[start] for start in gaps if start in real}
    for gap in gaps.values():
        raise InputError(
            f"{gap} Get them, or convert only the others with {splits_for(reading.names())}."
        )


def _gaps_in(urls: Iterable[str]) -> dict[str, str]:
    """A sentence for each series of shards that has gaps, by the start of its URLs."""
    gaps: dict[str, str] = {}
    for start, width, end, numbers, expected in _series_in(urls):
        if count := len(expected) - sum(number in expected for number in numbers):
            absent = itertools.islice((n for n in expected if n not in numbers), _MOST_NAMED)
            folder, _, name = start.rpartition("/")
            names = ", ".join(f"{name}{number:0{width}}{end}" for number in absent)
            names += f" and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else ""
            gaps[start] = f"{count:,} of {len(expected):,} shards in {folder} are missing: {names}."
    return gaps


def _series_in(urls: Iterable[str]) -> Iterator[tuple[str, int, str, set[int], range]]:
    """The start, digits and end of each series' URLs, its numbers, and those it should have."""
    declared: dict[tuple[str, str], list[re.Match[str]]] = {}
    counted: dict[tuple[str, int, str], set[int]] = {}
    for url in urls:
        if found := _OF_TOTAL.fullmatch(url):
            declared.setdefault((found[1], found[6]), []).append(found)
        elif found := _COUNTED.fullmatch(url):
            counted.setdefault((found[1], len(found[2]), found[3]), set()).add(int(found[2]))
    for series in declared.values():
        _check_one_write(series)
        numbers = {int(found[2]) for found in series}
        start, width, total = series[0][1], len(series[0][2]), int(series[0][4])
        first = int(total in numbers and 0 not in numbers)  # some writers count from 1
        end = series[0][3] + series[0][4] + series[0][6]
        yield start, width, end, numbers, range(first, first + total)
    for (start, width, end), numbers in counted.items():
        expected = range(min(numbers), max(numbers) + 1)
        # Only a count from 0 or 1 that is mostly there: other numbers are dates or ids.
        if expected.start <= 1 and len(expected) <= 2 * len(numbers):
            yield start, width, end, numbers, expected


def _check_one_write(series: list[re.Match[str]]) -> None:
    seen: dict[int, re.Match[str]] = {}
    for found in series:
        first = seen.setdefault(int(found[2]), found)
        rival = first if first[0] != found[0] else series[0]
        if rival[4] != found[4] or first[0] != found[0]:
            raise InputError(
                f"{rival[0]} and {found[0]} are shards of two different writes, so their records "
                "may repeat. Remove the older write, or choose one with a glob."
            )
