"""Packs documents of tokens into rows of one length."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets import scanning
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.nodes import NO_ROW, Node, Part, Read, View
from jaxfeed.datasets.reader import read_rows
from jaxfeed.datasets.request import Request, Spans
from jaxfeed.datasets.spec import Spec, spec_over
from jaxfeed.datasets.views.keep import keep
from jaxfeed.datasets.views.pack_options import INT32, PackOptions
from jaxfeed.datasets.views.packed_rows import PackedRows
from jaxfeed.errors import InputError
from jaxfeed.order.packing import ConcatPlan, ListedExtents, Pieces, Plan, SinglePlan, WholePlan

_log = logging.getLogger("jaxfeed")


@dataclass(slots=True, kw_only=True)
class _PiecesRead(Read):
    """A read of pieces of documents, and after them of the tokens that follow cut pieces."""

    pieces: Pieces


class Pack(View):
    def __init__(self, documents: Node, options: PackOptions) -> None:
        _check_documents(documents.spec)
        self.options = options
        documents = keep(documents, options.stored_fields)
        stored = documents.spec.columns
        self._columns = None if stored is None else options.packed_columns(stored)
        self._plan, self.tokens_lost = _make_plan(documents, options)
        self.tokens = self._plan.tokens
        self.fill = self.tokens / (self._plan.rows * options.length) if self._plan.rows else 1.0
        super().__init__(documents)

    def make_spec(self) -> Spec:
        return spec_over([self.children[0].spec], self._plan.rows).replace(
            columns=self._columns,
            row_bytes=16 * self.options.length,
            is_packed=True,
            regroups_rows=self.options.mode == "whole",
        )

    def identity(self) -> Sequence[Any]:
        return "pack", self.options.identity()

    def hashed_parts(self, children: list[str]) -> Sequence[Any]:
        kind, options = self.identity()
        return kind, children[0], options

    @property
    def summary(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options.identity().items())
        return f"pack({options}) of {self.children[0].spec.rows} documents"

    def resolve(self, request: Request) -> Sequence[Read]:
        request.stopwatch.enter("pack")
        regroups = self.spec.regroups_rows and request.order.shuffle
        grouping = request.order.hash_keys("regroup", request.passes) if regroups else None
        pieces = self._plan.pieces(request.keys, grouping)
        if not pieces.size.all():  # an empty document with a row of its own
            pieces = Pieces(*(part[pieces.size > 0] for part in pieces))
        rows, documents, starts, sizes, lengths = pieces
        if self.options.targets:  # the last token of a cut piece predicts the one after it
            cut = np.flatnonzero(starts + sizes < lengths)
            rows = np.append(rows, np.full_like(cut, NO_ROW))
            documents = np.append(documents, documents[cut])
            starts = np.append(starts, (starts + sizes)[cut])
            sizes = np.append(sizes, np.ones_like(cut))
        read = self.read_of(0, request, documents, rows)
        with_spans = read.request._replace(spans=Spans(self.options.stored_fields, starts, sizes))
        return [_PiecesRead(read.child, with_spans, rows, pieces=pieces)]

    def assemble(self, request: Request, parts: Sequence[Part]) -> Batch:
        options, read = self.options, parts[0].read
        assert isinstance(read, _PiecesRead)
        values = parts[0].spans() if len(read.pieces.row) else self._no_tokens()
        request.stopwatch.enter("pack")
        tokens = values[options.field]
        self._check_tokens(tokens)
        rows = PackedRows(read.pieces, len(request.keys), options.length)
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
        return batch | {name: rows.spread(values[name]) for name in options.extra}

    def _no_tokens(self) -> dict[str, NDArray[Any]]:
        """Empty arrays of the types that the documents have."""
        documents = self.children[0]
        longest = np.array([scanning.lengths(documents, self.options.field).argmax()])
        (row,) = read_rows(documents, scanning.request_for(documents, longest))
        return {name: np.asarray(row[name])[:0] for name in self.options.stored_fields}

    def _check_tokens(self, tokens: NDArray[Any]) -> None:
        field = self.options.field
        if len(tokens) and not np.can_cast(tokens.dtype, np.int32):
            are_integers = tokens.dtype.kind in "iu"
            if not are_integers or tokens.min() < INT32.min or tokens.max() > INT32.max:
                raise InputError(f"Field {field!r} holds values that are not int32 tokens.")
        if tokens.ndim != 1:
            raise InputError(f"Field {field!r} must have one axis to be packed.")


def _check_documents(spec: Spec) -> None:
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


def _make_plan(documents: Node, options: PackOptions) -> tuple[Plan, int]:
    """The plan, and the number of tokens that it leaves out."""
    if options.mode == "concat":
        extents = documents.extents(options.field)
        extents = extents or ListedExtents(scanning.lengths(documents, options.field))
        return ConcatPlan(extents, options.length), 0
    lengths = scanning.lengths(documents, options.field)
    too_long = np.flatnonzero(lengths > options.length)
    if len(too_long) and options.overlong == "raise":
        raise InputError(
            f"{len(too_long):,} documents are longer than a row of {options.length}; the first is "
            f"document {too_long[0]}, with {lengths[too_long[0]]} tokens. Use longer rows, or pass "
            'overlong="split", "truncate" or "drop".'
        )
    planner = WholePlan if options.mode == "whole" else SinglePlan
    plan, total = planner(lengths, options.length, options.overlong), int(lengths.sum())
    lost = total - plan.tokens
    if lost:
        _log.warning(
            f"pack with overlong={options.overlong!r} loses {lost} of {total} tokens "
            f"({lost / total:.2%}), from {len(too_long)} documents longer than {options.length}."
        )
    return plan, lost
