"""One version of a split that jaxfeed wrote."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import uneven_fields
from jaxfeed.datasets.core.request import Request, Spans
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.sources.files import FileSource
from jaxfeed.files.remote.cache import Cache
from jaxfeed.media import images
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.videos import IndexedVideo
from jaxfeed.order.extents import Extents
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns, Path, Shape
from jaxfeed.storage.field_reader import FieldReader, TokenSpans, UnevenSpans, row_groups
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.codec import Codec, Slot
from jaxfeed.storage.format.manifest import Version, side_by_side
from jaxfeed.storage.records import RecordReader
from jaxfeed.storage.sequences import NotAList
from jaxfeed.support.arrays import expand, groups, starts_of
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.paths import is_url


class LazyReader:
    """Opens the files on first use, once for all views of a dataset, and again in each worker."""

    def __init__(self, root: str, version: Version, cache: Cache) -> None:
        self._root, self._version, self.cache = root, version, cache
        self._lock = ProcessLock()
        self._reader: RecordReader | None = None
        # The last join that began with this one. A mix is made anew at each change of a run.
        self.last_join: tuple[list[LazyReader], Stored] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyReader, (self._root, self._version, self.cache)

    def open(self) -> RecordReader:
        if self._reader is None:
            with self._lock.held:
                if self._reader is None:
                    self._reader = RecordReader(self._root, self._version, self.cache)
        return self._reader


class _IndexedExtents:
    def __init__(self, reader: LazyReader, field: Path, total: int) -> None:
        self._reader, self._field, self.total = reader, field, total

    def find(self, tokens: Ints) -> Ints:
        return self._reader.open().index.find(self._field, tokens)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        return self._reader.open().index.bounds(self._field, documents)


class Stored(FileSource):
    def __init__(
        self, root: str, version: Version, decode: bool, cache: Cache, earlier: Sequence[Version]
    ) -> None:
        # By fingerprint, the records of each version that this one has been appended to.
        self.earlier_records = {each.fingerprint: each.records for each in earlier}
        self.manifest, self.reader = version, LazyReader(root, version, cache)
        self.fingerprint, self._codec = version.fingerprint, Codec(version.columns)
        # The fields whose lengths the index holds, and their sums.
        totals = {slot.path: version.total(slot.path) for slot in self._codec.measured}
        self._totals = {path: total for path, total in totals.items() if total is not None}
        self._has_sectors = any(segment.sector_bytes for segment in version.segments)
        self._is_packable = self._codec.packable
        storage = {(segment.sector_bytes, segment.compression) for segment in version.segments}
        self._layout = version.columns, list(self._codec.slots), list(self._totals), storage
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

    def _set_columns(self, columns: Columns) -> None:
        super()._set_columns(columns)
        self._kept = self._codec.slots_in(columns)
        self._reads_fields_alone = self._leaves_most_unread()

    def _leaves_most_unread(self) -> bool:
        """Whether the kept fields are so little of the records that it pays to find them first.

        It holds for all rows alike, so that damage costs the same rows on any number of hosts.
        """
        if not self._kept or len(self._kept) == len(self._codec.slots):
            return False
        kept, codec = {slot.path for slot in self._kept}, self._codec
        counted = [
            s for s in self.manifest.segments if s.sector_bytes and s.field_bytes is not None
        ]
        records = sum(segment.records for segment in counted)
        sizes = {slot.path: slot.bytes_below(0) * records for slot in codec.fixed}
        for slot, *each in zip(codec.varying, *(s.field_bytes or () for s in counted), strict=True):
            sizes[slot.path] = sum(each)
        unread = sum(size for path, size in sizes.items() if path not in kept)
        return 2 * unread > sum(sizes.values()) and unread > framing.LARGE_RECORD // 2 * records

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        paths = [path for name in names if (path := field_paths.find(name, self.columns))]
        # A dict that may be None is stored as one value, and so is read whole.
        if len(paths) < len(names) or any(
            field_paths.is_in_nullable_dict(self.columns, path) for path in paths
        ):
            return super().with_only(names)
        return self._with_columns(field_paths.only(self.columns, paths))

    def joined_with(self, others: Sequence[Node]) -> Node | None:
        """Datasets that are stored alike can be read as if each had been appended to the first."""
        alike = [each for each in others if isinstance(each, Stored) and self._reads_like(each)]
        if len(alike) < len(others) or not self._reads_like(self):
            return None
        readers, last = [each.reader for each in alike], self.reader.last_join
        if last is None or last[0] != readers:
            root, version = side_by_side([(s.location, s.manifest) for s in (self, *alike)])
            last = readers, Stored(root, version, False, self.reader.cache, ())
            self.reader.last_join = last
        joined = last[1]._with_columns(self.columns)
        joined._reads_fields_alone = self._reads_fields_alone
        first_keys = starts_of(np.array([each.spec.rows for each in (self, *alike)]))
        excluded = [s.excluded + key for s, key in zip((self, *alike), first_keys, strict=True)]
        joined.excluded = np.concatenate(excluded)
        joined.spec = joined.spec.replace(has_excluded_rows=bool(len(joined.excluded)))
        return joined

    def _reads_like(self, other: Stored) -> bool:
        """Whether its records are laid out and checked as these are, and come quickly in bulk."""
        if other.spec.is_remote or other.spec.decodes_media:
            return False
        return (self._layout, self.columns) == (other._layout, other.columns) and (
            self._reads_fields_alone == other._reads_fields_alone
        )

    def read_undecoded(self, request: Request) -> Batch:
        if self._reads_fields_alone and len(request.keys):
            return self._field_reader(self._kept, request).read()
        data, sizes = self.reader.open().read(request.keys, nearby=_is_nearby(request))
        return self._codec.decode(data, sizes, self.columns)

    def lengths(self, field: str, records: Ints) -> Ints | None:
        slot = self._slot(field)
        if slot is None:
            return None
        if slot.path in self._totals:
            before, after = self.reader.open().index.bounds(slot.path, records)
            if not isinstance(slot.column.type, fields.Json):
                return after - before
            # The index holds one more than a list's length, and 0 for any other value.
            return after - before - 1 if (after > before).all() else None
        shape = slot.column.shape
        if shape and shape[0] is not None and not slot.column.nullable:
            return np.full_like(records, shape[0])
        return None

    def extents(self, field: str) -> Extents | None:
        slot = self._slot(field)
        if slot is None or slot.path not in self._totals or slot.column.type == fields.Json():
            return None
        return _IndexedExtents(self.reader, slot.path, self._totals[slot.path])

    def read_spans(self, request: Request) -> Batch | None:
        request.stopwatch.enter("read")
        spans = request.spans
        assert spans is not None
        if not len(request.keys):
            return None
        videos = [name for name in spans.fields if self._is_decoded_video(name)]
        others = Spans(tuple(name for name in spans.fields if name not in videos), *spans[1:])
        batch = self._sequence_spans(request, others) if others.fields else {}
        if batch is None:
            return None
        return batch | {name: self._video_frames(name, request, spans) for name in videos}

    def _sequence_spans(self, request: Request, spans: Spans) -> Batch | None:
        if (slots := self._sequences(spans)) is None:
            return None
        try:
            if tokens := self._token_spans(slots, request, spans):
                return dict(zip(spans.fields, tokens.read(_is_nearby(request)), strict=True))
            parts = [
                self._field_reader(slots, request.take(rows)).read_spans(*spans.take(rows)[1:])
                for rows in row_groups(self.reader.open(), request.keys)
            ]
        except NotAList:
            return None
        except UnevenSpans as error:
            raise uneven_fields(spans.fields, error.record) from None
        batch = dict(zip(spans.fields, map(_joined, zip(*parts, strict=True)), strict=True))
        for name, slot in zip(spans.fields, slots, strict=True):
            if decoded := field_paths.column_at(self.columns, slot.path).decoded:
                batch[name] = self._decoded_frames(name, batch[name], decoded[1:], request)
        return batch

    def _is_decoded_video(self, name: str) -> bool:
        column = self.spec.column(name)
        return bool(column and column.type == fields.Video() and column.decoded)

    def _video_frames(self, name: str, request: Request, spans: Spans) -> Any:
        """The frames of all spans. Each record is opened once, and each frame decoded once."""
        slot, (row, offset) = self._slot(name), expand(spans.size)
        assert slot is not None and slot.column.decoded is not None
        frames: list[Any] = [None] * len(row)
        for _, places in groups(request.keys[row]):
            first = int(row[places[0]])
            request.stopwatch.enter("decode")
            (file,) = self._field_reader([slot], request.only(first)).open_files()
            with file:
                video = IndexedVideo.in_file(file)
                numbers = spans.start[row[places]] + offset[places]
                if numbers.max() >= len(video):
                    raise uneven_fields(spans.fields, request.keys[first])
                try:
                    for own, frame in video.each_frame(numbers):
                        for place in places[own].tolist():
                            frames[place] = frame
                except DecodeError as error:
                    self._raise_for(name, request, first, error)
        return _stacked(frames, slot.column.decoded[1:])

    def open_files(self, field: str, request: Request) -> list[BinaryIO] | None:
        """The file that this field holds in each row, if it can be read in part.

        Each is seekable, and fetches and checks only what is read of it. A C decoder swallows the
        error of a read, so `close` raises it again: use each file in a `with` block.
        """
        slot = self._slot(field)
        if slot is None or slot.column.nullable or not self._has_sectors:
            return None
        kind = slot.column.type
        if not isinstance(kind, fields.Audio | fields.Image | fields.Video | fields.Bytes):
            return None
        request.stopwatch.enter("read")
        return self._field_reader([slot], request).open_files() if len(request.keys) else []

    def warm(self, request: Request) -> None:
        if not self.spec.is_remote or not len(request.keys):
            return
        reader, spans = self.reader.open(), request.spans
        slots = None if spans is None else self._sequences(spans)
        if slots is None and not self._reads_fields_alone:
            return reader.warm(request.keys)
        with contextlib.suppress(NotAList, UnevenSpans):  # the read itself will say so
            if spans and slots and (tokens := self._token_spans(slots, request, spans)):
                return tokens.warm()
            has_parts = reader.has_parts(reader.index.entries(request.keys).ranges)
            if not has_parts.all():
                reader.warm_to_cut(np.unique(request.keys[~has_parts]))
            if not has_parts.any():
                return
            request = request.take(np.flatnonzero(has_parts))
            if slots and request.spans:
                self._field_reader(slots, request).warm_spans(*request.spans[1:])
            else:
                self._field_reader(self._kept, request).warm()

    def _slot(self, name: str) -> Slot | None:
        return self._codec.slots.get(field_paths.find(name, self.columns) or ())

    def _sequences(self, spans: Spans) -> list[Slot] | None:
        slots = [slot for slot in map(self._slot, spans.fields) if slot and slot.is_sequence]
        return slots if len(slots) == len(spans.fields) else None

    def _field_reader(self, slots: list[Slot], request: Request) -> FieldReader:
        reader = self.reader.open()
        return FieldReader(reader, self._codec, slots, request.keys, _is_nearby(request))

    def _token_spans(self, slots: list[Slot], request: Request, spans: Spans) -> TokenSpans | None:
        if not self._is_packable or not all(map(TokenSpans.can_read, slots)):
            return None
        return TokenSpans(self.reader.open(), self._codec, slots, request.keys, *spans[1:])

    def _decoded_frames(self, name: str, files: list[bytes], frame: Shape, request: Request) -> Any:
        """A frame that several rows share is one object in `files`, and is decoded once."""
        assert request.spans is not None
        request.stopwatch.enter("decode")
        decoded = {}
        for file, row in zip(files, expand(request.spans.size)[0].tolist(), strict=True):
            try:
                if id(file) not in decoded:
                    decoded[id(file)] = images.decode(file)
            except Exception as error:
                self._raise_for(name, request, row, error)
        return _stacked([decoded[id(file)] for file in files], frame)


def _stacked(frames: list[Any], shape: Shape) -> Any:
    """Copies of the frames: in one array, or in a list if their shapes may differ."""
    if None in shape:
        return [frame.copy() for frame in frames]
    return np.array(frames, np.uint8).reshape(len(frames), *shape)


def _is_nearby(request: Request) -> bool:
    return request.order.shuffle == "blocks"


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], list):
        return [entry for part in parts for entry in part]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
