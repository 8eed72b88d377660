"""A folder in an object store or behind a web server, through obstore."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import secrets
import tempfile
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

from jaxfeed.errors import InputError, StorageError
from jaxfeed.files.core.store import Entry, storage_errors
from jaxfeed.files.remote.clients import Address, Endpoint, endpoint
from jaxfeed.files.remote.hedging import Attempts, hedged
from jaxfeed.files.remote.retries import status_of, with_retries

T = TypeVar("T")

CONCURRENT_REQUESTS = 64
_DOWNLOAD_BYTES, _DOWNLOADS_AT_ONCE = 8 << 20, 8
_PART_BYTES, _MOST_PARTS = 5 << 20, 10_000  # the least and the most that S3 and GCS allow
_PARTS_AT_ONCE = 4


class ByteRange(NamedTuple):
    name: str
    start: int
    size: int
    # The file as it was opened. If it is given, the bytes of any other version are refused.
    opened: Entry | None = None


class RemoteStore:
    def __init__(self, root: str) -> None:
        self.root = root
        scheme, rest = root.split("://", 1)
        host, _, prefix = rest.partition("/")
        if scheme not in ("gs", "s3", "http", "https") or not host:
            raise InputError(f"Cannot open {root}: use a path, gs://, s3://, http:// or https://.")
        self._address = Address.of(scheme, host)
        self._prefix = prefix if self._address.is_bucket else urllib.parse.unquote(prefix)

    def read(self, name: str) -> bytes:
        return self._read_small(name, lambda client, key: bytes(client.get(key).bytes()))

    def stat(self, name: str) -> Entry:
        return _entry(self._read_small(name, lambda client, key: client.head(key)))

    def read_range(self, name: str, start: int, size: int, opened: Entry | None = None) -> Any:
        """Fewer bytes only if the file ends early."""
        ((_, data),) = self.read_ranges([ByteRange(name, start, size, opened)], 1)
        return data

    def read_ranges(self, ranges: Sequence[ByteRange], most: int) -> Iterator[tuple[int, Any]]:
        """The number and the bytes of each range as it arrives, from `most` requests at once."""

        def send(number: int, attempts: Attempts) -> Any:
            wanted = ranges[number]
            request = functools.partial(self._get_range, wanted)
            return self._call("read", wanted.name, request, attempts) if wanted.size else b""

        sizes = [each.size for each in ranges]
        return hedged(send, sizes, most, endpoint(self._address).latencies)

    def _get_range(self, wanted: ByteRange, client: Any, key: str) -> Any:
        _, start, size, opened = wanted
        try:
            if opened is None:
                return client.get_range(key, start=start, length=size)
            answer = client.get(key, options={"range": (start, start + size)})
            meta, data = answer.meta, answer.bytes()
        except Exception as error:
            if status_of(error) != 416:
                raise
            meta, data = client.head(key), b""
            if start < meta["size"]:
                raise
        if opened is not None and not _is_version(_entry(meta), opened):
            raise StorageError(
                f"{self.root}/{wanted.name} has been replaced since it was opened. Load it again."
            )
        return data

    def download(self, opened: Entry, file: BinaryIO) -> None:
        """An `OSError` is always one of `file`."""
        name, size, _ = opened
        starts = range(0, size, _DOWNLOAD_BYTES)
        ranges = [ByteRange(name, at, min(_DOWNLOAD_BYTES, size - at), opened) for at in starts]
        try:
            for number, data in self.read_ranges(ranges, _DOWNLOADS_AT_ONCE):
                file.seek(starts[number])
                file.write(data)
        except FileNotFoundError as error:
            raise StorageError(f"{self.root}/{name} is missing. Load the dataset again.") from error
        file.flush()

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        if not exclusive:
            return self._upload(name, io.BytesIO(data), len(data))

        def create(client: Any, key: str) -> None:
            client.put(key, data, mode="create")

        attempts = Attempts()
        try:
            self._call("write", name, create, attempts, len(data))
        except FileExistsError:
            # An attempt that failed before this one may have taken effect all the same.
            with contextlib.suppress(FileNotFoundError):
                if attempts.failures > 1 and self.read(name) == data:
                    return
            raise

    def scratch(self, name: str) -> str:
        return f"{tempfile.gettempdir()}/jaxfeed-{secrets.token_hex(8)}.tmp"

    def publish(self, path: str, name: str) -> None:
        try:
            with storage_errors(f"upload {path}"), open(path, "rb") as file:
                self._upload(name, file, os.path.getsize(path))
        finally:
            with storage_errors(f"delete {path}"):
                os.unlink(path)

    def list(self, folder: str = "") -> tuple[list[Entry], list[str]]:
        if not self._address.is_bucket:
            return [], []  # a web server has no listing that can be relied on
        found = self._call("list", folder, lambda client, key: client.list_with_delimiter(key))
        folders = [prefix.rsplit("/", 1)[-1] for prefix in found["common_prefixes"]]
        marker = self._key(folder)  # consoles make an object for a folder
        return [_entry(meta) for meta in found["objects"] if meta["path"] != marker], folders

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("delete", name, lambda client, key: client.delete(key))

    @contextlib.contextmanager
    def lock(self, *, shared: bool) -> Iterator[None]:
        """Object stores have no locks. The run's own file, written exclusively, stands in."""
        if not self._address.is_bucket:
            raise InputError(f"Cannot write to {self.root}. Convert to a folder, gs:// or s3://.")
        yield

    def _key(self, name: str) -> str:
        return f"{self._prefix}/{name}".strip("/")

    def _call(
        self,
        action: str,
        name: str,
        request: Callable[[Any, str], T],
        attempts: Attempts | None = None,
        body_bytes: int = 0,
        in_parts: bool = False,
    ) -> T:
        """Retries `request(client, key)`. The last two arguments choose the client."""
        key, url = self._key(name), f"{self.root}/{name}"

        def attempt(clients: Endpoint) -> T:
            return request(clients.client(body_bytes, in_parts), key)

        return with_retries(self._address, action, url, key, attempt, attempts or Attempts())

    def _read_small(self, name: str, request: Callable[[Any, str], T]) -> T:
        def send(number: int, attempts: Attempts) -> T:
            return self._call("read", name, request, attempts)

        results: dict[int, T] = dict(hedged(send, [0], 1, endpoint(self._address).latencies))
        return results[0]

    def _upload(self, name: str, file: BinaryIO, size: int) -> None:
        part_bytes = max(_PART_BYTES, size // _MOST_PARTS + 1)
        attempts, in_parts = Attempts(), size > part_bytes

        def upload(client: Any, key: str) -> None:
            file.seek(0)
            client.put(
                key,
                file,
                use_multipart=in_parts,
                chunk_size=part_bytes,
                # On a link that is too slow for several parts, one may still get through in time.
                max_concurrency=1 if attempts.stalls else _PARTS_AT_ONCE,
            )

        try:
            self._call("write", name, upload, attempts, min(size, part_bytes), in_parts)
        except FileExistsError as error:
            raise StorageError(
                f"Cannot write {self.root}/{name}: the store does not let it be replaced."
            ) from error


def _entry(meta: Any) -> Entry:
    # obstore gives the year 1970 where a server names no date.
    date = meta["last_modified"].isoformat() if meta["last_modified"].timestamp() else ""
    return Entry(meta["path"].rsplit("/", 1)[-1], meta["size"], meta["e_tag"] or date)


def _is_version(found: Entry, opened: Entry) -> bool:
    """A listing and an answer may quote one ETag differently, and a proxy may mark it as weak."""
    stamps = {entry.stamp.removeprefix("W/").strip('"') for entry in (found, opened)} - {""}
    return found.size == opened.size and len(stamps) <= 1
