"""Lines of text files, in any encoding and with any line ending, as UTF-8 bytes."""

from __future__ import annotations

import codecs
import functools
from collections.abc import Iterator
from typing import NamedTuple

from jaxfeed.conversion.formats.base import BadRow, FilePiece, Options, Report, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES

_BLOCK_BYTES = 1 << 20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


class TextFile(NamedTuple):
    file: File
    encoding: str
    newline: bytes  # a line may also end in "\r\n"
    splittable: bool

    @classmethod
    def of(cls, file: File, options: Options) -> TextFile:
        with read_errors(file.url):
            head, compressed = file.head(), file.is_compressed()
        encoding = _encoding(head, options.get("encoding"))
        text = head.decode(encoding, "replace")
        if "\0" in text[:1024] and text.count("\0") > max(4, len(text) // 100):
            raise InputError(
                f"{file.url} is not text: it is full of NUL bytes. Name its format or encoding."
            )
        newline = b"\r" if "\r" in text[:-1] and "\n" not in text else b"\n"
        return cls(file, encoding, newline, encoding == "utf-8" and not compressed)

    def stretches(self, size: int) -> list[tuple[int, int | None]]:
        if not self.splittable or self.file.size <= size:
            return [(0, None)]
        count = -(-self.file.size // size)
        starts = [self.file.size * i // count for i in range(count)]
        return list(zip(starts, [*starts[1:], None], strict=True))

    def blocks(self, report: Report | None = None, start: int = 0) -> Iterator[bytes]:
        """The content as UTF-8, without a byte-order mark."""
        decoder = (
            None if self.encoding == "utf-8" else codecs.getincrementaldecoder(self.encoding)()
        )
        with self.file.open(report) if self.splittable else self.file.stream(report) as content:
            if start:
                content.seek(start)
            first = not start
            while block := content.read(_BLOCK_BYTES):
                block = decoder.decode(block).encode() if decoder else block
                yield block.removeprefix(codecs.BOM_UTF8) if first else block
                first = False
            if decoder:
                yield decoder.decode(b"", final=True).encode()

    def lines(
        self, report: Report | None = None, start: int = 0, stop: int | None = None
    ) -> Iterator[list[bytes]]:
        """Lists of the lines that start from byte `start` and before `stop`, less `newline`."""
        at = max(0, start - 1)  # a line starts at `start` only if the byte before ends one
        if stop is not None and not start:
            at = len(codecs.BOM_UTF8) * self.file.head(3).startswith(codecs.BOM_UTF8)
        partial, held, skipping = list[bytes](), 0, start > 0
        for block in self.blocks(report, max(0, start - 1)):
            end = -1 if stop is None else block.find(self.newline, max(0, stop - 1 - at))
            at += len(block)
            *whole, rest = (block if end < 0 else block[: end + 1]).split(self.newline)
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
                    f"{self.file.url} has a line over the limit of {MAX_RECORD_BYTES:,} bytes."
                )
        if held:
            yield [b"".join(partial)]


def _encoding(head: bytes, given: object) -> str:
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    if given is not None:
        try:
            "".encode(given)  # type: ignore[arg-type]
            return codecs.lookup(str(given)).name.removesuffix("-sig")
        except (LookupError, TypeError):
            raise InputError(
                f'{given!r} is not an encoding. Try "utf-16", "cp1252" or "latin-1".'
            ) from None
    even, odd = head[:2048:2].count(0), head[1:2048:2].count(0)
    if max(even, odd) > len(head[:2048]) // 4 and min(even, odd) <= max(even, odd) // 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


def decode(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise BadRow(
            f"byte {error.start + 1} (0x{line[error.start]:02x}) is not UTF-8. If the file has "
            'another encoding, pass format_options={"encoding": "cp1252"} or the like'
        ) from None


class LinePiece(FilePiece):
    """Its lines are numbered from its own start. The lines before it are counted only on need."""

    def __init__(self, text: TextFile, start: int = 0, stop: int | None = None) -> None:
        super().__init__(text.file, (text.file.size if stop is None else stop) - start)
        self.text, self.start, self.stop = text, start, stop

    @functools.cached_property
    def _lines_before(self) -> int:
        return sum(map(len, self.text.lines(stop=self.start))) if self.start else 0

    def where(self, number: int) -> str:
        return f"{self.name}, line {self._lines_before + number}"
