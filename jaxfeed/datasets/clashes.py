"""Warns of a field that fits no one dtype in datasets being joined."""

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
        if problem := _no_common_dtype(every):
            _log.warning(f"Field {field_paths.name_of(path)!r} {problem}")


def _no_common_dtype(kinds: list[Any]) -> str | None:
    dtypes = list(dict.fromkeys(kind.dtype for kind in kinds if hasattr(kind, "dtype")))
    if len(dtypes) < 2 or common_dtype(dtypes) is not None:
        return None
    return (
        f"is {' or '.join(map(str, dtypes))}, by dataset, and no dtype holds all of those exactly. "
        "So a batch with rows of several is a list. Give it one dtype in a map, or when converting."
    )
