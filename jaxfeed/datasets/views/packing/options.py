"""The options of `pack`, their checks, and the fields that they give a row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.support import checks

INT32 = np.iinfo(np.int32)
_LONGEST_ROW = 2**28


@dataclass(frozen=True)
class PackOptions:
    """`Dataset.pack` describes them."""

    length: int
    field: str
    mode: str
    targets: bool
    mask: str | None
    extra: tuple[str, ...]
    overlong: str
    pad_id: int
    unit: int
    bos_id: int | None

    @classmethod
    def checked(
        cls,
        length: int,
        field: str,
        mode: str,
        targets: bool,
        mask: str | None,
        extra: Sequence[str],
        overlong: str,
        pad_id: int,
        unit: int | None,
        bos_id: int | None,
    ) -> PackOptions:
        length = checks.integer("length", length, 1, _LONGEST_ROW)
        if unit is not None and mode != "concat":
            raise InputError('unit is for mode="concat". The other modes shuffle documents.')
        options = cls(
            length,
            field,
            checks.choice("mode", mode, ("concat", "whole", "single")),
            checks.flag("targets", targets),
            mask,
            (extra,) if isinstance(extra, str) else tuple(extra),
            checks.choice("overlong", overlong, ("raise", "split", "truncate", "drop")),
            checks.integer("pad_id", pad_id, INT32.min, INT32.max),
            length if unit is None else checks.integer("unit", unit, 1, 2**40),
            None if bos_id is None else checks.integer("bos_id", bos_id, 0, INT32.max),
        )
        options._check_together()
        return options

    def _check_together(self) -> None:
        if self.mask is not None and not self.targets:
            raise InputError("mask says which tokens are predicted, so it needs targets=True.")
        if self.mode == "concat" and self.overlong not in ("raise", "split"):
            raise InputError(
                f'overlong={self.overlong!r} needs mode="whole" or "single". '
                '"concat" keeps every token of every document.'
            )
        names = [self.field, *self.extra, "segment_ids", "positions"]
        if self.targets:
            names += ["targets", "loss_mask"]
        if clashes := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(
                f"A packed row would have two fields named {checks.listing(clashes)}. "
                "Leave it out of extra, or give it another name when converting."
            )

    @property
    def stored_fields(self) -> tuple[str, ...]:
        """The fields that are read from the documents."""
        names = (self.field, *self.extra)
        return names if self.mask is None or self.mask in names else (*names, self.mask)

    def identity(self) -> dict[str, Any]:
        """What the fingerprint hashes. Options that give the same rows are made the same."""
        identity = {
            "length": self.length,
            "field": self.field,
            "mode": self.mode,
            "targets": self.targets,
            "mask": self.mask,
            "extra": sorted(self.extra),
            "overlong": "split" if self.mode == "concat" else self.overlong,
            "pad_id": self.pad_id,
        }
        if self.unit != self.length:
            identity["unit"] = self.unit
        if self.bos_id is not None:
            identity["bos_id"] = self.bos_id
        return identity

    def packed_columns(self, stored: Columns) -> Columns:
        """The columns of rows that are packed from documents with these columns."""
        per_token = self.per_token_types(stored)
        integers = fields.Array(np.int32, (self.length,))
        tokens = fields.Array(np.int32, (self.length,), names=per_token[self.field].names)
        types = {self.field: tokens, "segment_ids": integers, "positions": integers}
        if self.targets:
            types |= {"targets": tokens, "loss_mask": fields.Array(bool, (self.length,))}
        for name in self.extra:
            kind = per_token[name]
            types[name] = fields.Array(kind.dtype, (self.length, *kind.shape[1:]), names=kind.names)
        return self.nested({name: Column(kind) for name, kind in types.items()}, stored)

    def per_token_types(self, stored: Columns) -> dict[str, fields.Array]:
        paths = {name: field_paths.path_of(name, stored) for name in self.stored_fields}
        return {n: self._per_token(n, field_paths.column_at(stored, p)) for n, p in paths.items()}

    def nested(self, flat: dict[str, Any], document: field_paths.Tree) -> dict[str, Any]:
        """Packed fields by their whole names, each put where the documents have it."""
        nested: dict[str, Any] = {}
        for name, value in flat.items():
            path = field_paths.path_of(name, document) if "/" in name else (name,)
            if len(path) > 1 and path[0] in flat:
                raise InputError(
                    f"A packed row would have two fields named {path[0]!r}. Give the dict that "
                    f"holds {name!r} another name when converting."
                )
            nested = field_paths.with_value(nested, path, value)
        return nested

    def _per_token(self, name: str, column: Column) -> fields.Array:
        """The type of a field, which must have a value of one shape for each token."""
        kind = column.type
        if isinstance(kind, fields.Array) and not column.nullable:
            if name in (self.field, self.mask):
                dtype_kinds = "iu" if name == self.field else "biuf"
                fits = kind.dtype.kind in dtype_kinds and len(kind.shape) == 1
            else:
                fits = len(kind.shape) >= 1 and None not in kind.shape[1:]
            if fits:
                return kind
        found = f"{kind} or None" if column.nullable else str(kind)
        raise InputError(
            f"pack needs a number per token in field {name!r} (for tokens, an integer), but it is "
            f"{found}. Convert with tokenizer=..., or with a transform that gives every record "
            "such an array."
        )
