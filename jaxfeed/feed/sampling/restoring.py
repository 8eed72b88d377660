"""The changes of a run: a restore with its checks, other weights, and skipped batches."""

from __future__ import annotations

import bisect
import dataclasses
import logging
from collections.abc import Mapping

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.views.mix import Mix, Weights
from jaxfeed.errors import InputError, StateMismatchError
from jaxfeed.feed.sampling.batching import Skips
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.source_changes import Change, as_released, change_line, compare_sources
from jaxfeed.feed.sampling.stages import Blend, Reweighting, Settings, Stage, is_long_history
from jaxfeed.feed.sampling.state import (
    Description,
    Earlier,
    History,
    SourceHistory,
    State,
    describe_sources,
    named_sources,
)
from jaxfeed.feed.sampling.streams import BrokenWindows, Standing, shape_of
from jaxfeed.order.blend import leaves_rows_owed
from jaxfeed.order.shuffles import WINDOW_STEPS

_log = logging.getLogger("jaxfeed")

_MOST_PROBLEMS = 10
_LONGEST_WEIGHTS_TEXT = 600


def restore(saved: State, planner: Planner) -> Planner:
    """The planner with which the data and the options of `planner` go on from `saved`."""
    if (node := as_released(planner.node, saved.history.sources)) is not planner.node:
        planner = planner.with_history(planner.history, node=node)
    last = saved.history.stages[-1]
    size = planner.sizes.at(max(saved.step, Skips(saved.history.skipped).step_of(last.step)))
    changes, problems, notes = compare_sources(saved, planner.node, planner.on_change)
    history, blend = _weights_to_go_on_with(saved.history, planner, changes)
    old = last.blend
    has_other_weights = not old.has_weights_of(blend) if old and blend else old is not blend
    problems = _other_options(history.settings, last.batch_size, size, planner) + problems
    if old and blend and has_other_weights and planner.on_change == "raise":
        problems.append(
            f"the mix had the weights {weights_text(old)} and now has {weights_text(blend)} "
            '(to go on with those, pass on_change="continue")'
        )
    if problems:
        raise _mismatch("; ".join(problems[:_MOST_PROBLEMS]))
    history = history._replace(settings=planner.history.settings)
    if changes or last.batch_size != size or has_other_weights:
        stays = history.own_weights is not None
        history = _with_new_stage(planner.with_history(history), saved.step, changes, blend, stays)
    history = history._replace(sources=_described_sources(history, planner.node, changes))
    restored = planner.with_history(history, scheduled_after=saved.step)
    _check_windows(restored, saved.history, saved.step)
    for name, change in changes.items():
        stream = restored.streams.source_at(name, restored.skips.number_of(saved.step))
        notes.append(change_line(name, change, stream, saved.step))
    if old and blend and has_other_weights and set(old.sources) == set(blend.sources):
        notes.append(
            f"From step {saved.step} on, the mix has the program's weights {weights_text(blend)}, "
            f"and no longer {weights_text(old)}. Only weights from Feed.set_weights outlast a "
            "restore."
        )
    for line in notes:
        _log.warning(line)
    return planner if restored.history == planner.history else restored


def blend_with(node: Node, weights: Weights) -> Blend:
    """The blend of a mix under other weights. It raises if they do not fit it."""
    if not isinstance(node, Mix):
        raise InputError("set_weights is for a feed of a mix. Make its data with jaxfeed.mix.")
    return _given_blend(node.with_weights(weights))


def with_blend(planner: Planner, step: int, blend: Blend) -> Planner:
    """The planner whose outermost mix has the weights of `blend` from this step on."""
    assert isinstance(planner.node, Mix)
    own = Blend.at_start(planner.node)
    history = before = planner.history.as_of(step)
    last = history.stages[-1]
    if planner.skips.number_of(step) < last.step or not _go_on_alike(last.blend, blend):
        history = _with_new_stage(planner.with_history(history), step, {}, blend)
    history = history._replace(own_weights=None if own.has_weights_of(blend) else own)
    changed = planner.with_history(history, scheduled_after=step)
    _check_windows(changed, before, step)
    return planner if changed.history == planner.history else changed


