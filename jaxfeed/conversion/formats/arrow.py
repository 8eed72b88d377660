"""Arrow files and streams, which is also what Hugging Face datasets keeps on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from jaxfeed.conversion.formats.huggingface_features import Feature
from jaxfeed.conversion.reading.base import Context, FilePiece, Format, Item, Options, Piece, Report
from jaxfeed.conversion.reading.files import File


def items(batches: Any, rows: Feature, indexes: dict[str, range]) -> Iterator[Item]:
    from jaxfeed.conversion.formats.arrow_columns import rows_per_batch, to_table

    at = 0
    for batch in batches:
        step = rows_per_batch(batch.num_rows, batch.nbytes)
        for part in (batch.slice(start, step) for start in range(0, batch.num_rows, step)):
            yield at, to_table(part, rows, indexes, at), part.nbytes
            at += part.num_rows


class _ArrowPiece(FilePiece):
    def __init__(self, file: File, rows: Feature) -> None:
        super().__init__(file)
        self._rows = rows

    def read(self, report: Report) -> Iterator[Item]:
        from jaxfeed.conversion.formats.arrow_columns import range_indexes

        with _opened(self.file, report) as (schema, batches):
            indexes = range_indexes(schema, self._count_rows)
            yield from items(map(_validated, batches), self._rows.for_schema(schema), indexes)

    def _count_rows(self) -> int:
        with _opened(self.file, None) as (_, batches):
            return sum(batch.num_rows for batch in batches)


@contextlib.contextmanager
def _opened(file: File, report: Report | None) -> Iterator[tuple[Any, Any]]:
    """The schema and the batches."""
    from pyarrow import ipc

    is_file = file.head(6) == b"ARROW1"
    with file.stream(report) as content:
        reader = batches = ipc.open_file(content) if is_file else ipc.open_stream(content)
        if is_file:
            batches = map(reader.get_batch, range(reader.num_record_batches))
        yield reader.schema, batches


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # Arrow trusts the offsets in a file, and would read past them
    return batch


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    return [_ArrowPiece(file, Feature.of_rows(context, file.folder)) for file in files]


ARROW = Format(
    "arrow",
    frozenset({"arrow", "arrows", "feather", "ipc"}),
    (),
    _pieces,
    lambda head: head.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")),
)
