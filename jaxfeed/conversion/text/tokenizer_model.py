"""One interface to Hugging Face tokenizers and SentencePiece."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


class Model:
    """It adds no special tokens, padding or truncation.

    Args:
        data: A tokenizer.json or a SentencePiece model.
        is_plain: Whether special tokens in a text are ordinary text. To SentencePiece they are.
        ignored: A character that is dropped once special tokens have been found. Inside one, it
            makes that one ordinary text.
    """

    def __init__(self, data: bytes, is_plain: bool = False, ignored: str = "") -> None:
        self.is_json = data.lstrip()[:1] == b"{"
        self._options: dict[str, bool] = {"add_special_tokens": False}
        self._added: list[dict[str, Any]] = []
        if not self.is_json:
            library = checks.optional("sentencepiece", "text")
            self._model = library.SentencePieceProcessor(model_proto=data)
            return
        parts: dict[str, Any] = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        self._added = msgspec.json.decode(parts.get("added_tokens", b"[]"))
        if ignored:
            drop = {"type": "Replace", "pattern": {"String": ignored}, "content": ""}
            own = msgspec.json.decode(parts.get("normalizer", b"null"))
            parts["normalizer"] = {"type": "Sequence", "normalizers": [drop, own]} if own else drop
        text = msgspec.json.encode(parts | {"padding": None, "truncation": None}).decode()
        self._model = checks.optional("tokenizers", "text").Tokenizer.from_str(text)
        if hasattr(self._model, "encode_batch"):
            self._model.encode_special_tokens = is_plain
        else:  # since 1.0
            self._model = self._model.compile()
            self._options["encode_special_tokens"] = is_plain

    def encode(self, texts: list[str]) -> tuple[Ints, Ints]:
        """The ids of all texts end to end, and how many each text has."""
        if not self.is_json:
            return _joined(self._model.encode(texts))
        batch = getattr(self._model, "encode_batch_fast", self._model.encode_batch)
        encodings = batch(texts, **self._options)
        if not encodings or not hasattr(encodings[0], "ids_dlpack"):
            return _joined([encoding.ids for encoding in encodings])
        # Since 1.0, ids can be had without a Python integer for each.
        arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        return np.concatenate(arrays), np.fromiter(map(len, arrays), np.int64, len(arrays))

    def encode_one(self, text: str) -> list[int]:
        """For a tokenizer.json only."""
        return list(self._model.encode(text, **self._options).ids)

    def decode(self, ids: list[int]) -> str:
        if self.is_json:
            return str(self._model.decode(ids, skip_special_tokens=False))
        # SentencePiece would leave its control symbols out.
        return "".join(
            "".join(map(self._model.id_to_piece, run)) if is_control else self._model.decode([*run])
            for is_control, run in itertools.groupby(ids, self._model.is_control)
        )

    @functools.cached_property
    def vocabulary(self) -> dict[str, int]:
        if self.is_json:
            return dict(self._model.get_vocab())
        return {self._model.id_to_piece(i): i for i in range(self._model.get_piece_size())}

    @functools.cached_property
    def size(self) -> int:
        return max(self.vocabulary.values()) + 1

    @functools.cached_property
    def added_tokens(self) -> dict[str, int]:
        """The tokens that are found in a text before it is cut up, other than white space."""
        names = [token["content"] for token in self._added if token["content"].strip()]
        return {name: self.vocabulary[name] for name in names if name in self.vocabulary}

    @functools.cached_property
    def special_tokens(self) -> dict[str, int]:
        """Those of the added tokens that control the model."""
        names = {token["content"] for token in self._added if token.get("special")}
        return {name: number for name, number in self.added_tokens.items() if name in names}

    @functools.cached_property
    def special_pattern(self) -> re.Pattern[str]:
        return pattern_of(self.special_tokens)

    @functools.cached_property
    def is_special(self) -> NDArray[np.bool_]:
        """By id."""
        table = np.zeros(self.size, bool)
        table[list(self.special_tokens.values())] = True
        return table

    def own_id(self, kind: str) -> int | None:
        """The "bos" or "eos" id, if the file itself names one."""
        found = -1 if self.is_json else int(getattr(self._model, f"{kind}_id")())
        return None if found < 0 else found


def pattern_of(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of these tokens."""
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _joined(lists: list[list[int]]) -> tuple[Ints, Ints]:
    lengths = np.fromiter(map(len, lists), np.int64, len(lists))
    return np.fromiter(itertools.chain.from_iterable(lists), np.int64, lengths.sum()), lengths


load_model = functools.lru_cache(4)(Model)
