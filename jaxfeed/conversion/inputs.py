"""From `convert`'s `inputs` argument to the splits that it holds."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from jaxfeed.conversion import folders
from jaxfeed.conversion.formats import FOLDER_FORMATS, FORMATS, huggingface, tfds
from jaxfeed.conversion.formats.base import Input
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.iterable import from_dataset, from_iterable
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, splits_at
from jaxfeed.errors import InputError
from jaxfeed.storage import listing
from jaxfeed.support import checks
from jaxfeed.support.paths import is_pattern, is_url, location, natural

Splits = dict[str | None, Input]  # None: the input has no splits of its own


def resolve(
    inputs: Any, format: str | None, options: dict[str, Any], split: str | None, output: str
) -> dict[str, Input]:
    if format is not None:
        checks.choice("format", format, [*FORMATS, *FOLDER_FORMATS])
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    if (
        isinstance(inputs, list | tuple)
        and inputs
        and all(isinstance(i, str | os.PathLike) for i in inputs)
    ):
        found = _of_paths(list(map(os.fsdecode, inputs)), format, options, output)
    elif format is not None or options:
        raise InputError("format and format_options are for files, and this input is not a path.")
    else:
        found = _of_object(inputs)
    if None in found:
        return {split or "train": found[None]}
    if not found or (split is not None and split not in found):
        raise InputError(
            f"The input has no split {split or 'train'!r}. It has "
            f"{checks.listing(found) or 'none'}."
        )
    return {name: source for name, source in found.items() if name and split in (None, name)}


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


def _of_paths(paths: list[str], format: str | None, options: dict[str, Any], output: str) -> Splits:
    if len(paths) == 1 and paths[0].startswith("tfds:"):
        paths = [tfds.prepare(paths[0].removeprefix("tfds:"), options.pop("data_dir", None))]
    files: list[File] = []
    parts: list[Splits] = []
    for path in (location("An input", path) for path in paths):
        pattern = is_pattern(path) and (is_url(path) or not os.path.exists(path))
        if pattern:
            if not (
                matches := [
                    file for file in listing.glob(path) if not file.url.startswith(output + "/")
                ]
            ):
                raise InputError(f"No file matches {path}. Check the pattern.")
            files += [File(*file) for file in matches]
        elif file := listing.find_file(path):
            files.append(File(*file))
        else:
            parts += [_of_files(files, format, options)] if files else []
            parts.append(_of_folder(path, format, options, output))
            files = []
    parts += [_of_files(files, format, options)] if files else []
    return parts[0] if len(parts) == 1 else _joined(parts)


def _of_files(files: list[File], format: str | None, options: dict[str, Any]) -> Splits:
    if format in FOLDER_FORMATS:
        raise InputError(
            f"The format {format!r} is that of a folder, and {files[0].url} is a file."
        )
    return {None: folders.of_files(files, FORMATS.get(format or ""), options)}


def _of_folder(root: str, format: str | None, options: dict[str, Any], output: str) -> Splits:
    found = sorted(
        listing.walk(root, lambda url: url != output), key=lambda file: natural(file.url)
    )
    files = {file.url[len(root) + 1 :]: File(*file) for file in found}
    if not files:
        exists = not is_url(root) and os.path.isdir(root)
        raise InputError(
            f"{root} is an empty folder." if exists else f"The input {root} does not exist."
        )
    if format is None and not options and any(name.endswith(".index") for name in files):
        if splits := splits_at(root):
            return {split: from_dataset(load(root, split)) for split in splits}
    for name, from_folder in FOLDER_FORMATS.items():
        if format in (None, name) and (inputs := from_folder(root, files, options)) is not None:
            return inputs
    if format in FOLDER_FORMATS:
        raise InputError(
            f"{root} is not a {format} folder: the files that describe it are missing."
        )
    return folders.of_folder(root, files, FORMATS.get(format or ""), options)


def _joined(parts: list[Splits]) -> Splits:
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
        )

    names = dict.fromkeys(name for part in parts for name in part)
    return {name: join([part[name] for part in parts if name in part]) for name in names}
