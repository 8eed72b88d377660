"""The options of `windows`, and their checks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import Path
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

VALID = "_valid"
_MOST_OFFSETS = 2**22
_FARTHEST = 2**40


@dataclass(frozen=True, eq=False)
class WindowOptions:
    """`Dataset.windows` describes them."""

    offsets: dict[str, Ints]
    over: str
    by: str | None
    stride: int
    edges: str
    time: str | None
    interval: object

    @classmethod
    def checked(
        cls,
        offsets: object,
        over: str,
        by: str | None,
        stride: int,
        edges: str,
        time: str | None,
        interval: object,
    ) -> WindowOptions:
        if not isinstance(offsets, Mapping) or not offsets:
            raise InputError(
                'windows takes offsets by field, such as {"steps/action": range(8)}, '
                f"not {offsets!r:.80}."
            )
        checks.names("The keys of offsets", list(offsets))
        over = checks.choice("over", over, ("field", "records"))
        for name, field in (("by", by), ("time", time)):
            if field is not None and not isinstance(field, str):
                raise InputError(f"{name} must be the name of a field, not {field!r}.")
            if field is not None and over == "field":
                raise InputError(
                    f'{name} is for over="records". With over="field" a record is an episode.'
                )
        if interval is not None and time is None:
            raise InputError("interval needs time, the field that holds each record's time.")
        return cls(
            {name: _checked_offsets(name, given) for name, given in offsets.items()},
            over,
            by,
            checks.integer("stride", stride, 1, _FARTHEST),
            checks.choice("edges", edges, ("repeat", "drop")),
            time,
            checks.scalar(interval),
        )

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
