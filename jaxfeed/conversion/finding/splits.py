"""Which split each file belongs to. `name_splits` decides that for every layout."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from jaxfeed.conversion.finding.base import JOIN_ALL, Groups, splits_for
from jaxfeed.conversion.finding.partitions import folder_values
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
_HUB_SHARD = re.compile(r"((?:.*/)?)([^/]+?)-\d{5}-of-\d{5}[^/]*")


def name_splits(root: str, names: Sequence[str], format: str) -> Groups:
    """The files of each split, or all under None. It never joins held-out files with others.

    The first of these that applies names the splits:

    1. A partition column, as in "split=test/0.parquet".
    2. The hub's shards, as in "data/NAME-00000-of-00002.parquet".
    3. The first level of folders that has words for splits, as in "x/val/0.csv".
    4. The last such word in each path: "reviews_test.csv" is of "test". `MEANINGS` has the words.

    If all files come out alike, they are one split with no name. If only some have a word, or a
    folder and its file disagree, the call is refused.

    Args:
        root: The folder, for messages.
        names: The files, relative to it.
        format: Theirs. The names of texts and media may be titles, such as "unit-testing.txt".
    """
    groups = _groups_by_name(root, names, format)
    if len(groups) > 1:
        _check_one_fold(root, groups)
    return groups


def _groups_by_name(root: str, names: Sequence[str], format: str) -> Groups:
    groups = _by_partition(root, names) or _by_hub_shards(root, names)
    if groups:
        return groups
    said = _words_said(names, format)
    is_manual = all(name.lower().endswith((".md", ".rst")) for name in names)
    if is_manual and not any(word == "train" for each in said.values() for _, word in each):
        return {None: list(names)}  # "testing.md" and "dev/" are chapters
    if level := split_folders(names):
        groups = _by_folders(names, level, format)
        _check_all_named(root, groups)
        _check_folders_agree(root, groups, said, level.depth, format)
        return groups
    groups = _grouped(names, (said[name][-1][1] if name in said else None for name in names))
    if len(groups) == 1 or _is_all_training(groups, format):
        _check_no_lookalikes(root, names)
        return {None: list(names)}
    _check_all_named(root, groups)
    _check_not_several(root, groups)
    return groups


def stem(name: str) -> str:
    """A file's name without its folder and suffixes. In "cooking.valid", the suffix is kept."""
    name = name.rpartition("/")[2]
    found = _SUFFIXES.search(name)
    name = name[: found.start()] if found and not _SPLIT_SUFFIX.fullmatch(found[1]) else name
    return shard[2] if (shard := _HUB_SHARD.fullmatch(name)) else name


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


def _grouped(names: Iterable[str], splits: Iterable[str | None]) -> Groups:
    groups: Groups = {}
    for name, split in zip(names, splits, strict=True):
        groups.setdefault(split, []).append(name)
    return groups


def _by_partition(root: str, names: Sequence[str]) -> Groups | None:
    """By a column such as split=train; not by team=dev and team=test, nor by vehicle=train."""
    for key in folder_values(names[0]):
        groups = _grouped(names, (folder_values(name).get(key) for name in names))
        by_value = {value: some for value, some in groups.items() if value is not None}
        meanings = {meaning(value) for value in by_value if is_split(value)}
        if None in groups or not meanings:
            continue
        if _SPLIT_COLUMNS.intersection(words(key)):
            if len(groups) > 1 or key.lower() == "split":
                return groups
        elif len(meanings) > 1 and "train" in meanings:
            if all(_split_in(value) and not _qualifiers(value) for value in by_value):
                return groups
            raise InputError(
                f'In {root}, the values {checks.listing(by_value, 5)} of the column "{key}" may be '
                f"splits. If they are, pass {splits_for(by_value)}. If not, pass {JOIN_ALL}."
            )
    return None


