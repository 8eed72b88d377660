"""Checks that what a message says is in its rendering. Templates drop what they do not expect.

A text is looked for as it is, or else word by word, since templates trim and escape. A short text
may be found by chance, so each shape of conversation is also rendered once with made-up words.
"""

from __future__ import annotations

import bisect
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from jaxfeed.conversion.text.messages import REASONING
from jaxfeed.conversion.text.template import PROBE, Message, Renderer, TemplateFailure, user

_WORD = re.compile(r"[a-z0-9]+")
_NEARBY = 4096  # characters that a template may put before a message
_MOST_SHAPES = 4096


class Lost(Exception):
    """A part of a message is not in the rendering. It has the message's number, and the part."""


class ContentCheck:
    """For one template with one set of variables."""

    def __init__(self) -> None:
        self._shown_parts = {"text"}
        self._reasons_in_calls: dict[Any, bool] = {}  # for each shape that has passed

    def rendering(self, render: Renderer, messages: list[Message]) -> tuple[str, list[Message]]:
        """The text, and the messages less the reasoning that it leaves out. It raises `Lost`."""
        for number, message in enumerate(messages):
            if isinstance(message.get("content"), list) and message["role"] != "tool":
                for kind in (part["type"] for part in message["content"]):
                    if kind not in self._shown_parts and not _shows_part(render, kind):
                        raise Lost(number, kind)
                    self._shown_parts.add(kind)
        try:
            text = render.whole(messages)
        except TemplateFailure as failure:
            number = bisect.bisect(
                range(len(messages) - 1), False, key=lambda n: _fails(render, messages[: n + 1])
            )
            with contextlib.suppress(TemplateFailure):  # an earlier message may be lost already
                self.shown(render, messages[:number], render.whole(messages[:number]))
            raise TemplateFailure(f"{failure}, at message {number} (counted from 0)") from failure
        shown = self.shown(render, messages, text)
        is_same = shown != messages and render.attempt(shown, render.prompts) == text
        return text, shown if is_same else messages

    def shown(self, render: Renderer, messages: list[Message], text: str) -> list[Message]:
        """The messages, less the earlier reasoning that `text` leaves out. It raises `Lost`."""
        shape = tuple(map(_shape, messages))
        if (reasons_in_calls := self._reasons_in_calls.get(shape)) is None:
            if len(self._reasons_in_calls) >= _MOST_SHAPES:
                self._reasons_in_calls.clear()
            reasons_in_calls = self._reasons_in_calls[shape] = _try_made_up_words(render, messages)
        finder, kept = _TextFinder(text), list(messages)
        for number, message in enumerate(messages):
            is_last = number == len(messages) - 1 and not render.prompts
            for what, said in _said(message):
                is_reasoning = what in ("reasoning", "thought") or (
                    what == "text" and reasons_in_calls and "tool_calls" in message
                )
                if is_last or not is_reasoning:
                    if not finder.has(said, moves=message["role"] != "system"):
                        raise Lost(number, what.replace("thought", "reasoning"))
                elif what != "thought" and not finder.has_nearby(said):
                    kept[number] = {k: v for k, v in kept[number].items() if k not in REASONING}
                    kept[number] |= {"content": ""} if what == "text" else {}
        return kept


def _shows_part(render: Renderer, kind: str) -> bool:
    """Whether it has a place for a part such as "image". Many print Python's `repr` of it."""
    text = {"type": "text", "text": PROBE}
    with_it, alone = render.attempt([user([{"type": kind}, text])]), render.attempt([user([text])])
    return PROBE in with_it and "'type'" not in with_it and with_it != alone


def _fails(render: Renderer, messages: list[Message]) -> bool:
    try:
        render.whole(messages)
    except TemplateFailure:
        return True
    return False


def _shape(message: Message) -> Any:
    content = message.get("content")
    kind = (
        tuple(map(_type_of, content)) if isinstance(content, list) else (type(content), not content)
    )
    return message["role"], kind, len(message.get("tool_calls", ())), "thinking" in message


def _type_of(part: Any) -> Any:
    return str(part.get("type")) if isinstance(part, dict) else None


