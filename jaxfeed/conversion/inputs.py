"""From `convert`'s `inputs` argument to the splits that it holds."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxfeed.conversion import folders, globs, packed, split_checks
from jaxfeed.conversion.formats import detection, huggingface, tfds
from jaxfeed.conversion.formats.base import Context, Input, Piece
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.iterable import from_dataset, from_iterable
from jaxfeed.conversion.formats.registry import FOLDER_FORMATS, FORMATS
from jaxfeed.conversion.layouts import copies, shards, split_names
from jaxfeed.conversion.layouts.advice import splits_option
from jaxfeed.conversion.layouts.base import Reading, Splits
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import split_name
from jaxfeed.errors import InputError
from jaxfeed.storage import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import expand_braces, is_url, is_web, location, natural


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `convert` that say what to read. `output` is never read as input."""

    format: str | None
    options: dict[str, Any]
    split: str | None
    splits: Any
    output: str | None


def resolve(inputs: Any, request: Request) -> Reading:
    """The splits to write, each under its name, and what is left out."""
    if request.format is not None:
        checks.choice("format", request.format, [*FORMATS, *FOLDER_FORMATS])
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    if (
        isinstance(inputs, list | tuple)
        and inputs
        and all(isinstance(i, str | os.PathLike) for i in inputs)
    ):
        reading = _of_paths(list(map(os.fsdecode, inputs)), request)
    elif request.format is not None or request.options or request.splits is not None:
        raise InputError(
            "format, format_options and splits are for files, and this input is not a path."
        )
    else:
        reading = Reading(f"a {type(inputs).__name__}", _of_object(inputs))
    found, split = reading.splits, request.split
    if None in found:
        found = {split or "train": found[None]}
    elif not found or (split is not None and split not in found):
        name, joining = split or "train", ""
        if len(found) > 1 and split_names.split_word(name) is None:
            joining = (
                f" To join a folder's files under that name, pass {splits_option({name: '**'})}."
            )
        raise InputError(
            f"The input has no split {name!r}. It has {checks.listing(found) or 'none'}.{joining}"
        )
    if len(found) > 1:
        found = {name: _with_plain_fields(source) for name, source in found.items()}
    chosen: Splits = {split_name(name): found[name] for name in found if split in (None, name)}
    warnings = reading.warnings + copies.warnings_of_named_copies(chosen)
    for source in chosen.values():
        detection.refuse_pointers(source.files)
        if None in reading.splits and "folder" not in request.options:
            split_checks.refuse_splits_within_tars(source)
        if reading.layout != "files" and source.format not in (*detection.MEDIA, "text"):
            warnings += shards.missing(source.files)
    by_default = None in reading.splits and split is None
    return dataclasses.replace(
        reading, splits=chosen, warnings=warnings, is_train_by_default=by_default
    )


def _with_plain_fields(source: Input) -> Input:
    """So that "x_train.npy" and "x_test.npy" both give the field "x"."""

    def pieces(context: Context) -> Sequence[Piece]:
        return source.pieces(context._replace(field_name=split_names.without_split))

    return dataclasses.replace(source, pieces=pieces) if source.format == "npy" else source


def _of_object(data: Any) -> Splits:
    if isinstance(data, Dataset):
        return {None: from_dataset(data)}
    if (splits := huggingface.from_object(data)) is not None:
        return splits
    if hasattr(data, "columns"):  # iterating a table gives its columns
        raise InputError(
            f"Cannot convert a {type(data).__name__}. Save it as Parquet, or give it as dicts."
        )
    if isinstance(data, Mapping | bytes) or not (
        isinstance(data, Iterable) or hasattr(data, "__getitem__")
    ):
        raise InputError(
            f"Cannot convert a {type(data).__name__}. Give a path, a folder, a glob, "
            '"tfds:NAME", a dataset, or an iterable of dicts with one dict for each record.'
        )
    return {None: from_iterable(data)}


@dataclasses.dataclass(frozen=True)
class _Glob:
    root: str
    pattern: str
    files: dict[str, File]  # by their names relative to `root`


