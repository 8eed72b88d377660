"""Token files of other tools, read where they are."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.nodes import Node, Source
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.spec import Spec
from jaxfeed.order.extents import Extents
from jaxfeed.storage.columns import Column
from jaxfeed.storage.foreign.token_documents import TokenDocuments
from jaxfeed.storage.foreign.token_files import TokenFile
from jaxfeed.storage.foreign.token_reader import TokenReader, sample_of
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

_log = logging.getLogger("jaxfeed")

_FIELD = "tokens"
_BEYOND_ANY_VOCABULARY = 1 << 24


class Tokens(Source):
    def __init__(
        self, location: str, files: Sequence[TokenFile], eos_id: int | None, cache: Cache
    ) -> None:
        dtype = np.dtype(files[0].dtype.name)
        if eos_id is not None:
            eos_id = checks.integer(f"For {dtype} tokens, eos_id", eos_id, 0, np.iinfo(dtype).max)
        samples = concurrently(lambda file: sample_of(file, len(files)), files, 16)
        if files[0].is_bare:
            _warn_if_dtype_is_unlikely(files[0], samples[0])
        hashes = [digest(sample) for sample in samples]
        shapes = [[f.tokens, f.documents, f.index and f.index.sample] for f in files]
        self._fingerprint = digest("tokens", shapes, hashes, eos_id)
        self._documents = TokenDocuments(files, cache)
        self._reader = TokenReader(files, hashes, cache)
        self._width = _common_width(files)
        self._eos_id, self.location = eos_id, location
        self.spec = Spec(
            rows=self._documents.count,
            columns={_FIELD: Column(fields.Array(dtype, (self._width,)))},
            row_bytes=self._documents.total * dtype.itemsize // self._documents.count,
            is_remote=is_url(location),
            document_separators=frozenset({eos_id}),
        )

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @property
    def summary(self) -> str:
        return f"load_tokens of {self._documents.total} tokens, with eos_id={self._eos_id}"

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        return self if names == (_FIELD,) else None

    def read(self, request: Request) -> Batch:
        request = request._replace(spans=None)
        tokens = self.read_spans(request)[_FIELD]
        if self._width is not None:
            return {_FIELD: tokens.reshape(len(request.keys), self._width)}
        ends = self.lengths(_FIELD, request.keys).cumsum().tolist()
        return {_FIELD: [tokens[start:end] for start, end in zip([0, *ends], ends, strict=False)]}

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


def _warn_if_dtype_is_unlikely(file: TokenFile, sample: NDArray[Any]) -> None:
    """A bare file reads without any error in the wrong dtype."""
    if len(sample) < 32:
        return
    if file.dtype.itemsize == 2 and sample[1::2].max() < 8 and np.median(sample[::2]) >= 8:
        sign = "every second id is close to 0, as when wider tokens are cut in two"
    elif np.median(np.abs(sample)) >= _BEYOND_ANY_VOCABULARY:
        sign = "most ids are beyond any vocabulary, as when narrower tokens are joined"
    elif sample.min() < 0:
        sign = "some ids are negative"
    else:
        return
    _log.warning(f"{file.data.url} may not hold {file.dtype}: {sign}. Check dtype.")
