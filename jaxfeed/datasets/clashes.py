"""Warns of a field that means different things, or fits no one dtype, in datasets being joined."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.schemas import common_dtype
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Path

_log = logging.getLogger("jaxfeed")


def warn_of_clashes(nodes: Sequence[Node]) -> None:
    kinds: dict[Path, list[Any]] = {}
    for node in nodes:
        columns = node.spec.columns or {}
        for path in field_paths.paths_below(columns):
            if path:
                kinds.setdefault(path, []).append(field_paths.column_at(columns, path).type)
    for path, every in kinds.items():
        if problem := _other_classes(every) or _no_common_dtype(every):
            _log.warning(f"Field {field_paths.name_of(path)!r} {problem}")


def _other_classes(kinds: list[Any]) -> str | None:
    """A dataset that only has further classes numbers the others alike."""
    lists = [kind.names for kind in kinds if getattr(kind, "names", None)]
    longest: list[str] = max(lists, key=len, default=[])
    for names in lists:
        for number, (name, other) in enumerate(zip(names, longest, strict=False)):
            if name != other:
                return (
                    f"numbers its classes differently: {number} is {name!r} in one dataset and "
                    f"{other!r} in another. The numbers are joined as they are. To make them "
                    "agree, convert each with the same jf.fields.Label(names) in its schema."
                )
    return None


def _no_common_dtype(kinds: list[Any]) -> str | None:
    dtypes = list(dict.fromkeys(kind.dtype for kind in kinds if hasattr(kind, "dtype")))
    if len(dtypes) < 2 or common_dtype(dtypes) is not None:
        return None
    return (
        f"is {' or '.join(map(str, dtypes))}, by dataset, and no dtype holds all of those exactly. "
        "So a batch with rows of several is a list. Give it one dtype in a map, or when converting."
    )
