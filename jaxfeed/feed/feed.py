"""`Feed`: global batches as a pure function of data, seed and step."""

from __future__ import annotations

import copy
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, cast

from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.views.mix import Weights, finite_sources
from jaxfeed.errors import InputError, NoLengthError
from jaxfeed.feed.building.builder import BuildOptions, pick_threads
from jaxfeed.feed.config import feed_arguments
from jaxfeed.feed.grain.sampler import Sampler
from jaxfeed.feed.runtime.agreement import HostGroup
from jaxfeed.feed.runtime.cursor import Cursor, CursorOptions
from jaxfeed.feed.runtime.prefetch import Parallelism
from jaxfeed.feed.sampling.find import Origin, explain, find
from jaxfeed.feed.sampling.plans import Host, NumpyHost
from jaxfeed.feed.sampling.stages import OnChange, Settings, Shuffle, checked_node
from jaxfeed.feed.sampling.state import Checkpointable
from jaxfeed.support import checks
from jaxfeed.support.machine import cores

if TYPE_CHECKING:
    import grain
    from jax.sharding import Sharding


class Feed(Checkpointable):
    """Gives this host's part of each global batch. Run the same code on every host.

    A batch is a dict with a field for each field of the rows. It depends only on the data, the
    options down to `remainder`, and the step: never on hosts, workers, threads or prefetching.

    The feed holds the one position. `for batch in feed` gives the rest of the current epoch, and
    the next `for` gives the next epoch. With `repeat`, or on a mix, a loop never stops.

    To save the position, give the feed to Orbax beside the model: as an item of
    `save_checkpointables`, or through `jaxfeed.checkpoint.Save` for a `CheckpointManager`. It
    restores on any number of hosts. `get_state` and `set_state` do the same without Orbax.

    Args:
        data: A dataset from `jaxfeed.load`, `convert`, `from_source` or `mix`, or a view of one.
        batch_size: The rows of the global batch, over all hosts. A dict such as
            `{0: 256, 1000: 512}` gives the size from each step on. For buckets, it is that of the
            costliest one.
        shuffle: True for a full permutation that is new in each epoch. `"blocks"` keeps reads
            near each other, for object stores.
        seed: Decides the order, and the draws of random maps. It is the same on every host.
        repeat: If True, batches run on across the ends of epochs, for ever.
        remainder: `"pad"` fills an epoch's last batch up, and gives every batch a `_mask` that
            is False on the filler. `"drop"` leaves that batch out.
        sharding: A `jax.sharding.Sharding`, or a dict of them by field. Batches are then global
            `jax.Array`s, of which each host reads the rows that its devices hold.
        on_host: Fields that stay off the devices, such as text. They hold this host's rows, in
            their order in the global batch, as in a feed without a sharding.
        host: Without a sharding, batches are NumPy arrays: block `index` of `count` equal blocks
            for `host=(index, count)`. By default those are JAX's process index and count.
        workers: The number of child processes that build batches, or `"auto"` for one on each
            of this process's cores. They help with maps of your own.
        threads: The threads that build batches, in each process. By default jaxfeed's own
            decoding uses all cores, and your functions run one at a time. A number above 1 says
            that they are thread-safe. 0 builds in the caller's thread.
        prefetch: How many jobs are built ahead. A job is one batch, or several light ones.
        on_error: `"skip"` turns a row that cannot be decoded or transformed into filler.
        max_errors: The most rows that this host may skip.
        on_change: `"continue"` lets a restore of an endless feed accept other weights, sources
            that come, go, grow or are renamed, and another length of packed rows.
        timeout: The seconds to wait for a batch before raising `WorkerError`.
        check_hosts: Hosts compare their data and options, and at a save their steps too, and
            raise `StateMismatchError` if one differs. False turns that off.

    Example:
        >>> numbers = jf.convert([{"x": n} for n in range(10)], "data/numbers")
        >>> feed = jf.Feed(numbers, batch_size=4)
        >>> for batch in feed:
        ...     print(batch["x"], batch["_mask"].sum())
        [0 1 2 3] 4
        [4 5 6 7] 4
        [8 9 8 8] 2
        >>> later = jf.Feed(numbers, batch_size=4)
        >>> later.set_state(feed.get_state())
        >>> later.step, later.epoch
        (3, 1)
    """

    def __init__(
        self,
        data: Dataset,
        batch_size: int | Mapping[int, int],
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        repeat: bool = False,
        remainder: Literal["pad", "drop"] = "pad",
        sharding: Sharding | Mapping[str, Any] | None = None,
        on_host: Sequence[str] = (),
        host: tuple[int, int] | None = None,
        workers: int | Literal["auto"] = 0,
        threads: int | None = None,
        prefetch: int = 2,
        on_error: Literal["raise", "skip"] = "raise",
        max_errors: int = 100,
        on_change: OnChange = "raise",
        timeout: float | None = None,
        check_hosts: bool = True,
    ) -> None:
        node = checked_node(data)
        settings = Settings.checked(node, seed, shuffle, repeat, remainder)
        sampler = Sampler._of_feed(node, settings, batch_size, on_change)
        skips = checks.choice("on_error", on_error, ("raise", "skip")) == "skip"
        threads = None if threads is None else checks.integer("threads", threads, 0, 1024)
        building = BuildOptions(
            adds_mask=skips or sampler.pads or node.spec.has_excluded_rows,
            skips_errors=skips,
            max_errors=checks.integer("max_errors", max_errors),
            maps_are_thread_safe=threads is not None and threads > 1,
        )
        workers = _checked_workers(workers)
        own_host, group = _checked_host(node, sharding, host, on_host)
        if not checks.flag("check_hosts", check_hosts):
            group = None
        for size in sampler.batching.sizes_from(0):
            own_host.slots(size)  # raises unless it divides evenly
        parallelism = Parallelism(
            workers,
            pick_threads(node, workers) if threads is None else threads,
            checks.integer("prefetch", prefetch, 0, 4096),
            _checked_timeout(timeout),
        )
        self._cursor = Cursor(sampler, CursorOptions(own_host, building, parallelism, group))

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Builds a feed from a YAML file, whose keys docs/mixing.md lists.

        Args:
            path: The file. The paths in it are relative to its folder.
            **overrides: Arguments of `Feed`, such as `sharding`. They replace the file's.

        Example:
            >>> import pathlib
            >>> _ = jf.convert(numbers, "data/numbers")
            >>> _ = pathlib.Path("run.yaml").write_text("{data: data/numbers, batch_size: 2}")
            >>> len(jf.Feed.from_config("run.yaml", batch_size=5))
            2
        """
        arguments = feed_arguments(path, overrides)
        try:
            return cls(**arguments)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cursor=copy.copy(self._cursor))
        return twin

    def __repr__(self) -> str:
        size = self.sampler.batch_size_at(self.step)
        return f"<jaxfeed.Feed at step {self.step}, batches of {size}>"

    # Position.

    @property
    def sampler(self) -> Sampler:
        """The `jaxfeed.Sampler` from which the feed gets every row. A restore may replace it.

        Example:
            >>> isinstance(jf.Feed(numbers, 4).sampler, jf.Sampler)
            True
        """
        return cast(Sampler, self._cursor.sampler)

    @property
    def step(self) -> int:
        """The step of the next batch, counted from 0 across epochs.

        Example:
            >>> feed = jf.Feed(numbers, 4)
            >>> feed.step, len(list(feed)), feed.step
            (0, 3, 3)
        """
        return self._cursor.step

    @property
    def epoch(self) -> int | None:
        """The epoch of the next batch's first row. None for a mix.

        Example:
            >>> feed = jf.Feed(numbers, 4)
            >>> len(list(feed)), feed.epoch
            (3, 1)
        """
        return None if self.sampler.node.spec.is_endless else self.sampler.epoch_of(self.step)

    def __len__(self) -> int:
        """The steps in a full epoch."""
        if self.sampler.history.settings.repeat:
            raise NoLengthError("A feed that repeats or mixes is endless, so it has no length.")
        if self.sampler.sizes.is_schedule:
            raise NoLengthError("Under a schedule of batch sizes, epochs have no one length.")
        return self.sampler.numbered.steps_per_epoch()

    def __bool__(self) -> bool:
        return True

    def seek(self, step: int) -> None:
        """Moves the feed, without reading anything.

        Args:
            step: The step of the next batch. Pass the same on every host.

        Example:
            >>> feed = jf.Feed(numbers, 2)
            >>> feed.seek(3)
            >>> next(iter(feed))["x"].tolist()
            [6, 7]
        """
        self._cursor.seek(self._checked_step(step))

    def skip(self, steps: int) -> None:
        """Passes over some batches without reading them. `step` stays equal to the optimizer's.

        The state holds the skip, and `batch_at`, `explain` and `find` follow it.

        Args:
            steps: How many batches of the present size to pass over; a schedule of sizes stays
                with the steps. Pass the same on every host.

        Example:
            >>> feed = jf.Feed(numbers, 2)
            >>> feed.skip(3)
            >>> feed.step, feed.batch_at(0)["x"].tolist()
            (0, [6, 7])
        """
        self._cursor.skip(checks.integer("steps", steps))

    @property
    def weights(self) -> dict[str, float] | None:
        """Each source's share of the outermost mix at the next batch. None if there is no mix.

        Example:
            >>> jf.Feed(jf.mix({"a": numbers, "b": numbers}, {"a": 3, "b": 1}), 4).weights
            {'a': 0.75, 'b': 0.25}
        """
        return self.sampler.weights_at(self.step) if self.sampler.node.spec.is_endless else None

    def set_weights(self, weights: Weights) -> None:
        """Gives the outermost mix other weights, from the next batch on.

        The state holds them. A restore keeps them, unless the program's own weights have changed.

        Args:
            weights: As for `jaxfeed.mix`. Pass the same on every host.

        Example:
            >>> feed = jf.Feed(jf.mix({"a": numbers[:5], "b": numbers[5:]}), 4)
            >>> feed.set_weights({"a": 3, "b": 1})
            >>> feed.weights, feed.batch_at(0)["x"].tolist()
            ({'a': 0.75, 'b': 0.25}, [0, 1, 5, 2])
        """
        self._cursor.set_weights(weights)

    def get_state(self) -> dict[str, Any]:
        """A new JSON-able dict, the same on every host. It counts only batches handed over.

        Example:
            >>> jf.Feed(numbers, 4).get_state()["step"]
            0
        """
        return self._cursor.get_state()

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Jumps to a saved state. It raises `StateMismatchError` if that is of another run.

        Args:
            state: What `get_state` gave, on any number of hosts and workers.

        Example:
            >>> feed, later = jf.Feed(numbers, 4), jf.Feed(numbers, 2)
            >>> first = next(iter(feed))
            >>> later.set_state(feed.get_state())
            >>> next(iter(later))["x"].tolist()
            [4, 5]
        """
        self._cursor.set_state(state)

    def _checked_step(self, step: int) -> int:
        step = checks.integer("step", step)
        self.sampler.batching.range_of(step)  # raises past the limit
        return step

    # Batches.

    def __iter__(self) -> grain.DatasetIterator[Batch]:
        """An iterator that moves the feed's position, to the end of the epoch if there is one."""
        from jaxfeed.feed.grain.iterators import EpochIterator

        return EpochIterator(self._cursor)

    def __next__(self) -> NoReturn:
        raise TypeError(
            "A feed is not an iterator. Call iter first, as in `batches = iter(feed)` and then "
            "`next(batches)`, or write `for batch in feed`."
        )

    def batch_at(self, step: int) -> Batch:
        """This host's batch of any step. The feed stays where it is.

        Args:
            step: A past or a future step.

        Example:
            >>> jf.Feed(numbers, 4).batch_at(1)["x"].tolist()
            [4, 5, 6, 7]
        """
        return self._cursor.batch_at(self._checked_step(step))

    def batch_specs(self) -> list[Batch]:
        """A batch of `jax.ShapeDtypeStruct`s for each shape that can come, to compile ahead.

        Buckets and schedules give several. With a sharding they describe the global arrays. Fields
        that are not arrays, or that stay on the host, are left out. It reads a batch of each shape.

        Example:
            >>> specs = jf.Feed(numbers, {0: 2, 10: 4}, repeat=True).batch_specs()
            >>> [spec["x"].shape for spec in specs]
            [(2,), (4,)]
        """
        from jaxfeed.feed.runtime.devices import distinct_specs

        steps = self.sampler.batching.examples_from(self.step)
        on_devices = not isinstance(self._cursor.options.host, NumpyHost)
        return distinct_specs(map(self.batch_at, steps), on_devices)

    def explain(self, step: int) -> list[Origin]:
        """For each row of the global batch, its `.source`, `.records` and `.datasets`.

        It reads no record.

        Args:
            step: A past or a future step.

        Example:
            >>> jf.Feed(documents.pack(5), 2).explain(0)
            [Origin(source='', records=[0, 1]), Origin(source='', records=[1])]
        """
        return explain(self.sampler, self._checked_step(step))

    def find(
        self, record: int, source: str = "", *, steps: int, dataset: Dataset | None = None
    ) -> list[tuple[int, int]]:
        """The `(step, row)` pairs that hold a stored record. It is the inverse of `explain`.

        For stored data, "concat" packs and mixes of them, its cost grows with its answers and not
        with `steps`.

        Args:
            record: The record's number in its stored dataset.
            source: The name of its source in a mix or an interleave.
            steps: How many steps to search, from step 0.
            dataset: Where the source has several stored datasets, the one that is meant.

        Example:
            >>> jf.Feed(numbers, 4).find(6, steps=6)
            [(1, 2), (4, 2)]
        """
        return find(self.sampler, record, source, checks.integer("steps", steps), dataset)

    def to_iter_dataset(self, epochs: int | None = 1) -> grain.IterDataset[Batch]:
        """A `grain.IterDataset` from the feed's position on. Each iterator has its own position.

        Args:
            epochs: It ends after this many, counting the current one. With None, or if the feed
                is endless, it never ends.

        Example:
            >>> sums = jf.Feed(numbers, 5).to_iter_dataset().map(lambda batch: batch["x"].sum())
            >>> [int(total) for total in sums]
            [10, 35]
        """
        from jaxfeed.feed.grain.iterators import FeedIterDataset

        epochs = None if epochs is None else checks.integer("epochs", epochs, 1)
        return FeedIterDataset(self._cursor, epochs)

    def to_map_dataset(self) -> grain.MapDataset[Batch]:
        """A `grain.MapDataset` whose element `i` is this host's NumPy batch of step `i`.

        It is one epoch long, or endless. Grain's threads and workers build the batches, and its
        `ReadOptions` count batches, so pass a small `prefetch_buffer_size`.

        Example:
            >>> steps = jf.Feed(numbers, 5).to_map_dataset()
            >>> len(steps), steps[1]["x"].tolist()
            (2, [5, 6, 7, 8, 9])
        """
        from jaxfeed.feed.grain.iterators import FeedMapDataset

        return FeedMapDataset(self._cursor)

    def _compare_at_save(self, name: str, hosts: Collection[int] | None) -> Callable[[], None]:
        return self._cursor.compare_at_save(name, hosts)

    # Upkeep.

    def stats(self) -> dict[str, Any]:
        """What this host has handed over, how long it waited, and where the work went.

        The keys are `batches`, `wait_seconds`, `stage_seconds`, `rows_per_source`,
        `errors_skipped`, `workers` and `threads`, and `passes_per_source`, which alone is for the
        whole run.

        Example:
            >>> feed = jf.Feed(numbers, 4)
            >>> len(list(feed)), feed.stats()["batches"]
            (3, 3)
        """
        return self._cursor.stats()

    def close(self) -> None:
        """Stops threads and workers. The position stays, and iterating again starts new ones.

        Example:
            >>> feed = jf.Feed(numbers, 4)
            >>> first = next(iter(feed))
            >>> feed.close()
            >>> feed.step
            1
        """
        self._cursor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _checked_workers(workers: object) -> int:
    if not isinstance(workers, str):
        return checks.integer("workers", workers, 0, 1024)
    if workers != "auto":
        raise InputError(f'workers must be a number or "auto", not {workers!r}.')
    return cores()