def with_skip(planner: Planner, step: int, count: int) -> Planner:
    """The planner that passes over `count` batches at this step."""
    planner.batching.range_of(step + count)  # raises past the limit
    history = planner.history.as_of(step)._replace(skipped=planner.skips.with_more(step, count))
    # As in a restore, a schedule of batch sizes is laid anew over the steps that are to come.
    return restore(State(history, step), planner)


def _described_sources(
    history: History, node: Node, changes: Mapping[str, Change]
) -> dict[str, Description]:
    """The saved descriptions, with those of the present sources in their place."""
    saved, present = dict(history.sources), describe_sources(node)
    for name, description in present.items():
        old = saved.pop(changes[name].name if name in changes else name, description)
        if "carries_debts" not in old:  # an inner mix keeps the rule under which it began
            description.pop("carries_debts", None)
    return saved | present


def _given_blend(mix: Mix) -> Blend:
    return dataclasses.replace(Blend.at_start(mix), given=mix.given_weights)


def _weights_to_go_on_with(
    history: History, planner: Planner, changes: Mapping[str, Change]
) -> tuple[History, Blend | None]:
    """Those of `set_weights` if the program's own are as they were, and otherwise its own.

    The history that is returned notes which it is.
    """
    if not isinstance(planner.node, Mix):
        return history, None
    own, last = _given_blend(planner.node), history.stages[-1].blend
    new_names = {change.name: name for name, change in changes.items()}
    if last and history.own_weights and history.own_weights.renamed(new_names).has_weights_of(own):
        return history._replace(own_weights=Blend.at_start(planner.node)), last.renamed(new_names)
    return history._replace(own_weights=None), own


def _mismatch(problem: str) -> StateMismatchError:
    return StateMismatchError(f"The saved state does not fit this feed: {problem}.")


def _other_options(saved: Settings, saved_size: int, size: int, planner: Planner) -> list[str]:
    present = planner.history.settings
    problems = [
        f"{name} was {old!r} and is now {new!r}"
        for name, old, new in zip(Settings._fields, saved, present, strict=True)
        if old is not None and old != new
    ]
    if saved_size != size and (present.shuffle == "blocks" or planner.node.spec.buckets):
        problems.append(
            f'batch_size was {saved_size} and is now {size}, and with buckets or shuffle="blocks" '
            "the order depends on it"
        )
    return problems


def _go_on_alike(present: Blend | None, wanted: Blend) -> bool:
    """Whether the wanted blend is the present one, under the same rule for what is owed."""
    if present is None or not present.has_weights_of(wanted):
        return False
    return present.carries_debts or not leaves_rows_owed(present.weights, present.origin)


