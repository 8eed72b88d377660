"""Files of many records each, in splits or not, and files that a glob or a list has chosen."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Mapping
from typing import Any

from jaxfeed.conversion.finding import partitions
from jaxfeed.conversion.finding.base import Folder, Groups, Reading, splits_for
from jaxfeed.conversion.finding.conventions import Data
from jaxfeed.conversion.finding.splits import is_split, name_splits, split_word, stem
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import Context, parsed_rows, read_errors
from jaxfeed.errors import InputError
from jaxfeed.support.split_words import words

_FIXED_COLUMNS = ("csv", "tsv", "parquet", "arrow")
_MOST_TABLES_COMPARED = 16


def read(folder: Folder, data: Data) -> Reading:
    groups: Groups = {None: data.names}
    if not folder.is_one_split:
        groups = name_splits(folder.root, data.names, data.format)
    left_out = folder.by_url(data.left_out)
    if data.format not in registry.MEDIA and any(map(partitions.folder_values, data.names)):
        return Reading("a partitioned table", partitions.with_columns(folder, groups), left_out)
    if data.format in _FIXED_COLUMNS and not folder.is_one_split:
        _check_same_columns(folder, groups)
    splits = {split: folder.input_of(names) for split, names in groups.items()}
    said = {split_word(each) if is_split(each) else None for each in map(stem, data.names)}
    only = said.pop() if len(said) == 1 and not folder.is_listed else None
    return Reading("files of records", splits, left_out, default_split=only or "train")


def _check_same_columns(folder: Folder, groups: Groups) -> None:
    """Different tables, such as "test.csv" and "test_labels.csv", are not rows of one table."""
    named = {split or "train": names for split, names in groups.items()}
    for names in named.values():
        series = {_series(name): name for name in reversed(names)}
        if not 1 < len(series) <= _MOST_TABLES_COMPARED:
            continue
        columns = {name: set(first_row(folder, name)) for name in sorted(series.values())}
        for (one, first), (other, second) in itertools.combinations(columns.items(), 2):
            if not (first <= second or second <= first):
                chosen = {
                    split: [name for name in some if _series(name) == _series(some[0])]
                    for split, some in named.items()
                }
                raise InputError(
                    f"In {folder.root}, {one!r} and {other!r} have different columns, so they are "
                    f"not one table. Say which files to read, as in "
                    f"{splits_for(chosen, folder.files)}. To join them, with None for what a row "
                    f"lacks, pass {splits_for(named, folder.files)}."
                )


def _series(name: str) -> tuple[str, ...]:
    """It is the same for files whose names differ only in numbers."""
    return words(stem(name))


def first_row(folder: Folder, name: str) -> Mapping[str, Any]:
    """Empty for a file that cannot be read, which the conversion itself will report."""
    file = folder.files[name]
    with contextlib.suppress(InputError), read_errors(file.url):
        for piece in folder.input_of([name]).pieces(Context.for_a_look(file))[:1]:
            for _, row, _ in itertools.islice(parsed_rows(piece), 1):
                return row if isinstance(row, Mapping) else {}
    return {}
