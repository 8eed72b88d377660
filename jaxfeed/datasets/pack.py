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
from jaxfeed.datasets.request import Place, Request, Spans
from jaxfeed.errors import InputError
from jaxfeed.order.packing import ConcatPlan, Pieces, Plan, SinglePlan, WholePlan
from jaxfeed.storage.columns import Column, Columns
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest

_log = logging.getLogger("jaxfeed")

_INT32 = np.iinfo(np.int32)


@functools.lru_cache(4)
def _ramp(bits: int) -> NDArray[np.int32]:
    return np.arange(1 << bits, dtype=np.int32)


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
        values[self._field] = self._as_tokens(values[self._field])
        ends, count = pieces.size.cumsum(), int(pieces.size.sum())
        number = np.arange(1, len(ends) + 1) - pieces.row.searchsorted(pieces.row)
        positions = (pieces.size - ends).astype(np.int32).repeat(pieces.size)
        positions += _ramp(count.bit_length())[:count]
        flat = {
            self._field: values[self._field][:count],
            "segment_ids": number.astype(np.int32).repeat(pieces.size),
            "positions": positions,
            **(self._predictions(values, pieces, ends) if self._targets else {}),
            **{name: values[name][:count] for name in self._extra},
        }
        shape = len(request.keys), self._width
        if count == shape[0] * shape[1]:
            return {name: array.reshape(*shape, *array.shape[1:]) for name, array in flat.items()}
        filled = np.bincount(pieces.row, pieces.size, shape[0]).astype(np.int32)
        real = _ramp(self._width.bit_length())[: self._width] < filled[:, None]
        batch = {}
        for name, array in flat.items():
            is_token = name == self._field or (self._targets and name == "targets")
            batch[name] = np.full((*shape, *array.shape[1:]), self._pad_id * is_token, array.dtype)
            batch[name][real] = array
        return batch

    def _predictions(self, values: dict[str, Any], pieces: Pieces, ends: Ints) -> dict[str, Any]:
        """After the pieces' own values come those that follow each piece that was cut off."""
        count, cut = int(pieces.size.sum()), pieces.start + pieces.size < pieces.length

        def shifted(array: Any, at_the_end: Any) -> Any:
            following = np.empty(count, array.dtype)
            following[:-1] = array[1:count]
            following[ends - 1] = at_the_end
            following[ends[cut] - 1] = array[count:]
            return following

        tokens = values[self._field]
        predicted = np.ones(len(tokens), bool) if self._mask is None else values[self._mask] != 0
        return {"targets": shifted(tokens, self._pad_id), "loss_mask": shifted(predicted, False)}

    def _nothing(self) -> dict[str, NDArray[Any]]:
        """No tokens, in arrays of the right types."""
        longest = np.array([self._parent.lengths(self._field).argmax()])
        row = next(self._parent._rows(self._parent._request(longest)))
        return {name: np.asarray(row[name])[:0] for name in self._read}

    def _as_tokens(self, tokens: NDArray[Any]) -> NDArray[np.int32]:
        if len(tokens) and not np.can_cast(tokens.dtype, np.int32):
            integers = tokens.dtype.kind in "iu"
            if not integers or tokens.min() < _INT32.min or tokens.max() > _INT32.max:
                raise InputError(f"Field {self._field!r} holds values that are not int32 tokens.")
        if tokens.ndim != 1:
            raise InputError(f"Field {self._field!r} must have one axis to be packed.")
        return tokens.astype(np.int32, copy=False)
