"""A tokenizer's file and the settings beside it, from a folder or the hub."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from jaxfeed.conversion.text.tokenizer_model import Model, load_model
from jaxfeed.errors import InputError
from jaxfeed.support import checks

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
