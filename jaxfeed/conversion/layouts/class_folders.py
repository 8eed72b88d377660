"""Images or sounds in split folders and class folders, at any depth, or in neither."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence

from jaxfeed.conversion.formats import detection, media, metadata
from jaxfeed.conversion.formats.base import Input
from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.advice import splits_for
from jaxfeed.conversion.layouts.base import (
    Folder,
    Layout,
    Reading,
    Unfit,
    with_shared_classes,
)
from jaxfeed.conversion.layouts.media_splits import Paths, is_container, splits_of
from jaxfeed.support import checks

WITHOUT_CLASSES = "media files"

_NUMBERED_PART = re.compile(r"(images|imgs|audio|part|shard|batch|chunk|fold)[-_ ]?\d+", re.I)
_TARGETS = re.compile(r"masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth", re.I)


def _read(folder: Folder) -> Reading | None:
    found = kinds.sort(folder)
    present = [kind for kind in detection.MEDIA if kind in found.data]
    if len(present) > 1:
        present = [kind for kind in present if not kinds.are_illustrations(found.data[kind])]
    if len(present) != 1:
        return None
    kind, left_out = present[0], dict(found.others)
    names = found.data[kind]
    beside = {other: some for other, some in found.data.items() if other != kind}
    if beside and kinds.only_illustrate(kind, found.data):
        return None
    _check_all_readable(folder, kind, left_out)
    groups = splits_of(folder, names, left_out)
    below = _from_classes_on(folder, groups)
    classes = {split: _labels(folder, below, split, left_out) for split in groups}
    has_classes = len({name for each in classes.values() for name in each.values()}) > 1
    for other, some in beside.items():
        if not _come_along(other, some, names, has_classes):
            return None
        left_out |= dict.fromkeys(some, f"not {kind}")
    checks.known_keys(f"format_options for {kind}", folder.options, ())
    splits = {
        split: _input(folder, kind, [n for n in groups[split] if n not in left_out], labels)
        for split, labels in classes.items()
    }
    name = "class folders" if any(classes.values()) else WITHOUT_CLASSES
    warnings = [
        f"In {folder.root}, {label!r} is read as a class. If it is a split, say which files are "
        "which with the argument splits."
        for label in (splits[None].classes if None in splits and not folder.is_one_split else ())
        if label.lower() in ("val", "dev")
    ]
    if has_classes:
        warnings += _warnings_of_two_levels(folder, below)
    return Reading(name, with_shared_classes(splits), folder.by_url(left_out), warnings)


def _come_along(kind: str, names: list[str], media_names: list[str], has_classes: bool) -> bool:
    """Whether files of another kind are plainly not the data."""
    if kind in detection.MEDIA:
        return True  # they are illustrations
    if kind == "text":  # notes, lists and files of boxes, unless they are the bulk
        stems = set(map(split_names.stem, media_names))
        return sum(split_names.stem(name) not in stems for name in names) < len(media_names)
    # A table beside media may hold their labels, unless folders do.
    return has_classes and not any(split_names.is_split(split_names.stem(n)) for n in names)


def _check_all_readable(folder: Folder, kind: str, left_out: dict[str, str]) -> None:
    if folder.format is None:
        for name in left_out:
            if kinds.unreadable_kind(folder.files[name]) == kind:
                raise Unfit(
                    f"{metadata.unreadable(folder.files[name].url, kind)}, "
                    f'or pass format="{kind}" to leave such files out.'
                )


def _from_classes_on(folder: Folder, groups: dict[str | None, Paths]) -> dict[str | None, Paths]:
    """For each split, the folders of its files, starting at those that may be classes."""
    known: set[str] = set()
    for paths in groups.values():
        if len(found := _first_folders(_below_wrappers(paths, set(), False))) > 1:
            known |= found
    return {
        split: _below_wrappers(paths, known, split is not None or folder.is_one_split)
        for split, paths in groups.items()
    }


def _warnings_of_two_levels(folder: Folder, groups: dict[str | None, Paths]) -> list[str]:
    """In color/rose, color/tulip, grey/rose and grey/tulip, either level may be the classes."""
    inside: dict[str, set[str]] = {}
    for path in {path[:2] for paths in groups.values() for path in paths.values() if path}:
        inside.setdefault(path[0], set()).update(path[1:])
    shared = set.intersection(*inside.values())
    if len(inside) < 2 or len(shared) < 2 or 2 * len(shared) < len(set.union(*inside.values())):
        return []
    return [
        f"In {folder.root}, {checks.listing(sorted(inside), 3)} are read as the classes, but each "
        f"holds the folders {checks.listing(sorted(shared), 3)}. If those are the classes, give "
        f"one folder such as {min(inside)!r} as the input."
    ]


def _first_folders(paths: Paths) -> set[str]:
    return {path[0] for path in paths.values() if path}


def _below_wrappers(paths: Paths, known: set[str], may_be_one_class: bool) -> Paths:
    """Without the folders that hold everything. In a split, the last of them may be a class."""
    distinct = list(set(paths.values()))
    shared = os.path.commonprefix(distinct)
    depth = len(shared)
    if may_be_one_class:
        has_classes = len({path[depth : depth + 1] for path in distinct}) > 1
        for at, name in enumerate(shared):
            is_wrapper = has_classes or is_container(name) or split_names.split_word(name)
            if name in known or not is_wrapper:
                depth = at
                break
    return {name: path[depth:] for name, path in paths.items()}


def _labels(
    folder: Folder, groups: dict[str | None, Paths], split: str | None, left_out: dict[str, str]
) -> dict[str, str]:
    """The class of each file of a split. A split without classes has none."""
    paths = groups[split]
    classes = _first_folders(paths)
    if not classes or all(map(_NUMBERED_PART.fullmatch, classes)):
        return {}
    labels = {name: path[0] for name, path in paths.items() if path}
    loose = [name for name in paths if name not in labels]
    targets = sorted(filter(_TARGETS.fullmatch, classes))
    if targets and any(map(is_container, classes)):
        raise Unfit(
            f"In {folder.root}, {targets[0]!r} looks like the targets of the other files, not "
            'like a class. Pair them in a metadata.csv with the columns "file_name" and '
            '"mask_file_name", or read only the inputs, as in '
            f"{_only_in(folder, groups, is_container)}."
        )
    if loose and (len(loose) >= len(labels) or not kinds.are_illustrations(loose)):
        raise Unfit(
            f"In {folder.root}, {checks.listing(loose, 3)} lie beside class folders such as "
            f"{min(classes)!r}, and so have no class. Read only the classes, as in "
            f"{_only_in(folder, groups, bool)}, or read all "
            f'files without labels through the glob "{folder.root}/**".'
        )
    left_out |= dict.fromkeys(loose, "in no class folder")
    return labels


def _only_in(
    folder: Folder, groups: dict[str | None, Paths], is_wanted: Callable[[str], bool]
) -> str:
    """Advice to read only some folders of each split, and all of a split that has no such one."""
    chosen = {}
    for split, paths in groups.items():
        wanted = [name for name, path in paths.items() if path and is_wanted(path[0])]
        chosen[split or "train"] = wanted or list(paths)
    return splits_for(chosen, folder.files)


def _input(folder: Folder, kind: str, names: Sequence[str], labels: dict[str, str]) -> Input:
    files = [folder.files[name] for name in names]
    by_url = {folder.files[name].url: label for name, label in labels.items()}
    source = Input.of_files(files, functools.partial(media.pieces, kind, files, {}, classes=by_url))
    return dataclasses.replace(source, format=kind, classes=tuple(sorted(set(labels.values()))))


CLASS_FOLDERS = Layout("class folders", _read)
