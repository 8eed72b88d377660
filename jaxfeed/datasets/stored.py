"""One version of a split that jaxfeed wrote."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.dataset import uneven_fields
from jaxfeed.datasets.files import FileDataset
from jaxfeed.datasets.request import Request, Spans, Traits
from jaxfeed.order.packing import Extents
from jaxfeed.storage.codec import Codec
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.records import RecordReader
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints
from jaxfeed.support.paths import is_url


class _Files:
    """Opens on first use, once for all views of a dataset, and again in each process."""

    def __init__(self, root: str, version: Version, cache: Cache) -> None:
        self._arguments = root, version, cache
        self._lock = threading.Lock()
        self._reader: RecordReader | None = None

    def __reduce__(self) -> Any:
        return _Files, self._arguments

    @property
    def reader(self) -> RecordReader:
        if self._reader is None:
            with self._lock:
                self._reader = self._reader or RecordReader(*self._arguments)
        return self._reader


class _IndexedExtents:
    def __init__(self, files: _Files, field: int, total: int) -> None:
        self._files, self._field, self.total = files, field, total

    def find(self, tokens: Ints) -> Ints:
        return self._files.reader.index.find(self._field, tokens)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        return self._files.reader.index.bounds(self._field, documents)


class Stored(FileDataset):
    def __init__(self, root: str, version: Version, decode: bool, cache: Cache) -> None:
        self.manifest, self._length = version, version.records
        self._files, self._codec = _Files(root, version, cache), Codec(version.columns)
        self._measured = {slot.path[0]: i for i, slot in enumerate(self._codec.measured)}
        has = frozenset({"remote"} if is_url(root) else ())
        super().__init__(root, Traits(version.columns, version.tokenizer, has=has), decode)

    def __len__(self) -> int:
        return self._length

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def version(self) -> int:
        return self.manifest.number

    @functools.cached_property
    def _shard_bytes(self) -> int:
        return sum(shard.size for segment in self.manifest.segments for shard in segment.shards)

    def _row_bytes(self) -> int:
        return self._shard_bytes // max(1, self._length)

    def _undecoded(self, request: Request) -> Batch:
        request.trace.enter("read")
        nearby = request.order.shuffle == "blocks"
        return self._codec.decode(
            *self._files.reader.read(request.keys, nearby=nearby), self._columns
        )

    def _lengths(self, name: str, request: Request) -> Ints:
        if name not in self._columns:
            raise checks.no_field(name, self._columns)
        if name in self._measured:
            before, after = self._files.reader.index.bounds(self._measured[name], request.keys)
            return after - before
        column = self.manifest.columns[name]
        if column.shape and column.shape[0] is not None and not column.nullable:
            return np.full_like(request.keys, column.shape[0])
        return super()._lengths(name, request)

    def _extents(self, name: str) -> Extents:
        if name not in self._measured:
            return super()._extents(name)
        field = self._measured[name]
        total = sum(segment.totals[field] for segment in self.manifest.segments)
        return _IndexedExtents(self._files, field, total)

    def _spans(self, request: Request, spans: Spans) -> dict[str, NDArray[Any]]:
        request.trace.enter("read")
        parts = self._byte_ranges(request.keys, spans)
        if parts is None:
            return super()._spans(request, spans)
        data = self._files.reader.read_parts(*parts, request.order.shuffle == "blocks")
        values, start, count = {}, 0, int(spans.size.sum())
        for name in spans.fields:
            slot = self._codec.slots[(name,)]
            assert slot.array is not None
            stop = start + count * slot.bytes_below(1)
            array = np.require(data[start:stop].view(slot.array.dtype), requirements="A")
            values[name], start = array.reshape(count, *slot.array.shape[1:]), stop
        return values

    def _byte_ranges(self, records: Ints, spans: Spans) -> tuple[Ints, Ints, Ints] | None:
        """Record, offset and size of each span, one field after another."""
        slots = [self._codec.slots.get((name,)) for name in spans.fields]
        if not all(slot and (slot.ragged or (slot.fixed and slot.column.shape)) for slot in slots):
            return None
        offsets: dict[str, Any] = {path[0]: at for path, at in self._codec.offsets.items()}
        lengths: dict[str, Any] = {
            s.path[0]: s.column.shape[0] for s in slots if s and s.column.shape
        }
        at: Any = self._codec.header_bytes
        # A lone first field, the usual case, needs no lengths at all.
        for slot in self._codec.varying:
            name = slot.path[0]
            offsets[name] = at
            if spans.fields == (name,) or not slot.ragged or name not in self._measured:
                break
            before, after = self._files.reader.index.bounds(self._measured[name], records)
            lengths[name] = after - before
            at = at + lengths[name] * slot.bytes_below(1)
        for name in spans.fields[1:]:
            uneven = np.broadcast_to(lengths[name] != lengths[spans.fields[0]], records.shape)
            if uneven.any():
                raise uneven_fields(spans.fields, records[uneven][0])
        widths = [slot.bytes_below(1) for slot in slots if slot]
        starts = [
            offsets[name] + spans.start * width
            for name, width in zip(spans.fields, widths, strict=True)
        ]
        sizes = [spans.size * width for width in widths]
        return np.concatenate([records] * len(slots)), np.concatenate(starts), np.concatenate(sizes)

    def _warm(self, records: Ints, spans: Spans | None) -> None:
        if "remote" in self._traits.has:
            self._files.reader.warm(*((spans and self._byte_ranges(records, spans)) or (records,)))
