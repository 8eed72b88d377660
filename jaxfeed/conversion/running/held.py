"""Tells which files and which rows a dataset holds, so that none is stored twice.

Files are known by notes that each run leaves, and rows by the checksums in the index.
"""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from jaxfeed.conversion.formats import registry
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.base import Input, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.running.encoding import Encoder, Outcome, codec_of
from jaxfeed.conversion.running.receipts import Run, inputs_name
from jaxfeed.conversion.running.tasks import BadInput
from jaxfeed.files.core.store import Store
from jaxfeed.files.remote.cache import Cache
from jaxfeed.schema.columns import Column, Columns, to_json
from jaxfeed.schema.widening import Misfit
from jaxfeed.storage.format.manifest import Shard, Version
from jaxfeed.storage.records import RecordReader
from jaxfeed.support.hashing import Words

_log = logging.getLogger("jaxfeed")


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
_BLOCK_ROWS = 1 << 18
# So many rows in a row, of which so many differ, do not come again by chance.
_RUN_ROWS, _RUN_DISTINCT_ROWS = 64, 4


def note_files(run: Run, source: Input) -> None:
    files = with_records(source)
    can_sample = len(files) <= _MOST_SAMPLED_FILES
    notes = [
        (_hash(f.url), f.size, _hash(f.stamp), _sample(f, f.size) if can_sample else _NO_SAMPLE)
        for f in files
    ]
    if notes:
        run.store.write(inputs_name(run.name), np.array(notes, _NOTE).tobytes())


def files_in(store: Store, version: Version, source: Input) -> list[File]:
    """The files of which this version holds rows, as far as it says which it read.

    They are unchanged, have only grown, or are copies. A file that was written anew holds new rows.
    """
    try:
        data = store.read(inputs_name(version.run))
    except FileNotFoundError:
        return []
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


def are_same_rows(
    root: str, version: Version, rows: range, outcomes: Iterable[Outcome], encoder: Encoder
) -> bool:
    """Whether these chunks give just those rows. It stops at the first that does not."""
    stored, schema, last = _StoredChecksums(root, version), Column(version.columns), None
    layout = codec_of(schema).layout
    with contextlib.suppress(Misfit):
        for encoded, column, *_ in outcomes:
            if encoded and column and isinstance(last := column.type, dict):
                if codec_of(column).layout != layout:
                    encoded = encoder.again(encoded.records, encoder.zstd, column, schema)
                if not stored.begin_with(encoded.checksums, rows):
                    return False
                rows = rows[len(encoded.checksums) :]
        if not rows and isinstance(last, dict):
            return to_json(last, identity=True) == to_json(version.columns, identity=True)
    return False


def has_records(
    run: Run, source: Input, shards: list[Shard], columns: Columns, kept: list[Version]
) -> bool:
    """Whether an append's records are those that a version added. It raises if some of them are.

    A dataset is searched for in part, and so are files if nothing tells which a version read.
    """
    if to_json(columns, identity=True) != to_json(kept[-1].columns, identity=True):
        return False
    checksums = np.concatenate([run.summary(shard).checksums for shard in shards])
    stored, names = _StoredChecksums(run.root, kept[-1]), run.file_sizes()
    for version, rows in zip(kept, added_rows(kept), strict=True):
        if len(rows) == len(checksums) and stored.begin_with(checksums, rows):
            _log.warning(f"Version {version.number} of {run.root} added these very rows already.")
            return True
        is_untold = inputs_name(version.run) not in names and inputs_name(run.name) in names
        if (is_untold or source.loaded_from) and stored.overlap(checksums, rows):
            raise BadInput(
                f"Version {version.number} of {run.root} holds some of these rows, so this append "
                'would store them twice. Append only what is new, or use mode="overwrite".'
            )
    return False


class _StoredChecksums:
    def __init__(self, root: str, version: Version) -> None:
        self._index = RecordReader(root, version, Cache.create(), mapped=False).index

    def begin_with(self, checksums: Words, rows: range) -> bool:
        """Whether the first of these rows have those checksums."""
        return len(checksums) <= len(rows) and all(
            np.array_equal(block, checksums[at : at + len(block)])
            for at, block in self._blocks(rows[: len(checksums)])
        )

    def overlap(self, checksums: Words, rows: range) -> bool:
        """Whether the start of these rows is among the new ones, or the other way round."""
        _, start = next(self._blocks(rows[:_RUN_ROWS]))
        blocks = (block for _, block in self._blocks(rows, _RUN_ROWS))
        return _has_run(checksums, start) or any(
            _has_run(block, checksums[:_RUN_ROWS]) for block in blocks
        )

    def _blocks(self, rows: range, more: int = 0) -> Iterator[tuple[int, Words]]:
        """Checksums by their place among `rows`. Each block has `more` of the next."""
        for at in range(0, len(rows), _BLOCK_ROWS):
            some = rows[at : at + _BLOCK_ROWS + more]
            yield at, self._index.entries(np.arange(some.start, some.stop)).checksums


def added_rows(versions: Sequence[Version]) -> list[range]:
    """The rows that each version added to those before it."""
    ends = [version.records for version in versions]
    return list(map(range, [0, *ends], ends))


def _has_run(checksums: Words, run: Words) -> bool:
    if len(np.unique(run)) < _RUN_DISTINCT_ROWS:
        return False
    places = np.flatnonzero(checksums[: max(0, len(checksums) - len(run) + 1)] == run[0])
    for offset, value in enumerate(run):
        places = places[checksums[places + offset] == value]
    return len(places) > 0
