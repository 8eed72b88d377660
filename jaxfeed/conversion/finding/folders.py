"""Reads a folder by the first layout that applies, which must account for all its files."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from jaxfeed.conversion.finding import (
    class_folders,
    completeness,
    conventions,
    described,
    hub,
    patterns,
    saved,
    table_logs,
    tables,
    unpacking,
)
from jaxfeed.conversion.finding.base import Folder, Reading
from jaxfeed.conversion.finding.conventions import README, SCRATCH, Data, is_named_as
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks

# In these layouts a file says what the folder is. In any other folder, only names and formats tell.
LAYOUTS = [saved.read, hub.read, described.read]


def read(
    folder: Folder, splits: Mapping[str, Sequence[str]] | None, keeps_scratch: bool
) -> Reading:
    """Reads a folder, the content of an archive, or the files that a glob or a list chose.

    Args:
        folder: The files.
        splits: The globs of each split, if the user gave them.
        keeps_scratch: Whether the user has asked for files that are named as scratch.
    """
    files = folder.files
    unread = {} if keeps_scratch else _named_as(SCRATCH, files)
    if splits is None and not folder.is_listed:
        unread |= _earlier_outputs(folder)
    unread |= table_logs.outdated(folder.root, {n: f for n, f in files.items() if n not in unread})
    if folder.is_listed or "=" in folder.root.rpartition("/")[2]:
        unread |= table_logs.outdated_by_log_above(files)
    if len(unread) == len(files):
        name, reason = next(iter(unread.items()))
        raise InputError(
            f"{folder.root} holds only what a writer left behind, such as {name} ({reason}). "
            "Let the job that writes it finish."
        )
    rest = folder.part(name for name in files if name not in unread)
    reading = with_archives_opened(rest) if splits is None else patterns.read_given(rest, splits)
    class_folders.check_spelled_alike(reading.splits)
    left_out = folder.by_url(unread) | reading.left_out
    return dataclasses.replace(reading, left_out=left_out, root=folder.root)


def _named_as(reason: str, files: Mapping[str, File]) -> dict[str, str]:
    return {name: reason for name in files if is_named_as(reason, name)}


def _earlier_outputs(folder: Folder) -> dict[str, str]:
    """Datasets that were converted into a subfolder of their own input."""
    stored = saved.stored_splits(folder.files.values())
    outputs = {each for each in stored if each.rpartition("/")[0].startswith(f"{folder.root}/")}
    names = {name for name, file in folder.files.items() if file.folder in outputs}
    has_input = any(name not in names and not is_named_as(README, name) for name in folder.files)
    return dict.fromkeys(names, "the output of a conversion") if has_input else {}


def with_archives_opened(folder: Folder) -> Reading:
    """Reads a folder as if its archives were unpacked."""
    if folder.is_listed and not unpacking.among(list(folder.files.values()), folder.format):
        return _of_listed(folder)
    files, left_out = unpacking.opened(folder.root, folder.files, folder.format)
    scratch = _named_as(SCRATCH, files)
    left_out |= {files[name].url: reason for name, reason in scratch.items()}
    files = {name: file for name, file in files.items() if name not in scratch}
    if not files:
        raise InputError(f"The archives in {folder.root} hold no data.")
    folder = dataclasses.replace(folder, files=files, is_listed=False)
    reading = next(filter(None, (layout(folder) for layout in LAYOUTS)), None) or _by_names(folder)
    _check_all_accounted_for(folder, reading)
    return dataclasses.replace(reading, left_out=left_out | reading.left_out)


def _by_names(folder: Folder) -> Reading:
    data = conventions.data_files(folder)
    if not folder.is_one_split:
        completeness.refuse_nested_copy(folder, data.names)
    read_data = class_folders.read if data.format in registry.MEDIA else tables.read
    return read_data(folder, data)


def _of_listed(folder: Folder) -> Reading:
    left_out = _named_as(README, folder.files)
    left_out = left_out if len(left_out) < len(folder.files) else {}
    names = [name for name in folder.files if name not in left_out]
    format = registry.common_format(folder.named(names), folder.format)
    return tables.read(folder, Data(format, names, left_out))


def _check_all_accounted_for(folder: Folder, reading: Reading) -> None:
    known = {file.url for source in reading.splits.values() for file in source.files}
    known |= reading.left_out.keys()
    if others := [name for name, file in folder.files.items() if file.url not in known]:
        raise InputError(
            f"{folder.root} looks like {reading.layout}, but that does not account for "
            f"{checks.listing(others, 5)}. Say which files are which with the argument splits."
        )
