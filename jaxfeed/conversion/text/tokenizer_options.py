"""Checks `convert`'s options for tokenizing, and finds the ids that they leave open."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from jaxfeed.conversion.text.conversations import ChatTokenizer
from jaxfeed.conversion.text.messages import BadChat, plain
from jaxfeed.conversion.text.template import ChatTemplate
from jaxfeed.conversion.text.tokenizer_model import Model, TokenizerFiles, token_text
from jaxfeed.conversion.text.tokenizing import TextTokenizer, Tokenizer
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

_USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]")
_END_OF_TURN = re.compile(r"im_end|eot_id|<\|(eot|end|return)\|>|turn", re.IGNORECASE)
_LARGEST_ID = 2**31 - 1


def make_tokenizer(
    name: object,
    text_field: object,
    bos_id: object,
    eos_id: object,
    special_tokens: str | None,
    chat: object,
    chat_options: object,
    learn: str,
) -> Tokenizer | None:
    """`convert` describes the arguments."""
    if special_tokens is not None:
        checks.choice("special_tokens", special_tokens, ("parse", "plain"))
    learns_last = checks.choice("learn", learn, ("all", "last")) == "last"
    for_text = {
        "text_field": text_field != "text",
        "bos_id": bos_id is not None,
        "eos_id": eos_id is not None and (eos_id is not False or chat is None),
    }
    for_chats = {"chat_options": bool(chat_options), "learn": learns_last}
    if name is None:
        given = for_text | {"chat": chat is not None, "special_tokens": special_tokens == "plain"}
        _refuse_any(given | for_chats, "is for tokenizing. Pass a tokenizer too.")
        return None
    if chat is None:
        _refuse_any(for_chats, "is for conversations. Name their field with chat.")
    else:
        _refuse_any(for_text, "has no use with chat, whose template decides every token.")
    named = text_field if chat is None else chat
    fields = checks.names("text_field" if chat is None else "chat", named)
    if not all(fields) or not fields or len(set(fields)) < len(fields):
        raise InputError(f'Name each field to tokenize once, as in chat="messages", not {named!r}.')
    files, keeps_names = TokenizerFiles(name), not isinstance(named, str)
    model = files.model(special_tokens == "plain" and chat is None)
    record: dict[str, Any] = {
        "name": os.path.abspath(files.name) if os.path.exists(files.name) else files.name,
        "vocabulary": digest(model.vocabulary),
        "size": model.size,
        "eos_id": None if chat is not None else _end_id(files, model, eos_id),
    }
    if keeps_names:
        record["fields"] = list(fields)
    if bos_id is not None:
        record["bos_id"] = _start_id(files, model, bos_id)
    shared = files.data, fields, keeps_names, record, special_tokens
    if chat is None:
        return TextTokenizer(*shared)
    template, variables = ChatTemplate.of(files), _checked_variables(chat_options)
    template.check_uses(variables)
    record["chat_template"] = template.fingerprint
    return ChatTokenizer(*shared, template, variables, learns_last).checked()


def _refuse_any(is_given: dict[str, bool], why: str) -> None:
    for option in filter(is_given.get, is_given):
        raise InputError(f"{option} {why}")


def _checked_variables(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise InputError(f"chat_options must be a dict, not {given!r}.")
    try:
        return dict(plain(given or {}))
    except BadChat as error:
        raise InputError(f"chat_options {error}.") from None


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
        _refuse_end_of_turn(files, model, found)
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


def _refuse_end_of_turn(files: TokenizerFiles, model: Model, eos_id: int) -> None:
    token = next((name for name, number in model.added_tokens.items() if number == eos_id), None)
    ends = [name for name in _USUAL_ENDS if name in model.added_tokens]
    template: Any = files.settings("tokenizer_config.json").get("chat_template")
    if token and (_END_OF_TURN.search(token) or (ends and template)):
        advice = f"eos_id={model.vocabulary[ends[0]]} for {ends[0]}" if ends else "another eos_id"
        raise InputError(
            f"Each document would end with {token}, which in {files.name} is the end-of-turn token "
            f"of a chat. For plain documents, pass {advice}. To keep it, pass eos_id={eos_id}."
        )
