"""Tokenizes rows that hold conversations."""

from __future__ import annotations

import functools
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.chat import turns
from jaxfeed.conversion.chat.masks import mask_of
from jaxfeed.conversion.chat.messages import (
    check_roles,
    checked_messages,
    checked_tools,
    with_texts,
)
from jaxfeed.conversion.chat.template import (
    ChatTemplate,
    Message,
    Renderer,
    Span,
    TemplateFailure,
    Uncertain,
)
from jaxfeed.conversion.tokenizer_model import Model, load_model, pattern_of
from jaxfeed.conversion.tokenizing import (
    HAS_NO_ANSWER,
    HOLDS_SPECIAL_TOKENS,
    TOKENS,
    Tokenizer,
    cannot_be_plain,
)
from jaxfeed.conversion.widening import Misfit
from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Column, Columns

_log = logging.getLogger("jaxfeed")

ASSISTANT, _TOOLS = "assistant", "tools"
_BREAK = "\ufdd0"  # a code point that Unicode keeps for a program's own use
_ADVICE = (
    "Use a copy of the tokenizer whose chat_template.jinja has {% generation %} and "
    "{% endgeneration %} around each answer and the token that ends it"
)


@dataclass(frozen=True)
class ChatTokenizer(Tokenizer):
    template: ChatTemplate

    @property
    def columns(self) -> Columns:
        return super().columns | {ASSISTANT: Column(fields.Array(bool, (None,)))}

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"chat": self.template.identity}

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
        render = self.template.renderer()
        try:
            if render.has_marks:
                _warn_if_marks_omit_the_end(render, model, name)
            else:
                _style(self.data, self.template, False)
        except (TemplateFailure, Uncertain) as error:
            raise InputError(
                f"With {name}, the assistant's tokens cannot be told for certain: {error}. "
                f"{_ADVICE}."
            ) from error
        return self

    def apply(self, rows: list[Any], counts: Counter[str]) -> list[Any]:
        return [self._tokenized_or_misfit(row, counts) for row in rows]

    def _tokenized_or_misfit(self, row: Any, counts: Counter[str]) -> dict[str, Any] | Misfit:
        try:
            return self._tokenized(row, counts)
        except Misfit as misfit:
            return misfit
        except TemplateFailure as error:
            problem = f"made the chat template fail with {error}"
        except Uncertain as error:
            problem = f"has answers whose tokens cannot be told for certain: {error}. {_ADVICE}"
        except UnicodeError as error:
            problem = f"is not valid Unicode, which the tokenizer needs: {error}"
        except RecursionError:
            problem = "is nested too deeply"
        return Misfit(problem, (self.field,))

    def _tokenized(self, row: Any, counts: Counter[str]) -> dict[str, Any]:
        self.check_fields(row, "chat")
        messages, tools = checked_messages(field_paths.value_of(self.field, row), self.field), None
        if self.template.takes_tools and _TOOLS in row:
            row = dict(row)
            tools = checked_tools(row.pop(_TOOLS), _TOOLS)
        model, render = load_model(self.data, False), self.template.renderer(tools)
        text = render(messages)
        text.encode()  # refuses lone surrogates
        broken = with_texts([messages, tools], functools.partial(_break_special_tokens, model))
        has_special = broken != [messages, tools]
        if has_special and self.is_plain:
            model, (messages, tools) = load_model(self.data, False, _BREAK), broken
            render, whole = self.template.renderer(tools), text
            text = render(messages)
            if text.replace(_BREAK, "") != whole:
                raise cannot_be_plain(self.field)
        ids = model.encode_one(text)
        if has_special and self.is_plain and _has_become_an_id(model, ids, text):
            raise cannot_be_plain(self.field)
        mask = mask_of(model, text, ids, self._spans(render, messages, text, tools is not None))
        counts[HOLDS_SPECIAL_TOKENS] += has_special and not self.is_plain
        counts[HAS_NO_ANSWER] += not mask.any()
        return self.replaced(row, {TOKENS: np.array(ids, self.dtype), ASSISTANT: mask})

    def _spans(
        self, render: Renderer, messages: list[Message], text: str, has_tools: bool
    ) -> list[Span]:
        check_roles(messages, render.source, render.has_marks, self.field)
        if render.has_marks:
            return render.marked_spans(messages, text)
        return turns.assistant_spans(
            render, _style(self.data, self.template, has_tools), messages, text
        )


def _break_special_tokens(model: Model, text: str) -> str:
    return model.special_pattern.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)


def _has_become_an_id(model: Model, ids: list[int], text: str) -> bool:
    """Whether a special token that was broken in `text` has become its id all the same."""
    whole, given = Counter(model.special_pattern.findall(text)), Counter(ids)
    spelled = set(model.special_pattern.findall(text.replace(_BREAK, "")))
    return any(given[model.special_tokens[token]] > whole[token] for token in spelled)


@functools.lru_cache(4)
def _style(data: bytes, template: ChatTemplate, has_tools: bool) -> turns.TurnStyle:
    render = template.renderer([] if has_tools else None)
    return turns.TurnStyle.of(render, tuple(load_model(data, False).added_tokens))


def _warn_if_marks_omit_the_end(render: Renderer, model: Model, name: str) -> None:
    messages = [turns.user("Hello?"), turns.assistant("Hello!")]
    try:
        text = render(messages)
    except TemplateFailure:
        return  # it may need messages of another form
    marked = "".join(text[start:end] for start, end in render.marked_spans(messages, text))
    if not pattern_of(model.added_tokens).search(marked.rpartition("Hello!")[2]):
        _log.warning(
            f"The generation marks in the chat template of {name} leave out the token that ends "
            f"an answer, so the mask does too, and a model will not learn to stop. {_ADVICE}."
        )
