"""What the names of files and folders say about splits."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence

from jaxfeed.conversion.layouts.advice import splits_for, splits_option
from jaxfeed.conversion.layouts.base import Unfit
from jaxfeed.support import checks

Groups = dict[str | None, list[str]]  # file names by split. None: they say nothing of splits

# Each word for a split, with the split that it means. A split keeps the word that it was given.
_MEANINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "dev": "dev",
}
# These name a split only beside one of the words above.
_OTHER_SPLITS = frozenset(
    "unlabeled unlabelled unsup unsupervised holdout heldout trainval devtest".split()
)
# Words that tell nothing about which data a file holds.
_FILLERS = frozenset(
    "data dataset set split part shard chunk of images image imgs img audio wavs files".split()
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_COMPOUND = re.compile(rf"({'|'.join(_MEANINGS)})(set|data|dataset|(?<=test)[ab])")
_SPLIT_SUFFIX = re.compile(rf"\.({'|'.join(_MEANINGS)}|test[ab])", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*(-\d+-of-\d+|[-_.]\d+)?)(\.(gz|gzip|bz2|xz|zstd?))?$")


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a file's or folder's name: "TrainSet_v2" has train, set and v."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        compound = _COMPOUND.fullmatch(word)
        found += compound.groups() if compound else [word]
    return tuple(found)


def stem(name: str) -> str:
    """A file's name without its folder and suffixes. In "cooking.valid", the suffix is kept."""
    name = name.rpartition("/")[2]
    found = _SUFFIXES.search(name)
    return name[: found.start()] if found and not _SPLIT_SUFFIX.fullmatch(found[1]) else name


def split_word(name: str) -> str | None:
    """The word for a split in one name, if it has exactly one."""
    found = {word for word in words(name) if word in _MEANINGS}
    return found.pop() if len(found) == 1 else None


def meaning(name: str) -> str | None:
    """The split that a name says: "validation" for "val_2020"."""
    return _MEANINGS.get(split_word(name) or "")


def without_split(name: str) -> str:
    """A name without its word for a split: "x" for "x_train"."""
    rest = _WORD.sub(lambda word: "" if word[0].lower() in _MEANINGS else word[0], name)
    return re.sub(r"([-_. ])[-_. ]", r"\1", rest).strip("-_. ") if rest not in (name, "") else name


def qualifiers(name: str) -> tuple[str, ...]:
    """What else a name says: "matched" in "test_matched-0001"."""
    return tuple(word for word in words(name) if word not in _MEANINGS and word not in _FILLERS)


def is_split(name: str) -> bool:
    """Whether a name says a split and nothing else, as "val" and "train_data-01" do."""
    return split_word(name) is not None and not qualifiers(name)


def is_other_split(name: str) -> bool:
    return not _OTHER_SPLITS.isdisjoint(words(name))


def is_named_as_split(name: str) -> bool:
    """Whether a file's own name, or that of a folder above it, is that of a split."""
    return any(map(is_split, [*name.split("/")[:-1], stem(name)]))


def in_folders(names: Sequence[str]) -> tuple[int, dict[str, str]] | None:
    """The depth at which folders name splits, and the split of each folder at that depth."""
    folders = {tuple(name.split("/")[:-1]) for name in names}
    for depth in range(max(map(len, folders))):
        level = sorted({folder[depth] for folder in folders if len(folder) > depth})
        named = {name: word for name in level if (word := split_word(name))}
        if _are_splits(level, named, depth):
            return depth, _split_of_each(level, named)
    return None


def _are_splits(level: list[str], named: dict[str, str], depth: int) -> bool:
    if len(level) == 1:
        return depth == 0 and level[0].lower() in _MEANINGS
    if len(named) == len(level) and len(set(named.values())) > 1:
        leading = all(words(name)[0] == word for name, word in named.items())
        if leading or any(map(is_split, level)):
            return True
    # Among other folders, "bullet_train" and "test_tube" are classes. But "seg_train" and
    # "seg_test" differ in nothing else, so "seg_pred" beside them is a split too.
    alike: dict[tuple[str, ...], set[str]] = {}
    for name, word in named.items():
        alike.setdefault(qualifiers(name), set()).add(word)
    others = [name for name in level if name not in named and not is_other_split(name)]
    for shared, found in alike.items():
        # "dev" and "val" among many other folders may be people, and "test" a part of a program.
        strangers = [name for name in others if not shared or not set(shared) < set(words(name))]
        trains = "train" in map(meaning, named)
        if len(found) > 1 and (not strangers or (trains and len(strangers) < len(named))):
            return True
    return any(map(is_split, named)) and any(map(is_other_split, level))


def _split_of_each(level: list[str], named: dict[str, str]) -> dict[str, str]:
    """A folder gives its word, unless that would join "test_clean" and "test_other"."""
    kinds: dict[str, set[tuple[str, ...]]] = {}
    for name, word in named.items():
        kinds.setdefault(word, set()).add(qualifiers(name))
    return {
        name: named[name] if name in named and len(kinds[named[name]]) == 1 else name
        for name in level
    }