def _by_hub_shards(root: str, names: Sequence[str]) -> Groups | None:
    """Shards such as data/unsupervised-00000-of-00002.parquet, whose splits can have any name."""
    shards = list(itertools.takewhile(bool, map(_HUB_SHARD.fullmatch, names)))
    if len(shards) < len(names) or len({shard[1] for shard in shards if shard}) > 1:
        return None
    groups = _grouped(names, map(stem, names))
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


def _by_folders(names: Sequence[str], level: SplitFolders, format: str) -> Groups:
    def split_of(name: str) -> str | None:
        folder, *below = name.split("/")[level.depth :] or [""]
        if not below or folder not in level.splits:
            return split_word(stem(name)) if is_split(stem(name)) else None
        # "train_a" and "train_b" are one split, unless they are two domains of images.
        is_training = format not in MEDIA and split_word(folder) == "train"
        return "train" if is_training else level.splits[folder]

    return _grouped(names, map(split_of, names))


def _parts(name: str) -> list[str]:
    """The names along a path. A partition's value names nothing."""
    return [*("" if "=" in part else part for part in name.split("/")[:-1]), stem(name)]


def _words_said(names: Sequence[str], format: str) -> dict[str, list[tuple[int, str]]]:
    """For each file whose path says a split, the depth and the word of each part that does.

    In a title, the word counts only alone, or if another title differs in nothing else.
    """
    if not any(map(_ANY_WORD.search, names)):
        return {}
    paths = {name: _parts(name) for name in names}
    shared = sum(1 for _ in itertools.takewhile(_is_shared, zip(*paths.values(), strict=False)))
    shared = min(shared, min(map(len, paths.values())) - 1)
    word_of = {part: _split_in(part) for parts in paths.values() for part in parts[shared:]}
    if not any(map(split_word, word_of)):
        return {}
    if format in MEDIA or (format == "text" and not _are_mostly_splits(paths.values(), word_of)):
        word_of = _without_titles(word_of)
    if format in MEDIA and "train" not in word_of.values():
        # A recording may be named "test_01" for no reason, unless "01" lies beside it.
        stems = {parts[-1] for parts in paths.values()}
        has_twin = {
            each: (rest := without_split(each)) != each and rest in stems
            for each in stems
            if word_of[each]
        }
        folders = {part for parts in paths.values() for part in parts[:-1]}
        word_of |= {each: None for each in has_twin.keys() - folders if not has_twin[each]}
    said = {
        name: [
            (at, w) for at, part in enumerate(parts) if at >= shared and (w := word_of.get(part))
        ]
        for name, parts in paths.items()
    }
    return {name: found for name, found in said.items() if found}


def _are_mostly_splits(paths: Collection[list[str]], word_of: dict[str, str | None]) -> bool:
    """ "wiki_train" and "news_test" are no titles. A few such among many other names may be."""
    found = set(word_of.values()) - {None, "training", "testing"}
    with_word = sum(any(map(word_of.get, parts)) for parts in paths)
    return "train" in found and len(found) > 1 and 2 * with_word >= len(paths)


def _without_titles(word_of: dict[str, str | None]) -> dict[str, str | None]:
    """Only the names whose word means a split."""
    alike: dict[tuple[str, ...], set[str | None]] = {}
    for part, word in word_of.items():
        others = _qualifiers(part)
        alike.setdefault(others, set()).add(word)
        if word and others[1:] and len(others[-1]) == 1:  # as in "eng.testa"
            alike.setdefault(others[:-1], set()).add(word)
    kept = {}
    for part, word in word_of.items():
        others = _qualifiers(part)
        twins = alike[others[:-1] if word and others[1:] and len(others[-1]) == 1 else others]
        is_verdict = word == "valid" and "invalid" in word_of
        kept[part] = word if (not others or len(twins) > 1) and not is_verdict else None
    return kept


