"""Reads all of a dataset's files, and says what is wrong with each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_128

from jaxfeed.errors import CorruptDataError, StorageError
from jaxfeed.files.core.shards import Ranges, Shards
from jaxfeed.files.remote.cache import Cache
from jaxfeed.storage.foreign.array_records import ArrayRecords
from jaxfeed.storage.format.manifest import Segment, Shard, Version
from jaxfeed.storage.index.layout import index_bytes
from jaxfeed.storage.records import RecordReader, open_shards
from jaxfeed.support.hashing import Ints

_READ_BYTES = 8 << 20

Finding = dict[str, Any]  # the file, its problem, and the numbers of its damaged records


def _finding(file: str, problem: str, records: list[int]) -> Finding:
    return {"file": file, "problem": problem, "records": records}


def _stretches(first: int, records: int, size: int) -> Iterator[Ints]:
    step = max(1, _READ_BYTES * records // max(1, size))
    return (first + np.arange(at, min(at + step, records)) for at in range(0, records, step))


def verify_stored(
    root: str, versions: list[Version], report: Callable[[int], Any]
) -> Iterator[Finding]:
    cache, checked = Cache.create(), set()
    for version in reversed(versions):
        if version.segments[-1].index in checked:  # a later version has all of its segments
            continue
        reader, first, number = RecordReader(root, version, cache, mapped=False), 0, 0
        for segment in version.segments:
            checked.add(segment.index)
            indexed = True
            try:
                _check_index(root, segment, cache)
            except (CorruptDataError, StorageError) as error:
                indexed = False
                yield _finding(
                    f"{root}/{segment.index}", f"{error}; its records cannot be checked", []
                )
            for shard in segment.shards:
                yield from _verify_shard(f"{root}/{shard.name}", reader, number, first, indexed)
                report(shard.size)
                first, number = first + shard.records, number + 1


def _check_index(root: str, segment: Segment, cache: Cache) -> None:
    index = Shard(segment.index, segment.records, index_bytes(segment), segment.index_checksum)
    files = open_shards(root, [index], cache, "index", mapped=False)
    if (size := files.size(0)) != index.size:
        raise CorruptDataError(f"it has {size:,} bytes instead of {index.size:,}")
    if _file_checksum(files, 0, size) != index.checksum:
        raise CorruptDataError("its checksum does not match")


def _file_checksum(files: Shards, number: int, size: int) -> str:
    state = xxh3_128()
    for start in range(0, size, _READ_BYTES):
        stretch = np.array([[number], [start], [min(_READ_BYTES, size - start)]])
        state.update(files.read(Ranges(*stretch), fresh=True).data)
    return state.hexdigest()


def _verify_shard(
    file: str, reader: RecordReader, number: int, first: int, indexed: bool
) -> Iterator[Finding]:
    shard, problems, damaged = reader.shard_list[number], [], []
    try:
        if (size := reader.shards.size(number)) != shard.size:
            problems.append(f"it has {size:,} bytes instead of {shard.size:,}")
        for records in _stretches(first, shard.records, shard.size) if indexed else ():
            damaged += reader.damaged(records).tolist()
        if damaged:
            problems.append(f"{len(damaged):,} of its {shard.records:,} records are damaged")
        if not problems and _file_checksum(reader.shards, number, size) != shard.checksum:
            problems.append("its checksum does not match, although no record was found damaged")
    except StorageError as error:
        problems.append(f"it cannot be read: {error}")
    if problems:
        yield _finding(file, "; ".join(problems), damaged)


def verify_foreign(source: ArrayRecords, report: Callable[[int], Any]) -> Iterator[Finding]:
    for file, first, end in zip(
        source.files, source.bounds.tolist(), source.bounds[1:].tolist(), strict=False
    ):
        try:
            for records in _stretches(first, end - first, file.size):
                source.read(records)
        except (CorruptDataError, StorageError) as error:
            yield _finding(file.url, str(error), [])
        report(file.size)
