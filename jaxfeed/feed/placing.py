"""Places batches on devices shortly before the loop needs them.

A job may hold hundreds of batches, and an accelerator's memory is dear. So the thread that builds
a job places only its first batch, and the others follow as the loop comes near them.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass

from jaxfeed.building.builder import Built, Result
from jaxfeed.building.hosts import Host, NumpyHost
from jaxfeed.sampling.batching import Batching
from jaxfeed.workers.tasks import Task
from jaxfeed.workers.threads import InlinePool, Pool, ThreadPool


def place_first(host: Host, batching: Batching, result: Result) -> Result:
    """The result of a job, with its first batch as the loop gets it."""
    if not result.built or isinstance(host, NumpyHost):
        return result._replace(seconds=result.seconds | {"place": 0.0})
    started, (first, *others) = time.perf_counter(), result.built
    try:
        batch = host.place(first.batch, batching.range_of(first.step).batch_size)
    except Exception as error:
        result = result._replace(built=[], error=error)
    else:
        result = result._replace(built=[first._replace(batch=batch, is_placed=True), *others])
    return result._replace(seconds=result.seconds | {"place": time.perf_counter() - started})


@dataclass(frozen=True, eq=False)
class _Placing:
    step: int
    built: Built


def _place(host: Host, batching: Batching, job: _Placing) -> Result:
    return place_first(host, batching, Result([job.built], None, {}, 0))


class Placer:
    """Keeps the `ahead` batches after the loop's own placed, or on their way."""

    def __init__(self, host: Host, batching: Batching, ahead: int, has_thread: bool) -> None:
        self._place = functools.partial(_place, host, batching)
        self._ahead, self._has_thread = ahead, has_thread
        self._pool: Pool | None = None
        self._tasks: dict[int, Task] = {}

    def advance(self, step: int, ready: Mapping[int, Built | Exception]) -> Task | None:
        """The task that places this step's batch, if it needs one. Its value is a `Result`."""
        tasks = {}
        for near in range(step, step + self._ahead + 1):
            built = ready.get(near)
            if isinstance(built, Built) and not built.is_placed:
                tasks[near] = self._tasks.get(near) or self._start(built)
        self._tasks = tasks
        # Not kept, or the batch would stay on its devices after the loop has let go of it.
        return tasks.pop(step, None)

    def discard(self) -> None:
        tasks, self._tasks = self._tasks, {}
        for task in tasks.values():
            task.cancel()

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _start(self, built: Built) -> Task:
        pool = self._pool
        if pool is None:
            pool = ThreadPool(self._place, 1) if self._has_thread else InlinePool(self._place)
            self._pool = pool
        task = Task(_Placing(built.step, built))
        pool.start(task)
        return task
