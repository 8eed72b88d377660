"""Windows along consecutive records, where each record is a time step."""

from __future__ import annotations

import dataclasses
import datetime
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed import fields
from jaxfeed.datasets.core import batches, scanning, tracing
from jaxfeed.datasets.core.batches import Batch, Row
from jaxfeed.datasets.core.keep import keep_paths
from jaxfeed.datasets.core.nodes import Node, Read, Values, nodes_in
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.value_hashes import check_none_missing, stored_hashes, value_hashes
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.select import Subset, length_for_subsets, select
from jaxfeed.datasets.views.windows.base import PlacedRead, Steps, WindowOptions, Windows
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Column, Columns, Path, leaves
from jaxfeed.schema.snapshots import snapshot
from jaxfeed.support.arrays import bucket, expand
from jaxfeed.support.hashing import Ints, Words

_OWN_STEP = np.zeros(1, np.int64)
# Clocks jitter, times are rounded, and days and months differ in length. A gap is far longer.
_TOLERANCE = 0.1
# An episode with so many steps, none of them of the commonest length, has another rate.
_STEPS_OF_ANOTHER_RATE = 10


class _GaplessRuns(NamedTuple):
    """Runs of rows that follow each other in time, without a gap."""

    order: Ints  # the rows by episode, and then by time
    lengths: Ints
    first_steps: Ints  # where each starts in its episode


class _SeriesFields(NamedTuple):
    """Fields that are read together, from the records at these ascending offsets."""

    node: Node
    paths: list[Path]
    offsets: Ints


class SeriesWindows(Windows):
    """With `time`, its child is in that order, and each stretch without a gap is an episode."""

    _stretches: _GaplessRuns | None = None

    def __init__(self, child: Node, options: WindowOptions) -> None:
        if any(repeat.times != 1 for repeat in nodes_in(child, Repeat)):
            raise InputError(
                "After repeat, neighbouring records are not always neighbours in time. Make the "
                "windows first, and repeat those."
            )
        if options.time is not None:
            length_for_subsets(child)
            whole = tracing.without_exclusions(child)
            stretches = _stretches_in_time(whole, options.by, options.time, options.interval)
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
        _check_no_gaps(whole, by, lengths)
        return lengths

    def episode_hashes(self) -> Words:
        """The hash of the value that names each episode."""
        assert self.options.by is not None
        return value_hashes(Subset(self.child, self.timeline.first_steps[:-1]), self.options.by)

    def plan_reads(self) -> None:
        child = self.child
        self._every_offset = np.unique(np.concatenate([_OWN_STEP, *self.options.offsets.values()]))
        if not child.spec.has_exact_columns:
            self._groups = [_SeriesFields(child, [], self._every_offset)]
            return
        # The user's code runs once for a record, whichever of its fields are wanted.
        alike: dict[bytes, list[Path]] = {}
        for path in self.wanted():
            label = b"" if child.spec.runs_user_code else self._offsets_of(path).tobytes()
            alike.setdefault(label, []).append(path)
        self._groups = []
        for paths in alike.values():
            offsets = np.unique(np.concatenate([self._offsets_of(path) for path in paths]))
            self._groups.append(_SeriesFields(keep_paths(child, paths), paths, offsets))

    def _offsets_of(self, path: Path) -> Ints:
        return self._offsets.get(path, _OWN_STEP)

    def row_bytes(self) -> int:
        return self.child.spec.row_bytes * len(self._every_offset)

    def resolve(self, request: Request) -> Sequence[Read]:
        steps = self.timeline.steps(request.keys)
        own, around = self._indices(steps, _OWN_STEP), self._indices(steps, self._every_offset)
        is_other = (around != own) & (np.diff(around, prepend=-1) != 0)
        before = 0 if self._stretches is None else self._stretches.first_steps[steps.episode]
        return [
            self.attribution(request, own[:, 0], None, before + steps.time),
            self.attribution(request, around[is_other], np.nonzero(is_other)[0], None),
            *(self._read(group, request, steps) for group in self._groups),
        ]

    def own_reads(self, request: Request) -> Sequence[Read]:
        own = self._indices(self.timeline.steps(request.keys), _OWN_STEP)
        return [self.attribution(request, own[:, 0], None, None)]

    def _read(self, group: _SeriesFields, request: Request, steps: Steps) -> PlacedRead:
        return self.distinct_read(group.node, request, self._indices(steps, group.offsets))

    def _indices(self, steps: Steps, offsets: Ints) -> Ints:
        return np.asarray(self.timeline.first_steps[steps.episode, None] + steps.at(offsets))

    def assemble(self, request: Request) -> Values:
        steps = self.timeline.steps(request.keys)
        if not self.child.spec.has_exact_columns:
            return self._rows(steps, self._read(self._groups[0], request, steps))
        batch: Batch = {}
        for group in self._groups:
            read = self._read(group, request, steps)
            records = read_batch(read.child, read.request)
            request.stopwatch.enter("windows")
            for path in group.paths:
                # The values of a dict that may be None are a list, which holds them together.
                outer = next(p for p, _ in leaves(self.stored) if path[: len(p)] == p)
                places = read.places[:, group.offsets.searchsorted(self._offsets_of(path))]
                places = places if path in self._offsets else places[:, 0]
                values = _taken(batches.field_at(records, outer), places)
                batch = field_paths.with_value(batch, outer, values)
        return self.finished(batch, self.flags(steps, self.listed))

    def _rows(self, steps: Steps, read: PlacedRead) -> Iterator[Row]:
        """Without exact columns, a window's dtypes and shapes must follow from its own records."""
        records, every = list(read_rows(read.child, read.request)), self._every_offset
        for number, places in enumerate(read.places):
            row = snapshot(records[places[every.searchsorted(0)]])
            listed = self.listed or self.options.listed(row)
            for path, offsets in (self._offsets if self.listed else listed).items():
                inside = [records[place] for place in places[every.searchsorted(offsets)]]
                column = field_paths.column_at(self.stored, path) if self.listed else None
                stacked = batches.collate_field([_value_at(each, path) for each in inside], column)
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


