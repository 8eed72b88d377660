"""Finds files by name, folder or glob, on a disk or in an object store."""

from __future__ import annotations

import fnmatch
import os
import stat
from collections.abc import Callable, Iterator
from typing import NamedTuple

from jaxfeed.errors import InputError
from jaxfeed.storage.remote.store import RemoteStore
from jaxfeed.storage.stores import open_store, storage_errors
from jaxfeed.support.paths import is_pattern, is_url, natural

_MAX_FOLDER_DEPTH = 40


class Found(NamedTuple):
    url: str
    size: int
    stamp: str  # changes when the content does

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[-1]

    @property
    def folder(self) -> str:
        return self.url.rsplit("/", 1)[0]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in (
        "__macosx",
        "__pycache__",
        "thumbs.db",
        "desktop.ini",
    )


def find_file(url: str) -> Found | None:
    """None for a folder, and for what is not there."""
    try:
        if is_url(url):
            folder, name = url.rsplit("/", 1)
            return Found(url, *RemoteStore(folder).stat(name)[1:]) if "://" in folder else None
        with storage_errors(f"read {url}"):
            found = os.stat(url) if os.path.exists(url) else None
    except FileNotFoundError:
        return None
    if found is None or stat.S_ISDIR(found.st_mode):
        return None
    if not stat.S_ISREG(found.st_mode):
        raise InputError(
            f"{url} is a pipe or a device. Save it to a file, or pass an iterable of dicts."
        )
    return Found(url, found.st_size, str(found.st_mtime_ns))


def walk(
    root: str, enter: Callable[[str], bool] = lambda url: True, above: tuple[str, ...] = ()
) -> Iterator[Found]:
    """Every visible file below `root`, in no order."""
    real = root if is_url(root) else os.path.realpath(root)
    if real in above or len(above) > _MAX_FOLDER_DEPTH:  # a link that leads back up
        return
    files, folders = open_store(root).list()
    yield from (Found(f"{root}/{e.name}", e.size, e.stamp) for e in files if not is_hidden(e.name))
    for url in (f"{root}/{name}" for name in folders if not is_hidden(name)):
        if enter(url):
            yield from walk(url, enter, (*above, real))


def glob(pattern: str) -> list[Found]:
    """The files that match, and those in the folders that do. `**` matches any depth."""
    parts = pattern.split("/")
    fixed = next(at for at, part in enumerate(parts) if is_pattern(part))
    root, wanted = "/".join(parts[:fixed]), parts[fixed:]

    def matches(url: str, whole: bool) -> bool:
        places = {0}
        for name in url[len(root) + 1 :].split("/"):
            places |= {at + 1 for at in places if wanted[at : at + 1] == ["**"]}
            places = {
                at + (at < len(wanted) and wanted[at] != "**")
                for at in places
                if at == len(wanted) or fnmatch.fnmatchcase(name, wanted[at])
            }
        return any(set(wanted[at:]) <= {"**"} for at in places) if whole else bool(places)

    found = (
        file for file in walk(root, lambda url: matches(url, False)) if matches(file.url, True)
    )
    return sorted(found, key=lambda file: natural(file.url))
