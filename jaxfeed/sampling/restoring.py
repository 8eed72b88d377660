"""The checks of a restore, and the stage that it starts if something has changed."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Mapping
from typing import TypeVar

from jaxfeed.datasets.views.mix import Mix
from jaxfeed.errors import StateMismatchError
from jaxfeed.order.blocks import WINDOW_STEPS
from jaxfeed.sampling.broken_windows import BrokenWindows
from jaxfeed.sampling.passes import Passes
from jaxfeed.sampling.planner import Planner
from jaxfeed.sampling.settings import Settings
from jaxfeed.sampling.shapes import shape_of
from jaxfeed.sampling.source_changes import Change, change_line, compare_sources
from jaxfeed.sampling.stages import Blend, Reweighting, Stage, is_long_history
from jaxfeed.sampling.state import Earlier, History, Past, State, describe_sources, named_sources

_log = logging.getLogger("jaxfeed")

P = TypeVar("P", bound=Planner)

_LONGEST_WEIGHTS_TEXT = 600


def restore(saved: State, planner: P) -> P:
    """The planner with which the data and the options of `planner` go on from `saved`."""
    last, settings = saved.history.stages[-1], planner.history.settings
    wanted = Stage.first(planner.node, planner.sizes.at(max(saved.step, last.step)))
    changes, problems, warnings = compare_sources(saved.history, planner.node, planner.on_change)
    problems = _other_settings(saved.history.settings, settings) + problems
    problems += _refused_stage(last, wanted, settings, planner.on_change)
    if planner.node.spec.buckets and last.batch_size != wanted.batch_size:
        problems.append(
            f"batch_size was {last.batch_size} and is now {wanted.batch_size}, and the order of "
            "buckets depends on it"
        )
    if problems:
        raise _mismatch(problems)
    history = saved.history._replace(settings=settings)
    if (
        changes
        or last.batch_size != wanted.batch_size
        or not _same_weights(last.blend, wanted.blend)
    ):
        history = _with_new_stage(planner.with_history(history), saved.step, changes)
    old_names = {change.name for name, change in changes.items() if change.name != name}
    sources = {name: old for name, old in history.sources.items() if name not in old_names}
    history = history._replace(sources=sources | describe_sources(planner.node))
    restored = planner.with_history(history, scheduled_after=saved.step)
    if changes and settings.shuffle == "blocks":
        _check_windows(restored, saved)
    for line in [*warnings, *_change_lines(restored, changes, saved.step)]:
        _log.warning(line)
    return planner if restored.history == planner.history else restored


def _mismatch(problems: list[str]) -> StateMismatchError:
    return StateMismatchError(f"The saved state does not fit this feed: {'; '.join(problems)}.")


def _other_settings(saved: Settings, present: Settings) -> list[str]:
    return [
        f"{name} was {old!r} and is now {new!r}"
        for name, old, new in zip(Settings._fields, saved, present, strict=True)
        if old is not None and old != new
    ]


def _refused_stage(last: Stage, wanted: Stage, settings: Settings, on_change: str) -> list[str]:
    problems = []
    if last.batch_size != wanted.batch_size and settings.shuffle == "blocks":
        problems.append(
            f"batch_size was {last.batch_size} and is now {wanted.batch_size}, and under "
            'shuffle="blocks" the order depends on it'
        )
    old, new = last.blend, wanted.blend
    if old and new and not old.has_weights_of(new) and on_change == "raise":
        problems.append(
            f"the mix had the weights {weights_text(old)} and now has {weights_text(new)} "
            '(to go on with those, pass on_change="continue")'
        )
    return problems


def _same_weights(one: Blend | None, other: Blend | None) -> bool:
    return one is other if one is None or other is None else one.has_weights_of(other)


def _with_new_stage(planner: Planner, step: int, changes: Mapping[str, Change]) -> History:
    """The history of `planner`, which is the saved one, going on from `step` with its data."""
    history, streams = planner.history, planner.streams
    steps = planner.batching.range_of(step)
    position = steps.position_of(step)
    blend = streams.blend(steps.stage) if _is_mix(history.stages[steps.stage]) else None
    new_name = {change.name: name for name, change in changes.items()}
    cursors = streams.cursors_at(steps.stage, position)
    cursors = {new_name.get(name, name): cursor for name, cursor in cursors.items()}
    if blend:
        names = [new_name.get(name, name) for name in streams.latest_names(steps.stage)]
        blend = dataclasses.replace(blend, sources=names)
    wanted = Stage.first(planner.node, planner.sizes.at(step))
    pasts = _pasts(history, list(named_sources(planner.node)), changes, cursors, step)
    if wanted.blend and not _same_weights(blend, wanted.blend):
        now = [cursors.get(name, 0) for name in wanted.blend.sources]
        blend = dataclasses.replace(wanted.blend, origin=position, cursors=now)
        if isinstance(planner.node, Mix) and is_long_history(steps.stage + 2, blend):
            blend = dataclasses.replace(blend, given=planner.node.given_weights)
    elif history.settings.shuffle == "blocks" and not changes and pasts == history.pasts:
        last = history.stages[steps.stage]  # whose windows go on
        last = dataclasses.replace(last, blend=last.blend or blend)
        return history._replace(stages=[*history.stages[: steps.stage], last])
    # A stage without steps is dropped, but for the first, which says where the run began.
    kept = [stage for stage in history.stages if stage.step < step] or history.stages[:1]
    change, before = None, len(kept) - 1
    if blend and pasts == history.pasts and is_long_history(len(kept) + 1, blend):
        change = Reweighting.between(streams.blend(before), streams.turns(before), blend)
    stages = [*kept, Stage(step, position, wanted.batch_size, blend, change)]
    return history._replace(stages=stages, pasts=pasts)


def _is_mix(stage: Stage) -> bool:
    return bool(stage.blend or stage.change)


def _pasts(
    history: History,
    present: list[str],
    changes: Mapping[str, Change],
    cursors: Mapping[str, int],
    step: int,
) -> dict[str, Past]:
    pasts = dict(history.pasts)
    for name, change in changes.items():
        seeded_as, earlier = pasts.pop(change.name, Past(change.name, []))
        pasts[name] = Past(seeded_as, [*earlier, Earlier(step, 0, change.name, change.shape)])
    for name, (seeded_as, earlier) in pasts.items():
        # Changes that no step has followed, or that a seek has gone back over, become one.
        kept = [each for each in earlier if each.step < step]
        if len(kept) < len(earlier) and name in cursors:
            kept.append(earlier[len(kept)]._replace(step=step, cursor=cursors[name]))
        pasts[name] = Past(seeded_as, kept)
    # A new source must not share its order with one that had its name before a rename.
    taken = {past.seeded_as for past in pasts.values()}
    for name in present:
        if name in taken and name not in pasts:
            pasts[name] = Past(f"{name}/{step}/{len(pasts)}", [])
    return pasts


def _check_windows(planner: Planner, saved: State) -> None:
    """Under "blocks", what a source has given is a prefix of its order only between windows."""
    stages = planner.history.stages
    dealt = BrokenWindows(stages, planner.streams).dealt()
    for name, past in planner.history.pasts.items():
        source = named_sources(planner.node).get(name)
        then = past.earlier[-1] if past.earlier else None
        if source is None or then is None or then.step != saved.step:
            continue
        if then.shape != shape_of(source) and dealt.get(name, 0) > then.cursor:
            raise _mismatch(
                [
                    'under shuffle="blocks", a source can grow or change its length only between '
                    f"windows of {WINDOW_STEPS} steps, and step {saved.step} is inside one. Go on "
                    f"without the change, and make it a multiple of {WINDOW_STEPS} steps after "
                    f"step {stages[-2].step}"
                ]
            )


def _change_lines(planner: Planner, changes: Mapping[str, Change], step: int) -> list[str]:
    lines = []
    for name, change in changes.items():
        line = change_line(name, change, named_sources(planner.node)[name], step)
        stream = planner.streams.source_at(name, step)
        if (
            isinstance(stream, Passes)
            and stream.rest
            and stream.shape.length != change.shape.length
        ):
            unit = int(stream.rest.stretches.pools.unit.min())
            if unit < stream.shape.length:
                line += (
                    f" The pass under way keeps its unit of {unit}, which is shorter, so until its "
                    "end no context is longer than that. To avoid this, start with pack(unit=...)."
                )
        lines.append(line)
    return lines


def weights_text(blend: Blend) -> str:
    phases = []
    for start, weights in blend.weights:
        total = sum(weights)
        pairs = zip(blend.sources, weights, strict=True)
        shares = "{" + ", ".join(f"{name!r}: {weight / total:.9g}" for name, weight in pairs) + "}"
        phases.append(f"{shares} from row {start}" if len(blend.weights) > 1 else shares)
    text = ", ".join(phases)
    if len(text) > _LONGEST_WEIGHTS_TEXT:
        text = text[:_LONGEST_WEIGHTS_TEXT] + "..."
    return text if blend.order == "even" else f"{text} in {blend.order} order"
