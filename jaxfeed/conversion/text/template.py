"""Renders a tokenizer's chat template in Jinja's sandbox, as `transformers` does."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from jaxfeed.conversion.text.tokenizer_model import TokenizerFiles
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

Message = dict[str, Any]

_MARK = "jaxfeed_generation_mark"
_PROBE = "Qz1probe"


class TemplateFailure(Exception):
    """The template raised."""


class Uncertain(Exception):
    """The assistant's part of a text cannot be told. The message is a clause that says why."""


class CharacterRange(NamedTuple):
    """Characters of a rendered conversation."""

    start: int
    end: int


@dataclass(frozen=True)
class Renderer:
    """One template, with all that it gets besides the messages."""

    source: str
    variables: dict[str, Any]
    needs_parts: bool = False  # whether it shows content only as a list of parts

    def __call__(self, messages: list[Message], prompt: bool = False, mark: str = "") -> str:
        """`prompt` asks for the opening of an answer. `mark` is put around generation blocks."""
        template = _compiled(self.source)
        if self.needs_parts:
            messages = list(map(_with_parts, messages))
        own = {"messages": messages, "add_generation_prompt": prompt, _MARK: mark}
        try:
            return str(template.render(self.variables | own))
        except Exception as error:
            raise TemplateFailure(f"{type(error).__name__}: {error}") from error

    def whole(self, messages: list[Message], mark: str = "") -> str:
        """The text that is to be tokenized."""
        return self(messages, self.prompts, mark)

    @property
    def prompts(self) -> bool:
        """Whether that text ends with the opening of an answer."""
        return bool(self.variables.get("add_generation_prompt"))

    def with_tools(self, tools: list[Any] | None) -> Renderer:
        return dataclasses.replace(self, variables=self.variables | {"tools": tools})

    def shows_part(self, kind: str) -> bool:
        """Whether it has a place for a part such as "image". Many print Python's `repr` of it."""
        if kind not in (known := _shown_parts(self.source)):
            text = {"type": "text", "text": _PROBE}
            with_it, alone = self.question([{"type": kind}, text]), self.question([text])
            known[kind] = _PROBE in with_it and "'type'" not in with_it and with_it != alone
        return kind == "text" or known[kind]

    def question(self, content: Any) -> str:
        """The rendering of one message from the user, or "" if the template refuses it."""
        with contextlib.suppress(TemplateFailure):
            return self([{"role": "user", "content": content}])
        return ""

    @property
    def has_marks(self) -> bool:
        return _has_marks(self.source)

    def marked_spans(self, messages: list[Message], text: str) -> list[CharacterRange]:
        """What the template's generation blocks give of `text`, its rendering of `messages`."""
        mark = unused_word(text)
        parts = self.whole(messages, mark).split(mark)
        if "".join(parts) != text or len(parts) % 2 == 0:
            raise Uncertain("the template changes what its generation blocks give")
        ends = list(itertools.accumulate(map(len, parts)))
        return [
            CharacterRange(start, end) for start, end in zip(ends[::2], ends[1::2], strict=False)
        ]


