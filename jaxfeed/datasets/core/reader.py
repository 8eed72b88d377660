"""The one reader: it gives any node's rows as a batch, one at a time, or as spans."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch, Placed, Row
from jaxfeed.datasets.core.nodes import Node, Read, Selection, Source, Values, View
from jaxfeed.datasets.core.request import Request
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.schema import field_paths, joining
from jaxfeed.schema.columns import Columns
from jaxfeed.support import checks
from jaxfeed.support.arrays import expand, starts_of


def read_batch(node: Node, request: Request) -> Batch:
    """The requested rows as one batch."""
    if node.joined:
        with contextlib.suppress(JaxfeedError):
            return read_batch(node.joined, request)
    if isinstance(node, Selection):
        return _selected_batch(node, request)
    values = read_values(node, request, as_batch=True)
    if isinstance(values, dict):
        return values
    rows = list(values)
    request.stopwatch.enter("stack")
    return batches.collate(rows, node.spec.columns)


def read_rows(node: Node, request: Request) -> Iterator[Row]:
    """The requested rows, each decoded and transformed only when it is asked for."""
    if node.joined:
        return batches.each(read_batch(node, request), len(request.keys))
    if isinstance(node, Selection):
        return _selected_rows(node, request)
    values = read_values(node, request)
    return batches.each(values, len(request.keys)) if isinstance(values, dict) else values


def read_spans(node: Node, request: Request) -> Batch:
    """For each field of `request.spans`, the spans of all requested rows end to end."""
    if node.joined:
        with contextlib.suppress(JaxfeedError):
            return read_spans(node.joined, request)
    if isinstance(node, Selection):
        return _selected_spans(node, request)
    assert request.spans is not None
    if isinstance(node, View) and node.passes_on(request.spans):
        reads = [read for read in node.resolve(request) if not read.is_unused]
        node.check_spans(request, reads)
        parts = [read_spans(read.child, read.request) for read in reads]
        return {name: values for part in parts for name, values in part.items()}
    values = node.read_spans(request) if isinstance(node, Source) else None
    return _cut_from_whole_rows(node, request) if values is None else values


def read_values(node: Node, request: Request, as_batch: bool = False) -> Values:
    """The requested rows of anything but a selection, in the form in which it gives them."""
    if request.at_hand and request.spans is None:
        if (batch := request.at_hand.pop(request.name_for(node), None)) is not None:
            return batch
    if isinstance(node, Source):
        return node.read(request)
    assert isinstance(node, View)
    return node.assemble_batch(request) if as_batch else node.assemble(request)


def _wider_columns(node: Node, child: Node) -> Columns | None:
    """The selection's columns, where they are not the child's own.

    Values are brought to them, or their dtype would depend on which children a host reads.
    """
    columns = node.spec.columns
    return None if len(node.children) == 1 or columns == child.spec.columns else columns


def _selected_batch(node: Selection, request: Request) -> Batch:
    reads, count = node.resolve(request), len(request.keys)

    def batch_of(read: Read) -> Batch:
        batch = read_batch(read.child, read.request)
        request.stopwatch.enter("stack")
        columns = _wider_columns(node, read.child)
        return batches.widen(batch, columns, len(read.request.keys)) if columns else batch

    if reads[0].rows is None:
        return batch_of(reads[0])
    parts = (Placed(batch_of(read), np.asarray(read.rows)) for read in reads)
    if node.spec.has_exact_columns and batches.has_only_arrays(node.spec.columns or {}):
        return batches.merge_arrays(parts, count)
    return batches.merge(list(parts))


def _selected_rows(node: Selection, request: Request) -> Iterator[Row]:
    def rows_of(read: Read) -> Iterator[Row]:
        rows, columns = read_rows(read.child, read.request), _wider_columns(node, read.child)
        return (joining.cast_row_up(row, columns) for row in rows) if columns else rows

    reads = node.resolve(request)
    if reads[0].rows is None:
        return rows_of(reads[0])
    iterator_of_row = np.empty(len(request.keys), object)
    for read in reads:
        iterator_of_row[read.rows] = rows_of(read)
    return map(next, iterator_of_row)


def _selected_spans(node: Selection, request: Request) -> Batch:
    assert request.spans is not None

    def spans_of(read: Read) -> Batch:
        values, columns = read_spans(read.child, read.request), _wider_columns(node, read.child)
        if columns is None:
            return values
        flat = {name: column for name in values if (column := node.spec.column(name))}
        return joining.cast_row_up(values, flat)

    reads = node.resolve(request)
    if reads[0].rows is None:
        return spans_of(reads[0])
    parts, first_value = [], starts_of(request.spans.size)
    for read in reads:
        span, offset = expand(request.spans.size[read.rows])
        parts.append(Placed(spans_of(read), first_value[read.rows][span] + offset))
    return batches.merge(parts)


def _cut_from_whole_rows(node: Node, request: Request) -> Batch:
    spans = request.spans
    assert spans is not None
    pieces: dict[str, list[Any]] = {name: [] for name in spans.fields}
    # Consecutive spans of one row need it only once, unless each has its own random draws.
    is_new = np.diff(request.keys, prepend=-1) != 0
    is_new |= node.spec.random_maps > 0 or node.spec.regroups_rows
    rows = read_rows(node, request._replace(spans=None).take(np.flatnonzero(is_new)))
    for number, (start, size) in enumerate(zip(spans.start, spans.size, strict=True)):
        if is_new[number]:
            row = next(rows)
            values = {name: field_paths.value_of(name, row) for name in spans.fields}
        lengths = set(map(len, values.values()))
        if len(lengths) > 1 or min(lengths) < start + size:
            raise uneven_fields(spans.fields, request.keys[number])
        for name, value in values.items():
            # A copy, so that the whole row is freed before the next one is read.
            pieces[name].append(copy.copy(value[start : start + size]))
    return {name: _end_to_end(node, name, each) for name, each in pieces.items()}


def _end_to_end(node: Node, name: str, pieces: list[Any]) -> Any:
    column = node.spec.column(name)
    if column and (column.shape is None or None in column.shape[1:]):
        return [entry for piece in pieces for entry in piece]
    arrays = list(map(np.asarray, pieces))
    # An empty Python list would make the others floats.
    return np.concatenate([array for array in arrays if len(array)] or arrays)


def uneven_fields(names: Sequence[str], record: int) -> InputError:
    return InputError(
        f"In record {record}, the fields {checks.listing(names)} differ in length. "
        "A mask and the extra fields need one value per token; convert again with that."
    )
