"""Tokenizes at conversion, with Hugging Face tokenizers or SentencePiece."""

from __future__ import annotations

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from jaxfeed.conversion.widening import Misfit
from jaxfeed.errors import InputError
from jaxfeed.storage.arrow_column import ArrowColumn
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest

TOKENS = "tokens"
_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")


class Model:
    """One interface to both libraries. It adds no special tokens, padding or truncation."""

    def __init__(self, data: bytes) -> None:
        self._is_json = data.lstrip()[:1] == b"{"
        if self._is_json:
            parts = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
            text = msgspec.json.encode(parts | {"padding": None, "truncation": None}).decode()
            model = checks.optional("tokenizers", "text").Tokenizer.from_str(text)
            self._model = model if hasattr(model, "encode_batch") else model.compile()  # since 1.0
        else:
            library = checks.optional("sentencepiece", "text")
            self._model = library.SentencePieceProcessor(model_proto=data)

    def encode(self, texts: list[str]) -> tuple[Ints, Ints]:
        """The ids of all texts end to end, and how many each text has."""
        if not self._is_json:
            return _joined(self._model.encode(texts))
        batch = getattr(self._model, "encode_batch_fast", self._model.encode_batch)
        encodings = batch(texts, add_special_tokens=False)
        if not encodings or not hasattr(encodings[0], "ids_dlpack"):
            return _joined([encoding.ids for encoding in encodings])
        # Since 1.0, ids can be had without a Python integer for each.
        arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        return np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays))

    def decode(self, ids: list[int]) -> str:
        options = {"skip_special_tokens": False} if self._is_json else {}
        return str(self._model.decode(ids, **options))

    @functools.cached_property
    def vocabulary(self) -> dict[str, int]:
        if self._is_json:
            return dict(self._model.get_vocab())
        return {self._model.id_to_piece(i): i for i in range(self._model.get_piece_size())}

    @property
    def own_end(self) -> int | None:
        return None if self._is_json or self._model.eos_id() < 0 else int(self._model.eos_id())


def _joined(lists: list[list[int]]) -> tuple[Ints, Ints]:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return np.fromiter(itertools.chain.from_iterable(lists), np.int64, lengths.sum()), lengths


load_model = functools.lru_cache(4)(Model)


def read_tokenizer(name: str) -> tuple[bytes, Iterator[Any]]:
    """The tokenizer's file, and lazily the settings that lie beside it."""
    fetch: Callable[[str], str]
    if os.path.exists(name):
        folder = name if os.path.isdir(name) else os.path.dirname(name)
        fetch = functools.partial(os.path.join, folder)
    elif name.endswith((".json", ".model")) or name.startswith((".", "/", "~")):
        raise InputError(f"The tokenizer file {name} does not exist.")
    else:
        fetch = functools.partial(checks.optional("huggingface_hub", "text").hf_hub_download, name)
    failures = []

    def files(*names: str) -> Iterator[bytes]:
        for each in names:
            try:
                with open(fetch(each), "rb") as file:
                    yield file.read()
            except Exception as error:
                failures.append(" ".join(str(error).split())[:300])

    usual = ("tokenizer.json", "tokenizer.model", "spiece.model")
    data = next(files(*([os.path.basename(name)] if os.path.isfile(name) else usual)), None)
    if data is None:
        raise InputError(
            f"Cannot get the tokenizer {name!r}: {failures[0]} "
            "Give a hub name, a tokenizer.json or a SentencePiece model file."
        )
    return data, map(
        json.loads, files("tokenizer_config.json", "special_tokens_map.json", "config.json")
    )


