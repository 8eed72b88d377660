"""Checks a row's messages and tools, and gives them the plain form that templates expect."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxfeed.conversion.chat.template import Message
from jaxfeed.conversion.widening import Misfit
from jaxfeed.support import checks

_OTHER_ROLES = {"system", "developer", "user", "tool", "function", "ipython", "observation"}
_ASSISTANT_ALIASES = {"assistant", "model", "gpt", "bot", "chatbot", "ai"}
_REASONING = ("reasoning_content", "thinking", "reasoning")


def checked_messages(value: Any, field: str) -> list[Message]:
    messages = _list_of_dicts(value, field, '[{"role": "user", "content": "Hi"}]')
    if not messages:
        raise Misfit("has no messages", (field,))
    for message in messages:
        if not isinstance(message.get("role"), str):
            raise Misfit(
                f'has a message with the keys {checks.listing(message)} and no "role". '
                'Give each a "role" and its "content" in a transform',
                (field,),
            )
    return [_as_templates_expect(message) for message in messages]


def checked_tools(value: Any, field: str) -> list[Any] | None:
    if value is None or (isinstance(value, str) and not value):
        return None
    return _list_of_dicts(value, field, '[{"type": "function", "function": ...}]')


def check_roles(messages: list[Message], template: str, has_marks: bool, field: str) -> None:
    """Under another name, the assistant's turns would silently get no loss."""
    for role in {message["role"] for message in messages} - _OTHER_ROLES - {"assistant"}:
        is_known = f'"{role}"' in template or f"'{role}'" in template
        if not is_known or (role.lower() in _ASSISTANT_ALIASES and not has_marks):
            raise Misfit(
                f"has the role {role!r}, which may or may not be the assistant's. In a transform, "
                'rename it to "assistant", "user", "system" or "tool"',
                (field,),
            )


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Plain data, with each text in it changed."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _list_of_dicts(value: Any, field: str, example: str) -> list[dict[str, Any]]:
    if isinstance(value, str):  # as a table holds it
        try:
            value = json.loads(value)
        except ValueError:
            raise Misfit(
                f"is text that is not JSON, but must be like {example}", (field,)
            ) from None
    plain = _plain(value, field)
    if not isinstance(plain, list) or not all(isinstance(each, dict) for each in plain):
        raise Misfit(f"must be a list of dicts, like {example}", (field,))
    return plain


def _plain(value: Any, field: str) -> Any:
    """Only JSON's types. The sandbox would let a template call other objects' methods."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {_plain(key, field): _plain(item, field) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, field) for item in value]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        return _plain(value.tolist(), field)
    raise Misfit(
        f"holds a {type(value).__name__}, but a chat template takes only what JSON can hold",
        (field,),
    )


def _as_templates_expect(message: Message) -> Message:
    """As in `transformers`: no key without a value, and reasoning under both its usual names."""
    message = {key: value for key, value in message.items() if value is not None}
    for name in _REASONING:
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message
