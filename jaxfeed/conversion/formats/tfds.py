"""TFDS datasets: prepared folders, and "tfds:NAME" through the library."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.formats.iterable import typed
from jaxfeed.conversion.formats.tfrecord import ArrayRecordRows, TFRecords, parse_with
from jaxfeed.conversion.reading.base import Context, Input, Options, Piece
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import Columns, leaves
from jaxfeed.storage.foreign.tfds_folder import TfdsDecoder, TfdsFolder
from jaxfeed.support import checks

_READERS = {"tfrecord": TFRecords, "array_record": ArrayRecordRows}
_FRAMES = "decoded", "files", "encoded"


def prepare(name: str, data_dir: Any) -> str:
    """The folder of a dataset, which TFDS downloads and prepares if it has not yet."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=data_dir)
        if not builder.is_prepared():
            builder.download_and_prepare(file_format="array_record")  # it needs no TensorFlow
    except Exception as error:
        reason = " ".join(str(error).split())
        raise InputError(
            f"TFDS cannot prepare {name!r}: {type(error).__name__}: {reason[:400]}"
        ) from error
    return str(builder.data_dir)


def from_folder(
    root: str, files: Mapping[str, File], options: Options
) -> dict[str | None, Input] | None:
    if not any(name.rsplit("/", 1)[-1] == "features.json" for name in files):
        return None
    if (folder := TfdsFolder.find(root)) is None:
        return None
    checks.known_keys("format_options for TFDS", options, ("frames",))
    if folder.format not in _READERS:
        raise InputError(
            f"{folder.root} is in TFDS's {folder.format} format. Prepare it as array_record."
        )
    frames = checks.choice("frames", options.get("frames", "decoded"), _FRAMES)
    folder.decoder(frames != "encoded")  # refuses unknown features before anything is written
    by_url = {file.url: file for file in files.values()}
    splits: dict[str | None, Input] = {}
    for split, shards in folder.splits.items():
        listed = [(f"{folder.root}/{name}", count) for name, count in shards]
        urls = [*(url for url, _ in listed), f"{folder.root}/features.json"]
        pieces = functools.partial(_pieces, folder, listed, by_url, frames)
        splits[split] = Input.of_files([by_url[url] for url in urls if url in by_url], pieces)
    return splits


def _row(record: bytes, decoder: TfdsDecoder) -> dict[str, Any]:
    return typed(decoder(record), decoder.columns)


def _frames_in(columns: Columns) -> set[str]:
    return {"/".join(path) for path, column in leaves(columns) if column.type == fields.Frames()}


def _pieces(
    folder: TfdsFolder,
    shards: list[tuple[str, int]],
    files: Mapping[str, File],
    frames: str,
    context: Context,
) -> Sequence[Piece]:
    asked = _frames_in(context.declared) | _frames_in(context.stored)
    decoder = folder.decoder(frames != "encoded", None if frames == "files" else asked)
    pieces = []
    for url, count in shards:
        if url not in files:
            raise InputError(f"The shard {url} is missing. Get it, or choose another split.")
        piece = _READERS[folder.format](files[url])
        piece.expected, piece.parse = count, functools.partial(parse_with, _row, decoder=decoder)
        pieces.append(piece)
    return pieces
