"""Subsets and packing plans on disk, without their records. docs/format.md describes them.

A saved view is a description, which lists the nodes of its tree, and one file of arrays.
`_Tree._describe` writes the entry of each kind of view, and `_view` makes the view again.
"""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.core import scanning, tracing
from jaxfeed.datasets.core.keep import Keep
from jaxfeed.datasets.core.nodes import Node, Opening, Selection, Source, Transform, View, nodes_in
from jaxfeed.datasets.views.buckets import BucketRows, Buckets
from jaxfeed.datasets.views.concat import Concat
from jaxfeed.datasets.views.map import BatchMap, Map
from jaxfeed.datasets.views.mix import Interleave
from jaxfeed.datasets.views.packing.layouts import FittedLayout, JoinedLayout
from jaxfeed.datasets.views.packing.options import PackOptions
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.relabel import Relabel, with_joined_classes
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.select import Subset
from jaxfeed.datasets.views.with_index import WithIndex
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import CorruptDataError, InputError, StorageError
from jaxfeed.files.core.store import Store
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.stores import open_store
from jaxfeed.order.extents import Extents, ExtentsWithBos, lists_documents
from jaxfeed.order.packing import Chunks, Lookup, Patterns, SinglePlan, WholePlan
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import leaves
from jaxfeed.storage.saved_arrays import ArraysFile, SavedArray, SavedExtents, write_arrays
from jaxfeed.storage.verify import Finding
from jaxfeed.support.hashing import Ints, digest
from jaxfeed.support.paths import is_url

_NAME = "view.json"
_FORMAT, _VERSION = "jaxfeed.view", 3
# What a pack under several budgets stores of its `Patterns`.
_PATTERN_ARRAYS = ("first_run", "run_kind", "rank", "first_of_kind")

# A node's kind, its options, its fingerprint, and its children as places among the earlier nodes.
Entry = dict[str, Any]
# Opens a source. Of a dataset with several versions, it takes the one with this fingerprint.
Opener = Callable[[Opening, str], Node]


def save_view(node: Node, root: str) -> None:
    if any(isinstance(inner, Map | BatchMap) for inner in nodes_in(node, Node)):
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
    name, saved = f"{identity}.index", read_description(store)
    files, folders = store.list()
    # Several hosts may save the same view at once.
    others = [file.name for file in files if not file.name.startswith((name, _NAME))]
    if others or folders or (saved and saved["arrays"] != name):
        raise InputError(
            f"{root} already holds {'another view' if saved else 'other files'}. Choose another "
            "folder, or delete this one."
        )
    if tree.words:
        write_arrays(store, name, tree.arrays)
    lengths = list(map(len, tree.arrays))
    _write_description(store, {"nodes": tree.entries, "arrays": name, "lengths": lengths})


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
                return {"kind": "source"} | _describe_source(node, self._root)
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
        extents = {n: self._extents(scanning.extents(node, n), len(indices)) for n in names}
        if isinstance(indices, range):
            return {"range": [indices.start, indices.stop, indices.step], "extents": extents}
        return {"indices": self._array(indices), "extents": extents}

    def _pack(self, node: Pack) -> Entry:
        entry: dict[str, Any] = {"options": node.options.to_json()}
        layout, documents = node.layout, node.children[0].spec.rows
        if isinstance(layout, JoinedLayout):
            extents = layout.extents
            extents = extents.parts[0] if isinstance(extents, ExtentsWithBos) else extents
            # Lengths that were saved with a subset below are not saved with it again.
            leans_on_saved = any(subset.saved_extents for subset in nodes_in(node, Subset))
            is_needed = lists_documents(extents) or leans_on_saved
            return entry | {"extents": self._extents(extents, documents) if is_needed else None}
        lengths, _, document, start = layout.plan.parts
        entry |= {"tokens": layout.tokens, "tokens_lost": layout.tokens_lost}
        arrays = {"lengths": lengths, "document": document, "start": start}
        if isinstance(layout.plan, WholePlan):
            table = layout.plan.patterns
            if table.first_row is None:
                arrays |= {name: getattr(table, name) for name in _PATTERN_ARRAYS}
            else:
                starts = table.first_of_kind[np.arange(len(table.first_of_kind))]
                arrays["histogram"] = np.diff(starts)
            arrays["by_length"] = layout.plan.by_kind
        if layout.other_lengths:
            others = {name: self._array(each) for name, each in layout.other_lengths.items()}
            entry |= {"other_lengths": others, "other_totals": layout.other_totals}
        return entry | {name: self._array(array) for name, array in arrays.items()}


