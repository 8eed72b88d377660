"""Windows along the first axis of fields, where each record is an episode."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep_paths, names_for
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Read, Values
from jaxfeed.datasets.core.reader import read_rows, read_spans
from jaxfeed.datasets.core.request import Request, Spans
from jaxfeed.datasets.views.windows.base import PlacedRead, Steps, Windows
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Path
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.support import padding
from jaxfeed.support.arrays import expand, groups, starts_of
from jaxfeed.support.hashing import Ints

# The offsets of each such field. None where it gives just its value at the window's own step.
Timed = dict[Path, Ints | None]

# In place of the size of a first axis: there is no such axis, or only the value can tell its size.
_NO_AXIS, _ANY_SIZE = -1, -2


def _timed_in_columns(columns: Columns, listed: dict[Path, Ints], length: int | None) -> Timed:
    """`length` is that of the episodes, if all have the same."""

    def size_of(path: Path) -> int | None:
        column = field_paths.column_at(columns, path)
        if isinstance(column.type, fields.Audio) and column.decoded and path in listed:
            return column.decoded[0]
        if isinstance(column.type, fields.Array):
            if not column.type.shape:
                return _NO_AXIS
            if column.type.shape[0] is None:
                return length
            # The few episodes that have an optional field may be equally long by chance.
            return _ANY_SIZE if column.nullable else column.type.shape[0]
        if isinstance(column.type, fields.Video) and column.decoded:
            return _ANY_SIZE
        is_list = isinstance(column.type, fields.Json | fields.ImageListField)
        return _ANY_SIZE if is_list else _NO_AXIS

    return _timed(columns, listed, size_of)


def _timed_in_row(row: Row, listed: dict[Path, Ints]) -> Timed:
    def size_of(path: Path) -> int:
        value = field_paths.get(row, path)
        return _ANY_SIZE if value is None or _is_sequence(value) else _NO_AXIS

    present = {path: each for path, each in listed.items() if field_paths.has(row, path)}
    return _timed(row, present, size_of)


def _timed(
    tree: field_paths.Tree, listed: dict[Path, Ints], size_of: Callable[[Path], int | None]
) -> Timed:
    """The listed fields, and the sequences in their dicts.

    A dict further out counts too if it holds nothing but such sequences, as "steps" does for
    "steps/observation/image".
    """
    timed: Timed = {}
    for path, offsets in listed.items():
        timed |= dict.fromkeys(field_paths.paths_below(tree, path), offsets)
    for path in timed:
        if size_of(path) == _NO_AXIS:
            raise InputError(
                f"Field {field_paths.name_of(path)!r} has no axis along which time could run. "
                'If each record is one time step, pass over="records".'
            )
    for path in listed:
        for depth in range(len(path) - 1, 0, -1):
            sizes = {each: size_of(each) for each in field_paths.paths_below(tree, path[:depth])}
            stated = set(sizes.values()) - {_ANY_SIZE}
            if depth < len(path) - 1 and (_NO_AXIS in stated or len(stated) > 1):
                break
            timed = {each: None for each in sizes if sizes[each] != _NO_AXIS} | timed
    return timed


def _windowed(column: Column, offsets: Ints | None) -> Column:
    """The column of a timed field in a window."""
    entries = () if offsets is None else (len(offsets),)
    kind = column.type
    if isinstance(kind, fields.Array):
        shape = entries + kind.shape[1:]
        return Column(fields.Array(kind.dtype, shape, names=kind.names), column.nullable)
    if isinstance(kind, fields.ImageListField | fields.Video) and offsets is None:
        kind = fields.Image()
    elif isinstance(kind, fields.Video):
        kind = fields.Frames()
    decoded = column.decoded and entries + column.decoded[1:]
    return dataclasses.replace(column, type=kind, decoded=decoded)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _entries_of(value: Any, times: Any) -> Any:
    """The entry of a sequence at one time step, or those at an array of them."""
    if not isinstance(value, list | tuple):
        return np.asarray(value)[times]
    return [value[time] for time in times.tolist()] if np.ndim(times) else value[times]


class _EpisodeFields(NamedTuple):
    """Fields with the same offsets, of which only the spans that these cover are read."""

    node: Node
    paths: list[Path]
    offsets: Ints | None


class EpisodeWindows(Windows):
    _every_length: int | None = None

    def window_columns(self, stored: Columns) -> Columns:
        self._check_not_padded(list(self.options.offsets))
        self._timed = _timed_in_columns(stored, self.listed, self._every_length)
        self._check_not_padded(list(map(field_paths.name_of, self._timed)))
        for path, offsets in self._timed.items():
            outer: Any = field_paths.column_at(stored, path[:-1]).type if path[1:] else stored
            column = _windowed(outer[path[-1]], offsets)
            stored = field_paths.with_value(stored, path, column)
        return stored

    def episode_lengths(self, child: Node) -> Ints:
        lengths = self._checked_lengths(child)
        if child.spec.columns is None or not len(lengths) or (lengths != lengths[0]).any():
            return lengths
        # Now an axis that is stated to vary is known to match one of this fixed size.
        before, self._every_length = self._timed.keys(), int(lengths[0])
        self._describe()
        return lengths if self._timed.keys() == before else self._checked_lengths(child)

    def _checked_lengths(self, child: Node) -> Ints:
        names = list(self.options.offsets)
        self._check_not_padded(names)
        if child.spec.columns is not None:
            # What is read in spans is never seen whole, so its length is checked here.
            names += map(field_paths.name_of, filter(self._is_read_in_spans, self._timed))
        return scanning.lengths(tracing.without_exclusions(child), *dict.fromkeys(names))

    def _check_not_padded(self, timed: Sequence[str]) -> None:
        for name in padding.padded_only(self.child.spec.paddings):
            if padding.is_among(name, timed):
                raise InputError(
                    f"Field {name!r} is padded, so windows would take its padding for time steps. "
                    "Do not pad or crop it before windows, which gives all rows one shape itself."
                )

    def _is_read_in_spans(self, path: Path) -> bool:
        spec, column = self.child.spec, field_paths.column_at(self.stored, path)
        return (
            spec.has_exact_columns
            and not (spec.runs_user_code or spec.changes_values or column.nullable)
            and isinstance(column.type, fields.Array | fields.Frames | fields.Video)
            and names_for([path], self.stored) is not None
            and not any(field_paths.is_in_nullable_dict(self.stored, p) for p in self.listed)
        )

    def plan_reads(self) -> None:
        self._groups: list[_EpisodeFields] = []
        self._whole: Node | None = self.child
        if self.child.spec.columns is None:
            return
        alike: dict[bytes | None, list[Path]] = {}
        whole = []
        for path in self.wanted():
            if path in self._timed and self._is_read_in_spans(path):
                offsets = self._timed[path]
                alike.setdefault(None if offsets is None else offsets.tobytes(), []).append(path)
            else:
                whole.append(path)
        self._groups = [
            _EpisodeFields(keep_paths(self.child, p), p, self._timed[p[0]]) for p in alike.values()
        ]
        self._whole = keep_paths(self.child, whole) if whole else None

    def row_bytes(self) -> int:
        child = self.child.spec
        entries = max(map(len, self.options.offsets.values()))
        share = entries * child.rows / max(1, int(self.timeline.first_steps[-1]))
        # What is not timed comes whole with each window, and its size is not known.
        whole = 0 if self._whole is None else child.row_bytes
        return max(1, int(child.row_bytes * share)) + whole

    def resolve(self, request: Request) -> Sequence[Read]:
        steps = self.timeline.steps(request.keys)
        reads = [self.attribution(request, steps.episode, None, steps.time)]
        reads += [self._span_read(group, request, steps) for group in self._groups]
        if self._whole is not None:
            reads.append(self.distinct_read(self._whole, request, steps.episode[:, None]))
        return reads

    def _span_read(self, group: _EpisodeFields, request: Request, steps: Steps) -> PlacedRead:
        """A span for each run of consecutive offsets, so that nothing between them is read."""
        offsets = np.zeros(1, np.int64) if group.offsets is None else group.offsets
        distinct = np.unique(offsets)
        is_first = np.diff(distinct, prepend=distinct[0] - 2) > 1
        firsts, lasts = distinct[is_first], distinct[np.roll(is_first, -1)]
        starts = steps.at(firsts)
        sizes = steps.at(lasts) - starts + 1
        run = firsts.searchsorted(offsets, side="right") - 1
        shifts = starts_of(sizes.ravel()).reshape(sizes.shape) - starts
        places = shifts[:, run] + steps.at(offsets)
        windows = np.arange(len(request.keys)).repeat(len(firsts))
        names = tuple(map(field_paths.name_of, group.paths))
        own = self.read_of(0, request, steps.episode[windows], windows).request
        return PlacedRead(
            group.node,
            own._replace(spans=Spans(names, starts.ravel(), sizes.ravel())),
            np.full_like(windows, NO_ROW),
            places=places[:, 0] if group.offsets is None else places,
        )

    def assemble(self, request: Request) -> Values:
        steps = self.timeline.steps(request.keys)
        batch = {}
        if self._whole is not None:
            rows = self._cut_rows(self._whole, request, steps)
            if not self._groups:
                return (self.finished(row, flags) for row, flags in rows)
            batch = batches.collate([row for row, _ in rows], self.fields)
        for group in self._groups:
            read = self._span_read(group, request, steps)
            spans = read_spans(read.child, read.request)
            request.stopwatch.enter("windows")
            for path in group.paths:
                column = field_paths.column_at(self.fields, path)
                values = _gathered(spans[field_paths.name_of(path)], read.places, column)
                batch = field_paths.with_value(batch, path, values)
        return self.finished(batch, self.flags(steps, self.listed))

    def _cut_rows(self, whole: Node, request: Request, steps: Steps) -> list[tuple[Row, Any]]:
        """Each window, and its flags, from whole fields. It holds one episode at a time."""
        read = self.distinct_read(whole, request, steps.episode[:, None])
        episodes = read_rows(whole, read.request)
        cut: list[Any] = [None] * len(request.keys)
        for (_, windows), episode in zip(groups(read.places[:, 0]), episodes, strict=True):
            request.stopwatch.enter("windows")
            own = Steps(*(each[windows] for each in steps))
            listed, timed = self._roles(episode)
            try:
                self._check_lengths(episode, timed, int(own.length[0]))
            except ValueError as mistake:
                raise tracing.failure(self, request, int(windows[0]), "windows", mistake) from None
            times = {p: own.time if o is None else own.at(o) for p, o in timed.items()}
            flags = self.flags(own, listed)
            for number, window in enumerate(windows.tolist()):
                row = episode
                for path, each in times.items():
                    entries = _entries_of(field_paths.get(episode, path), each[number])
                    row = field_paths.with_value(row, path, entries)
                # A map may change its row in place, so windows share nothing.
                cut[window] = snapshot(row), {path: each[number] for path, each in flags.items()}
        return cut

    def _check_lengths(self, episode: Row, timed: Timed, length: int) -> None:
        for path in timed:
            value = field_paths.get(episode, path)
            if _is_sequence(value) and len(value) == length:
                continue
            found = f"has {len(value)}" if _is_sequence(value) else "is no list"
            advice = "Leave it out with keep before windows, or move it out of its dict."
            if self.child.spec.random_maps:
                advice += (
                    " A random_map before windows is drawn anew for each window, so it must not "
                    "change an episode's length. Put it after windows, or cut in a plain map."
                )
            raise ValueError(
                f"the episode has {length} time steps, but field {field_paths.name_of(path)!r} "
                f"{found}. {advice}"
            )

    def _roles(self, episode: Row) -> tuple[dict[Path, Ints], Timed]:
        """The listed fields, and those of this episode along which time runs."""
        if self.child.spec.columns is None:
            listed = self.options.listed(episode)
            timed = _timed_in_row(episode, listed)
            if self.child.spec.paddings:
                self._check_not_padded(list(map(field_paths.name_of, timed)))
        else:
            listed, timed = self.listed, self._timed
        values = {p: field_paths.get(episode, p) for p in timed if field_paths.has(episode, p)}
        # None stays None, and JSON that is no list is the record's unless it is listed.
        return listed, {
            path: timed[path]
            for path, value in values.items()
            if _is_sequence(value) or (value is not None and timed[path] is not None)
        }

    def indices_holding(self, number: int, indices: Ints) -> Ints:
        first_rows = self.timeline.first_rows
        episode, further = expand(first_rows[indices + 1] - first_rows[indices])
        return np.asarray(first_rows[indices][episode] + further)


def _gathered(entries: Any, places: Ints, column: Column) -> Any:
    """A field of a batch, from the entries of all its spans."""
    if column.stacks:
        return np.asarray(entries)[places]
    windows = [snapshot(_entries_of(entries, each)) for each in places]
    # Files stay in a list.
    return windows if column.shape is None else list(map(np.asarray, windows))
