"""Parquet files, split by row group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxfeed.conversion.formats.base import (
    Context,
    FilePiece,
    Format,
    Item,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.huggingface_features import Feature, warn_of_differences

if TYPE_CHECKING:
    from jaxfeed.conversion.formats.arrow_columns import RangeIndex

_READ_BYTES = 1 << 20
_READ_ROWS = 16384
# An input with fewer row groups than this has them cut up, so that several cores can share it.
# No more than that, because a part must decode and drop the rows of its group before it.
_FEWEST_PARTS = 6


class _Part(NamedTuple):
    """Some rows of one row group."""

    group: int
    group_start: int  # the number in the file of the group's first row
    start: int
    stop: int
    size: int


class _Parts(FilePiece):
    def __init__(self, file: File, rows: Feature, index: RangeIndex | None) -> None:
        super().__init__(file, 0)
        self._rows, self._index, self.parts = rows, index, list[_Part]()

    def read(self, report: Report) -> Iterator[Item]:
        import pyarrow.parquet as pq

        from jaxfeed.conversion.formats.arrow_columns import to_table

        with self.file.stream(report) as content:
            reader = pq.ParquetFile(
                content, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            rows = self._rows.for_schema(reader.schema_arrow)
            for part in self.parts:
                for first, batch in _batches(reader, part):
                    yield first, to_table(batch, rows, self._index, first), batch.nbytes


def _batches(reader: Any, part: _Part) -> Iterator[tuple[int, Any]]:
    """Each with the number of its first row in the file."""
    stated, at = reader.metadata.row_group(part.group), 0
    step = min(_READ_ROWS, max(1, _READ_BYTES * stated.num_rows // max(1, stated.total_byte_size)))
    for batch in reader.iter_batches(step, [part.group], use_threads=False):
        start, stop = max(at, part.start), min(at + batch.num_rows, part.stop)
        if start < stop:
            yield part.group_start + start, batch.slice(start - at, stop - start)
        at += batch.num_rows
        if at >= part.stop:
            return


def _groups(metadata: Any) -> Iterator[_Part]:
    first = 0
    for group in range(metadata.num_row_groups):
        stated = metadata.row_group(group)
        size = sum(stated.column(i).total_compressed_size for i in range(stated.num_columns))
        yield _Part(group, first, 0, stated.num_rows, size)
        first += stated.num_rows


def _cut(group: _Part, count: int) -> Iterator[_Part]:
    for number in range(count):
        start, stop = (group.stop * n // count for n in (number, number + 1))
        yield group._replace(start=start, stop=stop, size=group.size // count)


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    import pyarrow.parquet as pq

    from jaxfeed.conversion.formats.arrow_columns import RangeIndex

    found: list[tuple[File, Feature, RangeIndex | None, list[_Part]]] = []
    for file in files:
        with read_errors(file.url), file.stream(buffer=1 << 16) as content:
            reader = pq.ParquetFile(content)
            rows, index = Feature.of_rows(context, file.folder), RangeIndex.of(reader.schema_arrow)
            if not found:
                warn_of_differences(rows.for_schema(reader.schema_arrow), file.url)
            index = index and index.checked(reader.metadata.num_rows, file.url)
            found.append((file, rows, index, list(_groups(reader.metadata))))
    most_parts = -(-_FEWEST_PARTS // max(1, sum(len(groups) for *_, groups in found)))
    pieces: list[_Parts] = []
    for file, rows, index, groups in found:
        for group in groups:
            count = max(1, min(most_parts, -(-group.size // context.piece_bytes), group.stop))
            for part in _cut(group, count):
                is_first = not part.group and not part.start
                if is_first or pieces[-1].size + part.size > context.piece_bytes:
                    pieces.append(_Parts(file, rows, index))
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
