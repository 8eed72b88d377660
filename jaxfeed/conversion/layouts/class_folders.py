"""Images or sounds in split folders and class folders, at any depth, or in neither."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Sequence

from jaxfeed.conversion.formats import detection, media, metadata
from jaxfeed.conversion.formats.base import Input
from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.base import (
    Folder,
    Layout,
    Reading,
    Unfit,
    splits_option,
    with_shared_classes,
)
from jaxfeed.support import checks

# Folders that say what kind of file they hold, not what is in the picture or sound.
_CONTAINER = re.compile(
    r"(jpeg|png)?_?(images?|imgs?|photos|pictures|audios?|wavs?|clips|data|files|unknown|all"
    r"|unlabell?ed)",
    re.IGNORECASE,
)
_NUMBERED_PART = re.compile(r"(images|imgs|audio|part|shard|batch|chunk|fold)[-_ ]?\d+", re.I)
_TARGETS = re.compile(r"masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth", re.I)
# Words for splits that are also things or verdicts: CIFAR-100 has a class "train".
_ALSO_CLASSES = ("train", "training", "valid", "dev")

Paths = dict[str, tuple[str, ...]]  # for each file, the folders above it that may be classes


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
    if beside and not folder.format and kinds.are_illustrations(names):
        return None
    _check_all_readable(folder, kind, left_out)
    groups = splits_of(folder, names, left_out)
    classes = _classes(folder, groups, left_out)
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
    name = "class folders" if any(classes.values()) else "media files"
    return Reading(name, with_shared_classes(splits), folder.by_url(left_out))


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


def splits_of(
    folder: Folder, names: list[str], left_out: dict[str, str]
) -> dict[str | None, Paths]:
    """The files of each split. An illustration beside the splits is added to `left_out`."""
    paths = {name: tuple(name.split("/")[:-1]) for name in names}
    if folder.is_one_split:
        return {None: paths}
    if (found := split_names.in_folders(names)) is None:
        return _without_split_folders(folder, paths)
    depth, split_of = found
    groups: dict[str | None, Paths] = {}
    outside = [name for name, path in paths.items() if len(path) <= depth]
    inside = {name: path for name, path in paths.items() if len(path) > depth}
    above = {path[:depth] for path in inside.values()}
    shared = len(os.path.commonprefix(list(above))) if len(above) > 1 else depth
    for name, path in inside.items():
        below = path[depth + 1 :]
        if below[:1] == (path[depth],) and not split_names.is_split(path[depth]):
            below = below[1:]  # an archive that was unpacked into a folder of its own name
        groups.setdefault(split_of[path[depth]], {})[name] = path[shared:depth] + below
    named = {str(split): list(some) for split, some in groups.items()}
    if outside and not kinds.are_illustrations(outside):
        raise Unfit(
            f"In {folder.root}, {checks.listing(outside, 3)} lie outside the folders of the "
            f"splits. Say which files are which, as in {split_names.advice(named, outside)}."
        )
    inner = {part for path in inside.values() for part in path[depth + 1 : depth + 2]}
    if len(above) > 1 and sum(not _is_container(part) for part in inner) > 1:
        raise Unfit(
            f"{folder.root} holds several datasets with splits and classes of their own. "
            f"Convert one at a time, such as {folder.root}/{'/'.join(min(above))}."
        )
    left_out |= dict.fromkeys(outside, "outside the splits")
    return groups


def _without_split_folders(folder: Folder, paths: Paths) -> dict[str | None, Paths]:
    """Splits by file names such as "train_001.png", or none."""
    shared = len(os.path.commonprefix(list(set(paths.values()))))
    tops = {path[shared] for path in paths.values() if len(path) > shared}
    for top in sorted(filter(split_names.is_split, tops)):
        inside = {path[shared + 1 :] for path in paths.values() if path[shared:][:1] == (top,)}
        holds_classes = len({path[:1] for path in inside}) > 1
        if holds_classes or top.lower() not in _ALSO_CLASSES:
            prefix = "".join(f"{part}/" for part in next(iter(paths.values()))[:shared])
            word = str(split_names.split_word(top))
            apart: dict[str, list[str]] = {}
            for name in paths:
                other = "train" if word != "train" else "other"
                apart.setdefault(word if name.startswith(f"{prefix}{top}/") else other, []).append(
                    name
                )
            raise Unfit(
                f"In {folder.root}, {prefix + top!r} may be a split or a class. Say which files "
                f"are which, as in {split_names.advice(apart)}, or pass "
                f"{splits_option({'train': prefix + '*'})} to read it as a class."
            )
    groups: dict[str | None, Paths] = {}
    for name, path in paths.items():
        stem = split_names.stem(name)
        if not split_names.is_split(stem):
            return {None: paths}
        groups.setdefault(split_names.split_word(stem), {})[name] = path
    return groups if len(groups) > 1 else {None: paths}


def splits_by_name(names: list[str]) -> split_names.Groups:
    """The splits of media files whose folders are not read as classes."""
    found = split_names.in_folders(names)
    if found is None:
        return {None: names}
    depth, split_of = found
    groups: split_names.Groups = {}
    for name in names:
        parts = name.split("/")
        split = split_of[parts[depth]] if len(parts) > depth + 1 else None
        groups.setdefault(split, []).append(name)
    split_names.check_all_named("the matches", groups)
    return groups


def _is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(name))


def _classes(
    folder: Folder, groups: dict[str | None, Paths], left_out: dict[str, str]
) -> dict[str | None, dict[str, str]]:
    """The class of each file, for each split. A split without classes has none."""
    known: set[str] = set()
    for paths in groups.values():
        if len(found := _first_folders(_below_wrappers(paths, set(), False))) > 1:
            known |= found
    classes = {}
    for split, paths in groups.items():
        paths = _below_wrappers(paths, known, split is not None or folder.is_one_split)
        classes[split] = _labels(folder, split, paths, left_out)
    return classes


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
            is_wrapper = has_classes or _is_container(name) or split_names.split_word(name)
            if name in known or not is_wrapper:
                depth = at
                break
    return {name: path[depth:] for name, path in paths.items()}


def _labels(
    folder: Folder, split: str | None, paths: Paths, left_out: dict[str, str]
) -> dict[str, str]:
    classes = _first_folders(paths)
    if not classes or all(map(_NUMBERED_PART.fullmatch, classes)):
        return {}
    labels = {name: path[0] for name, path in paths.items() if path}
    loose = [name for name in paths if name not in labels]
    targets = sorted(filter(_TARGETS.fullmatch, classes))
    if targets and any(map(_is_container, classes)):
        inputs = [name for name, label in labels.items() if _is_container(label)]
        raise Unfit(
            f"In {folder.root}, {targets[0]!r} looks like the targets of the other files, not "
            'like a class. Pair them in a metadata.csv with the columns "file_name" and '
            '"mask_file_name", or read only the inputs, as in '
            f"{split_names.advice({split or 'train': inputs}, paths)}."
        )
    if loose and (len(loose) >= len(labels) or not kinds.are_illustrations(loose)):
        raise Unfit(
            f"In {folder.root}, {checks.listing(loose, 3)} lie beside class folders such as "
            f"{min(classes)!r}, and so have no class. Read only the classes, as in "
            f"{split_names.advice({split or 'train': list(labels)}, folder.files)}, or read all "
            f'files without labels through the glob "{folder.root}/**".'
        )
    left_out |= dict.fromkeys(loose, "in no class folder")
    return labels


def _input(folder: Folder, kind: str, names: Sequence[str], labels: dict[str, str]) -> Input:
    files = [folder.files[name] for name in names]
    by_url = {folder.files[name].url: label for name, label in labels.items()}
    source = Input.of_files(files, functools.partial(media.pieces, kind, files, {}, classes=by_url))
    return dataclasses.replace(source, format=kind, classes=tuple(sorted(set(labels.values()))))


CLASS_FOLDERS = Layout("class folders", _read)
