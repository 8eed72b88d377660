"""Saves and restores a feed with Orbax, beside the model and on any number of hosts.

With Orbax's v1 API a feed is itself a checkpointable. `Save` and `Restore` are the arguments for
a `CheckpointManager`. Both write one `state.json`, so each API reads what the other wrote.
`to_array` and `from_array` are for a manager that keeps only the model's own tree of arrays.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import logging
import traceback
import zlib
from collections.abc import Awaitable, Callable, Collection, Iterator
from typing import Any, Protocol

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxfeed.errors import InputError, StateMismatchError
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest

__all__ = ["Restore", "Save", "from_array", "to_array"]

_log = logging.getLogger("jaxfeed")

_FILE = "state.json"
# Stored in checkpoints as the name of the handler. This is the one that the v1 API stores for a
# feed, so each API knows the other's.
_HANDLER_NAME = (
    "orbax.checkpoint.experimental.v1._src.handlers.stateful_checkpointable_handler."
    "StatefulCheckpointableHandler"
)
_FORMAT_1_HANDLER_NAME = "jaxfeed.checkpoint"
_MOST_UNFINISHED_SAVES = 16
_EMERGENCY_MANAGER = "orbax.checkpoint.experimental.emergency.checkpoint_manager"


class Stateful(Protocol):
    """A feed, or an iterator of one."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any], /) -> None: ...


