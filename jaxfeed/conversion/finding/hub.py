"""A dataset repository of the Hugging Face hub, by its card."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import yaml

from jaxfeed import fields
from jaxfeed.conversion.finding import conventions, patterns, tables
from jaxfeed.conversion.finding.base import Folder, Reading, splits_option
from jaxfeed.conversion.reading.base import Context, Input, Piece, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.marks import ClassId
from jaxfeed.support import checks

_WITHOUT_TYPES = ("csv", "tsv")
_WITHOUT_LABELS = (*_WITHOUT_TYPES, "json", "jsonl", "parquet")
_OTHER_SUBSET = "the card does not list it for this subset"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_MOST_CARD_BYTES = 16 << 20
_MOST_PATTERNS = 100_000
# What a card may say about reading its files, with our name for it.
_OPTIONS = {"sep": "delimiter", "delimiter": "delimiter", "field": "key", "encoding": "encoding"}
_OPTIONS |= {"names": "header", "column_names": "header"}


def read(folder: Folder) -> Reading | None:
    folder = folder.unwrapped()
    if folder.is_one_split or "README.md" not in folder.files:
        return None
    subsets, dataset_info = _read_card(folder.files["README.md"])
    if not subsets:  # it may still declare features, and leave the splits to the files' names
        types = _declared_in(dataset_info, "default")
        if not types or len(folder.files) == 1:
            return None
        return _typed(_by_names(folder, ""), types, folder)
    present = {name: found for name, each in subsets.items() if (found := _present(folder, each))}
    options = dict(folder.options)
    if not present and "subset" not in options:
        return None  # the card came along with files that were saved in another way
    name = _chosen(folder.root, subsets, present, options.pop("subset", None))
    subset, layout = subsets[name], f"a hub repository, subset {name!r}"
    stated = {ours: subset[key] for key, ours in _OPTIONS.items() if subset.get(key) is not None}
    folder = dataclasses.replace(folder, options=stated | options)
    if None in present[name]:
        reading = dataclasses.replace(_by_names(folder, _data_folder(subset)), layout=layout)
    else:
        reading = patterns.read(folder, layout, present[name], _OTHER_SUBSET, files_only=True)
    for split, some in _declared(folder.root, subset).items():
        there = set(present[name].get(split, ()))
        if absent := [pattern for pattern in some if pattern not in there]:
            reading.incomplete[str(split)] = (
                f"{folder.root}/README.md lists {checks.listing(absent, 3)} for the split "
                f"{split!r}, but no such file is there. Download it, or pick a whole split with "
                f"the argument split. To read what is there, give {folder.root} with "
                f"{splits_option(present[name])}."
            )
    return _typed(reading, _declared_in(dataset_info, name), folder)


def _by_names(folder: Folder, below: str) -> Reading:
    """Reads the files below a subfolder, whose own names say their splits."""
    names = [name for name in patterns.matches(folder, below) if name != "README.md"]
    reading = folder.read(folder.part(names, below))
    others = dict.fromkeys(folder.files.keys() - set(names), _OTHER_SUBSET)
    left_out = folder.by_url(others | {"README.md": conventions.README}) | reading.left_out
    return dataclasses.replace(reading, left_out=left_out)


def _read_card(card: File) -> tuple[dict[str, dict[str, Any]], Any]:
    """Its subsets by name, and its `dataset_info`."""
    with read_errors(card.url):
        text = card.head(_MOST_CARD_BYTES).decode("utf-8-sig", "replace")
    found = _FRONT_MATTER.match("\n".join(text.splitlines()))
    if not found or not re.search(r"^(configs|dataset_info):", found[1], re.MULTILINE):
        return {}, None
    try:
        # Every value stays text, so that the subset of the language "no" is not False.
        stated = yaml.load(found[1], yaml.BaseLoader)
        subsets = {
            str(config.get("config_name", "default")): config
            for config in stated.get("configs", ())
            if isinstance(config, dict)  # old cards list only names
        }
        return subsets, stated.get("dataset_info")
    except (yaml.YAMLError, TypeError, AttributeError, RecursionError) as error:
        raise _damaged(card.url, " ".join(str(error).split())) from error


def _data_folder(subset: dict[str, Any]) -> str:
    return str(subset.get("data_dir") or "").strip("/").removeprefix("./").removeprefix(".")


def _declared(root: str, subset: dict[str, Any]) -> dict[str | None, list[str]]:
    """The globs of each split. Without `data_files`, the subset's folder under None."""
    start, files = _data_folder(subset), subset.get("data_files")
    if not files:
        return {None: [start or "."]}
    try:
        if isinstance(files, list) and isinstance(files[0], dict):
            files = {entry["split"]: entry["path"] for entry in files}
        declared: dict[str | None, list[str]] = {}
        for split, paths in (files if isinstance(files, dict) else {"train": files}).items():
            paths = [paths] if isinstance(paths, str) else paths[:_MOST_PATTERNS]
            declared[split] = [start + "/" + path if start else path.lstrip("/") for path in paths]
    except (KeyError, TypeError, AttributeError) as error:
        raise _damaged(f"{root}/README.md", f"data_files is malformed ({error!r})") from error
    return declared


