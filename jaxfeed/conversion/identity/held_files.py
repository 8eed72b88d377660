"""Notes which files each version has read, so that an append does not store one of them twice."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from jaxfeed.conversion.formats import archives, detection
from jaxfeed.conversion.formats.base import Input, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.identity.runs import Identity, is_from_first_release
from jaxfeed.conversion.receipts import Run, inputs_name
from jaxfeed.errors import InputError
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.stores import Store
from jaxfeed.support import checks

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


def save(run: Run, source: Input) -> None:
    files = _with_records(source)
    can_sample = len(files) <= _MOST_SAMPLED_FILES
    notes = [
        (_hash(f.url), f.size, _hash(f.stamp), _sample(f, f.size) if can_sample else _NO_SAMPLE)
        for f in files
    ]
    if notes:
        run.store.write(inputs_name(run.name), np.array(notes, _NOTE).tobytes())


def check_append(store: Store, identity: Identity, versions: Sequence[Version]) -> None:
    """Refuses files that a version holds, unless they are now made into other rows."""
    files = _with_records(identity.source)
    for version in versions if files else ():
        if identity.compare(version.identity).same_inputs:
            continue  # the identities tell all about that
        if is_from_first_release(version.identity):
            held = identity.read_by_first_release(version.identity, _written_ns(store, version))
        else:
            held = _held(store, version, files, identity.source.format in _READ_TOGETHER)
        if not held:
            continue
        found = (
            f"Version {version.number} of {store.root} holds the rows that "
            f"{checks.listing([file.url for file in held], 3)} had then"
        )
        if identity.makes_other_rows_than(version.identity):
            _log.warning(f"{found}. They are appended again, with other options or a transform.")
            continue
        known = set(held)
        new = [file.url for file in files if file not in known]
        only_new = f"Append only the new files ({checks.listing(new, 3)})"
        raise InputError(
            f"{found}, so this append would store them twice. "
            f"{only_new if new else 'Append only new rows, from a file of their own'}, or "
            'convert all again with mode="overwrite".'
        )


def _with_records(source: Input) -> list[File]:
    """Not the media that a table names, since another table may name them again."""
    files = [file for file in source.files if file.size]
    if source.format not in detection.MEDIA:
        return files
    tables = [f for f in files if (kind := detection.by_suffix(f)) and kind.name != source.format]
    return [f for f in tables if f.name.lower().startswith("metadata.")] or files


def _held(store: Store, version: Version, files: list[File], are_one: bool) -> list[File]:
    """Those that are unchanged or have only grown. One that was written anew holds new rows."""
    try:
        data = store.read(inputs_name(version.run))
    except FileNotFoundError:
        return []
    notes = list(map(_Note._make, np.frombuffer(data, _NOTE, len(data) // _NOTE.itemsize).tolist()))
    by_url = {note.url: note for note in notes}
    known = {file: note for file in files if (note := by_url.get(_hash(file.url)))}
    held = [file for file, note in known.items() if _still_holds(file, note)]
    if are_one and len(held) < len(known):
        return []
    if not held and (alike := _alike(files, known, notes)):
        _log.warning(
            f"Version {version.number} of {store.root} may hold rows of "
            f"{checks.listing([file.url for file in alike], 3)} already, since it was made from "
            "files of the same name or content. If so, this append stores them twice."
        )
    return held


def _still_holds(file: File, note: _Note) -> bool:
    if note.sample == _NO_SAMPLE:
        return (file.size, _hash(file.stamp)) == (note.size, note.stamp)
    return file.size >= note.size and _sample(file, note.size) == note.sample


def _alike(files: list[File], known: dict[File, _Note], notes: list[_Note]) -> list[File]:
    """Files that have changed in a way that no sample tells, and copies under other names."""
    changed = [f for f, note in known.items() if note.sample == _NO_SAMPLE and f.size >= note.size]
    samples = {(note.size, note.sample) for note in notes if note.sample != _NO_SAMPLE}
    sizes = {size for size, _ in samples}
    same_size = [file for file in files if file.size in sizes][:_MOST_SAMPLED_FILES]
    return changed + [
        file for file in same_size if (file.size, _sample(file, file.size)) in samples
    ]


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


def _written_ns(store: Store, version: Version) -> int:
    index = version.segments[-1].index
    stamps = [entry.stamp for entry in store.list()[0] if entry.name == index]
    return int(stamps[0]) if stamps and stamps[0].isdigit() else 0
