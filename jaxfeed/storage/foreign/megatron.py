"""Megatron's `.idx` file, which says where the documents lie in the `.bin` beside it.

After its header come each sequence's length in tokens (int32), each sequence's first byte (int64),
and marks (int64): the first sequence of each document, and then the number of sequences.
"""

from __future__ import annotations

import functools
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.errors import InputError, StorageError
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.listing import Found, read_bytes
from jaxfeed.files.local.mapping import SideBySide
from jaxfeed.files.remote.cache import Cache
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")
_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_SAMPLED_LENGTHS = 1024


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
    if file.size == _HEADER.size - 8 + 12 * sequences:
        raise InputError(
            f"{file.url} is an index of fairseq, which lists no documents. Move it away, and pass "
            "dtype and eos_id to read the .bin as a flat file."
        )
    if file.size == end + sequences and read_bytes(file, end, sequences).strip(b"\0"):
        raise InputError(
            f"{file.url} is a multimodal index, so some of its sequences are not text. Write the "
            "text alone with Megatron's own tools."
        )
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


class MegatronIndexes:
    """Several indexes, mapped side by side, so that a look-up needs no pass for each.

    Its methods take, for each document, its index's number and its own number in that index.
    """

    def __init__(self, headers: Sequence[IndexHeader], cache: Cache) -> None:
        self._headers, self._space = headers, SideBySide([each.file.size for each in headers])
        concurrently(functools.partial(self._map, cache), range(len(headers)), 4)
        # The numbers in an index are not aligned, so these have an entry for every byte.
        buffer = self._space.buffer
        self._int32 = np.ndarray(len(buffer) - 3, "<i4", buffer, strides=1)
        self._int64 = np.ndarray(len(buffer) - 7, "<i8", buffer, strides=1)
        self._sequences = np.array([each.sequences for each in headers])
        self._tokens = np.array([each.tokens for each in headers])
        self._lacks_marks = np.array([each.marks <= 1 for each in headers])
        self._lengths_at = self._space.offsets[:-1] + _HEADER.size
        self._offsets_at = self._lengths_at + 4 * self._sequences
        self._marks_at = self._lengths_at + 12 * self._sequences
        self._width_bits = headers[0].dtype.itemsize.bit_length() - 1

    def starts(self, indexes: Ints, documents: Ints) -> Ints:
        """Each document's first token, unchecked."""
        return self._starts(indexes, self._marks(indexes, documents))

    def bounds(self, indexes: Ints, documents: Ints) -> tuple[Ints, Ints]:
        """Each document's first token, and the one after its last."""
        first, end = self._marks(indexes, documents), self._marks(indexes, documents + 1)
        low, high = self._starts(indexes, first), self._starts(indexes, end)
        sequences, sizes = end - first, high - low
        margins = (self._sequences[indexes] - end) | (self._tokens[indexes] - high)
        is_sound = (first | sequences | low | sizes | margins) >= 0  # none of them is negative
        is_sound &= (documents > 0) | (low == 0)
        # There are no checksums, but the lengths say again what the offsets say.
        first_lengths = self._int32[self._lengths_at[indexes] + 4 * first * is_sound]
        is_sound &= (sequences != 1) | (sizes == first_lengths)
        if not is_sound.all():
            at = is_sound.argmin()
            how = f"its entries for document {documents[at]} do not agree"
            raise _damaged(self._headers[indexes[at]].file, how)
        return low, high

    def _marks(self, indexes: Ints, documents: Ints) -> Ints:
        if not self._lacks_marks.any():
            return np.asarray(self._int64[self._marks_at[indexes] + 8 * documents])
        lacks = self._lacks_marks[indexes]
        places = np.where(lacks, 0, self._marks_at[indexes] + 8 * documents)
        return np.where(lacks, documents, self._int64[places])

    def _starts(self, indexes: Ints, sequences: Ints) -> Ints:
        is_inside = (sequences >= 0) & (sequences < self._sequences[indexes])
        offsets = self._int64[self._offsets_at[indexes] + 8 * sequences * is_inside]
        return np.where(is_inside, offsets >> self._width_bits, self._tokens[indexes])

    def _map(self, cache: Cache, number: int) -> None:
        found = self._headers[number].file
        with (
            storage_errors(f"read {found.url}"),
            cache.open_url(*found) if is_url(found.url) else open(found.url, "rb") as file,
        ):
            if os.fstat(file.fileno()).st_size != found.size:
                raise StorageError(f"{found.url} has changed since it was opened. Load it again.")
            self._space.add(number, file)


def _damaged(file: Found, how: str) -> InputError:
    return InputError(f"The index {file.url} is damaged: {how}. Copy or write it again.")
