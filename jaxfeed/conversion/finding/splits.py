"""Which split each file belongs to. `name_splits` decides that for every layout."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from jaxfeed.conversion.finding.base import JOIN_ALL, Folder, Groups, folder_values, splits_for
from jaxfeed.conversion.formats.registry import MEDIA
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.split_words import MEANINGS, words

# These name a split only if some other name has one of the words in MEANINGS.
OTHER_SPLITS = frozenset("unlabeled unlabelled unsup unsupervised trainval devtest".split())
# Words that tell nothing about which data a file holds.
_FILLERS = frozenset(
    "data dataset set split part shard chunk of images image imgs img audio wavs files".split()
)
_SPLIT_COLUMNS = frozenset({"split", "splits", "set", "subset"})
_ANY_WORD = re.compile("|".join(MEANINGS), re.IGNORECASE)
_SPLIT_SUFFIX = re.compile(rf"\.({'|'.join(MEANINGS)}|test[ab])", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.[A-Za-z]\w*(-\d+-of-\d+|[-_.]\d+)?)(\.(gz|gzip|bz2|xz|zstd?))?$")
_FOLD = re.compile(r"(?<![a-z])(?:k?fold|cv|seed)[-_ =]?\d+", re.IGNORECASE)
_HUB_SHARD = re.compile(r"(?:.*/)?([^/]+?)-\d{5}-of-\d{5}[^/]*")

_SplitOf = dict[str, str | None]  # by the name of a file
_Said = dict[str, dict[int, str]]  # for a file, the words for splits in its path, by their depth


def name_splits(folder: Folder, names: Sequence[str], format: str) -> Groups:
    """The files of each split, or all under None. It never joins held-out files with others.

    The first of these that applies names the splits:

    1. A partition column, as in "split=test/0.parquet".
    2. The hub's shards, as in "data/NAME-00000-of-00002.parquet".
    3. The first level of folders that has words for splits, as in "x/val/0.csv".
    4. The last such word in each path: "reviews_test.csv" is of "test". `MEANINGS` has the words.

    If all files come out alike, they are one split with no name. If only some have a word, or a
    folder and its file disagree, the call is refused.

    Args:
        folder: Where they lie. If the user has joined its files, they are one split.
        names: The files, relative to it.
        format: Theirs. The names of texts and media may be titles, such as "unit-testing.txt".
    """
    if folder.is_one_split:
        return {None: list(names)}
    root = folder.root
    groups = _by_partition(root, names)
    if groups is None and format != "npy":  # whose series of shards are fields
        groups = _by_hub_shards(root, names)
    groups = groups or _by_words(root, names, format)
    _check_one_fold(root, groups)
    return groups


def _by_words(root: str, names: Sequence[str], format: str) -> Groups:
    said = _words_said(names, format)
    is_manual = all(name.lower().endswith((".md", ".rst")) for name in names)
    if is_manual and not any("train" in each.values() for each in said.values()):
        return {None: list(names)}  # "testing.md" and "dev/" are chapters
    if level := split_folders(names):
        split_of = {name: _split_by_folder(name, level, format) for name in names}
        _check_all_named(root, groups := _grouped(split_of))
        _check_folders_agree(root, split_of, said, level.depth, format)
        return groups
    split_of = dict.fromkeys(names) | {name: each[max(each)] for name, each in said.items()}
    groups = _grouped(split_of)
    if len(groups) == 1 or _is_all_training(groups, format):
        _check_no_lookalikes(root, names)
        return {None: list(names)}
    _check_all_named(root, groups)
    _check_not_several(root, split_of)
    return groups


def stem(name: str) -> str:
    """A file's name without its folder and suffixes. In "cooking.valid", the suffix is kept."""
    name = name.rpartition("/")[2]
    found = _SUFFIXES.search(name)
    name = name[: found.start()] if found and not _SPLIT_SUFFIX.fullmatch(found[1]) else name
    return shard[1] if (shard := _HUB_SHARD.fullmatch(name)) else name


def split_word(name: str) -> str | None:
    """The word for a split in one name, if it has exactly one. The split gets it as its name."""
    found = {word for word in words(name) if word in MEANINGS}
    return found.pop() if len(found) == 1 else None


def meaning(name: str) -> str | None:
    """The split that a name says: "validation" for "val_2020"."""
    return MEANINGS.get(split_word(name) or "")


