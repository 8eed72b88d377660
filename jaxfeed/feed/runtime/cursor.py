"""A position in a run, with the threads and workers that serve it."""

from __future__ import annotations

import collections
import functools
import logging
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.views.map import BatchMap, Map
from jaxfeed.datasets.views.mix import Weights
from jaxfeed.errors import InputError
from jaxfeed.feed.building.builder import BuildOptions, Built
from jaxfeed.feed.building.filler import SkippedRows
from jaxfeed.feed.runtime.agreement import Facts, HostGroup, HostWatch, SaveCheck, facts_of
from jaxfeed.feed.runtime.prefetch import Parallelism, Prefetcher
from jaxfeed.feed.sampling import restoring, state
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import Host, NumpyHost
from jaxfeed.feed.sampling.state import State
from jaxfeed.feed.sampling.usage import passes_per_source
from jaxfeed.schema.columns import Path
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock
from jaxfeed.support.machine import cores

_log = logging.getLogger("jaxfeed")

_LEAST_WAIT_SECONDS = 1.0


class SlowMapWarning:
    """It counts from the first batch on, since that one pays for imports and for opening files."""

    def __init__(self, stages: set[str]) -> None:
        self._stages = stages
        self._first: tuple[float, float] | None = None  # the time, and the wait so far

    def warn_if_due(self, prefetcher: Prefetcher) -> bool:
        """Whether the matter is settled."""
        if self._first is None:
            self._first = time.perf_counter(), prefetcher.wait_seconds
        waited = prefetcher.wait_seconds - self._first[1]
        if waited < _LEAST_WAIT_SECONDS or 2 * waited < time.perf_counter() - self._first[0]:
            return False
        seconds = {stage: prefetcher.stage_seconds[stage] for stage in sorted(self._stages)}
        if 2 * sum(seconds.values()) < prefetcher.stage_seconds.total():
            return False
        if cores() > 1:
            _log.warning(
                f"The loop mostly waits for {max(seconds, key=seconds.__getitem__)}, and your "
                'functions run one at a time in a process. Pass Feed(workers="auto") to run them '
                "on all cores."
            )
        return True


def _stages_of_maps(node: Node) -> Iterator[str]:
    if isinstance(node, Map | BatchMap) and not node.function.is_builtin:
        yield node.function.stage
    for child in node.children:
        yield from _stages_of_maps(child)


# The training loop waits for whatever a hand-over does, so rows are counted only now and then.
_BATCHES_PER_COUNT = 64


class CursorOptions(NamedTuple):
    host: Host
    building: BuildOptions
    parallelism: Parallelism
    # The hosts with which this one compares its feed, if any.
    group: HostGroup | None


