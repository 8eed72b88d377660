"""Checks that numbered shards are all there, and are all of one write."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from jaxfeed.conversion.finding.advice import splits_for
from jaxfeed.conversion.finding.base import Reading
from jaxfeed.conversion.formats.detection import MEDIA
from jaxfeed.errors import InputError
from jaxfeed.storage.stores import open_store

_OF_TOTAL = re.compile(r"(.*?)(?<!\d)(\d{1,9})([-_]of[-_])(\d{1,9})(?!\d)(-[0-9a-f]{8,})?([^/]*)")
_COUNTED = re.compile(r"(.*[-_./])(0\d{2,8}|[1-9]\d{2,5})(\.[^/\d]*(?:bz2)?|)")
_MOST_NAMED = 5


def refuse_gaps(reading: Reading, may_be_chosen: bool) -> None:
    """`may_be_chosen` says that a glob may have passed over shards that are in their folder."""
    tables = [each for each in reading.splits.values() if each.format not in (*MEDIA, "text")]
    files = [file for source in tables for file in source.files]
    if len(files) < 2:  # a lone shard is a sample that someone picked
        return
    gaps = list(_gaps_in(file.url for file in files))
    if gaps and may_be_chosen:
        folders = {start.rpartition("/")[0] for start, _ in gaps}
        present = [f"{at}/{entry.name}" for at in folders for entry in open_store(at).list()[0]]
        real = dict(_gaps_in(present))
        gaps = [(start, real[start]) for start, _ in gaps if start in real]
    if gaps:
        raise InputError(
            f"{gaps[0][1]} Get them, or convert only the others with {splits_for(reading.names())}."
        )


def _gaps_in(urls: Iterable[str]) -> Iterator[tuple[str, str]]:
    """For each series of shards that has gaps, the start of its URLs and a sentence."""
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
        yield from _gaps(start, width, end, numbers, range(first, first + total))
    for (start, width, end), numbers in counted.items():
        expected = range(min(numbers), max(numbers) + 1)
        # Only a count from 0 or 1 that is mostly there: other numbers are dates or ids.
        if expected.start <= 1 and len(expected) <= 2 * len(numbers):
            yield from _gaps(start, width, end, numbers, expected)


def _gaps(
    start: str, width: int, end: str, numbers: set[int], expected: range
) -> Iterator[tuple[str, str]]:
    count = len(expected) - sum(number in expected for number in numbers)
    if count:
        absent = itertools.islice((n for n in expected if n not in numbers), _MOST_NAMED)
        folder, _, name = start.rpartition("/")
        names = ", ".join(f"{name}{number:0{width}}{end}" for number in absent)
        more = f" and {count - _MOST_NAMED:,} more" if count > _MOST_NAMED else ""
        yield (
            start,
            f"{count:,} of {len(expected):,} shards in {folder} are missing: {names}{more}.",
        )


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
