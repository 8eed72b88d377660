"""Tokenizes rows that hold conversations."""

from __future__ import annotations

import bisect
import contextlib
import functools
import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.conversion.text import turns
from jaxfeed.conversion.text.content_check import ContentCheck, Lost
from jaxfeed.conversion.text.masks import mask_of
from jaxfeed.conversion.text.messages import (
    BadChat,
    Chat,
    check_roles,
    clean_chat,
    clean_variables,
    with_texts,
)
from jaxfeed.conversion.text.template import (
    CharacterRange,
    ChatTemplate,
    Message,
    Renderer,
    TemplateFailure,
    Uncertain,
)
from jaxfeed.conversion.text.tokenizer_model import Model, load_model, pattern_of
from jaxfeed.conversion.text.tokenizing import Tokenizer
from jaxfeed.errors import InputError
from jaxfeed.fields import Array
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.widening import Misfit

_TOOLS, _VARIABLES = "tools", "chat_template_kwargs"
_BREAK = "\ufdd0"  # a code point that Unicode keeps for a program's own use
_ADVICE = (
    "Use a copy of the tokenizer whose chat_template.jinja has {% generation %} and "
    "{% endgeneration %} around each answer and the token that ends it"
)


@dataclass(frozen=True)
class ChatTokenizer(Tokenizer):
    template: ChatTemplate
    variables: dict[str, Any]  # for the template
    learns_last: bool

    @property
    def columns(self) -> Columns:
        flags = Column(Array(bool, (None,)))
        return super().columns | {self._mask_name(field): flags for field in self.fields}

    def _mask_name(self, field: str) -> str:
        return f"{field}_assistant" if self.keeps_names else "assistant"

    def identity(self) -> dict[str, Any]:
        return super().identity() | {
            "chat": self.template.identity,
            "chat_rules": 2,  # raise it whenever a chat would get other tokens or another mask
            "chat_options": self.variables,
            "learn": "last" if self.learns_last else None,
        }

    def checked(self) -> ChatTokenizer:
        """Tries a short conversation, so that a template that cannot serve fails at once."""
        name, model = self.record["name"], load_model(self.data, False)
        if not model.is_json:
            raise InputError(
                f"chat needs a tokenizer.json, but {name} is a SentencePiece model, which does not "
                "read special tokens. Save it with transformers' save_pretrained."
            )
        for token in self.template.tokens.values():
            if token and token not in model.added_tokens and token in self.template.default:
                raise InputError(
                    f"The settings of {name} name the token {token!r}, which its tokenizer.json "
                    "lacks. Save it again with transformers' save_pretrained."
                )
        try:
            setting = self._setting(self.variables, has_tools=False)
            _ = setting.render.has_marks or setting.style
        except (TemplateFailure, Uncertain) as error:
            raise InputError(
                f"With {name}, the assistant's tokens cannot be told for certain: {error}. "
                f"{_ADVICE}."
            ) from error
        return self

    def _setting(self, variables: dict[str, Any], has_tools: bool) -> _Setting:
        return _setting(self.data, self.template, json.dumps(variables), has_tools)

    def apply(self, rows: list[Any]) -> list[Any]:
        return list(map(self._tokenized_or_misfit, rows))

    def _tokenized_or_misfit(self, given: Any) -> dict[str, Any] | Misfit:
        used = (_TOOLS, _VARIABLES) if self.template.takes_tools else (_VARIABLES,)
        row, template = {k: v for k, v in given.items() if k not in used}, self._template_name
        for field in self.fields:
            try:
                self.check_field(given, field, "chat")
                ids, mask = self._tokenized(given, field)
                row = self.replaced(
                    row, field, {self.name_of(field): ids, self._mask_name(field): mask}
                )
                continue
            except Misfit as misfit:
                return misfit
            except BadChat as error:
                problem = str(error)
            except Lost as lost:
                problem = (
                    f"would lose the {lost.what} of message {lost.number} (counted from 0), since "
                    f"{template} does not show it. Change the message in a transform, or use "
                    "another template"
                )
            except Uncertain as error:
                problem = f"has answers whose tokens cannot be told for certain: {error}. {_ADVICE}"
            except TemplateFailure as error:
                problem = f"made {template} fail with {error}"
            except RecursionError:
                problem = "is nested too deeply"
            return Misfit(problem, (field,))
        return row

    @property
    def _template_name(self) -> str:
        return f"the chat template of {self.record['name']}"

    def _tokenized(self, row: Any, field: str) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        variables = self.variables | clean_variables(row.get(_VARIABLES))
        tools = row.get(_TOOLS) if self.template.takes_tools else None
        tools = variables.pop(_TOOLS, None) if tools is None else tools
        prompt = None if field == "prompt" else row.get("prompt")
        chat = clean_chat(field_paths.value_of(field, row), tools, row.get("system"), prompt)
        setting, model = (
            self._setting(variables, chat.tools is not None),
            load_model(self.data, False),
        )
        render = setting.render.with_tools(chat.tools)
        check_roles(chat.messages, render.source, render.has_marks)
        text, messages = _checked_rendering(setting, render, chat.messages)
        if self.special_tokens != "parse":
            break_tokens = functools.partial(_break_special_tokens, model)
            given = [messages, chat.tools]
            if (broken := with_texts(given, break_tokens)) != given:
                if self.special_tokens is None:
                    raise self.special_token_in(field, json.dumps(given, ensure_ascii=False))
                model, (messages, tools) = load_model(self.data, False, _BREAK), broken
                render, whole = render.with_tools(tools), text
                text = render.whole(messages)
                if text.replace(_BREAK, "") != whole or _has_become_an_id(model, text):
                    raise self.special_token_in(field, whole)
        ids = model.encode_one(text)
        mask = mask_of(model, text, ids, self._learnt(chat, setting.spans(render, messages, text)))
        if not mask.any() and not render.prompts:
            raise BadChat(
                "has no answer to learn. Drop it in a transform. If it is a prompt, pass "
                'chat_options={"add_generation_prompt": True}'
            )
        return np.array(ids, self.dtype), mask

    def _learnt(self, chat: Chat, spans: list[CharacterRange]) -> list[CharacterRange]:
        answers = [at for at, each in enumerate(chat.messages) if each["role"] == "assistant"]
        learnt = set(answers[-1:] if self.learns_last else answers) - chat.unlearnt
        if len(learnt) == len(answers):
            return spans
        if len(spans) != len(answers):
            raise Uncertain("the template has not one generation block for each answer")
        return [span for at, span in zip(answers, spans, strict=True) if at in learnt]