def of_tables(root: str, names: Sequence[str], are_documents: bool = False) -> Groups:
    """The splits of files that hold many records each.

    Args:
        root: The folder, for messages.
        names: The files, relative to it.
        are_documents: Whether their names may be titles, such as "the-night-train.txt".
    """
    found = in_folders(names)
    if all(name.lower().endswith((".md", ".rst")) for name in names):
        if not found or "train" not in found[1].values():
            return {None: list(names)}  # "testing.md" and "dev/" are chapters
    if found:
        depth, splits = found
        # Several folders of training data are one split. Sets for evaluation stay apart.
        splits |= {name: "train" for name in splits if split_word(name) == "train"}
        groups = _grouped(names, [_folder_split(name, depth, splits) for name in names])
        check_all_named(root, groups)
        for split in groups:
            _check_one_split(root, groups, str(split), depth)
        return groups
    groups = _grouped(names, [_file_split(name) for name in names])
    if len(groups) == 1:
        return {None: list(names)}
    if None in groups and not _say_splits(groups, are_documents):
        return {None: list(names)}
    check_all_named(root, groups, may_be_one=are_documents)
    _check_not_several(root, groups)
    return groups


def _folder_split(name: str, depth: int, splits: dict[str, str]) -> str | None:
    parts = name.split("/")
    if len(parts) > depth + 1:
        return splits[parts[depth]]
    return split_word(stem(name)) if is_split(stem(name)) else None


def _file_split(name: str) -> str | None:
    folder = name.rpartition("/")[0]
    if stem(name).lower() in _OTHER_SPLITS:
        return stem(name).lower()
    own = split_word(stem(name))
    above = {_MEANINGS[str(split_word(part))] for part in folder.split("/") if is_split(part)}
    if own and above and _MEANINGS[own] not in above:
        return None
    return own or split_word(folder)


def _grouped(names: Iterable[str], splits: Iterable[str | None]) -> Groups:
    groups: Groups = {}
    for name, split in zip(names, splits, strict=True):
        groups.setdefault(split, []).append(name)
    return groups


def _say_splits(groups: Groups, are_documents: bool) -> bool:
    """Whether names with a word for a split mean it, given that other names have none."""
    named = [name for split, some in groups.items() if split for name in some]
    if are_documents and "train" not in map(meaning, map(str, groups)):
        if all(split_word(name.rpartition("/")[0]) for name in named):
            return False  # a tree of texts with a folder "test" or "dev"
    if any(map(is_named_as_split, named)) or not _OTHER_SPLITS.isdisjoint(groups):
        return True
    if not are_documents and len(groups) > 2:
        return True
    alike = {(qualifiers(stem(name)), _file_split(name)) for name in named}
    return len({others for others, _ in alike}) < len(alike)


def check_all_named(root: str, groups: Groups, may_be_one: bool = False) -> None:
    """`may_be_one` says that the names may mean no splits at all."""
    if None in groups:
        named = {split: some for split, some in groups.items() if split}
        examples = checks.listing([some[0] for some in named.values()], 3)
        if "train" in map(meaning, named):
            remedy = f"this, which leaves those out: {splits_for(named, groups[None])}"
        else:
            remedy, may_be_one = splits_for({"train": groups[None]} | named), True
        joining = f", or join all with {splits_option({'train': '**'})}" if may_be_one else ""
        raise Unfit(
            f"In {root}, names such as {examples} say splits, but not which one holds "
            f"{checks.listing(groups[None], 3)}. Say which files are which, as in "
            f"{remedy}{joining}."
        )


def _check_one_split(root: str, groups: Groups, split: str, depth: int) -> None:
    """A split's folder must not hold a file or folder that is named as another split."""
    own = meaning(split)
    said: Groups = {}
    for name in groups[split]:
        below = [*name.split("/")[depth + 1 : -1], stem(name)]
        word = next((split_word(part) for part in below if is_split(part)), None)
        said.setdefault(_MEANINGS[word] if word else own, []).append(name)
    if len(said) > 1 or (own == "train" and own not in said):
        apart = {str(other): list(some) for other, some in groups.items() if other != split}
        for word, some in said.items():
            apart.setdefault(word or split, []).extend(some)
        raise Unfit(
            f"In {root}, {checks.listing([some[0] for some in said.values()], 3)} lie in the "
            f"folder of the split {split!r}, but are named as different splits. Say which files "
            f"are which, as in {splits_for(apart)}."
        )


def _check_not_several(root: str, groups: Groups) -> None:
    """ "test_matched" and "test_mismatched" are two sets, unless the other splits are cut alike."""
    kinds = {split: {qualifiers(stem(name)) for name in some} for split, some in groups.items()}
    for split, found in kinds.items():
        others = [kind for other, kind in kinds.items() if other != split]
        in_parts = all("part" in words(stem(name)) for name in groups[split])
        if len(found) == 1 or found in others or in_parts or split in ("train", "training"):
            continue
        apart = {str(other): some for other, some in groups.items() if other != split}
        shared = set.intersection(*map(set, found))
        for name in groups[split]:
            own = [word for word in qualifiers(stem(name)) if word not in shared]
            apart.setdefault("_".join([str(split), *own]), []).append(name)
        raise Unfit(
            f"In {root}, {checks.listing(groups[split], 3)} may be one {split} split or several. "
            f"Say which files are which, as in {splits_for(apart)}."
        )