def is_split(name: str) -> bool:
    """Whether a name says a split and nothing else, as "val" and "train_data-01" do."""
    return split_word(name) is not None and not _qualifiers(name)


def without_split(name: str) -> str:
    """A name without its word for a split: "x" for "x_train"."""
    word = split_word(name)
    rest = re.sub(word, "", name, count=1, flags=re.IGNORECASE) if word else name
    return re.sub(r"([-_. ])[-_. ]", r"\1", rest).strip("-_. ") if rest not in (name, "") else name


def _qualifiers(name: str) -> tuple[str, ...]:
    """What else a name says: "matched" in "test_matched-0001"."""
    others = (word for word in words(name) if word not in MEANINGS and word not in OTHER_SPLITS)
    return tuple(word for word in others if word not in _FILLERS)


def _split_in(name: str) -> str | None:
    """`split_word`, and also "train_val" or "unlabeled"."""
    found = [word for word in dict.fromkeys(words(name)) if word in MEANINGS]
    return "_".join(found or (word for word in words(name) if word in OTHER_SPLITS)) or None


def _grouped(split_of: Mapping[str, str | None]) -> Groups:
    groups: Groups = {}
    for name, split in split_of.items():
        groups.setdefault(split, []).append(name)
    return groups


def _by_partition(root: str, names: Sequence[str]) -> Groups | None:
    """By a column such as split=train; not by team=dev and team=test, nor by vehicle=train."""
    for key in folder_values(names[0]):
        groups = _grouped({name: folder_values(name).get(key) for name in names})
        values = list(map(str, groups))
        meanings = set(map(meaning, filter(is_split, values)))
        if None in groups or not meanings:
            continue
        if _SPLIT_COLUMNS.intersection(words(key)):
            if len(groups) > 1 or key.lower() == "split":
                return groups
        elif len(meanings) > 1 and "train" in meanings:
            if all(_split_in(value) and not _qualifiers(value) for value in values):
                return groups
            raise InputError(
                f'In {root}, the values {checks.listing(values, 5)} of the column "{key}" may be '
                f"splits. If they are, pass {splits_for(groups)}. If not, pass {JOIN_ALL}."
            )
    return None


def _by_hub_shards(root: str, names: Sequence[str]) -> Groups | None:
    """Shards such as data/unsupervised-00000-of-00002.parquet, whose splits can have any name."""
    if not all(map(_HUB_SHARD.fullmatch, names)) or len(set(map(os.path.dirname, names))) > 1:
        return None
    groups = _grouped({name: stem(name) for name in names})
    series = list(map(str, groups))
    if len(series) < 2 or len(set(map(split_word, series)) - {None}) == len(series):
        return None  # one word tells each split, as in "c4-train" and "c4-validation"
    is_in_data = re.search(r"/data/[^/]*\.parquet$", f"{root}/{names[0]}")
    return groups if is_in_data or any(is_split(n.split("_")[0]) for n in series) else None


class SplitFolders(NamedTuple):
    depth: int
    splits: dict[str, str]  # of each folder at that depth


def split_folders(names: Sequence[str]) -> SplitFolders | None:
    """The first level of folders whose names say splits."""
    folders = {tuple(name.split("/")[:-1]) for name in names}
    for depth in range(max(map(len, folders))):
        level = sorted({each[depth] for each in folders if each[depth:] and "=" not in each[depth]})
        named = {name: word for name in level if (word := _split_in(name))}
        if any(map(split_word, named)) and _are_splits(level, named, depth):
            # A folder gives its word, unless that would join "test_clean" and "test_other".
            kinds = {(word, _qualifiers(name)) for name, word in named.items()}
            several = [word for word, _ in kinds]
            alone = {name: word for name, word in named.items() if several.count(word) == 1}
            return SplitFolders(depth, {name: alone.get(name, name) for name in level})
    return None


def _are_splits(level: list[str], named: dict[str, str], depth: int) -> bool:
    """ "seg_train" and "seg_test" are, but not the classes "bullet_train" and "test_tube"."""
    if len(level) == 1:
        return depth == 0 and level[0].lower() in MEANINGS
    kinds = {(_qualifiers(name), word) for name, word in named.items()}
    has_pair = len({others for others, _ in kinds}) < len(kinds)
    if len(named) < len(level):  # the others, such as "extra", become splits too
        return has_pair and "train" in map(meaning, named) and len(level) < 2 * len(named)
    all_lead = all(words(name)[0] == word for name, word in named.items())
    return len(set(named.values())) > 1 and (has_pair or all_lead or any(map(is_split, named)))


