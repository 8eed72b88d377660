"""Hosts compare what decides their batches.

Each host computes its rows alone. If one has another seed or other data, some rows of every
global batch repeat and others never come, and nothing else would notice.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import itertools
import json
import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from jaxfeed.datasets.core.tracing import fingerprint_of_exclusions, sources_in
from jaxfeed.datasets.views.mix import has_shuffled_turns
from jaxfeed.errors import StateMismatchError
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import NumpyHost
from jaxfeed.feed.sampling.restoring import weights_text
from jaxfeed.feed.sampling.source_changes import source_text
from jaxfeed.feed.sampling.state import describe_sources, named_sources, stages_to_json
from jaxfeed.schema.columns import leaves
from jaxfeed.support import checks, coordination
from jaxfeed.support.hashing import digest
from jaxfeed.workers.threads import join_all

_log = logging.getLogger("jaxfeed")

# What a host compares, by name. Each value is text that is equal exactly if the things are.
Facts = dict[str, str]

SAVE_WAIT_SECONDS = 10.0
# For a host that was silent at the last save too, as where only some hosts save.
_REPEATED_WAIT_SECONDS = 1.0
_TIE_WAIT_SECONDS = 0.5
_MOST_DIFFERENCES = 5
# Weights may be set at every step. The latest stages say where all earlier ones have led.
_LATEST_STAGES = 8

# A host that has caught up shows in a step's collectives, so early steps are a time to look again.
_BATCHES_THAT_PROMPT = 100
_LONGEST_PAUSE_SECONDS = 2.0
STOP_WAIT_SECONDS = 5.0
# A host that is further ahead than this is not waiting for the others in each step.
_MOST_BATCHES_TO_CATCH_UP = 4
_END_WAIT_SECONDS = 0.1
_MOST_COMPARISONS = 32  # under way at once

# For each set of devices, the numbers that its feeds get at their first batch.
_feed_numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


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
    spec, history, sizes = planner.node.spec, planner.history, planner.sizes
    settings, stages = history.settings, history.stages
    facts = {
        "shuffle": repr(settings.shuffle),
        "repeat": repr(settings.repeat),
        "batch_size": str(sizes.by_step if sizes.is_schedule else sizes.at(0)),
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


class _Comparison:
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


def _mismatch(difference: str, consequence: str) -> StateMismatchError:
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
        comparison = _Comparison(f"save-{name}", self._group._replace(members=members), facts)
        return functools.partial(self._finish, comparison)

    def _finish(self, comparison: _Comparison) -> None:
        comparison.post()
        started = time.monotonic()
        while True:
            waited = time.monotonic() - started
            is_usual = comparison.silent <= self._silent_before
            limit = _REPEATED_WAIT_SECONDS if is_usual else SAVE_WAIT_SECONDS
            if difference := comparison.difference(is_last_look=waited >= limit):
                raise _mismatch(difference, "One state cannot stand for both, so nothing is saved.")
            if not comparison.silent or waited >= limit:
                self._silent_before = comparison.silent
                return
            time.sleep(max(comparison.group.poll_seconds, waited / 10))


class HostWatch:
    """Compares a feed with those of the other hosts in the background, so that no step waits.

    Hosts notice a difference at different moments. One that raised at once would leave another
    waiting in the collectives of a step that it has begun. So they also agree on where to stop.
    """

    def __init__(self, group: HostGroup) -> None:
        self._group = group
        self._feed_number: int | None = None
        self._pollers: list[_Poller] = []  # the latest last
        self._starts: collections.Counter[int] = collections.Counter()
        self._is_due, self._is_restored = True, False
        weakref.finalize(self, _stop_all, self._pollers)

    def restored(self) -> None:
        """A restore settles what was compared before it."""
        self._is_due = self._is_restored = True
        _stop_all(self._pollers)

    def changed(self) -> None:
        """Earlier comparisons go on, or none would end where weights are set at every step."""
        self._is_due = True

    def before_building(self, batches_given: int, step: int, facts: Callable[[], Facts]) -> None:
        """Starts a comparison if one is due."""
        for poller in self._pollers:
            poller.prompt()
        if self._is_due:
            self._start(batches_given, step, facts())

    def before_handing_over(self, batches_given: int) -> None:
        """Raises if the hosts differ, and none of them has had this batch."""
        for poller in self._pollers:
            poller.permit(batches_given + 1)

    def at_end(self) -> None:
        """A short epoch can be over before the hosts have heard from each other."""
        for poller in self._pollers:
            poller.prompt()
            poller.thread.join(_END_WAIT_SECONDS if poller.is_new else 0)
            poller.is_new = False
            poller.raise_if_different()

    def _start(self, batches_given: int, step: int, facts: Facts) -> None:
        if self._feed_number is None:
            self._feed_number = next(_feed_numbers[self._group.name])
        if self._is_restored:
            facts["the step after the restore"] = str(step)
        # Hosts that restore together have given as many batches. Counting restores would pair
        # all later ones wrongly after one that a single host has made.
        self._starts = collections.Counter({batches_given: self._starts[batches_given] + 1})
        numbers = self._feed_number, batches_given, self._starts[batches_given]
        name = "-".join([self._group.name, *map(str, numbers)])
        if len(self._pollers) == _MOST_COMPARISONS:
            oldest = self._pollers.pop(0)
            oldest.stop()
            oldest.comparison.withdraw()
        self._pollers.append(_Poller(_Comparison(name, self._group, facts), batches_given))
        self._is_due = False


def _stop_all(pollers: list[_Poller]) -> None:
    while pollers:
        pollers.pop().stop()


class _Poller:
    """A thread that runs until every host has answered, one differs, or it is stopped."""

    def __init__(self, comparison: _Comparison, batches_given: int) -> None:
        self.comparison, self.is_new = comparison, True
        self._lock = threading.Lock()
        self._difference: str | None = None
        self._permitted = batches_given  # how many batches this host may have handed over
        self._prompts_left = _BATCHES_THAT_PROMPT
        self._is_stopped = False
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="jaxfeed-hosts", daemon=True)
        _POLLERS.add(self)
        self.thread.start()

    def permit(self, batches: int) -> None:
        with self._lock:
            if self._difference is None:
                self._permitted = batches
                return
        self.thread.join(2 * STOP_WAIT_SECONDS)
        if batches > self._permitted:
            self.raise_if_different()

    def raise_if_different(self) -> None:
        if self._difference:
            raise _mismatch(self._difference, "Rows would be repeated, and others lost.")

    def prompt(self) -> None:
        if self._prompts_left:
            self._prompts_left -= 1
            self._wake.put(None)

    def stop(self) -> None:
        self._is_stopped = True
        self._wake.put(None)

    def _run(self) -> None:
        comparison, started = self.comparison, time.monotonic()
        comparison.post()
        while coordination.is_connected():
            is_last_look = self._is_stopped
            if difference := comparison.difference(is_last_look):
                _log.error(difference)  # the loop may end before it asks for another batch
                return self._agree_where_to_stop(difference)
            if not comparison.silent or is_last_look:
                return
            time.sleep(comparison.group.poll_seconds)
            pause = min((time.monotonic() - started) / 10, _LONGEST_PAUSE_SECONDS)
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=pause)

    def _agree_where_to_stop(self, difference: str) -> None:
        with self._lock:
            self._difference, own = difference, self._permitted
        counts = self.comparison.exchange(own, 0 if self._is_stopped else STOP_WAIT_SECONDS)
        self._permitted = max(n for n in [own, *counts] if n <= own + _MOST_BATCHES_TO_CATCH_UP)


_POLLERS: weakref.WeakSet[_Poller] = weakref.WeakSet()


@atexit.register
def _stop_pollers() -> None:
    # A thread that is inside JAX's client when the interpreter ends can abort the process.
    pollers = list(_POLLERS)
    for poller in pollers:
        poller.stop()
    join_all([poller.thread for poller in pollers], STOP_WAIT_SECONDS + 1)
