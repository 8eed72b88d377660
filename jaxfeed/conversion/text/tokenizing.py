"""Replaces a field of each row with its tokens, at conversion."""

from __future__ import annotations

import abc
import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.conversion.text.tokenizer_model import Model, load_model
from jaxfeed.fields import Array
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Path
from jaxfeed.schema.widening import Misfit
from jaxfeed.storage.format.arrow_column import ArrowColumn
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints, digest

TOKENS = "tokens"


@dataclass(frozen=True)
class Tokenizer(abc.ABC):
    data: bytes  # it travels with the job, so that workers need neither the file nor the hub
    fields: tuple[str, ...]
    keeps_names: bool  # whether each field's tokens take its name, and not "tokens"
    record: dict[str, Any]  # what the manifest keeps
    special_tokens: str | None  # "parse", "plain", or None to refuse them in the rows' own text

    @property
    def dtype(self) -> Any:
        added = [self.record.get(name) or 0 for name in ("bos_id", "eos_id")]
        return np.min_scalar_type(max(self.record["size"] - 1, *added))

    @property
    def columns(self) -> Columns:
        """The fields that it makes."""
        tokens = Column(Array(self.dtype, (None,)))
        return {self.name_of(field): tokens for field in self.fields}

    def name_of(self, field: str) -> str:
        return field if self.keeps_names else TOKENS

    def identity(self) -> dict[str, Any]:
        """What decides the tokens, by option. One at its default is None."""
        named = list(self.fields) if self.keeps_names else self.fields[0]
        return {
            "tokenizer": [digest(self.data), named, self.record["eos_id"]],
            "bos_id": self.record.get("bos_id"),
            "special_tokens": self.special_tokens,
        }

    @abc.abstractmethod
    def apply(self, rows: list[Any]) -> list[Any]:
        """Each row with its tokens, or the `Misfit` that says why it has none."""

    def apply_to_table(self, table: dict[str, Any]) -> dict[str, Any]:
        """`apply` for rows that are held as columns. It raises `Misfit` if rows must tell."""
        raise Misfit("is tokenized row by row", self.fields[:1])

    def check_field(self, row: Mapping[str, Any], field: str, option: str) -> None:
        if field_paths.find(field, row) is None:
            raise Misfit(
                f"is missing; the row has {checks.listing(row)}. Name the field with {option}",
                (field,),
            )
        for name in self.columns:
            if name in row and name not in self.fields:
                raise Misfit("is there already, and the tokenizer would replace it", (name,))

    def replaced(self, row: dict[str, Any], field: str, made: dict[str, Any]) -> dict[str, Any]:
        """The row with the `made` fields in the place of the tokenized one."""
        if field not in row:  # it is nested, and they go to the top, where `pack` looks
            return {**_without(row, field_paths.path_of(field, row)), **made}
        result = {}
        for name, value in row.items():
            result.update(made if name == field else {name: value})
        return result

    def special_token_in(self, field: str, text: str) -> Misfit:
        if self.special_tokens == "plain":
            problem = (
                "holds a special token that this tokenizer cannot spell as ordinary text. "
                "Take it out in a transform"
            )
            return Misfit(problem, (field,))
        found = load_model(self.data, False).special_pattern.search(text)
        return Misfit(
            f"holds the control token {found[0] if found else ''}. To keep it as ordinary text, "
            'pass special_tokens="plain"; to make it its id, special_tokens="parse"',
            (field,),
        )


def _without(row: Any, path: Path) -> Any:
    """A copy less a nested field, and less the dicts that held nothing else."""
    rest = copy.copy(row)
    inner = _without(row[path[0]], path[1:]) if path[1:] and row[path[0]] else None
    if inner:
        rest[path[0]] = inner
    else:
        del rest[path[0]]
    return rest


@dataclass(frozen=True)
class TextTokenizer(Tokenizer):
    """For plain documents."""

    def apply(self, rows: list[Any]) -> list[Any]:
        results = list(rows)
        for field in self.fields:
            texts = {}
            for at, row in enumerate(results):
                try:
                    if not isinstance(row, Misfit):
                        texts[at] = self._text(row, field)
                except Misfit as misfit:
                    results[at] = misfit
            tokens, refused = self._tokens(field, list(texts.values()))
            for number, (at, ids) in enumerate(zip(texts, tokens, strict=True)):
                made = {self.name_of(field): ids}
                results[at] = refused.get(number) or self.replaced(results[at], field, made)
        return results

    def apply_to_table(self, table: dict[str, Any]) -> dict[str, Any]:
        for field in self.fields:
            self.check_field(table, field, "text_field")
            column = table.get(field)  # a nested field goes row by row
            texts = list(column) if isinstance(column, list | ArrowColumn) else []
            if set(map(type, texts)) != {str}:
                raise Misfit("cannot be tokenized in every row", (field,))
            tokens, refused = self._tokens(field, list(map(without_surrogates, texts)))
            for misfit in refused.values():
                raise misfit
            table = self.replaced(table, field, {self.name_of(field): tokens})
        return table

    def _tokens(self, field: str, texts: list[str]) -> tuple[ArrowColumn, dict[int, Misfit]]:
        """Their tokens, and the texts in which a special token became its id unasked."""
        model = load_model(self.data, self.special_tokens == "plain")
        ids, lengths = model.encode(texts)
        is_asked = self.special_tokens == "parse"
        unasked = [] if is_asked else _with_special_tokens(model, texts, ids, lengths)
        ids = ids.astype(self.dtype)
        if (eos_id := self.record["eos_id"]) is not None:
            ids, lengths = np.insert(ids, lengths.cumsum(), eos_id), lengths + 1
        if (bos_id := self.record.get("bos_id")) is not None:
            ids, lengths = np.insert(ids, lengths.cumsum() - lengths, bos_id), lengths + 1
        refused = {at: self.special_token_in(field, texts[at]) for at in unasked}
        return ArrowColumn.of_lists(ids, lengths), refused

    def _text(self, row: Any, field: str) -> str:
        self.check_field(row, field, "text_field")
        path, text = (field,), field_paths.value_of(field, row)
        if not isinstance(text, str | bytes):
            advice = f'. For messages, pass chat="{field}"' if isinstance(text, list) else ""
            raise Misfit(f"is {type(text).__name__}, but the tokenizer needs text{advice}", path)
        try:
            return text.decode() if isinstance(text, bytes) else without_surrogates(text)
        except UnicodeError as error:
            raise Misfit(f"is not UTF-8, which the tokenizer needs: {error}", path) from None


def _with_special_tokens(model: Model, texts: list[str], ids: Ints, lengths: Ints) -> list[int]:
    if not model.special_tokens:
        return []
    places = np.flatnonzero(model.is_special.take(ids))
    suspects = set(
        zip(bucket(bounds_of(lengths), places).tolist(), ids[places].tolist(), strict=True)
    )
    names = {number: name for name, number in model.special_tokens.items()} if suspects else {}
    # The id for what is unknown is special too, but comes of other text.
    return sorted({text for text, number in suspects if names[number] in texts[text]})


def without_surrogates(text: str) -> str:
    """Half an emoji, as cutting UTF-16 leaves it, becomes U+FFFD. No tokenizer takes it."""
    try:
        _ = text.isascii() or text.encode()
    except UnicodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text
