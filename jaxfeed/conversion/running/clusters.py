"""Runs a conversion's tasks on other machines: through an executor, or on Apache Beam."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from jaxfeed.conversion.running import plan
from jaxfeed.conversion.running.engines import Engine
from jaxfeed.conversion.running.tasks import ConversionTask, Converter
from jaxfeed.errors import InputError, JaxfeedError, RecordError, WorkerError
from jaxfeed.support import checks
from jaxfeed.support.progress import progress
from jaxfeed.workers import processes

_RESUME = "Run the conversion again to finish it."


def run_elsewhere(engine: Engine, converter: Converter, tasks: Sequence[ConversionTask]) -> None:
    """It raises unless all tasks have finished, so that this process never does them in silence."""
    run, tasks = converter.run, plan.unfinished(converter.run, tasks)
    if not all(piece.portable for task in tasks for piece in task.pieces):
        raise InputError(
            "Workers cannot read an iterable or a map in this process. Give the engine files."
        )
    sent = processes.serialize(converter)
    if engine.kind == "beam":
        _run_on_beam(sent, tasks, engine.given)
    else:
        _run_on_executor(sent, tasks, engine.given)
    left = plan.unfinished(run, tasks)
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
