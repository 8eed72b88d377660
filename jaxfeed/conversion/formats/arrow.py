"""Arrow files and streams, which is also what Hugging Face datasets keeps on disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from jaxfeed.conversion.formats.base import Context, FilePiece, Format, Item, Options, Piece, Report
from jaxfeed.conversion.formats.files import File

_READ_BYTES = 1 << 20


def items(batches: Any, features: dict[str, Any], folder: str) -> Iterator[Item]:
    from jaxfeed.conversion.formats.arrow_values import to_table

    at = 0
    for batch in batches:
        step = min(4096, max(1, _READ_BYTES * batch.num_rows // max(1, batch.nbytes)))
        for part in (batch.slice(start, step) for start in range(0, batch.num_rows, step)):
            yield at, to_table(part, features, folder), part.nbytes
            at += part.num_rows


class _Batches(FilePiece):
    def read(self, report: Report) -> Iterator[Item]:
        from pyarrow import ipc

        from jaxfeed.conversion.formats.arrow_values import features_of

        is_file = self.file.head(6) == b"ARROW1"
        with self.file.stream(report) as content:
            reader = batches = ipc.open_file(content) if is_file else ipc.open_stream(content)
            if is_file:
                batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from items(map(_validated, batches), features_of(reader.schema), self.folder)


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # Arrow trusts the offsets in a file, and would read past them
    return batch


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    return [_Batches(file) for file in files]


ARROW = Format(
    "arrow",
    frozenset({"arrow", "arrows", "feather", "ipc"}),
    (),
    _pieces,
    lambda head: head.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")),
)
