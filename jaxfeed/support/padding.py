"""What is known of the padding along a field's first axis, and of its `{field}_length`."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence


class Padding(enum.Enum):
    # There is none, so a `{field}_length` is the user's own.
    NONE = enum.auto()
    # `{field}_length` counts the entries that are not padding.
    RIGHT = enum.auto()
    LEFT = enum.auto()
    # There may be some, and no field counts it.
    UNCOUNTED = enum.auto()
    # Some rows may be padded, and only their values can tell on which side.
    VARIOUS = enum.auto()


# By the names of fields. Nothing is known of a field that is not listed.
Paddings = Mapping[str, Padding]


def common(every: Sequence[Paddings]) -> Paddings:
    """For rows that come from any of several datasets."""
    found = {}
    for name in dict.fromkeys(name for each in every for name in each):
        kinds = {each.get(name) for each in every}
        if len(kinds) == 1:
            found[name] = every[0][name]
        elif kinds - {None, Padding.NONE}:
            found[name] = Padding.VARIOUS
    return found


def padded_only(paddings: Paddings) -> Paddings:
    """What still holds after the user's code, which may have padded any field."""
    return {name: kind for name, kind in paddings.items() if kind is not Padding.NONE}


def kept(paddings: Paddings, names: Sequence[str]) -> Paddings:
    """What holds of rows with only these fields."""
    return {
        name: kind
        if kind is Padding.NONE or is_among(f"{name}_length", names)
        else Padding.UNCOUNTED
        for name, kind in paddings.items()
        if is_among(name, names)
    }


def is_among(field: str, names: Sequence[str]) -> bool:
    """Whether it is one of these fields, or lies inside one."""
    return any(field == name or field.startswith(f"{name}/") for name in names)
