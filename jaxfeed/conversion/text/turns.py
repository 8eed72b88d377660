"""Finds the assistant's turns in the text of a conversation.

Nothing is searched for in the text, where a message could imitate it. A template's generation
blocks give the turns. Without those, a turn's start and end are the lengths of renderings of the
messages up to there, and count only if the whole text begins with that very rendering. Templates
treat the last turn specially (they keep its reasoning, say), so each place is tried both as the end
of a conversation and as its middle.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jaxfeed.conversion.text.template import Message, Renderer, user
from jaxfeed.conversion.text.tokenizer_model import pattern_of

# Without generation blocks, the work grows with the square of their number.
_MOST_MESSAGES = 2000


class Uncertain(Exception):
    """The assistant's part of a text cannot be told. The message is a clause that says why."""


class AnswerFinder:
    """For one template with one set of variables. Only `added_tokens` can end a turn."""

    def __init__(self, render: Renderer, added_tokens: tuple[str, ...]) -> None:
        self._added_tokens = added_tokens
        self._ending = re.compile(rf"\s*(?:{pattern_of(added_tokens).pattern})")
        self._style = None if render.has_marks else _TurnStyle.of(render, added_tokens)

    def spans(self, render: Renderer, messages: list[Message], text: str) -> list[range]:
        """Each answer, with the token that ends it: without that, a model never learns to stop."""
        if style := self._style:
            spans = _unmarked_spans(render, style, messages, text)
        else:
            spans = _marked_spans(render, messages, text)
        limits = [span.start for span in spans[1:]] + [len(text)]
        for at, span in enumerate(spans):
            is_open = not text[span.start : span.stop].rstrip().endswith(self._added_tokens)
            if is_open or (style and not style.has_ending):
                if found := self._ending.match(text, span.stop, limits[at]):
                    spans[at] = range(span.start, found.end())
        return spans


def _marked_spans(render: Renderer, messages: list[Message], text: str) -> list[range]:
    mark = _unused_word(text)
    parts = render.whole(messages, mark).split(mark)
    if "".join(parts) != text or len(parts) % 2 == 0:
        raise Uncertain("the template changes what its generation blocks give")
    ends = list(itertools.accumulate(map(len, parts)))
    return list(map(range, ends[::2], ends[1::2]))


def _unused_word(text: str) -> str:
    """A word that is not in `text`, and that no filter for trimming or escaping changes."""
    return next(word for n in itertools.count() if (word := f"Qz{n}probe") not in text)


def _assistant(content: str) -> Message:
    return {"role": "assistant", "content": content}


@dataclass(frozen=True)
class _TurnStyle:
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
    def of(cls, render: Renderer, added_tokens: tuple[str, ...]) -> _TurnStyle:
        question, answer, next_question = "Qz1probe", "Qz2probe", "Qz3probe"
        asked = [user(question)]
        plain, prompted = render(asked), render(asked, prompt=True)
        before, found, after = render([*asked, _assistant(answer)]).partition(answer)
        if not found or answer in after or question not in before or question not in prompted:
            raise Uncertain("the template does not show a question and then its answer, once")
        rest = render.attempt([*asked, _assistant(answer), user(next_question)]).partition(answer)[
            2
        ]
        between = rest.partition(next_question)[0] if next_question in rest else None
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


def _unmarked_spans(
    render: Renderer, style: _TurnStyle, messages: list[Message], text: str
) -> list[range]:
    if len(messages) > _MOST_MESSAGES:
        raise Uncertain(f"there are more than {_MOST_MESSAGES:,} messages")
    word = _unused_word(text + repr(messages))

    def texts_before(earlier: list[Message]) -> Iterator[str]:
        """What may come before the answer that follows these messages."""
        prompted = render.attempt(earlier, prompt=True) if style.prompt else ""
        if prompted and prompted.endswith(style.prompt):
            yield prompted
        for later in ([user("?")], []):
            before, found, _ = render.attempt([*earlier, _assistant(word), *later]).partition(word)
            if found:
                yield before.removesuffix(style.gap)

    def texts_through(so_far: list[Message]) -> Iterator[str]:
        """What the text may be, up to the token that ends the last of these messages."""
        is_whole = len(so_far) == len(messages) and not render.prompts
        yield from ended(text if is_whole else render.attempt(so_far), style.after_last)
        before, found, _ = render.attempt([*so_far, user(word)]).partition(word)
        if found and style.before_question is not None:
            yield from ended(before, style.before_question)

    def ended(rendering: str, rest: str) -> Iterator[str]:
        """The rendering less its `rest`, if that follows the end of a turn."""
        turns = rendering.removesuffix(rest)
        is_ended = turns.endswith(style.added_tokens) or not style.has_ending
        if turns and is_ended and rendering.endswith(rest):
            yield turns

    spans: list[range] = []
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            start = next(map(len, filter(text.startswith, texts_before(messages[:number]))), -1)
            end = next(map(len, filter(text.startswith, texts_through(messages[: number + 1]))), -1)
            if not (spans[-1].stop if spans else 0) <= start < end:
                raise Uncertain(
                    f"the template gives no turn to message {number} (counted from 0) that stays "
                    "in its place whichever messages follow"
                )
            spans.append(range(start, end))
    return spans
