"""Builds one host's batches. This is all that threads and workers run, and it holds no position."""

from __future__ import annotations

import copy
import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.combine import read_merged
from jaxfeed.datasets.request import Draw, Trace, join_names
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.feed.stream import Stream
from jaxfeed.feed.warming import Warmer
from jaxfeed.storage.codec import row_of
from jaxfeed.support.arrays import bounds_of
from jaxfeed.support.hashing import Ints
from jaxfeed.workers.threads import ACTIVITY

MASK = "_mask"


@dataclass(frozen=True)
class Job:
    """Up to `steps` consecutive steps. Small batches are built several at a time."""

    number: int
    step: int
    steps: int
    slots: Ints = field(compare=False)


class Built(NamedTuple):
    batch: Batch
    sources: Ints  # the source of each real row
    skipped: list[JaxfeedError]


class Result(NamedTuple):
    """The first steps of a job, and the error of the step after them if there was one."""

    step: int
    built: list[Built]
    error: Exception | None
    seconds: dict[str, float]
    bytes_per_step: int


class Builder:
    def __init__(self, stream: Stream, skip: bool, max_errors: int) -> None:
        self._stream, self._skip, self._max_errors = stream, skip, max_errors
        settings, self._traits = stream.settings, stream.data._traits
        self._masked = skip or (not settings.repeat and settings.remainder == "pad")
        names = [[join_names(name, n) for n in part._source_names()] for name, part in stream.parts]
        self.source_names = list(itertools.chain(*names))
        self._first_source = bounds_of(list(map(len, names)))
        warms = settings.shuffle == "blocks" and "remote" in self._traits.has
        self._warmer = Warmer(stream) if warms else None
        # Once glibc has seen a block this large freed, it reuses smaller ones instead of mapping
        # and faulting in each batch anew. The block is never touched, so it costs nothing.
        np.empty(30 << 20, np.uint8)

    def __reduce__(self) -> Any:
        return Builder, (self._stream, self._skip, self._max_errors)

    def stop(self) -> None:
        """Ends what it does in the background. It can be called again afterwards."""
        if self._warmer:
            self._warmer.stop()

    def __call__(self, job: Job) -> Result:
        trace = ACTIVITY[job] = Trace()
        built: list[Built] = []
        failure = None
        try:
            step, end, together = job.step, job.step + job.steps, job.steps
            while step < end:
                try:
                    built += self._build(step, min(together, end - step), job.slots, trace)
                    step = job.step + len(built)
                except JaxfeedError:
                    if together == 1:
                        raise
                    together = 1  # the steps before the failed one must still be handed over
        except Exception as error:
            failure = error
        finally:
            del ACTIVITY[job]
        trace.enter("done")
        return Result(
            job.step, built, failure, trace.seconds, _bytes_of(built[0].batch) if built else 0
        )

    def _build(self, step: int, most: int, slots: Ints, trace: Trace) -> list[Built]:
        trace.enter("order")
        plan = self._stream.plan(step, slots)
        these = slice(step - plan.first, step - plan.first + most)
        real, rows = plan.real[these], Draw(*(part[these].ravel() for part in plan.rows))
        if len(self._stream.timeline.stages) > 1 and (rows.part < 0).any():
            raise self._stream.removed_source(step, rows)
        if self._warmer:
            trace.enter("read")
            self._warmer.around(step, plan, slots)
        skipped: list[JaxfeedError] = []
        try:
            batch = self._read(rows, trace)
        except JaxfeedError as error:
            if not (self._skip and error.skippable) or len(real) > 1:
                raise
            batch, sound = self._read_what_loads(step, rows, real[0], skipped, trace)
            real = sound[None]
        trace.enter("stack")
        if self._masked:
            if MASK in batch:
                raise InputError(f"The feed adds the field {MASK!r}. Rename yours in a map.")
            batch[MASK] = real.ravel().copy()
        if not real.all():
            self._finish_filler(batch, np.flatnonzero(~real))
        sources, width = self._sources(rows).reshape(real.shape), len(slots)
        return [
            Built(row_of(batch, slice(i * width, (i + 1) * width)), sources[i][real[i]], skipped)
            for i in range(len(real))
        ]

    def _read(self, rows: Draw, trace: Trace) -> Batch:
        requests = self._stream.requests(rows, trace)
        if len(self._stream.parts) > 1:
            return read_merged(requests, len(rows.keys), self._traits)
        data, _, request = next(requests)
        return data._batch(request)

    def _sources(self, rows: Draw) -> Ints:
        if len(self.source_names) == len(self._stream.parts):
            return rows.part
        sources = self._first_source[rows.part]
        for data, where, request in self._stream.requests(rows, Trace()):
            sources[where] += data._source_of(request.keys)
        return sources

    def _finish_filler(self, batch: Batch, filler: Ints) -> None:
        if "pack" in self._traits.has and isinstance(batch.get("loss_mask"), np.ndarray):
            batch["loss_mask"] = batch["loss_mask"].copy()
            batch["loss_mask"][filler] = 0

    def _try(self, rows: Draw, row: int, trace: Trace) -> Batch | JaxfeedError:
        try:
            return self._read(rows.take(slice(row, row + 1)), trace)
        except JaxfeedError as error:
            if not error.skippable:
                raise
            return error

    def _read_what_loads(
        self, step: int, rows: Draw, real: Any, skipped: list[JaxfeedError], trace: Trace
    ) -> tuple[Batch, Any]:
        outcomes = [self._try(rows, row, trace) if real[row] else None for row in range(len(real))]
        skipped += [outcome for outcome in outcomes if isinstance(outcome, JaxfeedError)]
        sound = np.array([isinstance(outcome, dict) for outcome in outcomes])
        filler = {} if sound.all() else self._filler(step, trace)
        parts = [o if isinstance(o, dict) else copy.deepcopy(filler) for o in outcomes]
        return batches.merge(
            parts, list(np.arange(len(parts))[:, None]), self._traits.columns
        ), sound

    def _filler(self, step: int, trace: Trace) -> Batch:
        """The global batch's first row that loads; failing that, one from a nearby step."""
        tried, outcome = 0, None
        for other in itertools.chain([step], range(step - 1, -1, -1), itertools.count(step + 1)):
            rows = self._stream.global_rows(other)
            for row in np.flatnonzero(rows.part >= 0).tolist():
                outcome = self._try(rows, row, trace)
                if isinstance(outcome, dict):
                    return outcome
                tried += 1
                if tried > max(len(rows.part), min(self._max_errors, 10_000)):
                    outcome.add_note(f"None of the {tried} rows in and around step {step} loads.")
                    raise outcome
        raise AssertionError("unreachable")


def _bytes_of(batch: Batch) -> int:
    """Roughly. Python objects count as a kilobyte."""
    return sum(
        values.nbytes
        if isinstance(values, np.ndarray)
        else sum(
            getattr(v, "nbytes", 0) + (len(v) if isinstance(v, str | bytes) else 1024)
            for v in values
        )
        for _, values in batches.flatten(batch)
    )
