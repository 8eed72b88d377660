"""Notes which files each version has read, so that an append does not store one of them twice."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import xxhash

from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.base import Input, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.running.receipts import Run, inputs_name
from jaxfeed.conversion.running.tasks import BadInput
from jaxfeed.files import listing
from jaxfeed.files.core.store import Store
from jaxfeed.storage.format.manifest import Version
from jaxfeed.support.paths import is_url


class _Note(NamedTuple):
    """What is stored of one file. All but its size are hashes."""

    url: int
    size: int
    stamp: int
    sample: int


_NOTE = np.dtype([(name, "<u8") for name in _Note._fields])
_NO_SAMPLE = 0
_MOST_SAMPLED_FILES = 1024
_SAMPLED_BYTES = 32 << 10  # at each end of a file
# In these formats several files make up one record, so one of them alone may well come again.
_READ_TOGETHER = ("npy", "huggingface", "tfds")
_LEROBOT_META = re.compile(r"/meta/([^/]+|episodes/[^/]+/[^/]+)$")


def save(run: Run, source: Input) -> None:
    files = with_records(source)
    can_sample = len(files) <= _MOST_SAMPLED_FILES
    notes = [
        (_hash(f.url), f.size, _hash(f.stamp), _sample(f, f.size) if can_sample else _NO_SAMPLE)
        for f in files
    ]
    if notes:
        run.store.write(inputs_name(run.name), np.array(notes, _NOTE).tobytes())


def held_by(store: Store, version: Version, source: Input) -> list[File] | None:
    """The files of which this version holds rows, or None if it does not say which it read.

    They are unchanged, have only grown, or are copies. A file that was written anew holds new rows.
    """
    try:
        data = store.read(inputs_name(version.run))
    except FileNotFoundError:
        return None
    notes = list(map(_Note._make, np.frombuffer(data, _NOTE, len(data) // _NOTE.itemsize).tolist()))
    files, by_url = with_records(source), {note.url: note for note in notes}
    known = {file: note for file in files if (note := by_url.get(_hash(file.url)))}
    held = {file for file, note in known.items() if _still_holds(file, note)}
    if source.format == "lerobot":  # it writes a table anew when it adds episodes to it
        held |= {file for file, note in known.items() if file.size > note.size}
    if source.format in _READ_TOGETHER:
        return list(held) if len(held) == len(known) else []
    if source.format not in registry.MEDIA:  # one picture may well be in a dataset twice
        samples = {(note.size, note.sample) for note in notes if note.sample != _NO_SAMPLE}
        sizes = {size for size, _ in samples}
        alike = [file for file in files if file.size in sizes][:_MOST_SAMPLED_FILES]
        held |= {file for file in alike if (file.size, _sample(file, file.size)) in samples}
    return [file for file in files if file in held]


def with_records(source: Input) -> list[File]:
    """Not the media that a table names, since another table may name them again."""
    files = [file for file in source.files if file.size]
    if source.format == "lerobot":
        return [f for f in files if f.suffix == "parquet" and not _LEROBOT_META.search(f.url)]
    if source.format not in registry.MEDIA:
        return files
    tables = [f for f in files if (kind := registry.by_suffix(f)) and kind.name != source.format]
    return [f for f in tables if f.name.lower().startswith("metadata.")] or files


def _still_holds(file: File, note: _Note) -> bool:
    if note.sample == _NO_SAMPLE:
        return bool(file.stamp) and (file.size, _hash(file.stamp)) == (note.size, note.stamp)
    return file.size >= note.size and _sample(file, note.size) == note.sample


def _sample(file: File, size: int) -> int:
    """A hash of both ends of a local file's first `size` bytes."""
    if not archives.is_local(file):
        return _NO_SAMPLE
    count = min(size, _SAMPLED_BYTES)
    with read_errors(file.url), file.open() as content:
        head = content.read(count)
        content.seek(size - count)
        return xxhash.xxh3_64_intdigest(head + content.read(count))


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def check_unchanged(source: Input) -> None:
    """Raises if a file on a disk is not what it was when it was listed. Remote reads check that."""
    for file in dict.fromkeys(getattr(each, "archive", each) for each in source.files):
        found = file if is_url(file.url) or not file.stamp else listing.find_file(file.url)
        if found is None or found.size != file.size:
            raise BadInput(
                f"{file.url} had {file.size:,} bytes when the conversion began, and now has "
                f"{found.size if found else 0:,}. Wait until it is written, and convert again."
            )
