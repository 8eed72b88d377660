"""Shows tokens as text."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxfeed.conversion.text.tokenizer_model import TokenizerFiles
from jaxfeed.errors import InputError
from jaxfeed.previews.cards import TextRun, plain_text
from jaxfeed.support.hashing import digest

_log = logging.getLogger("jaxfeed")

Decode = Callable[[list[int]], str]

TOKEN_NAMES = ("tokens", "input_ids")
_ABOUT_TOKENS = ("mask", "type_ids", "segment_ids", "positions")


def decoder(given: str | None, recorded: Mapping[str, Any] | None) -> Decode | None:
    """That of the given tokenizer, or else of the one in the manifest, if it can still be had."""
    if given is not None:
        model = TokenizerFiles(given).model()
        if recorded and digest(model.vocabulary) != recorded["vocabulary"]:
            _log.warning(f"The data was made with {recorded['name']}, whose vocabulary is another.")
    elif not recorded:
        return None
    else:
        try:
            model = TokenizerFiles(recorded["name"]).model()
            if digest(model.vocabulary) != recorded["vocabulary"]:
                raise InputError(f"{recorded['name']} has changed since the data was made.")
        except InputError as error:
            _log.warning(f"Showing token ids; --tokenizer or tokenizer= would show text. {error}")
            return None
    known = set(model.vocabulary.values())

    def decode(ids: list[int]) -> str:
        """An id outside the vocabulary, such as -100, would otherwise vanish or raise."""
        return "".join(
            model.decode(list(run)) if is_known else "".join(f"<{each}>" for each in run)
            for is_known, run in itertools.groupby(ids, known.__contains__)
        )

    return decode


def token_fields(row: Mapping[str, Any]) -> list[str]:
    """Those that can hold tokens, with the ones that are named so first."""
    others = ("targets",) if has_packed_targets(row) else ()
    names = [name for name, value in row.items() if _are_ids(value) and name not in others]
    names = [name for name in names if not name.endswith(_ABOUT_TOKENS)]
    return sorted(names, key=lambda name: not name.endswith(TOKEN_NAMES))


def has_packed_targets(row: Mapping[str, Any]) -> bool:
    """Whether "targets" and "loss_mask" are those of `pack`. Either alone is the user's own."""
    return "targets" in row and "loss_mask" in row


def _are_ids(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iu"


def segments(row: Mapping[str, Any], field: str, decode: Decode) -> list[str]:
    """The text of each segment. Where only some tokens are learnt, they stand in [[ ]]."""
    return list(map(plain_text, segment_runs(row, field, decode)))


def segment_runs(row: Mapping[str, Any], field: str, decode: Decode) -> list[list[TextRun]]:
    """For each segment, the stretches of it that are learnt and those that are not."""
    ids = row[field]

    def per_token(name: str) -> Any:
        value = row.get(name)
        return value if isinstance(value, np.ndarray) and value.shape == ids.shape else None

    # A field with segments of its own is not the one that `pack` made the targets of.
    numbers, loss_mask = per_token(f"{field}_segment_ids"), None
    learnt = per_token(f"{field}_assistant")
    if numbers is None:
        numbers = per_token("segment_ids")
        loss_mask = per_token("loss_mask") if has_packed_targets(row) else None
        learnt = per_token("assistant") if learnt is None else learnt
    numbers = np.ones_like(ids) if numbers is None else numbers
    if loss_mask is not None:
        has_successor = (numbers[:-1] == numbers[1:]) & (numbers[:-1] > 0)
        is_predicted = np.append(False, has_successor & (loss_mask[:-1] != 0))
        learnt = None if is_predicted.sum() == has_successor.sum() else is_predicted
    texts = []
    for number in np.unique(numbers[numbers > 0]):
        own = numbers == number
        is_learnt = np.zeros(own.sum(), bool) if learnt is None else learnt[own] != 0
        texts.append(_marked(ids[own].tolist(), is_learnt, decode))
    return texts


def _marked(ids: list[int], is_learnt: Any, decode: Decode) -> list[TextRun]:
    edges = [0, *(np.flatnonzero(np.diff(is_learnt)) + 1).tolist(), len(ids)]
    runs = []
    for start, end in itertools.pairwise(edges):
        # On its own, a run might lose the space before its first word.
        before = decode(ids[start - 1 : start]) if start else ""
        run = decode(ids[max(start - 1, 0) : end])
        run = run.removeprefix(before) if run.startswith(before) else decode(ids[start:end])
        runs.append(TextRun(run, "learnt" if is_learnt[start] else "plain"))
    return runs
