"""A feed's state as JSON, and the checks and changes of a restore."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.mix import Mix
from jaxfeed.errors import StateMismatchError
from jaxfeed.feed.stream import Settings, Stream, first_stage
from jaxfeed.feed.timeline import Blend, Stage
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import digest

FORMAT = "jaxfeed.feed"
FORMAT_VERSION = 1

Sources = dict[str, dict[str, Any]]


class State(NamedTuple):
    step: int
    settings: Settings
    sources: Sources  # a description of each, also of those that have left the mix
    stages: list[Stage]


def initial(data: Dataset, settings: Settings, batch_size: int) -> State:
    return State(0, settings, _describe(data), [first_stage(data, batch_size)])


def _describe(data: Dataset) -> Sources:
    named = zip(data.names, data.sources, strict=True) if isinstance(data, Mix) else [("", data)]
    return {name: source._describe() for name, source in named}


def to_json(state: State) -> dict[str, Any]:
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "step": state.step,
        **state.settings._asdict(),
        "sources": state.sources,
        "stages": [dataclasses.asdict(stage) for stage in state.stages],
    }
    fresh: dict[str, Any] = json.loads(json.dumps(document))
    return fresh | {"checksum": digest(fresh)}


def from_json(document: Any) -> State:
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        found = (
            f"the keys {listing(document)}"
            if isinstance(document, Mapping)
            else repr(document)[:60]
        )
        raise StateMismatchError(
            f"This is not the state of a jaxfeed feed: it is {found or 'empty'}. "
            "Pass what get_state() returned."
        )
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StateMismatchError(
            f"The state has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this jaxfeed reads. Upgrade jaxfeed."
        )
    try:
        # A state that went through a pytree comes back with NumPy scalars.
        plain = json.loads(json.dumps(dict(document), default=lambda value: value.tolist()))
        if plain.pop("checksum") != digest(plain):
            raise ValueError("its checksum does not match")
        settings = Settings(*(plain[name] for name in Settings._fields))
        return State(plain["step"], settings, plain["sources"], list(map(_stage, plain["stages"])))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StateMismatchError(
            f"The state is damaged or was edited ({type(error).__name__}: {error}). "
            "Restore an earlier checkpoint; to move to another step, use seek."
        ) from error


def _stage(entry: dict[str, Any]) -> Stage:
    blend = entry["blend"]
    if blend is not None:
        blend = Blend(**{**blend, "weights": [tuple(phase) for phase in blend["weights"]]})
    return Stage(**{**entry, "blend": blend})


def restore(
    saved: State, data: Dataset, settings: Settings, batch_size: int, on_change: str
) -> State:
    """The state with which a feed of this data and these options goes on from `saved`."""
    sources = _describe(data)
    problems = [
        f"{name} was {old!r} and is now {new!r}"
        for name, old, new in zip(Settings._fields, saved.settings, settings, strict=True)
        if old != new
    ]
    problems += _changed_sources(saved.sources, sources)
    last, wanted = saved.stages[-1], first_stage(data, batch_size)
    if last.batch_size != batch_size and settings.shuffle == "blocks":
        problems.append(
            f"batch_size was {last.batch_size} and is now {batch_size}, and under "
            'shuffle="blocks" the order depends on it'
        )
    reblended = not _same_mix(last.blend, wanted.blend)
    if reblended and last.blend and wanted.blend and on_change != "continue":
        problems.append(
            f"the mix had the weights {_shares(last.blend)} and now has {_shares(wanted.blend)} "
            '(to go on with those, pass on_change="continue")'
        )
    if problems:
        raise StateMismatchError(f"The saved state does not fit this feed: {'; '.join(problems)}.")
    state = saved._replace(sources=saved.sources | sources)
    if not reblended and last.batch_size == batch_size:
        return state
    stream = Stream(data, settings, saved.stages)
    now = stream.timeline.stretch(saved.step)
    position, blend = now.position_of(saved.step), saved.stages[now.stage].blend
    if wanted.blend and not _same_mix(blend, wanted.blend):
        cursors = _cursors(stream, now.stage, position)
        names = wanted.blend.sources
        blend = Blend(position, names, wanted.blend.weights, [cursors.get(n, 0) for n in names])
    elif settings.shuffle == "blocks":  # back in a stage with these weights, whose windows go on
        return state._replace(stages=saved.stages[: now.stage + 1])
    # A stage without steps is dropped, but for the first, which says where the run began.
    kept = [stage for stage in saved.stages if stage.step < saved.step] or saved.stages[:1]
    return state._replace(stages=[*kept, Stage(saved.step, position, batch_size, blend)])


def _cursors(stream: Stream, stage: int, position: int) -> dict[str, int]:
    """How many rows each source has given, those that have left the mix included."""
    cursors: dict[str, int] = {}
    stages = stream.timeline.stages[: stage + 1]
    ends = [*(later.position for later in stages[1:]), position]
    for number, (each, end) in enumerate(zip(stages, ends, strict=True)):
        assert each.blend is not None
        cursors |= zip(each.blend.sources, stream.turns(number).counts(end).tolist(), strict=True)
    return cursors


def _same_mix(old: Blend | None, new: Blend | None) -> bool:
    if old is None or new is None:
        return old is new
    return (old.sources, list(old.weights)) == (new.sources, list(new.weights))


def _shares(blend: Blend) -> str:
    phases = []
    for start, weights in blend.weights:
        pairs = zip(blend.sources, weights, strict=True)
        shares = ", ".join(f"{name!r}: {weight / sum(weights):.9g}" for name, weight in pairs)
        phases.append(f"{{{shares}}}" + f" from row {start}" * (len(blend.weights) > 1))
    text = ", ".join(phases)
    return text if len(text) <= 600 else text[:600] + "..."


def _changed_sources(saved: Sources, present: Sources) -> list[str]:
    if ("" in saved) != ("" in present):
        was, now = (_tell(s[""]) if "" in s else f"a mix of {listing(s)}" for s in (saved, present))
        return [f"the data was {was} and is now {now}"]
    problems = []
    for name, new in present.items():
        old = saved.get(name, new)
        if old["fingerprint"] == new["fingerprint"]:
            continue
        problem = (
            f"{f'source {name!r}' if name else 'the data'} was {_tell(old)} and is now {_tell(new)}"
        )
        if old["version"] and new["version"] and old["version"] < new["version"]:
            problem += f" (if it was appended to, load it with version={old['version']})"
        elif old["rows"] == new["rows"] and old.get("made") == new.get("made"):
            problem += " (as many records, but with other content or in another order)"
        problems.append(problem)
    return problems[:10]


def _tell(source: dict[str, Any]) -> str:
    rows = "endless" if source["rows"] is None else f"{source['rows']} rows"
    made = f"{source['made']}, " if "made" in source else ""
    return f"{rows} ({made}fingerprint {source['fingerprint']})"
