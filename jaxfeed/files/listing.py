"""Finds files by name, folder or glob, on a disk or in an object store."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from jaxfeed.errors import InputError, StorageError
from jaxfeed.files.core.store import Entry, storage_errors
from jaxfeed.files.remote.retries import AccessDenied
from jaxfeed.files.remote.store import RemoteStore
from jaxfeed.files.stores import open_store
from jaxfeed.support.paths import (
    expand_braces,
    has_braces,
    has_wildcards,
    is_pattern,
    is_url,
    natural,
)

_MAX_FOLDER_DEPTH = 40
_SYSTEM_NAMES = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini")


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

    @property
    def entry(self) -> Entry:
        return Entry(self.name, self.size, self.stamp)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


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


def find_optional_file(url: str) -> Found | None:
    """`find_file` for a file that need not be there, also where its folder may not be listed."""
    try:
        return find_file(url)
    except AccessDenied:
        folder, name = url.rsplit("/", 1)
        with contextlib.suppress(AccessDenied):
            if any(entry.name == name for entry in open_store(folder).list()[0]):
                raise StorageError(f"{url} is there, but access to it is denied.") from None
        return None


def read_bytes(file: Found, start: int, size: int) -> bytes:
    """A stretch of a file. There are fewer bytes only if the file ends before it does."""
    size = max(0, min(size, file.size - start))
    with storage_errors(f"read {file.url}"):
        if is_url(file.url):
            return bytes(RemoteStore(file.folder).read_range(file.name, start, size, file.entry))
        with open(file.url, "rb") as content:
            content.seek(start)
            return content.read(size)


def walk(
    root: str, enter: Callable[[str], bool] = lambda url: True, above: tuple[str, ...] = ()
) -> Iterator[Found]:
    """Every visible file below `root`, in no order."""
    real = _real(root)
    if real in above or len(above) > _MAX_FOLDER_DEPTH:  # a link that leads back up
        return
    files, folders = open_store(root).list()
    for file in (
        Found(f"{root}/{e.name}", e.size, e.stamp) for e in files if not is_hidden(e.name)
    ):
        # A broken link to a file fails when it is read, but one to a folder is never read.
        if not file.stamp and "." not in file.name and os.path.islink(file.url) and enter(file.url):
            raise StorageError(
                f"{file.url} is a link to {os.readlink(file.url)}, which is missing and may be a "
                "folder of data. Mount or restore that, or remove the link."
            )
        yield file
    for url in (f"{root}/{name}" for name in folders if not is_hidden(name)):
        if enter(url):
            yield from walk(url, enter, (*above, real))


def _real(folder: str) -> str:
    return folder if is_url(folder) else os.path.realpath(folder)


def split_pattern(path: str) -> tuple[str, str]:
    """The folder that `path` names literally, and the pattern after it, which may be "".

    A name that exists as it is written is no pattern. So a glob below the folder "run[1]",
    which may well be the working folder, reads that folder and never "run1".
    """
    parts = path.split("/")
    for at, part in enumerate(parts):
        if is_pattern(part) and not _exists("/".join(parts[: at + 1])):
            return "/".join(parts[:at]), "/".join(parts[at:])
    return path, ""


def _exists(url: str) -> bool:
    if not is_url(url):
        return os.path.lexists(url)
    # Stores allow "*" in names, but it is too rare there to spend requests on.
    return "*" not in url and (any(open_store(url).list()) or find_file(url) is not None)


def glob(pattern: str) -> list[Found]:
    """The files that match, and those in the folders that do. `**` matches any depth.

    Each comes once, also if several words in braces match it, or a link leads to its folder.
    """
    root, rest = split_pattern(pattern)
    files: dict[tuple[str, str], Found] = {}
    for each in expand_braces(rest) if rest else ():
        found = glob_below(root, each)
        if not found and has_braces(rest):
            raise InputError(
                f"No file matches {root}/{each}, which {pattern} includes. Check the pattern."
            )
        for file in found:
            files.setdefault((_real(file.folder), file.name), file)
    return list(files.values())


def glob_below(root: str, pattern: str) -> list[Found]:
    """The files below `root` that a pattern without braces matches, in natural order."""
    root, rest = split_pattern(f"{root}/{pattern}")
    if not rest and (file := find_file(root)):
        return [file]
    wanted = _parts(rest)
    found = walk(root, lambda url: bool(_places(url[len(root) + 1 :], wanted, set())))
    by_name = {file.url[len(root) + 1 :]: file for file in found}
    return [by_name[name] for name in sorted(matching(by_name, rest), key=natural)]


def matching(names: Collection[str], pattern: str) -> list[str]:
    """Those of the relative `names` that match, or that lie in a folder that does."""
    wanted = _parts(pattern)

    def select(literal: set[str]) -> list[str]:
        return [
            name
            for name in names
            if any(set(wanted[at:]) <= {"**"} for at in _places(name, wanted, literal))
        ]

    found = select(set())
    literal = {part for name in found for part in name.split("/") if part in wanted}
    return select(literal) if any(map(has_wildcards, literal)) else found


def _parts(pattern: str) -> list[str]:
    """A pattern for each depth. "**.bin" is short for "**/*.bin", as in gsutil."""
    return re.sub(r"(^|/)\*\*(?=[^/*])", r"\1**/*", pattern).split("/") if pattern else []


def _places(name: str, wanted: list[str], literal: set[str]) -> set[int]:
    """How many parts of the pattern `name` can have used up. `literal` parts are no patterns."""

    def fits(part: str, pattern: str) -> bool:
        if part == pattern or pattern in literal:
            return part == pattern
        return fnmatch.fnmatchcase(part, pattern.replace("[^", "[!"))  # a shell takes either

    places = {0}
    for part in name.split("/"):
        places |= {at + 1 for at in places if wanted[at : at + 1] == ["**"]}
        places = {
            at + (at < len(wanted) and wanted[at] != "**")
            for at in places
            if at == len(wanted) or fits(part, wanted[at])
        }
    return places
