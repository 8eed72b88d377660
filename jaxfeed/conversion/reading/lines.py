"""Text files as UTF-8 bytes, in blocks or in lines."""

from __future__ import annotations

import codecs
import functools
import json
from collections.abc import Generator, Iterator
from typing import NamedTuple

from jaxfeed.conversion.reading.base import BadRow, FilePiece, Options, Report, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import MAX_RECORD_BYTES

BLOCK_BYTES = 1 << 20
NAME_THE_ENCODING = (
    'If the file has another encoding, pass format_options={"encoding": "cp1252"} or the like'
)


class TextFile(NamedTuple):
    """A file of text. Offsets count its bytes after the byte-order mark."""

    file: File
    encoding: str
    mark_bytes: int  # of a UTF-8 byte-order mark
    splittable: bool  # whether reading can start at any offset

    @classmethod
    def of(cls, file: File, options: Options) -> TextFile:
        with read_errors(file.url):
            head, compressed = file.head(4), file.is_compressed()
        given = options.get("encoding")
        encoding = _codec_name(json.detect_encoding(head) if given is None else given)
        is_utf8 = encoding == "utf-8"
        mark_bytes = len(codecs.BOM_UTF8) if is_utf8 and head.startswith(codecs.BOM_UTF8) else 0
        return cls(file, encoding, mark_bytes, is_utf8 and not compressed)

    def stretches(self, size: int) -> list[tuple[int, int | None]]:
        if not self.splittable or self.file.size <= size:
            return [(0, None)]
        count = -(-self.file.size // size)
        starts = [self.file.size * i // count for i in range(count)]
        return list(zip(starts, [*starts[1:], None], strict=True))

    def blocks(self, report: Report | None = None, start: int = 0) -> Generator[bytes, None, None]:
        """The content as UTF-8. A file that is UTF-8 already is not checked."""
        with self.file.open(report) if self.splittable else self.file.stream(report) as content:
            if start:
                content.seek(self.mark_bytes + start)
            blocks = iter(functools.partial(content.read, BLOCK_BYTES), b"")
            for number, block in enumerate(self._as_utf8(blocks)):
                yield block if number or start else block.removeprefix(codecs.BOM_UTF8)

    def _as_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        if self.encoding == "utf-8":
            yield from blocks
            return
        try:
            yield from map(str.encode, codecs.iterdecode(blocks, self.encoding))
        except UnicodeError as error:
            raise InputError(
                f"{self.file.url} is cut short, or is not {self.encoding} text: "
                f"{getattr(error, 'reason', error)}. {NAME_THE_ENCODING}."
            ) from None

    def newline(self) -> bytes:
        """A line ends in LF, perhaps after a CR. A CR alone ends one only in a file without LF."""
        with read_errors(self.file.url):
            return b"\n" if any(b"\n" in block for block in self.blocks()) else b"\r"


def _codec_name(encoding: object) -> str:
    try:
        "".encode(encoding)  # type: ignore[arg-type]
        return codecs.lookup(str(encoding)).name.removesuffix("-sig")
    except (LookupError, TypeError):
        raise InputError(
            f'{encoding!r} is not an encoding. Try "utf-16", "cp1252" or "latin-1".'
        ) from None


def decode(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise BadRow(
            f"byte {error.start + 1} (0x{line[error.start]:02x}) is not UTF-8. {NAME_THE_ENCODING}"
        ) from None


class LinePiece(FilePiece):
    """The lines that start from byte `start` and before `stop`.

    They are numbered from its own start. The lines before it are counted only on need.
    """

    def __init__(self, text: TextFile, newline: bytes, start: int, stop: int | None) -> None:
        super().__init__(text.file, (text.file.size if stop is None else stop) - start)
        self._text, self._newline, self._start, self._stop = text, newline, start, stop

    def lines(self, report: Report) -> Iterator[list[bytes]]:
        """Lists of its lines, less their line ends but with a CR that stood before an LF."""
        return self._lines(report, self._start, self._stop)

    def _lines(self, report: Report | None, start: int, stop: int | None) -> Iterator[list[bytes]]:
        at = max(0, start - 1)  # a line starts at `start` only if the byte before ends one
        partial, held, skipping = list[bytes](), 0, start > 0
        for block in self._text.blocks(report, at):
            end = -1 if stop is None else block.find(self._newline, max(0, stop - 1 - at))
            at += len(block)
            *whole, rest = (block if end < 0 else block[: end + 1]).split(self._newline)
            if whole:
                whole[0] = b"".join([*partial, whole[0]])
                partial, held = [], 0
                yield whole[1:] if skipping else whole
                skipping = False
            if end >= 0 or (skipping and stop is not None and at >= stop):
                return
            partial.append(b"" if skipping else rest)
            held += len(partial[-1])
            if held > MAX_RECORD_BYTES:
                raise InputError(
                    f"{self.name} has a line over the limit of {MAX_RECORD_BYTES:,} bytes."
                )
        if held:
            yield [b"".join(partial)]

    @functools.cached_property
    def _lines_before(self) -> int:
        return sum(map(len, self._lines(None, 0, self._start))) if self._start else 0

    def where(self, number: int) -> str:
        return f"{self.name}, line {self._lines_before + number}"
