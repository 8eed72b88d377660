"""The feed's order as a Grain sampler."""

from __future__ import annotations

import operator
from typing import Any, SupportsIndex

import numpy as np

from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.mix import Mix
from jaxfeed.errors import InputError
from jaxfeed.feed.hosts import Block
from jaxfeed.feed.stream import Settings, Stream, first_stage
from jaxfeed.order.blend import MAX_POSITION
from jaxfeed.support import checks
from jaxfeed.support.hashing import key


class Sampler:
    """The order of a `Feed` with the same arguments, less an epoch's last partial batch.

    Grain's `DataLoader` gives index `i` to host `i % hosts`. The sampler arranges each batch so
    that, with `ShardByJaxProcess()`, every host gets the rows that its feed would give it.
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        repeat: bool = False,
    ) -> None:
        import jax
        from grain.sharding import NoSharding

        settings = Settings.checked(data, seed, shuffle, repeat, "drop")
        self._size = checks.integer("batch_size", batch_size, 1)
        if isinstance(data, Mix) or data._traits.has & {"interleave", "regroup"}:
            raise InputError(
                'The rows of a mix, an interleave or a "whole" pack cannot be named by a record '
                "key. Use a Feed, and feed.to_iter_dataset() for Grain's transforms."
            )
        check_fills_a_batch(data, settings, self._size)
        self._hosts = jax.process_count()
        self._per_host = len(Block(0, self._hosts).slots(self._size))
        self._stream = Stream(data, settings, [first_stage(data, self._size)])
        self._slots = np.arange(self._size)
        self._shard_options = NoSharding()  # what a DataLoader falls back on

    def __len__(self) -> int:
        rows = MAX_POSITION if self._stream.settings.repeat else len(self._stream.data)
        return rows - rows % self._size

    def __repr__(self) -> str:
        seed, shuffle, repeat, _ = self._stream.settings
        return f"Sampler({self._stream.data!r}, {self._size}, {shuffle=}, {seed=}, {repeat=})"

    def __getitem__(self, index: SupportsIndex) -> Any:
        from grain import RecordMetadata

        index = operator.index(index)
        if not 0 <= index < len(self):
            raise IndexError(f"There is no index {index} in a sampler of {len(self)} rows.")
        step, place = divmod(index, self._size)
        row, host = divmod(place, self._hosts)
        plan = self._stream.plan(step, self._slots)
        _, epoch, record = map(
            int, plan.rows.take((step - plan.first, host * self._per_host + row))
        )
        rng = np.random.default_rng(
            [int(key("sampler", self._stream.settings.seed)), epoch, record]
        )
        return RecordMetadata(index=index, record_key=record, rng=rng)


def check_fills_a_batch(data: Dataset, settings: Settings, batch_size: int) -> None:
    if not settings.repeat and settings.remainder == "drop" and len(data) < batch_size:
        raise InputError(
            f"The dataset has {len(data)} rows, fewer than one batch of {batch_size}, so dropping "
            'the remainder leaves nothing. Use a smaller batch, or a Feed with remainder="pad".'
        )
