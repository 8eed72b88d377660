"""`Sampler`: the order of a feed, for the feed itself and for Grain."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np

from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import Dataset, GrainMap, GrainRandomMap, dataset_of
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import NumpyHost
from jaxfeed.feed.sampling.stages import OnChange, Settings, Shuffle, checked_node
from jaxfeed.order.blend import MAX_POSITION
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints, key

if TYPE_CHECKING:
    import grain


class Sampler(Planner):
    """Says which rows are in each step. A `Feed` gets every row from one, `feed.sampler`.

    `data_loader()` gives the feed's batches through Grain's `DataLoader`, for any dataset.

    It is also a Grain sampler, for a `DataLoader` that is wired by hand with `data_source=data`,
    `ShardByJaxProcess()`, `worker_count=workers` and a `Batch` of this host's rows. That gives
    the feed's rows too, but cannot name those of a mix, an interleave or a "whole" pack, nor
    seed a dataset's `random_map`.

    Args:
        data: Any dataset that a feed takes. Only a feed itself gives buckets.
        batch_size: As for `Feed`. An epoch's last partial batch is left out.
        shuffle: As for `Feed`.
        seed: As for `Feed`.
        repeat: As for `Feed`.
        workers: The number of Grain's worker processes on each host. Wired by hand, a finite
            sampler keeps only whole rounds of this many batches.
        on_change: As for `Feed`, when an iterator of `data_loader()` is restored.

    Example:
        >>> sampler = jf.Sampler(numbers, 4, shuffle=True)
        >>> feed = jf.Feed(numbers, 4, shuffle=True, remainder="drop")
        >>> [b["x"].tolist() for b in sampler.data_loader()] == [b["x"].tolist() for b in feed]
        True
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int | Mapping[int, int],
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        repeat: bool = False,
        workers: int = 0,
        on_change: OnChange = "raise",
    ) -> None:
        node = checked_node(data)
        settings = Settings.checked(node, seed, shuffle, repeat, "drop")
        super().__init__(node, settings, batch_size, on_change)
        self._workers = checks.integer("workers", workers, 0, 1024)
        for size in self.batching.sizes_from(0):
            NumpyHost(0, self._hosts).slots(size)  # raises unless it divides evenly

    @classmethod
    def _of_feed(cls, node: Node, settings: Settings, batch_size: object, on_change: str) -> Self:
        """A feed's sampler may pad, and must not start JAX."""
        sampler = cls.__new__(cls)
        Planner.__init__(sampler, node, settings, batch_size, on_change)
        sampler._workers = 0
        return sampler

    def data_loader(
        self, operations: Sequence[GrainMap | GrainRandomMap] = (), **options: Any
    ) -> grain.DataLoader:
        """A `grain.DataLoader` of this host's batches, equal to those of the feed.

        It is sharded by JAX process, and has `workers` of Grain's own workers, which need a
        `__main__` guard. A finite one gives one epoch, less its last partial batch.

        Its iterator's state is a feed state. So Orbax restores it on any number of hosts and
        workers, and into a `Feed` with either `remainder`.

        Args:
            operations: Grain's `Map`s and `RandomMap`s, for each row. They act as
                `data.map` and `data.random_map` do.
            **options: For `grain.DataLoader`, such as `worker_buffer_size` and `read_options`.
                Its elements, which those count, are batches.

        Example:
            >>> [batch["x"].tolist() for batch in jf.Sampler(numbers, 4).data_loader()]
            [[0, 1, 2, 3], [4, 5, 6, 7]]
        """
        from jaxfeed.feed.grain.data_loader import FeedLoader

        self._check_has_no_buckets()
        return FeedLoader(self, operations, {"worker_count": self._workers} | options)

    # The rest is Grain's protocol of a sampler.

    def __repr__(self) -> str:
        # Grain compares this text when it restores a DataLoader, so it must never change.
        seed, shuffle, repeat, _ = self.history.settings
        text = f"{dataset_of(self.node)!r}, {self._batch_size}, {shuffle=}, {seed=}, {repeat=}"
        if self._workers > 1:
            text += f", workers={self._workers}"
        return f"Sampler({text})"

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        self._hosts  # noqa: B018  Asked now, since JAX does not run in Grain's workers.
        rows = MAX_POSITION if self.history.settings.repeat else self.node.spec.rows
        return rows - rows % (self._batch_size * max(1, self._workers))

    def __getitem__(self, index: SupportsIndex) -> grain.RecordMetadata:
        from grain import RecordMetadata

        self._check_has_record_keys()
        index = operator.index(index)
        if not 0 <= index < len(self):
            raise IndexError(f"There is no index {index} in a sampler of {len(self)} rows.")
        # Grain deals indices to hosts, each host's to its workers, and each worker then batches.
        workers, host_rows = max(1, self._workers), self._batch_size // self._hosts
        index_on_host, host = divmod(index, self._hosts)
        index_in_worker, worker = divmod(index_on_host, workers)
        batch_in_worker, row = divmod(index_in_worker, host_rows)
        step = batch_in_worker * workers + worker
        plan = self.plan(step, self._all_slots)
        record, epoch = map(int, plan.rows.take((step - plan.first_step, host * host_rows + row)))
        rng = np.random.default_rng([int(key("sampler", plan.order.seed)), epoch, record])
        return RecordMetadata(index=index, record_key=record, rng=rng)

    @property
    def _shard_options(self) -> grain.sharding.ShardOptions:
        """What a `DataLoader` falls back on."""
        from grain.sharding import NoSharding

        return NoSharding()

    @functools.cached_property
    def _batch_size(self) -> int:
        return self.sizes.at(0)

    @functools.cached_property
    def _hosts(self) -> int:
        return NumpyHost.of_this_process().hosts

    @functools.cached_property
    def _all_slots(self) -> Ints:
        NumpyHost(0, self._hosts).slots(self._batch_size)  # raises unless it divides evenly
        return np.arange(self._batch_size)

    def _check_has_no_buckets(self) -> None:
        if self.node.spec.buckets:
            raise InputError(
                "A DataLoader cannot give buckets. Use a Feed, or for Grain its to_map_dataset() "
                "or to_iter_dataset()."
            )

    def _check_has_record_keys(self) -> None:
        self._check_has_no_buckets()
        spec, has_changed = self.node.spec, len(self.history.stages) > 1 or self.history.skipped
        needs_more = spec.has_own_order or spec.regroups_rows or spec.has_excluded_rows
        if needs_more or spec.random_maps or has_changed:
            raise InputError(
                "A DataLoader that is wired by hand knows rows only by their keys. Those cannot "
                'name the rows of a mix, an interleave, a "whole" pack or a run that changes, nor '
                "the filler for excluded rows, and a dataset's random_map would draw the same "
                "numbers in every epoch. Use a Feed, or sampler.data_loader()."
            )