def _is_shared(parts: tuple[str, ...]) -> bool:
    return len(set(parts)) == 1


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
    folds = [{fold for name in some for fold in _FOLD.findall(name)} for some in groups.values()]
    shared = sorted({fold for a, b in itertools.combinations(folds, 2) for fold in a & b})
    if len(shared) > 1:
        first = {
            str(split): [name for name in some if shared[0] in _FOLD.findall(name)]
            for split, some in groups.items()
        }
        everything = [name for some in groups.values() for name in some]
        chosen = splits_for({split: some for split, some in first.items() if some}, everything)
        raise InputError(
            f"In {root}, {checks.listing(shared, 3)} each have splits of their own, so one may "
            f"train on what another holds out. Convert one at a time, as with {chosen}."
        )


def _check_all_named(root: str, groups: Groups) -> None:
    if None not in groups:
        return
    named = {split: some for split, some in groups.items() if split}
    if "train" in map(meaning, named):
        remedy = f"Leave those out with {splits_for(named, groups[None])}"
    else:
        remedy = f"Say which files are which, as in {splits_for({'train': groups[None]} | named)}"
    raise InputError(
        f"In {root}, names such as {checks.listing([some[0] for some in named.values()], 3)} say "
        f"splits, but not which one holds {checks.listing(groups[None], 3)}. "
        f"{remedy}, or join all with {JOIN_ALL}."
    )


def _check_folders_agree(
    root: str, groups: Groups, said: dict[str, list[tuple[int, str]]], depth: int, format: str
) -> None:
    """Raises if a split's folder holds a file or a folder that is named as another split."""

    def inner_split(name: str, split: str) -> str:
        inner = [(at, word) for at, word in said.get(name, ()) if at > depth and meaning(word)]
        if format in MEDIA:  # a class may be "train", and a picture may have any name
            inner = [(at, w) for at, w in inner if meaning(w) != "train" and at < name.count("/")]
        return next((word for _, word in inner if meaning(word) != meaning(split)), split)

    for split, names in groups.items():
        inner = _grouped(names, (inner_split(name, str(split)) for name in names))
        if len(inner) > 1 or (meaning(str(split)) == "train" and split not in inner):
            apart = {str(other): list(some) for other, some in groups.items() if other != split}
            for word, some in inner.items():
                apart.setdefault(str(word), []).extend(some)
            raise InputError(
                f"In {root}, {checks.listing([some[0] for some in inner.values()], 3)} lie in the "
                f"folder of the split {split!r}, but are named as different splits. Say which "
                f"files are which, as in {splits_for(apart)}."
            )


def _check_not_several(root: str, groups: Groups) -> None:
    """ "test_matched" and "test_mismatched" are two sets, unless the other splits are cut alike."""
    kinds = {split: {_qualifiers(stem(name)) for name in some} for split, some in groups.items()}
    for split, found in kinds.items():
        others = [kind for other, kind in kinds.items() if other != split]
        in_parts = all("part" in words(stem(name)) for name in groups[split])
        if len(found) == 1 or found in others or in_parts or meaning(str(split)) == "train":
            continue
        apart = {str(other): some for other, some in groups.items() if other != split}
        shared = set.intersection(*map(set, found))
        for name in groups[split]:
            own = [word for word in _qualifiers(stem(name)) if word not in shared]
            apart.setdefault("_".join([str(split), *own]), []).append(name)
        raise InputError(
            f"In {root}, {checks.listing(groups[split], 3)} may be one {split} split or several. "
            f"Say which files are which, as in {splits_for(apart)}."
        )


def _check_no_lookalikes(root: str, names: Sequence[str]) -> None:
    """ "mytest" has no word for a split, but beside "mytrain" it is one."""
    lowered = {name.lower(): name for name in names}
    for name, word in itertools.product(lowered, ("train", "trn")):
        for other in (*MEANINGS, "tst") if word in name else ():
            if MEANINGS.get(other) != "train" and (twin := lowered.get(name.replace(word, other))):
                if not folder_values(twin):
                    apart = {"train": [each for each in names if each != twin], other: [twin]}
                    raise InputError(
                        f"In {root}, {twin!r} may be held out from {lowered[name]!r}. If so, pass "
                        f"{splits_for(apart)}. If not, pass {JOIN_ALL}."
                    )
