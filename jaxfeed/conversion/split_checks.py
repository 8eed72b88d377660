"""Notices rows that are named as one split and are about to go into another."""

from __future__ import annotations

import logging
import os

from jaxfeed.conversion.formats import archives, detection, webdataset
from jaxfeed.conversion.formats.base import Input, read_errors
from jaxfeed.conversion.layouts import split_names
from jaxfeed.conversion.layouts.base import Reading
from jaxfeed.errors import InputError
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")


def check_append_to_train(reading: Reading, stored_splits: list[str]) -> None:
    """For an append that goes to "train" only because no split was named."""
    source = reading.splits["train"]
    shared = os.path.commonprefix([file.url.split("/")[:-1] for file in source.files])
    folders = [os.path.basename(reading.root), *shared[-1:]]
    names = [name for name in folders if split_names.is_split(name)]
    if source.format not in detection.MEDIA:
        names += [split_names.stem(file.name) for file in source.files]
    for name in names:
        meaning = split_names.meaning(name)
        if meaning in (None, "train"):
            continue
        if own := [split for split in stored_splits if split_names.meaning(split) == meaning]:
            raise InputError(
                f"{name!r} is named like the split {own[0]!r}, but would be appended to 'train'. "
                f'Say where it goes, with split="{own[0]}" or split="train".'
            )
        if split_names.is_split(name):
            _log.warning(
                f"Appending {name!r} to 'train'. To make it a split of its own, pass "
                f'split="{split_names.split_word(name)}".'
            )
            return


def splits_within_tar(source: Input) -> list[str]:
    """A warning if the samples of a WebDataset's first local tar lie in folders of splits."""
    if source.format != "webdataset" or not archives.is_local(file := source.files[0]):
        return []
    with read_errors(file.url):
        if not _split_folders(webdataset.fields_by_key(file, 1)):
            return []  # which spares a pass over the tar
        found = _split_folders(webdataset.fields_by_key(file))
    if len(found) < 2:
        return []
    return [
        f"The samples of {file.url} lie in the folders {checks.listing(found)}, and are joined in "
        'one split. To keep them apart, convert each split with a transform that tests "__key__".'
    ]


def _split_folders(samples: dict[str, list[str]]) -> list[str]:
    folders = {part for key in samples for part in key.split("/")[:-1]}
    return sorted(filter(split_names.is_split, folders))
