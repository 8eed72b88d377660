"""Writes shards with ArrayRecord's own writer, and checks that direct reads will find them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.errors import StorageError
from jaxfeed.storage import compression, framing
from jaxfeed.storage.framing import Ranges
from jaxfeed.storage.index import PIECE_BYTES, Summary, file_checksum, piece_counts
from jaxfeed.storage.local_shards import LocalShards
from jaxfeed.storage.manifest import Shard
from jaxfeed.storage.records import checksums_in, checksums_of
from jaxfeed.storage.stores import Store
from jaxfeed.support.arrays import bounds_of
from jaxfeed.support.hashing import Ints, Words

_CHECK_BYTES = 4 << 20


class Encoded(NamedTuple):
    """Records as they will be stored."""

    records: list[bytes]
    summary: Summary
    stored_checksums: Words

    @classmethod
    def of(cls, records: list[bytes], lengths: Ints, packable: bool, zstd: bool) -> Encoded:
        checksums = stored = checksums_of(records)
        pieces = []
        if zstd:
            records = compression.compress(records)
            stored = checksums_of(records)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        for long in np.flatnonzero(sizes > PIECE_BYTES).tolist() if packable and not zstd else []:
            view = memoryview(records[long])
            pieces += [view[at : at + PIECE_BYTES] for at in range(0, len(view), PIECE_BYTES)]
        return cls(records, Summary(sizes, checksums, lengths, checksums_of(pieces)), stored)

    def part(self, start: int, stop: int) -> Encoded:
        sizes, checksums, lengths, pieces = self.summary
        first = bounds_of(piece_counts(sizes))
        these = slice(start, stop)
        summary = Summary(
            sizes[these], checksums[these], lengths[these], pieces[first[start] : first[stop]]
        )
        return Encoded(self.records[these], summary, self.stored_checksums[these])


class ShardWriter:
    """Builds a shard under a scratch name. It appears in the store only when it is whole."""

    def __init__(self, store: Store, scratch_name: str) -> None:
        from array_record.python.array_record_module import ArrayRecordWriter

        self._store, self._path = store, store.scratch(scratch_name)
        self._summaries: list[Summary] = []
        self._checksums: list[Words] = []
        self.records = self.bytes = 0
        with self._errors():
            self._writer: Any = ArrayRecordWriter(self._path, framing.WRITER_OPTIONS)

    def write(self, encoded: Encoded) -> None:
        write = self._writer.write
        with self._errors():
            for record in encoded.records:
                write(record)
        self._summaries.append(encoded.summary)
        self._checksums.append(encoded.stored_checksums)
        self.records += len(encoded.records)
        self.bytes += int(encoded.summary.sizes.sum()) + framing.RECORD_HEADER * len(
            encoded.records
        )

    def finish(self, stem: str) -> tuple[Shard, Summary]:
        """The summary's lengths and pieces hold only if all records had one layout."""
        sizes, checksums, lengths, pieces = zip(*self._summaries, strict=True)
        if len({part.shape[1] for part in lengths}) > 1:
            lengths = tuple(part[:, :0] for part in lengths)
        summary = Summary(*map(np.concatenate, (sizes, checksums, lengths, pieces)))
        with self._errors():
            self._writer.close()
            self._check(summary.sizes, np.concatenate(self._checksums))
            with open(self._path, "rb") as file:
                checksum, size = file_checksum(file), file.tell()
        # Named by content, so that two attempts at one task can never be mistaken for each other.
        name = f"{stem}-{checksum[:8]}.array_record"
        self._store.publish(self._path, name)
        return Shard(name, self.records, size, checksum), summary

    def abandon(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._writer.close()
        with contextlib.suppress(OSError):
            os.unlink(self._path)

    def _check(self, sizes: Ints, checksums: Words) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        reader = ArrayRecordReader(self._path, "readahead_buffer_size:0,max_parallelism:0")
        if not reader.ok() or reader.num_records() != len(sizes):
            raise RuntimeError("the file does not read back; the disk may be full")
        reader.close()
        shards = LocalShards([self._path], [], mapped=False)
        ranges = Ranges(np.zeros_like(sizes), framing.record_offsets(sizes), sizes)
        for these in np.split(
            np.arange(len(sizes)), np.flatnonzero(np.diff(ranges.start // _CHECK_BYTES)) + 1
        ):
            data = shards.read(framing.in_file(ranges.take(these)))
            if (checksums_in(data, sizes[these]) != checksums[these]).any():
                raise RuntimeError(
                    "its records are not where they should be. Unless the disk is faulty, this "
                    "release of array-record has another layout; install an earlier one"
                )

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            raise StorageError(f"Cannot write the shard {self._path}: {error}") from error