class _Setting:
    """What is found out once about a template with some variables."""

    def __init__(self, data: bytes, render: Renderer) -> None:
        self.render, self.check = render, ContentCheck()
        self._added_tokens = tuple(load_model(data, False).added_tokens)
        self._ending = re.compile(rf"\s*(?:{pattern_of(self._added_tokens).pattern})")

    @functools.cached_property
    def style(self) -> turns.TurnStyle:
        return turns.TurnStyle.of(self.render, self._added_tokens)

    def spans(self, render: Renderer, messages: list[Message], text: str) -> list[CharacterRange]:
        """Each answer, with the token that ends it: without that, a model never learns to stop."""
        if render.has_marks:
            spans = render.marked_spans(messages, text)
        else:
            spans = turns.assistant_spans(render, self.style, messages, text)
        limits = [span.start for span in spans[1:]] + [len(text)]
        for at, ((start, end), limit) in enumerate(zip(spans, limits, strict=False)):
            is_open = not text[start:end].rstrip().endswith(self._added_tokens)
            if is_open or not (render.has_marks or self.style.has_ending):
                if found := self._ending.match(text, end, limit):
                    spans[at] = CharacterRange(start, found.end())
        return spans


@functools.lru_cache(16)
def _setting(data: bytes, template: ChatTemplate, variables: str, has_tools: bool) -> _Setting:
    return _Setting(data, template.renderer(json.loads(variables), has_tools))


def _checked_rendering(
    setting: _Setting, render: Renderer, messages: list[Message]
) -> tuple[str, list[Message]]:
    """The text, and the messages less the reasoning that it leaves out."""
    for number, message in enumerate(messages):
        content = message.get("content")
        if isinstance(content, list) and message["role"] != "tool":
            if kinds := [part["type"] for part in content if not render.shows_part(part["type"])]:
                raise Lost(number, kinds[0])
    try:
        text = render.whole(messages)
    except TemplateFailure as failure:
        number = bisect.bisect(
            range(len(messages) - 1), False, key=lambda n: _fails(render, messages[: n + 1])
        )
        with contextlib.suppress(TemplateFailure):  # an earlier message may be the first at fault
            setting.check.shown(render, messages[:number], render.whole(messages[:number]))
        raise TemplateFailure(f"{failure}, at message {number} (counted from 0)") from failure
    shown = setting.check.shown(render, messages, text)
    is_same = shown != messages and not _fails(render, shown) and render.whole(shown) == text
    return text, shown if is_same else messages


def _fails(render: Renderer, messages: list[Message]) -> bool:
    try:
        render.whole(messages)
    except TemplateFailure:
        return True
    return False


def _break_special_tokens(model: Model, text: str) -> str:
    return model.special_pattern.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)


def _has_become_an_id(model: Model, text: str) -> bool:
    """Whether a special token that was broken in `text` becomes its id all the same."""
    whole, given = Counter(model.special_pattern.findall(text)), Counter(model.encode_one(text))
    spelled = set(model.special_pattern.findall(text.replace(_BREAK, "")))
    return any(given[model.special_tokens[token]] > whole[token] for token in spelled)
