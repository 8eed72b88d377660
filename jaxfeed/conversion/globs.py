"""Reads the files that a glob matches, or that the user listed."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from jaxfeed.conversion import folders, packed
from jaxfeed.conversion.formats import detection
from jaxfeed.conversion.formats.base import Options
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.conversion.layouts import (
    kinds,
    media_splits,
    partitioned,
    split_names,
    table_logs,
    tables,
)
from jaxfeed.conversion.layouts.advice import splits_option
from jaxfeed.conversion.layouts.base import Folder, Reading, Splits, Unfit
from jaxfeed.errors import InputError
from jaxfeed.support import checks


def of_glob(
    root: str, pattern: str, found: Mapping[str, File], format: str | None, options: Options
) -> Reading:
    """The matches of a glob, in the splits that their names say, and with their partitions.

    Args:
        root: The folder at which the pattern starts.
        pattern: The rest of the glob.
        found: The matches, by their names relative to `root`.
        format: The format that the user chose, if any.
        options: The user's `format_options`.
    """
    _check_format(format, next(iter(found.values())))
    table_logs.refuse_unreadable(root, found)
    unread = table_logs.outdated_by_log_above(found)
    if not kinds.is_scratch(pattern):  # unless the user asks for just that
        unread |= {name: kinds.SCRATCH for name in found if kinds.is_scratch(name)}
    papers = {name for name, file in found.items() if kinds.is_paperwork(file)}
    if found.keys() - papers - unread.keys():
        unread |= dict.fromkeys(papers, kinds.PAPERWORK)
    files = {name: file for name, file in found.items() if name not in unread}
    if not files:
        name, reason = next(iter(unread.items()))
        raise InputError(f"{root}/{pattern} matches no data: {name} is left out ({reason}).")
    left_out = {found[name].url: reason for name, reason in unread.items()}
    if packed.among(list(files.values()), FORMATS.get(format or "")):
        return folders.read(root, files, format, options)

    folder = Folder(root, files, FORMATS.get(format or ""), options, _no_parts)
    try:
        splits = _splits(folder)
    except Unfit as unfit:
        raise InputError(
            f"{unfit} For that, give {root} as the input. There, "
            f"{splits_option({'train': pattern})} joins them all."
        ) from None
    warnings = []
    if None in splits and splits[None].format not in (*detection.MEDIA, "npy"):
        warnings = tables.doubts(root, {None: list(files)}, splits[None].format == "text")
    return Reading("a glob", splits, left_out, warnings, root)


def _no_parts(folder: Folder) -> Reading:
    raise AssertionError("a glob has no layout")


def _splits(folder: Folder) -> Splits:
    names = list(folder.files)
    formats = {folder.format or detection.by_suffix(file) for file in folder.files.values()}
    kinds_found = {format.name if format else "" for format in formats}
    groups: split_names.Groups = {None: names}
    if kinds_found <= set(detection.MEDIA):
        groups = media_splits.splits_by_name(names)
    elif tables.is_partitioned(names):
        return partitioned.with_columns(folder, _several(partitioned.splits_of(folder.root, names)))
    else:
        groups = split_names.of_tables(folder.root, names, kinds_found <= {"text", ""})
    return {
        split: detection.of_files([folder.files[n] for n in some], folder.format, folder.options)
        for split, some in _several(groups).items()
    }


def _several(groups: split_names.Groups) -> split_names.Groups:
    """A glob that picks out one split leaves its name to the argument `split`."""
    return groups if len(groups) > 1 else {None: next(iter(groups.values()))}


def of_list(
    files: Sequence[File], format: str | None, options: Options, split: str | None
) -> Reading:
    """Files that the user named one by one are joined in that order, whatever their names say."""
    _check_format(format, files[0])
    source = detection.of_files(files, FORMATS.get(format or ""), options)
    warnings = []
    said = _said_splits(files)
    if len(said) > 1:
        examples = checks.listing([names[0] for names in said.values()], 3)
        if split in said and split != "train" and "train" in said:
            raise InputError(
                f"The files {examples} are named as different splits, and all would go into "
                f"{split!r}. List only those of that split, or give their folder or a glob."
            )
        warnings.append(
            f"Joining {examples} as they were listed, although they are named as different "
            "splits. To keep them apart, give their folder or a quoted glob."
        )
    return Reading("files", {None: source}, {}, warnings)


def _said_splits(files: Sequence[File]) -> dict[str, list[str]]:
    shared = len(os.path.commonprefix([file.url.split("/")[:-1] for file in files]))
    said: dict[str, list[str]] = {}
    for file in files:
        *above, name = file.url.split("/")[shared:]
        parts = [*filter(split_names.is_split, above), split_names.stem(name)]
        if word := next(filter(None, map(split_names.split_word, parts)), None):
            said.setdefault(word, []).append("/".join([*above, name]))
    return said


def _check_format(format: str | None, file: File) -> None:
    if format in FOLDER_FORMATS:
        raise InputError(f"The format {format!r} is that of a folder, and {file.url} is a file.")