def _is_slice(node: Subset) -> bool:
    return isinstance(node.indices, range) and abs(node.indices.step) == 1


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


def open_view(root: str, description: dict[str, Any], cache: Cache, opener: Opener) -> Node:
    """Makes the tree again. It reads none of its arrays' values but a histogram."""
    file = ArraysFile(root, description["arrays"], 2 * sum(description["lengths"]), cache)
    nodes: list[Node] = []
    for entry in description["nodes"]:
        if entry["kind"] == "source":
            nodes.append(_reopen_source(entry, root, opener))
            continue
        view = _view(entry, [nodes[number] for number in entry["children"]], file)
        if not isinstance(view, Transform):
            view.fingerprint = entry["fingerprint"]  # which would otherwise hash the arrays
        nodes.append(view)
    return nodes[-1]


def verify_arrays(root: str) -> Iterator[Finding]:
    saved = read_description(open_store(root))
    assert saved is not None
    file, first = ArraysFile(root, saved["arrays"], 2 * sum(saved["lengths"]), Cache.create()), 0
    try:
        for length in saved["lengths"]:
            SavedArray(file, first, length).check()
            first += 2 * length
    except (CorruptDataError, StorageError) as error:
        yield {"file": f"{root}/{file.name}", "problem": str(error), "records": []}


def _view(entry: Entry, children: list[Node], file: ArraysFile) -> View:
    if entry["kind"] in ("concat", "interleave", "buckets"):
        # Release 0.2.0 also saved joins whose classes cannot be told apart, and those still open.
        with contextlib.suppress(InputError):
            children = with_joined_classes(children)
    match entry["kind"]:
        case "subset" | "bucket rows":
            is_range = "range" in entry
            indices = range(*entry["range"]) if is_range else SavedArray(file, *entry["indices"])
            extents = {name: _extents(each, file) for name, each in entry["extents"].items()}
            kind = Subset if entry["kind"] == "subset" else BucketRows
            return kind(children[0], indices, extents, entry.get("split"))
        case "pack":
            return _pack(entry, children[0], file)
        case "concat":
            return Concat(children)
        case "zip":
            return Zip(children, entry["used"])
        case "repeat":
            return Repeat(children[0], Fraction(entry["times"]))
        case "interleave":
            return Interleave(dict(zip(entry["names"], children, strict=True)), entry["order"])
        case "buckets":
            parts = dict(zip(entry["labels"], children, strict=True))
            costs = dict(zip(entry["labels"], entry["costs"], strict=True))
            return Buckets(parts, costs, entry["multiple"], any(entry["names"]))
        case "keep":
            return Keep(children[0], entry["names"])
        case "index":
            return WithIndex(children[0], entry["name"])
        case "pad":
            return Pad(children[0], **entry["options"])
    raise InputError(f"The view {file.root} holds a {entry['kind']!r}. Upgrade jaxfeed to open it.")


def _extents(entry: Entry, file: ArraysFile) -> SavedExtents:
    return SavedExtents(SavedArray(file, *entry["bounds"]), entry["total"])


def _pack(entry: Entry, documents: Node, file: ArraysFile) -> Pack:
    options = PackOptions.from_json(entry["options"])
    if options.mode == "concat":
        extents = entry["extents"] and _extents(entry["extents"], file)
        return Pack(documents, options, JoinedLayout.of(documents, options, extents))
    names = ("lengths", "document", "start", "histogram", "by_length", *_PATTERN_ARRAYS)
    arrays = {name: SavedArray(file, *entry[name]) for name in names if entry.get(name)}
    parts = Chunks(arrays["lengths"], options.length, arrays.get("document"), arrays.get("start"))
    plan: SinglePlan | WholePlan = SinglePlan(parts)
    if "histogram" in arrays:
        patterns = Patterns.of_histogram(arrays["histogram"].whole(), options.length)
        plan = WholePlan(parts, patterns, arrays["by_length"])
    elif options.mode == "whole":
        patterns = Patterns(None, repeats=None, **{name: arrays[name] for name in _PATTERN_ARRAYS})
        plan = WholePlan(parts, patterns, arrays["by_length"])
    others = {name: SavedArray(file, *at) for name, at in entry.get("other_lengths", {}).items()}
    totals = entry.get("other_totals", {})
    layout = FittedLayout(plan, entry["tokens"], entry["tokens_lost"], others, totals)
    return Pack(documents, options, layout)


