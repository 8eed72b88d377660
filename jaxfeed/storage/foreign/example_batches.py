"""Parses many `tf.train.Example` records at once, in NumPy.

It takes records as their usual writers lay them out: all with the same features, in any order, and
with packed numbers. Anything else, damage included, is left to the parser in `tf_example.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.schema.columns import Shape
from jaxfeed.support.arrays import Buffer, bounds_of
from jaxfeed.support.hashing import Ints

# With fewer records, the fixed cost of the NumPy calls is more than they save.
FEWEST_RECORDS = 16
# The tags of fields 1 to 3 of a message, where each states its size.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_BYTES, _FLOATS, _INTEGERS = _FIRST, _SECOND, _THIRD
_MOST_SIZE_BYTES, _MOST_INTEGER_BYTES = 4, 10


class _Unusual(Exception):
    pass


class ValueLists(NamedTuple):
    """One feature of all records."""

    values: Any  # end to end: an array of numbers, or a list of bytes
    bounds: Ints

    def each(self) -> list[Any]:
        bounds = self.bounds.tolist()
        return [self.values[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]

    def stacked(self, shape: Shape) -> Any:
        """The numbers with a row for each record, or None unless each record fills this shape."""
        if isinstance(self.values, list) or not all(shape):
            return None
        size = math.prod(axis or 0 for axis in shape)
        return self.values.reshape(-1, *shape) if (np.diff(self.bounds) == size).all() else None


class Examples:
    def __init__(self, features: dict[str, ValueLists], count: int) -> None:
        self.features, self.count = features, count

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        """What `tf_example.features` gives for each record."""
        by_record = zip(*(lists.each() for lists in self.features.values()), strict=True)
        return [dict(zip(self.features, values, strict=True)) for values in by_record]


def parse_examples(records: Sequence[bytes]) -> Examples | None:
    """None if any of the records is unusual."""
    try:
        return Examples(_features(records), len(records))
    except (_Unusual, UnicodeDecodeError):
        return None


class _WireFields(NamedTuple):
    start: Ints
    end: Ints

    def take(self, index: Any) -> _WireFields:
        return _WireFields(self.start[index], self.end[index])

    def cut_from(self, joined: bytes) -> list[bytes]:
        return [joined[a:b] for a, b in zip(self.start.tolist(), self.end.tolist(), strict=True)]


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise _Unusual


def _features(records: Sequence[bytes]) -> dict[str, ValueLists]:
    joined = b"".join([*records, bytes(8)])  # so that a tag and a size can be read at any end
    data, bounds = np.frombuffer(joined, np.uint8), bounds_of(list(map(len, records)))
    entries = _entries(data, _only_field(data, _WireFields(bounds[:-1], bounds[1:]), _FIRST))
    keys = _first_field(data, entries, _FIRST)
    features = _only_field(data, _WireFields(keys.end, entries.end), _SECOND)
    return {
        name: _value_lists(joined, data, features.take(places))
        for name, places in _places_by_name(keys.cut_from(joined), len(records)).items()
    }


def _first_field(data: Buffer, messages: _WireFields, tag: int) -> _WireFields:
    """The content of the field with which each message starts."""
    start, size = messages.start + 1, np.zeros_like(messages.start)
    goes_on = np.ones(len(start), bool)
    for place in range(_MOST_SIZE_BYTES):
        byte = data[start] * goes_on
        size |= (byte & 0x7F).astype(np.int64) << 7 * place
        start, goes_on = start + goes_on, byte > 0x7F
        if not goes_on.any():
            end = start + size
            _require((data[messages.start] == tag) & (end <= messages.end))
            return _WireFields(start, end)
    raise _Unusual


def _only_field(data: Buffer, messages: _WireFields, tag: int) -> _WireFields:
    content = _first_field(data, messages, tag)
    _require(content.end == messages.end)
    return content


def _entries(data: Buffer, maps: _WireFields) -> _WireFields:
    """The first entry of each record, then the second of each, and so on."""
    entries = [_first_field(data, maps, _FIRST)]
    while (entries[-1].end < maps.end).any():
        entries.append(_first_field(data, _WireFields(entries[-1].end, maps.end), _FIRST))
    return _WireFields(*map(np.concatenate, zip(*entries, strict=True)))


def _places_by_name(keys: list[bytes], records: int) -> dict[str, Ints]:
    """For each feature, the number of its entry in each record."""
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    table = np.array(list(map(numbers.__getitem__, keys))).reshape(-1, records)
    _require(len(numbers) == len(table))
    _require(np.sort(table, axis=0) == np.arange(len(table))[:, None])
    places = table.argsort(axis=0) * records + np.arange(records)
    return {key.decode(): places[number] for key, number in numbers.items()}


def _value_lists(joined: bytes, data: Buffer, features: _WireFields) -> ValueLists:
    kind = int(data[features.start[0]])
    _require(kind in (_BYTES, _FLOATS, _INTEGERS))
    lists = _only_field(data, features, kind)
    has_values = lists.start < lists.end
    content = _only_field(data, lists.take(has_values), _FIRST)
    pieces, sizes = content.cut_from(joined), has_values.astype(np.int64)
    if kind == _BYTES:
        return ValueLists(pieces, bounds_of(sizes))
    sizes[has_values] = content.end - content.start
    packed, bounds = np.frombuffer(b"".join(pieces), np.uint8), bounds_of(sizes)
    if kind == _FLOATS:
        _require(sizes % 4 == 0)
        return ValueLists(packed.view("<f4").astype(np.float32), bounds // 4)
    _require(packed[bounds[1:][sizes > 0] - 1] <= 0x7F)  # no integer runs into the next record
    last_bytes = np.flatnonzero(packed <= 0x7F)
    return ValueLists(_integers(packed, last_bytes), last_bytes.searchsorted(bounds))


def _integers(packed: Buffer, last_bytes: Ints) -> Ints:
    """Each has 7 bits in each of its bytes, with the lowest first."""
    sizes = np.diff(last_bytes, prepend=-1)
    longest = int(sizes.max(initial=1))
    _require(longest <= _MOST_INTEGER_BYTES)
    if longest == _MOST_INTEGER_BYTES:
        _require(packed[last_bytes[sizes == longest]] <= 1)
    # Narrow types and no branches make this several times faster.
    first_bytes, short_sizes = last_bytes - sizes + 1, sizes.astype(np.uint8)
    low_bits = np.concatenate([packed & 0x7F, np.zeros(longest, np.uint8)])
    values: Any = low_bits.take(first_bytes).astype(np.uint32 if longest <= 4 else np.uint64)
    for place in range(1, longest):
        bits = low_bits[place:].take(first_bytes) * (short_sizes > place)
        values |= bits.astype(values.dtype) << 7 * place
    return np.asarray(values.astype(np.int64))
