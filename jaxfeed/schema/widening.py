"""The narrowest column that holds the values of two others, without changing any."""

from __future__ import annotations

import functools
import json
from dataclasses import replace
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.schema.columns import (
    MAX_FIELDS,
    Column,
    Columns,
    Path,
    Shape,
    common_raw_dtype,
    common_shape,
)

# Notes on a column.
DECLARED = "declared"  # the type is fixed, and values are fitted to it
ASKED = "asked"  # declared by the user, and not only by what is stored
UNSEEN = "unseen"  # declared, but in no row so far
FRESH = "fresh"  # a dict of which no row has been seen
NULL = "null"  # only None so far
EMPTY = "empty"  # only [] so far
SHAPELESS = "shapeless"  # holds a [] among arrays of several axes
WIDE = "wide"  # holds an integer that a float cannot
NATURAL = "natural"  # holds integers, and no negative one
STORED = "stored"  # an append's: the dtype stays while it holds the values exactly
PLAIN_IMAGE = "plain_image"  # holds an image that 8-bit colours can give
LOSES_VALUES = "loses_values"  # is not raw, though a file has palette indices or wide numbers
OTHER_TOKENS = "other_tokens"  # on the rows: a transform has changed the ids that they came with
# The notes that hold only within one conversion, and are not stored.
PASSING = frozenset({DECLARED, ASKED, NATURAL, STORED, PLAIN_IMAGE})

NO_FRAMES: Shape = (0, 0, 0, 0)  # its zeros say nothing of the frames of other rows
NULL_COLUMN = Column(fields.Json(), True, notes=frozenset({NULL}))


class Misfit(Exception):
    """A value that cannot be stored in its field. `problem` follows the field's name."""

    def __init__(self, problem: str, path: Path = ()) -> None:
        super().__init__(problem, path)
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        subject = f'field "{"/".join(self.path)}"' if self.path else "the row"
        return f"{subject} {self.problem}"


class Unworkable(Misfit):
    """A field whose values as a whole cannot be stored, so that skipping a row cannot help."""


def declaration(path: Path, kind: str) -> str:
    """The argument that gives a field this type, such as "Text()"."""
    text = f"jaxfeed.fields.{kind}"
    for name in reversed(path):
        text = f"{{{json.dumps(name, ensure_ascii=False)}: {text}}}"
    return f"schema={text}"


def clash(found: str, old: Column, new: Column, path: Path) -> Misfit:
    """For values, described as `found`, that no type holds together with those of `old`."""

    def reads_as_text(kind: Any) -> bool:
        is_number = isinstance(kind, fields.Array) and not kind.shape and kind.dtype.kind in "iuf"
        return is_number or isinstance(kind, fields.Text)

    if getattr(old.type, "names", None) and getattr(new.type, "names", None):
        return Misfit(
            f"holds {describe(new)}, but earlier rows hold {describe(old)}. To number all alike, "
            f"pass {declaration(path, _with_all_names(old.type, new.type))}",
            path,
        )
    keep_as = "Text()" if reads_as_text(old.type) and reads_as_text(new.type) else "Json()"
    return Misfit(
        f"{found}, but earlier rows hold {describe(old)}. "
        f"To keep such values, pass {declaration(path, keep_as)}",
        path,
    )


def _with_all_names(old: Any, new: Any) -> str:
    names = list(dict.fromkeys([*old.names, *new.names]))
    listed = repr(names) if len(names) <= 20 else "[...]"
    if isinstance(old, fields.Label):
        return f"Label({listed})"
    return f'Array("int64", {(None,) * len(old.shape)}, names={listed})'


def describe(column: Column) -> str:
    kind = column.type
    if isinstance(kind, fields.Array) and kind.names:
        return f"arrays of labels of the classes {kind.names[:8]}"
    if isinstance(kind, fields.Array):
        words = {"b": "booleans", "i": "integers", "u": "integers", "M": "timestamps"}
        word = words.get(kind.dtype.kind, "numbers")
        word += " too large for a float" if WIDE in column.notes else f" ({kind.dtype})"
        return f"{len(kind.shape)}-axis arrays of {word}" if kind.shape else word
    if isinstance(kind, fields.Label):
        return f"labels of the classes {kind.names[:8]}"
    if kind == fields.Image(raw=True):
        return "raw images"
    names = {
        dict: "dicts",
        fields.Json: "lists",
        fields.Image: "images",
        fields.Images: "lists of images",
    }
    return names.get(type(kind), type(kind).__name__.lower())


