"""Notices a subfolder that repeats the folder around it, as in many downloads."""

from __future__ import annotations

from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.advice import splits_option
from jaxfeed.conversion.layouts.base import Folder
from jaxfeed.errors import InputError


def refuse_nested_copy(folder: Folder) -> None:
    """It would be read as a class or a split, and its records would be there twice."""
    sizes: dict[tuple[str, ...], dict[str, int]] = {}  # of the data files in each folder
    for names in kinds.sort(folder).data.values():
        for name in names:
            *path, last = name.split("/")
            sizes.setdefault(tuple(path), {})[last] = folder.files[name].size
    # For each folder: those in it that hold files, and where they would be without it.
    inside: dict[tuple[str, ...], dict[tuple[str, ...], tuple[str, ...]]] = {}
    for holder in sizes:
        for depth in range(len(holder)):
            twin = holder[:depth] + holder[depth + 1 :]
            inside.setdefault(holder[: depth + 1], {})[holder] = twin
    for top, twins in inside.items():
        if any(twin not in sizes or twin in twins for twin in twins.values()):
            continue
        files, beside = sizes.get(top, {}), sizes.get(top[:-1], {})
        has_same_files = len(files) > 1 and files.items() <= beside.items()
        has_same_folders = not files and len(twins) > 1
        if (has_same_files or has_same_folders) and not split_names.is_split(top[-1]):
            name = "/".join(top)
            raise InputError(
                f"In {folder.root}, {name!r} repeats the names that lie beside it, so it may be a "
                f"copy of them. Give {folder.root}/{name} as the input to read only that, or say "
                f"which files are which, as in {splits_option({'train': '**'})} to read all."
            )
