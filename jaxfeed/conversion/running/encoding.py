"""From a chunk of input to records: parse, transform, tokenize, infer and encode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.formats import segments
from jaxfeed.conversion.reading.base import BadRow, Table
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
)
from jaxfeed.storage.format.codec import Codec, pick
from jaxfeed.storage.format.encoded import Encoded, decompress
from jaxfeed.support.hashing import digest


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
                    return self._encode_table(items.columns, items.rows, hint, chunk.folder, [])
            items = list(each(items.columns, items.rows))
        tokens = [
            [np.array(item[name]) for name in self.token_fields]
            for item in items
            if self.token_fields
        ]
        rows, origins, problems = self._rows(items, chunk.parse)
        try:
            outcome = self._encode_made_rows(rows, origins, problems, hint, chunk.folder)
        except Unworkable as misfit:
            return Outcome(None, hint, [Problem(origins[-1], str(misfit), skippable=False)])
        if not self.transform:
            return outcome
        if tokens and outcome.column and not self._keeps_tokens(tokens, rows, origins):
            notes = outcome.column.notes | {OTHER_TOKENS}
            outcome = outcome._replace(column=replace(outcome.column, notes=notes))
        return outcome._replace(shape=digest(list(origins), [each.item for each in problems]))

    def _keeps_tokens(
        self, given: list[list[Any]], rows: list[Any], origins: Sequence[int]
    ) -> bool:
        """Whether each row has tokens of its item, in their order: all of them, or a stretch."""
        for row, origin in zip(rows, origins, strict=True):
            pairs = [
                (row[n], old)
                for n, old in zip(self.token_fields, given[origin], strict=True)
                if n in row
            ]
            if not pairs or not all(_is_stretch_of(new, old) for new, old in pairs):
                return False
        return True

    def _encode_made_rows(
        self,
        rows: list[Any],
        origins: Sequence[int],
        problems: list[Problem],
        hint: Column | None,
        folder: str,
    ) -> Outcome:
        """Adds the rows that do not fit to `problems`."""
        if not rows:
            return Outcome(None, hint, problems)
        if self.tokenizer:
            with contextlib.suppress(Misfit):  # found again below, with its row
                return self._encode_table(to_table(rows, hint), len(rows), hint, folder, problems)
            rows = self.tokenizer.apply(rows)
        try:
            return Outcome(*self._encode_rows(rows, hint, folder), problems)
        except Unworkable:
            raise
        except Misfit:
            pass
        good: list[Any] = []
        hint = self._sift(rows, origins, hint, folder, good, problems)
        problems.sort(key=lambda problem: problem.item)
        if not good or not self.skip:
            return Outcome(None, hint, problems)
        return Outcome(*self._encode_rows(good, hint, folder), problems)

    def _rows(self, items: list[Any], parse: Any) -> tuple[list[Any], Sequence[int], list[Problem]]:
        """The rows, with the item that each came from."""
        if not self.transform and BadRow not in map(type, items):
            try:
                rows = parse.many(items) if hasattr(parse, "many") else None
                rows = rows or (list(map(parse, items)) if parse else items)
                if set(map(type, rows)) == {dict}:
                    return rows, range(len(rows)), []
            except BadRow:
                pass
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
        try:
            item = parse(item) if parse and not isinstance(item, BadRow) else item
        except BadRow as error:
            item = error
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
            return Problem(
                at,
                f"the transform returned {type(made).__name__}, not a dict, a list of dicts or "
                "None",
            )
        return [dict(row) for row in rows]

    def _sift(
        self,
        rows: list[Any],
        origins: Sequence[int],
        hint: Column | None,
        folder: str,
        good: list[Any],
        problems: list[Problem],
    ) -> Column | None:
        """Sorts rows into good ones and problems by halving, so few bad rows cost little."""
        try:
            column = self._encode_rows(rows, hint, folder)[1]
        except Misfit as misfit:
            if len(rows) == 1:
                problems.append(Problem(origins[0], str(misfit)))
                return hint
            before = len(problems)
            for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
                if self.skip or len(problems) == before:
                    hint = self._sift(rows[half], origins[half], hint, folder, good, problems)
            return hint
        good += rows
        return column

    def _encode_rows(
        self, rows: list[Any], hint: Column | None, folder: str
    ) -> tuple[Encoded, Column]:
        for row in rows if self.tokenizer else ():
            if isinstance(row, Misfit):
                raise row
        return self._encode(to_table(rows, hint), len(rows), hint, folder)

    def _encode_table(
        self,
        table: dict[str, Any],
        count: int,
        hint: Column | None,
        folder: str,
        problems: list[Problem],
    ) -> Outcome:
        if self.tokenizer:
            table = self.tokenizer.apply_to_table(table)
        return Outcome(*self._encode(table, count, hint, folder), problems)

    def _encode(
        self, table: Mapping[str, Any], count: int, hint: Column | None, folder: str
    ) -> tuple[Encoded, Column]:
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
        assert isinstance(old.type, dict) and isinstance(new.type, dict)
        records = decompress(records) if compressed else records
        data = np.frombuffer(bytearray().join(records), np.uint8)
        sizes = np.fromiter(map(len, records), np.int64, len(records))
        table = _with_bare_lists(Codec(old.type).decode(data, sizes, old.type), old)
        encoded, column = self._encode(table, len(records), settled(new), "")
        assert isinstance(column.type, dict)
        if Codec(column.type).layout != Codec(new.type).layout:
            raise Misfit("the records do not fit the widened schema")
        return encoded

    def stops_at(self, problem: Problem) -> bool:
        is_accidental = problem.error is not None and is_accident(problem.error)
        return not self.skip or not problem.skippable or is_accidental


def _is_stretch_of(new: Any, old: Any) -> bool:
    new = np.asarray(new)
    return (
        new.dtype.kind in "iu"
        and new.astype(np.int64).tobytes() in old.astype(np.int64).tobytes()
        or not new.size
    )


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
