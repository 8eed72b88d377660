"""Files of many records each, all of one format, in splits or not."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

from jaxfeed.conversion.formats import detection
from jaxfeed.conversion.formats.base import Context, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.metadata import parsed_rows
from jaxfeed.conversion.layouts import kinds, split_names
from jaxfeed.conversion.layouts.advice import splits_for
from jaxfeed.conversion.layouts.base import Folder, Layout, Reading, Unfit
from jaxfeed.errors import InputError
from jaxfeed.support import checks

_SAVED_AS = re.compile(r"(\.(csv|tsv|jsonl?|ndjson|txt))?(\.(gz|bz2|xz|zstd?))?$", re.IGNORECASE)
_FIXED_COLUMNS = ("csv", "tsv", "parquet", "arrow")
_MOST_TABLES_COMPARED = 16
_HELD_OUT_BESIDE = {"train": ("test", "val", "valid", "dev", "eval"), "trn": ("tst", "val", "dev")}


def data_files(folder: Folder) -> tuple[str, list[str], dict[str, str]] | None:
    """The one format of the folder's tables or texts, their names, and why the rest is left out.

    None if the folder holds other data too.
    """
    found = kinds.sort(folder)
    candidates = found.tables or [kind for kind in found.data if kind == "text"]
    if len(candidates) != 1:
        return None
    left_out = dict(found.others)
    for kind, names in found.data.items():
        if kind == candidates[0]:
            continue
        if kind == "text" and kinds.are_notes(folder, names):
            left_out |= dict.fromkeys(names, "a note")
        elif kind in detection.MEDIA and kinds.only_illustrate(kind, found.data):
            left_out |= dict.fromkeys(names, "an illustration")
        else:
            return None
    if sum(kinds.unreadable_kind(folder.files[name]) is not None for name in left_out) > 1:
        return None
    return candidates[0], found.data[candidates[0]], folder.by_url(left_out)


def is_partitioned(names: list[str]) -> bool:
    return any("=" in name.rpartition("/")[0] for name in names)


def _read(folder: Folder) -> Reading | None:
    if (found := data_files(folder)) is None or is_partitioned(found[1]):
        return None
    kind, names, left_out = found
    groups: split_names.Groups = {None: names}
    warnings = []
    if not folder.is_one_split:
        groups = split_names.of_tables(folder.root, names, kind == "text")
        _refuse_copies(folder, groups)
        warnings = [] if kind == "npy" else doubts(folder.root, groups, kind == "text")
        if kind in _FIXED_COLUMNS:
            warnings += _compare_columns(folder, groups)
    splits = {
        split: detection.of_files([folder.files[n] for n in some], folder.format, folder.options)
        for split, some in groups.items()
    }
    return Reading(TABLES.name, splits, left_out, warnings)


def _refuse_copies(folder: Folder, groups: split_names.Groups) -> None:
    """Files such as "a.csv" and "a.csv.gz" most likely hold the same records."""
    seen: dict[str, str] = {}
    named = {split or "train": some for split, some in groups.items()}
    for name in itertools.chain(*groups.values()):
        first = seen.setdefault(_SAVED_AS.sub("", name), name)
        if first != name:
            raise Unfit(
                f"In {folder.root}, {first!r} and {name!r} may be copies of each other. Remove "
                f"one, or read both with {splits_for(named, folder.files)}."
            )


def doubts(root: str, groups: split_names.Groups, are_documents: bool) -> list[str]:
    """A warning if files are joined that may be subsets, or if one of them may be a split."""
    if None in groups:
        held_out = _held_out(groups[None], are_documents)
        if not 0 < len(held_out) < len(groups[None]):
            return []
        return [
            f"In {root}, {checks.listing(held_out, 3)} may be a split, and is joined with the "
            "other files. To keep it apart, say which files are which with the argument splits."
        ]
    stems = (split_names.stem(name) for some in groups.values() for name in some)
    if are_documents and not all(map(split_names.split_word, stems)):
        return []  # their titles are no subsets
    subsets = [{_subset(name) for name in some} for some in groups.values()]
    if len(groups) < 2 or len(shared := sorted(set.intersection(*subsets))) < 2:
        return []
    return [
        f"In {root}, the subsets {checks.listing(shared, 5)} each have all splits, and are "
        "joined. To keep them apart, convert each into an output of its own."
    ]


def _held_out(names: list[str], are_documents: bool) -> list[str]:
    """The files that may not be for training. The title of a document says little."""
    stems = {name: split_names.stem(name) for name in names}
    meanings = {name: split_names.meaning(stem) for name, stem in stems.items()}
    # Beside "eng.train", "eng.other" has another word in the place of the split.
    training = [stem for name, stem in stems.items() if meanings[name] == "train"]
    beside_train = set(filter(None, map(split_names.qualifiers, training)))
    # Beside "mytrain" or "trn", so has "mytest" or "tst".
    twins = {
        stem.lower().replace(word, other)
        for stem in stems.values()
        for word, others in _HELD_OUT_BESIDE.items()
        if word in stem.lower()
        for other in others
    }
    found = []
    for name, stem in stems.items():
        if meanings[name] == "train":
            continue
        is_named = split_names.is_named_as_split(name) if are_documents else meanings[name]
        is_beside = bool(beside_train) and split_names.qualifiers(stem)[:-1] in beside_train
        if is_named or is_beside or stem.lower() in twins:
            found.append(name)
    return found


def _subset(name: str) -> str:
    folders = [part for part in name.split("/")[:-1] if not split_names.is_split(part)]
    return "/".join([*folders, *split_names.qualifiers(split_names.stem(name))])


def _compare_columns(folder: Folder, groups: split_names.Groups) -> list[str]:
    """Different tables, such as "test.csv" and "test_labels.csv", are not rows of one table."""
    warnings = []
    for split, names in groups.items():
        series = {_series(name): name for name in reversed(names)}
        if not 1 < len(series) <= _MOST_TABLES_COMPARED:
            continue
        columns = {n: set(first_row(folder, folder.files[n])) for n in sorted(series.values())}
        for (one, first), (other, second) in itertools.combinations(columns.items(), 2):
            if first <= second or second <= first:
                continue
            problem = f"In {folder.root}, {one!r} and {other!r} have different columns"
            if split is not None:
                chosen = {str(each): _first_series(some) for each, some in groups.items()}
                raise Unfit(
                    f"{problem}, so they are not one {split} split. Say which files to read, as "
                    f"in {splits_for(chosen, folder.files)}."
                )
            warnings.append(
                f"{problem}. Their rows follow each other, with None for what a row lacks. "
                "If they are different tables, convert each on its own."
            )
            break
    return warnings


def _series(name: str) -> tuple[str, ...]:
    """It is the same for files whose names differ only in numbers."""
    return split_names.words(split_names.stem(name))


def _first_series(names: list[str]) -> list[str]:
    return [name for name in names if _series(name) == _series(names[0])]


def first_row(folder: Folder, file: File) -> Mapping[str, Any]:
    """Empty for a file that cannot be read, which the conversion itself will report."""
    with contextlib.suppress(InputError), read_errors(file.url):
        source = detection.of_files([file], folder.format, folder.options)
        for piece in source.pieces(Context.for_a_look(file))[:1]:
            for _, row, _ in itertools.islice(parsed_rows(piece), 1):
                return row if isinstance(row, Mapping) else {}
    return {}


TABLES = Layout("files of records", _read)
