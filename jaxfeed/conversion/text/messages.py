"""Brings a row's messages and tools, in any usual dialect, to the form of `transformers`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.conversion.text.template import Message, user
from jaxfeed.conversion.text.tokenizing import without_surrogates
from jaxfeed.support import checks

REASONING = ("reasoning_content", "thinking", "reasoning")
_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant"}
_SHAREGPT_ROLES = _ROLES | {"observation": "tool", "function_response": "tool"}
_OTHER_ROLES = {"system", "developer", "user", "tool", "function", "ipython", "observation"}
_ASSISTANT_ALIASES = {"assistant", "model", "bot", "chatbot", "ai"}
_SYSTEM_ROLES = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text")
_PART_TYPES = {"image_url": "image", "input_image": "image", "video_url": "video"}
_WEIGHTS = ("weight", "loss_weight")
_CALL_KEYS = ("type", "id", "call_id", "index", "function", "name")
_EXAMPLE = '[{"role": "user", "content": "Hi"}]'


class BadChat(Exception):
    """The message follows the name of the field."""


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    unlearnt: set[int]  # the messages with a weight of 0, and those of the prompt, by their place


def clean_chat(value: Any, tools: Any, system: Any, prompt: Any) -> Chat:
    """The clean form of a row's conversation.

    Args:
        value: The messages, or their JSON.
        tools: The row's tools, if the template takes any.
        system: The row's "system", which opens a conversation that has no system message.
        prompt: The row's "prompt", which leads up to a conversation that starts with its answer.
    """
    given = _list_of_dicts(value, _EXAMPLE)
    if not given:
        raise BadChat("has no messages")
    # The prompt is of no use before a question, which may well repeat it.
    opening = given[:1] if _role(given[0]) in _SYSTEM_ROLES and given[1:] else []
    given, starts_with_answer = given[len(opening) :], is_answer(given[len(opening)])
    own, asked = len(given), _prompt_messages(prompt) if starts_with_answer else []
    given = opening + [each for each in asked if each not in opening] + given
    if _role(given[0]) not in _SYSTEM_ROLES and _has_content(system):
        given.insert(0, {"role": "system", "content": plain(system)})
    # Arrow gives each struct the keys of all others, so that even a question has "tool_calls".
    has_gained_nulls = any(
        each.get("tool_calls", ()) is None and each.get("role") != "assistant" for each in given
    )
    messages = [_clean_message(each, at, has_gained_nulls) for at, each in enumerate(given)]
    unlearnt = {at for at, each in enumerate(given) if _weight(each, at) == 0}
    unlearnt.update(range(len(given) - own))
    if starts_with_answer and not (asked or opening) and "user" not in map(_role, messages):
        raise BadChat(
            'has an answer but no question. In a transform, give the row a "prompt" with the text '
            "or the messages that lead up to it"
        )
    return Chat(messages, _clean_tools(tools, has_gained_nulls), unlearnt)


def is_answer(message: Message) -> bool:
    """Whether a message, in any dialect, is the assistant's."""
    return _role(message).lower() in _ASSISTANT_ALIASES


def _role(message: Message) -> str:
    role = str(message.get("role") or message.get("from") or "")
    return _ROLES.get(role, role)


def _has_content(value: Any) -> bool:
    """A table has None, NaN or an empty value where a row has none."""
    return isinstance(value, str | list | tuple | np.ndarray) and len(value) > 0


def _prompt_messages(prompt: Any) -> list[Message]:
    """A prompt holds messages in any way that a conversation does, or is a question's text."""
    if not _has_content(prompt):
        return []
    if not isinstance(prompt, str):
        return _list_of_dicts(prompt, _EXAMPLE, 'its "prompt"')
    with contextlib.suppress(BadChat):
        if (messages := _list_of_dicts(prompt, _EXAMPLE)) and all(map(_role, messages)):
            return messages
    return [user(plain(prompt))]


def clean_variables(value: Any) -> dict[str, Any]:
    """A row's "chat_template_kwargs"."""
    found = _parsed(value, "chat_template_kwargs", '{"enable_thinking": false}') if value else {}
    if not isinstance(found, dict):
        raise BadChat(f"has chat_template_kwargs that are no dict: {found!r:.40}")
    return {name: each for name, each in found.items() if each is not None}


def check_roles(messages: list[Message], template: str, has_marks: bool) -> None:
    """Under another name, the assistant's turns would silently get no loss."""
    for role in {message["role"] for message in messages} - _OTHER_ROLES - {"assistant"}:
        is_known = f'"{role}"' in template or f"'{role}'" in template
        if not is_known or (role.lower() in _ASSISTANT_ALIASES and not has_marks):
            raise BadChat(
                f"has the role {role!r}, which may or may not be the assistant's. In a transform, "
                'rename it to "assistant", "user", "system" or "tool"'
            )


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Plain data, with each text in it changed."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def plain(value: Any) -> Any:
    """Only JSON's types. The sandbox would let a template call other objects' methods."""
    if type(value) is str:
        return without_surrogates(value)
    if value is None or type(value) in (int, float, bool):
        return value
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufUO":
        return plain(value.tolist())
    raise BadChat(
        f"holds a {type(value).__name__}, but a chat template takes only what JSON can hold"
    )


def _parsed(value: Any, what: str, example: str) -> Any:
    """A value that a table may hold as its JSON."""
    try:
        return plain(json.loads(value) if isinstance(value, str) else value)
    except ValueError:
        raise BadChat(f"has {what} as text that is not JSON, but must be like {example}") from None


