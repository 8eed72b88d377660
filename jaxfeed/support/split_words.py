"""The words in names of files and folders that mark held-out data."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence

from jaxfeed.errors import InputError

# Each word for a split, with the split that it means.
MEANINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
    "dev": "dev",
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_A-Za-z]+")
_COMPOUND = re.compile(rf"({'|'.join(MEANINGS)})(set|data|dataset|(?<=test)[ab])")


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """The words of a name: "TrainSet_v2" has train, set and v."""
    found: list[str] = []
    for word in map(str.lower, _WORD.findall(name)):
        compound = _COMPOUND.fullmatch(word)
        found += compound.groups() if compound else [word]
    return tuple(found)


def check_one_split(pattern: str, urls: Sequence[str]) -> None:
    """Raises if a glob has matched files whose names differ in a word for held-out data.

    A word that the glob spells out, as in "{train,val}.bin", is one that the user has chosen.
    """
    examples: dict[frozenset[str], str] = {}
    chosen = _held_out_in("".join(re.findall(r"\{[^{}]*\}", pattern)))
    shared = len(os.path.commonprefix(list(urls)).rpartition("/")[0])
    for url in urls:
        examples.setdefault(_held_out_in(url[shared:]) - chosen, url)
    if len(examples) > 1:
        one, other, *_ = examples.values()
        raise InputError(
            f"{pattern} matches {one} and {other}, whose names say that they are of different "
            "splits. Choose the files of one with a narrower glob. To train on both, load them "
            "apart and concat them."
        )


def _held_out_in(name: str) -> frozenset[str]:
    return frozenset(MEANINGS.get(word, "train") for word in words(name)) - {"train"}