def _stretches_in_time(node: Node, by: str | None, time: str, interval: object) -> _GaplessRuns:
    """Episodes come in the order of their first rows."""
    times, episodes = _checked_times(node, time), np.zeros(node.spec.rows, np.int64)
    if by is not None:
        check_none_missing(hashes := value_hashes(node, by), by, "episode")
        _, first_rows, places = np.unique(hashes, return_index=True, return_inverse=True)
        episodes = first_rows[places]
    order = np.lexsort((times, episodes))
    times, episodes = times[order], episodes[order]
    goes_on = episodes[1:] == episodes[:-1]
    if len(twins := np.flatnonzero(goes_on & (times[1:] == times[:-1]))):
        raise InputError(
            f"Rows {order[twins[0]]} and {order[twins[0] + 1]} are of one episode, and both have "
            f"{time!r} = {times[twins[0]]}. Name the field that tells them apart as by=, or leave "
            "one of them out."
        )
    if goes_on.any():
        is_next = _are_one_interval(np.diff(times)[goes_on], time, interval)
        if interval is None:
            _check_one_rate(episodes[1:][goes_on], is_next, time)
        goes_on[goes_on] = is_next
    starts = np.flatnonzero(np.append(True, ~goes_on))[: len(order)]
    lengths = np.diff(starts, append=len(order))
    return _GaplessRuns(order, lengths, starts - episodes.searchsorted(episodes[starts]))


def _checked_times(node: Node, name: str) -> NDArray[Any]:
    times = scanning.column(node, name)
    if times.dtype == object:  # as in a field that may be None
        times = np.array([_plain_time(each) for each in times.tolist()], object)
        times = np.array(times.tolist()) if all(map(np.isscalar, times)) else times
    if times.ndim != 1 or times.dtype.kind not in "iufMm":
        raise InputError(
            f"time needs one number or timestamp in each row, but {name!r} holds "
            f"{times[:1].tolist()!r:.60}. Parse it in a map, or convert it with a schema of "
            "jf.fields.Array('datetime64[ms]')."
        )
    if len(missing := np.flatnonzero(~np.isfinite(times))):
        raise InputError(f"{name!r} has no time in row {missing[0]}. Leave such rows out.")
    return times


def _plain_time(value: object) -> object:
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.nan if value is None else value


def _are_one_interval(steps: NDArray[Any], name: str, interval: object) -> NDArray[np.bool_]:
    """Whether each step is about `interval`, or else about the commonest step."""
    is_timed = steps.dtype.kind == "m"
    steps = _in_seconds(steps) if is_timed else steps.astype(np.float64)
    if interval is None:
        ordered = np.sort(steps)
        near = ordered.searchsorted(ordered * (1 + _TOLERANCE), side="right")
        first = int((near - np.arange(len(ordered))).argmax())
        wanted = float(np.median(ordered[first : near[first]]))
    else:
        wanted = _checked_interval(interval, is_timed, name)
    is_next = np.abs(steps / wanted - 1) < _TOLERANCE - 1e-9
    if not is_next.any():
        raise InputError(
            f"No two rows of an episode are interval={interval!r} apart in {name!r}; the nearest "
            f"are {steps.min():g}{' seconds' * is_timed} apart. Give it in that unit, or leave it "
            "out."
        )
    return np.asarray(is_next)