def _list_of_dicts(value: Any, example: str, what: str = "its messages") -> list[dict[str, Any]]:
    found = _parsed(value, what, example)
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise BadChat(f"must have {what} as a list of dicts, like {example}")
    return found


def _without_nulls(value: Any, but: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        items = value.items()
        return {k: _without_nulls(item, but) for k, item in items if item is not None or k in but}
    return [_without_nulls(item, but) for item in value] if isinstance(value, list) else value


def _clean_tools(value: Any, has_gained_nulls: bool) -> list[Any] | None:
    if value is None or (isinstance(value, str) and not value):
        return None
    tools = _list_of_dicts(value, '[{"type": "function", "function": ...}]', "its tools")
    # In a JSON schema, nothing else can be null on purpose.
    is_arrows = has_gained_nulls and not isinstance(value, str)
    tools = _without_nulls(tools, () if is_arrows else ("default", "const"))
    return [{"type": "function", "function": t} if "name" in t else t for t in tools] or None


def _weight(message: Message, number: int) -> float:
    found = next((message[key] for key in _WEIGHTS if message.get(key) is not None), 1)
    if found not in (0, 1):
        raise BadChat(
            f"has the weight {found!r} in message {number} (counted from 0), but a mask holds "
            "only 0 and 1. Round it in a transform"
        )
    return float(found)


def _clean_message(given: Message, number: int, has_gained_nulls: bool) -> Message:
    """As in `transformers`: no key without a value, and reasoning under both its usual names."""
    message = {k: value for k, value in given.items() if value is not None and k not in _WEIGHTS}
    roles = _ROLES
    if "role" not in message and "from" in message:
        roles, names = _SHAREGPT_ROLES, {"from": "role", "value": "content"}
        message = {names.get(key, key): value for key, value in message.items()}
    if not isinstance(role := message.get("role"), str):
        raise BadChat(
            f'has a message with the keys {checks.listing(message)} and no "role". '
            'Give each a "role" and its "content" in a transform'
        )
    message["role"] = roles.get(role, role)
    if role == "function_call":
        message |= {"content": "", "tool_calls": message.get("content")}
    elif call := message.pop("function_call", None):
        message["tool_calls"] = message.get("tool_calls") or call
    if _are_parts(message):
        message |= _of_parts(message["content"])
    if "content" not in message and "tool_calls" not in message:
        if unread := [key for key in message if key not in ("role", "name", *REASONING)]:
            raise BadChat(
                f'has no "content" in message {number} (counted from 0), but '
                f"{checks.listing(unread)}. Rename that in a transform"
            )
    if calls := message.pop("tool_calls", None):
        calls = _parsed(calls, "a call", '{"name": "f", "arguments": {}}')
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [_clean_call(call, has_gained_nulls) for call in calls]
    if thoughts := [message[name] for name in REASONING if name in message]:
        thought = next(filter(None, thoughts), thoughts[0])
        message |= {"thinking": message.get("thinking") or thought, "reasoning_content": thought}
    return message


def _are_parts(message: Message) -> bool:
    """A tool's result may be a list of any objects."""
    content = message.get("content")
    if not isinstance(content, list) or message["role"] != "tool":
        return isinstance(content, list)
    return bool(content) and all(isinstance(p, dict) and p.get("type") == "text" for p in content)


def _of_parts(given: list[Any]) -> Message:
    """The keys that a list of parts stands for. Parts that are all text become one text."""
    found: Message = {}
    parts: list[dict[str, Any]] = []
    for part in _without_nulls(given):
        part = part if isinstance(part, dict) else {"text": part}
        kind = part.get("type", "text")
        value = part.get("text", part.get("value", part.get(kind)))
        if kind in (*_TEXT_PARTS, *REASONING) and not isinstance(value, str):
            raise BadChat(f'has a part without its "text": {part!r:.60}')
        if kind in _TEXT_PARTS:
            parts.append({"type": "text", "text": value})
        elif kind in REASONING:
            found["reasoning_content"] = found.get("reasoning_content", "") + value
        elif kind == "tool_call":
            found.setdefault("tool_calls", []).append(_parsed(value, "a call", '{"name": "f"}'))
        else:
            parts.append(part | {"type": _PART_TYPES.get(kind, kind)})
    is_text = all(part["type"] == "text" for part in parts)
    return found | {"content": "".join(part["text"] for part in parts) if is_text else parts}


def _clean_call(call: Any, has_gained_nulls: bool) -> dict[str, Any]:
    if not isinstance(call, dict):
        raise BadChat(f"has a call that is no dict: {call!r:.60}")
    call = {key: value for key, value in call.items() if value is not None}
    if "function" not in call:
        function = {key: call.pop(key) for key in ("name", "arguments") if key in call}
        call = {"type": "function"} | call | {"function": function}
    if not isinstance(function := call["function"], dict) or not function.get("name"):
        raise BadChat(f'has a call without a "name": {call!r:.60}')
    function = {key: value for key, value in function.items() if value is not None}
    unread = [key for key in call | function if key not in _CALL_KEYS]
    if unread and "arguments" not in function:
        raise BadChat(
            f'has a call of {function["name"]} with no "arguments" beside its name, but '
            f"{checks.listing(unread)}. Rename that in a transform"
        )
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = _parsed(arguments, "the arguments of a call", '{"city": "Oslo"}')
    elif has_gained_nulls:
        arguments = _without_nulls(arguments)
    return dict(call) | {"function": function | {"arguments": arguments}}
