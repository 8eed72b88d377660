"""Writes the argument `splits` for a message, so that the user can copy it."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence

from jaxfeed.storage import listing

_MOST_GLOBS = 12


def splits_option(globs: Mapping[str, str | list[str]]) -> str:
    return f"splits={json.dumps(globs, ensure_ascii=False)}"


def splits_for(groups: dict[str, list[str]], unwanted: Collection[str] = ()) -> str:
    """A `splits` argument that selects these files, with as few patterns as will do."""
    everything = [*unwanted, *(name for some in groups.values() for name in some)]
    return splits_option({split: _globs(some, everything) for split, some in groups.items()})


def _globs(names: Sequence[str], everything: Collection[str]) -> str | list[str]:
    """Globs that match `names` and no other of `everything`."""
    wanted = set(names)
    others = [name for name in everything if name not in wanted]
    taken = {name[: at + 1] for name in others for at, mark in enumerate(name) if mark == "/"}
    other_shapes = set(map(_shape, others))
    found: dict[str, None] = {}
    for name in names:
        folders = (name[: at + 1] for at, mark in enumerate(name) if mark == "/")
        if own_folder := next((folder for folder in folders if folder not in taken), None):
            found[glob.escape(own_folder[:-1])] = None
        elif len(names) > 3 and _shape(name) not in other_shapes:
            found[_shape(name)] = None
        else:
            found[glob.escape(name)] = None
    if len(found) > _MOST_GLOBS:
        wide = glob.escape(os.path.commonprefix(list(names)).rpartition("/")[0] or ".") + "/*/*"
        wide = wide.removeprefix("./")
        if set(listing.matching(everything, wide)) == wanted:
            return wide
        return [*list(found)[:3], f"and so on, for {len(names):,} files"]
    return list(found) if len(found) > 1 else next(iter(found))


def _shape(name: str) -> str:
    return re.sub(r"[0-9]+", "[0-9]*", glob.escape(name))
