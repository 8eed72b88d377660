"""From a chunk of input to records: parse, transform, tokenize, infer and encode."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.formats.base import BadRow, Table
from jaxfeed.conversion.inference import observe_table, to_table
from jaxfeed.conversion.snapshots import snapshot
from jaxfeed.conversion.tokenizing import Tokenizer
from jaxfeed.conversion.widening import DECLARED, EMPTY, NULL, SHAPELESS, STORED, Misfit, Unworkable
from jaxfeed.datasets.batches import each
from jaxfeed.errors import InputError, is_accident
from jaxfeed.storage import compression
from jaxfeed.storage.codec import Codec, pick
from jaxfeed.storage.columns import Column
from jaxfeed.storage.encoded import Encoded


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
    counts: Mapping[str, int] = {}  # of rows that the tokenizer will warn of


@dataclass(frozen=True)
class Encoder:
    """Pure, so that chunks can be encoded in any process."""

    transform: Callable[[Any], Any] | None = None
    tokenizer: Tokenizer | None = None
    zstd: bool = False
    skip: bool = False

    def __call__(self, chunk: Chunk, hint: Column | None) -> Outcome:
        items = chunk.items
        if isinstance(items, Table):
            if not self.transform and items.columns:
                with contextlib.suppress(Misfit):  # found again below, with its row
                    return self._encode_table(items.columns, items.rows, hint, chunk.folder, [])
            items = list(each(items.columns, items.rows))
        rows, origins, problems = self._rows(items, chunk.parse)
        if not rows:
            return Outcome(None, hint, problems)
        counts: Counter[str] = Counter()
        if self.tokenizer:
            with contextlib.suppress(Misfit):  # found again below, with its row
                table = to_table(rows, hint)
                return self._encode_table(table, len(rows), hint, chunk.folder, problems)
            rows = self.tokenizer.apply(rows, counts)
        try:
            outcome = self._encode_good_rows(rows, origins, problems, hint, chunk.folder)
            return outcome._replace(counts=counts)
        except Unworkable as misfit:
            return Outcome(None, hint, [Problem(origins[-1], str(misfit), skippable=False)])

    def _encode_good_rows(
        self,
        rows: list[Any],
        origins: Sequence[int],
        problems: list[Problem],
        hint: Column | None,
        folder: str,
    ) -> Outcome:
        """Adds the rows that do not fit to `problems`."""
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
            made = snapshot(self.transform(item))
        except Exception as error:
            return Problem(at, f"the transform raised {type(error).__name__}: {error}", error)
        rows = [] if made is None else made if isinstance(made, list) else [made]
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
        counts: Counter[str] = Counter()
        if self.tokenizer:
            table = self.tokenizer.apply_to_table(table, counts)
        return Outcome(*self._encode(table, count, hint, folder), problems, counts)

    def _encode(
        self, table: Mapping[str, Any], count: int, hint: Column | None, folder: str
    ) -> tuple[Encoded, Column]:
        column, ready = observe_table(table, count, hint, folder)
        assert isinstance(column.type, dict)
        codec = Codec(column.type)
        values = {path: pick(ready, path) for path in codec.slots}
        try:
            return Encoded.of(codec, values, count, self.zstd), column
        except InputError as error:
            raise Misfit(f"is too large: {str(error).rstrip('.')}") from None

    def again(self, records: list[Any], compressed: bool, old: Column, new: Column) -> Encoded:
        """Records that were encoded under `old`, under the wider `new`."""
        assert isinstance(old.type, dict) and isinstance(new.type, dict)
        records = compression.decompress(records) if compressed else records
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
    is_media = isinstance(kind, fields.Image | fields.Audio | fields.Frames)
    opaque = is_media or isinstance(kind, fields.Label | fields.Json)
    fills = isinstance(kind, fields.Array) and kind.fill is not None
    if fills or (opaque and not column.notes & {NULL, EMPTY}):
        return replace(column, notes=column.notes | {DECLARED})
    return replace(column, notes=column.notes | {STORED})
