"""Datasets that a library saved, with files of their own that describe them."""

from __future__ import annotations

import dataclasses

from jaxfeed.conversion.finding.base import Folder, Reading, Splits
from jaxfeed.conversion.formats.iterable import from_dataset
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS
from jaxfeed.conversion.reading.archives import Member
from jaxfeed.datasets.loading import load, splits_at
from jaxfeed.errors import InputError

OWN_FILE = "it belongs to the saved dataset"


def read(folder: Folder) -> Reading | None:
    if folder.format is not None:
        return None
    names = {file.name for file in folder.files.values()}
    is_ours = "manifest.json" in names and any(name.endswith(".index") for name in names)
    is_tfds = {"features.json", "dataset_info.json"} <= names
    if (is_ours or is_tfds) and any(isinstance(file, Member) for file in folder.files.values()):
        raise InputError(
            f"{folder.root} holds a packed {'jaxfeed' if is_ours else 'TFDS'} dataset. "
            "Unpack it, and convert the folder."
        )
    if is_ours and not folder.options and (found := splits_at(folder.root)):
        splits: Splits = {split: from_dataset(load(folder.root, split)) for split in found}
        return _reading("a jaxfeed dataset", folder, splits)
    for format, from_folder in FOLDER_FORMATS.items():
        top = folder if format == "tfds" else folder.unwrapped()
        if (saved := from_folder(top.root, top.files, top.options)) is not None:
            splits = {key: dataclasses.replace(each, format=format) for key, each in saved.items()}
            return _reading(f"a saved {format} dataset", top, splits)
    return None


def _reading(layout: str, folder: Folder, splits: Splits) -> Reading:
    if folder.is_one_split and len(splits) > 1:
        raise InputError(f"{folder.root} has splits of its own. Choose among them with split.")
    if folder.is_one_split:
        splits = {None: next(iter(splits.values()))}
    read = {file.url for source in splits.values() for file in source.files}
    others = {file.url: OWN_FILE for file in folder.files.values() if file.url not in read}
    return Reading(layout, splits, others)
