"""The options that, with the data and the stages, decide every batch."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.nodes import Node
from jaxfeed.errors import InputError
from jaxfeed.support import checks

Shuffle = bool | Literal["blocks"]
OnChange = Literal["raise", "continue"]


class Settings(NamedTuple):
    seed: int
    shuffle: bool | str
    repeat: bool
    # None only in a saved state that fits a feed with either remainder.
    remainder: str | None

    @classmethod
    def checked(
        cls, node: Node, seed: object, shuffle: object, repeat: object, remainder: object
    ) -> Settings:
        if not isinstance(shuffle, bool | np.bool_) and shuffle != "blocks":
            raise InputError(f'shuffle must be True, False or "blocks", not {shuffle!r}.')
        return cls(
            checks.integer("seed", seed, 0, 2**64 - 1),
            shuffle if isinstance(shuffle, str) else bool(shuffle),
            checks.flag("repeat", repeat) or node.spec.is_endless,
            checks.choice("remainder", remainder, ("pad", "drop")),
        )


def checked_node(data: object) -> Node:
    if not isinstance(data, Dataset):
        raise InputError(
            f"The data must be a jaxfeed dataset, not a {type(data).__name__}. "
            "Open it with jaxfeed.load, or wrap it with jaxfeed.from_source."
        )
    if not data:
        raise InputError("The dataset is empty: it has no records to make a batch from.")
    return node_of(data)
