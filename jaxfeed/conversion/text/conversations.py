"""Tokenizes rows that hold conversations."""

from __future__ import annotations

import functools
import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxfeed.conversion.text.content_check import ContentCheck, Lost
from jaxfeed.conversion.text.masks import mask_of
from jaxfeed.conversion.text.messages import (
    BadChat,
    Chat,
    check_roles,
    clean_chat,
    clean_variables,
    is_answer,
    with_texts,
)
from jaxfeed.conversion.text.template import ChatTemplate, Renderer, TemplateFailure
from jaxfeed.conversion.text.tokenizer_model import Model, load_model
from jaxfeed.conversion.text.tokenizing import Tokenizer
from jaxfeed.conversion.text.turns import AnswerFinder, Uncertain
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
            "chat_rules": 3,  # raise it whenever a chat would get other tokens or another mask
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
            _prepared(self.data, self.template, json.dumps(self.variables), False)
        except (TemplateFailure, Uncertain) as error:
            raise InputError(
                f"With {name}, the assistant's tokens cannot be told for certain: {error}. "
                f"{_ADVICE}."
            ) from error
        return self

    def apply(self, rows: list[Any]) -> list[Any]:
        return list(map(self._tokenized_or_misfit, rows))

    def _tokenized_or_misfit(self, given: Any) -> dict[str, Any] | Misfit:
        used = (_TOOLS, _VARIABLES) if self.template.takes_tools else (_VARIABLES,)
        row = {name: value for name, value in given.items() if name not in used}
        template = f"the chat template of {self.record['name']}"
        try:
            for field in self.fields:
                self.check_field(given, field, "chat")
                row = self.replaced(row, field, self._tokenized(given, field))
            return row
        except Misfit as misfit:
            return misfit
        except BadChat as error:
            problem = str(error)
        except Lost as lost:
            number, what = lost.args
            problem = (
                f"would lose the {what} of message {number} (counted from 0), since {template} "
                "does not show it. Change the message in a transform, or use another template"
            )
        except Uncertain as error:
            problem = f"has answers whose tokens cannot be told for certain: {error}. {_ADVICE}"
        except TemplateFailure as error:
            problem = f"made {template} fail with {error}"
        except RecursionError:
            problem = "is nested too deeply"
        return Misfit(problem, (field,))

    def _tokenized(self, row: Any, field: str) -> dict[str, NDArray[Any]]:
        """The tokens and the mask of one field, by their names."""
        variables = self.variables | clean_variables(row.get(_VARIABLES))
        tools = row.get(_TOOLS) if self.template.takes_tools else None
        tools = variables.pop(_TOOLS, None) if tools is None else tools
        prompt = None if field == "prompt" else row.get("prompt")
        chat = clean_chat(field_paths.value_of(field, row), tools, row.get("system"), prompt)
        has_tools = chat.tools is not None
        render, check, finder = _prepared(
            self.data, self.template, json.dumps(variables), has_tools
        )
        render, model = render.with_tools(chat.tools), load_model(self.data, False)
        check_roles(chat.messages, render.source, render.has_marks)
        text, messages = check.rendering(render, chat.messages)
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
        mask = mask_of(model, text, ids, self._learnt(chat, finder.spans(render, messages, text)))
        if not mask.any() and not render.prompts:
            raise BadChat(
                "has no answer to learn. Drop it in a transform. If it is a prompt, pass "
                'chat_options={"add_generation_prompt": True}'
            )
        return {self.name_of(field): np.array(ids, self.dtype), self._mask_name(field): mask}

    def _learnt(self, chat: Chat, spans: list[range]) -> list[range]:
        answers = [at for at, each in enumerate(chat.messages) if is_answer(each)]
        learnt = set(answers[-1:] if self.learns_last else answers) - chat.unlearnt
        if len(learnt) == len(answers):
            return spans
        if len(spans) != len(answers):
            raise Uncertain("the template has not one generation block for each answer")
        return [span for at, span in zip(answers, spans, strict=True) if at in learnt]


@functools.lru_cache(16)
def _prepared(
    data: bytes, template: ChatTemplate, variables: str, has_tools: bool
) -> tuple[Renderer, ContentCheck, AnswerFinder]:
    """What is found out once about a template with the variables of this JSON."""
    render = template.renderer(json.loads(variables), has_tools)
    return render, ContentCheck(), AnswerFinder(render, tuple(load_model(data, False).added_tokens))


def _break_special_tokens(model: Model, text: str) -> str:
    return model.special_pattern.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)


def _has_become_an_id(model: Model, text: str) -> bool:
    """Whether a special token that was broken in `text` becomes its id all the same."""
    whole, given = Counter(model.special_pattern.findall(text)), Counter(model.encode_one(text))
    spelled = set(model.special_pattern.findall(text.replace(_BREAK, "")))
    return any(given[model.special_tokens[token]] > whole[token] for token in spelled)
