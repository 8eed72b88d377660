"""Checks that what a message says is in its rendering. Templates drop what they do not expect.

A text is looked for as it is, or else word by word, since templates trim and escape. A short text
may be found by chance, so each shape of conversation is also rendered once with made-up words.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxfeed.conversion.text.messages import REASONING
from jaxfeed.conversion.text.template import Message, Renderer, TemplateFailure

_WORD = re.compile(r"[a-z0-9]+")
_NEARBY = 4096  # characters that a template may put before a message
_MOST_SHAPES = 4096


class Lost(Exception):
    """A part of a message is not in the rendering."""

    def __init__(self, number: int, what: str) -> None:
        super().__init__(number, what)
        self.number, self.what = number, what


class _Shown(NamedTuple):
    lost: Lost | None
    # Whether the text beside a call is the template's reasoning, which later turns drop.
    reasons_in_calls: bool = False


class ContentCheck:
    """For one template with one set of variables."""

    def __init__(self) -> None:
        self._shown: dict[Any, _Shown] = {}

    def shown(self, render: Renderer, messages: list[Message], text: str) -> list[Message]:
        """The messages, less the earlier reasoning that `text` leaves out. It raises `Lost`."""
        shape = tuple(map(_shape, messages))
        if (shown := self._shown.get(shape)) is None:
            if len(self._shown) >= _MOST_SHAPES:
                self._shown.clear()
            shown = self._shown[shape] = _with_made_up_words(render, messages)
        if shown.lost:
            raise Lost(shown.lost.number, shown.lost.what)
        finder, kept = _TextFinder(text), list(messages)
        for number, message in enumerate(messages):
            is_last = number == len(messages) - 1 and not render.prompts
            for what, said in _said(message):
                is_reasoning = what in ("reasoning", "thought") or (
                    what == "text" and shown.reasons_in_calls and "tool_calls" in message
                )
                if is_last or not is_reasoning:
                    if not finder.has(said, moves=message["role"] != "system"):
                        raise Lost(number, what.replace("thought", "reasoning"))
                elif what != "thought" and not finder.has_nearby(said):
                    kept[number] = {k: v for k, v in kept[number].items() if k not in REASONING}
                    kept[number] |= {"content": ""} if what == "text" else {}
        return kept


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
    is_parts = isinstance(content, list) and all(map(_is_part, content))
    for text in [part.get("text") for part in content or ()] if is_parts else _texts_in(content):
        if text and message["role"] == "assistant" and "</think>" in text:
            thought, _, text = text.rpartition("</think>")
            yield "thought", thought.replace("<think>", "")
        if text:
            yield "text", text
    for call in message.get("tool_calls", ()):
        yield "call", str(call["function"]["name"])
        yield from (("arguments", text) for text in _texts_in(call["function"]["arguments"]))


def _is_part(part: Any) -> bool:
    return _type_of(part) in ("text", "image", "video", "audio")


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


def _with_made_up_words(render: Renderer, messages: list[Message]) -> _Shown:
    """What the template shows of any conversation of this shape."""
    wanted: dict[str, tuple[int, str]] = {}

    def word(number: int, what: str) -> str:
        wanted[made := f"qz{len(wanted)}probe"] = number, what
        return made

    probes = []
    for number, message in enumerate(messages):
        probe, content = dict(message), message.get("content")
        if isinstance(content, list) and all(map(_is_part, content)):
            probe["content"] = [
                part | {"text": word(number, "text")} if part.get("text") else part
                for part in content
            ]
        elif content and isinstance(content, str):
            probe["content"] = word(number, "text")
        calls = [
            call
            | {
                "function": {
                    "name": word(number, "call"),
                    "arguments": {"a": word(number, "arguments")},
                }
            }
            for call in message.get("tool_calls", ())
        ]
        probes.append(probe | {"tool_calls": calls} if calls else probe)
    reasons_in_calls = False
    with contextlib.suppress(TemplateFailure):  # it may insist on real names or forms
        found = set(re.findall(r"qz\d+probe", render.whole(probes).lower()))
        for made, (number, what) in wanted.items():
            if made not in found:
                is_beside_call = what == "text" and "tool_calls" in messages[number]
                if is_beside_call and (reasons_in_calls or made in render(probes[: number + 1])):
                    reasons_in_calls = True
                else:
                    return _Shown(Lost(number, what))
    return _Shown(None, reasons_in_calls)
