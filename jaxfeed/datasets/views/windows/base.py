"""What windows over episodes and over series share: which rows there are, and which fields."""

from __future__ import annotations

import abc
import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import kept_paths
from jaxfeed.datasets.core.nodes import NO_ROW, Node, Read, View
from jaxfeed.datasets.core.request import Flags, Request
from jaxfeed.datasets.core.spec import Spec, spec_over
from jaxfeed.errors import InputError
from jaxfeed.schema import field_paths, joining
from jaxfeed.schema.columns import Column, Columns, Path, leaves
from jaxfeed.support import checks, padding
from jaxfeed.support.arrays import bounds_of, bucket
from jaxfeed.support.hashing import Ints

VALID = "_valid"
_MOST_OFFSETS = 2**22
_FARTHEST = 2**40


class WindowOptions:
    """`Dataset.windows` describes them."""

    def __init__(
        self,
        offsets: object,
        over: str,
        by: str | None,
        stride: int,
        edges: str,
        time: str | None,
        interval: object,
    ) -> None:
        if not isinstance(offsets, Mapping) or not offsets:
            raise InputError(
                'windows takes offsets by field, such as {"steps/action": range(8)}, '
                f"not {offsets!r:.80}."
            )
        checks.names("The keys of offsets", list(offsets))
        self.over = checks.choice("over", over, ("field", "records"))
        for name, field in (("by", by), ("time", time)):
            if field is not None and not isinstance(field, str):
                raise InputError(f"{name} must be the name of a field, not {field!r}.")
            if field is not None and over == "field":
                raise InputError(
                    f'{name} is for over="records". With over="field" a record is an episode.'
                )
        if interval is not None and time is None:
            raise InputError("interval needs time, the field that holds each record's time.")
        self.offsets = {name: _checked_offsets(name, given) for name, given in offsets.items()}
        self.stride = checks.integer("stride", stride, 1, _FARTHEST)
        self.edges = checks.choice("edges", edges, ("repeat", "drop"))
        self.by, self.time, self.interval = by, time, checks.scalar(interval)

    @property
    def reach(self) -> tuple[int, int]:
        """How many time steps a window goes back, and how many ahead."""
        every = np.concatenate(list(self.offsets.values()))
        return max(0, -int(every.min())), max(0, int(every.max()))

    def identity(self) -> list[Any]:
        """`time` and `interval` show in the order of the records and in the timeline."""
        names = sorted(self.offsets)
        return [self.over, self.by, self.stride, self.edges, names, *map(self.offsets.get, names)]

    def listed(self, tree: field_paths.Tree) -> dict[Path, Ints]:
        """The offsets by path, given a row or the columns."""
        listed = {field_paths.path_of(name, tree): each for name, each in self.offsets.items()}
        for outer, inner in itertools.pairwise(sorted(listed)):
            if inner[: len(outer)] == outer:
                raise InputError(
                    f"windows has offsets for {field_paths.name_of(inner)!r} and for the dict "
                    "that holds it. List the fields of that dict one by one."
                )
        for path in listed:
            if field_paths.has(tree, field_paths.suffixed(path, VALID)):
                raise InputError(
                    f"windows would add the field {field_paths.name_of(path) + VALID!r}, which is "
                    "there already. Leave it out with keep, or rename it in a map."
                )
        return listed


def _checked_offsets(name: str, given: Any) -> Ints:
    mistake = InputError(
        f"The offsets of {name!r} must be from 1 to {_MOST_OFFSETS:,} integers, none beyond "
        f"±{_FARTHEST:,}, such as range(8) or [-1, 0], not {given!r:.60}."
    )
    try:
        if not isinstance(given, Sequence | np.ndarray) or not 0 < len(given) <= _MOST_OFFSETS:
            raise mistake
        offsets = np.asarray(given)
    except (ValueError, TypeError, OverflowError):
        raise mistake from None
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
        raise mistake
    if int(offsets.min()) < -_FARTHEST or int(offsets.max()) > _FARTHEST:
        raise mistake
    return offsets.astype(np.int64)


class Steps(NamedTuple):
    """For each of some windows: its episode, its time step there, and that episode's length."""

    episode: Ints
    time: Ints
    length: Ints

    def at(self, offsets: Ints) -> Ints:
        """A line of time steps for each window, in which the episode's edges are repeated."""
        return np.asarray(np.clip(self.time[:, None] + offsets, 0, self.length[:, None] - 1))

    def are_valid(self, offsets: Ints) -> Flags:
        times = self.time[:, None] + offsets
        return (times >= 0) & (times < self.length[:, None])


@dataclasses.dataclass(slots=True, kw_only=True)
class PlacedRead(Read):
    # For each window, the places of its entries among those that are read.
    places: Ints


