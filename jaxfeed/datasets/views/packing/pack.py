"""Packs documents into rows of one shape."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Read, View, join, nodes_in
from jaxfeed.datasets.core.reader import read_batch, read_rows, read_spans
from jaxfeed.datasets.core.request import PASSES_PER_CHANGE, Flags, Order, Request, Spans
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.datasets.views.lengths import DeclaredLengths, planned_lengths
from jaxfeed.datasets.views.packing.documents import Cuts, cut_documents, empty_field, read_entries
from jaxfeed.datasets.views.packing.layouts import AdjacentLayouts, FittedLayout, JoinedLayout
from jaxfeed.datasets.views.packing.options import INT32, PackOptions
from jaxfeed.datasets.views.packing.rows import PackedRows, ends_documents, split_after
from jaxfeed.errors import InputError
from jaxfeed.order.dealing import Slots
from jaxfeed.order.packing import Pieces
from jaxfeed.schema import field_paths
from jaxfeed.support.arrays import starts_of
from jaxfeed.support.hashing import Ints

_DOCUMENTS_COMPARED = 16


class _Filling(NamedTuple):
    """What fills the rows along one budget, or with one entry each, the carried fields."""

    names: tuple[str, ...]
    pieces: Pieces
    # The stored spans: those of the pieces, and then the token that follows each cut piece.
    piece: Ints | None  # of each span; None if there is just one for each piece
    start: Ints
    size: Ints
    has_bos: Flags | None = None  # whether a BOS, which is not stored, comes before the span

    def per_span(self, per_piece: Any) -> Any:
        return per_piece if self.piece is None else per_piece[self.piece]

    @property
    def entries(self) -> Ints:
        return self.size if self.has_bos is None else self.size + self.has_bos


class _RowPlan(NamedTuple):
    """How the rows of one request are made."""

    fillings: list[_Filling]
    reads: list[Read]  # one for each filling, or one of whole documents for all
    is_excluded: Flags | None  # for each piece; such a one is not read


class Pack(View):
    has_children_in_identity = True

    def __init__(
        self,
        documents: Node,
        options: PackOptions,
        saved_layout: JoinedLayout | FittedLayout | None = None,
    ) -> None:
        _check_documents(documents.spec, options)
        _check_bos(documents.spec, options.bos_id)
        self.options = options
        documents = keep(documents, options.stored_fields)
        self._describe(documents)  # raises before any scan
        kind = JoinedLayout if options.mode == "concat" else FittedLayout
        self.layout = saved_layout or kind.of(documents, options)
        self.tokens, self.tokens_lost = self.layout.tokens, self.layout.tokens_lost
        totals = {options.first: self.tokens} | self.layout.other_totals
        rows = self.layout.rows
        self.fill = max(totals[n] / (rows * w) if rows else 1.0 for n, w in options.widths.items())
        super().__init__(documents)
        if documents.spec.columns is not None and self._types is None and saved_layout is None:
            self._check_first_documents_stack()

    def with_layout(self, options: PackOptions, layout: JoinedLayout) -> Pack:
        """The same documents as they were packed at another time in a run."""
        changed = copy.copy(self)
        changed.options, changed.layout = options, layout
        return changed.with_children(self.children)

    def joined_with(self, others: Sequence[Node]) -> Node | None:
        layouts = []
        for pack in (self, *others):
            if not isinstance(pack, Pack) or type(pack.layout) is not JoinedLayout:
                return None
            if (pack.options, pack._token_fields) != (self.options, self._token_fields):
                return None
            if pack.layout.regroups_rows or pack.layout.rows != pack.layout.pass_rows:
                return None
            layouts.append(pack.layout)
        documents = join([pack.children[0] for pack in (self, *others)])
        if documents is None or documents.extents(self.options.field) is None:
            return None
        joined = copy.copy(self)
        extents = JoinedLayout.of(documents, self.options).extents
        joined.layout = AdjacentLayouts(layouts, extents, self.options)
        return joined.with_children([documents])

    def _describe(self, documents: Node) -> None:
        """Notes the type of each field's entries, if the columns state them all."""
        spec, options = documents.spec, self.options
        made = spec.tokenizer.get("fields", ["tokens"]) if spec.tokenizer else []
        self._token_fields = {options.field, *made} & options.widths.keys()
        self._types = None if spec.columns is None else options.entry_types(spec.columns)
        self._empty: Batch = {}
        for name, kind in (self._types or {}).items():
            self._empty[name] = np.empty((0, *(size or 0 for size in kind.shape)), kind.dtype)

    def make_spec(self) -> Spec:
        documents, options = self.child, self.options
        self._describe(documents)
        stored, columns = documents.spec.columns, None
        if self._types is not None and stored is not None:
            types = dict(self._types)
            for name, empty in self._empty.items():
                if self._are_tokens(name, empty):
                    types[name] = fields.Array(np.int32, names=types[name].names)
            columns = options.packed_columns(types, stored)
        # Each document goes through its maps once, for all its fields.
        self._reads_whole = columns is None or documents.spec.changes_values
        self._readers = [documents]
        if not self._reads_whole and (len(options.widths) > 1 or options.carry):
            groups = [*map(options.fields_along, options.widths), options.carry]
            self._readers = [keep(documents, names) for names in groups if names]
        self._nesting: field_paths.Tree | None = stored
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.identity().items())
        self.summary = f"pack({arguments}) of {documents.spec.rows} documents"
        documents_per_row = documents.spec.rows // max(1, self.layout.rows) + 1
        other_bytes = documents_per_row * documents.spec.row_bytes if options.budgets else 0
        return spec_over([documents.spec], self.layout.rows).replace(
            columns=columns,
            row_bytes=16 * options.length + other_bytes,
            is_packed=True,
            has_excluded_rows=False,
            regroups_rows=self.layout.regroups_rows,
        )

    def _are_tokens(self, name: str, values: Any) -> bool:
        """Whether they become int32. Other fields keep their dtype."""
        return name in self._token_fields and values.ndim == 1 and values.dtype.kind in "iu"

    def _check_first_documents_stack(self) -> None:
        """Stored shapes differ, so this most likely fails, and had better do so before a run."""
        documents = tracing.without_exclusions(self.child)
        for name in self.options.stored_fields:
            lengths = self._lengths_of(name)
            every = np.arange(documents.spec.rows) if lengths is None else np.flatnonzero(lengths)
            if len(some := every[:_DOCUMENTS_COMPARED]):
                own = None if lengths is None else lengths[some]
                read_entries(keep(documents, (name,)), name, some, own)

    def _lengths_of(self, name: str) -> Ints | None:
        if name in self.options.carry:
            return None
        along = name if name in self.options.widths else self.options.field
        return planned_lengths(self.child, along)

    def identity(self) -> Sequence[Any]:
        unlearnt = self.layout.unlearnt if isinstance(self.layout, FittedLayout) else None
        parts: list[Any] = ["pack", self.child.fingerprint, self.options.identity()]
        parts += self.declared_lengths(self.child.spec.rows)
        return parts if unlearnt is None else [*parts, unlearnt]

    def declared_lengths(self, documents: int) -> list[Ints]:
        """Those of the first documents, if a map declares any. No fingerprint below has them."""
        if not nodes_in(self.child, DeclaredLengths):
            return []
        return [planned_lengths(self.child, name)[:documents] for name in self.options.widths]

    def keys_at(self, positions: Ints, passes: Ints, order: Order, slots: Slots | None) -> Ints:
        if isinstance(self.layout, JoinedLayout):
            return self.layout.keys_at(positions, passes, order, slots)
        return super().keys_at(positions, passes, order, slots)

    def resolve(self, request: Request) -> Sequence[Read]:
        return self._plan(request).reads

    def _plan(self, request: Request) -> _RowPlan:
        request.stopwatch.enter("pack")
        pieces = self.layout.pieces(request)
        if not self.options.budgets and not pieces.size.all():  # an empty document
            pieces = Pieces(*(part[pieces.size > 0] for part in pieces))
        fillings = self._fillings(pieces)
        drawing = self._with_draws_by_document(request)
        read = self.read_of(0, drawing, pieces.document, pieces.row, used_before=False)
        is_excluded = tracing.excluded_rows(read.child, read.request)
        reads: list[Read] = []
        for node, filling in zip(self._readers, fillings, strict=False):
            wanted, rows, is_left_out = read.request, pieces.row, is_excluded
            if not self._reads_whole and filling.names != self.options.carry:
                if filling.piece is not None:
                    wanted = wanted.take(filling.piece)
                    rows = np.append(rows, np.full(len(filling.piece) - len(rows), NO_ROW))
                    is_left_out = None if is_excluded is None else is_excluded[filling.piece]
                wanted = wanted._replace(spans=Spans(filling.names, filling.start, filling.size))
            rows = np.full_like(rows, NO_ROW) if reads else rows
            if is_left_out is not None:
                wanted, rows = wanted.take(np.flatnonzero(~is_left_out)), rows[~is_left_out]
            reads.append(Read(node, wanted, rows))
        return _RowPlan(fillings, reads, is_excluded)

    def _with_draws_by_document(self, request: Request) -> Request:
        """All pieces of a document share its random draws, so what tells rows apart is left out."""
        cuts = self.options.mode == "concat" or self.options.overlong == "split"
        if not cuts or not self.child.spec.random_maps:
            return request
        salts = None if request.draw_salts is None else np.zeros_like(request.draw_salts)
        return request._replace(passes=request.passes % PASSES_PER_CHANGE, draw_salts=salts)

    def _fillings(self, pieces: Pieces) -> list[_Filling]:
        options, piece, starts, sizes, has_bos = self.options, None, pieces.start, pieces.size, None
        if options.targets:  # the last token of a cut piece predicts the one after it
            cut = np.flatnonzero(starts + sizes < pieces.length)
            piece = np.append(np.arange(len(sizes)), cut)
            starts = np.append(starts, (starts + sizes)[cut])
            sizes = np.append(sizes, np.ones_like(cut))
        if options.bos_id is not None:
            has_bos = starts == 0
            starts, sizes = np.maximum(starts - 1, 0), sizes - has_bos
        names = options.fields_along(options.first)
        fillings = [_Filling(names, pieces, piece, starts, sizes, has_bos)]
        others: dict[tuple[str, ...], Ints] = {
            (n,): each[pieces.document] for n, each in self.layout.other_lengths.items()
        }
        if options.carry:
            others[options.carry] = np.ones_like(pieces.size)
        for names, sizes in others.items():
            whole = pieces._replace(start=np.zeros_like(sizes), size=sizes, length=sizes)
            fillings.append(_Filling(names, whole, None, whole.start, sizes))
        return fillings

    def own_reads(self, request: Request) -> Sequence[Read]:
        if self.options.mode != "single":
            return ()
        return [self.read_of(0, request, self.layout.pieces(request).document)]

    def assemble(self, request: Request) -> Batch:
        options, plan = self.options, self._plan(request)
        if self._reads_whole:
            found = [self._from_documents(plan)] * len(plan.fillings)
        else:
            found = list(map(_read_entries, plan.reads, plan.fillings))
        request.stopwatch.enter("pack")
        batch: Batch = {}
        widths = [*options.widths.values(), options.max_segments or 0]
        for filling, width, values in zip(plan.fillings, widths, found, strict=False):
            values = {name: self._checked(name, values.get(name)) for name in filling.names}
            is_excluded = None if plan.is_excluded is None else filling.per_span(plan.is_excluded)
            batch |= self._rows(request, filling, width, values, is_excluded)
        if options.targets and request.filler is not None:  # here, because a map may rename it
            batch["loss_mask"][request.filler] = False
        if not any("/" in name for name in batch):
            return batch
        if self._nesting is None:
            request = scanning.request_for(self.child, np.zeros(1, np.int64))
            self._nesting = next(read_rows(self.child, request))
        return options.nested(batch, self._nesting)

    def _from_documents(self, plan: _RowPlan) -> Batch:
        (read,), is_read = plan.reads, np.ones(len(plan.fillings[0].pieces.row), bool)
        is_read = is_read if plan.is_excluded is None else ~plan.is_excluded
        place, cuts = is_read.cumsum() - 1, {}
        for filling in plan.fillings:
            own = filling.per_span(is_read)
            lengths = filling.pieces.length[is_read] - (filling.has_bos is not None)
            spans = filling.per_span(place)[own], filling.start[own], filling.size[own]
            for name in filling.names:
                cuts[name] = Cuts(*spans, None if name in self.options.carry else lengths)
        rows = read_rows(read.child, read.request) if is_read.any() else ()
        return cut_documents(read.child, read.request, rows, cuts)

    def _checked(self, name: str, values: Any) -> Any:
        """A field's entries. Where none were read, an empty array of their form."""
        if values is None:
            if name not in self._empty:
                self._empty[name] = empty_field(self.child, name, self._lengths_of(name))
            values = self._empty[name]
        is_tokens = self._are_tokens(name, values)
        if name == self.options.field and self.options.needs_tokens and not is_tokens:
            raise InputError(f"Field {name!r} must be int32 tokens with one axis to be packed.")
        if is_tokens and len(values) and not np.can_cast(values.dtype, np.int32):
            if values.min() < INT32.min or values.max() > INT32.max:
                raise InputError(f"Field {name!r} holds values that are not int32 tokens.")
        return values

    def _rows(
        self,
        request: Request,
        filling: _Filling,
        width: int,
        values: Batch,
        is_excluded: Flags | None,
    ) -> Batch:
        """The fields of the rows that lie along one budget."""
        options, name, pieces = self.options, filling.names[0], filling.pieces
        dtype = np.int32 if self._are_tokens(name, values[name]) else None
        if filling.has_bos is not None or is_excluded is not None:
            values = _with_unread_entries(values, filling, is_excluded, options.bos_id)
        (separator,) = self.spec.document_separators
        if separator is not None:
            is_end = ends_documents(values[name], separator, pieces)
            pieces, values = split_after(is_end, pieces, values)
        rows, entries = PackedRows(pieces, len(request.keys), width), values[name]
        pads = {options.field: options.pad_id}
        if name in options.carry:
            batch = {each: rows.spread(values[each]) for each in options.carry}
        else:
            batch = {name: rows.spread(entries, pads.get(name, 0), dtype)}
            ids, positions = options.id_names(name)
            batch[ids], batch[positions] = rows.segment_ids, rows.positions()
        if name == options.field and name in options.widths:
            if options.targets:
                mask, pads["targets"] = options.mask, options.pad_id
                is_predicted = np.ones(len(entries), bool) if mask is None else values[mask] != 0
                batch["targets"] = rows.shifted(batch[name], entries, options.pad_id)
                batch["loss_mask"] = rows.shifted(rows.spread(is_predicted), is_predicted, False)
            batch |= {each: rows.spread(values[each]) for each in options.extra}
        if is_excluded is not None:
            is_padding = rows.spread(is_excluded.repeat(filling.entries))
            for each, array in batch.items():
                array[is_padding] = pads.get(each, 0)
        return batch


