"""Replaces a field of each row with its tokens, at conversion."""

from __future__ import annotations

import abc
import copy
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.tokenizer_model import Model, load_model
from jaxfeed.conversion.widening import Misfit
from jaxfeed.storage import field_paths
from jaxfeed.storage.arrow_column import ArrowColumn
from jaxfeed.storage.columns import Column, Columns, Path
from jaxfeed.support import checks
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints, digest

_log = logging.getLogger("jaxfeed")

TOKENS = "tokens"

# What is counted over a whole conversion, for a warning at its end.
HOLDS_SPECIAL_TOKENS, HAS_NO_ANSWER = "special tokens", "no answer"


@dataclass(frozen=True)
class Tokenizer(abc.ABC):
    data: bytes  # it travels with the job, so that workers need neither the file nor the hub
    field: str
    record: dict[str, Any]  # what the manifest keeps
    is_plain: bool  # whether special tokens in the rows' own text are ordinary text

    @property
    def dtype(self) -> Any:
        added = [self.record.get(name) or 0 for name in ("bos_id", "eos_id")]
        return np.min_scalar_type(max(self.record["size"] - 1, *added))

    @property
    def columns(self) -> Columns:
        """The fields that it makes."""
        return {TOKENS: Column(fields.Array(self.dtype, (None,)))}

    def identity(self) -> dict[str, Any]:
        """What decides the tokens, by option. One at its default is None."""
        return {
            "tokenizer": [digest(self.data), self.field, self.record["eos_id"]],
            "bos_id": self.record.get("bos_id"),
            "special_tokens": "plain" if self.is_plain else None,
        }

    @abc.abstractmethod
    def apply(self, rows: list[Any], counts: Counter[str]) -> list[Any]:
        """Each row with its tokens, or the `Misfit` that says why it has none."""

    def apply_to_table(self, table: Mapping[str, Any], counts: Counter[str]) -> dict[str, Any]:
        """`apply` for rows that are held as columns. It raises `Misfit` if rows must tell."""
        raise Misfit("is tokenized row by row", (self.field,))

    def check_fields(self, row: Mapping[str, Any], option: str) -> None:
        if field_paths.find(self.field, row) is None:
            raise Misfit(
                f"is missing; the row has {checks.listing(row)}. Name the field with {option}",
                (self.field,),
            )
        for name in self.columns:
            if name in row and name != self.field:
                raise Misfit("is there already, and the tokenizer would replace it", (name,))

    def replaced(self, row: Mapping[str, Any], made: dict[str, Any]) -> dict[str, Any]:
        """The row with the `made` fields in the place of the tokenized one."""
        if self.field not in row:  # it is nested, and they go to the top, where `pack` looks
            return {**_without(row, field_paths.path_of(self.field, row)), **made}
        result = {}
        for name, value in row.items():
            result.update(made if name == self.field else {name: value})
        return result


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

    def apply(self, rows: list[Any], counts: Counter[str]) -> list[Any]:
        results: list[Any] = [self._text(row) for row in rows]
        places = [at for at, text in enumerate(results) if isinstance(text, str)]
        tokens, with_special = self._tokens([results[at] for at in places])
        for at, own in zip(places, tokens, strict=True):
            results[at] = self.replaced(rows[at], {TOKENS: own})
        if not self.is_plain:
            counts[HOLDS_SPECIAL_TOKENS] += len(with_special)
            return results
        for number in with_special:
            results[places[number]] = cannot_be_plain(self.field)
        return results

    def apply_to_table(self, table: Mapping[str, Any], counts: Counter[str]) -> dict[str, Any]:
        self.check_fields(table, "text_field")
        column = table.get(self.field)  # a nested field goes row by row
        texts = list(column) if isinstance(column, list | ArrowColumn) else []
        if set(map(type, texts)) != {str} or not _are_unicode(texts):
            raise Misfit("cannot be tokenized in every row", (self.field,))
        tokens, with_special = self._tokens(texts)
        if with_special and self.is_plain:
            raise cannot_be_plain(self.field)
        counts[HOLDS_SPECIAL_TOKENS] += len(with_special)
        return self.replaced(table, {TOKENS: tokens})

    def _tokens(self, texts: list[str]) -> tuple[ArrowColumn, list[int]]:
        """Their tokens, and the texts in which a special token became its id."""
        model = load_model(self.data, self.is_plain)
        ids, lengths = model.encode(texts)
        with_special = _with_special_tokens(model, texts, ids, lengths)
        ids = ids.astype(self.dtype)
        if (eos_id := self.record["eos_id"]) is not None:
            ids, lengths = np.insert(ids, lengths.cumsum(), eos_id), lengths + 1
        if (bos_id := self.record.get("bos_id")) is not None:
            ids, lengths = np.insert(ids, lengths.cumsum() - lengths, bos_id), lengths + 1
        return ArrowColumn.of_lists(ids, lengths), with_special

    def _text(self, row: Any) -> str | Misfit:
        try:
            self.check_fields(row, "text_field")
        except Misfit as misfit:
            return misfit
        path, text = (self.field,), field_paths.value_of(self.field, row)
        if not isinstance(text, str | bytes):
            advice = f'. For messages, pass chat="{self.field}"' if isinstance(text, list) else ""
            return Misfit(f"is {type(text).__name__}, but the tokenizer needs text{advice}", path)
        try:
            if isinstance(text, bytes):
                return text.decode()
            return text if text.isascii() else text.encode().decode()  # refuses lone surrogates
        except UnicodeError as error:
            return Misfit(f"is not valid Unicode, which the tokenizer needs: {error}", path)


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


def _are_unicode(texts: list[str]) -> bool:
    """A lone surrogate is not."""
    try:
        "".join(itertools.filterfalse(str.isascii, texts)).encode()
    except UnicodeError:
        return False
    return True


def cannot_be_plain(field: str) -> Misfit:
    return Misfit(
        "holds a special token that this tokenizer cannot spell as ordinary text. "
        "Take it out in a transform",
        (field,),
    )


def warn_of_counts(parts: Iterable[Mapping[str, int]], where: str) -> None:
    counts = sum(map(Counter, parts), Counter[str]())
    if count := counts[HOLDS_SPECIAL_TOKENS]:
        _log.warning(
            f"In {count:,} of the documents for {where}, their own text holds a special token, "
            'which became a control id. To keep it as ordinary text, pass special_tokens="plain".'
        )
    if count := counts[HAS_NO_ANSWER]:
        _log.warning(
            f"In {count:,} of the conversations for {where}, no token is the assistant's, so they "
            "give nothing to learn from. A transform can drop them."
        )