class Cursor:
    """A feed has one, which its iterators share. An iterator of `to_iter_dataset` has its own."""

    def __init__(self, sampler: Planner, options: CursorOptions, step: int = 0) -> None:
        host, building, parallelism, group = options
        self.options, self.step = options, step
        # Held while the position moves, so that threads never get the same step.
        self.lock = ProcessLock()
        # An iterator stops when these are no longer what they were at its start.
        self.loops_started = self.times_closed = 0
        self._batches = 0
        self._skipped = SkippedRows(building.max_errors)
        self._rows_per_source: collections.Counter[str] = collections.Counter()
        self._uncounted_sources: list[Ints] = []
        self._uncounted_names: tuple[str, ...] = ()
        self._save_check = SaveCheck(group)
        # Without a sharding, nothing says that the other hosts run this feed too.
        self._watch = HostWatch(group) if group and not isinstance(host, NumpyHost) else None
        is_parallel = parallelism.workers or building.maps_are_thread_safe
        map_stages = set() if is_parallel else set(_stages_of_maps(sampler.node))
        self._slow_maps = SlowMapWarning(map_stages) if map_stages else None
        parts = sampler.node.children if sampler.node.spec.buckets else [sampler.node]
        self._has_schema = all(part.spec.columns is not None for part in parts)
        # By stage and bucket: the first batch's fields, and the form of each of its arrays.
        self._first_forms: dict[tuple[int, int], tuple[list[str], dict[Path, str]]] = {}
        self._prefetcher = Prefetcher(sampler, building, host, parallelism)
        weakref.finalize(self, self._prefetcher.close)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy stands at the same step, with threads and workers of its own."""
        return Cursor, (self.sampler, self.options, self.step)

    @property
    def sampler(self) -> Planner:
        return self._prefetcher.planner

    def take(self, end: int | None = None) -> Batch:
        """The batch of `step`, which then moves on. Nothing is built from step `end` on."""
        with self.lock.held:
            step = self.step
            if self._watch:
                self._watch.before_building(self._batches, step, self._facts)
            built = self._prefetcher.take(step, end)
            if built.step != step or self.step != step:
                self._prefetcher.discard()
                raise AssertionError(
                    f"The feed stands at step {self.step}, but has built step {built.step}. If no "
                    "signal handler uses the feed, this is a bug in jaxfeed; please report it."
                )
            if self._watch:
                self._watch.before_handing_over(self._batches)
            self._check_form(built.batch)
            self._count(built)
            self.step = step + 1  # last, so that after an error the step is still to come
            return built.batch

    def end_loop(self) -> NoReturn:
        if self._watch:
            self._watch.at_end()
        raise StopIteration

    def batch_at(self, step: int) -> Batch:
        with self.lock.held:
            return self._prefetcher.build_one(step).batch

    def seek(self, step: int) -> None:
        with self.lock.held:
            self.step = step

    def get_state(self, first_epoch: int | None = None) -> dict[str, Any]:
        return state.to_json(State(self.sampler.history, self.step, first_epoch))

    def set_state(self, document: Mapping[str, Any]) -> State:
        saved = state.from_json(document)
        with self.lock.held:
            sampler = restoring.restore(saved, self.sampler)
            if sampler is not self.sampler:
                self._first_forms = {}
                self._prefetcher.follow(sampler)
            self.step = saved.step
            if self._watch:
                self._watch.restored()
        return saved

    def set_weights(self, weights: Weights) -> None:
        with self.lock.held:
            blend = restoring.blend_with(self.sampler.node, weights)
            self._change(functools.partial(restoring.with_blend, step=self.step, blend=blend))

    def skip(self, count: int) -> None:
        with self.lock.held:
            self._change(functools.partial(restoring.with_skip, step=self.step, count=count))

    def _change(self, change: Callable[[Planner], Planner]) -> None:
        """Goes on with what `change` makes of the sampler, in the same threads and workers."""
        sampler = change(self.sampler)
        if self._watch:  # first, since an interrupt may come once the change is made
            self._watch.changed()
        if sampler is not self.sampler:
            self._prefetcher.follow(sampler, change)

    def compare_at_save(self, name: str, hosts: Collection[int] | None) -> Callable[[], None]:
        return self._save_check.start(name, self._facts() | {"the step": str(self.step)}, hosts)

    def _facts(self) -> Facts:
        return facts_of(self.sampler, self.options.building.skips_errors)

    def close(self) -> None:
        # Without the lock, since another thread may be waiting for a batch that is stuck.
        self.times_closed += 1
        self._prefetcher.close()

    def stats(self) -> dict[str, Any]:
        self._count_rows()
        names = self.sampler.node.spec.source_names
        return {
            "batches": self._batches,
            "wait_seconds": self._prefetcher.wait_seconds,
            "stage_seconds": dict(self._prefetcher.stage_seconds),
            "rows_per_source": {name: self._rows_per_source[name] for name in names},
            "passes_per_source": passes_per_source(self.sampler, self.step),
            "errors_skipped": self._skipped.count,
            "workers": self.options.parallelism.workers,
            "threads": self.options.parallelism.threads,
        }

    def _count(self, built: Built) -> None:
        if built.skipped:
            self._skipped.add(built.step, built.skipped)
        has_other_names = built.source_names != self._uncounted_names
        if has_other_names or len(self._uncounted_sources) >= _BATCHES_PER_COUNT:
            self._count_rows()
            self._uncounted_names = built.source_names
        self._uncounted_sources.append(built.sources)
        self._batches += 1
        if self._slow_maps and self._slow_maps.warn_if_due(self._prefetcher):
            self._slow_maps = None

    def _count_rows(self) -> None:
        sources, self._uncounted_sources = self._uncounted_sources, []
        if sources:
            counts = np.bincount(np.concatenate(sources)).tolist()
            self._rows_per_source.update(dict(zip(self._uncounted_names, counts, strict=False)))

    def _check_form(self, batch: Batch) -> None:
        """Without a schema, fields must not change between steps, nor on devices their shapes."""
        if self._has_schema:
            return
        arrays = {}
        if not isinstance(self.options.host, NumpyHost):
            arrays = {
                path: f"{x.dtype} {x.shape[1:]}"
                for path, x in batches.flatten(batch)
                if not isinstance(x, list | np.ndarray)  # which stay on the host
            }
        steps = self.sampler.batching.range_of(self.step)
        key = steps.stage, steps.bucket
        fields, first = self._first_forms.setdefault(key, (list(batch), arrays))
        if batch.keys() != set(fields):
            raise batches.different_fields(fields, list(batch))
        for path, form in arrays.items():
            if form != first.get(path):
                raise InputError(
                    f"Rows of field {'/'.join(path)!r} were {first.get(path)} and at step "
                    f"{self.step} are {form}. On devices a field needs one shape and dtype: use "
                    "pad or a map, or leave it out with keep."
                )
