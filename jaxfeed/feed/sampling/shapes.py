"""Whether a source is one that a run has seen, but grown or packed to another length."""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxfeed.datasets.core.nodes import Node, Transform, below_transforms
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.packing.layouts import FittedLayout, JoinedLayout
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.feed.sampling.state import Description, Shape
from jaxfeed.support.hashing import digest


def joined_pack(node: Node) -> tuple[Pack, JoinedLayout] | None:
    """The "concat" pack that decides this source's rows, if one does."""
    core = below_transforms(node)
    if isinstance(core, Pack) and isinstance(core.layout, JoinedLayout):
        return core, core.layout
    return None


def shape_of(node: Node) -> Shape:
    if found := joined_pack(node):
        pack, layout = found
        return Shape(layout.tokens, pack.options.length, pack.options.unit)
    return Shape(node.spec.rows)


def saved_shape(saved: Description, node: Node) -> Shape | None:
    """The shape that this source had in the saved run. None if that had other data.

    It makes the fingerprint of each thing that the source may have been, to find the saved one.
    """
    if saved["fingerprint"] == node.fingerprint:
        return shape_of(node)
    found = joined_pack(node)
    if found is None:
        records = _earlier_records(node).get(saved["fingerprint"])
        return None if records is None else Shape(records)
    pack, layout = found
    # Format 1 has a pack's options only in this text.
    made = saved.get("made", "")
    length, unit = re.match(r"pack\(length=(\d+), ", made), re.search(r", unit=(\d+)", made)
    if length is None:
        return None
    options = dataclasses.replace(
        pack.options, length=int(length[1]), unit=int((unit or length)[1])
    )
    (documents,) = pack.children
    versions = {documents.fingerprint: documents.spec.rows} | _earlier_records(documents)
    for fingerprint, records in versions.items():
        declared = pack.declared_lengths(records)
        if digest("pack", fingerprint, options.identity(), *declared) == saved["fingerprint"]:
            tokens = int(layout.extents.bounds(np.array([records - 1]))[1][0]) if records else 0
            return Shape(tokens, options.length, options.unit)
    return None


def fingerprint_as_packed(saved: Description, documents: Node) -> str | None:
    """That of these documents under the saved source's pack, if that is a pack."""
    found = re.fullmatch(r"(pack\(.*\)) of \d+ documents", saved.get("made", ""))
    if found is None:
        return None
    return digest("pack", documents.fingerprint, _options_in(found[1]))


@functools.lru_cache(256)
def _options_in(text: str) -> dict[str | None, Any]:
    """The literal keyword arguments of a call. Nothing is run."""
    try:
        keywords = getattr(ast.parse(text, mode="eval").body, "keywords", [])
        return {each.arg: ast.literal_eval(each.value) for each in keywords}
    except (SyntaxError, ValueError):
        return {}


def _earlier_records(node: Node) -> dict[str, int]:
    core = below_transforms(node)
    return core.earlier_records if isinstance(core, Stored) else {}


def as_released(node: Node, saved: Mapping[str, Description], name: str = "") -> Node:
    """The data, with each pack that a state of 0.2.0 knows as that release made it.

    That release kept the documents which truncation leaves with nothing to learn.
    """
    if isinstance(node, Mix) and not name:
        sources = list(map(as_released, node.children, itertools.repeat(saved), node.names))
        return node if sources == list(node.children) else node.with_children(sources)
    pack = below_transforms(node)
    if not isinstance(pack, Pack) or name not in saved:
        return node
    (documents,), options, then = pack.children, pack.options, saved[name]["fingerprint"]
    if then == node.fingerprint or then != digest(
        "pack", documents.fingerprint, options.identity()
    ):
        return node
    layout = FittedLayout.of(documents, options, drops_unlearnt=False)
    return with_pack(node, Pack(documents, options, layout))


def with_pack(node: Node, pack: Pack) -> Node:
    """The source's maps and other transforms, over another pack."""
    if isinstance(node, Transform):
        return node.with_children([with_pack(node.children[0], pack)])
    return pack


def change_text(old: Shape, new: Shape, is_packed: bool) -> list[str]:
    """What has changed, in words."""
    changes = []
    if old.size != new.size:
        what = "tokens" if is_packed else "records"
        changes.append(f"has grown from {old.size:,} to {new.size:,} {what}")
    if old.length != new.length:
        changes.append(f"has rows of {new.length} tokens instead of {old.length}")
    elif old.unit != new.unit:
        changes.append(f"has a unit of {new.unit} instead of {old.unit} from its next pass on")
    return changes
