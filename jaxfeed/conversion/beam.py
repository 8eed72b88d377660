"""Runs a conversion's tasks on Apache Beam."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

from jaxfeed.conversion.tasks import Converter, Task
from jaxfeed.errors import InputError, WorkerError
from jaxfeed.support import checks
from jaxfeed.workers import processes


def _run_on_beam(task: bytes, converter: bytes) -> None:
    # The commit runs a task that failed on its input again, and so reports the error as it is.
    with contextlib.suppress(InputError):
        pickle.loads(converter).convert(pickle.loads(task))


def run_on_beam(converter: Converter, tasks: Sequence[Task], options: Any) -> None:
    beam = checks.optional("apache_beam", "beam")
    pipeline = beam.Pipeline(options=options or beam.options.pipeline_options.PipelineOptions([]))
    _ = (
        pipeline
        | "Tasks" >> beam.Create([processes.serialize(task) for task in tasks])
        | "Convert" >> beam.Map(_run_on_beam, processes.serialize(converter))
    )
    try:
        state = pipeline.run().wait_until_finish()
    except Exception as error:
        last = (str(error).strip().splitlines() or [repr(error)])[-1]
        raise WorkerError(f"The Beam pipeline failed: {last} Run it again to resume.") from error
    if state not in (None, "DONE"):
        raise WorkerError(f"The Beam pipeline ended as {state}. Run it again to resume.")
