"""A feed's state, and its form as JSON. docs/format.md describes that."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.datasets.views.relabel import renumbering_hashes
from jaxfeed.errors import StateMismatchError
from jaxfeed.feed.sampling.batching import Skipped, Skips
from jaxfeed.feed.sampling.stages import Blend, Reweighting, Settings, Stage
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import digest

FORMAT = "jaxfeed.feed"
NEWEST_VERSION = 3

# What a state says of a source, to compare it and to explain a mismatch.
Description = dict[str, Any]


class Shape(NamedTuple):
    """What may change in a source that goes on."""

    size: int  # its records, or under a "concat" pack its tokens
    length: int = 1  # of its packed rows
    unit: int = 1


class Earlier(NamedTuple):
    """What a source was before the stage at `step`, by which it had given `cursor` rows."""

    step: int
    cursor: int
    name: str
    shape: Shape


class SourceHistory(NamedTuple):
    """Of a source that has been renamed, has grown, or is packed to another length."""

    seeded_as: str
    earlier: list[Earlier]  # the oldest first


class History(NamedTuple):
    """With the data, all that decides the batch of each step."""

    settings: Settings
    # By name, also of those that have left the mix. Data that is no mix has the name "".
    sources: dict[str, Description]
    stages: list[Stage]
    changed_sources: dict[str, SourceHistory]
    # How many of the last stages only a schedule foresees. A state has them once they begin.
    scheduled: int = 0
    skipped: Skipped = ()
    # The program's own weights, while those of `Feed.set_weights` stand in their place.
    own_weights: Blend | None = None

    def as_of(self, step: int) -> History:
        """Without the stages that are only foreseen at this step."""
        recorded, number = len(self.stages) - self.scheduled, Skips(self.skipped).number_of(step)
        begun = [stage for stage in self.stages[recorded:] if stage.step <= number]
        return self._replace(stages=self.stages[:recorded] + begun, scheduled=0)


class State(NamedTuple):
    history: History
    step: int
    # For an iterator that ends after some epochs, the epoch from which it counts them.
    first_epoch: int | None = None
    # The format that it was read from.
    version: int = NEWEST_VERSION


class Checkpointable:
    """Gives a feed, or an iterator of one, to Orbax's v1 API.

    Grain's own methods write a file per host, which another number of hosts cannot restore.
    """

    async def save(self: Any, directory: Any) -> Awaitable[None]:
        """Called by Orbax. It takes the state now, and writes it in the background.

        Args:
            directory: The folder that Orbax is making for this item.
        """
        from jaxfeed import checkpoint

        return checkpoint.save_later(directory, self)

    async def load(self: Any, directory: Any) -> Awaitable[None]:
        """Called by Orbax. It moves the feed to the saved state.

        Args:
            directory: This item's folder in the checkpoint.
        """
        from jaxfeed import checkpoint

        return checkpoint.load_later(directory, self)


def named_sources(node: Node) -> dict[str, Node]:
    """The sources of the outermost mix, or the data itself under the name ""."""
    if isinstance(node, Mix):
        return dict(zip(node.names, node.children, strict=True))
    return {"": node}


def describe_sources(node: Node) -> dict[str, Description]:
    return {name: _describe(source) for name, source in named_sources(node).items()}


def _describe(node: Node) -> Description:
    rows = None if node.spec.is_endless else node.spec.rows
    description: Description = {"fingerprint": node.fingerprint, "rows": rows}
    description["version"] = node.spec.version
    if node.summary is not None:
        description["made"] = node.summary
    if classes := renumbering_hashes(node):
        description["classes"] = classes
    if _carries_debts(node):
        description["carries_debts"] = True
    return description


def _carries_debts(node: Node) -> bool:
    if not isinstance(node, Mix):
        return False
    return Blend.at_start(node).carries_debts or any(map(_carries_debts, node.children))


def to_json(state: State) -> dict[str, Any]:
    """A new dict, in the oldest format that can hold this state."""
    history = state.history.as_of(state.step)
    stages = history.stages
    document: dict[str, Any] = {
        "format": FORMAT,
        "format_version": 1,
        "step": state.step,
        **history.settings._asdict(),
        "sources": history.sources,
        "stages": stages_to_json(stages),
    }
    if state.first_epoch is not None:
        document["first_epoch"] = state.first_epoch
    if history.changed_sources:
        document["pasts"] = {name: past._asdict() for name, past in history.changed_sources.items()}
    if (
        document.keys() & {"first_epoch", "pasts"}
        or history.settings.remainder is None
        or any(stage.change for stage in stages)
        or any(blend.order != "even" or blend.given for s in stages if (blend := s.blend))
    ):
        document["format_version"] = 2
    if _needs_format_3(history):
        document |= {
            "format_version": 3,
            "skipped": history.skipped,
            "own_weights": history.own_weights and _blend_to_json(history.own_weights),
        }
    plain: dict[str, Any] = json.loads(json.dumps(document))
    return plain | {"checksum": digest(plain)}


def _needs_format_3(history: History) -> bool:
    return bool(
        history.skipped
        or history.own_weights
        or any(source.keys() & {"carries_debts", "classes"} for source in history.sources.values())
        or any(stage.change and stage.change.carries_debts for stage in history.stages)
        or any(stage.blend and stage.blend.carries_debts for stage in history.stages)
    )


def from_json(document: object) -> State:
    if not isinstance(document, Mapping) or document.get("format") != FORMAT:
        found = repr(document)[:60]
        if isinstance(document, Mapping) and document:
            found = f"a dict with the keys {listing(document)}"
        raise StateMismatchError(
            f"This is not the state of a jaxfeed feed: it is {found}. "
            "Pass what get_state() returned."
        )
    version = document.get("format_version")
    if isinstance(version, int) and version > NEWEST_VERSION:
        raise StateMismatchError(
            f"The state has format version {version}, which is newer than the version "
            f"{NEWEST_VERSION} that this jaxfeed reads. Upgrade jaxfeed."
        )
    try:
        # A state that went through a pytree comes back with NumPy scalars.
        plain = json.loads(json.dumps(dict(document), default=lambda value: value.tolist()))
        if plain.pop("checksum") != digest(plain):
            raise ValueError("its checksum does not match")
        settings = Settings(*(plain[name] for name in Settings._fields))
        stages = [_stage(entry) for entry in plain["stages"]]
        changed_sources = {
            name: _source_history(entry) for name, entry in plain.get("pasts", {}).items()
        }
        history = History(
            settings,
            plain["sources"],
            stages,
            changed_sources,
            skipped=tuple((start, stop) for start, stop in plain.get("skipped", ())),
            own_weights=_blend(plain.get("own_weights")),
        )
        return State(history, plain["step"], plain.get("first_epoch"), plain["format_version"])
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StateMismatchError(
            f"The state is damaged or was edited ({type(error).__name__}: {error}). "
            "Restore an earlier checkpoint; to move to another step, use seek."
        ) from error


def stages_to_json(stages: Sequence[Stage]) -> list[dict[str, Any]]:
    """A blend that follows from a change is left out, but for the last, which a restore needs."""
    entries = []
    for stage in stages:
        entry = vars(stage) | {"blend": None}
        if stage.change is None:
            del entry["change"]
        elif not stage.change.carries_debts:
            entry["change"] = stage.change[:2]
        if stage.blend and (stage.change is None or stage is stages[-1]):
            entry["blend"] = _blend_to_json(stage.blend)
        entries.append(entry)
    return entries


def _blend_to_json(blend: Blend) -> dict[str, Any]:
    later_keys: dict[str, object] = {
        "order": "even",
        "given": None,
        "owed": [],
        "carries_debts": False,
    }
    return {
        key: value
        for key, value in vars(blend).items()
        if key not in later_keys or value != later_keys[key]
    }


def _blend(entry: dict[str, Any] | None) -> Blend | None:
    if entry is None:
        return None
    return dataclasses.replace(Blend(**entry), weights=list(map(tuple, entry["weights"])))


def _source_history(entry: dict[str, Any]) -> SourceHistory:
    earlier = [Earlier(step, at, name, Shape(*shape)) for step, at, name, shape in entry["earlier"]]
    return SourceHistory(entry["seeded_as"], earlier)


def _stage(entry: dict[str, Any]) -> Stage:
    change = entry.get("change")
    if change is not None:
        change = Reweighting(change[0], [tuple(weight) for weight in change[1]], *change[2:])
    blend = _blend(entry["blend"])
    return Stage(entry["step"], entry["position"], entry["batch_size"], blend, change)
