"""Where tasks run: in this process, on all its cores, through an executor, or on Apache Beam."""

from __future__ import annotations

import collections
import functools
import itertools
import pickle
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from jaxfeed.conversion.running.encoding import Outcome
from jaxfeed.conversion.running.tasks import ConversionTask, Converter, Located
from jaxfeed.errors import InputError, JaxfeedError, RecordError, WorkerError
from jaxfeed.schema.columns import Column
from jaxfeed.support import checks
from jaxfeed.support.machine import cores
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes

# Starting workers takes a moment, so by default a job must first show that it is long.
_WORTH_WORKERS_SECONDS = 0.5
_WORTH_WORKERS_BYTES = 32 << 20
_RESUME = "Run the conversion again to finish it."


class Engine(NamedTuple):
    kind: str  # "local", "beam", "executor", "part" or "commit"
    workers: int | None  # of this machine, if the user has chosen
    part: tuple[int, int] = (0, 1)
    given: Any = None  # the executor, or Beam's options

    @classmethod
    def checked(cls, engine: Any, workers: int | None) -> Engine:
        workers = None if workers is None else checks.integer("workers", workers, 0, 1024)
        if engine is None or (isinstance(engine, str) and engine in ("local", "beam", "commit")):
            return cls(engine or "local", workers)
        if isinstance(engine, futures.Executor):
            return cls("executor", workers, given=engine)
        if hasattr(engine, "view_as"):
            return cls("beam", workers, given=engine)
        found = re.fullmatch(r"part:(\d+)/(\d+)", engine) if isinstance(engine, str) else None
        if not found or int(found[1]) >= int(found[2]):
            raise InputError(
                "engine must be a concurrent.futures.Executor, such as a Dask client's "
                'get_executor(); "beam" or Beam\'s PipelineOptions; "commit"; or "part:I/N" with I '
                f"from 0 to N - 1. It is {engine!r}."
            )
        return cls("part", workers, (int(found[1]), int(found[2])))


def _call(converter: Converter, job: tuple[Any, ...]) -> Any:
    function, *arguments = job
    return function(converter, *arguments)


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

    def run(self, tasks: Sequence[ConversionTask], label: str) -> None:
        total = sum(task.size for task in tasks)

        def is_for_one_worker(task: ConversionTask) -> bool:
            return task.size * self._workers <= total and task.pieces[0].portable

        with progress(label, total or None, "B") as bar:
            for are_small, some in itertools.groupby(tasks, is_for_one_worker):
                waiting = collections.deque(some)
                encode = None if are_small else self.encode_ahead
                while waiting and not (are_small and self._has_pool(total)):
                    task, before, started = waiting.popleft(), bar.n, time.monotonic()
                    self._converter.convert(task, encode, bar.update)
                    self._seconds += (time.monotonic() - started) * are_small
                    bar.update(before + task.size - bar.n if task.size else 0)
                done = self._in_workers(Converter.convert, waiting)
                for task, _ in zip(waiting, done, strict=True):
                    bar.update(task.size)

    def map(self, function: Callable[..., Any], arguments: Sequence[Any], size: int) -> list[Any]:
        """`function(converter, argument)` for each argument."""
        if len(arguments) < 2 or not self._has_pool(size):
            return [function(self._converter, argument) for argument in arguments]
        return list(self._in_workers(function, arguments))

    def _has_pool(self, size: int = 0) -> bool:
        """It starts the workers once they are worth it."""
        is_long = self._seconds > _WORTH_WORKERS_SECONDS or size > _WORTH_WORKERS_BYTES
        if self._pool is None and self._workers > 1 and (self._chosen or is_long):
            try:
                handler = processes.serialize(functools.partial(_call, self._converter))
                self._pool = processes.ProcessPool(handler, self._workers)
            except InputError:
                if self._chosen:
                    raise
                self._workers = 1  # the transform cannot travel, and nobody asked that it should
        return self._pool is not None

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> futures.Future[Any]:
        assert self._pool is not None
        return self._pool.submit((function, *arguments))

    def _in_workers(self, function: Callable[..., Any], arguments: Iterable[Any]) -> Iterator[Any]:
        """The results in order, so that of several failures the earliest is raised."""
        begun: collections.deque[futures.Future[Any]] = collections.deque()
        running: set[futures.Future[Any]] = set()
        for argument in arguments:
            # A job is handed out only when a worker is free, so none waits behind a long one.
            if len(running) == self._workers:
                done, running = futures.wait(running, return_when=futures.FIRST_COMPLETED)
                if any(future.exception() for future in done):
                    break
            begun.append(self._submit(function, argument))
            running.add(begun[-1])
            while begun and begun[0].done():
                yield begun.popleft().result()
        yield from (future.result() for future in begun)

    def encode_ahead(
        self, chunks: Iterable[Located], hint: Callable[[], Column | None]
    ) -> Iterator[tuple[Located, Outcome]]:
        encoder = self._converter.encoder
        running = collections.deque[tuple[Located, Column | None, futures.Future[Outcome]]]()

        def oldest() -> tuple[Located, Outcome]:
            located, used, future = running.popleft()
            if used == hint():
                return located, future.result()
            return located, encoder.refit(located.chunk, future.result(), hint())

        for located in chunks:
            # Sending rows costs about as much as encoding them, unless there is more to do.
            if (encoder.transform or encoder.tokenizer or located.chunk.parse) and self._has_pool():
                future = self._submit(Converter.encode, located.chunk, hint())
                running.append((located, hint(), future))
                if len(running) >= 2 * self._workers:
                    yield oldest()
                continue
            while running:
                yield oldest()
            started = time.monotonic()
            outcome = encoder(located.chunk, hint())
            self._seconds += time.monotonic() - started
            yield located, outcome
        while running:
            yield oldest()


