"""What is known of a dataset without reading it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from jaxfeed.errors import InputError, NoLengthError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.joining import common_columns
from jaxfeed.support import padding


class Separator(NamedTuple):
    """A token between the documents of one record."""

    id: int
    starts: bool  # whether it is the first of a document, and not the last


@dataclass(frozen=True, kw_only=True)
class _InheritedFlags:
    """A view has each of these if any of its children has."""

    columns_are_guessed: bool = False  # from a sample, so that a record may not fit them
    changes_values: bool = False  # the stored lengths no longer hold
    runs_user_code: bool = False
    decodes_media: bool = False
    transforms_media: bool = False  # with a transform of jaxfeed's own
    needs_one_thread: bool = False
    is_remote: bool = False
    is_packed: bool = False
    has_excluded_rows: bool = False
    regroups_rows: bool = False  # a row holds other records in each shuffled pass


@dataclass(frozen=True)
class Spec(_InheritedFlags):
    """The facts by which a feed plans, reads and checks a dataset."""

    # The number of keys. For all but an endless dataset, that is its length.
    rows: int
    # The type of each field. None where only reading can tell, as after a map.
    columns: Columns | None
    # The rough size of a row as it is read, to bound memory during a scan.
    row_bytes: int
    # What the manifest says of the tokenizer that made the data.
    tokenizer: dict[str, Any] | None = None
    # The version of the stored split, if the rows come from exactly one.
    version: int | None = None
    # The names by which a feed counts rows. `Node.source_of` says which one a row has.
    source_names: tuple[str, ...] = ("",)
    # The most random maps that any row goes through.
    random_maps: int = 0
    # Pairs of a field and another that `keep` keeps with it, for as long as the rows have both.
    companions: frozenset[tuple[str, str]] = frozenset()
    # Which fields are padded, and on which side.
    paddings: padding.Paddings = dataclasses.field(default_factory=dict)

    # The token at which a packed row starts a new segment, for each kind of record that the
    # rows come from. None where a record is one document.
    document_separators: frozenset[Separator | None] = frozenset({None})

    is_endless: bool = False
    # The number of buckets, if each batch comes from one.
    buckets: int = 0
    # Keys are not indices, so a record key alone does not name a row.
    has_own_order: bool = False

    @property
    def length(self) -> int:
        """The number of rows. It raises for an endless dataset."""
        if self.is_endless:
            raise NoLengthError(
                "A mix is endless, so it has no length, indexing or subsets, and nests only in "
                "another mix. Do that to its sources before mixing, or use interleave, which is "
                "finite."
            )
        return self.rows

    @property
    def has_exact_columns(self) -> bool:
        """Whether the columns alone say which dtypes and shapes a batch has."""
        return self.columns is not None and not self.columns_are_guessed

    @property
    def has_work_for_threads(self) -> bool:
        """Whether jaxfeed's own part of a read is long, and lets other threads run."""
        return self.decodes_media or self.transforms_media or self.is_remote

    def length_of_fixed_rows(self, advice: str) -> int:
        """`length`, for a step that needs each row to hold the same records in every pass."""
        self.check_has_no_buckets()
        if self.regroups_rows and not self.is_endless:
            raise InputError(
                'The rows of a sample, of a "whole" pack, or of one whose unit is no multiple of '
                f"its length, hold other records in every shuffled epoch. {advice}"
            )
        return self.length

    def column(self, name: str) -> Column | None:
        """The column of the field with this name, if the columns state one."""
        path = field_paths.find(name, self.columns or {})
        return None if path is None else field_paths.column_at(self.columns or {}, path)

    def check_has_no_buckets(self) -> None:
        if self.buckets:
            raise InputError(
                "Buckets come last: only maps, keep, pad and exclude can follow them. Select, "
                "repeat or interleave the data first, and then make buckets of it."
            )

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


def spec_over(children: Sequence[Spec], rows: int, names: Sequence[str] = ()) -> Spec:
    """The spec of a view of `rows` rows, which have the fields of the children's rows.

    `names` are those of the children, for the message if their tokenizers differ.
    """
    for child in children:
        child.check_has_no_buckets()
    known = [child.columns for child in children if child.columns is not None]
    every = [flag.name for flag in dataclasses.fields(_InheritedFlags)]
    flags: dict[str, Any] = {flag: any(getattr(each, flag) for each in children) for flag in every}
    return Spec(
        rows=rows,
        columns=common_columns(known) if len(known) == len(children) else None,
        row_bytes=max(child.row_bytes for child in children),
        tokenizer=common_tokenizer([child.tokenizer for child in children], names),
        version=children[0].version if len(children) == 1 else None,
        random_maps=max(child.random_maps for child in children),
        document_separators=frozenset().union(*(child.document_separators for child in children)),
        companions=frozenset().union(*(child.companions for child in children)),
        paddings=padding.common([child.paddings for child in children]),
        **flags,
    )


def common_tokenizer(
    records: Sequence[dict[str, Any] | None], names: Sequence[str] = ()
) -> dict[str, Any] | None:
    """That of datasets which are joined. It raises if their ids mean different things."""
    tokenizers = {names[n] if any(names) else n: each for n, each in enumerate(records) if each}
    if not tokenizers:
        return None
    first_name, first = next(iter(tokenizers.items()))
    for name, tokenizer in tokenizers.items():
        if tokenizer["vocabulary"] != first["vocabulary"]:
            raise InputError(
                f"Source {first_name!r} was made with the tokenizer {first['name']} and source "
                f"{name!r} with {tokenizer['name']}, so their ids mean different things. "
                "Convert both with one."
            )
    return first
