"""The options of `pack`, their checks, and the fields that they give a row."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.errors import InputError
from jaxfeed.order.budgets import MOST_BUDGETS
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.support import checks

INT32 = np.iinfo(np.int32)
LONGEST_ROW = 2**28


@dataclass(frozen=True)
class PackOptions:
    """`Dataset.pack` describes them.

    Attributes:
        length: The budget of the first field.
        budgets: All budgets, if they were given as a dict: that of `field`, then by name.
    """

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
    budgets: dict[str, int] | None = None
    max_segments: int | None = None
    carry: tuple[str, ...] = ()

    def check(self) -> None:
        """Raises for options that do not go together, or that give two fields one name."""
        if self.mask is not None and not self.targets:
            raise InputError("mask says which tokens are predicted, so it needs targets=True.")
        if self.mode == "concat" and (self.budgets or self.max_segments or self.carry):
            raise InputError('A dict of budgets, max_segments and carry need mode="whole".')
        if self.mode == "concat" and self.overlong not in ("raise", "split"):
            raise InputError(
                f'overlong={self.overlong!r} needs mode="whole" or "single". '
                '"concat" keeps every token of every document.'
            )
        if len(self.widths) > 1 and self.overlong not in ("raise", "drop"):
            raise InputError(
                'With several budgets a document stays whole, so overlong is "raise" or "drop". '
                "To shorten documents, cut them in a map before pack, and declare their lengths."
            )
        if self.carry and not self.max_segments:
            raise InputError("carry gives an entry for each segment, so it needs max_segments.")
        if self.field not in self.widths and (
            self.targets or self.extra or self.pad_id or self.bos_id is not None
        ):
            raise InputError(
                f"targets, mask, extra, pad_id and bos_id are for the field {self.field!r}, which "
                f"has no budget. Name one of {checks.listing(self.widths)} as field."
            )
        names = [*self.extra, *self.carry, *(("targets", "loss_mask") if self.targets else ())]
        for name in self.widths:
            names += [name, *self.id_names(name)]
        if clashes := sorted({name for name in names if names.count(name) > 1}):
            raise InputError(
                f"A packed row would have two fields named {checks.listing(clashes)}. "
                "Name it only once, or give it another name in a map."
            )

    @functools.cached_property
    def widths(self) -> dict[str, int]:
        """Each budget. The first field's documents are those that `overlong` may cut."""
        return self.budgets or {self.field: self.length}

    @functools.cached_property
    def first(self) -> str:
        return next(iter(self.widths))

    def id_names(self, name: str) -> tuple[str, str]:
        prefix = "" if name == self.field else f"{name}_"
        return f"{prefix}segment_ids", f"{prefix}positions"

    def fields_along(self, name: str) -> tuple[str, ...]:
        """A field with a budget, and those that have an entry for each of its own."""
        if name != self.field:
            return (name,)
        names = (name, *self.extra)
        return names if self.mask is None or self.mask in names else (*names, self.mask)

    @property
    def stored_fields(self) -> tuple[str, ...]:
        """The fields that are read from the documents."""
        along = (each for name in self.widths for each in self.fields_along(name))
        return tuple(dict.fromkeys([*along, *self.carry]))

    @property
    def needs_tokens(self) -> bool:
        """Whether `field` must be integers with one axis. A budget in a dict takes any array."""
        return not self.budgets or self.targets or self.bos_id is not None

    def identity(self) -> dict[str, Any]:
        """What the fingerprint hashes. Options that give the same rows are made the same."""
        identity = {
            "length": self.length if list(self.widths) == [self.field] else self.widths,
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
        if self.max_segments is not None:
            identity["max_segments"] = self.max_segments
        return identity

    def to_json(self) -> dict[str, Any]:
        """The options that format 2 lacks are left out at their defaults."""
        return {
            each.name: getattr(self, each.name)
            for each in dataclasses.fields(self)
            if getattr(self, each.name) != each.default
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> PackOptions:
        names: dict[str, Any] = {name: tuple(saved.get(name, ())) for name in ("extra", "carry")}
        return cls(**saved | names)

    def entry_types(self, stored: Columns) -> dict[str, fields.Array] | None:
        """The type of one entry of each stored field. None if only values can show one of them."""
        types = {}
        for name in self.stored_fields:
            column = field_paths.column_at(stored, field_paths.path_of(name, stored))
            if name == self.mask or (name == self.field and self.needs_tokens):
                _check_one_number_per_token(name, column, "biuf" if name == self.mask else "iu")
            types[name] = _entry_type(name, column, name in self.carry)
        known = {name: kind for name, kind in types.items() if kind is not None}
        return known if len(known) == len(types) else None

    def packed_columns(self, types: Mapping[str, fields.Array], stored: Columns) -> Columns:
        """The columns of rows that are packed from entries of these types."""

        def column(name: str, width: int) -> Column:
            kind = types[name]
            return Column(fields.Array(kind.dtype, (width, *kind.shape), names=kind.names))

        columns = {}
        for name, width in self.widths.items():
            columns[name] = column(name, width)
            columns |= dict.fromkeys(self.id_names(name), Column(fields.Array(np.int32, (width,))))
        if self.targets:
            columns["targets"] = columns[self.field]
            columns["loss_mask"] = Column(fields.Array(bool, (self.length,)))
        columns |= {name: column(name, self.length) for name in self.extra}
        columns |= {name: column(name, self.max_segments or 0) for name in self.carry}
        return self.nested(columns, stored)

    def nested(self, flat: dict[str, Any], document: field_paths.Tree) -> dict[str, Any]:
        """Packed fields by their whole names, each put where the documents have it."""
        paths = {name: field_paths.path_of(name, document) for name in self.stored_fields}
        for name in self.widths.keys() - {self.field}:
            for each in self.id_names(name):
                paths[each] = field_paths.suffixed(paths[name], each.removeprefix(name))
        nested: dict[str, Any] = {}
        for name, value in flat.items():
            path = paths.get(name, (name,))
            if len(path) > 1 and path[0] in flat:
                raise InputError(
                    f"A packed row would have two fields named {path[0]!r}. Give the dict that "
                    f"holds {name!r} another name when converting."
                )
            nested = field_paths.with_value(nested, path, value)
        return nested


def checked_budgets(given: Mapping[str, int], field: str) -> dict[str, int]:
    if not 0 < len(given) < MOST_BUDGETS or not all(isinstance(name, str) for name in given):
        raise InputError(
            f"length takes 1 to {MOST_BUDGETS - 1} budgets by field name, as in "
            f'{{"inputs": 512, "targets": 128}}, not {given!r:.60}.'
        )
    names = sorted(given, key=lambda name: (name != field, name))
    return {n: checks.integer(f"The budget of {n!r}", given[n], 1, LONGEST_ROW) for n in names}


def _check_one_number_per_token(name: str, column: Column, dtype_kinds: str) -> None:
    kind = column.type
    is_array = isinstance(kind, fields.Array) and kind.dtype.kind in dtype_kinds
    if not is_array or column.nullable or len(column.shape or ()) != 1:
        found = f"{kind} or None" if column.nullable else str(kind)
        raise InputError(
            f"pack needs a number per token in field {name!r} (for tokens, an integer), but it is "
            f"{found}. Convert with tokenizer=..., or with a transform that gives every record "
            "such an array."
        )


def _entry_type(name: str, column: Column, is_carried: bool) -> fields.Array | None:
    kind, shape = column.type, column.shape
    if shape == () and not is_carried:
        raise InputError(
            f"Field {name!r} is one value, and has no axis to pack along. To get it for each "
            f'document of a row, pass carry=["{name}"] and max_segments.'
        )
    if shape is None or column.nullable or None in (entry := shape if is_carried else shape[1:]):
        return None
    if isinstance(kind, fields.Array | fields.Label):
        return fields.Array(getattr(kind, "dtype", np.int64), entry, names=kind.names)
    is_audio = isinstance(kind, fields.Audio)
    return fields.Array(np.float32 if is_audio else column.raw_dtype or np.uint8, entry)
