"""Feeds as Grain iterators and datasets."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

import grain

from jaxfeed.datasets.batches import Batch

if TYPE_CHECKING:
    from jaxfeed.feed.feed import Feed


class _FeedIterator(grain.DatasetIterator):  # type: ignore[misc]
    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed

    def get_state(self) -> dict[str, Any]:
        return self._feed.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self._feed.set_state(state)

    # Grain's own versions write a file per host, which another number of hosts cannot restore.
    async def save(self, directory: Any) -> Awaitable[None]:
        return await self._feed.save(directory)

    async def load(self, directory: Any) -> Awaitable[None]:
        from jaxfeed import checkpoint

        return checkpoint._load_later(directory, self)


class EpochIterator(_FeedIterator):
    """Moves the feed's own position, to the end of the epoch."""

    def __init__(self, feed: Feed) -> None:
        super().__init__(feed)
        self._turn = feed._turn
        self._endless = feed._state.settings.repeat
        self._ended_at: int | None = None

    def __next__(self) -> Batch:
        feed = self._feed
        if self._closed or self._turn != feed._turn or self._ended_at == feed.step:
            raise StopIteration
        batch = feed._next()
        if not self._endless and feed._stream.timeline.position(feed.step) % len(feed._data) == 0:
            self._ended_at = feed.step
        return batch

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._ended_at = None


class FeedDataset(grain.IterDataset):  # type: ignore[misc]
    def __init__(self, feed: Feed, epochs: int | None) -> None:
        super().__init__()
        self._feed = feed
        endless = epochs is None or feed._state.settings.repeat
        self._end_epoch = None if endless else (feed.epoch or 0) + (epochs or 0)

    def __iter__(self) -> _OwnIterator:
        return _OwnIterator(self._feed._twin(), self._end_epoch)


class _OwnIterator(_FeedIterator):
    def __init__(self, feed: Feed, end_epoch: int | None) -> None:
        super().__init__(feed)
        self._end_epoch = end_epoch

    def __next__(self) -> Batch:
        feed = self._feed
        if self._closed or (self._end_epoch is not None and (feed.epoch or 0) >= self._end_epoch):
            feed.close()
            raise StopIteration
        stretch = feed._stream.timeline.stretch(feed.step)
        in_last_epoch = self._end_epoch is not None and feed.epoch == self._end_epoch - 1
        return feed._next(stretch.last if in_last_epoch else None)

    def close(self) -> None:
        super().close()
        self._feed.close()
