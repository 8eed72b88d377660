"""Parquet files, split by row group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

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

_READ_BYTES = 1 << 20


class _RowGroups(FilePiece):
    def __init__(self, file: File, first_row: int) -> None:
        super().__init__(file, 0)
        self.first_row, self.groups = first_row, list[int]()

    def read(self, report: Report) -> Iterator[Item]:
        import pyarrow.parquet as pq

        from jaxfeed.conversion.formats.arrow_values import features_of, to_table

        with self.file.stream(report) as content:
            reader = pq.ParquetFile(
                content, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            features, at = features_of(reader.schema_arrow), self.first_row
            for group in self.groups:
                stated = reader.metadata.row_group(group)
                rows = min(
                    4096, max(1, _READ_BYTES * stated.num_rows // max(1, stated.total_byte_size))
                )
                for batch in reader.iter_batches(rows, [group], use_threads=False):
                    yield at, to_table(batch, features, self.folder), batch.nbytes
                    at += batch.num_rows


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    import pyarrow.parquet as pq

    pieces: list[_RowGroups] = []
    for file in files:
        with read_errors(file.url), file.stream(buffer=1 << 16) as content:
            metadata, row = pq.read_metadata(content), 0
        for group in range(metadata.num_row_groups):
            stated = metadata.row_group(group)
            size = sum(stated.column(i).total_compressed_size for i in range(stated.num_columns))
            if not group or pieces[-1].size + size > context.piece_bytes:
                pieces.append(_RowGroups(file, row))
            pieces[-1].groups.append(group)
            pieces[-1].size += size
            row += stated.num_rows
    return pieces


PARQUET = Format(
    "parquet",
    frozenset({"parquet", "parq", "pq"}),
    (),
    _pieces,
    lambda head: head.startswith(b"PAR1\x15"),
)
