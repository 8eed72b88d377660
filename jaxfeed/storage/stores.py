"""Opens the store that a path or a URL names."""

from __future__ import annotations

from jaxfeed.storage.local.store import LocalStore
from jaxfeed.storage.remote.store import RemoteStore
from jaxfeed.storage.store_protocol import Entry, Store, storage_errors
from jaxfeed.support.paths import is_url

__all__ = ["Entry", "Store", "open_store", "storage_errors"]


def open_store(root: str) -> Store:
    return RemoteStore(root) if is_url(root) else LocalStore(root)
