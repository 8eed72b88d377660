"""From spans of a text to a mask of its tokens. `tokenizers` 1.0 gives no offsets."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from jaxfeed.conversion.text.tokenizer_model import Model
from jaxfeed.conversion.text.turns import Uncertain

# Decoders treat a text's first token specially, and a character may take four tokens.
_CONTEXT_TOKENS = 4


def mask_of(model: Model, text: str, ids: list[int], spans: list[range]) -> NDArray[np.bool_]:
    """True on each token that holds some of a span of characters. `ids` are those of `text`."""
    mask, prefixes = np.zeros(len(ids), bool), _PrefixTokenizer(model, text, ids)
    for span in filter(None, spans):
        first, _ = prefixes.tokens_before(span.start)
        _, end = prefixes.tokens_before(span.stop)
        mask[first:end] = True
    return mask


class _PrefixTokenizer:
    """Tokenizes the text up to a place, and compares. The places must come in order."""

    def __init__(self, model: Model, text: str, ids: list[int]) -> None:
        self._model, self._text, self._ids = model, text, ids
        # An added token, by character and by token. What follows one is tokenized on its own.
        self._from_character = self._from_token = 0

    def tokens_before(self, place: int) -> tuple[int, int]:
        """How many tokens lie wholly before a place, and how many begin before it."""
        piece, first = self._text[self._from_character : place], self._from_token
        own = self._model.encode_one(piece)
        if own != self._ids[first : first + len(own)]:
            return self._where_they_differ(own)
        last = self._model.decode(own[-1:])
        if last in self._model.added_tokens and piece.rstrip().endswith(last):
            self._from_character += len(piece.rstrip()) - len(last)
            self._from_token += len(own) - 1
        return first + len(own), first + len(own)

    def _where_they_differ(self, own: list[int]) -> tuple[int, int]:
        """The text after the place has changed the tokens before it, so compare what they spell."""
        ids = self._ids[self._from_token :]
        pairs = enumerate(zip(own, ids, strict=False))
        same = next((at for at, (one, other) in pairs if one != other), len(ids))
        context = max(same - _CONTEXT_TOKENS, 0)
        wanted, before = self._model.decode(own[context:]), same
        for end in range(same + 1, len(ids) + 1):
            spelled = self._model.decode(ids[context:end])
            if spelled == wanted:
                return self._from_token + end, self._from_token + end
            if spelled.startswith(wanted):
                return self._from_token + before, self._from_token + before + 1
            if wanted.startswith(spelled):
                before = end
            elif not spelled.endswith("\ufffd"):  # which is a part of a character
                break
        raise Uncertain("the tokenizer joins a turn with the text beside it")
