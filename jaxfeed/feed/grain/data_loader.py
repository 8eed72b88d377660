"""A feed's batches through Grain's `DataLoader`.

Grain's element is a whole batch of one host, so that its cost per element counts for little, and
its stride over workers cannot move a row to another batch.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import grain

from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.nodes import Node
from jaxfeed.datasets.core.request import Stopwatch
from jaxfeed.datasets.dataset import dataset_of, node_of
from jaxfeed.errors import InputError
from jaxfeed.feed.building.builder import Builder, BuildOptions, pick_threads
from jaxfeed.feed.building.filler import SkippedRows
from jaxfeed.feed.runtime.agreement import HostGroup, SaveCheck, facts_of
from jaxfeed.feed.sampling import restoring, state
from jaxfeed.feed.sampling.planner import Planner
from jaxfeed.feed.sampling.plans import NumpyHost
from jaxfeed.feed.sampling.state import State
from jaxfeed.support import checks
from jaxfeed.support.hashing import Ints
from jaxfeed.support.locks import ProcessLock


class BatchesByStep:
    """It pickles without the host's devices: `slots_of` is asked now, for every batch size."""

    def __init__(
        self,
        planner: Planner,
        options: BuildOptions,
        slots_of: Callable[[int], Ints],
        step: int,
    ) -> None:
        self._planner, self._builder = planner, Builder(planner, options)
        self._skipped = SkippedRows(options.max_errors)
        self._slots: dict[int, Ints | InputError] = {}
        for size in planner.batching.sizes_from(step):
            try:
                self._slots[size] = slots_of(size)
            except InputError as error:  # a size from before a restore, which may never be needed
                self._slots[size] = error

    def batch_at(self, step: int) -> Batch:
        slots = self._slots[self._planner.batch_size_at(step)]
        if isinstance(slots, InputError):
            raise slots
        (built,) = self._builder.build(step, 1, slots, Stopwatch())
        self._skipped.add(step, built.skipped)
        return built.batch


_OPTIONS = ("worker_count", "worker_buffer_size", "shard_options", "read_options")


