"""Hosts compare what decides their batches.

Each host computes its rows alone. If one has another seed or other data, some rows of every
global batch repeat and others never come, and nothing else would notice.
"""

from __future__ import annotations

import collections
import functools
import json
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from jaxfeed.datasets.core.tracing import fingerprint_of_exclusions, sources_in
from jaxfeed.datasets.views.mix import has_shuffled_turns
from jaxfeed.errors import StateMismatchError
from jaxfeed.feed.building.plans import NumpyHost
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.restoring import weights_text
from jaxfeed.feed.sampling.source_changes import source_text
from jaxfeed.feed.sampling.state import describe_sources, named_sources, stages_to_json
from jaxfeed.schema.columns import leaves
from jaxfeed.support import checks, coordination
from jaxfeed.support.hashing import digest

# What a host compares, by name. Each value is text that is equal exactly if the things are.
Facts = dict[str, str]

SAVE_WAIT_SECONDS = 10.0
# For a host that was silent at the last save too, as where only some hosts save.
_REPEATED_WAIT_SECONDS = 1.0
_TIE_WAIT_SECONDS = 0.5
_MOST_DIFFERENCES = 5
# Weights may be set at every step. The latest stages say where all earlier ones have led.
_LATEST_STAGES = 8


class HostGroup(NamedTuple):
    """The JAX processes that make one global batch together."""

    name: str  # the same for all feeds over the same devices
    own: int
    members: frozenset[int]

    @classmethod
    def of_all_processes(cls) -> HostGroup | None:
        """None for a job of one process."""
        own, count = NumpyHost.of_this_process()
        return cls("all", own, frozenset(range(count))) if count > 1 else None

    @property
    def poll_seconds(self) -> float:
        """The least time between two looks at the others' notes, which spares a large job."""
        return 0.0005 * len(self.members)


def facts_of(planner: Planner, skips_errors: bool) -> Facts:
    """All that decides the batch of each step. What cannot change a batch is left out."""
    spec, history = planner.node.spec, planner.history
    settings, stages = history.settings, history.stages
    facts = {
        "shuffle": repr(settings.shuffle),
        "repeat": repr(settings.repeat),
        "batch_size": str(
            planner.sizes.by_step if planner.sizes.is_schedule else planner.sizes.at(0)
        ),
        "on_error": repr("skip" if skips_errors else "raise"),
    }
    if settings.shuffle or spec.random_maps or has_shuffled_turns(planner.node):
        facts["seed"] = str(settings.seed)
    if not settings.repeat:
        facts["remainder"] = repr(settings.remainder)
    for name, source in describe_sources(planner.node).items():
        facts[f"source {name!r}" if name else "the data"] = source_text(source)
    for name, node in named_sources(planner.node).items():
        if hashed := fingerprint_of_exclusions(node):
            records = checks.listing(n for s in sources_in(node) for n in s.excluded.tolist())
            of_source = f" of source {name!r}" if name else ""
            facts[f"the excluded records{of_source}"] = f"{records} (hash {hashed[:8]})"
    for path, column in leaves(spec.columns or {}):
        if column.stacks:
            facts[f"the shape of field {'/'.join(path)!r}"] = str(column.shape)
    if blend := stages[-1].blend:
        facts["the weights"] = f"{weights_text(blend)} (hash {digest(blend.weights)[:8]})"
    if len(stages) > 1:
        latest = stages[-_LATEST_STAGES:]
        steps = checks.listing(planner.skips.step_of(stage.step) for stage in latest)
        hashed = digest(stages_to_json(latest), history.changed_sources)[:8]
        facts["the history"] = f"{len(stages)} stages, up to the steps {steps} (hash {hashed})"
    if history.skipped:
        count = sum(stop - start for start, stop in history.skipped)
        facts["the skipped batches"] = f"{count} (hash {digest(history.skipped)[:8]})"
    return facts