def widen(old: Column | None, new: Column, path: Path = ()) -> Column:
    if old is None or (old == new and not _has_extras(old) and not _has_extras(new)):
        return new
    nullable = old.nullable or new.nullable
    for one, other in ((old, new), (new, old)):
        if NULL in one.notes:
            return replace(other, nullable=True)
    notes = (old.notes | new.notes) - ({UNSEEN, FRESH, EMPTY, NATURAL} - (old.notes & new.notes))
    if isinstance(old.type, dict) and isinstance(new.type, dict):
        return Column(_widen_dict(old, new, path), nullable, notes=notes)
    kind = _widen_type(old, new) or _widen_type(new, old)
    if kind is None:
        raise clash(f"holds {describe(new)}", old, new, path)
    if EMPTY in old.notes | new.notes and isinstance(kind, fields.Array) and len(kind.shape) > 1:
        notes |= {SHAPELESS}
    decoded = common_shape(old.decoded, new.decoded) if old.decoded and new.decoded else None
    decoded = decoded or old.decoded or new.decoded
    if isinstance(kind, fields.ImageListField):
        shapes = [NO_FRAMES if EMPTY in each.notes else each.decoded for each in (old, new)]
        decoded = functools.reduce(common_frames, filter(None, shapes)) if decoded else None
    return Column(kind, nullable, decoded, notes, common_raw_dtype([old, new]))


def _has_extras(column: Column) -> bool:
    """Whether it may have names of classes or a fill, in which equal columns can differ."""
    if isinstance(column.type, fields.Array):
        return column.type.names is not None or column.type.fill is not None
    return isinstance(column.type, dict)


def absent(parent: Column | None) -> Column | None:
    """What is known of a field that no row of `parent` has had."""
    if parent is None or not isinstance(parent.type, dict) or FRESH in parent.notes:
        return None
    return NULL_COLUMN


def _widen_dict(old: Column, new: Column, path: Path) -> Columns:
    assert isinstance(old.type, dict) and isinstance(new.type, dict)
    columns = {}
    for name in old.type | new.type:
        before, after = old.type.get(name, absent(old)), new.type.get(name, absent(new))
        columns[name] = widen(before, after, (*path, name)) if after else old.type[name]
    check_width(len(columns), path)
    return columns


def check_width(count: int, path: Path) -> None:
    if count > MAX_FIELDS:
        raise Misfit(
            f"has more keys than the limit of {MAX_FIELDS} fields. {keys_as_data(path)}, or join "
            "the values into an array in a transform",
            path,
        )


def keys_as_data(path: Path) -> str:
    if path:
        return f"If its keys are data, pass {declaration(path, 'Json()')}"
    return (
        'If its keys are data, pass transform=lambda row: {"row": row} and '
        f"{declaration(('row',), 'Json()')}"
    )


def common_frames(one: Shape, other: Shape) -> Shape:
    if NO_FRAMES in (one, other) and one != other:
        return None, *(other if one == NO_FRAMES else one)[1:]
    return common_shape(one, other)


def _widen_type(one: Column, other: Column) -> fields.Field | None:
    a, b = one.type, other.type
    if isinstance(a, dict) or isinstance(b, dict):
        return None
    if isinstance(a, fields.Array) and isinstance(b, fields.Array):
        kinds = {a.dtype.kind, b.dtype.kind}
        if len(a.shape) != len(b.shape) or (a.dtype != b.dtype and not kinds <= set("iufc")):
            return None
        dtype = a.dtype if a.dtype == b.dtype else np.result_type(a.dtype, b.dtype)
        if dtype.kind == "f" and kinds == {"i", "u"} and NATURAL in one.notes & other.notes:
            dtype = np.dtype(np.uint64)
        if dtype.kind in "fc" and (WIDE in one.notes | other.notes or kinds == {"i", "u"}):
            return None
        fewer, more = sorted([a.names or [], b.names or []], key=len)
        if more[: len(fewer)] != fewer:
            return None
        fill = a.fill if dtype == a.dtype else None
        return fields.Array(dtype, common_shape(a.shape, b.shape), fill=fill, names=more or None)
    if a == b:
        return a
    if isinstance(a, fields.Json) and isinstance(b, fields.Array) and b.shape:
        any_length = fields.Array(b.dtype, (None, *b.shape[1:]), names=b.names)
        return any_length if EMPTY in one.notes else a
    if EMPTY in one.notes and isinstance(b, fields.ImageListField):
        return b
    if isinstance(a, fields.Label) and isinstance(b, fields.Label):
        return b if b.names[: len(a.names)] == a.names else None
    return b if isinstance(a, fields.Label) and b == fields.Array(np.int64) else None
