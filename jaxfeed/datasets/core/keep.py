"""Leaves fields out."""

from __future__ import annotations

from collections.abc import Sequence

from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.nodes import Node, Selection, Transform, Values
from jaxfeed.datasets.core.reader import read_batch, read_rows
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.schema import field_paths, joining
from jaxfeed.schema.columns import Columns, Path
from jaxfeed.schema.field_paths import Tree
from jaxfeed.support import padding


def keep(node: Node, names: tuple[str, ...]) -> Node:
    """Only these fields. They are chosen as near to the sources as can be, so less is decoded."""
    if isinstance(node, Selection):
        return node.with_children([keep(child, names) for child in node.children])
    if node.spec.columns is None:
        return node.with_only(names) or Keep(node, names)
    every = joining.with_nested_rates(node.spec.columns)
    paths = kept_paths(every, names, node.spec.companions)
    if _changes_a_meaning(every, paths):
        return Keep(node, names)
    if narrowed := node.with_only(names):
        return narrowed
    outermost = tuple(dict.fromkeys(path[0] for path in paths))
    if any(len(path) > 1 for path in paths):
        node = node.with_only(outermost) or node
    return Keep(node, names)


def _changes_a_meaning(columns: Columns, paths: Sequence[Path]) -> bool:
    """Whether a name such as "a/b" stood for a field that is dropped, and now for a nested one."""
    kept = field_paths.only(columns, paths)
    names = field_paths.names_in(kept)
    return any(field_paths.find(name, kept) != field_paths.find(name, columns) for name in names)


def kept_paths(
    tree: Tree, names: Sequence[str], companions: frozenset[tuple[str, str]] = frozenset()
) -> list[Path]:
    """The fields with these names, and their companions. It raises for a name of no field."""
    paths = [field_paths.path_of(name, tree) for name in names]
    for pair in sorted(companions):
        field, companion = (field_paths.find(name, tree) for name in pair)
        if field and companion and any(path[: len(field)] == field for path in paths):
            paths.append(companion)
    return paths


def names_for(paths: Sequence[Path], tree: Tree) -> tuple[str, ...] | None:
    """The names of these fields. None if a field with a "/" in its own name hides one of them."""
    names = tuple(map(field_paths.name_of, paths))
    return names if [field_paths.find(name, tree) for name in names] == list(paths) else None


def keep_paths(node: Node, paths: Sequence[Path]) -> Node:
    """The node, with no more than these fields where their names can say so."""
    names = names_for(paths, joining.with_nested_rates(node.spec.columns or {}))
    return keep(node, names) if names else node


def kept_columns(columns: Columns, names: Sequence[str]) -> Columns:
    """The columns among `names`. It raises for a name that is no field of the rows."""
    return _only(columns, kept_paths(joining.with_nested_rates(columns), names))


def _only(columns: Columns, paths: Sequence[Path]) -> Columns:
    """A rate is a field of the rows, but has no column."""
    return field_paths.only(columns, [path for path in paths if field_paths.has(columns, path)])


class Keep(Transform):
    def __init__(self, child: Node, names: Sequence[str]) -> None:
        self.names = list(names)
        super().__init__(child)

    def make_spec(self) -> Spec:
        spec = self.child.spec
        spec = spec.replace(paddings=padding.kept(spec.paddings, self.names))
        # Without columns, each row says what the names stand for.
        self._paths: list[Path] | None = None
        self._can_pick_from_batches = False
        if spec.columns is None:
            return spec
        companions = spec.companions | joining.rate_names(spec.columns)
        every = joining.with_nested_rates(spec.columns)
        self._paths = kept_paths(every, self.names, companions)
        # The fields that are left out may be large, or not fit for a batch.
        self._can_pick_from_batches = not (
            spec.decodes_media
            or spec.runs_user_code
            or any(field_paths.is_in_nullable_dict(every, path) for path in self._paths)
        )
        return spec.replace(columns=_only(spec.columns, self._paths))

    def assemble(self, request: Request) -> Values:
        if self._can_pick_from_batches:
            return self._pick(read_batch(self.child, request))
        return map(self._pick, read_rows(self.child, request))

    def _pick(self, row: Row) -> Row:
        paths = self._paths or kept_paths(row, self.names, self.spec.companions)
        return field_paths.only(row, paths)

    def with_files(self, names: Sequence[str]) -> Node:
        if self._paths is None:
            return self
        held = [name for name in names if self.spec.column(name)]
        child = self.child.with_files(held)
        every = joining.with_nested_rates(child.spec.columns or {})
        # A rate that is kept by name is there only if its audio is decoded.
        has_all = all(field_paths.find(name, every) for name in self.names)
        return self.with_children([child]) if has_all else self

    def holder_of(self, field: str) -> int | None:
        own, child = self.spec.columns, self.child.spec.columns
        if own is None or child is None:
            return 0 if field in self.names else None
        path = field_paths.find(field, own)
        if path is None or path != field_paths.find(field, child):
            return None
        is_whole = field_paths.column_at(own, path) == field_paths.column_at(child, path)
        return 0 if is_whole else None
