"""Megatron's `.idx` file, which says where the documents lie in the `.bin` beside it.

After its header come each sequence's length in tokens (int32), each sequence's first byte (int64),
and marks (int64): the first sequence of each document, and then the number of sequences.
"""

from __future__ import annotations

import functools
import os
import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jaxfeed.errors import InputError, StorageError
from jaxfeed.storage.listing import Found, read_bytes
from jaxfeed.storage.local.mapping import map_file
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.storage.remote.store import RemoteStore
from jaxfeed.storage.stores import storage_errors
from jaxfeed.support.arrays import bucket
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url

MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_SAMPLED_LENGTHS = 1024
# So many documents' starts are kept in memory, to shorten each search in the file.
_SIGNPOSTS = 4096


class IndexHeader(NamedTuple):
    """What the two ends of an index say."""

    file: Found
    dtype: np.dtype[Any]
    sequences: int
    marks: int
    tokens: int
    sample: str  # a hash of the first sequences' lengths

    @property
    def documents(self) -> int:
        """A writer that never ended a document leaves one mark. Each sequence is then one."""
        return self.marks - 1 if self.marks > 1 else self.sequences


def read_header(file: Found) -> IndexHeader:
    head = read_bytes(file, 0, _HEADER.size + 4 * _SAMPLED_LENGTHS)
    if not head.startswith(MAGIC) or len(head) < _HEADER.size:
        raise InputError(
            f"{file.url} is not a Megatron index in the memory-mapped format, which starts with "
            "MMIDIDX. If the .bin beside it is a flat file, move this one away and pass dtype."
        )
    _, version, code, sequences, marks = _HEADER.unpack_from(head)
    if version != 1 or code not in _DTYPES:
        raise InputError(
            f"{file.url} has version {version} and type code {code}. Only version 1 with "
            "integer tokens can be read. Write it again with Megatron's own tools."
        )
    end = _HEADER.size + 12 * sequences + 8 * marks
    if file.size < end:
        raise _damaged(file, f"it has {file.size:,} bytes instead of {end:,}")

    def number_before(offset: int, width: int) -> int:
        return int.from_bytes(read_bytes(file, offset - width, width), "little", signed=True)

    if marks > 1 and number_before(end, 8) != sequences:
        raise _damaged(file, "its last document does not end with its last sequence")
    dtype, tokens = np.dtype(_DTYPES[code]), 0
    if sequences:
        last_length = number_before(_HEADER.size + 4 * sequences, 4)
        last_start = number_before(_HEADER.size + 12 * sequences, 8)
        tokens = last_start // dtype.itemsize + last_length
    sample = digest(head[_HEADER.size :][: 4 * sequences])
    return IndexHeader(file, dtype, sequences, marks, tokens, sample)


class MegatronIndex:
    """The mapped index. Its memory does not grow with the documents."""

    def __init__(self, header: IndexHeader, cache: Cache) -> None:
        self._header = header
        with storage_errors(f"read {header.file.url}"), _open(header.file, cache) as file:
            if os.fstat(file.fileno()).st_size != header.file.size:
                raise StorageError(
                    f"{header.file.url} has changed since it was opened. Load it again."
                )
            mapped = map_file(file, header.file.size)
        count = header.sequences
        self._lengths = np.frombuffer(mapped, "<i4", count, _HEADER.size)
        self._offsets = np.frombuffer(mapped, "<i8", count, _HEADER.size + 4 * count)
        self._marks = np.frombuffer(mapped, "<i8", header.marks, _HEADER.size + 12 * count)

    def bounds(self, documents: Ints) -> tuple[Ints, Ints]:
        """Each document's first token, and the one after its last."""
        header, first, end = self._header, self._mark(documents), self._mark(documents + 1)
        low, high = self._start(first), self._start(end)
        # There are no checksums, but the lengths say again what the offsets say.
        is_sound = (first >= 0) & (first <= end) & (end <= header.sequences)
        is_sound &= (low >= 0) & (low <= high) & (high <= header.tokens)
        is_sound &= (documents > 0) | (low == 0)
        if header.sequences:
            first_length = self._lengths[first.clip(0, header.sequences - 1)]
            is_sound &= (end - first != 1) | (high - low == first_length)
        if not is_sound.all():
            document = documents[~is_sound][0]
            raise _damaged(header.file, f"its entries for document {document} do not agree")
        return low, high

    def find(self, tokens: Ints) -> Ints:
        """The document that holds each token.

        `np.searchsorted` would copy the whole index, whose arrays are not aligned.
        """
        stride, starts = self._signposts
        found, last = bucket(starts, tokens).clip(0) * stride, self._header.documents - 1
        while stride := stride // 2:
            further = np.minimum(found + stride, last)
            found = np.where(self._start(self._mark(further)) <= tokens, further, found)
        return np.asarray(found)

    @functools.cached_property
    def _signposts(self) -> tuple[int, Ints]:
        """A power of two, and the first token of each document whose number it divides."""
        stride = 1 << (self._header.documents // _SIGNPOSTS).bit_length()
        return stride, self.bounds(np.arange(0, self._header.documents, stride))[0]

    def _mark(self, documents: Ints) -> Ints:
        return np.asarray(self._marks[documents]) if self._header.marks > 1 else documents

    def _start(self, sequences: Ints) -> Ints:
        header = self._header
        if not header.sequences:
            return np.zeros_like(sequences)
        offsets = self._offsets[np.maximum(np.minimum(sequences, header.sequences - 1), 0)]
        starts = offsets // header.dtype.itemsize
        return np.where(sequences < header.sequences, starts, header.tokens)


def _open(file: Found, cache: Cache) -> BinaryIO:
    if not is_url(file.url):
        return open(file.url, "rb")
    download = functools.partial(RemoteStore(file.folder).download, file.name, file.size)
    return cache.open(digest(list(file)), file.size, download)


def _damaged(file: Found, how: str) -> InputError:
    return InputError(f"The index {file.url} is damaged: {how}. Copy or write it again.")
