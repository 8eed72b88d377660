"""Short notes between the hosts of a job, through JAX's coordination service.

No device takes part, and no call waits for another host. A service that cannot be reached is as a
host that is silent, since JAX reports that failure itself.
"""

from __future__ import annotations

import functools
import logging
import sys
from typing import Any

_log = logging.getLogger("jaxfeed")

_ROOT = "jaxfeed"
_METHODS = ("key_value_set", "key_value_try_get", "key_value_dir_get", "key_value_delete")


def is_connected() -> bool:
    return _client() is not None


def post(key: str, text: str) -> None:
    _call("key_value_set", f"{_ROOT}/{key}", text, allow_overwrite=True)


def read(key: str) -> str | None:
    text: str | None = _call("key_value_try_get", f"{_ROOT}/{key}")
    return text


def delete(key: str) -> None:
    _call("key_value_delete", f"{_ROOT}/{key}")


def read_folder(folder: str) -> dict[str, str]:
    """The notes that have been posted as `folder/NAME`, by name."""
    found = _call("key_value_dir_get", f"{_ROOT}/{folder}/") or []
    return {key.rpartition("/")[2]: text for key, text in found}


def _client() -> Any:
    """None outside a job of several processes."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        return None
    # JAX has no public name for it. Orbax uses this one too.
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    client = getattr(state, "client", None)
    if all(hasattr(client, method) for method in _METHODS):
        return client
    if jax.distributed.is_initialized():  # and not shut down in the meantime
        _warn_of_missing_client(jax.__version__)
    return None


@functools.cache
def _warn_of_missing_client(version: str) -> None:
    _log.warning(
        f"Hosts do not compare their feeds, because JAX {version} has moved its coordination "
        "client. A host with other data or options would go unnoticed. Upgrade jaxfeed."
    )


def _call(method: str, *arguments: str, **options: bool) -> Any:
    client = _client()
    try:
        return getattr(client, method)(*arguments, **options) if client else None
    except RuntimeError as error:
        _log.debug(f"The coordination service failed in {method}: {error}")
        return None
