"""Packs documents of tokens into rows of one length."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Part, Read, View
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Flags, Order, Request, Spans
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.datasets.views.packing.layouts import FittedLayout, JoinedLayout
from jaxfeed.datasets.views.packing.options import INT32, PackOptions
from jaxfeed.datasets.views.packing.rows import PackedRows, ends_documents, split_after
from jaxfeed.errors import InputError
from jaxfeed.order.dealing import Slots
from jaxfeed.order.packing import Pieces
from jaxfeed.schema import field_paths
from jaxfeed.support.arrays import starts_of
from jaxfeed.support.hashing import Ints


@dataclass(slots=True, kw_only=True)
class _PiecesRead(Read):
    """A read of pieces of documents, and after them of the token that follows each cut piece."""

    pieces: Pieces
    # For each piece and each such token: its size, whether it starts with a BOS, which is not
    # stored, and whether it is of an excluded record, which is not read. None where none is.
    sizes: Ints
    has_bos: Flags | None
    is_excluded: Flags | None


class Pack(View):
    def __init__(
        self,
        documents: Node,
        options: PackOptions,
        saved_layout: JoinedLayout | FittedLayout | None = None,
    ) -> None:
        _check_documents(documents.spec)
        _check_bos(documents.spec, options.bos_id)
        self.options = options
        documents = keep(documents, options.stored_fields)
        if documents.spec.columns is not None:
            options.packed_columns(documents.spec.columns)  # raises before any scan
        kind = JoinedLayout if options.mode == "concat" else FittedLayout
        self.layout = saved_layout or kind.of(documents, options)
        self.tokens, self.tokens_lost = self.layout.tokens, self.layout.tokens_lost
        self.fill = self.tokens / (self.layout.rows * options.length) if self.layout.rows else 1.0
        super().__init__(documents)

    def with_layout(self, options: PackOptions, layout: JoinedLayout) -> Pack:
        """The same documents as they were packed at another time in a run."""
        changed = copy.copy(self)
        changed.options, changed.layout = options, layout
        return changed.with_children(self.children)

    def make_spec(self) -> Spec:
        documents = self.children[0].spec
        stored = documents.columns
        return spec_over([documents], self.layout.rows).replace(
            columns=None if stored is None else self.options.packed_columns(stored),
            row_bytes=16 * self.options.length,
            is_packed=True,
            has_excluded_rows=False,
            regroups_rows=self.layout.regroups_rows,
        )

    def identity(self) -> Sequence[Any]:
        return "pack", self.options.identity()

    def hashed_parts(self, children: list[str]) -> Sequence[Any]:
        kind, options = self.identity()
        unlearnt = self.layout.unlearnt if isinstance(self.layout, FittedLayout) else None
        return kind, children[0], options, *([] if unlearnt is None else [unlearnt])

    @property
    def summary(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.identity().items())
        return f"pack({options}) of {self.children[0].spec.rows} documents"

    def keys_at(
        self, positions: Ints, passes: Ints, order: Order, slots: Slots | None = None
    ) -> Ints:
        if isinstance(self.layout, JoinedLayout):
            return self.layout.keys_at(positions, passes, order, slots)
        return super().keys_at(positions, passes, order, slots)

    def resolve(self, request: Request) -> Sequence[Read]:
        request.stopwatch.enter("pack")
        pieces = self.layout.pieces(request)
        if not pieces.size.all():  # an empty document
            pieces = Pieces(*(part[pieces.size > 0] for part in pieces))
        rows, documents, starts, sizes, lengths = pieces
        if self.options.targets:  # the last token of a cut piece predicts the one after it
            cut = np.flatnonzero(starts + sizes < lengths)
            rows = np.append(rows, np.full_like(cut, NO_ROW))
            documents = np.append(documents, documents[cut])
            starts = np.append(starts, (starts + sizes)[cut])
            sizes = np.append(sizes, np.ones_like(cut))
        spans, has_bos = Spans(self.options.stored_fields, starts, sizes), None
        if self.options.bos_id is not None:
            has_bos = starts == 0
            spans = spans._replace(start=np.maximum(starts - 1, 0), size=sizes - has_bos)
        read = self.read_of(0, request, documents, rows)
        is_excluded = tracing.excluded_rows(read.child, read.request)
        wanted = read.request._replace(spans=spans)
        if is_excluded is not None:
            wanted, rows = wanted.take(np.flatnonzero(~is_excluded)), rows[~is_excluded]
        return [
            _PiecesRead(
                read.child,
                wanted,
                rows,
                pieces=pieces,
                sizes=sizes,
                has_bos=has_bos,
                is_excluded=is_excluded,
            )
        ]

    def own_reads(self, request: Request) -> Sequence[Read]:
        if self.options.mode != "single":
            return ()
        return [self.read_of(0, request, self.layout.pieces(request).document)]

    def assemble(self, request: Request, parts: Sequence[Part]) -> Batch:
        options, read = self.options, parts[0].read
        assert isinstance(read, _PiecesRead) and read.request.spans is not None
        values = parts[0].spans() if read.request.spans.size.any() else self._no_tokens()
        request.stopwatch.enter("pack")
        self._check_tokens(values[options.field])
        if read.has_bos is not None or read.is_excluded is not None:
            values = self._with_unread_tokens(values, read)
        (separator,), pieces = self.spec.document_separators, read.pieces
        if separator is not None:
            pieces, values = split_after(
                ends_documents(values[options.field], separator, pieces), pieces, values
            )
        rows, tokens = PackedRows(pieces, len(request.keys), options.length), values[options.field]
        batch = {
            options.field: rows.spread(tokens, options.pad_id, np.int32),
            "segment_ids": rows.segment_ids,
            "positions": rows.positions(),
        }
        if options.targets:
            mask = options.mask
            is_predicted = np.ones(len(tokens), bool) if mask is None else values[mask] != 0
            batch["targets"] = rows.shifted(batch[options.field], tokens, options.pad_id)
            batch["loss_mask"] = rows.shifted(rows.spread(is_predicted), is_predicted, False)
            if request.filler is not None:  # here, because a map may rename the field
                batch["loss_mask"][request.filler] = False
        batch |= {name: rows.spread(values[name]) for name in options.extra}
        if read.is_excluded is not None:
            is_padding = rows.spread(read.is_excluded.repeat(read.sizes))
            for name, array in batch.items():
                is_token = name == options.field or (name == "targets" and options.targets)
                array[is_padding] = options.pad_id if is_token else 0
        if any("/" in name for name in batch):
            return options.nested(batch, self.children[0].spec.columns or self._longest_document)
        return batch

    def _with_unread_tokens(self, values: Batch, read: _PiecesRead) -> Batch:
        """The values with each BOS in its place, and with zeros for excluded records."""
        is_read = np.ones(read.sizes.sum(), bool)
        has_bos = np.zeros(len(read.sizes), bool) if read.has_bos is None else read.has_bos
        bos_places = starts_of(read.sizes)[has_bos]
        is_read[bos_places] = False
        if read.is_excluded is not None:
            is_read[read.is_excluded.repeat(read.sizes)] = False
        filled = {}
        for name, array in values.items():
            dtype = np.int32 if name == self.options.field else array.dtype
            filled[name] = np.zeros((len(is_read), *array.shape[1:]), dtype)
            filled[name][is_read] = array
        if self.options.bos_id is not None:
            filled[self.options.field][bos_places] = self.options.bos_id
        return filled

    def _no_tokens(self) -> Batch:
        """Empty arrays of the types that the documents have."""
        documents, names = self.children[0], self.options.stored_fields
        if documents.spec.columns is not None:
            types: dict[str, Any] = self.options.per_token_types(documents.spec.columns)
            return {
                name: np.empty((0, *kind.shape[1:]), kind.dtype) for name, kind in types.items()
            }
        row = self._longest_document
        return {name: np.asarray(field_paths.value_of(name, row))[:0] for name in names}

    @functools.cached_property
    def _longest_document(self) -> Row:
        """It shows the types and the nesting of documents that have no columns."""
        documents = self.children[0]
        longest = np.array([scanning.lengths(documents, self.options.field).argmax()])
        (row,) = read_rows(documents, scanning.request_for(documents, longest))
        return row

    def _check_tokens(self, tokens: Any) -> None:
        field = self.options.field
        if len(tokens) and not np.can_cast(tokens.dtype, np.int32):
            are_integers = tokens.dtype.kind in "iu"
            if not are_integers or tokens.min() < INT32.min or tokens.max() > INT32.max:
                raise InputError(f"Field {field!r} holds values that are not int32 tokens.")
        if tokens.ndim != 1:
            raise InputError(f"Field {field!r} must have one axis to be packed.")


def _check_bos(spec: Spec, bos_id: int | None) -> None:
    if bos_id is not None and spec.document_separators != {None}:
        raise InputError(
            "bos_id needs to know where documents start, but with eos_id that shows only when "
            "tokens are read. jaxfeed.convert of these token files stores each document apart."
        )
    if bos_id is not None and (spec.tokenizer or {}).get("bos_id") == bos_id:
        raise InputError(
            f"The documents were converted with bos_id={bos_id}, so each would have it twice. "
            "Leave bos_id out of pack."
        )


def _check_documents(spec: Spec) -> None:
    spec.check_has_no_buckets()
    if spec.is_endless:
        raise InputError(
            "A mix cannot be packed. Pack each source, then mix: weights count tokens."
        )
    if spec.changes_values:
        raise InputError(
            "pack cannot follow a map or pad, because rows are planned from the stored "
            "lengths. Transform when converting, or map after pack."
        )
    if spec.is_packed:
        raise InputError("These rows are packed already. Pack the documents, once.")
    if len(spec.document_separators) > 1:
        raise InputError(
            "These sources end their documents in different ways, as token files with and "
            "without eos_id do. Pack each of them, and then combine them."
        )