def _checked_timeout(timeout: float | None) -> float | None:
    if timeout is None:
        return None
    is_number = isinstance(timeout, numbers.Real) and not isinstance(timeout, bool)
    if not is_number or not 0 < timeout < math.inf:
        raise InputError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}.")
    return float(timeout)


def _checked_host(
    node: Node, sharding: object, host: object, on_host: object
) -> tuple[Host, HostGroup | None]:
    """This host, and those with which it must agree."""
    # Each batch is of one bucket, so buckets need not fit together.
    parts = node.children if node.spec.buckets else [node]
    every = [source.spec.columns for part in parts for source in finite_sources(part)]
    known = [columns for columns in every if columns is not None]
    for columns in [] if node.spec.buckets else known:
        if columns.keys() != known[0].keys():
            raise batches.different_fields(list(known[0]), list(columns))
    staying = checks.names("on_host", on_host)
    if sharding is None and host is None:
        return NumpyHost.of_this_process(), HostGroup.of_all_processes()
    if sharding is None:
        return NumpyHost.checked(host), None
    if host is not None:
        raise InputError(
            "Pass sharding or host, not both: the sharding says which rows a host reads."
        )
    from jaxfeed.feed.runtime.devices import Devices

    devices = Devices(sharding, staying)
    for columns in [*known, *(part.spec.columns or {} for part in parts)]:
        devices.check(columns)
    return devices, devices.group()
