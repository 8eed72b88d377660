"""Datasets that a library saved, with files of their own that describe them."""

from __future__ import annotations

import dataclasses
import posixpath
from collections.abc import Collection

from jaxfeed.conversion.finding.base import Folder, Reading, Splits
from jaxfeed.conversion.formats.iterable import from_dataset
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS
from jaxfeed.conversion.reading.archives import Member
from jaxfeed.conversion.reading.files import File
from jaxfeed.datasets.loading import load
from jaxfeed.datasets.saved_views import read_description
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.storage.format import manifest
from jaxfeed.support import checks

OWN_FILE = "it belongs to the saved dataset"


def read(folder: Folder) -> Reading | None:
    if folder.format is not None:
        return None
    names = {file.name for file in folder.files.values()}
    stored = stored_splits(folder.files.values())
    is_tfds = {"features.json", "dataset_info.json"} <= names
    if (stored or is_tfds) and any(isinstance(file, Member) for file in folder.files.values()):
        raise InputError(
            f"{folder.root} holds a packed {'jaxfeed' if stored else 'TFDS'} dataset. "
            "Unpack it, and convert the folder."
        )
    if stored:
        return _of_stored(folder, stored)
    if "view.json" in folder.files and read_description(open_store(folder.root)):
        checks.known_keys("format_options for a saved view", folder.options, ())
        return _reading("a saved view", folder, {None: from_dataset(load(folder.root))})
    for format, from_folder in FOLDER_FORMATS.items():
        top = folder if format == "tfds" else folder.unwrapped()
        if (saved := from_folder(top.root, top.files, top.options)) is not None:
            splits = {key: dataclasses.replace(each, format=format) for key, each in saved.items()}
            return _reading(f"a saved {format} dataset", top, splits)
    return None


def stored_splits(files: Collection[File]) -> list[str]:
    """The folders among these files that a conversion has written."""
    indexed = {file.folder for file in files if file.name.endswith(".index")}
    indexed &= {file.folder for file in files if file.name.endswith(".array_record")}
    return [file.folder for file in files if file.name == manifest.NAME and file.folder in indexed]


def _of_stored(folder: Folder, stored: list[str]) -> Reading:
    """Read as plain ArrayRecord files, its shards would give only bytes."""
    checks.known_keys("format_options for a jaxfeed dataset", folder.options, ())
    root, *others = dict.fromkeys(map(posixpath.dirname, stored))
    if others:
        raise InputError(
            f"{folder.root} holds several jaxfeed datasets: {checks.listing([root, *others], 3)}. "
            "Name one, or to join them give a list of their folders."
        )
    names = map(posixpath.basename, stored)
    splits: Splits = {split: from_dataset(load(root, split)) for split in names}
    inside = (name for name, file in folder.files.items() if file.url.startswith(f"{root}/"))
    return _reading("a jaxfeed dataset", folder.part(inside), splits)


def _reading(layout: str, folder: Folder, splits: Splits) -> Reading:
    if folder.is_one_split and len(splits) > 1:
        raise InputError(f"{folder.root} has splits of its own. Choose among them with split.")
    if folder.is_one_split:
        splits = {None: next(iter(splits.values()))}
    read = {file.url for source in splits.values() for file in source.files}
    others = {file.url: OWN_FILE for file in folder.files.values() if file.url not in read}
    return Reading(layout, splits, others)
