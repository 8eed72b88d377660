"""Finds the assistant's turns in the text of a template that does not mark them.

Nothing is searched for in the text, where a message could imitate it. A turn's start and end are
the lengths of renderings of the messages up to there, and count only if the whole text begins with
that very rendering. Templates treat the last turn specially (they keep its reasoning, say), so
each place is tried both as the end of a conversation and as its middle.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from jaxfeed.conversion.text.template import (
    CharacterRange,
    Message,
    Renderer,
    TemplateFailure,
    Uncertain,
    unused_word,
)
from jaxfeed.conversion.text.tokenizer_model import pattern_of

# The work grows with the square of their number.
MOST_MESSAGES = 2000


def user(content: str) -> Message:
    return {"role": "user", "content": content}


def assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


@dataclass(frozen=True)
class TurnStyle:
    """What a template puts around an answer, as a trial conversation shows.

    Attributes:
        prompt: What asking for an answer adds to a conversation. It may be nothing.
        gap: White space between that and the answer, which the model has to give itself.
        after_last: What follows the token that ends a conversation's last answer.
        before_question: What lies between that token and a next question. None if it is unknown.
        added_tokens: The tokens that can end a turn.
        has_ending: If not, the token that opens the next turn ends an answer, as in GLM.
    """

    prompt: str
    gap: str
    after_last: str
    before_question: str | None
    added_tokens: tuple[str, ...]
    has_ending: bool

    @classmethod
    def of(cls, render: Renderer, added_tokens: tuple[str, ...]) -> TurnStyle:
        question, answer, next_question = "Qz1probe", "Qz2probe", "Qz3probe"
        asked = [user(question)]
        plain, prompted = render(asked), render(asked, prompt=True)
        before, found, after = render([*asked, assistant(answer)]).partition(answer)
        if not found or answer in after or question not in before or question not in prompted:
            raise Uncertain("the template does not show a question and then its answer, once")
        between = None
        with contextlib.suppress(TemplateFailure):
            longer = render([*asked, assistant(answer), user(next_question)])
            if next_question in (rest := longer.partition(answer)[2]):
                between = rest.partition(next_question)[0]
        pattern = pattern_of(added_tokens)
        has_ending = bool(after.strip()) or not _leading_tokens(pattern, between or "")
        after_question = before.partition(question)[2]
        count = _ending_length(pattern, after, between, after_question) if has_ending else 0
        gap = before[len(prompted) :] if before.startswith(prompted) else ""
        return cls(
            prompt=prompted[len(os.path.commonprefix([plain, prompted])) :],
            gap=gap if gap.isspace() else "",
            after_last=_after_tokens(pattern, after, count) or "",
            before_question=None if between is None else _after_tokens(pattern, between, count),
            added_tokens=added_tokens,
            has_ending=has_ending,
        )


def _ending_length(
    pattern: re.Pattern[str], after_last: str, before_question: str | None, after_question: str
) -> int:
    """How many added tokens end an answer. Some templates close the text and then the turn."""
    ending = _leading_tokens(pattern, after_last)
    if not ending:
        raise Uncertain(
            f"the template ends an answer with {after_last!r}, which does not begin with a "
            "special token of this tokenizer"
        )
    in_the_middle = _leading_tokens(pattern, before_question or after_last)
    count = 1
    while count < len(ending) and in_the_middle[count : count + 1] == [ending[count]]:
        count += 1
    if count == 1 or not (_after_tokens(pattern, after_last, count) or "").strip():
        return count
    # More follows, so some of these may open a next turn. What closes a question does not.
    for closing in _leading_tokens(pattern, after_question)[:1]:
        if closing in ending[:count]:
            return ending.index(closing) + 1
    raise Uncertain(f"it is unclear which token of {after_last!r} ends an answer")


def _leading_tokens(pattern: re.Pattern[str], text: str) -> list[str]:
    """The added tokens with which `text` begins, white space aside."""
    tokens = []
    while found := pattern.match(text := text.lstrip()):
        tokens.append(found[0])
        text = text[found.end() :]
    return tokens


def _after_tokens(pattern: re.Pattern[str], text: str, count: int) -> str | None:
    """What follows the first `count` of those, if there are so many."""
    if not count:
        return text
    return pattern.split(text, count)[-1] if len(_leading_tokens(pattern, text)) >= count else None


def assistant_spans(
    render: Renderer, style: TurnStyle, messages: list[Message], text: str
) -> list[CharacterRange]:
    """From the start of each answer in `text` to the end of the token that ends it."""
    if len(messages) > MOST_MESSAGES:
        raise Uncertain(f"there are more than {MOST_MESSAGES:,} messages")
    finder, spans = _TurnFinder(render, style, messages, text), list[CharacterRange]()
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            start, end = finder.start(number), finder.end(number)
            if start is None or end is None or not (spans[-1].end if spans else 0) <= start < end:
                raise Uncertain(
                    f"the template gives no turn to message {number} (counted from 0) that stays "
                    "in its place whichever messages follow"
                )
            spans.append(CharacterRange(start, end))
    return spans


class _TurnFinder:
    def __init__(
        self, render: Renderer, style: TurnStyle, messages: list[Message], text: str
    ) -> None:
        self._render, self._style, self._messages, self._text = render, style, messages, text
        self._word = unused_word(text + repr(messages))

    def start(self, number: int) -> int | None:
        style, earlier = self._style, self._messages[:number]

        def after_prompt() -> str | None:
            prompted = self._render(earlier, prompt=True) if style.prompt else ""
            return prompted if prompted and prompted.endswith(style.prompt) else None

        def before_answer(*later: Message) -> str | None:
            before = self._before_word([*earlier, assistant(self._word), *later])
            return before and before.removesuffix(style.gap)

        return self._first_that_fits(after_prompt, lambda: before_answer(user("?")), before_answer)

    def end(self, number: int) -> int | None:
        style, so_far = self._style, self._messages[: number + 1]

        def as_last() -> str | None:
            is_whole = len(so_far) == len(self._messages) and not self._render.prompts
            return self._without(self._text if is_whole else self._render(so_far), style.after_last)

        def before_question() -> str | None:
            before = self._before_word([*so_far, user(self._word)])
            return self._without(before, style.before_question)

        return self._first_that_fits(as_last, before_question)

    def _first_that_fits(self, *ways: Callable[[], str | None]) -> int | None:
        for way in ways:
            with contextlib.suppress(TemplateFailure):  # it may refuse a part of a conversation
                beginning = way()
                if beginning is not None and self._text.startswith(beginning):
                    return len(beginning)
        return None

    def _before_word(self, messages: list[Message]) -> str | None:
        before, found, _ = self._render(messages).partition(self._word)
        return before if found else None

    def _without(self, text: str | None, rest: str | None) -> str | None:
        """`text` up to the end of a turn's last token, if `rest` is what follows one."""
        if text is None or rest is None or not text.endswith(rest):
            return None
        turns = text.removesuffix(rest)
        is_ended = turns.endswith(self._style.added_tokens) or not self._style.has_ending
        return turns if is_ended else None