def _of_paths(paths: list[str], request: Request) -> Reading:
    if len(paths) == 1 and paths[0].startswith("tfds:"):
        data_dir = request.options.pop("data_dir", None)
        paths = [tfds.prepare(paths[0].removeprefix("tfds:"), data_dir)]
    found = [each for path in paths for each in _find(location("An input", path), request.output)]
    format, options = request.format, request.options
    listed = [each for each in found if isinstance(each, File)]
    archives = packed.among(listed, FORMATS.get(format or ""))
    if request.splits is not None:
        only = found[0]
        if len(found) > 1 or not (isinstance(only, str) or archives):
            raise InputError("With splits, the input must be the one folder where they start.")
        return _of_folder(only, request, _checked_splits(request.splits))  # type: ignore[arg-type]
    if len(found) == 1 and isinstance(only := found[0], _Glob):
        return globs.of_glob(only.root, only.pattern, only.files, format, options)

    # Neighbouring files are read together, so that a CSV's columns get one type in all of them.
    parts: list[Reading | Sequence[File]] = []
    for each in found:
        if isinstance(each, _Glob):
            reading = globs.of_glob(each.root, each.pattern, each.files, format, options)
            is_plain = reading.layout == "a glob" and None in reading.splits
            is_plain = is_plain and not reading.splits[None].partitions
            parts.append(reading.splits[None].files if is_plain else reading)
        elif isinstance(each, str) or each.url in archives:
            parts.append(_of_folder(each, request, None))
        else:
            parts.append([each])
    readings: list[Reading] = []
    for are_read, run in itertools.groupby(parts, lambda part: isinstance(part, Reading)):
        some: list[Any] = list(run)
        files = [] if are_read else [file for part in some for file in part]
        readings += some if are_read else [globs.of_list(files, format, options, request.split)]
    return readings[0] if len(readings) == 1 else _joined(readings)


def _find(path: str, output: str | None) -> Iterator[File | _Glob | str]:
    """What a path stands for: files, globs with their matches, or the names of folders."""
    if is_web(path):
        root, patterns = "", expand_braces(path)
    else:
        root, rest = listing.split_pattern(path)
        patterns = [f"{root}/{each}" for each in expand_braces(rest)] if rest else [path]
    for each in patterns:
        root, rest = (each, "") if is_web(each) else listing.split_pattern(each)
        if rest:
            matches = listing.glob_below(root, rest)
            files = {
                file.url[len(root) + 1 :]: File(*file)
                for file in matches
                if not file.url.startswith(f"{output}/")
            }
            if not files:
                raise InputError(f"No file matches {each}. Check the pattern.")
            yield _Glob(root, rest, files)
        elif file := listing.find_file(each):
            yield File(*file)
        else:
            yield each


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


def _of_folder(
    folder: File | str, request: Request, splits: dict[str, list[str]] | None
) -> Reading:
    """A folder, or an archive that stands for one."""
    if isinstance(folder, File):
        root, files = folder.url, packed.contents(folder)
    else:
        root = folder
        found = listing.walk(root, lambda url: url != request.output)
        files = {
            file.url[len(root) + 1 :]: File(*file)
            for file in sorted(found, key=lambda file: natural(file.url))
        }
    if not files:
        exists = not is_url(root) and os.path.isdir(root)
        raise InputError(
            f"{root} is an empty folder." if exists else f"The input {root} does not exist."
        )
    return folders.read(root, files, request.format, request.options, splits)


def _joined(readings: list[Reading]) -> Reading:
    parts = [reading.splits for reading in readings]
    if len({None in part for part in parts}) > 1:
        raise InputError(
            "Some inputs have splits of their own and some do not. Convert them apart."
        )

    def join(inputs: list[Input]) -> Input:
        identities = [each.identity for each in inputs]
        return Input(
            lambda context: [piece for each in inputs for piece in each.pieces(context)],
            sum(each.size for each in inputs),
            None if None in identities else identities,
            files=[file for each in inputs for file in each.files],
            format=", ".join(dict.fromkeys(each.format for each in inputs)),
            classes=tuple(sorted({name for each in inputs for name in each.classes})),
            partitions=tuple(name for each in inputs for name in each.partitions),
        )

    warnings = [warning for reading in readings for warning in reading.warnings]
    roots = [reading.root for reading in readings if None in reading.splits]
    if len({split_names.split_word(os.path.basename(root)) for root in roots} - {None}) > 1:
        warnings.append(
            f"Joining {checks.listing(roots, 3)} as they were listed, although they are named as "
            "different splits. To keep them apart, give the folder that holds them."
        )
    names = dict.fromkeys(name for part in parts for name in part)
    return Reading(
        "; ".join(dict.fromkeys(reading.layout for reading in readings)),
        {name: join([part[name] for part in parts if name in part]) for name in names},
        {url: reason for reading in readings for url, reason in reading.left_out.items()},
        warnings,
    )