def _said(message: Message) -> Iterator[tuple[str, str]]:
    """All that a message says, each with a word for what it is."""
    if reasoning := message.get("reasoning_content"):
        yield "reasoning", str(reasoning)
    content = message.get("content")
    for text in [part.get("text") for part in _parts(content)] or _texts_in(content):
        if text and message["role"] == "assistant" and "</think>" in text:
            thought, _, text = text.rpartition("</think>")
            yield "thought", thought.replace("<think>", "")
        if text:
            yield "text", text
    for call in message.get("tool_calls", ()):
        yield "call", str(call["function"]["name"])
        yield from (("arguments", text) for text in _texts_in(call["function"]["arguments"]))


def _parts(content: Any) -> list[dict[str, Any]]:
    """The content, if it is a list of parts. A tool's result may be a list of anything."""
    kinds = set(map(_type_of, content)) if isinstance(content, list) else {None}
    return content if kinds <= {"text", "image", "video", "audio"} else []


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [each for item in value.items() for each in item]
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str) or type(value) is int:
        yield str(value)


class _TextFinder:
    """Looks for texts in their order, so that all of them cost one pass over the rendering."""

    def __init__(self, text: str) -> None:
        self._text, self._lowered, self._at = text, "", 0

    def has_nearby(self, said: str, moves: bool = True) -> bool:
        said = said.strip()
        found = self._text.find(said, self._at, self._at + len(said) + _NEARBY)
        if found >= 0 and moves:
            self._at = found + len(said)
        return found >= 0

    def has(self, said: str, moves: bool) -> bool:
        if self.has_nearby(said, moves):
            return True
        self._lowered = self._lowered or self._text.lower()
        words = _WORD.findall(said.lower())
        # A template may sort arguments, or move a message, so look further back step by step.
        for start in (self._at, max(0, self._at - _NEARBY), 0):
            if (end := self._end_of(words, start)) is not None:
                self._at = max(self._at, end) if moves else self._at
                return bool(words) or said.strip() in self._text or _is_escaped(said, self._text)
        return False

    def _end_of(self, words: list[str], at: int) -> int | None:
        for word in words:
            if (at := self._lowered.find(word, at)) < 0:
                return None
            at += len(word)
        return at


def _is_escaped(said: str, text: str) -> bool:
    """For a text without any Latin letter or digit, of which some letters may still show."""
    letters = re.findall(r"\w+", said)
    return all(
        each in text or json.dumps(each)[1:-1] in text for each in letters[:1] + letters[-1:]
    )


def _try_made_up_words(render: Renderer, messages: list[Message]) -> bool:
    """Raises `Lost` if the template would lose a part of any conversation of this shape.

    Returns:
        Whether the text beside a call is the template's reasoning, which later turns drop.
    """
    wanted: dict[str, tuple[int, str]] = {}

    def word(number: int, what: str) -> str:
        wanted[made := f"qz{len(wanted)}probe"] = number, what
        return made

    probes = []
    for number, message in enumerate(messages):
        probe, content = dict(message), message.get("content")
        if parts := _parts(content):
            probe["content"] = [
                part | {"text": word(number, "text")} if part.get("text") else part
                for part in parts
            ]
        elif content and isinstance(content, str):
            probe["content"] = word(number, "text")
        calls = []
        for call in message.get("tool_calls", ()):
            function = {"name": word(number, "call"), "arguments": {"a": word(number, "arguments")}}
            calls.append(call | {"function": function})
        probes.append(probe | {"tool_calls": calls} if calls else probe)
    reasons_in_calls = False
    with contextlib.suppress(TemplateFailure):  # it may insist on real names or forms
        found = set(re.findall(r"qz\d+probe", render.whole(probes).lower()))
        for made, (number, what) in wanted.items():
            if made not in found:
                is_beside_call = what == "text" and "tool_calls" in messages[number]
                if not (
                    is_beside_call and (reasons_in_calls or made in render(probes[: number + 1]))
                ):
                    raise Lost(number, what)
                reasons_in_calls = True
    return reasons_in_calls
