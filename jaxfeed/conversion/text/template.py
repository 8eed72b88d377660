"""Renders a tokenizer's chat template in Jinja's sandbox, as `transformers` does."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jaxfeed.conversion.text.tokenizer_model import TokenizerFiles
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

Message = dict[str, Any]

_MARK = "jaxfeed_generation_mark"
PROBE = "Qz1probe"


class TemplateFailure(Exception):
    """The template raised."""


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

    def attempt(self, messages: list[Message], prompt: bool = False) -> str:
        """The rendering of a made-up or partial conversation, or "" if the template refuses it."""
        try:
            return self(messages, prompt)
        except TemplateFailure:
            return ""

    @property
    def prompts(self) -> bool:
        """Whether the whole text ends with the opening of an answer."""
        return bool(self.variables.get("add_generation_prompt"))

    def with_tools(self, tools: list[Any] | None) -> Renderer:
        return dataclasses.replace(self, variables=self.variables | {"tools": tools})

    @property
    def has_marks(self) -> bool:
        return _MARK in _variables(self.source)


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
    def fingerprint(self) -> str:
        """A hash without unused tokens and a last line break, which change no rendering."""
        used = _variables(self.default) | _variables(self.for_tools)
        tokens = sorted((name, token) for name, token in self.tokens.items() if name in used)
        return digest(self.default.removesuffix("\n"), self.for_tools.removesuffix("\n"), tokens)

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
        with_parts, asked = dataclasses.replace(render, needs_parts=True), [user(PROBE)]
        needs_parts = PROBE not in render.attempt(asked) and PROBE in with_parts.attempt(asked)
        return with_parts if needs_parts else render


def user(content: Any) -> Message:
    return {"role": "user", "content": content}


def _with_parts(message: Message) -> Message:
    content = message.get("content", "")
    if not isinstance(content, str):
        return message
    return message | {"content": [{"type": "text", "text": content}]}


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


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    checks.known_keys("tojson", options, ("separators", "sort_keys"))
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