def _present(folder: Folder, subset: dict[str, Any]) -> dict[Any, list[str]]:
    """The globs of a subset's splits that match some file, as far as they were downloaded."""
    return {
        split: there
        for split, some in _declared(folder.root, subset).items()
        if (there := [each for each in some if patterns.matches(folder, each, files_only=True)])
    }


def _chosen(root: str, subsets: dict[str, Any], present: dict[str, Any], asked: Any) -> str:
    if asked is not None:
        name = checks.choice("subset", str(asked), list(subsets))
        if name not in present:
            raise InputError(f"The files of the subset {name!r} are not in {root}. Download them.")
        return name
    marked = [name for name in present if str(subsets[name].get("default")).lower() == "true"]
    for names in (list(present), marked, [name for name in present if name == "default"]):
        if len(names) == 1:
            return names[0]
    raise InputError(
        f"{root} is a hub repository with the subsets {checks.listing(present)}. Choose one, as "
        f'in format_options={{"subset": "{next(iter(present))}"}}.'
    )


def _damaged(url: str, problem: str) -> InputError:
    return InputError(
        f"Cannot read the dataset card {url}: {problem}. Mend it, or say which files are which "
        "with the argument splits."
    )


def _declared_in(dataset_info: Any, subset: str) -> Columns:
    """The subset's top-level texts and class labels. Numbers need no declaration to stay equal."""
    columns: Columns = {}
    for info in _dicts(dataset_info):
        for feature in _dicts(info.get("features")):
            kind = _type(feature.get("dtype"))
            if kind and info.get("config_name", "default") == subset:
                columns[str(feature.get("name"))] = Column(kind)
    return columns


def _dicts(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _type(dtype: Any) -> fields.Field | None:
    if dtype in ("string", "large_string"):
        return fields.Text()
    label = dtype.get("class_label") if isinstance(dtype, dict) else None
    names = label.get("names") if isinstance(label, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if isinstance(names, list) and names and all(isinstance(name, str) for name in names):
        return fields.Label(names)
    return None


def _typed(reading: Reading, columns: Columns, folder: Folder) -> Reading:
    splits = {split: _with_types(each, columns, folder) for split, each in reading.splits.items()}
    return dataclasses.replace(reading, splits=splits)


def _with_types(source: Input, columns: Columns, folder: Folder) -> Input:
    """The input with those of these columns that its first row has. `schema` still overrules."""
    if not columns or source.format not in _WITHOUT_LABELS:
        return source
    row = tables.first_row(folder, source.files[0])
    types = {
        name: column
        for name, column in columns.items()
        if name in row
        and not isinstance(row[name], ClassId)  # the file says so itself
        and (source.format in _WITHOUT_TYPES or isinstance(column.type, fields.Label))
    }

    def pieces(context: Context) -> Sequence[Piece]:
        return source.pieces(context._replace(declared=types | context.declared))

    return dataclasses.replace(source, pieces=pieces, types=types, has_types_of_card=bool(types))
