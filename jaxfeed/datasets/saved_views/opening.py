"""Makes the tree of a saved view again. It reads none of its arrays' values but a histogram."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from jaxfeed.datasets.core.keep import Keep
from jaxfeed.datasets.core.nodes import Node, Transform, View
from jaxfeed.datasets.saved_views.description import PATTERN_ARRAYS, Entry, Opener, read, reopen
from jaxfeed.datasets.views.buckets import BucketRows, Buckets
from jaxfeed.datasets.views.concat import Concat
from jaxfeed.datasets.views.mix import Interleave
from jaxfeed.datasets.views.packing.layouts import FittedLayout, JoinedLayout
from jaxfeed.datasets.views.packing.options import PackOptions
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.datasets.views.pad import Pad
from jaxfeed.datasets.views.relabel import with_joined_classes
from jaxfeed.datasets.views.repeat import Repeat
from jaxfeed.datasets.views.select import Subset
from jaxfeed.datasets.views.with_index import WithIndex
from jaxfeed.datasets.views.zip import Zip
from jaxfeed.errors import CorruptDataError, InputError, StorageError
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.stores import open_store
from jaxfeed.order.packing import Chunks, Patterns, SinglePlan, WholePlan
from jaxfeed.storage.saved_arrays import ArraysFile, SavedArray, SavedExtents
from jaxfeed.storage.verify import Finding


def open_view(root: str, description: dict[str, Any], cache: Cache, opener: Opener) -> Node:
    file = ArraysFile(root, description["arrays"], 2 * sum(description["lengths"]), cache)
    nodes: list[Node] = []
    for entry in description["nodes"]:
        if entry["kind"] == "source":
            nodes.append(reopen(entry, root, opener))
            continue
        view = _view(entry, [nodes[number] for number in entry["children"]], file)
        if not isinstance(view, Transform):
            view.fingerprint = entry["fingerprint"]  # which would otherwise hash the arrays
        nodes.append(view)
    return nodes[-1]


def verify_arrays(root: str) -> Iterator[Finding]:
    saved = read(open_store(root))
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
    names = ("lengths", "document", "start", "histogram", "by_length", *PATTERN_ARRAYS)
    arrays = {name: SavedArray(file, *entry[name]) for name in names if entry.get(name)}
    parts = Chunks(arrays["lengths"], options.length, arrays.get("document"), arrays.get("start"))
    plan: SinglePlan | WholePlan = SinglePlan(parts)
    if "histogram" in arrays:
        patterns = Patterns.of_histogram(arrays["histogram"].whole(), options.length)
        plan = WholePlan(parts, patterns, arrays["by_length"])
    elif options.mode == "whole":
        patterns = Patterns(None, repeats=None, **{name: arrays[name] for name in PATTERN_ARRAYS})
        plan = WholePlan(parts, patterns, arrays["by_length"])
    others = {name: SavedArray(file, *at) for name, at in entry.get("other_lengths", {}).items()}
    totals = entry.get("other_totals", {})
    layout = FittedLayout(plan, entry["tokens"], entry["tokens_lost"], others, totals)
    return Pack(documents, options, layout)
