"""Hugging Face datasets: `save_to_disk` folders, and `Dataset` and `IterableDataset` objects."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from jaxfeed.conversion.formats import arrow
from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.conversion.formats.iterable import from_iterable
from jaxfeed.conversion.reading.base import (
    Context,
    Input,
    Item,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks


def from_folder(
    root: str, files: Mapping[str, File], options: Options
) -> dict[str | None, Input] | None:
    """`files` are all those below `root`, by relative name."""
    if "dataset_dict.json" in files:
        with read_errors(f"{root}/dataset_dict.json"):
            splits = json.loads(files["dataset_dict.json"].read())["splits"]
    elif "state.json" in files and "dataset_info.json" in files:
        splits = [None]
    else:
        return None
    checks.known_keys("format_options for a Hugging Face folder", options, ())
    return {split: _split(root, files, f"{split}/" if split else "") for split in splits}


def _split(root: str, files: Mapping[str, File], prefix: str) -> Input:
    try:
        with read_errors(f"{root}/{prefix}state.json"):
            listed = json.loads(files[f"{prefix}state.json"].read())["_data_files"]
        shards = [files[prefix + entry["filename"]] for entry in listed]
    except KeyError as error:
        raise InputError(
            f"The Hugging Face dataset {root} is incomplete: it lacks {error}."
        ) from None
    return Input.of_files(shards, functools.partial(arrow.ARROW.pieces, shards, {}))


def from_object(data: Any) -> dict[str | None, Input] | None:
    if not any(kind.__module__.startswith("datasets.") for kind in type(data).__mro__):
        return None
    if isinstance(data, dict):
        return {str(name): _input(part) for name, part in data.items()}
    return {None: _input(data)}


def _input(data: Any) -> Input:
    source = Input(lambda context: [_Tables(data, context)])
    # Going through Arrow keeps media as their files, but would pass over an on-the-fly transform.
    if data.features is None or getattr(data, "format", {}).get("type") == "custom":
        source = from_iterable(data)
    return dataclasses.replace(source, loaded_from=[str(data.split)])


class _Tables(Piece):
    name, size, portable = "the dataset", 0, False

    def __init__(self, data: Any, context: Context) -> None:
        self._data = data
        self._rows = Feature.of_rows(context, "")._replace(spec=data.features.to_dict())

    def read(self, report: Report) -> Iterator[Item]:
        tables = self._data.with_format("arrow").iter(batch_size=256)
        for item in arrow.items(tables, self._rows, {}):
            report(item[2])
            yield item
