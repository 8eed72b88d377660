"""Warns of what is lost when a dataset is converted with a map on it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets import tracing
from jaxfeed.datasets.nodes import Node
from jaxfeed.storage.columns import Columns
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_MEDIA = fields.Image, fields.Audio, fields.Frames


def warn_of_losses(node: Node, row: Mapping[str, Any], declared: Columns) -> None:
    """A map is given pixels, samples and plain integers, so that is what it gives back.

    Args:
        node: The dataset.
        row: Its first row.
        declared: The conversion's `schema`, which says outright how a field is to be stored.
    """
    stored = dict(
        _leaves({n: c for s in tracing.sources_in(node) for n, c in (s.spec.columns or {}).items()})
    )
    typed = {name for name, kind in _leaves(node.spec.columns or {}) if _is_special(kind)}
    values = {name: v for name, v in _values(row) if name not in typed and name[0] not in declared}
    has_media = any(isinstance(kind, _MEDIA) for kind in stored.values())
    decoded = [
        "/".join(name)
        for name, value in values.items()
        if has_media and isinstance(value, np.ndarray) and value.ndim > 1
        if not isinstance(stored.get(name), fields.Array)
    ]
    labels = ["/".join(name) for name in values if getattr(stored.get(name), "names", None)]
    losses = []
    if decoded:
        losses.append(f"{checks.listing(decoded)} as decoded arrays, many times larger than files")
    if labels:
        losses.append(f"{checks.listing(labels)} without class names")
    if losses:
        _log.warning(
            f"This dataset has a map, so converting it stores {', and '.join(losses)}. To keep "
            "files and names, convert the dataset without the map and pass the function as "
            "transform=, which is given media as the bytes of their files."
        )


def _is_special(kind: Any) -> bool:
    return isinstance(kind, _MEDIA) or bool(getattr(kind, "names", None))


def _leaves(columns: Columns, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, column in columns.items():
        if isinstance(column.type, dict):
            yield from _leaves(column.type, (*above, name))
        else:
            yield (*above, name), column.type


def _values(
    row: Mapping[str, Any], above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in row.items():
        if isinstance(value, Mapping):
            yield from _values(value, (*above, str(name)))
        else:
            yield (*above, str(name)), value
