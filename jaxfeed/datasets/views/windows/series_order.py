"""Which records of a series are neighbours in time."""

from __future__ import annotations

import datetime
import math
import numbers
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.value_hashes import check_none_missing, stored_hashes, value_hashes
from jaxfeed.datasets.views.select import Subset
from jaxfeed.datasets.views.windows.base import Windows
from jaxfeed.errors import InputError
from jaxfeed.support.hashing import Ints, Words

# Clocks jitter, times are rounded, and days and months differ in length. A gap is far longer.
_TOLERANCE = 0.1
# An episode with so many steps, none of them of the commonest length, has another rate.
_STEPS_OF_ANOTHER_RATE = 10


class GaplessRuns(NamedTuple):
    """Runs of rows that follow each other in time, without a gap."""

    order: Ints  # the rows by episode, and then by time
    lengths: Ints
    first_steps: Ints  # where each starts in its episode


def stretches_in_time(node: Node, by: str | None, time: str, interval: object) -> GaplessRuns:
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
    return GaplessRuns(order, lengths, starts - episodes.searchsorted(episodes[starts]))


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


def check_no_gaps(node: Node, by: str | None, lengths: Ints) -> None:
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

    def has_subset(inner: Node) -> bool:
        return isinstance(inner, Subset) or any(map(has_subset, inner.children))

    while len(node.children) == 1:
        if isinstance(node, Subset) and not isinstance(node.indices, range):
            return True
        node = node.children[0]
    return has_subset(node)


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
