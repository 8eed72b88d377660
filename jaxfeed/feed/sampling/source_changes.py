"""Compares the sources of a saved run with those of a feed."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets.core.nodes import Node, below_transforms
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.datasets.splitting import has_stable_split
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.packing.layouts import FittedLayout
from jaxfeed.datasets.views.packing.pack import Pack
from jaxfeed.feed.sampling.state import Description, Shape, State, describe_sources, named_sources
from jaxfeed.feed.sampling.streams import Passes, Stream, joined_pack, shape_of, with_pack
from jaxfeed.schema import field_paths
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import digest

_CONTINUE = 'pass on_change="continue"'
_OLD_SPLIT = (
    "if the state is of a split that jaxfeed 0.2.0 or earlier made, pass stable=False to split"
)
_WHAT_MAY_CHANGE = (
    "a run can go on after an append only with the whole stored dataset, under keep, pad, maps, "
    'exclude or a "concat" pack, and only such a pack may change its length; neither can be '
    "inside a subset, a repeat, a concat, an interleave or an inner mix, whose rows would shift"
)


class Change(NamedTuple):
    """What a source of the feed was in the saved run."""

    name: str
    shape: Shape


class SourceChanges(NamedTuple):
    changes: dict[str, Change]  # by present name
    problems: list[str]  # each a reason why the run cannot go on
    notes: list[str]  # to be logged


def compare_sources(state: State, node: Node, on_change: str) -> SourceChanges:
    saved, sources, present = state.history, named_sources(node), describe_sources(node)
    last = saved.stages[-1].blend
    active = [""] if last is None else last.sources
    leaving = [name for name in active if name not in sources]
    earlier_names = _earlier_names(saved.sources, leaving, sources)
    is_allowed = on_change == "continue" and saved.settings.repeat
    joins_a_mix = last is None and any(earlier_names.values())
    if ("" in active) != ("" in sources) and not (joins_a_mix and is_allowed):
        was = _data_text({name: saved.sources[name] for name in active})
        hint = f" (to go on, {_CONTINUE})" if joins_a_mix and saved.settings.repeat else ""
        return SourceChanges({}, [f"the data was {was} and is now {_data_text(present)}{hint}"], [])
    claims = collections.Counter(old for names in earlier_names.values() for old in names)
    renamed = {
        name: names[0]
        for name, names in earlier_names.items()
        if is_allowed and len(names) == 1 and claims[names[0]] == 1
    }
    leaving = [name for name in leaving if name not in renamed.values()]
    result = SourceChanges({}, [], [])
    for name, source in sources.items():
        old_name = renamed.get(name, name)
        if old_name not in saved.sources:
            same = earlier_names[name] or [
                old for old in leaving if _has_data_of(saved.sources[old], name, source, all)
            ]
            if same and is_allowed:
                result.problems.append(_would_start_again(name, same))
            elif any(
                _has_data_of(old, name, source, any) or _saved_shape(old, source)
                for old in saved.sources.values()
            ):
                result.notes.append(
                    f"Source {name!r} is new and starts from its beginning. Another source has "
                    "given some of its data, so rows will come again."
                )
            continue
        old = saved.sources[old_name]
        # Under an older state, no label was renumbered.
        if state.version >= 3 or sources.keys() != set(active):
            result.problems.extend(_other_classes(name, old, present[name], source))
        elif _other_classes(name, old, present[name], source):
            renumbered = (
                f"the labels of {_subject(name)} are now joined by the names of their classes, "
                "and so have other numbers than in this run"
            )
            if on_change == "continue":
                result.notes.append(f"From step {state.step} on, {renumbered}.")
            else:
                result.problems.append(f"{renumbered} (to take those, {_CONTINUE})")
        if old_name == name and old["fingerprint"] == source.fingerprint:
            continue
        shape = _saved_shape(old, source)
        if shape and is_allowed:
            result.changes[name] = Change(old_name, shape)
        else:
            hints = _hints(old, present[name], bool(shape), saved.settings.repeat)
            if has_stable_split(source):
                hints.insert(0, _OLD_SPLIT)
            result.problems.append(
                f"{_subject(name)} was {source_text(old)} and is now {source_text(present[name])}"
                + (f" ({'; '.join(hints)})" if hints else "")
            )
    segments = (node.spec.columns or {}).get("segment_ids")
    has_other_length = any(
        change.shape.length != shape_of(sources[name]).length
        for name, change in result.changes.items()
    )
    if has_other_length and segments and not segments.stacks:
        result.problems.append("the sources are now packed to different lengths; change them all")
    return result


def _earlier_names(
    saved: Mapping[str, Description], leaving: list[str], sources: Mapping[str, Node]
) -> dict[str, list[str]]:
    """For each new name, the sources with its data that leave now or, if none does, have left."""
    left_before = [name for name in saved if name not in sources and name not in leaving]

    def with_data_of(source: Node, names: list[str]) -> list[str]:
        return [name for name in names if _saved_shape(saved[name], source)]

    return {
        name: with_data_of(source, leaving) or with_data_of(source, left_before)
        for name, source in sources.items()
        if name and name not in saved
    }


def _would_start_again(name: str, earlier_names: list[str]) -> str:
    earlier = " or ".join(map(_subject, earlier_names[:3]))
    return (
        f"source {name!r} is new, but has the data of {earlier}, and would give those rows again "
        "(to go on where that was, change nothing but its name, and one such name at a time; to "
        "start again, keep the old source in the mix with a weight of 0)"
    )


def _has_data_of(
    old: Description, name: str, node: Node, of_parts: Callable[[Iterable[bool]], bool]
) -> bool:
    """Whether `any` or `all` of a new source is of an old one, as far as a state tells.

    Of a mix, any of its sources counts, since each has a position of its own.
    """
    was_in_inner_mix = name and old["rows"] is None and repr(name) in old.get("made", "")
    fingerprints = node.fingerprint, _fingerprint_as_packed(old, node)
    if was_in_inner_mix or old["fingerprint"] in fingerprints:
        return True
    parts = [_has_data_of(old, "", child, of_parts) for child in node.children]
    return any(parts) and (isinstance(node, Mix) or of_parts(parts))


def _saved_shape(saved: Description, node: Node) -> Shape | None:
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


def _fingerprint_as_packed(saved: Description, documents: Node) -> str | None:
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
    released = digest("pack", documents.fingerprint, options.identity())
    if then == node.fingerprint or then != released:
        return node
    layout = FittedLayout.of(documents, options, drops_unlearnt=False)
    return with_pack(node, Pack(documents, options, layout))


def _other_classes(name: str, old: Description, new: Description, source: Node) -> list[str]:
    """A model that has learnt one number for a class cannot go on with another."""
    before, now, columns = old.get("classes", {}), new.get("classes", {}), source.spec.columns
    return [
        f"the classes of field {field!r} of {_subject(name)} would get other numbers, since "
        "they are joined with other ones now (keep each source that left in the mix with a "
        "weight of 0, and convert a new one with the run's jf.fields.Label(names) in its schema)"
        for field in before | now
        if before.get(field) != now.get(field)
        and (columns is None or field_paths.find(field, columns))
    ]


def _hints(old: Description, new: Description, can_go_on: bool, is_endless: bool) -> list[str]:
    hints = []
    has_grown = old["version"] and new["version"] and old["version"] < new["version"]
    looks_alike = old["rows"] and old["rows"] == new["rows"] and old.get("made") == new.get("made")
    if has_grown:
        hints.append(f"if it was appended to, load it with version={old['version']}")
    if can_go_on and is_endless:
        hints.append(f"to go on with the change, {_CONTINUE}")
    elif can_go_on:
        hints.append("only an endless feed, with repeat=True or of a mix, can go on with a change")
    elif looks_alike and not has_grown:
        hints.append("as many records, but with other content or in another order")
    elif is_endless:
        hints.append(_WHAT_MAY_CHANGE)
    return hints


def change_line(name: str, change: Change, stream: Stream, step: int) -> str:
    """The one line that is logged. `stream` is that of the source from this step on."""
    parts = [f"goes on where {_subject(change.name)} was"] if change.name != name else []
    advice = ""
    if isinstance(stream, Passes):
        old, new = change.shape, shape_of(stream.source)
        if old.size != new.size:
            what = "tokens" if joined_pack(stream.source) else "records"
            parts.append(f"has grown from {old.size:,} to {new.size:,} {what}")
        if old.length != new.length:
            parts.append(f"has rows of {new.length} tokens instead of {old.length}")
            if stream.rest and (unit := stream.rest.stretches.pools.unit.min()) < new.length:
                advice = (
                    f" The pass under way keeps its unit of {unit}, which is shorter, so until its "
                    "end no context is longer than that. To avoid this, start with pack(unit=...)."
                )
        elif old.unit != new.unit:
            parts.append(f"has a unit of {new.unit} instead of {old.unit} from its next pass on")
    changed = ", and ".join(parts) or "has new records"
    return f"From step {step} on, {_subject(name)} {changed}.{advice}"


def _subject(name: str) -> str:
    return f"source {name!r}" if name else "the data"


def _data_text(sources: Mapping[str, Description]) -> str:
    return source_text(sources[""]) if "" in sources else f"a mix of {listing(sources)}"


def source_text(source: Description) -> str:
    rows = "endless" if source["rows"] is None else f"{source['rows']} rows"
    made = f"{source['made']}, " if "made" in source else ""
    return f"{rows} ({made}fingerprint {source['fingerprint']})"
