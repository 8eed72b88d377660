"""The checks of a restore, and the stage that it starts if something has changed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeVar

from jaxfeed.errors import StateMismatchError
from jaxfeed.sampling.planner import Planner
from jaxfeed.sampling.settings import Settings
from jaxfeed.sampling.stages import Blend, Stage
from jaxfeed.sampling.state import Description, History, State
from jaxfeed.support.checks import listing

P = TypeVar("P", bound=Planner)

_MOST_PROBLEMS = 10
_LONGEST_WEIGHTS_TEXT = 600


def restore(saved: State, planner: P) -> P:
    """The planner with which the data and the options of `planner` go on from `saved`."""
    node, present = planner.node, planner.history
    # Whatever came before, the last stage has the batch size that the user has asked for.
    fresh = History.start(node, present.settings, present.stages[-1].batch_size)
    history = _continued(saved, planner, fresh)
    return planner if history == present else planner.with_history(history)


def _continued(saved: State, planner: Planner, fresh: History) -> History:
    problems = differences(saved.history, fresh, planner.on_change)
    if problems:
        raise StateMismatchError(f"The saved state does not fit this feed: {'; '.join(problems)}.")
    stages, (wanted,) = saved.history.stages, fresh.stages
    history = History(fresh.settings, saved.history.sources | fresh.sources, stages)
    if _same_weights(stages[-1], wanted) and stages[-1].batch_size == wanted.batch_size:
        return history
    planner = planner.with_history(history)
    steps = planner.batching.range_of(saved.step)
    position, blend = steps.position_of(saved.step), stages[steps.stage].blend
    if wanted.blend and not _same_weights(stages[steps.stage], wanted):
        cursors = _cursors(planner, steps.stage, position)
        names = wanted.blend.sources
        blend = Blend(position, names, wanted.blend.weights, [cursors.get(n, 0) for n in names])
    elif fresh.settings.shuffle == "blocks":  # back in a stage whose windows can go on
        return history._replace(stages=stages[: steps.stage + 1])
    # A stage without steps is dropped, but for the first, which says where the run began.
    kept = [stage for stage in stages if stage.step < saved.step] or stages[:1]
    return history._replace(stages=[*kept, Stage(saved.step, position, wanted.batch_size, blend)])


def _same_weights(one: Stage, other: Stage) -> bool:
    if one.blend is None or other.blend is None:
        return one.blend is other.blend
    return one.blend.has_weights_of(other.blend)


def _cursors(planner: Planner, stage: int, position: int) -> dict[str, int]:
    """How many rows each source has given, those that have left the mix included."""
    ends = [later.position for later in planner.history.stages[1 : stage + 1]] + [position]
    cursors: dict[str, int] = {}
    for mixture, end in zip(planner.mixtures, ends, strict=False):
        cursors |= mixture.cursors_at(end)
    return cursors


def differences(saved: History, fresh: History, on_change: str) -> list[str]:
    """Each reason why the saved run cannot go on with this data and these options."""
    problems = [
        f"{name} was {old!r} and is now {new!r}"
        for name, old, new in zip(Settings._fields, saved.settings, fresh.settings, strict=True)
        if old is not None and old != new
    ]
    problems += _changed_sources(saved.sources, fresh.sources)
    last, (wanted,) = saved.stages[-1], fresh.stages
    if last.batch_size != wanted.batch_size and fresh.settings.shuffle == "blocks":
        problems.append(
            f"batch_size was {last.batch_size} and is now {wanted.batch_size}, and under "
            'shuffle="blocks" the order depends on it'
        )
    if last.blend and wanted.blend and not _same_weights(last, wanted) and on_change == "raise":
        problems.append(
            f"the mix had the weights {weights_text(last.blend)} and now has "
            f'{weights_text(wanted.blend)} (to go on with those, pass on_change="continue")'
        )
    return problems


def weights_text(blend: Blend) -> str:
    phases = []
    for start, weights in blend.weights:
        total = sum(weights)
        pairs = zip(blend.sources, weights, strict=True)
        shares = "{" + ", ".join(f"{name!r}: {weight / total:.9g}" for name, weight in pairs) + "}"
        phases.append(f"{shares} from row {start}" if len(blend.weights) > 1 else shares)
    text = ", ".join(phases)
    return text if len(text) <= _LONGEST_WEIGHTS_TEXT else text[:_LONGEST_WEIGHTS_TEXT] + "..."


def _changed_sources(
    saved: Mapping[str, Description], present: Mapping[str, Description]
) -> list[str]:
    if ("" in saved) != ("" in present):
        return [f"the data was {_data_text(saved)} and is now {_data_text(present)}"]
    problems = []
    for name, new in present.items():
        old = saved.get(name, new)
        if old["fingerprint"] == new["fingerprint"]:
            continue
        subject = f"source {name!r}" if name else "the data"
        problem = f"{subject} was {source_text(old)} and is now {source_text(new)}"
        if old["version"] and new["version"] and old["version"] < new["version"]:
            problem += f" (if it was appended to, load it with version={old['version']})"
        elif old["rows"] == new["rows"] and old.get("made") == new.get("made"):
            problem += " (as many records, but with other content or in another order)"
        problems.append(problem)
    return problems[:_MOST_PROBLEMS]


def _data_text(sources: Mapping[str, Description]) -> str:
    return source_text(sources[""]) if "" in sources else f"a mix of {listing(sources)}"


def source_text(source: Description) -> str:
    rows = "endless" if source["rows"] is None else f"{source['rows']} rows"
    made = f"{source['made']}, " if "made" in source else ""
    return f"{rows} ({made}fingerprint {source['fingerprint']})"
