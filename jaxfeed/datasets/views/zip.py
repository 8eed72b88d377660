"""The fields of equally long datasets, side by side."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Read, Values, View
from jaxfeed.datasets.core.reader import read_batch, read_rows, uneven_fields
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths, joining
from jaxfeed.schema.columns import Column, Path
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


class Zip(View):
    """Rows are paired by index, so a shuffle moves the pairs, whatever order a child has."""

    passes_media_on = True

    def __init__(self, sides: Sequence[Node], used: Sequence[int] | None = None) -> None:
        lengths = [side.spec.length_of_fixed_rows("Zip the documents first.") for side in sides]
        if len(set(lengths)) > 1:
            raise InputError(
                f"zip needs equally long datasets, but these have {checks.listing(lengths)} rows. "
                "Zip them before you select or split, or select the same rows of each."
            )
        self.summary = f"a zip of {len(sides)} datasets"
        # The children of which a field is kept. The others stay for exclusions and the fingerprint.
        self.used = list(range(len(sides)) if used is None else used)
        super().__init__(*sides)

    def make_spec(self) -> Spec:
        every = [child.spec for child in self.children]
        used = [every[number] for number in self.used]
        self._fields = {
            number: joining.with_nested_rates(columns)
            for number in self.used
            if (columns := every[number].columns) is not None
        }
        self._known = _side_by_side(list(self._fields.values()))
        tokenizers = [spec.tokenizer for spec in used if spec.tokenizer]
        vocabularies = {tokenizer["vocabulary"] for tokenizer in tokenizers}
        separators = frozenset().union(*(spec.document_separators for spec in used)) - {None}
        bare = [spec.replace(columns=None, tokenizer=None) for spec in every]
        return spec_over(bare, every[0].rows).replace(
            columns=joining.without_rates(self._known) if len(self._fields) == len(used) else None,
            row_bytes=sum(spec.row_bytes for spec in used),
            tokenizer=tokenizers[0] if len(vocabularies) == 1 else None,
            document_separators=separators or frozenset({None}),
            paddings={name: kind for spec in used for name, kind in spec.paddings.items()},
            decodes_media=any(spec.decodes_media for spec in used),
        )

    def identity(self) -> Sequence[Any]:
        return ("zip",)

    def holder_of(self, field: str) -> int | None:
        holders = self._holders(field)
        if len(holders) != 1:
            return None
        column = field_paths.column_at(self._known, field_paths.path_of(field, self._known))
        # A side without columns may add to any dict.
        may_be_shared = self.spec.columns is None and isinstance(column.type, dict)
        return None if may_be_shared else holders[0]

    def _holders(self, field: str) -> list[int]:
        """The sides whose columns have this field. Several may have a part of a dict."""
        path = field_paths.find(field, self._known)
        return [n for n, columns in self._fields.items() if path and field_paths.has(columns, path)]

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        if self.spec.columns is None:  # only reading every side shows whether names clash
            return None
        for name in names:
            field_paths.path_of(name, self._known)  # raises if there is none
        changed, children = copy.copy(self), list(self.children)
        changed.used = [number for number in self.used if self._held_by(number, names)]
        for number in changed.used:
            children[number] = keep(children[number], self._held_by(number, names))
        return changed.with_children(children)

    def _held_by(self, number: int, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in names if number in self._holders(name))

    def resolve(self, request: Request) -> Sequence[Read]:
        reads, has_drawn = [], False
        for number, child in enumerate(self.children):
            own, is_unused = request, number not in self.used
            if request.spans is not None:
                names = self._held_by(number, request.spans.fields)
                spans = request.spans._replace(fields=names) if names else None
                own = request._replace(spans=spans)
                is_unused = not names
            # Two sides with random maps would otherwise draw the same numbers for a row.
            read = self.read_of(number, own, request.keys, used_before=has_drawn)
            reads.append(dataclasses.replace(read, is_unused=is_unused))
            has_drawn = has_drawn or child.spec.random_maps > 0
        return reads

    def assemble(self, request: Request) -> Values:
        used = [read for read in self.resolve(request) if not read.is_unused]
        if self.spec.decodes_media or self.spec.runs_user_code or self.spec.columns is None:
            sides = [read_rows(read.child, read.request) for read in used]
            return map(_side_by_side, zip(*sides, strict=True))
        return _side_by_side([read_batch(read.child, read.request) for read in used])

    def check_spans(self, request: Request, reads: Sequence[Read]) -> None:
        """Each side checks only its own fields against each other."""
        if request.spans is None or len(reads) == 1:
            return
        first, *others = (
            scanning.lengths_of(read.child, read.request.spans.fields[:1], read.request)
            for read in reads
            if read.request.spans is not None
        )
        for lengths in others:
            if (lengths != first).any():
                raise uneven_fields(request.spans.fields, request.keys[lengths != first][0])

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        return indices


def _side_by_side(sides: Sequence[Mapping[str, Any]], outer: Path = ()) -> dict[str, Any]:
    """Rows, batches or columns as one. Dicts of one name are merged."""
    joined: dict[str, Any] = {}
    for side in sides:
        shared = [name for name in side if name in joined]
        if clashes := [n for n in shared if not (_is_dict(joined[n]) and _is_dict(side[n]))]:
            names = [field_paths.name_of((*outer, str(name))) for name in clashes]
            raise InputError(
                f"Several datasets of a zip have the fields {checks.listing(names)}, and only "
                "dicts that are never None are merged. Leave them out of all but one with keep, "
                "or rename them in a map."
            )
        merged = {name: _merged(joined[name], side[name], (*outer, str(name))) for name in shared}
        joined.update(side)
        joined.update(merged)
    return joined


def _is_dict(value: Any) -> bool:
    if isinstance(value, Column):
        return isinstance(value.type, dict) and not value.nullable
    return isinstance(value, Mapping)


def _merged(one: Any, other: Any, path: Path) -> Any:
    if isinstance(one, Column):
        assert isinstance(one.type, dict)
        return Column(_side_by_side([one.type, other.type], path))
    return _side_by_side([one, other], path)
