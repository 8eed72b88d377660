"""Windows along consecutive records, where each record is a time step."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.nodes import Node, Part, Read, Values
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.value_hashes import value_hashes
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.select import Subset, length_for_subsets, select
from jaxfeed.datasets.views.windows.base import PlacedRead, Steps, WindowOptions, Windows
from jaxfeed.datasets.views.windows.series_order import (
    GaplessRuns,
    check_no_gaps,
    stretches_in_time,
)
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Path, leaves
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.support.arrays import bucket, expand
from jaxfeed.support.hashing import Ints, Words

_OWN_STEP = np.zeros(1, np.int64)


class _SeriesFields(NamedTuple):
    """Fields that are read together, from the records at these ascending offsets."""

    node: Node
    paths: list[Path]
    offsets: Ints


class SeriesWindows(Windows):
    """With `time`, its child is in that order, and each stretch without a gap is an episode."""

    _stretches: GaplessRuns | None = None

    def __init__(self, child: Node, options: WindowOptions) -> None:
        if _has_repeat(child):
            raise InputError(
                "After repeat, neighbouring records are not always neighbours in time. Make the "
                "windows first, and repeat those."
            )
        if options.time is not None:
            length_for_subsets(child)
            whole = tracing.without_exclusions(child)
            stretches = stretches_in_time(whole, options.by, options.time, options.interval)
            if (np.diff(stretches.order) != 1).any():
                child = select(child, stretches.order)
            self._stretches = stretches._replace(order=np.empty(0, np.int64))
        super().__init__(child, options)

    def window_columns(self, stored: Columns) -> Columns:
        self._offsets: dict[Path, Ints] = {}
        for outer, offsets in self.listed.items():
            if field_paths.is_in_nullable_dict(stored, outer):
                raise InputError(
                    f"Field {field_paths.name_of(outer)!r} is in a dict that may be None. Give "
                    "offsets for that dict, or fill it in when converting."
                )
            inner = [path for path, _ in leaves(stored) if path[: len(outer)] == outer]
            column = field_paths.column_at(stored, outer)
            if isinstance(column.type, fields.Audio) and column.decoded:
                inner.append(field_paths.suffixed(outer, "_rate"))
            self._offsets |= dict.fromkeys(inner, offsets)
        for path, offsets in self._offsets.items():
            column = _stacked(field_paths.column_at(stored, path), len(offsets))
            stored = field_paths.with_value(stored, path, column)
        return stored

    def episode_lengths(self, child: Node) -> Ints:
        if self._stretches is not None:
            return self._stretches.lengths
        whole, by = tracing.without_exclusions(child), self.options.by
        starts = [0] if by is None else _episode_starts(whole, by)
        lengths = np.diff(np.array([*starts, child.spec.length]))
        check_no_gaps(whole, by, lengths)
        return lengths

    def episode_hashes(self) -> Words:
        """The hash of the value that names each episode."""
        assert self.options.by is not None
        return value_hashes(
            Subset(self.children[0], self.timeline.first_steps[:-1]), self.options.by
        )

    def plan_reads(self) -> None:
        child = self.children[0]
        self._every_offset = np.unique(np.concatenate([_OWN_STEP, *self.options.offsets.values()]))
        if not child.spec.has_exact_columns:
            self._groups = [_SeriesFields(child, [], self._every_offset)]
            return
        # The user's code runs once for a record, whichever of its fields are wanted.
        alike: dict[bytes, list[Path]] = {}
        for path in self.wanted():
            label = b"" if child.spec.runs_user_code else self._offsets_of(path).tobytes()
            alike.setdefault(label, []).append(path)
        self._groups = [
            _SeriesFields(
                self.child_with(paths),
                paths,
                np.unique(np.concatenate([self._offsets_of(path) for path in paths])),
            )
            for paths in alike.values()
        ]

    def _offsets_of(self, path: Path) -> Ints:
        return self._offsets.get(path, _OWN_STEP)

    def row_bytes(self) -> int:
        return self.children[0].spec.row_bytes * len(self._every_offset)

    def resolve(self, request: Request) -> Sequence[Read]:
        steps = self.timeline.steps(request.keys)
        own, around = self._indices(steps, _OWN_STEP), self._indices(steps, self._every_offset)
        is_other = (around != own) & (np.diff(around, prepend=-1) != 0)
        before = 0 if self._stretches is None else self._stretches.first_steps[steps.episode]
        return [
            self.attribution(request, own[:, 0], None, before + steps.time),
            self.attribution(request, around[is_other], np.nonzero(is_other)[0], None),
            *(
                self.distinct_read(group.node, request, self._indices(steps, group.offsets))
                for group in self._groups
            ),
        ]

    def own_reads(self, request: Request) -> Sequence[Read]:
        own = self._indices(self.timeline.steps(request.keys), _OWN_STEP)
        return [self.attribution(request, own[:, 0], None, None)]

    def _indices(self, steps: Steps, offsets: Ints) -> Ints:
        return np.asarray(self.timeline.first_steps[steps.episode, None] + steps.at(offsets))

    def assemble(self, request: Request, parts: Sequence[Part]) -> Values:
        steps = self.timeline.steps(request.keys)
        if not self.children[0].spec.has_exact_columns:
            return self._rows(steps, parts[-1])
        batch: Batch = {}
        for group, part in zip(self._groups, parts[2:], strict=True):
            assert isinstance(part.read, PlacedRead)
            records = part.batch()
            request.stopwatch.enter("windows")
            for path in group.paths:
                # The values of a dict that may be None are a list, which holds them together.
                outer = next(p for p, _ in leaves(self.stored) if path[: len(p)] == p)
                places = part.read.places[:, group.offsets.searchsorted(self._offsets_of(path))]
                places = places if path in self._offsets else places[:, 0]
                values = _taken(batches.field_at(records, outer), places)
                batch = field_paths.with_value(batch, outer, values)
        return self.finished(batch, self.flags(steps, self.listed))

    def _rows(self, steps: Steps, part: Part) -> Iterator[Row]:
        """Without exact columns, a window's dtypes and shapes must follow from its own records."""
        assert isinstance(part.read, PlacedRead)
        records, every = list(part.rows()), self._every_offset
        for number, places in enumerate(part.read.places):
            row = snapshot(records[places[every.searchsorted(0)]])
            listed = self.listed or self.options.listed(row)
            for path, offsets in (self._offsets if self.listed else listed).items():
                inside = [records[place] for place in places[every.searchsorted(offsets)]]
                values = [{"": _value_at(record, path)} for record in inside]
                columns = {"": field_paths.column_at(self.stored, path)} if self.listed else None
                stacked = batches.collate(values, columns)[""]
                row = field_paths.with_value(row, path, snapshot(stacked))
            flags = self.flags(Steps(*(each[[number]] for each in steps)), listed)
            yield self.finished(row, {path: each[0] for path, each in flags.items()})

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        timeline, (back, ahead) = self.timeline, self.options.reach
        episodes = bucket(timeline.first_steps, indices)
        times = indices - timeline.first_steps[episodes]
        first = timeline.rows_before(episodes, times - ahead)
        record, further = expand(timeline.rows_before(episodes, times + back + 1) - first)
        return np.asarray(first[record] + further)


