"""What every store offers: a folder of files, on a disk or in an object store."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from jaxfeed.errors import StorageError


class Entry(NamedTuple):
    name: str
    size: int
    stamp: str  # changes when the content does: a time or an ETag; "" if a server has neither


class Store(Protocol):
    """Names are relative to `root`. A missing file is a `FileNotFoundError`; all other
    failures are `StorageError`s."""

    root: str

    def read(self, name: str) -> bytes: ...

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        """All or nothing. `exclusive` raises `FileExistsError` instead of replacing."""

    def scratch(self, name: str) -> str:
        """A new local path on which to build a file for `publish`."""

    def publish(self, path: str, name: str) -> None: ...

    def list(self, folder: str = "") -> tuple[list[Entry], list[str]]:
        """The files and the folders directly in `folder`."""

    def delete(self, name: str) -> None: ...

    def lock(self, *, shared: bool) -> contextlib.AbstractContextManager[None]: ...


@contextlib.contextmanager
def storage_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"Cannot {action}: {error.strerror or error}.") from error
