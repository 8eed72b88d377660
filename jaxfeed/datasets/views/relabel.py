"""Gives each class one number in datasets that are being joined."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.keep import keep
from jaxfeed.datasets.core.nodes import Node, Transform, Values, nodes_in
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.views.mix import finite_sources, on_each_source
from jaxfeed.errors import InputError, RecordError
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Path
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, digest


class Renumbering(NamedTuple):
    names: list[str]  # of all classes
    numbers: Ints  # the new one of each old one


class Relabel(Transform):
    """Renumbers some fields of labels. A value that is no class, such as -1, stays."""

    passes_media_on = True

    def __init__(self, child: Node, renumberings: Mapping[Path, Renumbering]) -> None:
        self.renumberings = renumberings
        super().__init__(child)

    def make_spec(self) -> Spec:
        spec, self._dtypes = self.child.spec, {}
        columns = spec.columns or {}
        for path, (names, _) in self.renumberings.items():
            if not field_paths.has(columns, path):
                continue
            outer: Any = field_paths.column_at(columns, path[:-1]).type if path[1:] else columns
            old, self._dtypes[path] = outer[path[-1]], np.dtype(np.int64)
            kind: fields.Field = fields.Label(names)
            if isinstance(old.type, fields.Array):
                if len(names) <= np.iinfo(old.type.dtype).max:
                    self._dtypes[path] = old.type.dtype
                kind = fields.Array(self._dtypes[path], old.type.shape, names=names)
            columns = field_paths.with_value(columns, path, dataclasses.replace(old, type=kind))
        return spec.replace(columns=columns)

    def assemble(self, request: Request) -> Values:
        columns = self.spec.columns or {}
        are_arrays = all(field_paths.column_at(columns, path).stacks for path in self._dtypes)
        if are_arrays and self.spec.has_exact_columns and not self.spec.decodes_media:
            return self._in_row(read_batch(self.child, request))
        return map(self._in_row, read_rows(self.child, request))

    def _in_row(self, row: Row) -> Row:
        """A row, or a batch of arrays, with the new numbers."""
        for path in self._dtypes:
            if (value := field_paths.get(row, path)) is not None:
                row = field_paths.with_value(row, path, self._renumbered(path, value))
        return row

    def _renumbered(self, path: Path, value: Any) -> Any:
        old, numbers = np.asarray(value), self.renumberings[path].numbers
        new, is_class = old.astype(self._dtypes[path]), (old >= 0) & (old < len(numbers))
        new[is_class] = numbers[old[is_class]]
        return new[()]

    def with_only(self, names: tuple[str, ...]) -> Node:
        narrowed = self.with_children([keep(self.child, names)])
        return narrowed if narrowed._dtypes else narrowed.children[0]

    def holder_of(self, field: str) -> int | None:
        path = field_paths.find(field, self.spec.columns or {})
        is_changed = path is None or any(each[: len(path)] == path for each in self._dtypes)
        return None if is_changed else 0


def with_joined_classes(parts: Sequence[Node]) -> list[Node]:
    """The datasets, with the same number for classes of the same name.

    It raises where classes differ and their numbers cannot be changed with certainty.
    """
    sources = [source for part in parts for source in finite_sources(part)]
    classes = {source: _classes_in(source) for source in sources}
    changes: dict[Node, dict[Path, Renumbering]] = {source: {} for source in sources}
    for path in dict.fromkeys(path for each in classes.values() for path in each):
        lists = {source: each[path] for source, each in classes.items() if path in each}
        if _agree(list(lists.values())):
            continue
        lists = {source: names for source, names in lists.items() if _has_field(source, path)}
        if _agree(list(lists.values())):
            continue
        names = _all_names(list(lists.values()))
        numbers = {name: number for number, name in enumerate(names)}
        for source in sources:
            if source in lists or _has_field(source, path):
                _check_is_certain(source, path, lists)
                new = np.array([numbers[name] for name in lists[source]])
                changes[source][path] = Renumbering(names, new)

    def joined(source: Node) -> Node:
        return Relabel(source, changes[source]) if changes.get(source) else source

    return [
        on_each_source(part, joined) if part.spec.is_endless else joined(part) for part in parts
    ]


def renumbering_hashes(node: Node) -> dict[str, str]:
    """For each field whose labels a join has changed, a hash of how."""
    found: dict[str, list[str]] = {}
    for relabel in nodes_in(node, Relabel):
        for path in relabel._dtypes:
            numbers = relabel.renumberings[path].numbers
            if (numbers != np.arange(len(numbers))).any():
                found.setdefault(field_paths.name_of(path), []).append(digest(numbers))
    return {name: digest(hashes) for name, hashes in found.items()}


def _classes_in(node: Node) -> dict[Path, list[str]]:
    """The names of each field of labels. After a map without a schema, those from before it."""
    columns = node.spec.columns
    if columns is None:
        found: dict[Path, list[str]] = {}
        for child in node.children:
            for path, names in _classes_in(child).items():
                found[path] = max(names, found.get(path, []), key=len)
        return found
    paths = filter(None, field_paths.paths_below(columns))
    kinds = {path: field_paths.column_at(columns, path).type for path in paths}
    return {path: each for path, kind in kinds.items() if (each := getattr(kind, "names", None))}


def _agree(lists: list[list[str]]) -> bool:
    """Whether no number has two meanings. A dataset may have further classes."""
    longest: list[str] = max(lists, key=len, default=[])
    return all(names == longest[: len(names)] for names in lists)


def _all_names(lists: list[list[str]]) -> list[str]:
    """The longest list, and then the other names sorted, whatever order the datasets come in."""
    longest = min(lists, key=lambda names: (-len(names), names))
    return longest + sorted({name for names in lists for name in names} - set(longest))


def _has_field(node: Node, path: Path) -> bool:
    """Where there is no schema, the first row tells."""
    if node.spec.columns is not None:
        return field_paths.has(node.spec.columns, path)
    try:
        rows = read_rows(node, scanning.request_for(node, np.arange(min(1, node.spec.rows))))
        return node.spec.rows > 0 and field_paths.has(next(rows), path)
    except RecordError:
        return True


def _check_is_certain(source: Node, path: Path, lists: Mapping[Node, list[str]]) -> None:
    columns, names = source.spec.columns, lists.get(source, [])
    kind = None if columns is None else field_paths.column_at(columns, path).type
    if columns is None:
        reason = "comes from a map or a source without a schema"
        remedy = "Join first and map afterwards, or state its classes with schema="
    elif not names or (isinstance(kind, fields.Array) and kind.dtype.kind not in "iu"):
        reason = "holds no numbers of named classes"
        remedy = "Convert it with jf.fields.Label(names) in its schema"
    elif len(set(names)) < len(names):
        reason = "has two classes of one name"
        remedy = "Convert each dataset with the same jf.fields.Label(names) in its schema"
    else:
        return
    one, other, *_ = dict.fromkeys(map(tuple, lists.values()))
    raise InputError(
        f"Field {field_paths.name_of(path)!r} has the classes {checks.listing(one, 4)} in one "
        f"dataset and {checks.listing(other, 4)} in another. They cannot be joined by name, "
        f"because in one dataset it {reason}. {remedy}, or leave the field out with keep."
    )
