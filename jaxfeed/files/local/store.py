"""A folder of files on a disk."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Iterator

from jaxfeed.errors import InputError
from jaxfeed.files.core.file_locks import acquire, lock_file
from jaxfeed.files.core.store import Entry, storage_errors


class LocalStore:
    def __init__(self, root: str) -> None:
        self.root = root

    def read(self, name: str) -> bytes:
        path = f"{self.root}/{name}"
        with storage_errors(f"read {path}"):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), open(path, "rb") as f:
                return f.read()
        raise FileNotFoundError(path)

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        path = f"{self.root}/{name}"
        draft = self.scratch(name)
        try:
            with storage_errors(f"write {path}"):
                with open(draft, "wb") as file:
                    file.write(data)
                if not exclusive:
                    return self.publish(draft, name)
                _sync(draft)
                try:
                    return os.link(draft, path)
                except FileExistsError:
                    # NFS sends a request again if its answer is lost, and then meets its own link.
                    with contextlib.suppress(FileNotFoundError):
                        if os.path.samefile(draft, path):
                            return None
                except OSError:  # a file system without links
                    if not os.path.exists(path):
                        return self.publish(draft, name)
            raise FileExistsError(path)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def scratch(self, name: str) -> str:
        path = f"{self.root}/{name}.{secrets.token_hex(4)}.tmp"
        with storage_errors(f"create {os.path.dirname(path)}"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def publish(self, path: str, name: str) -> None:
        target = f"{self.root}/{name}"
        with storage_errors(f"write {target}"):
            _sync(path)
            os.replace(path, target)
            with contextlib.suppress(OSError):  # not every file system can sync a folder
                _sync(os.path.dirname(target))

    def list(self, folder: str = "") -> tuple[list[Entry], list[str]]:
        path = f"{self.root}/{folder}"
        files, folders = [], []
        with storage_errors(f"list {path}"):
            for item in list(os.scandir(path)) if os.path.isdir(path) else []:
                if item.is_dir():
                    folders.append(item.name)
                    continue
                try:
                    stat = item.stat()
                    files.append(Entry(item.name, stat.st_size, str(stat.st_mtime_ns)))
                except FileNotFoundError:  # a broken link, which whoever reads it will report
                    files.append(Entry(item.name, 0, ""))
        return files, folders

    def delete(self, name: str) -> None:
        path = f"{self.root}/{name}"
        with storage_errors(f"delete {path}"), contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        if os.path.dirname(name):
            with contextlib.suppress(OSError):  # a folder goes with its last file
                os.rmdir(os.path.dirname(path))

    @contextlib.contextmanager
    def lock(self, *, shared: bool) -> Iterator[None]:
        """The kernel drops the lock with its process, so a kill leaves nothing to clean up."""
        with contextlib.ExitStack() as stack:
            with storage_errors(f"create {self.root}"):
                os.makedirs(self.root, exist_ok=True)
                descriptor = stack.enter_context(lock_file(f"{self.root}/.jaxfeed-lock"))
            # On a file system without locks, the run's own file still keeps others out.
            with contextlib.suppress(OSError):
                if not acquire(descriptor, shared=shared):
                    raise InputError(
                        f"Another conversion is writing to {self.root}. Wait until it has ended."
                    )
            yield


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
