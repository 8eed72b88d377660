"""Places batches on devices shortly before the loop needs them.

A job may hold hundreds of batches, and an accelerator's memory is dear. So only the batches of the
next few steps are placed, however many jobs are ready.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass

from jaxfeed.building.builder import Built, Result
from jaxfeed.building.hosts import Host
from jaxfeed.sampling.batching import Batching
from jaxfeed.workers.tasks import Task
from jaxfeed.workers.threads import InlinePool, Pool, ThreadPool


def _place_first(host: Host, batching: Batching, result: Result) -> Result:
    """The result of a job, with its first batch as the loop gets it."""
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
    batching: Batching


def _place(host: Host, job: _Placing) -> Result:
    return _place_first(host, job.batching, Result([job.built], None, {}, 0))


class Placer:
    """Keeps the `ahead` batches after the loop's own placed, or on their way."""

    def __init__(self, host: Host, batching: Batching, ahead: int, has_thread: bool) -> None:
        self._host, self.batching = host, batching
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
        return _place_first(self._host, self.batching, result) if is_near else result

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
        pool, place = self._pool, functools.partial(_place, self._host)
        if pool is None:
            pool = self._pool = ThreadPool(place, 1) if self._has_thread else InlinePool(place)
        task = Task(_Placing(built.step, built, self.batching))
        pool.start(task)
        return task
