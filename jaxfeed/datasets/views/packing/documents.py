"""Takes the fields of a pack from whole documents, where their spans cannot be read alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.reader import read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.views.lengths import check_length
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.schema import field_paths
from jaxfeed.schema.joining import common_dtype
from jaxfeed.support.hashing import Ints

_MOST_TRIES = 16


class Cuts(NamedTuple):
    """`size` entries from `start` on, of the document at that place in a read."""

    document: Ints
    start: Ints
    size: Ints
    # Of each document of the read. None for a field that is carried, which is one entry.
    lengths: Ints | None


def cut_documents(
    node: Node, request: Request, rows: Iterable[Row], cuts: Mapping[str, Cuts]
) -> Batch:
    """For each field, its cuts end to end. It lacks a field whose form no document shows."""
    arrays: dict[str, list[Any]] = {name: [] for name in cuts}
    forms: dict[str, Any] = {}
    for number, row in enumerate(rows):
        for name, (_, _, _, lengths) in cuts.items():
            try:
                value = field_paths.value_of(name, row)
                if lengths is not None:
                    check_length(name, value, int(lengths[number]))
                array = _as_entries(name, [value] if lengths is None else value)
                if len(array) or (array.ndim > 1 and all(array.shape[1:])):
                    forms[name] = _common_form(name, forms.get(name), array)
            except ValueError as mistake:
                failure = tracing.failure(node, request, number, "pack", mistake)
                # Which of two unlike documents is blamed depends on the others in the batch.
                failure.skippable = not isinstance(mistake, _Unlike)
                raise failure from None
            arrays[name].append(array)
    joined = {}
    for name, form in forms.items():
        places = zip(*(part.tolist() for part in cuts[name][:3]), strict=True)
        parts = [arrays[name][at][start : start + size] for at, start, size in places if size]
        joined[name] = np.concatenate([form, *parts])
    return joined


class _Unlike(ValueError):
    """Entries that do not stack."""


def _as_entries(name: str, value: Any) -> Any:
    try:
        array = np.asarray([] if value is None else value)
    except ValueError:
        raise _unlike(name, " and ".join(dict.fromkeys(str(np.shape(v)) for v in value))) from None
    if array.dtype.kind in "OUST":
        raise _Unlike(f"field {name!r} holds no numbers, so it cannot stack. Map it to an array.")
    return array


def _common_form(name: str, form: Any, array: Any) -> Any:
    """An empty array that stacks with this one, and with those that `form` stands for."""
    if form is None:
        return np.empty((0, *array.shape[1:]), array.dtype)
    if form.shape[1:] != array.shape[1:]:
        raise _unlike(name, f"{array.shape[1:]} and {form.shape[1:]}")
    if form.dtype == array.dtype:
        return form
    # As in a batch, Python's integers among floats become floats.
    return form.astype(common_dtype([form.dtype, array.dtype]) or np.float64)


def _unlike(name: str, shapes: str) -> _Unlike:
    return _Unlike(
        f"field {name!r} has entries of the shapes {shapes}, which cannot stack. Give them one "
        "shape in a map before pack, such as jaxfeed.image.resize."
    )


def read_entries(node: Node, name: str, indices: Ints, lengths: Ints | None) -> Any:
    """One field of these documents end to end, or None if none of them shows its form."""
    request, places = scanning.request_for(node, indices), np.arange(len(indices))
    cuts = Cuts(places, np.zeros_like(places), np.ones_like(places), lengths)
    return cut_documents(node, request, read_rows(node, request), {name: cuts}).get(name)


def empty_field(node: Node, name: str, lengths: Ints | None) -> Any:
    """An empty array of a field's form, from the first document that has entries and loads."""
    has_entries = np.ones(node.spec.rows, bool) if lengths is None else lengths > 0
    for index in np.append(np.flatnonzero(has_entries)[:_MOST_TRIES], 0).reshape(-1, 1):
        try:
            found = read_entries(node, name, index, None if lengths is None else lengths[index])
        except JaxfeedError as error:
            if error.skippable:
                continue
            raise
        if found is not None:
            return found[:0]
    raise InputError(
        f"No document shows the shape and the dtype of field {name!r}. Give it as an empty array, "
        "such as np.zeros((0, 224, 224, 3), 'uint8'), or declare it with schema= of the last map."
    )