def _in_seconds(steps: Any) -> Any:
    """A month or a year counts with its mean length."""
    is_of_calendar = np.datetime_data(steps.dtype)[0] in "YM"
    return (steps.astype("m8[s]") if is_of_calendar else steps) / np.timedelta64(1, "s")


def _checked_interval(interval: object, is_timed: bool, name: str) -> float:
    """Between timestamps, a number counts seconds."""
    number = interval
    if isinstance(interval, datetime.timedelta | np.timedelta64):
        number = _in_seconds(np.timedelta64(interval)) if is_timed else None
    if isinstance(number, numbers.Real) and 0 < float(number) < math.inf:
        return float(number)
    kind = "a timedelta or a number of seconds" if is_timed else "a number above 0"
    raise InputError(f"For {name!r}, interval must be {kind}, not {interval!r}.")


def _check_one_rate(episodes: Ints, is_next: NDArray[np.bool_], name: str) -> None:
    """`episodes` has the first row of each step's episode."""
    firsts, places, counts = np.unique(episodes, return_inverse=True, return_counts=True)
    is_other = (counts >= _STEPS_OF_ANOTHER_RATE) & (np.bincount(places, is_next) == 0)
    if is_other.any():
        raise InputError(
            f"The episode of row {firsts[is_other][0]} has other steps in {name!r} than most, so "
            "none of its records would have a neighbour. Make windows of each rate's episodes on "
            "their own, or pass interval= if that is meant."
        )


def _check_no_gaps(node: Node, by: str | None, lengths: Ints) -> None:
    """Raises if the view leaves rows out of the middle of an episode, other than by a stride."""
    if not _may_leave_gaps(node) or not node.spec.rows:
        return
    places, holders = _stored_places(node)
    if len(np.unique(places)) == sum(holder.spec.rows for holder in holders):
        return
    episodes = np.arange(len(lengths)).repeat(lengths)
    if len(_uneven_rows(places, episodes)) and by is not None:
        # The rows in between may all be of other episodes.
        stored = [stored_hashes(holder, by) for holder in holders]
        known = [hashes for hashes in stored if hashes is not None]
        if len(known) == len(stored):
            places = _ranks_among_equals(np.concatenate(known))[places]
    if len(uneven := _uneven_rows(places, episodes)):
        raise InputError(
            f"The data leaves out records in the middle of an episode, just before row "
            f"{uneven[0]}, so windows would take steps that are apart for neighbours. Pass time= "
            "with the field that holds each record's time, or make the windows first and select "
            "among those."
        )


def _may_leave_gaps(node: Node) -> bool:
    """False for what is quick to clear: whole datasets, and a slice of a single one."""
    while len(node.children) == 1:
        if isinstance(node, Subset) and not isinstance(node.indices, range):
            return True
        node = node.children[0]
    return bool(nodes_in(node, Subset))


def _stored_places(node: Node) -> tuple[Ints, list[Node]]:
    """The datasets that the rows were chosen from, and each row's place in them end to end."""
    request = scanning.request_for(node, np.arange(node.spec.rows))
    visits = tracing.own_rows(node, request, ends_at=lambda inner: isinstance(inner, Windows))
    places, holders, first_places = np.empty_like(request.keys), list[Node](), dict[str, int]()
    for holder, asked, rows in sorted(visits, key=lambda visit: visit.rows[0]):
        if holder.fingerprint not in first_places:
            first_places[holder.fingerprint] = sum(each.spec.rows for each in holders)
            holders.append(holder)
        places[rows] = first_places[holder.fingerprint] + asked.keys
    return places, holders


def _ranks_among_equals(hashes: Words) -> Ints:
    order, ranks = np.argsort(hashes, kind="stable"), np.empty(len(hashes), np.int64)
    ranks[order] = np.arange(len(order))
    return ranks


def _uneven_rows(places: Ints, episodes: Ints) -> Ints:
    """The rows that are further from the one before them in their episode than others are."""
    order = np.lexsort((places, episodes))
    goes_on = np.diff(episodes) == 0
    steps = np.diff(places[order])[goes_on]
    least = max(1, steps.min()) if len(steps) else 1
    return np.asarray(order[1:][goes_on][steps > least])
