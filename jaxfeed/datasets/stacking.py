"""Makes a batch of rows as they come, so that a row's arrays are copied only once."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from jaxfeed.datasets import batches, schemas
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.functions import UNCHANGEABLE, snapshot
from jaxfeed.storage.columns import Column, Columns

# The first row may be far larger than the others, so it is not trusted with more room than this.
_MOST_RESERVED_BYTES = 1 << 30


def stack_as_they_come(rows: Iterator[Row], count: int, columns: Columns | None) -> Batch:
    """What `collate` gives for copies of these rows. Each need last only until the next comes."""
    first, known = next(rows), schemas.with_rates(columns or {})
    names, width = list(first), len(first)
    rooms = {name: _room_for(first[name], count, known.get(name)) for name in names}
    arrays = [(name, a, a.shape[1:], a.dtype) for name, a in rooms.items() if a is not None]
    lists: dict[str, list[Any]] = {name: [] for name in names if rooms[name] is None}
    # Looked up once, since the loop below is most of what a light map costs.
    listed, ndarray, unchangeable = list(lists.items()), np.ndarray, UNCHANGEABLE
    for number, row in enumerate(chain([first], rows)):
        try:
            for name, values in listed:
                value = row[name]
                values.append(value if type(value) in unchangeable else snapshot(value))
            for name, array, shape, dtype in arrays:
                value = row[name]
                if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                    array[number] = value
                else:  # from here on, `collate_field` decides
                    lists[name] = [*map(np.array, array[:number]), snapshot(value)]
                    listed = list(lists.items())
                    arrays = [other for other in arrays if other[0] != name]
        except KeyError:
            raise batches.different_fields(names, list(row)) from None
        if len(row) != width:
            raise batches.different_fields(names, list(row))
    return {
        name: batches.collate_field(lists[name], known.get(name)) if name in lists else rooms[name]
        for name in names
    }


def _room_for(value: Any, count: int, column: Column | None) -> Any:
    """An empty array for `count` values like this one, if they would be stacked into one."""
    if type(value) is not np.ndarray or not value.ndim:
        return None
    if value.dtype.kind not in "biufc" or not value.dtype.isnative:
        return None
    if count * value.nbytes > _MOST_RESERVED_BYTES:
        return None
    room = np.empty((count, *value.shape), value.dtype)
    return room if column is None or batches.is_stacked_as_stated(room, column) else None