class _StepSampler:
    """Grain's sampler. Grain gives index `i` to host `i % hosts`, so every host gets each step."""

    def __init__(self, steps: range, hosts: int) -> None:
        self._steps, self._hosts = steps, hosts

    def __len__(self) -> int:
        return min(len(self._steps), sys.maxsize // self._hosts) * self._hosts

    def __getitem__(self, index: int) -> grain.RecordMetadata:
        return grain.RecordMetadata(index=index, record_key=self._steps[index // self._hosts])


class _BatchSource:
    """Grain's data source. A batch travels with its step, which is checked on arrival."""

    def __init__(self, batches: BatchesByStep) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return sys.maxsize

    def __getitem__(self, step: int) -> tuple[int, Batch]:
        return step, self._batches.batch_at(step)


class FeedLoader(grain.DataLoader):  # type: ignore[misc]
    """What `Sampler.data_loader` gives."""

    def __init__(self, sampler: Planner, operations: Sequence[Any], options: dict[str, Any]):
        checks.known_keys("data_loader", options, [*_OPTIONS, "enable_profiling"])
        node = _with_operations(sampler.node, operations)
        self.planner = sampler.with_history(sampler.history, node=node)
        self._adds_mask = sampler.pads or node.spec.has_excluded_rows
        threads = pick_threads(node, options["worker_count"] or 0)
        # Grain's defaults would keep 500 batches, and call a source from 16 threads.
        self._options = {"read_options": grain.ReadOptions(threads, threads + 1)} | options
        if self._options.get("shard_options") is None:
            self._options["shard_options"] = grain.sharding.ShardByJaxProcess()
        shard = self._options["shard_options"]
        self.host = NumpyHost(shard.shard_index, shard.shard_count)
        # With shard options of the user's own, other processes may well run other data.
        self.group = None if options.get("shard_options") else HostGroup.of_all_processes()
        super().__init__(**self.grain_arguments(self.planner, 0, 0))

    def grain_arguments(self, planner: Planner, step: int, epoch: int) -> dict[str, Any]:
        """Those of a `DataLoader` from `step` on, to the end of `epoch` unless it is endless."""
        batches = BatchesByStep(planner, BuildOptions(self._adds_mask), self.host.slots, step)
        steps = _StepSampler(range(step, _end_step(planner, step, epoch)), self.host.hosts)
        return {"data_source": _BatchSource(batches), "sampler": steps, **self._options}

    def __iter__(self) -> FeedLoaderIterator:
        return FeedLoaderIterator(self)


def _with_operations(node: Node, operations: Sequence[Any]) -> Node:
    data = dataset_of(node)
    for operation in operations:
        if isinstance(operation, grain.transforms.Map):
            data = data.map(operation)
        elif isinstance(operation, grain.transforms.RandomMap):
            data = data.random_map(operation)
        else:
            raise InputError(
                f"data_loader takes Grain's Map and RandomMap objects, not {operation!r}. It makes "
                "the batches itself; to leave rows out, filter the dataset first."
            )
    return node_of(data)


def _end_step(planner: Planner, step: int, epoch: int) -> int:
    if planner.history.settings.repeat:
        return sys.maxsize
    end = planner.end_of_epoch(epoch, step)
    if end > step:
        steps = planner.batching.range_of(end - 1)
        if steps.position_of(end) > steps.end_position:  # a partial batch
            return end - 1
    return end


class FeedLoaderIterator(state.Checkpointable, grain.DataLoaderIterator):  # type: ignore[misc]
    """Holds the step itself. Grain's own state would be that of one host and its workers."""

    def __init__(self, loader: FeedLoader) -> None:
        self._loader, self._planner = loader, loader.planner
        self._step = self._epoch = 0
        self._lock, self._save_check = ProcessLock(), SaveCheck(loader.group)
        self._running: grain.DataLoaderIterator | None = None

    def __next__(self) -> Batch:
        with self._lock.held:
            # After a failure, Grain would go on without the share of the worker that failed. So
            # the iterator is put back only when all went well, and otherwise starts anew.
            running, self._running = self._running or self._start(), None
            step, batch = next(running)
            if step != self._step:
                raise AssertionError(f"Grain gave the batch of step {step} for step {self._step}.")
            self._running, self._step = running, step + 1
            return dict(batch)

    def _start(self) -> grain.DataLoaderIterator:
        arguments = self._loader.grain_arguments(self._planner, self._step, self._epoch)
        if not len(arguments["sampler"]):
            raise StopIteration
        return iter(grain.DataLoader(**arguments))

    def start_prefetch(self) -> None:
        """Starts to build batches now, such as while the model is being restored."""
        with self._lock.held:
            try:
                self._running = self._running or self._start()
            except StopIteration:
                return
            self._running.start_prefetch()

    def close(self) -> None:
        """Stops Grain's threads and workers. Iterating again starts new ones."""
        self._running = None

    def get_state(self) -> dict[str, Any]:
        """A feed state, the same on every host."""
        history = self._planner.history
        if self._epoch == 0:  # until an epoch has ended, the remainder makes no difference
            history = history._replace(settings=history.settings._replace(remainder=None))
        first_epoch = None if history.settings.repeat else self._epoch
        return state.to_json(State(history, self._step, first_epoch))

    def set_state(self, saved_state: Mapping[str, Any]) -> None:
        """Jumps to the state of a loader or of a feed. A finite loader gives the rest of its epoch.

        Args:
            saved_state: What `get_state` gave, on any number of hosts and workers.
        """
        saved, planner = state.from_json(saved_state), self._loader.planner
        # Later steps are numbered as in the saved run, whichever remainder that had.
        remainder = saved.history.settings.remainder or planner.history.settings.remainder
        settings = planner.history.settings._replace(remainder=remainder)
        planner = planner.with_history(planner.history._replace(settings=settings))
        planner = restoring.restore(saved, planner)
        epoch = saved.first_epoch
        if saved.history.settings.remainder is not None and not settings.repeat:
            is_own = epoch is not None and planner.position_of(saved.step) <= (
                (epoch + 1) * planner.node.spec.rows
            )
            epoch = epoch if is_own else planner.epoch_of(saved.step)
        with self._lock.held:
            self._running = None
            self._planner, self._step, self._epoch = planner, saved.step, epoch or 0

    def _compare_at_save(self, name: str, hosts: Collection[int] | None) -> Callable[[], None]:
        facts = facts_of(self._planner, skips_errors=False) | {"the step": str(self._step)}
        return self._save_check.start(name, facts, hosts)

    def __str__(self) -> str:
        return f"<iterator of a jaxfeed data_loader at step {self._step}>"
