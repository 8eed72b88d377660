"""Keeps a bounded number of jobs under way, and gives the batch of the step that is asked for.

It has no position of its own that an interrupt could leave out of step with the feed's. Each job
says which steps it holds, and whatever is not found there is built anew.
"""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from jaxfeed.datasets.core.functions import holds_user_lock
from jaxfeed.errors import WorkerError
from jaxfeed.feed.building.builder import (
    Builder,
    BuildOptions,
    Built,
    Job,
    Result,
    sources_read_apart,
)
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import Host, NumpyHost
from jaxfeed.workers import processes
from jaxfeed.workers.threads import InlinePool, Pool, Task, ThreadPool

_log = logging.getLogger("jaxfeed")

STALL_SECONDS = 30.0
# Each source has a fixed cost in every job, so jobs grow with their number, up to a point.
_JOB_BYTES_PER_SOURCE, _MOST_JOB_BYTES = 12 << 20, 144 << 20
# Packing has a far larger one, in short calls for which threads pass the GIL back and forth.
_JOB_BYTES, _PACKED_JOB_BYTES = 12 << 20, 60 << 20
_MOST_STEPS_PER_JOB = 256
# Steps that run the user's code share a job only if they are so light that it stays short.
_MOST_MAPPED_STEPS_PER_JOB, _MAPPED_JOB_SECONDS = 16, 0.025

_job_numbers = itertools.count()


def _place_first(host: Host, result: Result) -> Result:
    """The result of a job, with its first batch as the loop gets it."""
    started, (first, *others) = time.perf_counter(), result.built
    try:
        batch = host.place(first.batch, first.batch_size)
    except Exception as error:
        result = result._replace(built=[], error=error)
    else:
        result = result._replace(built=[first._replace(batch=batch, is_placed=True), *others])
    return result._replace(seconds=result.seconds | {"place": time.perf_counter() - started})


class Placer:
    """Keeps the `ahead` batches after the loop's own placed, or on their way."""

    def __init__(self, host: Host, ahead: int, has_thread: bool) -> None:
        self._place = functools.partial(_place_first, host)
        self._ahead, self._has_thread = ahead, has_thread
        self._pool: Pool | None = None
        self._tasks: dict[int, Task] = {}
        self._near = range(0)  # the steps whose batches may be on the devices

    def move_to(self, step: int) -> None:
        """Notes that the loop asks for this step."""
        self._near = range(step, step + self._ahead + 1)

    def place_if_near(self, result: Result) -> Result:
        """Places the first batch of a job that has just ended, in that job's thread."""
        is_near = result.built and result.built[0].step in self._near
        return self._place(result) if is_near else result

    def advance(self, ready: Iterable[Built | Exception]) -> Task | None:
        """Starts to place the near ones among these batches, which are in the order of steps.

        It gives the task for the loop's own batch, if that needs one. Its value is a `Result`.
        """
        tasks = {}
        for built in ready:
            if not isinstance(built, Built) or built.step >= self._near.stop:
                break
            if not built.is_placed and built.step in self._near:
                tasks[built.step] = self._tasks.get(built.step) or self.start(built)
        self._tasks = tasks
        # Not kept, or the batch would stay on its devices after the loop has let go of it.
        return tasks.pop(self._near.start, None)

    def discard(self) -> None:
        tasks, self._tasks = self._tasks, {}
        for task in tasks.values():
            task.cancel()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def start(self, built: Built) -> Task:
        """The task that places one batch."""
        pool, place = self._pool, self._place
        if pool is None:
            pool = self._pool = ThreadPool(place, 1) if self._has_thread else InlinePool(place)
        task = Task(Result([built], None, {}, 0))
        pool.start(task)
        return task


class Parallelism(NamedTuple):
    """How much is done at once. None of it changes a batch."""

    workers: int
    threads: int
    prefetch: int
    timeout: float | None

    @property
    def jobs_ahead(self) -> int:
        if not self.workers and not self.threads:
            return 0
        return self.prefetch + max(1, self.workers) * max(1, self.threads) - 1


