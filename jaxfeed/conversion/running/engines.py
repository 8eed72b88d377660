"""The choice of an engine, and the one that runs tasks in this process or on all cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from jaxfeed.conversion.running.encoding import Outcome
from jaxfeed.conversion.running.tasks import ConversionTask, Converter, Located
from jaxfeed.errors import InputError
from jaxfeed.schema.columns import Column
from jaxfeed.schema.widening import Misfit, widen
from jaxfeed.support.machine import cores
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes
from jaxfeed.workers.threads import concurrently

# Starting workers takes a moment, so by default a job must first show that it is long.
_WORTH_WORKERS_SECONDS = 0.5
_WORTH_WORKERS_BYTES = 32 << 20


class Engine(NamedTuple):
    kind: str  # "local", "beam", "executor", "part" or "commit"
    part: tuple[int, int] = (0, 1)
    given: Any = None  # the executor, or Beam's options

    @classmethod
    def checked(cls, engine: Any) -> Engine:
        if engine is None or (isinstance(engine, str) and engine in ("local", "beam", "commit")):
            return cls(engine or "local")
        if isinstance(engine, futures.Executor):
            return cls("executor", given=engine)
        if hasattr(engine, "view_as"):
            return cls("beam", given=engine)
        found = re.fullmatch(r"part:(\d+)/(\d+)", engine) if isinstance(engine, str) else None
        if not found or int(found[1]) >= int(found[2]):
            raise InputError(
                "engine must be a concurrent.futures.Executor, such as a Dask client's "
                'get_executor(); "beam" or Beam\'s PipelineOptions; "commit"; or "part:I/N" with I '
                f"from 0 to N - 1. It is {engine!r}."
            )
        return cls("part", (int(found[1]), int(found[2])))


def _call(converter: Converter, job: tuple[Any, ...]) -> Any:
    function, *arguments = job
    return function(converter, *arguments)


def _encode(converter: Converter, *arguments: Any) -> Outcome:
    return converter.encoder(*arguments)


class LocalRunner:
    """Uses workers for whole tasks and, for an input that cannot be split, for its chunks."""

    def __init__(self, converter: Converter, workers: int | None) -> None:
        self._converter, self._chosen = converter, workers is not None
        self._workers = cores() if workers is None else workers
        self._pool: processes.ProcessPool | None = None
        self._seconds = 0.0  # of work done here that workers could have done

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def expect(self, size: int, task_size: int) -> None:
        """Lets workers start while an input of this size is still being cut into tasks."""
        if self._should_join_in(size) and task_size * self._workers <= size:
            self._start(self._workers - 1)

    def run(self, tasks: Sequence[ConversionTask], label: str) -> None:
        total = sum(task.size for task in tasks)
        apart = [t for t in tasks if t.size * self._workers <= total and t.pieces[0].portable]
        numbers = {task.number for task in apart}
        with progress(label, total or None, "B") as bar:
            if len(apart) == len(tasks) and self._should_join_in(total):
                self._run_beside_workers(tasks, bar.update)
                return
            for together, some in itertools.groupby(tasks, lambda task: task.number in numbers):
                waiting = collections.deque(some)
                while waiting and not (together and self._has_pool(total)):
                    task, before, started = waiting.popleft(), bar.n, time.monotonic()
                    self._converter.convert(
                        task, None if together else self.encode_ahead, bar.update
                    )
                    self._seconds += (time.monotonic() - started) * together
                    bar.update(before + task.size - bar.n if task.size else 0)
                jobs = [(Converter.convert, task) for task in waiting]
                for number, _ in self._in_workers(jobs):
                    bar.update(jobs[number][1].size)

    def _should_join_in(self, size: int) -> bool:
        """Plain copying is so quick that starting a worker is much of it, so one fewer starts."""
        encoder = self._converter.encoder
        is_plain = not encoder.transform and not encoder.tokenizer
        return is_plain and not self._chosen and self._workers > 1 and size > _WORTH_WORKERS_BYTES

    def _run_beside_workers(
        self, tasks: Sequence[ConversionTask], report: Callable[[int], Any]
    ) -> None:
        """This thread does tasks too. Of several failures, the earliest task's is raised."""
        pool = self._start(self._workers - 1)
        here, failures = threading.current_thread(), dict[int, Exception]()

        def run(task: ConversionTask) -> None:
            try:
                if failures and min(failures) < task.number:
                    return
                if threading.current_thread() is here:
                    self._converter.convert(task)
                else:
                    pool.submit((Converter.convert, task)).result()
                report(task.size)
            except Exception as error:
                failures[task.number] = error

        concurrently(run, tasks, self._workers)
        if failures:
            raise failures[min(failures)]

    def map(self, function: Callable[..., Any], arguments: Sequence[Any], size: int) -> list[Any]:
        """`function(converter, argument)` for each argument."""
        if len(arguments) < 2 or not self._has_pool(size):
            return [function(self._converter, argument) for argument in arguments]
        results = dict(self._in_workers([(function, argument) for argument in arguments]))
        return [results[number] for number in range(len(arguments))]

    def _has_pool(self, size: int = 0) -> bool:
        worth = (
            self._chosen or self._seconds > _WORTH_WORKERS_SECONDS or size > _WORTH_WORKERS_BYTES
        )
        if self._workers > 1 and (worth or self._pool):
            try:
                self._start(self._workers)
            except InputError:
                if self._chosen:
                    raise
                self._workers = 1  # the transform cannot travel, and nobody asked that it should
        return self._pool is not None

    def _start(self, workers: int) -> processes.ProcessPool:
        if self._pool is None:
            handler = processes.serialize(functools.partial(_call, self._converter))
            self._pool = processes.ProcessPool(handler, workers)
        self._pool.grow_to(workers)
        return self._pool

    def _in_workers(self, jobs: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, Any]]:
        """Results as they come. Of several failures, the earliest job's is raised."""
        waiting, running = collections.deque(enumerate(jobs)), dict[futures.Future[Any], int]()
        failures: dict[int, BaseException] = {}
        while (waiting and not failures) or any(
            n < min(failures, default=len(jobs)) for n in running.values()
        ):
            while waiting and not failures and len(running) < self._workers:
                assert self._pool is not None
                number, job = waiting.popleft()
                running[self._pool.submit(job)] = number
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                number = running.pop(future)
                if error := future.exception():
                    failures[number] = error
                else:
                    yield number, future.result()
        if failures:
            raise failures[min(failures)]

    def encode_ahead(
        self, chunks: Iterable[Located], hint: Callable[[], Column | None]
    ) -> Iterator[tuple[Located, Outcome]]:
        encoder = self._converter.encoder
        running: collections.deque[tuple[Located, Column | None, futures.Future[Any]]] = (
            collections.deque()
        )

        def oldest() -> tuple[Located, Outcome]:
            located, used, future = running.popleft()
            outcome = future.result()
            if used == hint() or outcome.column is None:
                return located, outcome
            # The schema has grown since this chunk left. The result stands if it covers that.
            with contextlib.suppress(Misfit):
                if not outcome.problems and widen(hint(), outcome.column) == outcome.column:
                    return located, outcome._replace(column=widen(hint(), outcome.column))
            return located, self._refit(located, outcome, hint())

        for located in chunks:
            # Sending rows costs about as much as encoding them, unless there is more to do.
            heavy = encoder.transform or encoder.tokenizer or located.chunk.parse
            if not heavy or not self._has_pool():
                while running:
                    yield oldest()
                started = time.monotonic()
                outcome = encoder(located.chunk, hint())
                self._seconds += time.monotonic() - started
                yield located, outcome
                continue
            assert self._pool is not None
            running.append((located, hint(), self._pool.submit((_encode, located.chunk, hint()))))
            if len(running) >= 2 * self._workers:
                yield oldest()
        while running:
            yield oldest()

    def _refit(self, located: Located, outcome: Outcome, hint: Column | None) -> Outcome:
        """Encodes a chunk again under a wider schema, if possible without its transform."""
        encoder = self._converter.encoder
        assert outcome.column is not None
        if outcome.encoded and not outcome.problems:
            with contextlib.suppress(Misfit):
                column = widen(hint, outcome.column)
                records = outcome.encoded.records
                encoded = encoder.again(records, encoder.zstd, outcome.column, column)
                return outcome._replace(encoded=encoded, column=column)
        return encoder(located.chunk, hint)