def _split_by_folder(name: str, level: SplitFolders, format: str) -> str | None:
    folder, *below = name.split("/")[level.depth :] or [""]
    if not below or folder not in level.splits:
        return split_word(stem(name)) if is_split(stem(name)) else None
    # "train_a" and "train_b" are one split, unless they are two domains of images.
    is_training = format not in MEDIA and split_word(folder) == "train"
    return "train" if is_training else level.splits[folder]


def _parts(name: str) -> list[str]:
    """The names along a path. A partition's value names nothing."""
    return [*("" if "=" in part else part for part in name.split("/")[:-1]), stem(name)]


def _words_said(names: Sequence[str], format: str) -> _Said:
    """The words of each file whose path says a split, below the folders that hold them all."""
    if not any(map(_ANY_WORD.search, names)):
        return {}
    paths = {name: _parts(name) for name in names}
    shared = len(os.path.commonprefix([parts[:-1] for parts in paths.values()]))
    word_of = {part: _split_in(part) for parts in paths.values() for part in parts[shared:]}
    if not any(map(split_word, word_of)):
        return {}
    if format in MEDIA or (format == "text" and not _are_mostly_splits(paths.values(), word_of)):
        word_of |= dict.fromkeys(_titles(word_of))
    if format in MEDIA and "train" not in word_of.values():
        # A recording may be named "test_01" for no reason, unless "01" lies beside it.
        stems = {parts[-1] for parts in paths.values()}
        folders = {part for parts in paths.values() for part in parts[:-1]}
        for each in stems - folders:
            if word_of[each] and (without_split(each) == each or without_split(each) not in stems):
                word_of[each] = None
    said: _Said = {}
    for name, parts in paths.items():
        for depth in range(shared, len(parts)):
            if word := word_of[parts[depth]]:
                said.setdefault(name, {})[depth] = word
    return said


def _are_mostly_splits(paths: Collection[list[str]], word_of: dict[str, str | None]) -> bool:
    """ "wiki_train" and "news_test" are no titles. A few such among many other names may be."""
    found = set(word_of.values()) - {None, "training", "testing"}
    with_word = sum(any(map(word_of.get, parts)) for parts in paths)
    return "train" in found and len(found) > 1 and 2 * with_word >= len(paths)


def _titles(word_of: dict[str, str | None]) -> list[str]:
    """The names whose word means no split: it is not alone, and no name differs in just that."""

    def topics(part: str) -> list[tuple[str, ...]]:
        others = _qualifiers(part)
        has_letter = word_of[part] and others[1:] and len(others[-1]) == 1  # as in "eng.testa"
        return [others, others[:-1]] if has_letter else [others]

    alike: dict[tuple[str, ...], set[str | None]] = {}
    for part, word in word_of.items():
        for topic in topics(part):
            alike.setdefault(topic, set()).add(word)
    return [
        part
        for part, word in word_of.items()
        if all(topic and len(alike[topic]) == 1 for topic in topics(part))
        or (word == "valid" and "invalid" in word_of)
    ]


def _is_all_training(groups: Groups, format: str) -> bool:
    """Whether "train" is only a word here: in "night_train.csv", or as a class of pictures."""
    if any(split and meaning(split) != "train" for split in groups):
        return False
    named = [name for split, some in groups.items() if split for name in some]
    if format in MEDIA:
        return len({name.rpartition("/")[0] for name in named if is_split(_parts(name)[0])}) < 2
    return not any(is_split(part) for name in named for part in _parts(name))


def _check_one_fold(root: str, groups: Groups) -> None:
    """What one fold of a cross-validation holds out, the others train on."""
    if len(groups) == 1:
        return
    folds = [{fold for name in some for fold in _FOLD.findall(name)} for some in groups.values()]
    shared = sorted({fold for a, b in itertools.combinations(folds, 2) for fold in a & b})
    if len(shared) > 1:
        chosen = splits_for(groups, keep=lambda name: shared[0] in _FOLD.findall(name))
        raise InputError(
            f"In {root}, {checks.listing(shared, 3)} each have splits of their own, so one may "
            f"train on what another holds out. Convert one at a time, as with {chosen}."
        )