def _write_description(store: Store, description: dict[str, Any]) -> None:
    options = {name for entry in description["nodes"] for name in entry.get("options", ())}
    kinds = {entry["kind"] for entry in description["nodes"]}
    version = _VERSION if (options | kinds) & {"budgets", "max_segments", "index"} else 2
    document = {"format": _FORMAT, "format_version": version} | description
    store.write(_NAME, json.dumps(document | {"checksum": digest(document)}, indent=1).encode())


def read_description(store: Store) -> dict[str, Any] | None:
    """None if the folder holds no saved view."""
    try:
        content = store.read(_NAME)
    except FileNotFoundError:
        return None
    try:
        document: dict[str, Any] = json.loads(content)
        if document.get("format") != _FORMAT:
            return None
        is_newer = document["format_version"] > _VERSION
        if not is_newer and document.pop("checksum") != digest(document):
            raise ValueError("its checksum does not match")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptDataError(
            f"{store.root}/{_NAME} is damaged or was edited ({error}). Copy it again, or delete "
            "the folder and call save_view again."
        ) from error
    if is_newer:
        raise InputError(
            f"The view {store.root} has format version {document['format_version']}, which is "
            f"newer than the version {_VERSION} that this jaxfeed reads. Upgrade jaxfeed."
        )
    return document


def _describe_source(source: Source, root: str) -> Entry:
    if source.opening is None:
        raise InputError(
            f"save_view needs records that jaxfeed.load can open again, but {source.location!r} "
            "comes from from_source or from_arrays. Convert it first."
        )
    return {
        "opening": source.opening._asdict(),
        "relative_path": _relative(source.opening.path, root),
        "fields": _field_names(source),
        "excluded": source.excluded.tolist() if source.spec.has_excluded_rows else None,
    }


def _reopen_source(entry: Entry, root: str, opener: Opener) -> Node:
    """The relative path comes first, so that a view and its data can move together."""
    opening, problems = Opening(**entry["opening"]), []
    beside = [_resolved(entry["relative_path"], root)] if entry["relative_path"] else []
    for path in dict.fromkeys([*beside, opening.path]):
        try:
            node = opener(opening._replace(path=path), entry["fingerprint"])
        except InputError as error:
            problems.append(str(error))
            continue
        if node.fingerprint == entry["fingerprint"]:
            if _field_names(node) != entry["fields"]:
                node = node.with_only(tuple(entry["fields"])) or node
            excluded = entry["excluded"]
            return node if excluded is None else tracing.exclude(node, excluded)
        problems.append(f"{path} now holds other records, with the fingerprint {node.fingerprint}.")
    raise InputError(
        f"The view {root} was saved from data with the fingerprint {entry['fingerprint']}, which "
        f"is not there. {' '.join(problems)} Put that data back, or save the view again."
    )


def _field_names(node: Node) -> list[str]:
    return [field_paths.name_of(path) for path, _ in leaves(node.spec.columns or {})]


def _place_and_path(location: str) -> tuple[str, str]:
    """The bucket or server, which is "" for a disk, and the path in it."""
    if not is_url(location):
        return "", os.path.realpath(location)
    scheme, _, rest = location.partition("://")
    bucket, _, path = rest.partition("/")
    return f"{scheme}://{bucket}", f"/{path}"


def _relative(location: str, root: str) -> str | None:
    (place, path), (own_place, own_path) = _place_and_path(location), _place_and_path(root)
    return posixpath.relpath(path, own_path) if place == own_place else None


def _resolved(relative_path: str, root: str) -> str:
    place, path = _place_and_path(root)
    return place + posixpath.normpath(posixpath.join(path, relative_path))
