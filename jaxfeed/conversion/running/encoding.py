"""From a chunk of input to records: parse, transform, tokenize, infer and encode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.formats import segments
from jaxfeed.conversion.reading.base import BadRow, Table, parsed
from jaxfeed.conversion.text.tokenizing import Tokenizer
from jaxfeed.conversion.typing.inference import observe_table, to_table
from jaxfeed.datasets.core.batches import each
from jaxfeed.datasets.core.functions import user_lock
from jaxfeed.errors import InputError, is_accident
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Column
from jaxfeed.schema.snapshots import TOO_LARGE, snapshot_and_size
from jaxfeed.schema.widening import (
    DECLARED,
    EMPTY,
    NULL,
    OTHER_TOKENS,
    SHAPELESS,
    STORED,
    Misfit,
    Unworkable,
    widen,
)
from jaxfeed.storage.format.codec import Codec, pick
from jaxfeed.storage.format.encoded import Encoded, decompress
from jaxfeed.support.hashing import digest

_Records = tuple[Encoded, Column]  # with the schema that they are encoded under


class Chunk(NamedTuple):
    items: list[Any] | Table
    parse: Callable[[Any], Any] | None
    folder: str


class Problem(NamedTuple):
    item: int
    text: str
    error: Exception | None = None  # what the user's transform raised
    skippable: bool = True


class Outcome(NamedTuple):
    encoded: Encoded | None
    column: Column | None
    problems: list[Problem]
    shape: str = ""  # a hash of which items a transform has made its rows of


@dataclass(frozen=True)
class Encoder:
    """Pure, so that chunks can be encoded in any process."""

    transform: Callable[[Any], Any] | None = None
    tokenizer: Tokenizer | None = None
    zstd: bool = False
    skip: bool = False
    refuses_uncut: bool = False  # rows that name a segment, and hold its whole recording
    token_fields: tuple[str, ...] = ()  # of the input, which a transform may or may not keep

    def __call__(self, chunk: Chunk, hint: Column | None) -> Outcome:
        items = chunk.items
        if isinstance(items, Table):
            if not self.transform and items.columns:
                with contextlib.suppress(Misfit):  # found again below, with its row
                    return Outcome(*self._encode_table(items, hint, chunk.folder), [])
            items = list(each(items.columns, items.rows))
        # Copies, since the transform may change them in place.
        tokens = {name: [np.array(item[name]) for item in items] for name in self.token_fields}
        rows, origins, problems = self._rows(items, chunk.parse)
        try:
            outcome = self._encode_made_rows(rows, origins, hint, chunk.folder)
        except Unworkable as misfit:
            return Outcome(None, hint, [Problem(origins[-1], str(misfit), skippable=False)])
        problems = sorted(problems + outcome.problems, key=lambda problem: problem.item)
        outcome = outcome._replace(problems=problems)
        if not self.transform:
            return outcome
        if tokens and outcome.column and not _keeps_tokens(tokens, rows, origins):
            notes = outcome.column.notes | {OTHER_TOKENS}
            outcome = outcome._replace(column=replace(outcome.column, notes=notes))
        return outcome._replace(shape=digest(list(origins), [each.item for each in problems]))

    def _encode_made_rows(
        self, rows: list[Any], origins: Sequence[int], hint: Column | None, folder: str
    ) -> Outcome:
        """Rows that do not fit become problems of the items that they came from."""
        if not rows:
            return Outcome(None, hint, [])
        if self.tokenizer:
            with contextlib.suppress(Misfit):  # found again below, with its row
                table = Table(to_table(rows, hint), len(rows))
                return Outcome(*self._encode_table(table, hint, folder), [])
            rows = self.tokenizer.apply(rows)
        try:
            return Outcome(*self._encode_rows(rows, hint, folder), [])
        except Unworkable:
            raise
        except Misfit:
            misfits, hint = self._sift(rows, hint, folder)
        good = [row for at, row in enumerate(rows) if at not in misfits]
        problems = [Problem(origins[at], text) for at, text in misfits.items()]
        if not good or not self.skip:
            return Outcome(None, hint, problems)
        return Outcome(*self._encode_rows(good, hint, folder), problems)

    def _rows(self, items: list[Any], parse: Any) -> tuple[list[Any], Sequence[int], list[Problem]]:
        """The rows, with the item that each came from."""
        if not self.transform and BadRow not in map(type, items):
            with contextlib.suppress(BadRow):  # found again below, with its item
                rows = parse.many(items) if hasattr(parse, "many") else None
                rows = rows or (list(map(parse, items)) if parse else items)
                if set(map(type, rows)) == {dict}:
                    return rows, range(len(rows)), []
        rows, origins, problems = [], [], []
        for at, item in enumerate(items):
            made = self._convert(at, item, parse)
            if isinstance(made, Problem):
                problems.append(made)
                if not self.skip:
                    break
            else:
                rows += made
                origins += [at] * len(made)
        return rows, origins, problems

    def _convert(self, at: int, item: Any, parse: Any) -> list[Any] | Problem:
        item = parsed(parse, item)
        if isinstance(item, BadRow):
            return Problem(at, str(item))
        if not self.transform:
            if not isinstance(item, Mapping):
                return Problem(
                    at,
                    f"the row is a {type(item).__name__}, but a record must be a dict of fields. "
                    'To make it one, pass transform=lambda value: {"value": value}',
                )
            return [item]
        try:
            with user_lock():
                made, size = snapshot_and_size(self.transform(item))
        except Exception as error:
            return Problem(at, f"the transform raised {type(error).__name__}: {error}", error)
        rows = [] if made is None else made if isinstance(made, list) else [made]
        if size > MAX_RECORD_BYTES * len(rows) > 0:
            return Problem(at, TOO_LARGE)
        if not all(isinstance(row, Mapping) for row in rows):
            kind = type(made).__name__
            return Problem(
                at, f"the transform returned {kind}, not a dict, a list of dicts or None"
            )
        return [dict(row) for row in rows]

    def _sift(
        self, rows: list[Any], hint: Column | None, folder: str
    ) -> tuple[dict[int, str], Column | None]:
        """Finds why which rows do not fit, by halving, so that few bad rows cost little."""
        misfits, waiting = dict[int, str](), [range(len(rows))]
        while waiting and (self.skip or not misfits):
            some = waiting.pop()
            try:
                _, hint = self._encode_rows(rows[some.start : some.stop], hint, folder)
            except Misfit as misfit:
                if len(some) == 1:
                    misfits[some.start] = str(misfit)
                else:
                    waiting += [some[len(some) // 2 :], some[: len(some) // 2]]
        return misfits, hint

    def _encode_rows(self, rows: list[Any], hint: Column | None, folder: str) -> _Records:
        """For rows that are tokenized already."""
        for row in rows if self.tokenizer else ():
            if isinstance(row, Misfit):
                raise row
        return self._encode(to_table(rows, hint), len(rows), hint, folder)

    def _encode_table(self, table: Table, hint: Column | None, folder: str) -> _Records:
        columns = self.tokenizer.apply_to_table(table.columns) if self.tokenizer else table.columns
        return self._encode(columns, table.rows, hint, folder)

    def _encode(
        self, table: dict[str, Any], count: int, hint: Column | None, folder: str
    ) -> _Records:
        column, ready = observe_table(table, count, hint, folder)
        assert isinstance(column.type, dict)
        if self.refuses_uncut:
            segments.refuse_uncut(column.type, ready)
        codec = Codec(column.type)
        values = {path: pick(ready, path) for path in codec.slots}
        try:
            return Encoded.of(codec, values, count, self.zstd), column
        except InputError as error:
            raise Misfit(f"is too large: {str(error).rstrip('.')}") from None

    def again(self, records: list[Any], compressed: bool, old: Column, new: Column) -> Encoded:
        """Records that were encoded under `old`, under the wider `new`."""
        assert isinstance(old.type, dict)
        records = decompress(records) if compressed else records
        data = np.frombuffer(bytearray().join(records), np.uint8)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        table = _with_bare_lists(Codec(old.type).decode(data, sizes, old.type), old)
        encoded, column = self._encode(table, len(records), settled(new), "")
        if codec_of(column).layout != codec_of(new).layout:
            raise Misfit("the records do not fit the widened schema")
        return encoded

    def refit(self, chunk: Chunk, outcome: Outcome, hint: Column | None) -> Outcome:
        """A chunk's outcome under a schema that has grown since, if possible with no transform."""
        if outcome.column is None:
            return outcome
        with contextlib.suppress(Misfit):
            column = widen(hint, outcome.column)
            if not outcome.problems and column == outcome.column:
                return outcome._replace(column=column)
            if not outcome.problems and outcome.encoded:
                encoded = self.again(outcome.encoded.records, self.zstd, outcome.column, column)
                return outcome._replace(encoded=encoded, column=column)
        return self(chunk, hint)

    def stops_at(self, problem: Problem) -> bool:
        is_accidental = problem.error is not None and is_accident(problem.error)
        return not self.skip or not problem.skippable or is_accidental


