"""Writes shards with ArrayRecord's own writer, and checks that direct reads will find them."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from jaxfeed.errors import StorageError
from jaxfeed.storage import compression, framing
from jaxfeed.storage.codec import Buffer
from jaxfeed.storage.framing import SECTOR
from jaxfeed.storage.index import Summary
from jaxfeed.storage.local import mapping
from jaxfeed.storage.manifest import Shard
from jaxfeed.storage.records import checksums_in, checksums_of
from jaxfeed.storage.shards import cut
from jaxfeed.storage.stores import Store
from jaxfeed.support.hashing import Ints, Words

_READ_BYTES = 8 * framing.BLOCK
# Upper bounds on what the library adds. For a record that is its header, its size, and an entry
# in the index at the file's end.
_RECORD_OVERHEAD, _BLOCK_OVERHEAD, _FILE_OVERHEAD = framing.RECORD_HEADER + 24, 24, 512


class Encoded(NamedTuple):
    """Records as they will be stored."""

    records: list[bytes]
    sizes: Ints
    checksums: Words  # before compression
    lengths: Ints

    @classmethod
    def of(cls, records: list[bytes], lengths: Ints, zstd: bool) -> Encoded:
        checksums = checksums_of(records)
        records = compression.compress(records) if zstd else records
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        return cls(records, sizes, checksums, lengths)

    def part(self, start: int, stop: int) -> Encoded:
        these = slice(start, stop)
        return Encoded(
            self.records[these], self.sizes[these], self.checksums[these], self.lengths[these]
        )


class ShardWriter:
    """Builds a shard under a scratch name. It appears in the store only when it is whole."""

    def __init__(self, store: Store, scratch_name: str) -> None:
        from array_record.python.array_record_module import ArrayRecordWriter

        self._store, self._path = store, store.scratch(scratch_name)
        self._notes: list[tuple[Ints, Words, Ints]] = []
        self._written = xxh3_128()
        self.records = self._bytes = 0
        with self._errors():
            self._writer: Any = ArrayRecordWriter(self._path, framing.WRITER_OPTIONS)

    def room_for(self, sizes: Ints, most_bytes: int) -> int:
        """How many of these records still fit in a file of `most_bytes`. A first always does."""
        # A file ends with a whole block of its own, so none is smaller than two.
        blocks = max(1, most_bytes // framing.BLOCK - 1)
        room = min(most_bytes, blocks * (framing.BLOCK - _BLOCK_OVERHEAD) - _FILE_OVERHEAD)
        count = int(np.cumsum(sizes + _RECORD_OVERHEAD).searchsorted(room - self._bytes, "right"))
        return count if self.records else max(1, count)

    def write(self, encoded: Encoded) -> None:
        with self._errors():
            collections.deque(map(self._writer.write, encoded.records), maxlen=0)
        self._written.update(b"".join(encoded.records))
        self._notes.append(encoded[1:])
        self.records += len(encoded.records)
        self._bytes += int(encoded.sizes.sum()) + _RECORD_OVERHEAD * len(encoded.records)

    def finish(self, stem: str) -> tuple[Shard, Summary]:
        """The summary's lengths hold only if all records had one layout."""
        sizes, checksums, lengths = zip(*self._notes, strict=True)
        if len({part.shape[1] for part in lengths}) > 1:
            lengths = tuple(part[:, :0] for part in lengths)
        with self._errors():
            self._writer.close()
            self._check_count()
            checksum, sectors = self._read_back(np.concatenate(sizes))
            size = os.path.getsize(self._path)
        summary = Summary(*map(np.concatenate, (sizes, checksums, lengths, sectors)))
        # Named by content, so that two attempts at one task can never be mistaken for each other.
        name = f"{stem}-{checksum[:8]}.array_record"
        self._store.publish(self._path, name)
        return Shard(name, self.records, size, checksum), summary

    def abandon(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._writer.close()
        with contextlib.suppress(OSError):
            os.unlink(self._path)

    def _check_count(self) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        reader = ArrayRecordReader(self._path, "readahead_buffer_size:0,max_parallelism:0")
        if not reader.ok() or reader.num_records() != self.records:
            raise RuntimeError("the file does not read back; the disk may be full")
        reader.close()

    def _read_back(self, sizes: Ints) -> tuple[str, list[Words]]:
        """The checksums of the file and of its sectors, if its records are what was written."""
        starts = framing.record_offsets(sizes)
        ends, whole, found, sectors, at = starts + sizes, xxh3_128(), xxh3_128(), [], 0
        with open(self._path, "rb") as file:
            while blocks := file.read(_READ_BYTES):
                whole.update(blocks)
                data = framing.without_headers(blocks)
                sectors.append(checksums_in(data, np.full(len(data) // SECTOR, SECTOR)))
                here = slice(ends.searchsorted(at, "right"), starts.searchsorted(at + len(data)))
                begin, end = (np.clip(side[here] - at, 0, len(data)) for side in (starts, ends))
                found.update(_joined(data, begin, end - begin).data)
                at += len(data)
        if found.digest() != self._written.digest():
            raise RuntimeError(
                "its records are not where they should be. Unless the disk is faulty, this "
                "release of array-record has another layout; install an earlier one"
            )
        return whole.hexdigest(), sectors

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            raise StorageError(f"Cannot write the shard {self._path}: {error}") from error


def _joined(data: Buffer, starts: Ints, sizes: Ints) -> Buffer:
    # Not `pick_out`: a worker would spend longer importing Arrow than Arrow saves it.
    joined = mapping.join(mapping.address_of(data) + starts, sizes)
    return cut([data], np.zeros_like(sizes), starts, sizes) if joined is None else joined
