"""Paths, URLs and the order of file names."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from jaxfeed.errors import InputError

_BRACES = re.compile(
    r"\{(?:(?P<first>[0-9]{1,18})\.\.(?P<last>[0-9]{1,18})|(?P<words>[^{},]*,[^{}]*))\}"
)
_MAX_EXPANSIONS = 1_000_000


def location(name: str, value: object) -> str:
    """A URL as it is, or an absolute path, so that it means the same in every process."""
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be a path or a URL, not {value!r}.")
    text = os.fsdecode(value).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(os.path.expanduser(text))


def is_url(text: str) -> bool:
    return bool(re.match(r"[a-zA-Z][a-zA-Z0-9+]*://", text))


def is_pattern(text: str) -> bool:
    """Whether `text` could be a glob or hold braces. A file of that very name always wins."""
    return not is_web(text) and (has_wildcards(text) or has_braces(text))


def is_web(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def has_wildcards(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def has_braces(text: str) -> bool:
    return _BRACES.search(text) is not None


def expand_braces(text: str) -> list[str]:
    """The names that "shard-{000..099}.tar" or "{a,b}.csv" stands for, in order."""
    names, end = [""], 0
    for found in _BRACES.finditer(text):
        words: Sequence[int | str]
        if found["first"] is None:
            words, width = found["words"].split(","), 0
        else:
            first, last = int(found["first"]), int(found["last"])
            words = range(first, last + 1) if first <= last else range(first, last - 1, -1)
            padded = [n for n in (found["first"], found["last"]) if n != str(int(n))]
            width = max(map(len, padded), default=0)
        if len(names) * len(words) > _MAX_EXPANSIONS:
            raise InputError(f"{text} stands for more than {_MAX_EXPANSIONS:,} names. Use a glob.")
        before, end = text[end : found.start()], found.end()
        names = [name + before + str(word).zfill(width) for name in names for word in words]
    return [name + text[end:] for name in names]


def natural(name: str) -> tuple[list[list[str | int]], str]:
    """A sort key under which "part-2" comes before "part-10"."""
    return [
        [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", folder))]
        for folder in name.split("/")
    ], name