def codec_of(row: Column) -> Codec:
    assert isinstance(row.type, dict)
    return Codec(row.type)


def _keeps_tokens(given: dict[str, list[Any]], rows: list[Any], origins: Sequence[int]) -> bool:
    """Whether each row has tokens of its item, in their order: all of them, or a stretch."""
    for row, origin in zip(rows, origins, strict=True):
        kept = [_is_stretch_of(row[name], given[name][origin]) for name in given if name in row]
        if not kept or not all(kept):
            return False
    return True


def _is_stretch_of(new: Any, old: Any) -> bool:
    new = np.asarray(new)
    if new.dtype.kind not in "iu":
        return not new.size
    return new.astype(np.int64).tobytes() in old.astype(np.int64).tobytes()


def _with_bare_lists(value: Any, column: Column) -> Any:
    """Gives back each [] that was read as an empty array, with axes that only other rows had."""
    kind = column.type
    has_bare_lists = isinstance(kind, fields.Array) and SHAPELESS in column.notes
    if isinstance(value, list) and (has_bare_lists or isinstance(kind, dict)):
        return [_with_bare_lists(item, column) for item in value]
    if isinstance(value, dict) and isinstance(kind, dict):
        return {name: _with_bare_lists(item, kind[name]) for name, item in value.items()}
    return [] if has_bare_lists and value is not None and not len(value) else value


def settled(column: Column) -> Column:
    """A stored column as a hint. Types that values alone do not show stay as they are."""
    if isinstance(column.type, dict):
        return replace(column, type={name: settled(child) for name, child in column.type.items()})
    kind = column.type
    is_media = isinstance(kind, fields.MediaField)
    opaque = is_media or isinstance(kind, fields.Label | fields.Json)
    fills = isinstance(kind, fields.Array) and kind.fill is not None
    if fills or (opaque and not column.notes & {NULL, EMPTY}):
        return replace(column, notes=column.notes | {DECLARED})
    return replace(column, notes=column.notes | {STORED})
