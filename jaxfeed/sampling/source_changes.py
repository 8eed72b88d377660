"""Compares the sources of a saved run with those of a feed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from jaxfeed.datasets.nodes import Node
from jaxfeed.sampling.shapes import (
    change_text,
    fingerprint_as_packed,
    joined_pack,
    saved_shape,
    shape_of,
)
from jaxfeed.sampling.state import Description, History, Shape, describe_sources, named_sources
from jaxfeed.support.checks import listing

_MOST_PROBLEMS = 10
_CONTINUE = 'pass on_change="continue"'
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
    warnings: list[str]


def compare_sources(saved: History, node: Node, on_change: str) -> SourceChanges:
    sources, present = named_sources(node), describe_sources(node)
    last = saved.stages[-1].blend
    active = [""] if last is None else last.sources
    left = [name for name in active if name not in sources]
    arrived = [name for name in sources if name not in saved.sources]
    heirs = [
        name
        for name in arrived
        if name and any(saved_shape(saved.sources[old], sources[name]) for old in left)
    ]
    is_allowed = on_change == "continue" and saved.settings.repeat
    if ("" in active) != ("" in sources) and not (last is None and heirs and is_allowed):
        was = _data_text({name: saved.sources[name] for name in active})
        hint = (
            f" (to go on, {_CONTINUE})" if last is None and heirs and saved.settings.repeat else ""
        )
        return SourceChanges({}, [f"the data was {was} and is now {_data_text(present)}{hint}"], [])
    renamed = {heirs[0]: left[0]} if is_allowed and len(left) == len(heirs) == 1 else {}
    result = SourceChanges({}, [], [])
    known = saved.sources.values()
    for name, source in sources.items():
        old_name = renamed.get(name, name)
        if old_name not in saved.sources:
            if any(_has_data_of(old, name, source) or saved_shape(old, source) for old in known):
                result.warnings.append(
                    f"Source {name!r} is new and starts from its beginning, but its data was in "
                    "this run already, so rows will come again. A source goes on under a new name "
                    "only if it is otherwise the same, and no other name leaves."
                )
            continue
        old = saved.sources[old_name]
        if old_name == name and old["fingerprint"] == source.fingerprint:
            continue
        shape = saved_shape(old, source)
        if shape and is_allowed:
            result.changes[name] = Change(old_name, shape)
        elif len(result.problems) < _MOST_PROBLEMS:
            hints = _hints(old, present[name], bool(shape), saved.settings.repeat)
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


def _has_data_of(old: Description, name: str, node: Node) -> bool:
    """Whether a new source is made of a source that the run has had, as far as a state tells."""
    if (
        name and old["rows"] is None and f"{name!r}" in old.get("made", "")
    ):  # it was in that inner mix
        return True
    if old["fingerprint"] in (node.fingerprint, fingerprint_as_packed(old, node)):
        return True
    return any(_has_data_of(old, "", child) for child in node.children)


def _hints(old: Description, new: Description, can_go_on: bool, is_endless: bool) -> list[str]:
    hints = []
    has_grown = old["version"] and new["version"] and old["version"] < new["version"]
    if has_grown:
        hints.append(f"if it was appended to, load it with version={old['version']}")
    if can_go_on and is_endless:
        hints.append(f"to go on with the change, {_CONTINUE}")
    elif can_go_on:
        hints.append("only an endless feed, with repeat=True or of a mix, can go on with a change")
    elif (
        old["rows"]
        and old["rows"] == new["rows"]
        and old.get("made") == new.get("made")
        and not has_grown
    ):
        hints.append("as many records, but with other content or in another order")
    elif is_endless:
        hints.append(_WHAT_MAY_CHANGE)
    return hints


def change_line(name: str, change: Change, source: Node, step: int) -> str:
    """The one line that is logged."""
    parts = change_text(change.shape, shape_of(source), joined_pack(source) is not None)
    if change.name != name:
        parts.insert(0, f"goes on where {_subject(change.name)} was")
    return f"From step {step} on, {_subject(name)} {', and '.join(parts) or 'has new records'}."


def _subject(name: str) -> str:
    return f"source {name!r}" if name else "the data"


def _data_text(sources: Mapping[str, Description]) -> str:
    return source_text(sources[""]) if "" in sources else f"a mix of {listing(sources)}"


def source_text(source: Description) -> str:
    rows = "endless" if source["rows"] is None else f"{source['rows']} rows"
    made = f"{source['made']}, " if "made" in source else ""
    return f"{rows} ({made}fingerprint {source['fingerprint']})"
