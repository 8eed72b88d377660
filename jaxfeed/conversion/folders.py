"""Finds the one layout that accounts for all files of a folder, or says why there is none."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from jaxfeed.conversion import layouts, packed
from jaxfeed.conversion.formats import metadata
from jaxfeed.conversion.formats.base import Options
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.conversion.layouts import copies, kinds, patterns, saved, split_names, table_logs
from jaxfeed.conversion.layouts.advice import splits_for
from jaxfeed.conversion.layouts.base import Folder, Layout, Reading, Unfit
from jaxfeed.errors import InputError
from jaxfeed.support import checks

UNMATCHED = "no pattern of splits matches it"


def read(
    root: str,
    files: Mapping[str, File],
    format: str | None,
    options: Options,
    splits: Mapping[str, Sequence[str]] | None = None,
) -> Reading:
    """Reads a folder or the content of an archive.

    Args:
        root: Where it is.
        files: All visible files below it by relative name, in natural order.
        format: The format that the user chose, if any.
        options: The user's `format_options`.
        splits: The globs of each split, if the user gave them.
    """
    chosen = FORMATS.get(format or "")
    unread = {name: kinds.SCRATCH for name in files if kinds.is_scratch(name)}
    if splits is None:
        unread |= _earlier_outputs(files)
    unread |= table_logs.outdated(root, {n: f for n, f in files.items() if n not in unread})
    if "=" in root.rpartition("/")[2]:
        unread |= table_logs.outdated_by_log_above(files)
    left_out = {files[name].url: reason for name, reason in unread.items()}
    rest = {name: file for name, file in files.items() if name not in unread}
    if not rest:
        raise InputError(
            f"{root} holds only what a writer left behind, such as {next(iter(files))}. "
            "Let the job that writes it finish."
        )
    folder = Folder(root, rest, chosen, options, _by_layout)
    if splits is not None:
        reading = _as_given(dataclasses.replace(folder, read=_opened_by_layout), splits)
    elif format in FOLDER_FORMATS:
        if (found := saved.read_as(format, folder)) is None:
            raise InputError(
                f"{root} is not a {format} folder: the files that describe it are missing."
            )
        reading = found
    else:
        reading = _opened_by_layout(folder)
    return dataclasses.replace(reading, left_out=left_out | reading.left_out, root=root)


def _earlier_outputs(files: Mapping[str, File]) -> dict[str, str]:
    """Datasets that were converted into a subfolder of their own input."""
    indexed = {name.rpartition("/")[0] for name in files if name.endswith(".index")}
    splits = tuple(
        f"{each}/" for each in indexed if "/" in each and f"{each}/manifest.json" in files
    )
    names = [name for name in files if name.startswith(splits)]
    return dict.fromkeys(names, "the output of a conversion") if len(names) < len(files) else {}


def _as_given(folder: Folder, splits: Mapping[str, Sequence[str]]) -> Reading:
    """The patterns may name archives, or what is in them as the layouts' advice does."""
    if not all(patterns.matches(folder, pattern) for some in splits.values() for pattern in some):
        files = packed.opened(folder.root, folder.files, None)[0]
        folder = dataclasses.replace(folder, files=files)
    owners: dict[str, str] = {}
    for split, some in splits.items():
        for pattern in some:
            if not (names := patterns.matches(folder, pattern)):
                raise InputError(
                    f"No file in {folder.root} matches {pattern!r}, the pattern of the split "
                    f"{split!r}. It holds {checks.listing(folder.files, 5)}."
                )
            for name in names:
                if owners.setdefault(name, split) != split:
                    raise InputError(
                        f"{folder.files[name].url} matches both the splits {owners[name]!r} and "
                        f"{split!r}. Narrow their patterns, or convert the splits one at a time."
                    )
    return patterns.read(folder, "the given splits", splits, UNMATCHED)


def _opened_by_layout(folder: Folder) -> Reading:
    files, left_out = packed.opened(folder.root, folder.files, folder.format)
    scratch = {name: file for name, file in files.items() if kinds.is_scratch(name)}
    left_out |= dict.fromkeys((file.url for file in scratch.values()), kinds.SCRATCH)
    files = {name: file for name, file in files.items() if name not in scratch}
    if not files:
        raise InputError(f"The archives in {folder.root} hold no data.")
    reading = _by_layout(dataclasses.replace(folder, files=files))
    return dataclasses.replace(reading, left_out=left_out | reading.left_out)


def _by_layout(folder: Folder) -> Reading:
    for layout in layouts.DECLARED:
        if reading := _accounted(layout, folder):
            return reading
    if not folder.is_one_split:
        copies.refuse_nested_copy(folder)
    readings, objections = [], []
    for layout in layouts.INFERRED:
        try:
            readings.append(_accounted(layout, folder))
        except Unfit as objection:
            objections.append(objection)
    fitting = [reading for reading in readings if reading]
    if len(fitting) == 1 and not objections:
        return fitting[0]
    if objections and not fitting:
        # Its advice names files from this folder, which may be below the one that the user gave.
        where = f" For that, give {folder.root} as the input." if folder.is_one_split else ""
        raise InputError(f"{objections[0]}{where}")
    raise _undecided(folder, fitting)


def _accounted(layout: Layout, folder: Folder) -> Reading | None:
    if (reading := layout.read(folder)) is None:
        return None
    known = {file.url for source in reading.splits.values() for file in source.files}
    known |= reading.left_out.keys()
    if others := [name for name, file in folder.files.items() if file.url not in known]:
        raise Unfit(
            f"{folder.root} looks like {layout.name}, but that does not account for "
            f"{checks.listing(others, 5)}. Say which files are which with the argument splits."
        )
    return reading


def _undecided(folder: Folder, fitting: list[Reading]) -> InputError:
    data = kinds.sort(folder).data
    unreadable = {
        kind: file for file in folder.files.values() if (kind := kinds.unreadable_kind(file))
    }
    if unreadable and len(data) < 2:
        kind, file = next(iter(unreadable.items()))
        rest = f', or pass format="{next(iter(data))}" to leave such files out' if data else ""
        return InputError(f"{metadata.unreadable(file.url, kind)}{rest}.")
    found = "; ".join(
        f"{len(names):,} {kind} ({checks.listing(names, 2)})" for kind, names in data.items()
    )
    readings = " or as ".join(reading.layout for reading in fitting)
    both = f" It can be read as {readings}." if len(fitting) > 1 else ""
    named = {
        word: names
        for names in data.values()
        if len(words := {split_names.split_word(name) for name in names}) == 1
        and (word := words.pop())
    }
    if len(named) == len(data) > 1:
        remedy = f"Say which files are which, as in {splits_for(named)}."
    else:
        choices = " or ".join(f'format="{kind}"' for kind in data)
        remedy = f"Choose with {choices}, or with a glob."
    if len(data) > 1 and data.keys() & {"image", "audio"} and data.keys() & {"csv", "jsonl"}:
        remedy += (
            " A table that describes the media is read with them if it is named metadata.csv "
            'or metadata.jsonl and has their paths in a column "file_name".'
        )
    return InputError(f"{folder.root} holds files of several formats: {found}.{both} {remedy}")
