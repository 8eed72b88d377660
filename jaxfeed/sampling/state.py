"""A feed's state, and its form as JSON. docs/format.md describes that."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxfeed.datasets.nodes import Node
from jaxfeed.datasets.views.mix import Mix
from jaxfeed.errors import StateMismatchError
from jaxfeed.sampling.settings import Settings
from jaxfeed.sampling.stages import Blend, Stage
from jaxfeed.support.checks import listing
from jaxfeed.support.hashing import digest

FORMAT = "jaxfeed.feed"
NEWEST_VERSION = 2

# What a state says of a source, to compare it and to explain a mismatch.
Description = dict[str, Any]


class History(NamedTuple):
    """With the data, all that decides the batch of each step."""

    settings: Settings
    # By name, also of those that have left the mix. Data that is no mix has the name "".
    sources: dict[str, Description]
    stages: list[Stage]

    @classmethod
    def start(cls, node: Node, settings: Settings, batch_size: int) -> History:
        return cls(settings, describe_sources(node), [Stage.first(node, batch_size)])


class State(NamedTuple):
    history: History
    step: int
    # For an iterator that ends after some epochs, the epoch from which it counts them.
    first_epoch: int | None = None


def named_sources(node: Node) -> dict[str, Node]:
    """The sources of the outermost mix, or the data itself under the name ""."""
    if isinstance(node, Mix):
        return dict(zip(node.names, node.children, strict=True))
    return {"": node}


def describe_sources(node: Node) -> dict[str, Description]:
    return {name: _describe(source) for name, source in named_sources(node).items()}


def _describe(node: Node) -> Description:
    rows = None if node.spec.is_endless else node.spec.rows
    description = {"fingerprint": node.fingerprint, "rows": rows, "version": node.spec.version}
    return description if node.summary is None else description | {"made": node.summary}


def to_json(state: State) -> dict[str, Any]:
    """A new dict, in the oldest format that can hold this state."""
    history = state.history
    document: dict[str, Any] = {
        "format": FORMAT,
        "format_version": 1,
        "step": state.step,
        **history.settings._asdict(),
        "sources": history.sources,
        "stages": [dataclasses.asdict(stage) for stage in history.stages],
    }
    if state.first_epoch is not None:
        document["first_epoch"] = state.first_epoch
    if state.first_epoch is not None or history.settings.remainder is None:
        document["format_version"] = 2
    plain: dict[str, Any] = json.loads(json.dumps(document))
    return plain | {"checksum": digest(plain)}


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
        history = History(settings, plain["sources"], [_stage(entry) for entry in plain["stages"]])
        return State(history, plain["step"], plain.get("first_epoch"))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StateMismatchError(
            f"The state is damaged or was edited ({type(error).__name__}: {error}). "
            "Restore an earlier checkpoint; to move to another step, use seek."
        ) from error


def _stage(entry: dict[str, Any]) -> Stage:
    blend = entry["blend"]
    if blend is not None:
        blend = Blend(**blend | {"weights": [tuple(phase) for phase in blend["weights"]]})
    return Stage(**entry | {"blend": blend})
