"""Names of nested fields, such as "steps/action", and the values at them.

A tree here is a row, a batch or the columns that describe them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxfeed.schema.columns import Column, Columns, Path
from jaxfeed.support import checks

Tree = Mapping[str, Any]


def name_of(path: Path) -> str:
    return "/".join(path)


def find(name: str, tree: Tree) -> Path | None:
    """The path that a name stands for, if there is such a field.

    A field whose own name holds a "/" wins over a nested one. Where a row has None in place of a
    dict, any name below it is found, and its value is None.
    """
    if name in tree:
        return (name,)
    end = len(name) if isinstance(name, str) else 0
    while end and (end := name.rfind("/", 0, end)) >= 0:
        outer, rest = name[:end], name[end + 1 :]
        if outer not in tree:
            continue
        if tree[outer] is None:
            return outer, rest
        inner = _inside(tree[outer])
        if inner is not None and (path := find(rest, inner)):
            return outer, *path
    return None


def path_of(name: str, tree: Tree) -> Path:
    """As `find`, but it raises if there is no such field."""
    path = find(name, tree)
    if path is None:
        raise checks.no_field(name, names_in(tree))
    return path


def names_in(tree: Tree) -> Iterator[str]:
    """The names of all fields, the outermost first."""
    yield from map(str, tree)
    for outer, value in tree.items():
        yield from (f"{outer}/{name}" for name in names_in(_inside(value) or {}))


def suffixed(path: Path, suffix: str) -> Path:
    """The path of a field's companion, such as its "_rate", in the same dict."""
    return *path[:-1], path[-1] + suffix


def has(tree: Tree, path: Path) -> bool:
    if path[0] not in tree:
        return False
    return len(path) == 1 or has(_inside(tree[path[0]]) or {}, path[1:])


def paths_below(tree: Tree, prefix: Path = ()) -> Iterator[Path]:
    """The fields that are no dicts: all of them, or the one at `prefix` or those inside it."""
    inner: Tree | None = tree
    for name in prefix:
        inner = None if inner is None else _inside(inner[name])
    if inner is None:
        yield prefix
    for name in inner or ():
        yield from paths_below(tree, (*prefix, name))


def get(row: Tree, path: Path) -> Any:
    """The value at a path. It is None where a dict on the way is None."""
    value: Any = row
    for name in path:
        if value is None:
            return None
        value = value[name]
    return value


def value_of(name: str, row: Tree) -> Any:
    """The value of the field with this name. It raises if there is none."""
    return row[name] if name in row else get(row, path_of(name, row))


def column_at(columns: Columns, path: Path) -> Column:
    """The column at a path. It is nullable if a dict on the way is."""
    column = columns[path[0]]
    if len(path) == 1:
        return column
    assert isinstance(column.type, dict)
    inner = column_at(column.type, path[1:])
    return dataclasses.replace(inner, nullable=True) if column.nullable else inner


def is_in_nullable_dict(columns: Columns, path: Path) -> bool:
    """If so, a batch holds the field inside a list of dicts."""
    return len(path) > 1 and column_at(columns, path[:-1]).nullable


def with_value(tree: Tree, path: Path, value: Any) -> dict[str, Any]:
    """A copy with a value, or a column, at this path. Missing dicts on the way are made."""
    if len(path) > 1:
        outer = tree.get(path[0])
        value = _holding(outer, with_value(_inside(outer) or {}, path[1:], value), value)
    return {**tree, path[0]: value}


def only(tree: Tree, paths: Iterable[Path]) -> dict[str, Any]:
    """A copy with just the fields at these paths, still nested, in the order of the paths."""
    below: dict[str, list[Path]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    kept = {}
    for name, rests in below.items():
        value, inner = tree[name], _inside(tree[name])
        is_whole = () in rests or inner is None
        kept[name] = value if is_whole else _holding(value, only(inner or {}, rests), value)
    return kept


def _inside(value: Any) -> Tree | None:
    """The fields of a dict, or of the column of one."""
    inner = value.type if isinstance(value, Column) else value
    return inner if isinstance(inner, Mapping) else None


def _holding(outer: Any, inner: dict[str, Any], example: Any) -> Any:
    """`inner` in place of the fields of `outer`, as a column if `example` is one."""
    if isinstance(outer, Column):
        return dataclasses.replace(outer, type=inner)
    return Column(inner) if isinstance(example, Column) else inner