@dataclass(frozen=True)
class ChatTemplate:
    """A tokenizer's templates, and the special tokens that they may name."""

    default: str
    for_tools: str
    tokens: dict[str, str] = field(hash=False)
    # For templates that print the date. It is read once, so that all workers agree.
    now: datetime.datetime

    @classmethod
    def of(cls, files: TokenizerFiles) -> ChatTemplate:
        by_name = _sources(files)
        if not isinstance(by_name.get("default"), str):
            raise InputError(
                f"The tokenizer {files.name} has no chat template. Use that of an instruct model, "
                "or a folder with the tokenizer's files and a chat_template.jinja."
            )
        named = files.named_tokens()
        template = cls(
            by_name["default"],
            by_name.get("tool_use") or by_name["default"],
            {name: token for name, token in named.items() if token is not None},
            datetime.datetime.now(),
        )
        for source in (template.default, template.for_tools):
            # transformers would take such a token from the tokenizer's Python class.
            if unnamed := _variables(source) & ({"bos_token", "eos_token"} - named.keys()):
                raise InputError(
                    f"The chat template of {files.name} uses {min(unnamed)}, which its "
                    "tokenizer_config.json does not name. Add it there, as null if there is none."
                )
        return template

    @property
    def identity(self) -> str:
        return digest(self.default, self.for_tools, self.tokens)

    @property
    def takes_tools(self) -> bool:
        return self.for_tools != self.default or "tools" in _variables(self.for_tools)

    def check_uses(self, names: Iterable[str]) -> None:
        used = _variables(self.default) | _variables(self.for_tools) | {"add_generation_prompt"}
        for name in names:
            if name not in used or name == "messages":
                raise InputError(
                    f"The chat template takes no {name!r}.{checks.suggest(name, used)} Leave it "
                    "out of chat_options."
                )

    def renderer(self, variables: dict[str, Any], has_tools: bool) -> Renderer:
        def strftime_now(format: str) -> str:  # a method would hand out its object
            return self.now.strftime(format)

        usual = {"documents": None, "strftime_now": strftime_now}
        variables = self.tokens | usual | variables | {"tools": [] if has_tools else None}
        render = Renderer(self.for_tools if has_tools else self.default, variables)
        with_parts = dataclasses.replace(render, needs_parts=True)
        needs_parts = _PROBE not in render.question(_PROBE) and _PROBE in with_parts.question(
            _PROBE
        )
        return with_parts if needs_parts else render


def _with_parts(message: Message) -> Message:
    content = message.get("content", "")
    if not isinstance(content, str):
        return message
    return message | {"content": [{"type": "text", "text": content}]}


@functools.lru_cache(8)
def _shown_parts(source: str) -> dict[str, bool]:
    """What has been found out so far, by the type of part."""
    return {}


def unused_word(text: str) -> str:
    """A word that is not in `text`, and that no filter for trimming or escaping changes."""
    return next(word for n in itertools.count() if (word := f"Qz{n}probe") not in text)


def _sources(files: TokenizerFiles) -> dict[str, Any]:
    """The templates by name. Files of their own come before those in the settings."""
    if (default := files.read("chat_template.jinja")) is not None:
        for_tools = files.read("additional_chat_templates/tool_use.jinja") or b""
        try:
            return {
                "default": default.decode("utf-8-sig"),
                "tool_use": for_tools.decode("utf-8-sig"),
            }
        except UnicodeError as error:
            raise InputError(f"The chat template of {files.name} is not UTF-8: {error}") from error
    found = files.settings("tokenizer_config.json").get("chat_template")
    found = found or files.settings("chat_template.json").get("chat_template")
    if isinstance(found, list):
        return {each["name"]: each["template"] for each in found}
    return found if isinstance(found, dict) else {"default": found}


@functools.cache
def _environment() -> Any:
    checks.optional("jinja2", "text")
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        tags = {"generation"}

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            mark = nodes.Output([nodes.Name(_MARK, "load")])
            return nodes.Scope([mark, *body, mark]).set_lineno(line)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    return environment


@functools.lru_cache(8)
def _compiled(source: str) -> Any:
    environment = _environment()
    try:
        return environment.from_string(source)
    except Exception as error:
        raise InputError(f"The chat template is not valid Jinja: {error}") from error


@functools.lru_cache(8)
def _variables(source: str) -> set[str]:
    _compiled(source)  # for its error
    tree = _environment().parse(source)
    return {node.name for node in tree.find_all(checks.optional("jinja2.nodes", "text").Name)}


@functools.lru_cache(8)
def _has_marks(source: str) -> bool:
    return _MARK in _variables(source)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    checks.known_keys("tojson", options, ("separators", "sort_keys"))
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
