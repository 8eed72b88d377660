"""Tells from the numbers in their names whether shards are missing, or are of two writes."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from jaxfeed.errors import InputError

_OF_TOTAL = re.compile(r"(.*?)(?<!\d)(\d{1,9})([-_]of[-_])(\d{1,9})(?!\d)(-[0-9a-f]{8,})?([^/]*)")
_COUNTED = re.compile(r"(.*[-_./])(0\d{2,8}|[1-9]\d{2,5})(\.[^/\d]*(?:bz2)?|)")
_MOST_NAMED = 5


def gaps_in(urls: Iterable[str]) -> dict[str, str]:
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
