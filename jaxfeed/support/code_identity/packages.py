"""Where installed code lies, and a hash of what it holds."""

from __future__ import annotations

import glob
import importlib.machinery
import importlib.util
import os
import pathlib
import sys
import sysconfig
from collections.abc import Iterator

import xxhash

from jaxfeed.support.code_identity.first_walk import LIBRARIES

_MOST_HASHED_BYTES = 2 << 20  # of a larger file, such as a compiled library, the size counts


def places(name: str) -> list[str]:
    """The folders of a package, or the file of a module. None for one that is built in."""
    module = sys.modules.get(name)
    if module is not None:
        folders, file = vars(module).get("__path__"), vars(module).get("__file__")
    elif "." not in name and (spec := importlib.util.find_spec(name)):
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    else:
        return []
    return list(folders) if folders else [file] if file else []


def is_standard(name: str) -> bool:
    """Whether a top-level name is Python's own, and not a user's module that shadows it."""
    standard = sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")
    return name in sys.stdlib_module_names and all(p.startswith(standard) for p in places(name))


def is_installed(name: str) -> bool:
    """Whether a top-level package is a library, also one that lies on PYTHONPATH."""
    return any(map(_is_library, places(name)))


def _is_library(place: str) -> bool:
    if place.startswith(LIBRARIES) or "site-packages" in place or "dist-packages" in place:
        return True
    parent, name = os.path.split(place)
    compiled = tuple(importlib.machinery.EXTENSION_SUFFIXES)
    inside = os.listdir(place) if os.path.isdir(place) else [name]
    if any(file.endswith(compiled) for file in inside):
        return True
    return any(
        line.startswith((f"{name}/", f"{name},"))
        for record in glob.glob(f"{glob.escape(parent)}/*.dist-info/RECORD")
        for line in pathlib.Path(record).read_text(errors="replace").splitlines()
    )


def files(name: str) -> Iterator[tuple[str, str]]:
    """The name and the path of each file of a package, in a fixed order."""
    for place in places(name):
        if os.path.isfile(place):
            yield os.path.basename(place), place
        for folder, subfolders, names in os.walk(place):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for path in (os.path.join(folder, each) for each in sorted(names)):
                if os.path.isfile(path):
                    yield os.path.relpath(path, place), path


def content(name: str) -> str:
    """A hash of a package's files. It is the same wherever and whenever they were installed."""
    state = xxhash.xxh3_128()
    for relative, path in files(name):
        size = os.path.getsize(path)
        state.update(os.fsencode(f"{relative}\0{size}\0"))
        if size <= _MOST_HASHED_BYTES:
            state.update(pathlib.Path(path).read_bytes())
    return state.hexdigest()