class Timeline:
    """The time step of each row. It holds two numbers for each episode."""

    def __init__(self, lengths: Ints, options: WindowOptions) -> None:
        back, ahead = options.reach if options.edges == "drop" else (0, 0)
        self._stride = options.stride
        self._first_time = -(-back // self._stride) * self._stride
        counts = np.maximum(0, (lengths - 1 - ahead - self._first_time) // self._stride + 1)
        # Where each episode starts among all time steps, and among the rows.
        self.first_steps, self.first_rows = bounds_of(lengths), bounds_of(counts)

    def steps(self, keys: Ints) -> Steps:
        episode = bucket(self.first_rows, keys)
        time = self._first_time + (keys - self.first_rows[episode]) * self._stride
        return Steps(episode, time, self.first_steps[episode + 1] - self.first_steps[episode])

    def rows_before(self, episodes: Ints, times: Ints) -> Ints:
        """The first row that is at this time step of its episode, or later."""
        rows = self.first_rows[episodes] - (self._first_time - times) // self._stride
        return np.asarray(np.clip(rows, self.first_rows[episodes], self.first_rows[episodes + 1]))


class Windows(View):
    """Its first reads say which records a row holds, and the others fetch the kept fields.

    So `keep` changes what is read, but not what is explained, found or excluded.
    """

    def __init__(self, child: Node, options: WindowOptions) -> None:
        child.spec.length_of_fixed_rows("They have no windows. Sample after windows.")
        self.options, self.children = options, (child,)
        self._kept: list[Path] | None = None
        self._describe()  # raises before any scan
        self.timeline = Timeline(self.episode_lengths(child), options)
        spans = {name: f"{o.min()} to {o.max()}" for name, o in options.offsets.items()}
        self.summary = (
            f"windows({spans}, over={options.over!r}, by={options.by!r}, stride={options.stride}, "
            f"edges={options.edges!r}) of {len(self.timeline.first_steps) - 1} episodes"
        )
        super().__init__(child)

    @abc.abstractmethod
    def episode_lengths(self, child: Node) -> Ints: ...

    @abc.abstractmethod
    def window_columns(self, stored: Columns) -> Columns:
        """The columns of the rows, less the flags."""

    @abc.abstractmethod
    def plan_reads(self) -> None:
        """Settles which fields are read together, and how."""

    @abc.abstractmethod
    def row_bytes(self) -> int: ...

    def _describe(self) -> None:
        """Sets the child's fields, the offsets of each and the rows' fields, where all is known."""
        columns = self.child.spec.columns
        self.stored = joining.with_nested_rates(columns or {})
        self.listed = {} if columns is None else self.options.listed(self.stored)
        self.fields = {} if columns is None else self.window_columns(self.stored)
        for path, offsets in self.listed.items():
            flags = Column(fields.Array(bool, (len(offsets),)))
            self.fields = field_paths.with_value(self.fields, _valid(path), flags)
        if self._kept is not None:
            self.fields = field_paths.only(self.fields, self._kept)
        self._field_paths = [
            inner
            for path, _ in leaves(self.fields)
            for inner in list(field_paths.paths_below(self.fields, path)) or [path]
        ]

    def make_spec(self) -> Spec:
        child = self.child.spec
        self._describe()
        self.plan_reads()
        listed = list(self.options.offsets)
        return spec_over([child], int(self.timeline.first_rows[-1])).replace(
            columns=None if child.columns is None else joining.without_rates(self.fields),
            row_bytes=self.row_bytes(),
            # The first axis of a listed field is now that of its offsets.
            paddings={n: p for n, p in child.paddings.items() if not padding.is_among(n, listed)},
            companions=child.companions | {(name, name + VALID) for name in self.options.offsets},
        )

    def identity(self) -> Sequence[Any]:
        # A map leaves the child's fingerprint as it is, but may change the episodes.
        return "windows", *self.options.identity(), self.timeline.first_steps

    def with_only(self, names: tuple[str, ...]) -> Node | None:
        if self.spec.columns is None:
            return None
        changed = copy.copy(self)
        companions = self.spec.companions | joining.rate_names(self.spec.columns)
        changed._kept = kept_paths(self.fields, names, companions)
        return changed.with_children(self.children)

    def wanted(self) -> list[Path]:
        """The child's fields that the rows are made of."""
        return [path for path in self._field_paths if field_paths.has(self.stored, path)]

    def attribution(
        self, request: Request, indices: Ints, rows: Ints | None, times: Ints | None
    ) -> Read:
        """Says that `rows` hold the child's rows at `indices`."""
        read = self.read_of(0, request._replace(draw_salts=None), indices, rows)
        return dataclasses.replace(read, is_unused=True, time_steps=times)

    def distinct_read(self, node: Node, request: Request, indices: Ints) -> PlacedRead:
        """The read of a line of the child's rows for each window.

        Windows share a row unless it has random draws, which each window makes anew.
        """
        flat, windows = indices.ravel(), np.arange(len(indices)).repeat(indices.shape[1])
        labels = flat
        if node.spec.random_maps:
            labels = windows * len(flat) + np.unique(flat, return_inverse=True)[1]
        _, first, places = np.unique(labels, return_index=True, return_inverse=True)
        own = self.read_of(0, request._replace(filler=None), flat[first], windows[first]).request
        no_rows = np.full_like(first, NO_ROW)
        return PlacedRead(node, own, no_rows, places=places.reshape(indices.shape))

    def flags(self, steps: Steps, listed: dict[Path, Ints]) -> dict[Path, Flags]:
        """Each `{field}_valid` that the rows have."""
        return {
            _valid(path): steps.are_valid(offsets)
            for path, offsets in listed.items()
            if self.child.spec.columns is None or field_paths.has(self.fields, _valid(path))
        }

    def finished(self, row: Row, flags: dict[Path, Any]) -> Row:
        """A row or a batch with its flags, and with only the kept fields, in their order."""
        for path, values in flags.items():
            outer = path[:-1]
            if not (outer and field_paths.has(row, outer) and field_paths.get(row, outer) is None):
                row = field_paths.with_value(row, path, values)
        if self.spec.columns is None:
            return row
        return field_paths.only(row, self._field_paths)


def _valid(path: Path) -> Path:
    return field_paths.suffixed(path, VALID)
