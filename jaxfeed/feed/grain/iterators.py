"""Feeds as Grain iterators and datasets."""

from __future__ import annotations

import copy
import logging
import operator
import sys
from collections.abc import Mapping
from typing import Any

import grain

from jaxfeed.datasets.core.batches import Batch
from jaxfeed.feed.grain.data_loader import BatchesByStep
from jaxfeed.feed.runtime.cursor import Cursor
from jaxfeed.feed.sampling.state import Checkpointable, State

_log = logging.getLogger("jaxfeed")


class _CursorIterator(Checkpointable, grain.DatasetIterator):  # type: ignore[misc]
    _closed = True  # for Grain's `__del__`, if an interrupt comes before its `__init__`

    def __init__(self, cursor: Cursor) -> None:
        super().__init__()
        self._cursor = cursor
        self._compare_at_save = cursor.compare_at_save
        self._is_endless = cursor.sampler.history.settings.repeat


class EpochIterator(_CursorIterator):
    """Moves the feed's own position, to the end of the epoch."""

    def __init__(self, cursor: Cursor) -> None:
        super().__init__(cursor)
        with cursor.lock.held:
            cursor.loops_started += 1
            self._loop, self._times_closed = cursor.loops_started, cursor.times_closed
        self._last_step: int | None = None  # of the latest batch that it has set out to give
        self._epoch = 0  # of that batch

    def __next__(self) -> Batch:
        cursor = self._cursor
        with cursor.lock.held:
            if self._closed or self._times_closed != cursor.times_closed:
                raise StopIteration
            if not self._is_endless:
                self._stop_if_over()
            return cursor.take()

    def _stop_if_over(self) -> None:
        cursor, last = self._cursor, self._last_step
        epoch = cursor.sampler.epoch_of(cursor.step)
        # It is asked only now, since a skip may have passed over the rest of the epoch.
        if last == cursor.step - 1 and epoch != self._epoch:
            cursor.end_loop()
        if self._loop != cursor.loops_started:
            self._closed = True
            if last is None or cursor.sampler.epoch_of(last + 1) == self._epoch:
                _log.warning(
                    f"A loop over a feed ends early, at step {cursor.step}, because iter() was "
                    "called on the feed again. To look at a batch meanwhile, use batch_at."
                )
            raise StopIteration
        self._last_step, self._epoch = cursor.step, epoch

    def get_state(self) -> dict[str, Any]:
        return self._cursor.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._cursor.set_state(state)
        self._last_step = None


class FeedIterDataset(grain.IterDataset):  # type: ignore[misc]
    def __init__(self, cursor: Cursor, epochs: int | None) -> None:
        super().__init__()
        self._start, self._epochs = copy.copy(cursor), epochs

    def __iter__(self) -> _OwnIterator:
        return _OwnIterator(copy.copy(self._start), self._epochs)


class _OwnIterator(_CursorIterator):
    """Has a position of its own, and ends `epochs` epochs after the start of its first."""

    def __init__(self, cursor: Cursor, epochs: int | None) -> None:
        super().__init__(cursor)
        self._epochs = None if self._is_endless else epochs
        self._first_epoch = 0 if self._epochs is None else cursor.sampler.epoch_of(cursor.step)

    def __next__(self) -> Batch:
        cursor, end_step = self._cursor, None
        with cursor.lock.held:
            if self._epochs is not None:
                epoch = cursor.sampler.epoch_of(cursor.step)
                epochs_left = self._first_epoch + self._epochs - epoch
                if epochs_left <= 0:
                    cursor.close()
                    cursor.end_loop()
                if epochs_left == 1:
                    end_step = cursor.sampler.batching.period_end(cursor.step)
            if self._closed:
                raise StopIteration
            return cursor.take(end_step)

    def get_state(self) -> dict[str, Any]:
        return self._cursor.get_state(None if self._epochs is None else self._first_epoch)

    def set_state(self, state: Mapping[str, Any]) -> None:
        saved = self._cursor.set_state(state)
        if self._epochs is not None:
            self._first_epoch = self._first_epoch_of(saved, self._epochs)

    def _first_epoch_of(self, saved: State, epochs: int) -> int:
        """A state has none if it is a feed's, or of format 1."""
        sampler = self._cursor.sampler
        position, epoch_rows = sampler.position_of(saved.step), sampler.node.spec.rows
        for first in (saved.first_epoch, self._first_epoch, 0):
            if first is not None and 0 <= position - first * epoch_rows <= epochs * epoch_rows:
                return first
        return position // epoch_rows

    def close(self) -> None:
        super().close()
        self._cursor.close()


class FeedMapDataset(grain.MapDataset):  # type: ignore[misc]
    def __init__(self, cursor: Cursor) -> None:
        super().__init__()
        sampler, options = cursor.sampler, cursor.options
        self._batches = BatchesByStep(sampler, options.building, options.host.slots, 0)
        # To Grain, this length means endless.
        self._length = sys.maxsize if sampler.history.settings.repeat else sampler.end_of_epoch(0)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self.slice(index)
        # Grain's `repeat` asks for indices past the length, which are the steps of later epochs.
        step = operator.index(index)
        if step < -self._length:
            raise IndexError(f"There is no element {step} in a dataset of {self._length} batches.")
        return self._batches.batch_at(step + self._length if step < 0 else step)

    def __str__(self) -> str:
        return "FeedMapDataset"