def _read_entries(read: Read, filling: _Filling) -> Batch:
    """The entries of a filling's fields end to end, or nothing if it has none."""
    if read.request.spans is not None:
        return read_spans(read.child, read.request) if read.request.spans.size.any() else {}
    if not len(read.request.keys):
        return {}
    batch = read_batch(read.child, read.request)
    return {n: batches.field_at(batch, field_paths.path_of(n, batch)) for n in filling.names}


def _with_unread_entries(
    values: Batch, filling: _Filling, is_excluded: Flags | None, bos_id: int | None
) -> Batch:
    """The values with each BOS in its place, and with zeros for excluded records."""
    is_read = np.ones(filling.entries.sum(), bool)
    if filling.has_bos is not None:
        is_read[starts_of(filling.entries)[filling.has_bos]] = False
    is_bos = ~is_read
    if is_excluded is not None:
        is_read[is_excluded.repeat(filling.entries)] = False
    filled = {}
    for name, array in values.items():
        takes_bos = filling.has_bos is not None and name == filling.names[0]
        dtype = np.int32 if takes_bos else array.dtype
        filled[name] = np.zeros((len(is_read), *array.shape[1:]), dtype)
        filled[name][is_read] = array
        if takes_bos:
            filled[name][is_bos] = bos_id
    return filled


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


def _check_documents(spec: Spec, options: PackOptions) -> None:
    spec.check_has_no_buckets()
    if spec.is_endless:
        raise InputError(
            "A mix cannot be packed. Pack each source, then mix: weights count tokens."
        )
    if spec.is_packed:
        raise InputError("These rows are packed already. Pack the documents, once.")
    if spec.regroups_rows:
        raise InputError("sample draws other documents in each pass, so it cannot be packed.")
    if spec.document_separators != {None} and (options.budgets or options.max_segments):
        raise InputError(
            "Budgets and max_segments count records, but with eos_id or bos_id one record holds "
            "many documents. jaxfeed.convert of these token files stores each document apart."
        )
    if len(spec.document_separators) > 1:
        raise InputError(
            "These sources end their documents in different ways, as token files with and "
            "without eos_id do. Pack each of them, and then combine them."
        )
