"""Checks `convert`'s options for tokenizing, and finds the ids that they leave open."""

from __future__ import annotations

import logging
import os
import re
from typing import Any

from jaxfeed.conversion.chat.conversations import ChatTokenizer
from jaxfeed.conversion.chat.template import ChatTemplate
from jaxfeed.conversion.tokenizer_files import TokenizerFiles, token_text
from jaxfeed.conversion.tokenizer_model import Model
from jaxfeed.conversion.tokenizing import TextTokenizer, Tokenizer
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

_log = logging.getLogger("jaxfeed")

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")
_END_OF_TURN = re.compile(r"im_end|eot_id|<\|(eot|end|return)\|>|turn", re.IGNORECASE)
_LARGEST_ID = 2**31 - 1


def make_tokenizer(
    name: object,
    text_field: str,
    bos_id: object,
    eos_id: object,
    special_tokens: str,
    chat: str | None,
) -> Tokenizer | None:
    """`convert` describes the arguments."""
    is_plain = checks.choice("special_tokens", special_tokens, ("parse", "plain")) == "plain"
    is_given = {
        "text_field": text_field != "text",
        "bos_id": bos_id is not None,
        "eos_id": eos_id is not None,
        "special_tokens": is_plain,
        "chat": chat is not None,
    }
    given = [option for option, value in is_given.items() if value]
    if name is None:
        if given:
            raise InputError(f"{given[0]} is for tokenizing. Pass a tokenizer too.")
        return None
    if chat is not None:
        _check_chat(chat, [option for option in given if option != "eos_id" or eos_id is not False])
    files = TokenizerFiles(name)
    model = files.model(is_plain and chat is None)
    record = {
        "name": os.path.abspath(files.name) if os.path.exists(files.name) else files.name,
        "vocabulary": digest(model.vocabulary),
        "size": model.size,
        "eos_id": None if chat is not None else _end_id(files, model, eos_id),
    }
    if chat is not None:
        return ChatTokenizer(files.data, chat, record, is_plain, ChatTemplate.of(files)).checked()
    if bos_id is not None:
        record["bos_id"] = _start_id(files, model, bos_id)
    return TextTokenizer(files.data, text_field, record, is_plain)


def _check_chat(chat: object, given: list[str]) -> None:
    if not isinstance(chat, str) or not chat:
        raise InputError(f'chat names the field of messages, as in chat="messages", not {chat!r}.')
    for option in ("text_field", "bos_id", "eos_id"):
        if option in given:
            raise InputError(
                f"With chat, the template decides every token, so {option} has no use. "
                "Leave it out."
            )


def _start_id(files: TokenizerFiles, model: Model, given: object) -> int:
    if not isinstance(given, str):
        return checks.integer("bos_id", given, 0, _LARGEST_ID)
    if given != "auto":
        raise InputError(f'bos_id must be an id or "auto", not {given!r}.')
    # Where a tokenizer says that it has none, its model's config may still hold an unused id.
    has_none = model.is_json and files.named_tokens().get("bos_token", "") is None
    found = None if has_none else _named_id(files, model, "bos")
    if found is None:
        raise InputError(
            f"The tokenizer {files.name} names no beginning-of-text token. "
            "Pass its id as bos_id, or leave bos_id out."
        )
    return checks.integer("bos_id", found, 0, _LARGEST_ID)


def _end_id(files: TokenizerFiles, model: Model, given: object) -> int | None:
    if given is not None:
        return None if given is False else checks.integer("eos_id", given, 0, _LARGEST_ID)
    found = _named_id(files, model, "eos")
    usual = [model.vocabulary[token] for token in _USUAL_ENDS if token in model.vocabulary]
    if found is None and len(usual) != 1:
        raise InputError(f"The tokenizer {files.name} names no end-of-text token. Pass eos_id.")
    if found is None:
        return usual[0]
    if found not in usual and model.is_json:
        _warn_if_it_ends_turns(files, model, found)
    return checks.integer("eos_id", found, 0, _LARGEST_ID)


def _named_id(files: TokenizerFiles, model: Model, kind: str) -> int | None:
    if (own := model.own_id(kind)) is not None:
        return own
    for settings in files.all_settings():
        token, number = token_text(settings.get(f"{kind}_token")), settings.get(f"{kind}_token_id")
        if token is not None and token in model.vocabulary:
            return model.vocabulary[token]
        if isinstance(number, int):
            return number
    return None


def _warn_if_it_ends_turns(files: TokenizerFiles, model: Model, eos_id: int) -> None:
    token = next((name for name, number in model.added_tokens.items() if number == eos_id), None)
    ends = [name for name in _USUAL_ENDS if name in model.added_tokens]
    template: Any = files.settings("tokenizer_config.json").get("chat_template")
    if token and (_END_OF_TURN.search(token) or (ends and template)):
        advice = f"eos_id={model.vocabulary[ends[0]]} for {ends[0]}" if ends else "another eos_id"
        _log.warning(
            f"Each document will end with {token}, which in {files.name} is the end-of-turn token "
            f"of a chat. For plain documents, pass {advice}. To keep it, pass eos_id={eos_id}."
        )
