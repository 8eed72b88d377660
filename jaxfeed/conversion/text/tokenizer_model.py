"""One interface to Hugging Face tokenizers and SentencePiece, from a folder or the hub."""

from __future__ import annotations

import functools
import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints


class Model:
    """It adds no special tokens, padding or truncation, and drops no merges at random.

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
        model: dict[str, Any] = msgspec.json.decode(parts["model"], type=dict[str, msgspec.Raw])
        parts["model"] = model | {"dropout": None} if "dropout" in model else model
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


_MODELS = ("tokenizer.json", "tokenizer.model", "spiece.model")
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json")


class TokenizerFiles:
    """Settings are fetched when they are first needed."""

    def __init__(self, name: object) -> None:
        if not isinstance(name, str | os.PathLike):
            raise InputError(
                f"tokenizer must be a hub name or a file, not a {type(name).__name__}."
            )
        self.name: str = os.fspath(name)
        self._fetch = _fetcher(self.name)
        self._contents: dict[str, bytes | None] = {}
        self._failures: list[str] = []
        names = [os.path.basename(self.name)] if os.path.isfile(self.name) else _MODELS
        data = next((found for found in map(self.read, names) if found is not None), None)
        if data is None:
            raise InputError(
                f"Cannot get the tokenizer {self.name!r}: {self._failures[0]} "
                "Give a hub name, a tokenizer.json or a SentencePiece model file."
            )
        self.data = _with_added_tokens(data, self.settings("tokenizer_config.json"))

    def model(self, is_plain: bool = False) -> Model:
        try:
            return load_model(self.data, is_plain)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{self.name} is not a tokenizer.json or a SentencePiece model: {error}"
            ) from error

    def read(self, name: str) -> bytes | None:
        if name not in self._contents:
            try:
                with open(self._fetch(name), "rb") as file:
                    self._contents[name] = file.read()
            except Exception as error:
                reason = " ".join(str(error).split())[:300]
                if not _means_absent(error, self.name, name):
                    raise InputError(
                        f"Cannot get {name} of the tokenizer {self.name!r}: {reason} Try again."
                    ) from error
                self._contents[name] = None
                self._failures.append(reason)
        return self._contents[name]

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file. It is empty if there is none."""
        content = self.read(name)
        try:
            found = json.loads(content or b"{}")
        except ValueError as error:
            raise InputError(f"The {name} of {self.name} is not JSON: {error}") from error
        if not isinstance(found, dict):
            raise InputError(f"The {name} of {self.name} does not hold a JSON object.")
        return found

    def all_settings(self) -> Iterator[dict[str, Any]]:
        """The tokenizer's, and then the model's."""
        return map(self.settings, (*_TOKENIZER_SETTINGS, "config.json"))

    def named_tokens(self) -> dict[str, str | None]:
        """Such as "eos_token". It is None where the settings say that there is none."""
        found: dict[str, str | None] = {}
        for settings in map(self.settings, reversed(_TOKENIZER_SETTINGS)):
            extra = settings.get("extra_special_tokens")
            for name, value in (settings | (extra if isinstance(extra, dict) else {})).items():
                if name.endswith("_token") and isinstance(value, str | dict | None):
                    found[name] = token_text(value)
        return found


def token_text(setting: Any) -> str | None:
    text = setting.get("content") if isinstance(setting, dict) else setting
    return text if isinstance(text, str) else None


def _means_absent(error: Exception, tokenizer: str, name: str) -> bool:
    """Any other failure must not pass for that, or another template or end id would be used."""
    if os.path.exists(tokenizer):
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    hub = checks.optional("huggingface_hub", "text")
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    if any(getattr(response, "status_code", None) == 404 for response in responses):
        return True
    if not isinstance(error, hub.errors.LocalEntryNotFoundError):  # which a 503 also gives
        absent = hub.errors.EntryNotFoundError, hub.errors.RepositoryNotFoundError, ValueError
        return isinstance(error, absent)
    # The cache notes which files the hub has lacked. Offline, it is all that there is.
    return hub.constants.HF_HUB_OFFLINE or hub.try_to_load_from_cache(tokenizer, name) is not None


def _with_added_tokens(data: bytes, settings: dict[str, Any]) -> bytes:
    """A tokenizer.json with the tokens that only its settings add, as `transformers` loads it."""
    stated = settings.get("added_tokens_decoder")
    if not stated or data.lstrip()[:1] != b"{":
        return data
    try:
        parts: dict[str, Any] = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
        own = msgspec.json.decode(parts.get("added_tokens", b"[]"))
        known = {token[key] for token in own for key in ("id", "content")}
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        added = [
            {key: token.get(key, False) for key in flags}
            | {"id": int(n), "content": token["content"]}
            for n, token in stated.items()
            if int(n) not in known and token["content"] not in known
        ]
    except (ValueError, TypeError, KeyError, AttributeError, msgspec.DecodeError) as error:
        raise InputError(f"The added tokens of a tokenizer cannot be read: {error!r}") from error
    every = sorted(own + added, key=lambda token: token["id"])
    return msgspec.json.encode(parts | {"added_tokens": every}) if added else data


def _fetcher(name: str) -> Callable[[str], str]:
    """Gives the local path of a file of that tokenizer."""
    if os.path.exists(name):
        folder = name if os.path.isdir(name) else os.path.dirname(name)
        return functools.partial(os.path.join, folder)
    if name.endswith((".json", ".model")) or name.startswith((".", "/", "~")):
        raise InputError(f"The tokenizer file {name} does not exist.")
    return functools.partial(checks.optional("huggingface_hub", "text").hf_hub_download, name)
