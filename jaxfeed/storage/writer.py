"""Writes shards with ArrayRecord's own writer, and checks that direct reads will find them."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest, xxh3_128

from jaxfeed.errors import StorageError
from jaxfeed.files.core.shards import Ranges
from jaxfeed.files.core.store import Store
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.encoded import Encoded, checksums_in
from jaxfeed.storage.format.manifest import Shard
from jaxfeed.storage.index.writer import Summary
from jaxfeed.support.hashing import Ints, Words

_READ_BYTES = 8 * framing.BLOCK
_ONLY_COUNTING = "readahead_buffer_size:0,max_parallelism:0,index_storage_option:offloaded"
# Upper bounds on what the library adds. For a record that is its header, its size, and an entry
# in the index at the file's end.
_RECORD_OVERHEAD, _BLOCK_OVERHEAD, _FILE_OVERHEAD = framing.RECORD_HEADER + 24, 24, 512


class ShardWriter:
    """Builds a shard under a scratch name. It appears in the store only when it is whole."""

    def __init__(self, store: Store, scratch_name: str) -> None:
        from array_record.python.array_record_module import ArrayRecordWriter

        self._store, self._path = store, store.scratch(scratch_name)
        self._notes: list[tuple[Ints, Words, Ints, Ints]] = []
        self._sector_bytes = framing.SECTOR
        self._samples: list[tuple[int, int]] = []  # a record's number, and its stored bytes' hash
        self.records = self._bytes = 0
        with self._errors():
            self._writer: Any = ArrayRecordWriter(os.fsencode(self._path), framing.WRITER_OPTIONS)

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
        field_bytes = encoded.field_sizes.sum(axis=0)
        self._notes.append((encoded.sizes, encoded.checksums, encoded.lengths, field_bytes))
        self._sector_bytes = encoded.sector_bytes
        self.records += len(encoded.records)
        self._samples.append((self.records - 1, xxh3_64_intdigest(encoded.records[-1])))
        self._bytes += int(encoded.sizes.sum()) + _RECORD_OVERHEAD * len(encoded.records)

    def finish(self, stem: str) -> tuple[Shard, Summary]:
        """What the summary says of fields holds only if all records had one layout."""
        sizes, checksums, lengths, field_bytes = zip(*self._notes, strict=True)
        if len({part.shape[1] for part in lengths}) > 1:
            lengths = tuple(part[:, :0] for part in lengths)
        if len(set(map(len, field_bytes))) > 1:
            field_bytes = tuple(part[:0] for part in field_bytes)
        with self._errors():
            self._writer.close()
            self._check_count()
            self._check_places(np.concatenate(sizes))
            checksum, sectors = self._checksums()
            size = os.path.getsize(self._path)
        joined = map(np.concatenate, (sizes, checksums, lengths, sectors))
        summary = Summary._make([*joined, np.sum(field_bytes, axis=0)])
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

        reader = ArrayRecordReader(os.fsencode(self._path), _ONLY_COUNTING)
        if not reader.ok() or reader.num_records() != self.records:
            raise RuntimeError("the file does not read back; the disk may be full")
        reader.close()

    def _check_places(self, sizes: Ints) -> None:
        """Looks for the last record of each write. One that is out of place moves all after it."""
        starts = framing.record_offsets(sizes)
        with open(self._path, "rb") as file:
            for number, written in self._samples:
                one = slice(number, number + 1)
                _, places, counts = framing.in_file(
                    Ranges(np.zeros(1, int), starts[one], sizes[one])
                )
                found = xxh3_64()
                for place, count in zip(places.tolist(), counts.tolist(), strict=True):
                    found.update(os.pread(file.fileno(), count, place))
                if found.intdigest() != written:
                    raise RuntimeError(
                        "its records are not where they should be. Unless the disk is faulty, this "
                        "release of array-record has another layout; install an earlier one"
                    )

    def _checksums(self) -> tuple[str, list[Words]]:
        """Of the file, and of its sectors."""
        whole, sectors, size = xxh3_128(), [], self._sector_bytes
        with open(self._path, "rb") as file:
            while blocks := file.read(_READ_BYTES):
                whole.update(blocks)
                data = framing.without_headers(blocks)
                sectors.append(checksums_in(data, np.full(len(data) // size, size)))
        return whole.hexdigest(), sectors

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            raise StorageError(f"Cannot write the shard {self._path}: {error}") from error
