"""Plain text: a record per line, or per file."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from jaxfeed.conversion.reading.base import (
    Context,
    FileList,
    Format,
    Item,
    Options,
    Piece,
    Report,
    file_lists,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.reading.lines import LinePiece, TextFile, decode
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.support import checks


def _record(data: bytes) -> dict[str, str]:
    return {"text": decode(data)}


class _TextPiece(LinePiece):
    parse = staticmethod(_record)
    skip_blank = False

    def read(self, report: Report) -> Iterator[Item]:
        lines = itertools.chain.from_iterable(self.lines(report))
        for number, line in enumerate(lines, 1):
            if not self.skip_blank or line.strip():
                yield number, line.removesuffix(b"\r"), len(line) + 1


class _Files(FileList):
    parse = staticmethod(_record)

    def item(self, file: File) -> bytes:
        content = bytearray()
        for block in TextFile.of(file, self.details).blocks():
            content += block
            if len(content) > MAX_RECORD_BYTES:
                raise InputError(
                    f"{file.url} is over the limit of {MAX_RECORD_BYTES:,} bytes for a record."
                )
        return bytes(content)


def _pieces(files: Sequence[File], options: Options, context: Context) -> Sequence[Piece]:
    skip_blank = checks.flag("skip_blank", options.get("skip_blank", False))
    if checks.choice("record", options.get("record", "line"), ("line", "file")) == "file":
        if skip_blank:
            raise InputError('skip_blank is for record="line".')
        return [_Files(some, options) for some in file_lists(files, context)]
    pieces: list[_TextPiece] = []
    for text in (TextFile.of(file, options) for file in files):
        newline = text.newline()
        pieces += [_TextPiece(text, newline, *ends) for ends in text.stretches(context.piece_bytes)]
    for piece in pieces:
        piece.skip_blank = skip_blank
    return pieces


TEXT = Format(
    "text", frozenset({"txt", "text", "md", "rst"}), ("record", "skip_blank", "encoding"), _pieces
)
