"""From `convert`'s `inputs` argument to the splits that it holds."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxfeed import fields
from jaxfeed.conversion.finding import completeness, folders, unpacking
from jaxfeed.conversion.finding.base import (
    JOIN_ALL,
    Folder,
    Reading,
    Splits,
    splits_for,
    splits_option,
)
from jaxfeed.conversion.finding.conventions import SCRATCH, is_named_as
from jaxfeed.conversion.finding.splits import meaning, name_splits, split_word, without_split
from jaxfeed.conversion.formats import huggingface, registry, tfds
from jaxfeed.conversion.formats.iterable import from_dataset, from_iterable
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.base import Context, Format, Input, Piece, TrainingFiles
from jaxfeed.conversion.reading.files import File
from jaxfeed.datasets.combining import from_arrays
from jaxfeed.datasets.core.spec import common_tokenizer
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import split_name
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import expand_braces, is_web, location, natural


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """The arguments of `convert` that say what to read. `output` is never read as input."""

    format: str | None
    options: dict[str, Any]
    split: str | None
    splits: Any
    output: str | None

    @property
    def file_format(self) -> Format | None:
        return FORMATS.get(self.format or "")


class _PathContents(NamedTuple):
    """What one path stands for."""

    kind: str  # "file", "glob" or "folder", which may be an archive
    root: str
    files: list[File]
    pattern: str = ""


def resolve(inputs: Any, asked: InputOptions) -> Reading:
    """The splits to write, each under its name, and what is left out."""
    if asked.format is not None:
        checks.choice("format", asked.format, [*FORMATS, *FOLDER_FORMATS])
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    is_list = isinstance(paths, list | tuple) and paths
    if is_list and all(isinstance(path, str | os.PathLike) for path in paths):
        return _of_paths(list(map(os.fsdecode, paths)), asked)
    if asked.format is not None or asked.options or asked.splits is not None:
        raise InputError(
            "format, format_options and splits are for files, and this input is not a path."
        )
    return _chosen(Reading(f"a {type(inputs).__name__}", _of_object(inputs)), asked.split)


def _chosen(reading: Reading, split: str | None) -> Reading:
    """The reading with only the splits that are asked for, all of them named."""
    found = reading.splits
    for name, problem in reading.incomplete.items():
        if split in (None, name):
            raise InputError(problem)
    if None in found:
        found = {split or reading.default_split: found[None]}
    elif not found or (split is not None and split not in found):
        name, joining = split or "train", ""
        if len(found) > 1 and split_word(name) is None:
            joining = f" To join its files under that name, pass {splits_option({name: '**'})}."
        raise InputError(
            f"The input has no split {name!r}. It has {checks.listing(found) or 'none'}.{joining}"
        )
    classes = {name for source in found.values() for name in source.classes}
    # "x_train.npy" and "x_test.npy" both give the field "x".
    field_name = without_split if len(found) > 1 else str
    train = next((each for name, each in found.items() if meaning(str(name)) == "train"), None)
    training = TrainingFiles(_delimited_files(train) if train else [])

    def pieces(source: Input, context: Context) -> Sequence[Piece]:
        if train and len(found) > 1 and source.format == train.format:
            context = context._replace(training=training)
        context = context._replace(classes=classes, field_name=field_name, root=reading.root)
        return source.pieces(context)

    chosen: Splits = {
        split_name(name): dataclasses.replace(source, pieces=functools.partial(pieces, source))
        for name, source in found.items()
        if split in (None, name)
    }
    by_default = None in reading.splits and split is None and "train" in chosen
    return dataclasses.replace(reading, splits=chosen, is_train_by_default=by_default)


def _delimited_files(source: Input) -> Sequence[File]:
    """Those whose cells have no types of their own: CSVs, or the tables that describe media."""
    if source.format in ("csv", "tsv"):
        return source.files
    return [file for file in source.files if file.name.lower() in ("metadata.csv", "metadata.tsv")]


def _of_object(data: Any) -> Splits:
    if isinstance(data, Dataset):
        return {None: from_dataset(data)}
    if (splits := huggingface.from_object(data)) is not None:
        return splits
    if isinstance(data, Mapping) and all(
        hasattr(v, "shape") or isinstance(v, Mapping) for v in data.values()
    ):
        return {None: from_dataset(from_arrays(data))}
    is_table = hasattr(data, "columns")  # iterating one gives its columns
    has_rows = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if is_table or isinstance(data, Mapping | bytes) or not has_rows:
        raise InputError(
            f"Cannot convert a {type(data).__name__}. Give a path, a folder, a glob, "
            '"tfds:NAME", a dataset, a dict of arrays, or an iterable with a dict for each record. '
            "Save a table as Parquet."
        )
    return {None: from_iterable(data)}


def _of_paths(paths: list[str], asked: InputOptions) -> Reading:
    if len(paths) == 1 and paths[0].startswith("tfds:"):
        data_dir = asked.options.pop("data_dir", None)
        paths = [tfds.prepare(paths[0].removeprefix("tfds:"), data_dir)]
    found = [each for path in paths for each in _find(location("An input", path), asked.output)]
    found = list(_with_archives_as_folders(found, asked))
    _refuse_array_stores(found)
    are_files = [each.kind == "file" for each in found]
    if asked.splits is not None and are_files == [True]:
        raise InputError("splits is for several files. To name the split of one, pass split.")
    is_one_folder = asked.splits is not None or are_files == [False]
    whole = _read(_together(found), asked) if is_one_folder else _of_several(found, asked)
    formats = {source.format for source in whole.splits.values()}
    if asked.format in FOLDER_FORMATS and formats != {asked.format}:
        raise InputError(
            f"The format {asked.format!r} is that of a folder with files that describe it, and "
            f"{checks.listing(paths, 3)} is not such a folder."
        )
    reading = _chosen(whole, asked.split)
    for source in reading.splits.values():
        registry.refuse_pointers(source.files)
        if None in whole.splits and "folder" not in asked.options:
            unpacking.refuse_splits_within_tars(source)
    if asked.splits is None:
        completeness.refuse_named_copies(reading)
        if kinds := {each.kind for each in found} - {"file"}:
            completeness.refuse_gaps(reading, may_be_chosen="glob" in kinds)
    return reading


def _find(path: str, output: str | None) -> Iterator[_PathContents]:
    if is_web(path):
        patterns = expand_braces(path)
    else:
        root, rest = listing.split_pattern(path)
        patterns = [f"{root}/{each}" for each in expand_braces(rest)] if rest else [path]
    for each in patterns:
        root, rest = (each, "") if is_web(each) else listing.split_pattern(each)
        if rest:
            matches = [File(*file) for file in listing.glob_below(root, rest)]
            if not (files := [file for file in matches if not file.url.startswith(f"{output}/")]):
                raise InputError(f"No file matches {each}. Check the pattern.")
            yield _PathContents("glob", root, files, rest)
        elif file := listing.find_file(each):
            yield _PathContents("file", file.folder, [File(*file)])
        elif files := [File(*file) for file in listing.walk(each, lambda url: url != output)]:
            yield _PathContents("folder", each, sorted(files, key=lambda file: natural(file.url)))
        else:
            raise InputError(f"The input {each} does not exist, or is an empty folder.")


def _refuse_array_stores(found: list[_PathContents]) -> None:
    """Which of their arrays are fields, and along which axis rows run, only the user knows."""
    for each in found:
        if each.root.endswith(".zarr") or f"{each.root}/zarr.json" in (f.url for f in each.files):
            path, opened = each.root, f'zarr.open("{each.root}", mode="r")'
        elif all(file.suffix in ("h5", "hdf5") for file in each.files):
            path, opened = each.files[0].url, f'h5py.File("{each.files[0].url}")'
        else:
            continue
        raise InputError(
            f"{path} holds arrays, which need no conversion. Open it with store = {opened}, and "
            'pass jaxfeed.from_arrays({"x": store["x"], ...}) to a Feed, or to convert.'
        )


def _with_archives_as_folders(
    found: list[_PathContents], asked: InputOptions
) -> Iterator[_PathContents]:
    named = [each.files[0] for each in found if each.kind == "file"]
    packed = unpacking.among(named, asked.file_format)
    for each in found:
        if each.kind != "file" or (archive := each.files[0]).url not in packed:
            yield each
        elif members := archives.members(archive):
            yield _PathContents("folder", archive.url, list(members.values()))
        else:
            raise InputError(f"{archive.url} is an empty archive.")


def _together(found: list[_PathContents]) -> _PathContents:
    """Several inputs as one, named from the folder that holds them all."""
    if len(found) == 1:
        return found[0]
    files = [file for each in found for file in each.files]
    root = os.path.commonprefix([file.url for file in files]).rpartition("/")[0]
    has_folder = any(each.kind == "folder" for each in found)
    return _PathContents("folder" if has_folder else "glob", root, files)


def _checked_splits(splits: Any) -> dict[str, list[str]]:
    example = 'such as {"train": "a/*.csv", "test": "b/*.csv"}'
    if not isinstance(splits, Mapping) or not splits:
        raise InputError(f"splits must be a dict of globs, {example}, not {splits!r}.")
    checked = {}
    for split, given in splits.items():
        some = given if isinstance(given, list | tuple) else [given]
        if not some or not all(isinstance(each, str | os.PathLike) and each for each in some):
            raise InputError(
                f"splits[{split!r}] must be a glob or a list of them, {example}, not {given!r}."
            )
        checked[split_name(split)] = list(map(os.fsdecode, some))
    return checked


def _folder(found: _PathContents, asked: InputOptions) -> Folder:
    files = {file.url.removeprefix(f"{found.root}/"): file for file in found.files}
    read, is_listed = folders.with_archives_opened, found.kind != "folder"
    return Folder(found.root, files, asked.file_format, asked.options, read, is_listed=is_listed)


def _read(found: _PathContents, asked: InputOptions) -> Reading:
    splits = None if asked.splits is None else _checked_splits(asked.splits)
    reading = folders.read(_folder(found, asked), splits, is_named_as(SCRATCH, found.pattern))
    if found.kind == "glob" and splits is None and len(reading.splits) == 1:
        # A glob that picks out one split leaves its name to the argument `split`.
        return dataclasses.replace(reading, splits={None: next(iter(reading.splits.values()))})
    return reading


def _of_several(found: list[_PathContents], asked: InputOptions) -> Reading:
    """Inputs that the user named one by one are joined in that order."""
    whole = _together(found)
    counts = collections.Counter(file.url for file in whole.files)
    if twice := [url for url, count in counts.items() if count > 1]:
        raise InputError(
            f"The inputs name {checks.listing(twice, 3)} more than once, so its rows would be "
            "stored twice. Name each file once. To train on rows more often, use repeat."
        )
    # Neighbouring files are read together, so that a CSV's columns get one type in all of them.
    parts: list[Reading | list[File]] = []
    for part in (_files_or_reading(each, asked) for each in found):
        if isinstance(part, list) and parts and isinstance(parts[-1], list):
            parts[-1] += part
        else:
            parts.append(part)
    folder = _folder(whole, asked)
    readings = [
        part if isinstance(part, Reading) else Reading("files", {None: folder.input_of(part)})
        for part in parts
    ]
    joined = _joined(readings, folder.root)
    if len(found) > 1 and (names := joined.names().get(None)):
        groups = name_splits(folder, names, joined.splits[None].format)
        if len(groups) > 1:
            raise InputError(
                f"The inputs {checks.listing([some[0] for some in groups.values()], 3)} are named "
                f"as different splits. To keep them apart, pass {splits_for(groups)}. To join "
                f"them, pass {JOIN_ALL}."
            )
    return joined


def _files_or_reading(found: _PathContents, asked: InputOptions) -> Reading | list[File]:
    """Just the files of an input that has no splits, classes or partitions of its own."""
    if found.kind == "file":
        return list(found.files)
    reading = _read(found, asked)
    is_plain = found.kind == "glob" and reading.layout == "files of records"
    return list(reading.splits[None].files) if is_plain and None in reading.splits else reading


def _joined(readings: list[Reading], root: str) -> Reading:
    if len(readings) == 1:
        return dataclasses.replace(readings[0], root=root)
    parts = [reading.splits for reading in readings]
    if len({None in part for part in parts}) > 1:
        raise InputError("Only some inputs have splits of their own. Convert them apart.")

    names = dict.fromkeys(name for part in parts for name in part)
    return Reading(
        "; ".join(dict.fromkeys(reading.layout for reading in readings)),
        {name: _joined_inputs([part[name] for part in parts if name in part]) for name in names},
        {url: reason for reading in readings for url, reason in reading.left_out.items()},
        root,
        {name: problem for reading in readings for name, problem in reading.incomplete.items()},
    )


def _joined_inputs(inputs: list[Input]) -> Input:
    identities, types = [each.identity for each in inputs], {}
    for name, column in [pair for each in inputs for pair in each.types.items()]:
        if all(each.types.get(name) == column for each in inputs):
            types[name] = column
        elif isinstance(column.type, fields.Label):
            raise InputError(
                f"The inputs' cards do not all give {name!r} the same classes, so its numbers may "
                "clash. Convert them apart; jaxfeed.concat joins classes by name."
            )
    return Input(
        lambda context: [piece for each in inputs for piece in each.pieces(context)],
        sum(each.size for each in inputs),
        None if None in identities else identities,
        types,
        files=[file for each in inputs for file in each.files],
        in_place=[file for each in inputs for file in each.in_place],
        format=", ".join(dict.fromkeys(each.format for each in inputs)),
        classes=tuple(sorted({name for each in inputs for name in each.classes})),
        partitions=tuple(name for each in inputs for name in each.partitions),
        has_types_of_card=bool(types) and inputs[0].has_types_of_card,
        tokenizer=common_tokenizer([each.tokenizer for each in inputs]),
        loaded_from=[origin for each in inputs for origin in each.loaded_from],
    )
