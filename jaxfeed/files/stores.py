"""Opens the store that a path or a URL names."""

from __future__ import annotations

from jaxfeed.files.core.store import Store
from jaxfeed.files.local.store import LocalStore
from jaxfeed.files.remote.store import RemoteStore
from jaxfeed.support.paths import is_url


def open_store(root: str) -> Store:
    return RemoteStore(root) if is_url(root) else LocalStore(root)
