"""Short notes between the hosts of a job, through JAX's coordination service.

No device takes part, and no call waits for another host. A service that cannot be reached is as a
host that is silent, since JAX reports that failure itself.
"""

from __future__ import annotations

import logging
import sys
from typing import Any

_log = logging.getLogger("jaxfeed")

_ROOT = "jaxfeed"


def is_connected() -> bool:
    return _client() is not None


def post(key: str, text: str) -> None:
    _call("key_value_set", f"{_ROOT}/{key}", text, allow_overwrite=True)


def read(key: str) -> str | None:
    text: str | None = _call("key_value_try_get", f"{_ROOT}/{key}")
    return text


def read_folder(folder: str) -> dict[str, str]:
    """The notes that have been posted as `folder/NAME`, by name."""
    found = _call("key_value_dir_get", f"{_ROOT}/{folder}/") or []
    return {key.rpartition("/")[2]: text for key, text in found}


def _client() -> Any:
    # JAX has no public name for it. Orbax uses this one too.
    distributed = sys.modules.get("jax._src.distributed")
    return distributed.global_state.client if distributed else None


def _call(method: str, *arguments: str, **options: bool) -> Any:
    client = _client()
    try:
        return getattr(client, method)(*arguments, **options) if client else None
    except RuntimeError as error:
        _log.debug(f"The coordination service failed in {method}: {error}")
        return None
