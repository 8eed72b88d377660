"""TFRecord and ArrayRecord files of `tf.train.Example`s, `SequenceExample`s or raw bytes."""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import struct
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from jaxfeed.conversion.reading.base import (
    BadRow,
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
from jaxfeed.errors import InputError
from jaxfeed.files.remote.cache import Cache
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.array_records import MAGIC, ArrayRecords
from jaxfeed.support import checks
from jaxfeed.support.progress import progress

_FRAME_BYTES = 16


def _crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _is_header(head: bytes) -> bool:
    return len(head) >= 12 and _crc(head[:8]) == head[8:12]


def _is_zlib(head: bytes) -> bool:
    return len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


def _starts_as_tfrecord(head: bytes) -> bool:
    with contextlib.suppress(zlib.error):
        return _is_header(head) or _is_header(zlib.decompressobj().decompress(head, 12))
    return False


def frames(content: BinaryIO, name: str, first: int = 0) -> Iterator[Item]:
    """Each record, or a `BadRow` for one whose content is damaged."""
    for number in itertools.count(first):
        if not (header := content.read(12)):
            return
        if not _is_header(header):
            raise InputError(
                f"{name} is damaged at record {number}, or is not a TFRecord file. Get it again."
            )
        (size,) = struct.unpack("<Q", header[:8])
        if size > MAX_RECORD_BYTES:
            raise InputError(
                f"{name}, record {number} is over the limit of {MAX_RECORD_BYTES:,} bytes."
            )
        data, crc = content.read(size), content.read(4)
        if len(crc) < 4:
            raise InputError(f"{name} is cut short in record {number}. Get it again.")
        sound = crc == _crc(data)
        yield number, data if sound else BadRow("its checksum does not match"), size + _FRAME_BYTES


class Records(FilePiece):
    """`expected` is how many records the whole file must have, if that is known."""

    expected: int | None = None

    def where(self, number: int) -> str:
        return f"{self.name}, record {number}"


class TFRecords(Records):
    def __init__(
        self,
        file: File,
        start: int = 0,
        size: int | None = None,
        first: int = 0,
        count: int | None = None,
    ) -> None:
        super().__init__(file, size)
        self._start, self._first, self._count = start, first, count

    def read(self, report: Report) -> Iterator[Item]:
        count = 0
        with self._content(report) as content:
            if self._start:
                content.seek(self._start)
            for item in itertools.islice(frames(content, self.name, self._first), self._count):
                count += 1
                yield item
        if self.expected not in (None, count):
            raise InputError(
                f"{self.name} has {count} records instead of {self.expected}. Get it again."
            )

    @contextlib.contextmanager
    def _content(self, report: Report) -> Iterator[Any]:
        # A record's length can look like the start of compressed data, so the header goes first.
        with self.file.open(buffer=12) as raw:
            head = raw.read(12)
        if _is_header(head):
            with self.file.open(report) as content:
                yield content
        elif _is_zlib(head):
            import pyarrow

            with self.file.open(report) as raw:  # this codec takes zlib's framing too
                yield io.BufferedReader(pyarrow.CompressedInputStream(raw, "gzip"))
        else:
            with self.file.stream(report) as content:
                yield content


class ArrayRecordRows(Records):
    def read(self, report: Report) -> Iterator[Item]:
        records = ArrayRecords(
            [self.file], Cache.create(), None if self.expected is None else [self.expected]
        )
        step = min(1024, max(1, (4 << 20) * len(records) // max(1, self.size)))
        for start in range(0, len(records), step):
            blobs = records.read(np.arange(start, min(start + step, len(records))))
            report(self.size * len(blobs) // len(records))
            yield from ((number, blob, len(blob)) for number, blob in enumerate(blobs, start))


def parse_with(decode: Callable[..., Any], record: bytes, **details: Any) -> Any:
    """What `decode` makes of a record, or a `BadRow` if it cannot."""
    try:
        return decode(record, **details)
    except InputError:
        raise
    except Exception as error:
        raise BadRow(str(error)) from None


def _survey(whole: Records, kind: str, lists: set[str], size: int, report: Report) -> list[Records]:
    """Notes which features are ever lists, so that all rows agree, and cuts a large file up."""
    cuts, offset, count = [(0, 0)], 0, 0
    for number, record, length in whole.read(report):
        if offset - cuts[-1][0] + length > size and number > cuts[-1][1]:
            cuts.append((offset, number))
        offset, count = offset + length, number + 1
        if kind != "bytes" and isinstance(record, bytes):
            with contextlib.suppress(ValueError):  # named when it is converted
                lists |= tf_example.list_names(record, kind)
    if not isinstance(whole, TFRecords) or offset != whole.file.size:
        return [whole]
    ends = [*cuts[1:], (offset, count)]
    return [
        TFRecords(whole.file, a, b - a, i, j - i) for (a, i), (b, j) in zip(cuts, ends, strict=True)
    ]


def _pieces(
    opener: Callable[[File], Records], files: Sequence[File], options: Options, context: Context
) -> Sequence[Piece]:
    pieces = list(map(opener, files))
    if (kind := options.get("records")) is None:
        with read_errors(files[0].url):
            first = itertools.islice((item[1] for piece in pieces for item in piece.read(int)), 16)
            kind = tf_example.kind_of(record for record in first if isinstance(record, bytes))
    checks.choice("records", kind, tf_example.KINDS)
    lists: Collection[str] = options.get("lists", ())
    if "lists" not in options:
        lists, whole, pieces = set(), pieces, []
        with progress("finding types", sum(file.size for file in files), "B") as bar:
            for piece in whole:
                with read_errors(piece.name):
                    pieces += _survey(piece, kind, lists, context.piece_bytes, bar.update)
    for piece in pieces:
        piece.parse = functools.partial(parse_with, tf_example.decode, kind=kind, lists=lists)
    return pieces


TFRECORD = Format(
    "tfrecord",
    frozenset({"tfrecord", "tfrecords", "tfrec"}),
    ("records", "lists"),
    functools.partial(_pieces, TFRecords),
    _starts_as_tfrecord,
)
ARRAY_RECORD = Format(
    "array_record",
    frozenset({"array_record", "arrayrecord"}),
    ("records", "lists"),
    functools.partial(_pieces, ArrayRecordRows),
    lambda head: head.startswith(MAGIC),
)