def _has_repeat(node: Node) -> bool:
    return (isinstance(node, Repeat) and node.times != 1) or any(map(_has_repeat, node.children))


def _value_at(record: Row, path: Path) -> Any:
    return field_paths.value_of(field_paths.name_of(path), field_paths.only(record, [path[:1]]))


def _stacked(column: Column, entries: int) -> Column:
    """The column of a window of values. Those that do not stack are in a list."""
    if not column.stacks:
        return Column(fields.Json())
    kind, shape = column.type, (entries, *(column.shape or ()))
    if isinstance(kind, fields.Array):
        return Column(fields.Array(kind.dtype, shape, names=kind.names))
    if isinstance(kind, fields.Label):
        return Column(fields.Array(np.int64, shape, names=kind.names))
    if isinstance(kind, fields.Audio):
        return Column(fields.Array(np.float32, shape))
    if isinstance(kind, fields.Image) and not column.raw_dtype:
        return Column(fields.Frames(), decoded=shape)
    return dataclasses.replace(column, decoded=shape)


def _taken(values: Any, places: Ints) -> Any:
    if isinstance(values, np.ndarray):
        return values[places]
    if isinstance(values, dict):  # it has no fields
        return {}
    # A map may change its row in place, so windows share nothing.
    if places.ndim == 1:
        return [snapshot(values[place]) for place in places.tolist()]
    return [_taken(values, line) for line in places]


def _episode_starts(node: Node, by: str) -> list[int]:
    """The first row of each episode. The column is never held whole."""
    starts: dict[Any, int] = {}
    current = None
    for batch, rows in scanning.column_pieces(node, by):
        labels = _checked_labels(by, batch[by], rows)
        for place in [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]:
            label = labels[place]
            if starts and label == current:
                continue
            if label in starts:
                raise InputError(
                    f"The episode with {by!r} = {label} starts at row {starts[label]} and again at "
                    f"row {rows[place]}. If it is one, pass time=, or put its rows together with "
                    f'select(np.argsort(data.column({by!r}), kind="stable")). If they are two, '
                    "name them apart."
                )
            starts[label], current = int(rows[place]), label
    return list(starts.values())


def _checked_labels(by: str, values: Any, rows: Ints) -> Any:
    if isinstance(values, np.ndarray) and values.ndim == 1:
        labels, is_bad = values, values != values
    else:
        labels = np.fromiter(batches.each(values, len(rows)), object, len(rows))
        is_bad = np.array([not np.isscalar(label) or label != label for label in labels])
    if is_bad.any():
        raise InputError(
            f"by needs a number or a text that names each record's episode, but {by!r} is "
            f"{labels[is_bad.argmax()]!r:.60} in row {rows[is_bad.argmax()]}."
        )
    return labels
