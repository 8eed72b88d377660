"""The view that packs documents of tokens into rows of one length."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.packed_rows import PackedRows
from jaxfeed.datasets.request import Place, Request, Spans
from jaxfeed.errors import InputError
from jaxfeed.order.packing import ConcatPlan, Pieces, Plan, SinglePlan, WholePlan
from jaxfeed.storage.columns import Column, Columns
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

_log = logging.getLogger("jaxfeed")

_INT32 = np.iinfo(np.int32)


class Pack(Dataset):
    """Besides a dataset's methods it has `tokens` (kept), `tokens_lost` and `fill`."""

    def __init__(
        self,
        parent: Dataset,
        length: int,
        field: str,
        mode: str,
        targets: bool,
        mask: str | None,
        extra: Sequence[str],
        overlong: str,
        pad_id: int,
    ) -> None:
        self._width = checks.integer("length", length, 1, 2**28)
        self._mode = checks.choice("mode", mode, ("concat", "whole", "single"))
        self._overlong = checks.choice("overlong", overlong, ("raise", "split", "truncate", "drop"))
        self._pad_id = checks.integer("pad_id", pad_id, _INT32.min, _INT32.max)
        self._field, self._targets, self._mask = field, checks.flag("targets", targets), mask
        self._extra = (extra,) if isinstance(extra, str) else tuple(extra)
        self._check_options(parent)
        self._read = tuple(dict.fromkeys([field, *self._extra, *([mask] if mask else [])]))
        self._parent = parent.keep(*self._read)
        added = ("pack", "regroup") if mode == "whole" else ("pack",)
        traits = self._parent._traits
        self._traits = traits.but(
            has=traits.has.union(added) - {"interleave"}, columns=self._columns()
        )
        self._plan, self.tokens_lost = self._make_plan()
        self.tokens = self._plan.tokens
        self.fill = self.tokens / (len(self) * self._width) if len(self) else 1.0

    def _check_options(self, parent: Dataset) -> None:
        if "map" in parent._traits.has:
            raise InputError(
                "pack cannot follow a map or pad, because rows are planned from the stored "
                "lengths. Transform when converting, or map after pack."
            )
        if "pack" in parent._traits.has:
            raise InputError("These rows are packed already. Pack the documents, once.")
        if self._mask is not None and not self._targets:
            raise InputError("mask says which tokens are predicted, so it needs targets=True.")
        if self._mode == "concat" and self._overlong not in ("raise", "split"):
            raise InputError(
                f'overlong={self._overlong!r} needs mode="whole" or "single". '
                '"concat" keeps every token of every document.'
            )
        names = [self._field, *self._extra, "segment_ids", "positions"]
        names += ["targets", "loss_mask"] * self._targets
        if clashes := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(
                f"A packed row would have two fields named {checks.listing(clashes)}. "
                "Leave it out of extra, or give it another name when converting."
            )

    def _columns(self) -> Columns | None:
        stored = self._parent._traits.columns
        if stored is None:
            return None
        kinds = {}
        for name in self._read:
            kind = stored[name].type
            wanted = "iu" if name == self._field else "biuf" if name == self._mask else ""
            if (
                not isinstance(kind, fields.Array)
                or stored[name].nullable
                or not kind.shape
                or None in kind.shape[1:]
                or (wanted and (kind.dtype.kind not in wanted or len(kind.shape) > 1))
            ):
                raise InputError(
                    f"pack needs a number per token in field {name!r} (for tokens, an integer), "
                    f"but it is {kind}{' or None' * stored[name].nullable}. Convert with "
                    "tokenizer=..., or with a transform that gives every record such an array."
                )
            kinds[name] = fields.Array(kind.dtype, (self._width, *kind.shape[1:]))
        ints = fields.Array(np.int32, (self._width,))
        made = dict.fromkeys([self._field, "segment_ids", "positions"], ints)
        if self._targets:
            made |= {"targets": ints, "loss_mask": fields.Array(bool, (self._width,))}
        made |= {name: kinds[name] for name in self._extra}
        return {name: Column(kind) for name, kind in made.items()}

    def _make_plan(self) -> tuple[Plan, int]:
        if self._mode == "concat":
            return ConcatPlan(self._parent._extents(self._field), self._width), 0
        lengths = self._parent.lengths(self._field)
        long = np.flatnonzero(lengths > self._width)
        if len(long) and self._overlong == "raise":
            raise InputError(
                f"{len(long):,} documents are longer than a row of {self._width}; the first is "
                f"document {long[0]}, with {lengths[long[0]]} tokens. Use longer rows, or pass "
                'overlong="split", "truncate" or "drop".'
            )
        planner = WholePlan if self._mode == "whole" else SinglePlan
        plan = planner(lengths, self._width, self._overlong)
        total = int(lengths.sum())
        if lost := total - plan.tokens:
            _log.warning(
                f"pack with overlong={self._overlong!r} loses {lost} of {total} tokens "
                f"({lost / total:.2%}), from {len(long)} documents longer than {self._width}."
            )
        return plan, lost

    def __len__(self) -> int:
        return self._plan.rows

    def __repr__(self) -> str:
        report = f"{self.fill:.2%} full, {self.tokens_lost} tokens lost"
        return f"{super().__repr__()[:-1]}, {report}>"

    @functools.cached_property
    def _options(self) -> dict[str, Any]:
        return {
            "length": self._width,
            "field": self._field,
            "mode": self._mode,
            "targets": self._targets,
            "mask": self._mask,
            "extra": sorted(self._extra),
            "overlong": "split" if self._mode == "concat" else self._overlong,
            "pad_id": self._pad_id,
        }

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("pack", self._parent.fingerprint, self._options)

    @property
    def version(self) -> int | None:
        return self._parent.version

    def _describe(self) -> dict[str, Any]:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return {**super()._describe(), "made": f"pack({options}) of {len(self._parent)} documents"}

    def _row_bytes(self) -> int:
        return 16 * self._width

    def _pieces(self, request: Request) -> tuple[Pieces, Request, Spans]:
        """The pieces of these rows, and what to ask the parent for."""
        regroups = self._mode == "whole" and request.order.shuffle
        keys = request.order.keys("regroup", request.passes) if regroups else None
        pieces = self._plan.pieces(request.keys, keys)
        if not pieces.size.all():  # an empty document with a row of its own
            pieces = Pieces(*(part[pieces.size > 0] for part in pieces))
        row, document, start, size, length = pieces
        if self._targets:  # the last token of a piece predicts the first of the next
            cut = np.flatnonzero(start + size < length)
            row, document = np.append(row, row[cut]), np.append(document, document[cut])
            start, size = np.append(start, (start + size)[cut]), np.append(size, np.ones_like(cut))
        documents = request.take(row).at(self._parent._keys(document))
        return pieces, documents, Spans(self._read, start, size)

    def _locate(self, request: Request, spans: Spans | None = None) -> Iterator[Place]:
        pieces, documents, spans = self._pieces(request)
        own = slice(len(pieces.row))
        for place in self._parent._locate(documents.take(own), spans.take(own)):
            yield place._replace(rows=pieces.row[place.rows])

    def _batch(self, request: Request) -> Batch:
        request.trace.enter("pack")
        pieces, documents, spans = self._pieces(request)
        values = self._parent._spans(documents, spans) if len(pieces.row) else self._nothing()
        request.trace.enter("pack")
        tokens = values[self._field]
        self._check_tokens(tokens)
        rows = PackedRows(pieces, len(request.keys), self._width)
        batch = {
            self._field: rows.spread(tokens, self._pad_id, np.int32),
            "segment_ids": rows.segment_ids,
            "positions": rows.positions(),
        }
        if self._targets:
            wanted = np.ones(len(tokens), bool) if self._mask is None else values[self._mask] != 0
            batch["targets"] = rows.shifted(batch[self._field], tokens, self._pad_id)
            batch["loss_mask"] = rows.shifted(rows.spread(wanted), wanted, False)
        return batch | {name: rows.spread(values[name]) for name in self._extra}

    def _nothing(self) -> dict[str, NDArray[Any]]:
        """No tokens, in arrays of the right types."""
        longest = np.array([self._parent.lengths(self._field).argmax()])
        row = next(self._parent._rows(self._parent._request(longest)))
        return {name: np.asarray(row[name])[:0] for name in self._read}

    def _check_tokens(self, tokens: NDArray[Any]) -> None:
        if len(tokens) and not np.can_cast(tokens.dtype, np.int32):
            integers = tokens.dtype.kind in "iu"
            if not integers or tokens.min() < _INT32.min or tokens.max() > _INT32.max:
                raise InputError(f"Field {self._field!r} holds values that are not int32 tokens.")
        if tokens.ndim != 1:
            raise InputError(f"Field {self._field!r} must have one axis to be packed.")
