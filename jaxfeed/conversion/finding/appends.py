"""Refuses an append whose rows would go into the wrong split, or lose their class or partition."""

from __future__ import annotations

import glob
import os
from collections.abc import Collection

from jaxfeed import fields
from jaxfeed.conversion.finding import class_folders, tables
from jaxfeed.conversion.finding.base import Reading, splits_option
from jaxfeed.conversion.finding.splits import is_split, meaning, split_word, stem
from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading.base import Input
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import Columns
from jaxfeed.schema.widening import declaration

_DECLARATIONS = {int: "Array('int64')", float: "Array('float64')", str: "Text()"}


def check_not_held_out(reading: Reading, stored_splits: Collection[str]) -> None:
    """For rows that go to "train" only because no split was named."""
    source = reading.splits["train"]
    names = list(filter(is_split, [os.path.basename(reading.root), _shared_folder(source)[-1]]))
    if source.format not in registry.MEDIA:
        stems = [stem(file.name) for file in source.files]
        names += filter(is_split, stems) if source.format == "text" and stems[1:] else stems
    for name in [*names, *map(os.path.basename, source.loaded_from)]:
        if meaning(name) not in (None, "train"):
            same = (split for split in stored_splits if meaning(split) == meaning(name))
            split = next(same, split_word(name))
            raise InputError(
                f"{name!r} is named like a split {split!r}, but would be appended to 'train'. "
                f'Say where it goes, with split="{split}" or split="train".'
            )


def check_folders_are_kept(reading: Reading, split: str, known: Columns) -> None:
    """`known` are the fields that are stored or declared."""
    source, label = reading.splits[split], known.get("label")
    if reading.layout == class_folders.WITHOUT_CLASSES:
        if label and isinstance(label.type, fields.Label) and not label.nullable:
            _check_not_a_class(source, reading.root, split, label.type.names)
    for key, value in tables.shared_values(source).items():
        if key not in known and reading.layout != "the given splits":
            kind = _DECLARATIONS[tables.kind_of([value])]
            raise InputError(
                f"The appended files lie in a partition of {key!r}, but the dataset has no such "
                f"field. To add it, pass {declaration((key,), kind)}. "
                f"To go without it, give their folder with {splits_option({split: '**'})}."
            )


def _shared_folder(source: Input) -> list[str]:
    return list(os.path.commonprefix([file.url.split("/")[:-1] for file in source.files])) or [""]


def _check_not_a_class(source: Input, root: str, split: str, classes: list[str]) -> None:
    """A lone folder may be a new class, or just the place of files that have none."""
    if all(os.path.basename(file.folder) in classes for file in source.files):
        return  # the reader gives them those classes
    *above, name = _shared_folder(source)
    if class_folders.is_container(name) or not "/".join([*above, name]).startswith(root):
        return
    # A folder that a pattern spells out is no class, so this one gets a wildcard.
    pattern = f"[{name[0]}]{glob.escape(name[1:])}" if name[0].isalnum() else f"?{name[1:]}"
    raise InputError(
        f"The dataset has classes, and the files in {name!r} would get none. If that folder is "
        f"their class, give {'/'.join(above)} as the input, with {splits_option({split: pattern})}."
    )