def check_one_training_set(root: str, groups: Groups) -> None:
    """Beside a bare "train", "train_full" may hold the same rows, and the held-out ones too."""
    names = [n for split, some in groups.items() if meaning(str(split)) == "train" for n in some]
    said = {name: next((p for p in _parts(name) if meaning(p) == "train"), "") for name in names}
    others = {name: part for name, part in said.items() if _qualifiers(part)}
    if others and any(map(is_split, said.values())):
        without = splits_for(groups, keep=lambda name: name not in others)
        raise InputError(
            f"In {root}, {checks.listing(others, 3)} may be more training data, or another version "
            f"of it that also has held-out rows. Leave it out with {without}, or read all with "
            f"{splits_for(groups)}."
        )


def _check_all_named(root: str, groups: Groups) -> None:
    if None not in groups:
        return
    named = {split: some for split, some in groups.items() if split}
    if "train" in map(meaning, named):
        remedy = f"Leave those out with {splits_for(named, groups[None])}"
    else:
        remedy = f"Say which files are which, as in {splits_for(groups)}"
    raise InputError(
        f"In {root}, names such as {checks.listing([some[0] for some in named.values()], 3)} say "
        f"splits, but not which one holds {checks.listing(groups[None], 3)}. "
        f"{remedy}, or join all with {JOIN_ALL}."
    )


def _check_folders_agree(
    root: str, split_of: _SplitOf, said: _Said, depth: int, format: str
) -> None:
    """Raises if a split's folder holds a file or a folder that is named as another split."""

    def inner_split(name: str, split: str) -> str:
        for at, word in said.get(name, {}).items():
            # A class may be "train", and a picture may have any name.
            is_free = format in MEDIA and (meaning(word) == "train" or at == name.count("/"))
            if at > depth and meaning(word) not in (None, meaning(split)) and not is_free:
                return word
        return split

    for split, names in _grouped(split_of).items():
        inner = {name: inner_split(name, str(split)) for name in names}
        found = _grouped(inner)
        if len(found) > 1 or (meaning(str(split)) == "train" and split not in found):
            raise InputError(
                f"In {root}, {checks.listing([some[0] for some in found.values()], 3)} lie in the "
                f"folder of the split {split!r}, but are named as different splits. Say which "
                f"files are which, as in {splits_for(_grouped(split_of | inner))}."
            )


def _check_not_several(root: str, split_of: _SplitOf) -> None:
    """ "test_matched" and "test_mismatched" are two sets, unless the other splits are cut alike."""
    groups = _grouped(split_of)
    kinds = {split: {_qualifiers(stem(name)) for name in some} for split, some in groups.items()}
    for split, found in kinds.items():
        others = [kind for other, kind in kinds.items() if other != split]
        in_parts = all("part" in words(stem(name)) for name in groups[split])
        if len(found) == 1 or found in others or in_parts or meaning(str(split)) == "train":
            continue
        shared, apart = set.intersection(*map(set, found)), dict(split_of)
        for name in groups[split]:
            own = [word for word in _qualifiers(stem(name)) if word not in shared]
            apart[name] = "_".join([str(split), *own])
        raise InputError(
            f"In {root}, {checks.listing(groups[split], 3)} may be one {split} split or several. "
            f"Say which files are which, as in {splits_for(_grouped(apart))}."
        )


def _check_no_lookalikes(root: str, names: Sequence[str]) -> None:
    """ "mytest" has no word for a split, but beside "mytrain" it is one."""
    lowered = {name.lower(): name for name in names}
    held_out: _SplitOf = {}
    for name, word in itertools.product(lowered, ("train", "trn")):
        for other in (*MEANINGS, "tst") if word in name else ():
            twin = lowered.get(name.replace(word, other))
            if twin and MEANINGS.get(other) != "train" and not folder_values(twin):
                held_out[twin] = other
    if held_out:
        apart = _grouped(dict.fromkeys(names, "train") | held_out)
        raise InputError(
            f"In {root}, {checks.listing(held_out, 3)} may be held out from the other files. If "
            f"so, pass {splits_for(apart)}. If not, pass {JOIN_ALL}."
        )
