"""Keeps a bounded number of batches under way, and hands them over in order."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import time
from concurrent import futures
from typing import Any, NamedTuple

from jaxfeed.datasets.dataset import Dataset
from jaxfeed.errors import WorkerError
from jaxfeed.feed.builder import Builder, Built, Job, Result
from jaxfeed.feed.hosts import Block, Host
from jaxfeed.feed.timeline import Timeline
from jaxfeed.workers import processes
from jaxfeed.workers.threads import InlinePool, Pool, ThreadPool, cores

_log = logging.getLogger("jaxfeed")

STALL_SECONDS = 30.0
# Each source has a fixed cost in every job, so jobs grow with their number, up to a point. That
# comes sooner on devices, where all batches of a job wait in the accelerator's memory.
_JOB_BYTES_PER_SOURCE = 12 << 20
_MOST_JOB_BYTES, _MOST_PLACED_JOB_BYTES = 144 << 20, 36 << 20
_MOST_STEPS_PER_JOB = 256
_MOST_THREADS = 16
_FEW_SOURCES = 48  # with more, each read is so short that a second thread only waits for the GIL
_REMOTE_THREADS = 4

_job_numbers = itertools.count()


class Lanes(NamedTuple):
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


def pick_threads(data: Dataset, workers: int) -> int:
    """Decoding uses every core. Plain reads need the GIL often, and more so for many sources."""
    has = data._traits.has
    if "serial" in has:
        return 1
    sources = sum(len(part._source_names()) for _, part in data._parts())
    useful = _MOST_THREADS if has & {"decode", "code"} else 2 if sources <= _FEW_SOURCES else 1
    threads = min(cores() // max(1, workers), useful)
    return max(threads, _REMOTE_THREADS if "remote" in has else 1)


class Prefetcher:
    """It holds no reference to its feed, so that an abandoned feed is collected and closes it."""

    def __init__(
        self, builder: Builder, timeline: Timeline, host: Host, lanes: Lanes, data: Dataset
    ) -> None:
        self._builder, self._timeline, self._host, self._lanes = builder, timeline, host, lanes
        self._pool: Pool | None = None
        self._jobs: collections.deque[tuple[Job, futures.Future[Result]]] = collections.deque()
        self._ready: collections.deque[Built | Exception] = collections.deque()
        self._step = self._unplanned = 0  # the steps of `_ready[0]`, and of the next job
        # Where the user's code runs or reads cost money, nothing is read beyond `prefetch`.
        plain = not data._traits.has & {"code", "decode", "remote"} and lanes.prefetch > 0
        most = _MOST_JOB_BYTES if isinstance(host, Block) else _MOST_PLACED_JOB_BYTES
        wanted = _JOB_BYTES_PER_SOURCE * len(builder.source_names)
        self._job_bytes = min(wanted, most) if plain else 0
        self._steps_per_job = 1
        self.seconds: collections.Counter[str] = collections.Counter()
        self.waited = 0.0

    def peek(self, step: int, end: int | None) -> Built:
        """The batch of `step`. Until `advance`, asking again gives the same one."""
        if step != self._step:
            self._restart(step)
        if not self._ready:
            started = time.perf_counter()
            try:
                self._submit(max(1, self._lanes.jobs_ahead), end)
                result = self._wait(*self._jobs[0])
            except Exception:
                self._restart(step)
                raise
            finally:
                self.waited += time.perf_counter() - started
            self._ready = collections.deque([*result.built, *filter(None, [result.error])])
            self._jobs.popleft()
            self.seconds.update(result.seconds)
            fit = self._job_bytes // max(1, result.bytes_per_step)
            self._steps_per_job = max(1, min(2 * self._steps_per_job, fit, _MOST_STEPS_PER_JOB))
            if not result.error:
                self._submit(self._lanes.jobs_ahead, end)
        if isinstance(head := self._ready[0], Exception):
            self._restart(step)
            raise head
        return head

    def advance(self) -> None:
        self._step += 1
        self._ready.popleft()

    def one(self, step: int) -> Built:
        """The batch of any step, leaving the queue as it is."""
        job = self._job(step, 1)
        result = self._wait(job, self._started().submit(job))
        if result.error:
            raise result.error
        return result.built[0]

    def close(self) -> None:
        self._restart(self._step)
        pool, self._pool = self._pool, None
        if pool:
            pool.close()
        self._builder.stop()

    def _restart(self, step: int) -> None:
        while self._jobs:
            self._jobs.pop()[1].cancel()
        self._ready.clear()
        self._step = self._unplanned = step
        self._steps_per_job = 1

    def _job(self, step: int, steps: int) -> Job:
        stretch = self._timeline.stretch(step)
        slots = self._host.slots(stretch.batch_size)
        return Job(next(_job_numbers), step, min(steps, stretch.last - step), slots)

    def _submit(self, jobs: int, end: int | None) -> None:
        while len(self._jobs) < jobs and (end is None or self._unplanned < end):
            job = self._job(self._unplanned, self._steps_per_job)
            self._jobs.append((job, self._started().submit(job)))
            self._unplanned += job.steps

    def _started(self) -> Pool:
        if self._pool is None:
            workers, threads, _, timeout = self._lanes
            place = functools.partial(_place, self._host, self._timeline)
            if workers:
                handler = processes.serialize(self._builder)
                self._pool = processes.ProcessPool(handler, workers, max(1, threads), place)
            else:
                whole = functools.partial(_build_and_place, self._builder, place)
                self._pool = (
                    ThreadPool(whole, max(1, threads)) if threads or timeout else InlinePool(whole)
                )
        return self._pool

    def _wait(self, job: Job, future: futures.Future[Result]) -> Result:
        started, patience, timeout = time.monotonic(), STALL_SECONDS, self._lanes.timeout
        while True:
            limit = patience if timeout is None else min(patience, timeout)
            try:
                return future.result(max(0.0, started + limit - time.monotonic()))
            except TimeoutError:
                if future.done():
                    continue
                assert self._pool is not None
                stall = (
                    f"waited {limit:g} s for step {job.step}, at stage: "
                    f"{self._pool.activity(future, job)}"
                )
            except WorkerError as error:
                self.close()
                raise WorkerError(
                    f"{error} Iterating again starts new workers at step {job.step}."
                ) from error.__cause__
            if limit == timeout:
                self.close()
                raise WorkerError(f"The feed has {stall}. Raise timeout if that can take so long.")
            _log.warning(f"The feed has {stall}.")
            patience *= 2


def _build_and_place(builder: Builder, place: Any, job: Job) -> Any:
    return place(builder(job))


def _place(host: Host, timeline: Timeline, result: Result) -> Result:
    started, size = time.perf_counter(), timeline.stretch(result.step).batch_size
    placed, error = [], result.error
    try:
        for built in result.built:
            placed.append(Built(host.place(built.batch, size), built.sources, built.skipped))
    except Exception as caught:
        error = caught
    result.seconds["place"] = time.perf_counter() - started
    return result._replace(built=placed, error=error)
