"""Writes the argument `splits` for a message, so that the user can copy it."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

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