def to_array(feed: Stateful, mesh: jax.sharding.Mesh, size: int | str = "1MiB") -> jax.Array:
    """A feed's state as an array of a fixed shape, to save as a leaf of the model's tree.

    Orbax's emergency `CheckpointManager` needs that, since it restores no other item at the
    model's step.

    Args:
        feed: A feed, or an iterator of one.
        mesh: The array is replicated over its devices.
        size: The array's bytes. They must hold the compressed state, and be the same at a restore.

    Example:
        >>> import jax
        >>> feed, later = jf.Feed(numbers, 4), jf.Feed(numbers, 4)
        >>> feed.seek(2)
        >>> leaf = jf.checkpoint.to_array(feed, jax.sharding.Mesh(jax.devices(), "data"))
        >>> jf.checkpoint.from_array(later, leaf)
        >>> later.step
        2
    """
    _check_is_stateful(feed)
    # Words and not bytes, because a restore broadcasts by a sum, which would widen those.
    words = np.zeros(checks.byte_size("size", size) // 4, "<i4")
    content = zlib.compress(json.dumps(feed.get_state()).encode())
    if len(content) > words.nbytes:
        raise InputError(
            f"The feed's state takes {len(content):,} bytes, and size is {words.nbytes:,}. Pass a "
            "larger size, at the save and at the restore."
        )
    words.view(np.uint8)[: len(content)] = np.frombuffer(content, np.uint8)
    replicated = jax.NamedSharding(mesh, jax.P())  # type: ignore[no-untyped-call]
    with jax.transfer_guard_host_to_device("allow"):
        return jax.make_array_from_callback(words.shape, replicated, lambda _: words)


def from_array(feed: Stateful, array: jax.Array) -> None:
    """Moves a feed to the state that `to_array` gave.

    Args:
        feed: A feed, or an iterator of one.
        array: The restored leaf.

    Example:
        >>> import jax
        >>> feed, later = jf.Feed(numbers, 4), jf.Feed(numbers, 4)
        >>> feed.seek(2)
        >>> mesh = jax.sharding.Mesh(jax.devices(), "data")
        >>> jf.checkpoint.from_array(later, jf.checkpoint.to_array(feed, mesh))
        >>> later.step
        2
    """
    _check_is_stateful(feed)
    try:
        words = np.asarray(jax.device_get(array), "<i4")
        state = json.loads(zlib.decompressobj().decompress(words.tobytes()))
    except (zlib.error, ValueError, TypeError) as error:
        raise StateMismatchError(
            f"This array holds no feed state ({error}). Pass the leaf that to_array made."
        ) from error
    feed.set_state(state)


def save_later(directory: Any, feed: Stateful) -> Awaitable[None]:
    """For the v1 API: takes the state now, and gives what Orbax awaits in the background."""
    is_primary, hosts = True, None
    if jax.process_count() > 1:
        # Orbax has no public way to tell a checkpointable which host commits.
        from orbax.checkpoint.experimental.v1._src.context.context import get_context

        options = get_context().multiprocessing_options
        is_primary = ocp.utils.is_primary_host(options.primary_host)
        hosts = options.active_processes
    text, compare_hosts = json.dumps(feed.get_state()), _comparison(directory.path, feed, hosts)

    async def write() -> None:
        await asyncio.to_thread(compare_hosts)
        path = await directory.await_creation()
        if is_primary:
            await asyncio.to_thread((path / _FILE).write_text, text)

    return write()


async def load_later(directory: Any, feed: Stateful) -> None:
    """For the v1 API: moves the feed to the saved state."""
    with _logging_mismatch():
        feed.set_state(_read(directory))


def _comparison(
    directory: Any, feed: Stateful, hosts: Collection[int] | None
) -> Callable[[], None]:
    """A function that raises if the hosts' feeds differ as they are now."""
    start = getattr(feed, "_compare_at_save", None)
    if start is None or jax.process_count() == 1:
        return lambda: None
    from orbax.checkpoint._src.futures.synchronization import OperationIdGenerator

    # Each host may have a folder of its own, so only the names of the step and the item count.
    names = [name.partition(".orbax-checkpoint-tmp")[0] for name in directory.parts[-2:]]
    name = digest(OperationIdGenerator.get_current_operation_id(), names)
    finish: Callable[[], None] = start(name, hosts)
    return _logging_mismatch()(finish)


@contextlib.contextmanager
def _logging_mismatch() -> Iterator[None]:
    """Orbax reports one only when it is next asked to wait, or as an "incompatible handler"."""
    try:
        yield
    except StateMismatchError as error:
        _log.error(str(error))
        raise


def _read(directory: Any) -> Any:
    path = directory / _FILE
    if not path.exists():
        raise StateMismatchError(
            f"The checkpoint has no feed state: {path} is missing. To start the data from "
            "the beginning, restore the other items only; to go on at a known step, use seek."
        )
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise StateMismatchError(
            f"The feed state {path} is damaged ({error}). Restore an earlier checkpoint."
        ) from error


def _check_will_be_restored(directory: Any) -> None:
    """The emergency manager saves an item of any name, but does not restore it."""
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    # It saves the item "dataset" through a manager of its own, under the name "default".
    if _EMERGENCY_MANAGER in callers and not directory.name.startswith("default"):
        raise InputError(
            "Orbax's emergency CheckpointManager would not restore this feed. Put "
            'jaxfeed.checkpoint.to_array(feed, mesh) into the tree that you save as "state".'
        )


def _check_is_stateful(feed: object) -> None:
    if not hasattr(feed, "get_state") or not hasattr(feed, "set_state"):
        raise InputError(f"This takes a feed or its iterator, not {type(feed).__name__}.")


class _FeedHandler(ocp.AsyncCheckpointHandler):  # type: ignore[misc]
    """A manager does not tell its handlers which host is the primary one.

    But it calls `finalize` on exactly the hosts that commit, just before they do. So the state is
    written there.
    """

    def __init__(self, *, multiprocessing_options: Any = None) -> None:
        self._hosts = multiprocessing_options and multiprocessing_options.active_processes
        self._unwritten: dict[str, str] = {}

    @classmethod
    def typestr(cls) -> str:
        return _HANDLER_NAME

    async def async_save(self, directory: Any, args: Save) -> list[Any]:
        comparing = asyncio.to_thread(self._take_state(directory, args.feed))
        return [ocp.future.CommitFutureAwaitingContractedSignals(comparing, name="jaxfeed")]

    def save(self, directory: Any, args: Save) -> None:
        self._take_state(directory, args.feed)()

    def _take_state(self, directory: Any, feed: Stateful) -> Callable[[], None]:
        """Before the training loop goes on."""
        _check_will_be_restored(directory)
        self._unwritten.pop(str(directory), None)
        self._unwritten[str(directory)] = json.dumps(feed.get_state())
        for earlier in list(self._unwritten)[:-_MOST_UNFINISHED_SAVES]:
            self._unwritten.pop(earlier, None)  # of a host that does not commit
        return _comparison(directory, feed, self._hosts)

    def finalize(self, directory: Any) -> None:
        (directory / _FILE).write_text(self._unwritten.pop(str(directory)))

    def restore(self, directory: Any, args: Restore | None = None) -> Any:
        if args is None or args.feed is None:
            return _read(directory)
        with _logging_mismatch():
            args.feed.set_state(_read(directory))
        return args.feed


@ocp.args.register_with_handler(_FeedHandler, for_save=True)
@dataclasses.dataclass
class Save(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """Saves a feed with a `CheckpointManager`. The state is taken when `save` is called.

    Args:
        feed: A feed, or an iterator of a feed or of a sampler's `data_loader()`.

    Example:
        >>> import os, orbax.checkpoint as ocp
        >>> feed, later = jf.Feed(numbers, 4), jf.Feed(numbers, 4)
        >>> feed.seek(2)
        >>> with ocp.CheckpointManager(os.path.abspath("run")) as manager:
        ...     _ = manager.save(0, args=ocp.args.Composite(feed=jf.checkpoint.Save(feed)))
        ...     manager.wait_until_finished()
        ...     _ = manager.restore(0, args=ocp.args.Composite(feed=jf.checkpoint.Restore(later)))
        >>> later.step
        2
    """

    feed: Stateful

    def __post_init__(self) -> None:
        _check_is_stateful(self.feed)


@ocp.args.register_with_handler(_FeedHandler, for_restore=True)
@dataclasses.dataclass
class Restore(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """Restores a feed with a `CheckpointManager`.

    Args:
        feed: It is moved to the saved state. Without one, the restored item is the state itself.

    Example:
        >>> import orbax.checkpoint as ocp
        >>> args = ocp.args.Composite(feed=jf.checkpoint.Restore(jf.Feed(numbers, 4)))  # to restore
    """

    feed: Stateful | None = None

    def __post_init__(self) -> None:
        if self.feed is not None:
            _check_is_stateful(self.feed)


class _Format1Handler(_FeedHandler):
    """A manager that is given no arguments looks the handler up by its stored name."""

    @classmethod
    def typestr(cls) -> str:
        return _FORMAT_1_HANDLER_NAME


@ocp.args.register_with_handler(_Format1Handler, for_save=True, for_restore=True)
@dataclasses.dataclass
class _Format1Arguments(ocp.args.CheckpointArgs):  # type: ignore[misc]
    feed: None = None
