"""Writes a tree of views as a list of entries, and one file of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import scanning
from jaxfeed.datasets.core.keep import Keep
from jaxfeed.datasets.core.nodes import Node, Selection, Source
from jaxfeed.datasets.saved_views import description
from jaxfeed.datasets.saved_views.description import Entry
from jaxfeed.datasets.views.buckets import BucketRows, Buckets
from jaxfeed.datasets.views.concat import Concat
from jaxfeed.datasets.views.map import BatchMap, Map
from jaxfeed.datasets.views.mix import Interleave
from jaxfeed.datasets.views.packing.layouts import JoinedLayout
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.relabel import Relabel
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.select import Subset
from jaxfeed.datasets.views.with_index import WithIndex
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.order.extents import Extents, ExtentsWithBos, lists_documents
from jaxfeed.order.packing import Lookup, WholePlan
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import leaves
from jaxfeed.storage.saved_arrays import write_arrays
from jaxfeed.support.hashing import Ints, digest


def save_view(node: Node, root: str) -> None:
    if _has_a_map(node):
        raise InputError(
            "save_view cannot store a map, since a view holds no code. Save the data below the "
            "map, and map what jaxfeed.load gives. A filter's own function may do any work."
        )
    if node.spec.is_endless:
        raise InputError("save_view cannot store a mix. Save each source, and mix what they load.")
    store, tree = open_store(root), _Tree(root)
    tree.add(node, may_be_packed=True)
    # Where the data lies is no part of what the view is.
    places = ("opening", "relative_path")
    identity = digest([{k: v for k, v in e.items() if k not in places} for e in tree.entries])
    name, saved = f"{identity}.index", description.read(store)
    files, folders = store.list()
    # Several hosts may save the same view at once.
    others = [file.name for file in files if not file.name.startswith((name, description.NAME))]
    if others or folders or (saved and saved["arrays"] != name):
        raise InputError(
            f"{root} already holds {'another view' if saved else 'other files'}. Choose another "
            "folder, or delete this one."
        )
    if tree.words:
        write_arrays(store, name, tree.arrays)
    lengths = list(map(len, tree.arrays))
    description.write(store, {"nodes": tree.entries, "arrays": name, "lengths": lengths})


def _has_a_map(node: Node) -> bool:
    return isinstance(node, Map | BatchMap) or any(map(_has_a_map, node.children))


class _Bounds:
    """The running lengths of some extents, as a `Lookup`."""

    def __init__(self, extents: Extents, documents: int) -> None:
        self._extents, self._documents = extents, documents

    def __len__(self) -> int:
        return self._documents + 1

    def __getitem__(self, places: Ints) -> Ints:
        bounds, is_start = np.full_like(places, self._extents.total), places < self._documents
        bounds[is_start] = self._extents.bounds(places[is_start])[0]
        return bounds


class _Tree:
    def __init__(self, root: str) -> None:
        self._root, self.words = root, 0
        self.entries: list[Entry] = []
        self.arrays: list[Lookup] = []
        self._numbers: dict[Node, int] = {}

    def add(self, node: Node, may_be_packed: bool) -> int:
        """The number of the node's entry. `may_be_packed` if a pack may be made of its rows."""
        if isinstance(node, Relabel):  # the join above it makes it again when it is opened
            return self.add(node.children[0], may_be_packed)
        if node not in self._numbers:
            lists_rows = isinstance(node, Subset) and not _is_slice(node)
            below = may_be_packed and not (lists_rows or isinstance(node, Pack | Pad))
            children = [self.add(child, below) for child in node.children]
            entry = {"children": children, "fingerprint": node.fingerprint}
            self._numbers[node] = len(self.entries)
            self.entries.append(self._describe(node, may_be_packed) | entry)
        return self._numbers[node]

    def _array(self, array: Lookup | None) -> list[int] | None:
        """Its first word and its length."""
        if array is None:
            return None
        self.arrays.append(array)
        self.words += 2 * len(array)
        return [self.words - 2 * len(array), len(array)]

    def _extents(self, extents: Extents, documents: int) -> Entry:
        return {"bounds": self._array(_Bounds(extents, documents)), "total": extents.total}

    def _describe(self, node: Node, may_be_packed: bool) -> Entry:
        match node:
            case Source():
                return {"kind": "source"} | description.describe(node, self._root)
            case Subset():
                kind = "bucket rows" if isinstance(node, BucketRows) else "subset"
                mark = {"split": node.split_mark} if node.split_mark else {}
                return {"kind": kind} | mark | self._subset(node, may_be_packed)
            case Pack():
                return {"kind": "pack"} | self._pack(node)
            case Concat():
                return {"kind": "concat"}
            case Zip():
                return {"kind": "zip", "used": node.used}
            case Repeat():
                return {"kind": "repeat", "times": str(node.times)}
            case Interleave():
                return {"kind": "interleave", "names": node.names, "order": node.order}
            case Buckets():
                options = {"costs": node.costs, "multiple": node.multiple}
                return {"kind": "buckets", "labels": node.seed_names, "names": node.names} | options
            case Keep():
                return {"kind": "keep", "names": node.names}
            case WithIndex():
                return {"kind": "index", "name": node.name}
            case Pad():
                return {"kind": "pad", "options": node.options}
        raise InputError(
            "save_view stores subsets, packs, buckets and what combines them, but this dataset "
            f"holds {node.summary or type(node).__name__}. Save the data below that."
        )

    def _subset(self, node: Subset, may_be_packed: bool) -> Entry:
        indices = node.indices
        # With these, a "concat" pack of the loaded view holds nothing for each document either.
        names = _token_fields(node) if may_be_packed and not _is_slice(node) else []
        extents = {
            name: self._extents(scanning.extents(node, name), len(indices)) for name in names
        }
        if isinstance(indices, range):
            return {"range": [indices.start, indices.stop, indices.step], "extents": extents}
        return {"indices": self._array(indices), "extents": extents}

    def _pack(self, node: Pack) -> Entry:
        entry: dict[str, Any] = {"options": node.options.to_json()}
        layout, documents = node.layout, node.children[0].spec.rows
        if isinstance(layout, JoinedLayout):
            extents = layout.extents
            extents = extents.parts[0] if isinstance(extents, ExtentsWithBos) else extents
            is_needed = lists_documents(extents) or _has_saved_subset(node)
            return entry | {"extents": self._extents(extents, documents) if is_needed else None}
        lengths, _, document, start = layout.plan.parts
        entry |= {"tokens": layout.tokens, "tokens_lost": layout.tokens_lost}
        arrays = {"lengths": lengths, "document": document, "start": start}
        if isinstance(layout.plan, WholePlan):
            table = layout.plan.patterns
            if table.first_row is None:
                arrays |= {name: getattr(table, name) for name in description.PATTERN_ARRAYS}
            else:
                arrays["histogram"] = np.diff(
                    table.first_of_kind[np.arange(len(table.first_of_kind))]
                )
            arrays["by_length"] = layout.plan.by_kind
        if layout.other_lengths:
            others = {name: self._array(each) for name, each in layout.other_lengths.items()}
            entry |= {"other_lengths": others, "other_totals": layout.other_totals}
        return entry | {name: self._array(array) for name, array in arrays.items()}


def _is_slice(node: Subset) -> bool:
    return isinstance(node.indices, range) and abs(node.indices.step) == 1


def _has_saved_subset(node: Node) -> bool:
    """Whether a pack leans on lengths that were saved with a subset, and are not saved again."""
    is_saved = isinstance(node, Subset) and bool(node.saved_extents)
    return is_saved or any(map(_has_saved_subset, node.children))


def _token_fields(node: Node) -> list[str]:
    """The fields of integers whose lengths are known without reading any record."""
    names = [
        field_paths.name_of(path)
        for path, column in leaves(node.spec.columns or {})
        if isinstance(column.type, fields.Array)
        and column.type.dtype.kind in "iu"
        and len(column.type.shape) == 1
    ]
    return [name for name in names if _is_indexed(node, name)]


def _is_indexed(node: Node, name: str) -> bool:
    if isinstance(node, Source):
        return node.extents(name) is not None
    if isinstance(node, Zip):
        holder = node.holder_of(name)
        return holder is not None and _is_indexed(node.children[holder], name)
    is_unchanged = isinstance(node, Selection | Keep | Relabel)
    return is_unchanged and all(_is_indexed(child, name) for child in node.children)
