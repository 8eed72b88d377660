"""Token files of other tools, read where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node, Source
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Separator, Spec
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.files.remote.cache import Cache
from jaxfeed.order.extents import Extents
from jaxfeed.schema.columns import Column
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.storage.foreign.token_reader import TokenDocuments, TokenReader, sample_of
from jaxfeed.support import checks
from jaxfeed.support.arrays import cut_into
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

_FIELD = "tokens"
_BEYOND_ANY_VOCABULARY = 1 << 24
_MOST_TOKENS_SEARCHED = 1 << 22


class Tokens(Source):
    def __init__(
        self,
        location: str,
        files: Sequence[TokenFile],
        eos_id: int | None,
        bos_id: int | None,
        cache: Cache,
    ) -> None:
        dtype = np.dtype(files[0].dtype.name)
        if eos_id is not None and bos_id is not None:
            raise InputError("One token is enough to part documents. Pass eos_id or bos_id.")
        option, given = ("eos_id", eos_id) if bos_id is None else ("bos_id", bos_id)
        separator = None
        if given is not None:
            given = checks.integer(f"For {dtype} tokens, {option}", given, 0, np.iinfo(dtype).max)
            separator = Separator(given, bos_id is not None)
        samples = concurrently(lambda file: sample_of(file, len(files)), files, 16)
        if files[0].is_bare:
            _check_dtype_is_likely(files[0], samples[0])
        if given is not None and not any(given in sample for sample in samples):
            _check_occurs(files, option, given)
        hashes = [digest(sample) for sample in samples]
        shapes = [[f.tokens, f.documents, f.index and f.index.sample] for f in files]
        self.fingerprint = digest("tokens", shapes, hashes, given if bos_id is None else [given])
        self._documents = TokenDocuments(files, cache)
        self._reader = TokenReader(files, hashes, cache)
        self._width = _common_width(files)
        self.location = location
        self.files = [file.data for file in files] + [f.index.file for f in files if f.index]
        self.summary = f"load_tokens of {self._documents.total} tokens, with {option}={given}"
        self.spec = Spec(
            rows=self._documents.count,
            columns={_FIELD: Column(fields.Array(dtype, (self._width,)))},
            row_bytes=self._documents.total * dtype.itemsize // self._documents.count,
            is_remote=is_url(location),
            document_separators=frozenset({separator}),
        )

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        return self if names == (_FIELD,) else None

    def read(self, request: Request) -> Batch:
        request = request._replace(spans=None)
        tokens = self.read_spans(request)[_FIELD]
        if self._width is not None:
            return {_FIELD: tokens.reshape(len(request.keys), self._width)}
        return {_FIELD: cut_into(tokens, self.lengths(_FIELD, request.keys))}

    def read_spans(self, request: Request) -> Batch:
        request.stopwatch.enter("read")
        nearby = request.order.shuffle == "blocks"
        return {_FIELD: self._reader.read(*self._stretches(request), nearby)}

    def lengths(self, field: str, records: Ints) -> Ints:
        low, high = self._documents.bounds(records)
        return high - low

    def extents(self, field: str) -> Extents | None:
        return self._documents if field == _FIELD else None

    def warm(self, request: Request) -> None:
        if self.spec.is_remote:
            self._reader.warm(*self._stretches(request))

    def _stretches(self, request: Request) -> tuple[Ints, Ints]:
        """The first token and the size of each requested span, or else of each record."""
        if request.spans is not None:
            return self._documents.starts(request.keys) + request.spans.start, request.spans.size
        low, high = self._documents.bounds(request.keys)
        return low, high - low


def _common_width(files: Sequence[TokenFile]) -> int | None:
    """The length of all documents, if they are the rows of matrices that agree in it."""
    widths = {f.tokens // f.documents if f.is_matrix else None for f in files if f.documents}
    return widths.pop() if len(widths) == 1 else None


def _check_occurs(files: Sequence[TokenFile], option: str, token: int) -> None:
    """With an id of another tokenizer, all documents would silently be one."""
    searched = 0
    for file in files:
        count = min(file.tokens, _MOST_TOKENS_SEARCHED - searched)
        data = listing.read_bytes(file.data, file.offset, count * file.dtype.itemsize)
        if token in np.frombuffer(data, file.dtype):
            return
        searched += count
    raise InputError(
        f"{option}={token} is not among the first {searched:,} tokens of {files[0].data.url}. Pass "
        "the id that parts its documents, or none."
    )


def _check_dtype_is_likely(file: TokenFile, sample: NDArray[Any]) -> None:
    """A bare file reads without any error in the wrong dtype."""
    if len(sample) < 32:
        return
    if file.dtype.itemsize == 2 and sample[1::2].max() < 8 and np.median(sample[::2]) >= 8:
        sign = "every second id is close to 0, as when wider tokens are cut in two"
    elif np.median(np.abs(sample)) >= _BEYOND_ANY_VOCABULARY:
        sign = "most ids are beyond any vocabulary, as when narrower tokens are joined"
    elif file.dtype.itemsize <= 2 and sample.min() < 0:
        sign = "some ids are negative"
    else:
        return
    raise InputError(
        f"{file.data.url} does not seem to hold {file.dtype}: {sign}. Pass the dtype that it was "
        "written in. If this is it, save the tokens with np.save, which records it."
    )
