"""Saves and restores a feed with Orbax, beside the model and on any number of hosts.

With Orbax's v1 API a feed is itself a checkpointable. `Save` and `Restore` are the arguments for
a `CheckpointManager`. Both write one `state.json`, so each API reads what the other wrote.
"""

from __future__ import annotations

import asyncio
import dataclasses
import json
import logging
from collections.abc import Awaitable
from typing import Any

import orbax.checkpoint as ocp

from jaxfeed.errors import InputError, StateMismatchError

__all__ = ["Restore", "Save"]

_log = logging.getLogger("jaxfeed")

_FILE = "state.json"


def save_later(directory: Any, feed: Any) -> Awaitable[None]:
    return _write(directory, feed.get_state())


async def _write(directory: Any, state: dict[str, Any]) -> None:
    path = await directory.await_creation()
    if ocp.utils.is_primary_host(0):
        await asyncio.to_thread((path / _FILE).write_text, json.dumps(state))


async def load_later(directory: Any, feed: Any) -> None:
    _load(directory, feed)


def _load(directory: Any, feed: Any) -> None:
    path = directory / _FILE
    try:
        if not path.exists():
            raise StateMismatchError(
                f"The checkpoint has no feed state: {path} is missing. To start the data from "
                "the beginning, restore the other items only; to go on at a known step, use seek."
            )
        try:
            state = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise StateMismatchError(
                f"The feed state {path} is damaged ({error}). Restore an earlier checkpoint."
            ) from error
        feed.set_state(state)
    except StateMismatchError as error:
        _log.error(str(error))  # Orbax may report it as an "incompatible handler"
        raise


def _checked(feed: Any) -> Any:
    if not hasattr(feed, "get_state") or not hasattr(feed, "set_state"):
        raise InputError(
            f"Save and Restore take a feed or its iterator, not {type(feed).__name__}."
        )
    return feed


class _Handler(ocp.AsyncCheckpointHandler):  # type: ignore[misc]
    def __init__(self, *, multiprocessing_options: Any = None) -> None:
        options = multiprocessing_options or ocp.options.MultiprocessingOptions()
        self._json = ocp.JsonCheckpointHandler(_FILE, multiprocessing_options=options)

    @classmethod
    def typestr(cls) -> str:
        return "jaxfeed.checkpoint"  # stored in checkpoints, so it must outlive any renaming

    async def async_save(self, directory: Any, args: Save) -> Any:
        # The snapshot is taken here, before the training loop goes on.
        return await self._json.async_save(directory, args=ocp.args.JsonSave(args.feed.get_state()))

    def save(self, directory: Any, args: Save) -> None:
        self._json.save(directory, args=ocp.args.JsonSave(args.feed.get_state()))

    def restore(self, directory: Any, args: Restore | None = None) -> Any:
        if args is None or args.feed is None:
            return self._json.restore(directory)
        _load(directory, args.feed)
        return args.feed


@ocp.args.register_with_handler(_Handler, for_save=True)
@dataclasses.dataclass
class Save(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """`manager.save(step, args=ocp.args.Composite(feed=Save(feed)))`"""

    feed: Any

    def __post_init__(self) -> None:
        _checked(self.feed)


@ocp.args.register_with_handler(_Handler, for_restore=True)
@dataclasses.dataclass
class Restore(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """Moves `feed` to the saved state. Without a feed, the restored item is the state itself."""

    feed: Any = None

    def __post_init__(self) -> None:
        if self.feed is not None:
            _checked(self.feed)