class Prefetcher:
    """It holds no reference to its feed, so that an abandoned feed is collected and closes it."""

    def __init__(
        self, planner: Planner, options: BuildOptions, host: Host, parallelism: Parallelism
    ) -> None:
        self._host, self._parallelism = host, parallelism
        self.wait_seconds = 0.0  # of the loop
        self.stage_seconds: collections.Counter[str] = collections.Counter(place=0)  # of jobs
        self._pool: Pool | None = None
        self._pool_owner = 0
        self._tasks: collections.deque[Task] = collections.deque()  # of consecutive steps
        self._ready: dict[int, Built | Exception] = {}  # by step, from the last finished job
        self._steps_per_job = 1
        self._placer: Placer | None = None
        if not isinstance(host, NumpyHost):
            has_thread = bool(parallelism.workers or parallelism.threads or parallelism.timeout)
            self._placer = Placer(host, parallelism.prefetch, has_thread)
        self._handler = _JobHandler(Builder(planner, options), self._placer)
        spec = planner.node.spec
        wanted = _PACKED_JOB_BYTES if spec.is_packed else _JOB_BYTES
        wanted += _JOB_BYTES_PER_SOURCE * sources_read_apart(planner.node)
        self._job_bytes = min(wanted, _MOST_JOB_BYTES)
        self._runs_user_code = spec.runs_user_code
        # Where reads are slow or cost money, nothing is read beyond `prefetch`.
        is_costly = spec.decodes_media or spec.is_remote or spec.needs_one_thread
        # A timeout is for one batch, and the user's code may turn slow at any time.
        if is_costly or not parallelism.prefetch or (spec.runs_user_code and parallelism.timeout):
            self._job_bytes = 0

    @property
    def planner(self) -> Planner:
        return self._handler.builder.planner

    def follow(self, planner: Planner, change: Callable[[Planner], Planner] | None = None) -> None:
        """Goes on with another planner.

        If `change` has made it of the present one, workers keep running. Each makes the change
        itself, since a history can be long.
        """
        self._check_not_forked()
        if change is None:
            self.close()
        self.discard()
        # The pool is set aside, so that after an interrupt no worker builds by another planner.
        earlier, pool, self._pool = self._handler.builder, self._pool, None
        self._handler.builder = earlier.with_planner(planner)
        if change and isinstance(pool, processes.ProcessPool):
            pool.update(functools.partial(_changed_builder, change))
        self._pool = pool
        earlier.stop()

    def take(self, step: int, end: int | None) -> Built:
        """The batch of `step`. Later ones are built meanwhile, up to `end`."""
        self._check_not_forked()
        if holds_user_lock():
            return self.build_one(step)
        if self._placer:
            self._placer.move_to(step)
        if step not in self._ready:
            self._receive(step, end)
        placing = self._placer.advance(self._finished_batches()) if self._placer else None
        outcome = self._ready.pop(step)
        if placing:
            outcome = self._wait_until_placed(placing, step)
        if isinstance(outcome, Exception):
            self.discard()
            raise outcome
        return outcome

    def build_one(self, step: int) -> Built:
        """The batch of any step, leaving the queue as it is."""
        self._check_not_forked()
        task = Task(self._job(step, 1))
        # A map may use another feed, whose threads would wait for that map to end.
        pool = InlinePool(self._handler) if holds_user_lock() else self._running_pool()
        pool.start(task)
        result = self._wait(task, step)
        if self._placer and result.built and not result.built[0].is_placed:
            result = self._wait(self._placer.start(result.built[0]), step)
        if result.error:
            raise result.error
        return result.built[0]

    def _finished_batches(self) -> Iterator[Built | Exception]:
        """Those of the last finished job, and of the jobs after it that have ended too."""
        yield from self._ready.values()
        for task in self._tasks:
            if task.is_done and task.value:
                yield from task.value.built

    def discard(self) -> None:
        """Forgets all work that is under way or ready."""
        self._ready, self._steps_per_job = {}, 1
        if self._placer:
            self._placer.discard()
        tasks, self._tasks = self._tasks, collections.deque()
        for task in reversed(list(tasks)):
            task.cancel()

    def close(self) -> None:
        if self._pool is not None and self._pool_owner != os.getpid():
            return
        pool, self._pool = self._pool, None
        self.discard()
        if pool:
            pool.close()
        if self._placer:
            self._placer.close()
        self._handler.builder.stop()

    def _check_not_forked(self) -> None:
        if self._pool_owner != os.getpid() and not isinstance(self._pool, InlinePool | None):
            raise WorkerError(
                "This feed was started before the process forked, and its threads and workers "
                "stayed in the parent. Close it before the fork, make it after the fork, or start "
                'the child with "spawn".'
            )

    def _receive(self, step: int, end: int | None) -> None:
        """Makes the job that starts at `step` the ready one."""
        if not self._tasks or self._tasks[0].job.step != step:
            self._ready = {}
            if self._tasks:
                self.discard()
        started, tasks = time.perf_counter(), self._tasks
        try:
            self._submit(step, max(1, self._parallelism.jobs_ahead), end)
            result = self._wait(tasks[0], step)
        except Exception:
            self.discard()
            raise
        finally:
            self.wait_seconds += time.perf_counter() - started
        tasks.popleft()
        ready: dict[int, Built | Exception] = {built.step: built for built in result.built}
        if result.error:
            ready[step + len(result.built)] = result.error
        self._ready = ready
        self.stage_seconds.update(result.seconds)
        self._steps_per_job = max(1, min(2 * self._steps_per_job, self._steps_that_fit(result)))
        if not result.error:
            self._submit(step + len(result.built), self._parallelism.jobs_ahead, end)

    def _steps_that_fit(self, last: Result) -> int:
        steps = min(self._job_bytes // max(1, last.bytes_per_step), _MOST_STEPS_PER_JOB)
        if not self._runs_user_code:
            return steps
        in_time = int(_MAPPED_JOB_SECONDS * len(last.built) / max(sum(last.seconds.values()), 1e-9))
        return min(steps, in_time, _MOST_MAPPED_STEPS_PER_JOB)

    def _wait_until_placed(self, placing: Task, step: int) -> Built | Exception:
        started = time.perf_counter()
        result = self._wait(placing, step)
        self.wait_seconds += time.perf_counter() - started
        self.stage_seconds.update(result.seconds)
        return result.error or result.built[0]

    def _submit(self, step: int, jobs: int, end: int | None) -> None:
        """Fills the queue, which starts at `step`, up to so many jobs."""
        tasks = self._tasks
        while len(tasks) < jobs:
            if tasks:
                step = tasks[-1].job.step + tasks[-1].job.steps
            if end is not None and step >= end:
                return
            task = Task(self._job(step, self._steps_per_job))
            self._running_pool().start(task)
            tasks.append(task)

    def _job(self, step: int, most_steps: int) -> Job:
        batching = self.planner.batching
        slots = {size: self._host.slots(size) for size in batching.sizes_in_period(step)}
        steps = min(most_steps, batching.period_end(step) - step)
        return Job(next(_job_numbers), step, steps, slots)

    def _running_pool(self) -> Pool:
        if self._pool is None:
            self._pool_owner = os.getpid()
            workers, threads, _, timeout = self._parallelism
            if workers:
                builder = processes.serialize(self._handler.builder)
                self._pool = processes.ProcessPool(
                    builder, workers, max(1, threads), self._handler.finish
                )
            elif threads or timeout:
                self._pool = ThreadPool(self._handler, max(1, threads))
            else:
                self._pool = InlinePool(self._handler)
        return self._pool

    def _wait(self, task: Task, step: int) -> Result:
        pool, timeout = self._pool, self._parallelism.timeout
        started, patience = time.monotonic(), STALL_SECONDS
        while True:
            limit = patience if timeout is None else min(patience, timeout)
            if task.wait(started + limit - time.monotonic()) or pool is None:
                break
            stage = pool.activity(task) if isinstance(task.job, Job) else "place"
            stall = f"waited {limit:g} s for step {step}, at stage: {stage}"
            if limit == timeout:
                task.cancel()
                self.close()
                raise WorkerError(f"The feed has {stall}. Raise timeout if that can take so long.")
            _log.warning(f"The feed has {stall}.")
            patience *= 2
        if not task.is_done:
            raise WorkerError(f"The feed was closed while it was building step {step}.")
        if isinstance(task.error, WorkerError):
            self.close()
            raise WorkerError(
                f"{task.error} Iterating again starts new workers at step {step}."
            ) from task.error.__cause__
        if task.error:
            self.discard()
            raise task.error
        result: Result = task.value
        return result


class _JobHandler:
    """What a pool runs. Its threads hold this, and so nothing that keeps the pool alive."""

    def __init__(self, builder: Builder, placer: Placer | None) -> None:
        self.builder, self._placer = builder, placer

    def __call__(self, job: Job) -> Result:
        return self.finish(self.builder(job))

    def finish(self, result: Result) -> Result:
        return self._placer.place_if_near(result) if self._placer else result


def _changed_builder(change: Callable[[Planner], Planner], builder: Builder) -> Builder:
    builder.stop()
    return builder.with_planner(change(builder.planner))
