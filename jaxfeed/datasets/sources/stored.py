"""One version of a split that jaxfeed wrote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.reader import uneven_fields
from jaxfeed.datasets.request import Request, Spans
from jaxfeed.datasets.sources.files import FileSource
from jaxfeed.datasets.spec import Spec
from jaxfeed.order.packing import Extents
from jaxfeed.storage.codec import Codec
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.records import RecordReader
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url


class LazyReader:
    """Opens the files on first use, once for all views of a dataset, and again in each worker."""

    def __init__(self, root: str, version: Version, cache: Cache) -> None:
        self._root, self._version, self.cache = root, version, cache
        self._lock = ProcessLock()
        self._reader: RecordReader | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyReader, (self._root, self._version, self.cache)

    def open(self) -> RecordReader:
        if self._reader is None:
            with self._lock.held:
                if self._reader is None:
                    self._reader = RecordReader(self._root, self._version, self.cache)
        return self._reader


class _IndexedExtents:
    def __init__(self, reader: LazyReader, field: int, total: int) -> None:
        self._reader, self._field, self.total = reader, field, total

    def find(self, tokens: Ints) -> Ints:
        return self._reader.open().index.find(self._field, tokens)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        return self._reader.open().index.bounds(self._field, documents)


class _ByteRanges(NamedTuple):
    records: Ints
    starts: Ints
    sizes: Ints


class Stored(FileSource):
    def __init__(
        self, root: str, version: Version, decode: bool, cache: Cache, earlier: Sequence[Version]
    ) -> None:
        # By fingerprint, the records of each version that this one has been appended to.
        self.earlier_records = {each.fingerprint: each.records for each in earlier}
        self.manifest, self.reader = version, LazyReader(root, version, cache)
        self._codec = Codec(version.columns)
        # The fields whose lengths the index holds, and their numbers there.
        self._indexed = {slot.path[0]: number for number, slot in enumerate(self._codec.measured)}
        size = sum(shard.size for segment in version.segments for shard in segment.shards)
        spec = Spec(
            rows=version.records,
            columns=version.columns,
            row_bytes=size // max(1, version.records),
            tokenizer=version.tokenizer,
            version=version.number,
            is_remote=is_url(root),
        )
        super().__init__(root, spec, decode)

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    def read_undecoded(self, request: Request) -> Batch:
        nearby = request.order.shuffle == "blocks"
        data, sizes = self.reader.open().read(request.keys, nearby=nearby)
        return self._codec.decode(data, sizes, self.columns)

    def lengths(self, field: str, records: Ints) -> Ints | None:
        if field in self._indexed:
            before, after = self.reader.open().index.bounds(self._indexed[field], records)
            return after - before
        column = self.manifest.columns.get(field)
        if column and column.shape and column.shape[0] is not None and not column.nullable:
            return np.full_like(records, column.shape[0])
        return None

    def extents(self, field: str) -> Extents | None:
        if field not in self._indexed:
            return None
        number = self._indexed[field]
        total = sum(segment.totals[number] for segment in self.manifest.segments)
        return _IndexedExtents(self.reader, number, total)

    def read_spans(self, request: Request) -> Batch | None:
        request.stopwatch.enter("read")
        spans = request.spans
        assert spans is not None
        ranges = self._byte_ranges(request.keys, spans)
        if ranges is None:
            return None
        data = self.reader.open().read_parts(*ranges, request.order.shuffle == "blocks")
        values, start, count = {}, 0, int(spans.size.sum())
        for name in spans.fields:
            slot = self._codec.slots[(name,)]
            assert slot.array is not None
            stop = start + count * slot.bytes_below(1)
            aligned = np.require(data[start:stop].view(slot.array.dtype), requirements="A")
            values[name], start = aligned.reshape(count, *slot.array.shape[1:]), stop
        return values

    def warm(self, request: Request) -> None:
        if not self.spec.is_remote:
            return
        ranges = None if request.spans is None else self._byte_ranges(request.keys, request.spans)
        if ranges is None:
            self.reader.open().warm(request.keys)
        else:
            self.reader.open().warm(*ranges)

    def _byte_ranges(self, records: Ints, spans: Spans) -> _ByteRanges | None:
        """The bytes of each span, one field after another. None if the index cannot tell."""
        widths = []
        for name in spans.fields:
            slot = self._codec.slots.get((name,))
            if slot is None or not (slot.ragged or (slot.fixed and slot.column.shape)):
                return None
            widths.append(slot.bytes_below(1))
        offsets = self._field_offsets(records, spans.fields)
        starts = [
            offsets[name] + spans.start * width
            for name, width in zip(spans.fields, widths, strict=True)
        ]
        sizes = [spans.size * width for width in widths]
        return _ByteRanges(
            np.concatenate([records] * len(widths)), np.concatenate(starts), np.concatenate(sizes)
        )

    def _field_offsets(self, records: Ints, names: tuple[str, ...]) -> dict[str, Any]:
        """Where these fields start in each record. It raises if their lengths differ."""
        offsets: dict[str, Any] = {path[0]: at for path, at in self._codec.offsets.items()}
        lengths: dict[str, Any] = {}
        offset: Any = self._codec.header_bytes
        for slot in self._codec.varying:
            name = slot.path[0]
            offsets[name] = offset
            # A lone first field, the usual case, needs no lengths at all.
            if names == (name,) or not slot.ragged or name not in self._indexed:
                break
            lengths[name] = self.lengths(name, records)
            offset = offset + lengths[name] * slot.bytes_below(1)
        if len(names) > 1:
            table = np.array(
                [lengths[n] if n in lengths else self.lengths(n, records) for n in names]
            )
            is_uneven = (table != table[0]).any(axis=0)
            if is_uneven.any():
                raise uneven_fields(names, records[is_uneven][0])
        return offsets
