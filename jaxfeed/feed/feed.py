"""`Feed`: global batches as a pure function of data, seed and step."""

from __future__ import annotations

import collections
import copy
import logging
import math
import numbers
import os
import weakref
from collections.abc import Awaitable, Mapping
from typing import Any, Self

import numpy as np

from jaxfeed.datasets import batches
from jaxfeed.datasets.batches import Batch
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.mix import Mix
from jaxfeed.errors import InputError, NoLengthError
from jaxfeed.feed import state as states
from jaxfeed.feed.builder import Builder, Built
from jaxfeed.feed.explain import Origin, explain
from jaxfeed.feed.hosts import Block, Host
from jaxfeed.feed.prefetch import Lanes, Prefetcher, pick_threads
from jaxfeed.feed.sampler import check_fills_a_batch
from jaxfeed.feed.stream import Settings, Stream
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints

_log = logging.getLogger("jaxfeed")


class Feed:
    """Gives this host's part of each global batch. docs/api.md describes the arguments.

    The feed holds the one position. `for batch in feed` gives the rest of the current epoch,
    and the next `for` gives the next epoch. With `repeat`, or on a mix, it never stops.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        repeat: bool = False,
        remainder: str = "pad",
        sharding: Any = None,
        host: tuple[int, int] | None = None,
        workers: int = 0,
        threads: int | None = None,
        prefetch: int = 2,
        on_error: str = "raise",
        max_errors: int = 100,
        on_change: str = "raise",
        timeout: float | None = None,
    ) -> None:
        settings = Settings.checked(data, seed, shuffle, repeat, remainder)
        self._data, self._batch_size = data, checks.integer("batch_size", batch_size, 1, 2**31)
        check_fills_a_batch(data, settings, self._batch_size)
        workers = checks.integer("workers", workers, 0, 1024)
        threads = (
            pick_threads(data, workers)
            if threads is None
            else checks.integer("threads", threads, 0, 1024)
        )
        self._lanes = Lanes(
            workers, threads, checks.integer("prefetch", prefetch), _seconds(timeout)
        )
        self._skip = checks.choice("on_error", on_error, ("raise", "skip")) == "skip"
        self._max_errors = checks.integer("max_errors", max_errors)
        self._on_change = checks.choice("on_change", on_change, ("raise", "continue"))
        self._host = _host(data, sharding, host)
        self._host.slots(self._batch_size)
        self._start(states.initial(data, settings, self._batch_size))

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Builds a feed from a YAML file. `overrides` replace the file's feed options."""
        from jaxfeed.feed.config import feed_arguments

        arguments = feed_arguments(path, overrides)
        try:
            return cls(**arguments)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def _start(self, state: states.State) -> None:
        self._turn = 0  # only the iterator of the present turn may advance
        self._errors_skipped = self._batches = 0
        self._form: Any = None
        self._rows: collections.Counter[str] = collections.Counter()
        self._uncounted: list[Ints] = []
        self._follow(state)

    def _follow(self, state: states.State) -> None:
        self._state, self._step = state, state.step
        self._stream = Stream(self._data, state.settings, state.stages)
        builder = Builder(self._stream, self._skip, self._max_errors)
        self._source_names = builder.source_names
        self._prefetcher = Prefetcher(
            builder, self._stream.timeline, self._host, self._lanes, self._data
        )
        self._finalizer = weakref.finalize(self, self._prefetcher.close)

    def _twin(self) -> Feed:
        """A feed at the same position, with threads and workers of its own."""
        twin = copy.copy(self)
        twin._start(self._state._replace(step=self._step))
        return twin

    # Position.

    @property
    def step(self) -> int:
        """The step of the next batch."""
        return self._step

    @property
    def epoch(self) -> int | None:
        """The epoch of the next batch's first row. None for a mix."""
        if isinstance(self._data, Mix):
            return None
        return self._stream.timeline.position(self._step) // len(self._data)

    def __len__(self) -> int:
        """The steps in a full epoch."""
        if self._state.settings.repeat:
            raise NoLengthError("A feed that repeats or mixes is endless, so it has no length.")
        return self._stream.timeline.steps_for(len(self._data), self._batch_size)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<jaxfeed.Feed at step {self._step}, batches of {self._batch_size}>"

    def seek(self, step: int) -> None:
        """Makes `step` the next batch."""
        self._step = self._checked(step)

    def get_state(self) -> dict[str, Any]:
        """A fresh JSON-able dict, the same on every host. It counts only batches handed over."""
        return states.to_json(self._state._replace(step=self._step))

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Jumps to a saved state, which may come from any number of hosts and workers."""
        saved, settings = states.from_json(state), self._state.settings
        restored = states.restore(saved, self._data, settings, self._batch_size, self._on_change)
        if restored.stages == self._state.stages:
            self._state, self._step = restored, restored.step
            return
        earlier = self._prefetcher
        self._finalizer()
        self._follow(restored)
        self._prefetcher.seconds, self._prefetcher.waited = earlier.seconds, earlier.waited

    def _checked(self, step: int) -> int:
        step = checks.integer("step", step)
        self._stream.timeline.stretch(step)
        return step

    # Batches.

    def __iter__(self) -> Any:
        from jaxfeed.feed.iterators import EpochIterator

        self._turn += 1
        return EpochIterator(self)

    def _next(self, end: int | None = None) -> Batch:
        built = self._prefetcher.peek(self._step, end)
        self._check_form(built.batch)
        if built.skipped:
            self._count_skipped(built)
        self._uncounted.append(built.sources)
        if len(self._uncounted) >= 64:
            self._count_rows()
        self._batches += 1
        self._prefetcher.advance()
        self._step += 1
        return built.batch

    def _count_rows(self) -> None:
        """Now and then, since the training loop waits for whatever `_next` does."""
        sources, self._uncounted = self._uncounted, []
        if sources:
            counts = np.bincount(np.concatenate(sources)).tolist()
            self._rows.update(dict(zip(self._source_names, counts, strict=False)))

    def _count_skipped(self, built: Built) -> None:
        if self._errors_skipped + len(built.skipped) > self._max_errors:
            last = built.skipped[self._max_errors - self._errors_skipped]
            error = copy.copy(last)
            error.args = (
                f"More than max_errors={self._max_errors} rows failed on this host. {last}",
            )
            raise error from last.__cause__
        self._errors_skipped += len(built.skipped)
        for error in built.skipped:
            _log.warning(f"Step {self._step} skips a row. {error}")

    def _check_form(self, batch: Batch) -> None:
        """Fields or shapes that vary could differ between hosts, which none of them can see."""
        if self._data._traits.columns is not None:
            return
        form = {}
        if not isinstance(self._host, Block):
            form = {path: (x.shape[1:], x.dtype.name) for path, x in batches.flatten(batch)}
        self._form = self._form or (list(batch), form)
        if batch.keys() != set(self._form[0]):
            raise batches.different_fields(self._form[0], list(batch))
        for path, now in form.items():
            if (before := self._form[1].get(path)) != now:
                raise InputError(
                    f"Rows of field {'/'.join(path)!r} were {before} and at step {self._step} are "
                    f"{now}. On devices a field needs one shape and dtype: use pad or a map, or "
                    "leave it out with keep."
                )

    def batch_at(self, step: int) -> Batch:
        """The batch of any step. The feed stays where it is."""
        return self._prefetcher.one(self._checked(step)).batch

    def explain(self, step: int) -> list[Origin]:
        """For each row of the global batch, its `.source` and stored `.records`."""
        return explain(self._stream, self._checked(step))

    def to_iter_dataset(self, epochs: int | None = 1) -> Any:
        """A `grain.IterDataset` from the feed's position on. Each iterator has its own position.

        It ends after `epochs` epochs, counting the current one, or never if that is None or
        the feed is endless.
        """
        from jaxfeed.feed.iterators import FeedDataset

        return FeedDataset(
            self._twin(), None if epochs is None else checks.integer("epochs", epochs, 1)
        )

    # Orbax's v1 API, for which a feed is a checkpointable.

    async def save(self, directory: Any) -> Awaitable[None]:
        from jaxfeed import checkpoint

        return checkpoint._save_later(directory, self.get_state())

    async def load(self, directory: Any) -> Awaitable[None]:
        from jaxfeed import checkpoint

        return checkpoint._load_later(directory, self)

    # Upkeep.

    def stats(self) -> dict[str, Any]:
        """What this host has handed over, how long it waited, and where the work went."""
        self._count_rows()
        return {
            "batches": self._batches,
            "wait_seconds": self._prefetcher.waited,
            "stage_seconds": dict(self._prefetcher.seconds),
            "rows_per_source": {name: self._rows[name] for name in self._source_names},
            "errors_skipped": self._errors_skipped,
            "workers": self._lanes.workers,
            "threads": self._lanes.threads,
        }

    def close(self) -> None:
        """Stops threads and workers. The position stays, and iterating again starts new ones."""
        self._turn += 1
        self._prefetcher.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _seconds(timeout: Any) -> float | None:
    if timeout is None:
        return None
    if (
        isinstance(timeout, bool)
        or not isinstance(timeout, numbers.Real)
        or not 0 < float(timeout) < math.inf
    ):
        raise InputError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}.")
    return float(timeout)


def _host(data: Dataset, sharding: Any, host: Any) -> Host:
    known = [c for _, part in data._parts() if (c := part._traits.columns) is not None]
    for columns in known:
        if columns.keys() != known[0].keys():
            raise batches.different_fields(list(known[0]), list(columns))
    if sharding is None:
        return Block.checked(host)
    if host is not None:
        raise InputError(
            "Pass sharding or host, not both: the sharding says which rows a host reads."
        )
    from jaxfeed.feed.devices import Devices

    devices = Devices(sharding)
    for columns in [*known, data._traits.columns or {}]:
        devices.check(columns)
    return devices
