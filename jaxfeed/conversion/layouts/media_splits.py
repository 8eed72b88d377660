"""The splits of images or sounds, whose folders may be classes just as well."""

from __future__ import annotations

import os
import re

from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.advice import splits_for, splits_option
from jaxfeed.conversion.layouts.base import Folder, Unfit
from jaxfeed.support import checks

# Folders that say what kind of file they hold, not what is in the picture or sound.
_CONTAINER = re.compile(
    r"(jpeg|png)?_?(images?|imgs?|photos|pictures|audios?|wavs?|clips|data|files|unknown|all"
    r"|unlabell?ed)",
    re.IGNORECASE,
)
# Words for splits that are also things or verdicts: CIFAR-100 has a class "train".
_ALSO_CLASSES = ("train", "training", "valid", "dev", "val")

Paths = dict[str, tuple[str, ...]]  # for each file, the folders above it that may be classes


def splits_of(
    folder: Folder, names: list[str], left_out: dict[str, str]
) -> dict[str | None, Paths]:
    """The files of each split. An illustration beside the splits is added to `left_out`."""
    paths = {name: tuple(name.split("/")[:-1]) for name in names}
    if (found := split_names.in_folders(names)) is None:
        return {None: paths} if folder.is_one_split else _without_split_folders(folder, paths)
    depth, split_of = found
    if folder.is_one_split:  # the user joins the splits, whose folders are still no classes
        if len(split_of) == 1:
            return {None: paths}
        return {None: {name: path[:depth] + path[depth + 1 :] for name, path in paths.items()}}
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
        remedy = f"this, which leaves those out: {splits_for(named, outside)}"
        if "train" not in map(split_names.meaning, named):
            remedy = splits_for({"train": outside} | named)
        raise Unfit(
            f"In {folder.root}, {checks.listing(outside, 3)} lie outside the folders of the "
            f"splits. Say which files are which, as in {remedy}."
        )
    inner = {part for path in inside.values() for part in path[depth + 1 : depth + 2]}
    if len(above) > 1 and sum(not is_container(part) for part in inner) > 1:
        raise Unfit(
            f"{folder.root} holds several datasets with splits and classes of their own. "
            f"Convert one at a time, such as {folder.root}/{'/'.join(min(above))}."
        )
    nested = [part for part in sorted(inner) if split_names.is_split(part)]
    # Among as many others, and with no folders of their own, they are classes.
    is_flat = all(len(path) <= depth + 2 for path in inside.values())
    if len(nested) > 1 and not (is_flat and len(inner) >= 2 * len(nested)):
        apart: dict[str, list[str]] = {}
        for name, path in inside.items():
            is_nested = path[depth + 1 : depth + 2] and path[depth + 1] in nested
            apart.setdefault(path[depth + 1 if is_nested else depth], []).append(name)
        # train/train/ and test/test/ are archives unpacked into folders of their names.
        if len(apart) > len(groups):
            raise Unfit(
                f"In {folder.root}, the folders {checks.listing(nested)} lie inside those of "
                f"splits. Say which files are which, as in {splits_for(apart)}."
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
                f"are which, as in {splits_for(apart)}, or pass "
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


def is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(name))
