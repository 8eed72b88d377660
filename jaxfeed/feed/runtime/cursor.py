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
from jaxfeed.feed.building.plans import Host, NumpyHost
from jaxfeed.feed.building.skipping import SkippedRows
from jaxfeed.feed.grain.sampler import Sampler
from jaxfeed.feed.runtime.host_watch import HostWatch
from jaxfeed.feed.runtime.prefetch import Parallelism, Prefetcher, Timings
from jaxfeed.feed.sampling import restoring, state
from jaxfeed.feed.sampling.agreement import Facts, HostGroup, SaveCheck, facts_of
from jaxfeed.feed.sampling.state import State
from jaxfeed.feed.sampling.usage import passes_per_source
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

    @classmethod
    def of(cls, node: Node) -> SlowMapWarning | None:
        """None if the data has no map of the user's."""
        stages = set(_stages_of_maps(node))
        return cls(stages) if stages else None

    def warn_if_due(self, timings: Timings) -> bool:
        """Whether the matter is settled."""
        if self._first is None:
            self._first = time.perf_counter(), timings.waited
        waited = timings.waited - self._first[1]
        if waited < _LEAST_WAIT_SECONDS or 2 * waited < time.perf_counter() - self._first[0]:
            return False
        seconds = {stage: timings.by_stage[stage] for stage in sorted(self._stages)}
        if 2 * sum(seconds.values()) < timings.by_stage.total():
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

    def __init__(self, sampler: Sampler, options: CursorOptions, step: int = 0) -> None:
        self.options, self.step = options, step
        # Held while the position moves, so that threads never get the same step.
        self.lock = ProcessLock()
        # An iterator stops when these are no longer what they were at its start.
        self.loops_started = self.times_closed = 0
        self._timings, self._batches = Timings(), 0
        self._skipped = SkippedRows(options.building.max_errors)
        self._rows_per_source: collections.Counter[str] = collections.Counter()
        self._uncounted_sources: list[Ints] = []
        self._uncounted_names: tuple[str, ...] = ()
        self._save_check = SaveCheck(options.group)
        # Without a sharding, nothing says that the other hosts run this feed too.
        has_sharding = not isinstance(options.host, NumpyHost)
        self._watch = HostWatch(options.group) if options.group and has_sharding else None
        is_parallel = options.parallelism.workers or options.building.maps_are_thread_safe
        self._slow_maps = None if is_parallel else SlowMapWarning.of(sampler.node)
        self._follow(sampler)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy stands at the same step, with threads and workers of its own."""
        return Cursor, (self.sampler, self.options, self.step)

    def _follow(self, sampler: Sampler) -> None:
        host, building, parallelism, _ = self.options
        prefetcher = Prefetcher(sampler, building, host, parallelism, self._timings)
        self._close_prefetcher = weakref.finalize(self, prefetcher.close)
        self._first_forms: dict[tuple[int, int], _Form] = {}
        parts = sampler.node.children if sampler.node.spec.buckets else [sampler.node]
        self._has_schema = all(part.spec.columns is not None for part in parts)
        self.sampler, self._prefetcher = sampler, prefetcher

    def _follow_anew(self, sampler: Sampler) -> None:
        close_earlier = self._close_prefetcher
        self._follow(sampler)
        close_earlier()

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
                self._follow_anew(sampler)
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

    def _change(self, change: Callable[[Any], Any]) -> None:
        """Goes on with what `change` makes of the sampler, in the same threads and workers."""
        sampler = change(self.sampler)
        if sampler is not self.sampler:
            try:
                self._prefetcher.follow(sampler, change)
                self.sampler = sampler
            except BaseException:  # an interrupt must not leave the two with different samplers
                self._follow_anew(self.sampler)
                raise
        if self._watch:
            self._watch.changed()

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
            "wait_seconds": self._timings.waited,
            "stage_seconds": dict(self._timings.by_stage),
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
        if self._slow_maps and self._slow_maps.warn_if_due(self._timings):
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
        first = self._first_forms.setdefault(
            (steps.stage, steps.bucket), _Form(list(batch), arrays)
        )
        if batch.keys() != set(first.fields):
            raise batches.different_fields(first.fields, list(batch))
        for path, form in arrays.items():
            if form != first.arrays.get(path):
                raise InputError(
                    f"Rows of field {'/'.join(path)!r} were {first.arrays.get(path)} and at step "
                    f"{self.step} are {form}. On devices a field needs one shape and dtype: use "
                    "pad or a map, or leave it out with keep."
                )


class _Form(NamedTuple):
    fields: list[str]
    arrays: dict[tuple[str, ...], str]
