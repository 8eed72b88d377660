"""From `convert`'s `inputs` argument to the splits that it holds."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from jaxfeed.conversion.finding import completeness, folders, unpacking
from jaxfeed.conversion.finding.base import (
    JOIN_ALL,
    Folder,
    Reading,
    Splits,
    splits_for,
    splits_option,
    with_context,
)
from jaxfeed.conversion.finding.conventions import SCRATCH, is_named_as
from jaxfeed.conversion.finding.splits import name_splits, split_word, without_split
from jaxfeed.conversion.formats import huggingface, registry, tfds
from jaxfeed.conversion.formats.iterable import from_dataset, from_iterable
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.conversion.reading.base import Input
from jaxfeed.conversion.reading.files import File
from jaxfeed.datasets.combining import from_arrays
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import split_name
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import expand_braces, is_url, is_web, location, natural


@dataclasses.dataclass(frozen=True)
class InputOptions:
    """The arguments of `convert` that say what to read. `output` is never read as input."""

    format: str | None
    options: dict[str, Any]
    split: str | None
    splits: Any
    output: str | None


class _PathContents(NamedTuple):
    """What one path stands for."""

    kind: str  # "file", "glob" or "folder", which may be an archive
    root: str
    files: dict[str, File]  # by their names relative to `root`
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
    # "x_train.npy" and "x_test.npy" both give the field "x".
    field_name = without_split if len(found) > 1 else str
    chosen: Splits = {
        split_name(name): with_context(source, field_name=field_name, root=reading.root)
        for name, source in found.items()
        if split in (None, name)
    }
    by_default = None in reading.splits and split is None and "train" in chosen
    return dataclasses.replace(reading, splits=chosen, is_train_by_default=by_default)


def _of_object(data: Any) -> Splits:
    if isinstance(data, Dataset):
        return {None: from_dataset(data)}
    if (splits := huggingface.from_object(data)) is not None:
        return splits
    if isinstance(data, Mapping) and all(
        hasattr(v, "shape") or isinstance(v, Mapping) for v in data.values()
    ):
        return {None: from_dataset(from_arrays(data))}
    if hasattr(data, "columns"):  # iterating a table gives its columns
        raise InputError(
            f"Cannot convert a {type(data).__name__}. Save it as Parquet, or give it as dicts."
        )
    if isinstance(data, Mapping | bytes) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise InputError(
            f"Cannot convert a {type(data).__name__}. Give a path, a folder, a glob, "
            '"tfds:NAME", a dataset, a dict of arrays, or an iterable with a dict for each record.'
        )
    return {None: from_iterable(data)}


def _of_paths(paths: list[str], asked: InputOptions) -> Reading:
    if len(paths) == 1 and paths[0].startswith("tfds:"):
        data_dir = asked.options.pop("data_dir", None)
        paths = [tfds.prepare(paths[0].removeprefix("tfds:"), data_dir)]
    found = _with_archives_as_folders(
        [each for path in paths for each in _find(location("An input", path), asked.output)], asked
    )
    _refuse_array_stores(found)
    if asked.splits is not None:
        if [each.kind for each in found] == ["file"]:
            raise InputError("splits is for several files. To name the split of one, pass split.")
        whole = _read(_together(found), asked, _checked_splits(asked.splits))
    elif len(found) == 1 and found[0].kind != "file":
        whole = _read(found[0], asked, None)
    else:
        whole = _of_several(found, asked)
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
            matches = [
                f for f in listing.glob_below(root, rest) if not f.url.startswith(f"{output}/")
            ]
            if not matches:
                raise InputError(f"No file matches {each}. Check the pattern.")
            yield _PathContents("glob", root, _by_name(root, matches), rest)
        elif file := listing.find_file(each):
            yield _PathContents("file", file.folder, _by_name(file.folder, [file]))
        elif files := sorted(listing.walk(each, lambda url: url != output), key=_in_order):
            yield _PathContents("folder", each, _by_name(each, files))
        else:
            exists = not is_url(each) and os.path.isdir(each)
            raise InputError(
                f"{each} is an empty folder." if exists else f"The input {each} does not exist."
            )


def _refuse_array_stores(found: list[_PathContents]) -> None:
    """Which of their arrays are fields, and along which axis rows run, only the user knows."""
    for each in found:
        files = list(each.files.values())
        if each.root.endswith(".zarr") or "zarr.json" in each.files:
            path, opened = each.root, f'zarr.open("{each.root}", mode="r")'
        elif all(file.suffix in ("h5", "hdf5") for file in files):
            path, opened = files[0].url, f'h5py.File("{files[0].url}")'
        else:
            continue
        raise InputError(
            f"{path} holds arrays, which need no conversion. Open it with store = {opened}, and "
            'pass jaxfeed.from_arrays({"x": store["x"], ...}) to a Feed, or to convert.'
        )


def _in_order(file: listing.Found) -> Any:
    return natural(file.url)


def _by_name(root: str, files: Iterable[listing.Found]) -> dict[str, File]:
    return {
        file.url.removeprefix(f"{root}/"): file if isinstance(file, File) else File(*file)
        for file in files
    }


def _files_of(found: Iterable[_PathContents]) -> list[File]:
    return [file for each in found for file in each.files.values()]


def _common_root(files: Iterable[File]) -> str:
    return os.path.commonprefix([file.url for file in files]).rpartition("/")[0]


def _with_archives_as_folders(
    found: list[_PathContents], asked: InputOptions
) -> list[_PathContents]:
    listed = _files_of(each for each in found if each.kind == "file")
    archives = unpacking.among(listed, FORMATS.get(asked.format or ""))
    return [
        _PathContents("folder", file.url, unpacking.contents(file))
        if each.kind == "file" and (file := _files_of([each])[0]).url in archives
        else each
        for each in found
    ]


def _together(found: list[_PathContents]) -> _PathContents:
    """Several inputs as one, named from the folder that holds them all."""
    if len(found) == 1:
        return found[0]
    root = _common_root(files := _files_of(found))
    has_folder = any(each.kind == "folder" for each in found)
    return _PathContents("folder" if has_folder else "glob", root, _by_name(root, files))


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


def _read(
    found: _PathContents, asked: InputOptions, splits: dict[str, list[str]] | None
) -> Reading:
    is_listed = found.kind != "folder"
    if is_listed and asked.format in FOLDER_FORMATS:
        raise _not_a_folder(asked.format, _files_of([found])[0])
    format = FORMATS.get(asked.format or "")
    folder = Folder(
        found.root,
        found.files,
        format,
        asked.options,
        folders.with_archives_opened,
        False,
        is_listed,
    )
    reading = folders.read(folder, splits, is_named_as(SCRATCH, found.pattern))
    if asked.format in FOLDER_FORMATS and {s.format for s in reading.splits.values()} != {
        asked.format
    }:
        raise InputError(
            f"{found.root} is not a {asked.format} folder: the files that describe it are missing."
        )
    if is_listed and splits is None and len(reading.splits) == 1:
        # A glob that picks out one split leaves its name to the argument `split`.
        return dataclasses.replace(reading, splits={None: next(iter(reading.splits.values()))})
    return reading


def _not_a_folder(format: str, file: File) -> InputError:
    return InputError(f"The format {format!r} is that of a folder, and {file.url} is a file.")


def _of_several(found: list[_PathContents], asked: InputOptions) -> Reading:
    """Inputs that the user named one by one are joined in that order."""
    counts = collections.Counter(file.url for file in _files_of(found))
    if twice := [url for url, count in counts.items() if count > 1]:
        raise InputError(
            f"The inputs name {checks.listing(twice, 3)} more than once, so its rows would be "
            "stored twice. Name each file once. To train on rows more often, use repeat."
        )
    parts: list[Reading | list[File]] = []
    for each in found:
        if each.kind == "file":
            parts.append(_files_of([each]))
            continue
        reading = _read(each, asked, None)
        source = reading.splits.get(None)
        is_plain = each.kind == "glob" and reading.layout == "files of records"
        parts.append(list(source.files) if source and is_plain else reading)
    readings: list[Reading] = []
    # Neighbouring files are read together, so that a CSV's columns get one type in all of them.
    for are_read, run in itertools.groupby(parts, lambda part: isinstance(part, Reading)):
        some: list[Any] = list(run)
        if are_read:
            readings += some
        elif asked.format in FOLDER_FORMATS:
            raise _not_a_folder(asked.format, some[0][0])
        else:
            files, format = list(itertools.chain(*some)), FORMATS.get(asked.format or "")
            readings.append(
                Reading("files", {None: registry.of_files(files, format, asked.options)})
            )
    joined = _joined(readings, _together(found).root)
    if None in joined.splits and len(found) > 1:
        _check_one_split(joined)
    return joined


def _check_one_split(reading: Reading) -> None:
    (names,), format = reading.names().values(), reading.splits[None].format
    groups = name_splits(reading.root, names, format) if names else {}
    if len(groups) > 1:
        apart = splits_for({str(split): some for split, some in groups.items()})
        raise InputError(
            f"The inputs {checks.listing([some[0] for some in groups.values()], 3)} are named as "
            f"different splits. To keep them apart, pass {apart}. To join them, pass {JOIN_ALL}."
        )


def _joined(readings: list[Reading], root: str) -> Reading:
    if len(readings) == 1:
        return dataclasses.replace(readings[0], root=root)
    parts = [reading.splits for reading in readings]
    if len({None in part for part in parts}) > 1:
        raise InputError(
            "Some inputs have splits of their own and some do not. Convert them apart."
        )

    def join(inputs: list[Input]) -> Input:
        identities = [each.identity for each in inputs]
        classes = tuple(sorted({name for each in inputs for name in each.classes}))
        inputs = [with_context(each, classes=classes) for each in inputs]
        return Input(
            lambda context: [piece for each in inputs for piece in each.pieces(context)],
            sum(each.size for each in inputs),
            None if None in identities else identities,
            files=[file for each in inputs for file in each.files],
            format=", ".join(dict.fromkeys(each.format for each in inputs)),
            classes=classes,
            partitions=tuple(name for each in inputs for name in each.partitions),
        )

    names = dict.fromkeys(name for part in parts for name in part)
    return Reading(
        "; ".join(dict.fromkeys(reading.layout for reading in readings)),
        {name: join([part[name] for part in parts if name in part]) for name in names},
        {url: reason for reading in readings for url, reason in reading.left_out.items()},
        root,
        {name: problem for reading in readings for name, problem in reading.incomplete.items()},
    )
