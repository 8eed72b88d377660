"""The list of all input formats, and how to tell which one a file has."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Sequence

from jaxfeed.conversion.formats import (
    arrow,
    huggingface,
    lerobot,
    media,
    numpy,
    parquet,
    text,
    tfds,
    tfrecord,
    webdataset,
)
from jaxfeed.conversion.formats.csv import format as csv
from jaxfeed.conversion.formats.json import format as json
from jaxfeed.conversion.reading.base import Context, Format, Input, Options, Piece, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url

FORMATS = {
    format.name: format
    for format in (
        json.JSONL,
        json.JSON,
        csv.CSV,
        csv.TSV,
        text.TEXT,
        numpy.NPY,
        numpy.NPZ,
        parquet.PARQUET,
        arrow.ARROW,
        tfrecord.TFRECORD,
        tfrecord.ARRAY_RECORD,
        webdataset.WEBDATASET,
        media.IMAGE,
        media.AUDIO,
        media.VIDEO,
    )
}

# Formats that are a whole folder with files of their own that describe it.
FOLDER_FORMATS = {
    "huggingface": huggingface.from_folder,
    "tfds": tfds.from_folder,
    "lerobot": lerobot.from_folder,
}


MEDIA = ("image", "audio", "video")

_BY_SUFFIX = {suffix: format for format in FORMATS.values() for suffix in format.suffixes}
_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\s+oid sha256:")
_POINTER_BYTES = range(120, 145)
_MOST_REMOTE_POINTERS = 32  # each costs a request


def by_suffix(file: File) -> Format | None:
    return _BY_SUFFIX.get(file.suffix)


def by_content(file: File) -> Format | None:
    """The format that the first bytes show for certain."""
    with read_errors(file.url):
        with file.open(buffer=512) as raw:
            head = raw.read(512)
        head = head if any(format.sniff(head) for format in FORMATS.values()) else file.head(4096)
    if found := next((format for format in FORMATS.values() if format.sniff(head)), None):
        return found
    if by_suffix(file) is None and re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"', head):
        return FORMATS["json"]
    return None


def detect(file: File) -> Format:
    """By content where that is certain, else by name, else by how the text looks."""
    named = by_suffix(file)
    if named and named.name in MEDIA:
        return named
    if found := by_content(file) or named:
        return found
    refuse_pointers([file])
    if not file.suffix and b"\0" not in file.head(4096):
        return FORMATS["text"]
    raise InputError(
        f"Cannot tell the format of {file.url}. Pass format: one of {checks.listing(FORMATS, 20)}."
    )


def of_files(files: Sequence[File], format: Format | None, options: Options) -> Input:
    """Exactly these files, in this order."""
    formats = [format or detect(file) for file in files]
    allowed = dict.fromkeys(option for each in formats for option in each.options)
    checks.known_keys(f"format_options for {formats[0].name}", options, allowed)

    def pieces(context: Context) -> list[Piece]:
        runs = itertools.groupby(zip(formats, files, strict=True), lambda pair: pair[0])
        return [
            piece
            for each, run in runs
            for piece in each.pieces([file for _, file in run], options, context)
        ]

    names = ", ".join(dict.fromkeys(each.name for each in formats))
    return dataclasses.replace(Input.of_files(files, pieces), format=names)


def common_format(files: Iterable[File], chosen: Format | None) -> str:
    """The name of the format that all these files have by their names, or ""."""
    found = {(chosen or by_suffix(file) or FORMATS["text"]).name for file in files}
    return min(found) if len(found) == 1 or found <= set(MEDIA) else ""


def refuse_pointers(files: Iterable[File]) -> None:
    """A clone without Git LFS holds a short text in place of each large file."""
    suspects = [file for file in files if file.size in _POINTER_BYTES]
    if suspects and is_url(suspects[0].url):
        suspects = suspects[:_MOST_REMOTE_POINTERS]
    for file in suspects:
        with read_errors(file.url):
            content = file.read()
        if _POINTER.match(content):
            raise InputError(
                f"{file.url} is a Git LFS pointer, not the data. "
                "Run `git lfs pull` in its repository."
            )
