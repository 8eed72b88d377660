"""Notices rows that are about to go into another split than their names say, or lose a class."""

from __future__ import annotations

import glob
import json
import logging
import os

from jaxfeed import fields
from jaxfeed.conversion.formats import archives, detection, webdataset
from jaxfeed.conversion.formats.base import Input, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.layouts import class_folders, split_names
from jaxfeed.conversion.layouts.advice import splits_option
from jaxfeed.conversion.layouts.base import Reading
from jaxfeed.conversion.layouts.media_splits import is_container
from jaxfeed.datasets.loading import splits_at
from jaxfeed.errors import InputError
from jaxfeed.storage import manifest
from jaxfeed.storage.stores import open_store
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_FIRST_MEMBERS = 64


def check_append(reading: Reading, split: str, output: str, has_transform: bool) -> None:
    """For an append that has work to do."""
    stored_splits, source = splits_at(output), reading.splits[split]
    if reading.is_train_by_default and stored_splits:
        _check_not_held_out(source, reading.root, stored_splits)
    if reading.layout == class_folders.WITHOUT_CLASSES and not has_transform:
        versions = manifest.read(open_store(f"{output}/{split}"))
        label = versions[-1].columns.get("label") if versions else None
        if label and isinstance(label.type, fields.Label) and not label.nullable:
            _check_not_a_class(source, reading.root, split, label.type.names)


def _shared_folder(source: Input) -> list[str]:
    return list(os.path.commonprefix([file.url.split("/")[:-1] for file in source.files]))


def _check_not_held_out(source: Input, root: str, stored_splits: list[str]) -> None:
    """The rows go to "train" only because no split was named."""
    folders = [os.path.basename(root), *_shared_folder(source)[-1:]]
    names = [name for name in folders if split_names.is_split(name)]
    if source.format not in detection.MEDIA:
        names += [split_names.stem(file.name) for file in source.files]
    held_out = [name for name in names if split_names.meaning(name) not in (None, "train")]
    for name in held_out:
        own = [s for s in stored_splits if split_names.meaning(s) == split_names.meaning(name)]
        if own or split_names.is_split(name):
            split = own[0] if own else split_names.split_word(name)
            raise InputError(
                f"{name!r} is named like a split {split!r}, but would be appended to 'train'. "
                f'Say where it goes, with split="{split}" or split="train".'
            )
    if held_out:
        _log.warning(
            f"Appending {checks.listing(held_out, 3)} to 'train'. To make a split of its own, "
            f'pass split="{split_names.split_word(held_out[0])}".'
        )


def _check_not_a_class(source: Input, root: str, split: str, classes: list[str]) -> None:
    """A lone folder may be a new class, or just the place of files that have none."""
    if all(os.path.basename(file.folder) in classes for file in source.files):
        return  # the reader gives them those classes
    *above, name = _shared_folder(source)
    if is_container(name) or not "/".join([*above, name]).startswith(root):
        return
    # A folder that a pattern spells out is no class, so this one gets a wildcard.
    pattern = f"[{name[0]}]{glob.escape(name[1:])}" if name[0].isalnum() else f"?{name[1:]}"
    raise InputError(
        f"The dataset has classes, and the files in {name!r} would get none. If that folder is "
        f"their class, give {'/'.join(above)} as the input, with {splits_option({split: pattern})}"
        f'. To append them without labels, give the glob "{root}/**".'
    )


def refuse_splits_within_tars(source: Input) -> None:
    """Looks at the first and the last local tar of a WebDataset."""
    if source.format != "webdataset":
        return
    tars = list(dict.fromkeys([source.files[0], source.files[-1]]))
    found = sorted({name for file in tars if archives.is_local(file) for name in _folders(file)})
    if len(set(map(split_names.meaning, found))) > 1:
        choices = " and ".join(
            f'format_options={json.dumps({"folder": name})}, split="{split_names.split_word(name)}"'
            for name in found[:4]
        )
        raise InputError(
            f"The samples of {checks.listing([file.url for file in tars])} lie in the folders "
            f"{checks.listing(found)}, which are named as different splits. Convert one at a time, "
            f'with {choices}. To join them, pass format_options={{"folder": ""}}.'
        )


def _folders(tar: File) -> set[str]:
    """The folders in it that are named as splits."""

    def among(most: int | None) -> set[str]:
        keys = webdataset.fields_by_key(tar, most)
        return set(filter(split_names.is_split, {p for key in keys for p in key.split("/")[:-1]}))

    with read_errors(tar.url):
        return among(None) if among(_FIRST_MEMBERS) else set()  # which spares most tars a pass
