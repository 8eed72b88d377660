"""Images or sounds in split folders and class folders, at any depth, or in neither."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Sequence

from jaxfeed.conversion.finding.base import Folder, Groups, Reading, Splits, splits_for
from jaxfeed.conversion.finding.conventions import ILLUSTRATION, Data, is_named_as
from jaxfeed.conversion.finding.splits import is_split, name_splits, split_folders, split_word
from jaxfeed.conversion.formats import media
from jaxfeed.conversion.reading.base import Input
from jaxfeed.errors import InputError
from jaxfeed.support import checks

WITHOUT_CLASSES = "media files"

# Folders that say what kind of file they hold, not what is in the picture or sound.
_CONTAINER = re.compile(
    r"(jpeg|png)?_?(images?|imgs?|photos|pictures|audios?|wavs?|clips|videos?|data|files|unknown"
    r"|all|unlabell?ed)",
    re.IGNORECASE,
)
_NUMBERED_PART = re.compile(r"(images|imgs|audio|part|shard|batch|chunk|fold)[-_ ]?\d+", re.I)
_TARGETS = re.compile(r"masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth", re.I)

Paths = dict[str, tuple[str, ...]]  # for each file, the folders above it that may be classes
PathsBySplit = dict[str | None, Paths]


def read(folder: Folder, data: Data) -> Reading:
    top = len(os.path.commonprefix([name.split("/")[:-1] for name in data.names]))
    logos = {n for n in data.names if n.count("/") == top and is_named_as(ILLUSTRATION, n)}
    logos = logos if any(name.count("/") > top for name in data.names) else set()
    names = [name for name in data.names if name not in logos]
    groups = name_splits(folder, names, data.format)
    paths = _from_classes_on(folder, groups, _without_split_folders(folder, names))
    labels = {split: _labels(folder, paths, split) for split in groups}
    if any(labels.values()):
        _check_no_class_holds_classes(folder, paths)
        if not folder.is_one_split:
            _check_one_level(folder, paths)
    checks.known_keys(f"format_options for {data.format}", folder.options, media.OPTIONS)
    splits = {split: _input(folder, data.format, groups[split], labels[split]) for split in groups}
    left_out = folder.by_url(data.left_out | dict.fromkeys(logos, ILLUSTRATION))
    return Reading("class folders" if any(labels.values()) else WITHOUT_CLASSES, splits, left_out)


def is_container(name: str) -> bool:
    return bool(_CONTAINER.fullmatch(name))


def _without_split_folders(folder: Folder, names: list[str]) -> Paths:
    """The folders of splits are no classes, even if the user joins them."""
    paths = {name: tuple(name.split("/")[:-1]) for name in names}
    if folder.is_one_split:  # as for "a/train/cat" and "b/train/dog"
        inside = {path: _below_split_folder(path) for path in set(paths.values())}
        if all(inside.values()) and not all(is_container(each[0]) for each in inside.values()):
            return {name: inside[path] for name, path in paths.items()}
    level = split_folders(names)
    if level is None or (folder.is_one_split and len(level.splits) == 1):
        return paths
    depth = level.depth
    above = {path[:depth] for path in paths.values() if path[depth:]}
    inner = {part for path in paths.values() for part in path[depth + 1 : depth + 2]}
    if len(above) > 1 and sum(not is_container(part) for part in inner) > 1:
        raise InputError(
            f"{folder.root} holds several datasets with splits and classes of their own. "
            f"Convert one at a time, such as {folder.root}/{'/'.join(min(above))}."
        )
    shared = len(os.path.commonprefix(list(above)))
    for name, path in paths.items():
        own, below = path[depth : depth + 1], path[depth + 1 :]
        if own and below[:1] == own and not is_split(own[0]):
            below = below[1:]  # an archive that was unpacked into a folder of its own name
        paths[name] = path[shared:depth] + below
    return paths


def _below_split_folder(path: tuple[str, ...]) -> tuple[str, ...]:
    """Empty unless a folder that is named as a split holds further folders."""
    depths = [depth for depth, name in enumerate(path[:-1]) if is_split(name)]
    return path[depths[0] + 1 :] if depths else ()


def _from_classes_on(folder: Folder, groups: Groups, paths: Paths) -> PathsBySplit:
    """For each split, the folders of its files, starting at those that may be classes."""
    by_split = {split: {name: paths[name] for name in names} for split, names in groups.items()}
    known: set[str] = set()
    for some in by_split.values():
        if len(found := _first_folders(_below_wrappers(some, set(), False))) > 1:
            known |= found
    return {
        split: _below_wrappers(some, known, split is not None or folder.is_one_split)
        for split, some in by_split.items()
    }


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
            if name in known or not (has_classes or is_container(name) or split_word(name)):
                depth = at
                break
    return {name: path[depth:] for name, path in paths.items()}


def _labels(folder: Folder, by_split: PathsBySplit, split: str | None) -> dict[str, str]:
    """The class of each file of a split. A split without classes has none."""
    paths = by_split[split]
    classes = _first_folders(paths)
    if not classes or all(map(_NUMBERED_PART.fullmatch, classes)):
        return {}
    targets = sorted(filter(_TARGETS.fullmatch, classes))
    if targets and any(map(is_container, classes)):
        raise InputError(
            f"In {folder.root}, {targets[0]!r} looks like the targets of the other files, not "
            'like a class. Pair them in a metadata.csv with the columns "file_name" and '
            '"mask_file_name", or read only the inputs, as in '
            f"{_only_in(folder, by_split, is_container)}."
        )
    if loose := [name for name, path in paths.items() if not path]:
        raise InputError(
            f"In {folder.root}, {checks.listing(loose, 3)} lie beside class folders such as "
            f"{min(classes)!r}, and so have no class. Read only the classes, as in "
            f"{_only_in(folder, by_split, bool)}, or read all files without labels through the "
            f'glob "{folder.root}/**".'
        )
    return {name: path[0] for name, path in paths.items()}


def _check_no_class_holds_classes(folder: Folder, by_split: PathsBySplit) -> None:
    """Beside "cat", or beside "more/cat", the "train" of "train/cat" is no class."""
    paths = {path for some in by_split.values() for path in some.values() if path}
    owners: dict[str, set[str]] = {}
    for path in paths:
        for name in path:
            owners.setdefault(name, set()).add(path[0])
    for path in sorted(paths):
        for inner in (name for name in path[1:] if name != path[0] and not is_container(name)):
            if inner in owners[inner] or (is_split(path[0]) and len(owners[inner]) > 1):
                raise InputError(
                    f"In {folder.root}, the folders {inner!r} lie at different depths or in "
                    f"different sets, so {path[0]!r} may be no class. Convert one folder of "
                    'classes at a time, and add the others with mode="append".'
                )


def _check_one_level(folder: Folder, by_split: PathsBySplit) -> None:
    """In color/rose, color/tulip, grey/rose and grey/tulip, either level may be the classes."""
    inside: dict[str, set[str]] = {}
    for path in {path[:2] for paths in by_split.values() for path in paths.values() if path}:
        inside.setdefault(path[0], set()).update(path[1:])
    shared = set.intersection(*inside.values())
    if len(inside) > 1 and 2 * len(shared) >= max(4, len(set.union(*inside.values()))):
        raise InputError(
            f"In {folder.root}, {checks.listing(sorted(inside), 3)} each hold the folders "
            f"{checks.listing(sorted(shared), 3)}, so either may be the classes. For the outer "
            f"ones, pass {_only_in(folder, by_split, bool)}. For the inner ones, give one folder "
            f"such as {min(inside)!r} as the input."
        )


def check_spelled_alike(splits: Splits) -> None:
    """Refuses "cat" in one split for "Cat" in another, or "train_cat" for "test_cat"."""
    spellings: dict[str, tuple[str, Input]] = {}
    for split, source in splits.items():
        for name in source.classes:
            bare = name.casefold().replace(str(split).casefold(), "").strip("-_. ")
            other, owner = spellings.setdefault(bare, (name, source))
            if other not in source.classes and name not in owner.classes:
                raise InputError(
                    f"The class {name!r} of the split {split!r} is spelled {other!r} in another "
                    "split, so it would get two labels. Give those folders one name."
                )


def _only_in(folder: Folder, by_split: PathsBySplit, is_wanted: Callable[[str], bool]) -> str:
    """Advice to read only some folders of each split, and all of a split that has no such one."""
    chosen = {}
    for split, paths in by_split.items():
        wanted = [name for name, path in paths.items() if path and is_wanted(path[0])]
        chosen[split] = wanted or list(paths)
    return splits_for(chosen, folder.files)


def _input(folder: Folder, kind: str, names: Sequence[str], labels: dict[str, str]) -> Input:
    files = folder.named(names)
    by_url = {folder.files[name].url: label for name, label in labels.items()}
    pieces = functools.partial(media.pieces, kind, files, folder.options, classes=by_url)
    classes = tuple(sorted(set(labels.values())))
    return dataclasses.replace(Input.of_files(files, pieces), format=kind, classes=classes)