class Comparison:
    """One exchange of facts among a group, under a name that all its members use."""

    def __init__(self, name: str, group: HostGroup, facts: Facts) -> None:
        self._folder, self.group, self._facts = f"compare/{name}", group, facts
        self._own_hash = digest(facts)
        self._tied_since: float | None = None
        self.silent = set(group.members - {group.own})

    def post(self) -> None:
        # Hosts exchange hashes. The facts are read only to explain a difference.
        coordination.post(f"facts/{self._own_hash}", json.dumps(self._facts))
        coordination.post(f"{self._folder}/{self.group.own}", self._own_hash)

    def withdraw(self) -> None:
        """Takes this host's notes back, so that those of a long run do not pile up."""
        coordination.delete(f"{self._folder}/{self.group.own}")
        coordination.delete(f"facts/{self._own_hash}")

    def difference(self, is_last_look: bool) -> str | None:
        """Which host differs and in what, among those that have posted so far."""
        posted = {int(host): h for host, h in coordination.read_folder(self._folder).items()}
        hashes = {host: posted[host] for host in sorted(self.group.members & posted.keys())}
        hashes[self.group.own] = self._own_hash
        self.silent -= hashes.keys()
        ((usual_hash, usual_count),) = collections.Counter(hashes.values()).most_common(1)
        others = [host for host, own_hash in hashes.items() if own_hash != usual_hash]
        if not others:
            return None
        if self.silent and usual_count <= len(others) and not is_last_look:
            # The hosts that are about to post will show which side is the odd one.
            self._tied_since = self._tied_since or time.monotonic()
            if time.monotonic() < self._tied_since + _TIE_WAIT_SECONDS:
                return None
        usual_host = min(host for host, own_hash in hashes.items() if own_hash == usual_hash)
        usual, other = (
            json.loads(coordination.read(f"facts/{hashes[host]}") or "{}")
            for host in (usual_host, others[0])
        )
        details = [
            f"{name}: {other.get(name, 'none')} on host {others[0]}, but "
            f"{usual.get(name, 'none')} on host {usual_host}"
            for name in usual | other
            if usual.get(name) != other.get(name)
        ]
        text = f"Host {others[0]} differs from host {usual_host} in "
        text += "; and in ".join(details[:_MOST_DIFFERENCES] or ["its feed"]) + "."
        return f"{text} So do hosts {checks.listing(others[1:])}." if others[1:] else text

    def exchange(self, number: int, seconds: float) -> list[int]:
        """Posts a number, and gives those that the hosts which are not silent post in time."""
        folder, deadline = f"{self._folder}-numbers", time.monotonic() + seconds
        coordination.post(f"{folder}/{self.group.own}", str(number))
        while True:
            posted = coordination.read_folder(folder)
            are_all = set(map(int, posted)) >= self.group.members - self.silent
            if are_all or time.monotonic() >= deadline:
                return list(map(int, posted.values()))
            time.sleep(self.group.poll_seconds)


def mismatch(difference: str, consequence: str) -> StateMismatchError:
    return StateMismatchError(
        f"{difference} {consequence} Give every host the same data, options and checkpoint. If the "
        "hosts are meant to differ, or only some of them run this feed, pass "
        "Feed(check_hosts=False)."
    )


class SaveCheck:
    """Compares a feed's facts and its step among the hosts that save it."""

    def __init__(self, group: HostGroup | None) -> None:
        self._group = group
        self._silent_before: set[int] = set()

    def start(self, name: str, facts: Facts, hosts: Collection[int] | None) -> Callable[[], None]:
        """Gives a function that waits a bounded time for the others, and raises if one differs.

        `hosts` are those that take part in the save, if that is known.
        """
        if self._group is None or not coordination.is_connected():
            return lambda: None
        members = self._group.members if hosts is None else self._group.members & set(hosts)
        comparison = Comparison(f"save-{name}", self._group._replace(members=members), facts)
        return functools.partial(self._finish, comparison)

    def _finish(self, comparison: Comparison) -> None:
        comparison.post()
        started = time.monotonic()
        while True:
            waited = time.monotonic() - started
            is_usual = comparison.silent <= self._silent_before
            limit = _REPEATED_WAIT_SECONDS if is_usual else SAVE_WAIT_SECONDS
            if difference := comparison.difference(is_last_look=waited >= limit):
                raise mismatch(difference, "One state cannot stand for both, so nothing is saved.")
            if not comparison.silent or waited >= limit:
                self._silent_before = comparison.silent
                return
            time.sleep(max(comparison.group.poll_seconds, waited / 10))
