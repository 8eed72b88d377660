"""A tokenizer's file and the settings beside it, from a folder or the hub."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from jaxfeed.conversion.tokenizer_model import Model, load_model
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
        self.data = data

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
                self._contents[name] = None
                self._failures.append(" ".join(str(error).split())[:300])
        return self._contents[name]

    def settings(self, name: str) -> dict[str, Any]:
        """The content of a JSON file. It is empty if there is none."""
        try:
            found = json.loads(self.read(name) or b"{}")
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


def _fetcher(name: str) -> Callable[[str], str]:
    """Gives the local path of a file of that tokenizer."""
    if os.path.exists(name):
        folder = name if os.path.isdir(name) else os.path.dirname(name)
        return functools.partial(os.path.join, folder)
    if name.endswith((".json", ".model")) or name.startswith((".", "/", "~")):
        raise InputError(f"The tokenizer file {name} does not exist.")
    return functools.partial(checks.optional("huggingface_hub", "text").hf_hub_download, name)