def _with_new_stage(
    planner: Planner,
    step: int,
    changes: Mapping[str, Change],
    wanted: Blend | None,
    keeps_weights: bool = False,
) -> History:
    """The history of `planner`, going on from `step` with its data and the `wanted` weights.

    The new stage replaces all that was changed or skipped at later steps. With `keeps_weights`,
    the weights in force at `step` stay, if they are of the wanted sources.
    """
    streams, number = planner.streams, planner.skips.number_of(step)
    steps = planner.batching.range_of(step)
    position, history = steps.position_of(step), planner.history
    history = history._replace(skipped=tuple(each for each in history.skipped if each[0] < number))
    new_name = {change.name: name for name, change in changes.items()}
    standings = streams.standings(steps.stage, position)
    standings = {new_name.get(name, name): each for name, each in standings.items()}
    stage, blend = history.stages[steps.stage], None
    if stage.blend or stage.change:  # it is of a mix
        names = streams.latest_names(steps.stage)
        blend = dataclasses.replace(streams.blend(steps.stage), sources=names).renamed(new_name)
    changed_sources = _changed_sources(
        history, list(named_sources(planner.node)), changes, standings, number
    )
    has_same_sources = changed_sources == history.changed_sources
    if keeps_weights and blend and wanted and set(blend.sources) == set(wanted.sources):
        wanted = blend
    if wanted and not _go_on_alike(blend, wanted):
        now = [standings.get(name, Standing()) for name in wanted.sources]
        # What chance has left owed inside a shuffled block would bunch rows in the even order.
        if blend and (blend.order, wanted.order) == ("shuffled", "even"):
            now = [Standing(each.cursor) for each in now]
        blend = wanted.starting_at(position, [s.cursor for s in now], [s.owed for s in now])
        if not is_long_history(steps.stage + 2, blend):
            blend = dataclasses.replace(blend, given=None)
    elif history.settings.shuffle == "blocks" and has_same_sources and not changes:
        last = dataclasses.replace(stage, blend=stage.blend or blend)  # its windows go on
        return history._replace(stages=[*history.stages[: steps.stage], last])
    # A stage without steps is dropped, but for the first, which says where the run began.
    begun = bisect.bisect_left(history.stages, number, key=lambda each: each.step)
    kept = history.stages[: max(1, begun)]
    change, before = None, len(kept) - 1
    if blend and has_same_sources and is_long_history(len(kept) + 1, blend):
        change = Reweighting.between(streams.blend(before), streams.turns(before), blend)
    stages = [*kept, Stage(number, position, planner.sizes.at(step), blend, change)]
    return history._replace(stages=stages, changed_sources=changed_sources)


def _changed_sources(
    history: History,
    present: list[str],
    changes: Mapping[str, Change],
    standings: Mapping[str, Standing],
    step: int,
) -> dict[str, SourceHistory]:
    changed_sources = dict(history.changed_sources)
    for name, change in changes.items():
        seeded_as, earlier = changed_sources.pop(change.name, SourceHistory(change.name, []))
        changed_sources[name] = SourceHistory(
            seeded_as, [*earlier, Earlier(step, 0, change.name, change.shape)]
        )
    for name, (seeded_as, earlier) in changed_sources.items():
        # Changes that no step has followed, or that a seek has gone back over, become one.
        kept = [each for each in earlier if each.step < step]
        if len(kept) < len(earlier) and name in standings:
            kept.append(earlier[len(kept)]._replace(step=step, cursor=standings[name].cursor))
        changed_sources[name] = SourceHistory(seeded_as, kept)
    # A new source must not share its order with one that had its name before a rename.
    taken = {past.seeded_as for past in changed_sources.values()}
    for name in present:
        if name in taken and name not in changed_sources:
            changed_sources[name] = SourceHistory(f"{name}/{step}/{len(changed_sources)}", [])
    return changed_sources


def _check_windows(planner: Planner, before: History, step: int) -> None:
    """Raises if a source changes its shape at this step, inside a window of "blocks".

    Only between windows is what a source has given a prefix of its order. A change also moves to
    this step if a seek has gone back over it.
    """
    history, number = planner.history, planner.skips.number_of(step)
    if history.settings.shuffle != "blocks" or history.changed_sources == before.changed_sources:
        return
    dealt = BrokenWindows(history.stages, planner.streams).dealt()
    sources = named_sources(planner.node)
    for name, past in history.changed_sources.items():
        then = past.earlier[-1] if past.earlier else None
        if then is None or then.step != number:
            continue
        is_same = name in sources and then.shape == shape_of(sources[name])
        if not is_same and dealt.get(name, 0) > then.cursor:
            ahead = (history.stages[-2].step - number) % WINDOW_STEPS or WINDOW_STEPS
            raise _mismatch(
                'under shuffle="blocks", a source can grow or change its length only between '
                f"windows of {WINDOW_STEPS} steps, and step {step} is inside one. Go on "
                f"without any change, and make it at step {step + ahead} or a multiple of "
                f"{WINDOW_STEPS} steps later"
            )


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