@dataclass(frozen=True)
class Tokenizer:
    data: bytes  # it travels with the job, so that workers need neither the file nor the hub
    text_field: str
    record: dict[str, Any]  # what the manifest keeps

    @classmethod
    def load(cls, name: Any, text_field: str, eos_id: int | None) -> Tokenizer:
        if not isinstance(name, str | os.PathLike):
            raise InputError(
                f"tokenizer must be a hub name or a file, not a {type(name).__name__}."
            )
        name = os.fspath(name)
        data, settings = read_tokenizer(name)
        try:
            model = load_model(data)
            if eos_id is None:
                eos_id = model.own_end if model.own_end is not None else _end_id(model, settings)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{name} is not a tokenizer.json or a SentencePiece model: {error}"
            ) from error
        if eos_id is None:
            raise InputError(f"The tokenizer {name} names no end-of-text token. Pass eos_id.")
        record = {
            "name": os.path.abspath(name) if os.path.exists(name) else name,
            "vocabulary": digest(model.vocabulary),
            "size": max(model.vocabulary.values()) + 1,
            "eos_id": checks.integer("eos_id", eos_id, 0, 2**31 - 1),
        }
        return cls(data, text_field, record)

    @property
    def dtype(self) -> Any:
        return np.min_scalar_type(max(self.record["size"] - 1, self.record["eos_id"]))

    def apply(self, rows: list[Any]) -> list[Any]:
        """Each row with tokens for its text, or the `Misfit` that says why it has none."""
        texts = [self._text(row) for row in rows]
        tokens = iter(self._tokens([text for text in texts if isinstance(text, str)]))
        return [
            text if isinstance(text, Misfit) else self._with_tokens(row, next(tokens))
            for row, text in zip(rows, texts, strict=True)
        ]

    def apply_to_table(self, table: Mapping[str, Any]) -> dict[str, Any]:
        """`apply` for rows that are held as columns. It raises `Misfit` if any row may have one."""
        column = table.get(self.text_field)
        texts = list(column) if isinstance(column, list | ArrowColumn) else []
        is_taken = TOKENS in table and self.text_field != TOKENS
        if is_taken or set(map(type, texts)) != {str} or not _are_unicode(texts):
            raise Misfit("cannot be tokenized in every row", (self.text_field,))
        return self._with_tokens(table, self._tokens(texts))

    def _with_tokens(self, row: Mapping[str, Any], tokens: Any) -> dict[str, Any]:
        return dict((TOKENS, tokens) if k == self.text_field else (k, v) for k, v in row.items())

    def _tokens(self, texts: list[str]) -> ArrowColumn:
        ids, lengths = load_model(self.data).encode(texts)
        ended = np.insert(ids.astype(self.dtype), lengths.cumsum(), self.record["eos_id"])
        return ArrowColumn.of_lists(ended, lengths + 1)

    def _text(self, row: Any) -> str | Misfit:
        path, text = (self.text_field,), row.get(self.text_field)
        if self.text_field not in row:
            return Misfit(
                f"is missing; the row has {checks.listing(row)}. Name the text with text_field",
                path,
            )
        if TOKENS in row and self.text_field != TOKENS:
            return Misfit("is there already, and the tokenizer would replace it", (TOKENS,))
        if not isinstance(text, str | bytes):
            return Misfit(f"is {type(text).__name__}, but the tokenizer needs text", path)
        try:
            if isinstance(text, bytes):
                return text.decode()
            return text if text.isascii() else text.encode().decode()  # refuses lone surrogates
        except UnicodeError as error:
            return Misfit(f"is not valid Unicode, which the tokenizer needs: {error}", path)


def _are_unicode(texts: list[str]) -> bool:
    """A lone surrogate is not."""
    try:
        "".join(itertools.filterfalse(str.isascii, texts)).encode()
    except UnicodeError:
        return False
    return True


def _end_id(model: Model, settings: Iterator[Any]) -> int | None:
    for document in settings:
        token = document.get("eos_token")
        token = token.get("content") if isinstance(token, dict) else token
        if token in model.vocabulary:
            return int(model.vocabulary[token])
        if isinstance(document.get("eos_token_id"), int):
            return int(document["eos_token_id"])
    usual = [model.vocabulary[token] for token in _USUAL_ENDS if token in model.vocabulary]
    return usual[0] if len(usual) == 1 else None