def run_elsewhere(engine: Engine, converter: Converter, tasks: Sequence[ConversionTask]) -> None:
    """It raises unless all tasks have finished, so that this process never does them in silence."""
    run, tasks = converter.run, converter.unfinished(tasks)
    if not all(piece.portable for task in tasks for piece in task.pieces):
        raise InputError(
            "Workers cannot read an iterable or a map in this process. Give the engine files."
        )
    sent = processes.serialize(converter)
    if engine.kind == "beam":
        _run_on_beam(sent, tasks, engine.given)
    else:
        _run_on_executor(sent, tasks, engine.given)
    left = converter.unfinished(tasks)
    for kind, message in filter(None, [run.take_failure(task.number) for task in left]):
        raise (RecordError if kind == "RecordError" else InputError)(f"A worker failed: {message}")
    if left:
        raise WorkerError(
            f"The workers have ended, but {run.root} lacks the results of {len(left):,} tasks. "
            "They must all see that folder, so put it on a shared disk or in an object store."
        )


def _run_task(task: bytes, converter: bytes) -> None:
    pickle.loads(converter).convert(pickle.loads(task))


def _run_on_executor(
    converter: bytes, tasks: Sequence[ConversionTask], executor: futures.Executor
) -> None:
    """Of several failures, the earliest task's is raised."""
    running: list[futures.Future[None]] = []
    try:
        for task in tasks:
            running.append(executor.submit(_run_task, processes.serialize(task), converter))
        with progress("tasks", len(tasks), " tasks") as bar:
            for future in running:
                future.result()
                bar.update(1)
    except JaxfeedError:
        raise
    except Exception as error:
        raise WorkerError(f"A task failed: {type(error).__name__}: {error}. {_RESUME}") from error
    finally:
        # A task that still ran would write into the folder while it is being cleaned up.
        futures.wait([future for future in running if not future.cancel()])


def _run_task_on_beam(task: bytes, converter: bytes) -> None:
    """Beam would repeat a task that has met a bad row, and then bury the error in its own."""
    try:
        _run_task(task, converter)
    except (InputError, RecordError) as error:
        pickle.loads(converter).run.note_failure(pickle.loads(task).number, error)


def _run_on_beam(converter: bytes, tasks: Sequence[ConversionTask], options: Any) -> None:
    beam = checks.optional("apache_beam", "beam")
    pipeline = beam.Pipeline(options=options or beam.options.pipeline_options.PipelineOptions([]))
    _ = (
        pipeline
        | "Tasks" >> beam.Create([processes.serialize(task) for task in tasks])
        | "Convert" >> beam.Map(_run_task_on_beam, converter)
    )
    try:
        state = pipeline.run().wait_until_finish()
    except Exception as error:
        last = (str(error).strip().splitlines() or [repr(error)])[-1]
        raise WorkerError(f"The Beam pipeline failed: {last} {_RESUME}") from error
    if state not in (None, "DONE"):
        raise WorkerError(f"The Beam pipeline ended as {state}. {_RESUME}")
