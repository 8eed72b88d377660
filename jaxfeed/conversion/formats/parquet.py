"""Parquet files, split by row group."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.conversion.reading.base import (
    Context,
    FilePiece,
    Format,
    Item,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.reading.files import File

# An input with fewer row groups than this has them cut up, so that several cores can share it.
# No more than that, because a process must decode and drop the rows of a group that it leaves out.
_FEWEST_PARTS = 12


class _GroupRows(NamedTuple):
    """Some rows of one row group."""

    group: int
    group_start: int  # the number in the file of the group's first row
    start: int
    stop: int
    size: int


class _ParquetReader:
    """Reads parts of one file. A part goes on where the one before stopped, if it can."""

    def __init__(self, file: File) -> None:
        import pyarrow.parquet as pq

        self.file, self._closing = file, contextlib.ExitStack()
        weakref.finalize(self, self._closing.close)
        content = self._closing.enter_context(file.stream())
        self.parquet = pq.ParquetFile(
            content, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        # The group that is being read, its batches, the latest one, and the row where that starts.
        self._group, self._batches, self._at = -1, iter(()), 0
        self._batch: Any = None

    def batches(self, part: _GroupRows) -> Iterator[tuple[int, Any]]:
        """Each with the number of its first row in the file."""
        from jaxfeed.conversion.formats.arrow_columns import rows_per_batch

        if part.group != self._group or part.start < self._at:
            stated = self.parquet.metadata.row_group(part.group)
            step = rows_per_batch(stated.num_rows, stated.total_byte_size)
            self._batches = self.parquet.iter_batches(step, [part.group], use_threads=False)
            self._group, self._at, self._batch = part.group, 0, next(self._batches, None)
        while self._batch is not None:
            end = self._at + self._batch.num_rows
            start, stop = max(self._at, part.start), min(end, part.stop)
            if start < stop:
                yield part.group_start + start, self._batch.slice(start - self._at, stop - start)
            if end > part.stop:
                return
            self._at, self._batch = end, next(self._batches, None)

    @property
    def is_within_group(self) -> bool:
        return self._batch is not None


class _Idle:
    """The reader that a process last left in the middle of a row group. Pieces share it."""

    def __init__(self) -> None:
        self._readers: dict[File, _ParquetReader] = {}

    def __reduce__(self) -> Any:
        return _idle_in_worker, ()

    def take(self, file: File) -> _ParquetReader:
        return self._readers.pop(file, None) or _ParquetReader(file)

    def keep(self, reader: _ParquetReader) -> None:
        self._readers = {reader.file: reader} if reader.is_within_group else {}


@functools.cache
def _idle_in_worker() -> _Idle:
    return _Idle()


class _ParquetPiece(FilePiece):
    def __init__(self, file: File, rows: Feature, idle: _Idle) -> None:
        super().__init__(file, 0)
        self._rows, self._idle, self.parts = rows, idle, list[_GroupRows]()

    def read(self, report: Report) -> Iterator[Item]:
        from jaxfeed.conversion.formats.arrow_columns import range_indexes, to_table

        reader = self._idle.take(self.file)
        schema, count = reader.parquet.schema_arrow, reader.parquet.metadata.num_rows
        rows, indexes = self._rows.for_schema(schema), range_indexes(schema, lambda: count)
        for part in self.parts:
            for first, batch in reader.batches(part):
                report(part.size * batch.num_rows // (part.stop - part.start))
                yield first, to_table(batch, rows, indexes, first), batch.nbytes
        self._idle.keep(reader)


def _groups(file: File) -> Iterator[_GroupRows]:
    import pyarrow.parquet as pq

    with read_errors(file.url), file.stream(buffer=1 << 16) as content:
        metadata, first = pq.ParquetFile(content).metadata, 0
    for group in range(metadata.num_row_groups):
        stated = metadata.row_group(group)
        size = sum(stated.column(i).total_compressed_size for i in range(stated.num_columns))
        yield _GroupRows(group, first, 0, stated.num_rows, size)
        first += stated.num_rows


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    groups = [(file, group) for file in files for group in _groups(file)]
    most_parts = -(-_FEWEST_PARTS // max(1, len(groups)))
    pieces, idle = list[_ParquetPiece](), _Idle()
    for file, group in groups:
        count = max(1, min(most_parts, -(-group.size // context.piece_bytes), group.stop))
        for number in range(count):
            start, stop = (group.stop * n // count for n in (number, number + 1))
            part = group._replace(start=start, stop=stop, size=group.size // count)
            is_first = not part.group and not part.start
            if is_first or pieces[-1].size + part.size > context.piece_bytes:
                pieces.append(_ParquetPiece(file, Feature.of_rows(context, file.folder), idle))
            pieces[-1].parts.append(part)
            pieces[-1].size += part.size
    return pieces


PARQUET = Format(
    "parquet",
    frozenset({"parquet", "parq", "pq"}),
    (),
    _pieces,
    lambda head: head.startswith(b"PAR1\x15"),
)
