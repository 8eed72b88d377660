"""A folder in an object store or behind a web server, through obstore."""

from __future__ import annotations

import contextlib
import datetime
import functools
import os
import random
import secrets
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeVar

from jaxfeed.errors import InputError, StorageError
from jaxfeed.storage.store_protocol import Entry, storage_errors
from jaxfeed.support.checks import optional
from jaxfeed.workers.threads import concurrently

T = TypeVar("T")

CONCURRENT_REQUESTS = 64
_DOWNLOAD_BYTES = 8 << 20
_DEFAULT_RETRY_SECONDS = 30.0


def _retry_seconds() -> float:
    text = os.environ.get("JAXFEED_RETRY_SECONDS", str(_DEFAULT_RETRY_SECONDS))
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= 86400:
            return float(text)
    raise InputError(
        f"JAXFEED_RETRY_SECONDS must be a number of seconds up to 86400, not {text!r}."
    )


def _settings() -> tuple[tuple[str, str], ...]:
    prefixes = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR", "JAXFEED_RETRY")
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(prefixes)))


@functools.lru_cache(32)
def _client(scheme: str, host: str, pid: int, settings: tuple[tuple[str, str], ...]) -> Any:
    """One per bucket and process, so that connections and credentials are reused."""
    stores, env = optional("obstore.store", "remote"), dict(settings)
    silence = datetime.timedelta(seconds=min(max(_retry_seconds() / 2, 1), 30))
    options: dict[str, Any] = {
        # obstore does not retry a body that is cut off without an ETag, so `_call` does it all.
        "retry_config": {"max_retries": 0},
        "client_options": {
            "allow_http": True,
            "connect_timeout": silence,
            "read_timeout": silence,
            "timeout": datetime.timedelta(minutes=5),
        },
    }
    if scheme in ("http", "https"):
        return stores.HTTPStore(f"{scheme}://{host}", **options)
    if scheme == "gs":
        if emulator := env.get("STORAGE_EMULATOR_HOST"):
            base = emulator if "://" in emulator else f"http://{emulator}"
            # Even with `skip_signature`, a write would ask the metadata server for a token.
            options["credential_provider"] = lambda: {"token": "", "expires_at": None}
            options["base_url"] = base.rstrip("/")
        return stores.GCSStore(host, **options)
    return stores.S3Store(host, **options, **_aws_profile(env))


def _aws_profile(env: dict[str, str]) -> dict[str, Any]:
    """obstore reads the environment and instance roles, but not the files in ~/.aws."""
    path = os.path.expanduser(env.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    if "AWS_ACCESS_KEY_ID" in env or "AWS_SKIP_SIGNATURE" in env:
        return {}
    if "AWS_PROFILE" not in env and not os.path.exists(path):
        return {}
    session = optional("boto3", "remote").Session()
    provider = optional("obstore.auth.boto3", "remote").Boto3CredentialProvider(session)
    return {"credential_provider": provider}


class RemoteStore:
    def __init__(self, root: str) -> None:
        self.root = root
        self._scheme, rest = root.split("://", 1)
        self._host, _, prefix = rest.partition("/")
        if self._scheme not in ("gs", "s3", "http", "https") or not self._host:
            raise InputError(f"Cannot open {root}: use a path, gs://, s3://, http:// or https://.")
        self._web = self._scheme.startswith("http")
        self._prefix = urllib.parse.unquote(prefix) if self._web else prefix
        self._settings = _settings()

    def read(self, name: str) -> bytes:
        return self._call("read", name, lambda store, key: bytes(store.get(key).bytes()))

    def read_range(self, name: str, start: int, size: int) -> Any:
        """Fewer bytes only if the file ends early."""

        def fetch(store: Any, key: str) -> Any:
            try:
                return store.get_range(key, start=start, length=size)
            except Exception as error:
                if "416" in _summary(error) and start >= store.head(key)["size"]:
                    return b""
                raise

        return self._call("read", name, fetch) if size else b""

    def stat(self, name: str) -> Entry:
        return _entry(self._call("read", name, lambda store, key: store.head(key)))

    def download(self, name: str, size: int, file: BinaryIO) -> None:
        def fetch(start: int) -> None:
            try:
                data = self.read_range(name, start, min(_DOWNLOAD_BYTES, size - start))
            except FileNotFoundError as error:
                raise StorageError(
                    f"{self.root}/{name} is missing. Load the dataset again."
                ) from error
            if os.pwrite(file.fileno(), data, start) != len(data):
                raise StorageError(f"The disk is too full to download {self.root}/{name}.")

        concurrently(fetch, range(0, size, _DOWNLOAD_BYTES), 8)

    def write(self, name: str, data: bytes, *, exclusive: bool = False) -> None:
        mode = "create" if exclusive else "overwrite"
        self._call("write", name, lambda store, key: store.put(key, data, mode=mode))

    def scratch(self, name: str) -> str:
        return f"{tempfile.gettempdir()}/jaxfeed-{secrets.token_hex(8)}.tmp"

    def publish(self, path: str, name: str) -> None:
        def upload(store: Any, key: str) -> None:
            with open(path, "rb") as file:
                store.put(key, file, chunk_size=16 << 20, max_concurrency=4)

        try:
            self._call("write", name, upload)
        finally:
            with storage_errors(f"delete {path}"):
                os.unlink(path)

    def list(self, folder: str = "") -> tuple[list[Entry], list[str]]:
        if self._web:
            return [], []  # a web server has no listing that can be relied on
        found = self._call("list", folder, lambda store, key: store.list_with_delimiter(key))
        folders = [prefix.rsplit("/", 1)[-1] for prefix in found["common_prefixes"]]
        marker = f"{self._prefix}/{folder}".strip("/")  # consoles make an object for a folder
        return [_entry(meta) for meta in found["objects"] if meta["path"] != marker], folders

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("delete", name, lambda store, key: store.delete(key))

    @contextlib.contextmanager
    def lock(self, *, shared: bool) -> Iterator[None]:
        """Object stores have no locks. The run's own file, written exclusively, stands in."""
        if self._web:
            raise InputError(f"Cannot write to {self.root}. Convert to a folder, gs:// or s3://.")
        yield

    def _call(self, action: str, name: str, request: Callable[[Any, str], T]) -> T:
        errors, url = optional("obstore.exceptions", "remote"), f"{self.root}/{name}"
        deadline, pause = time.monotonic() + _retry_seconds(), 0.05
        while True:
            try:
                store = _client(self._scheme, self._host, os.getpid(), self._settings)
                return request(store, f"{self._prefix}/{name}".strip("/"))
            except FileNotFoundError:
                raise FileNotFoundError(url) from None
            except (errors.AlreadyExistsError, errors.PreconditionError):
                raise FileExistsError(url) from None
            except (errors.PermissionDeniedError, errors.UnauthenticatedError) as error:
                raise StorageError(
                    f"Cannot {action} {url}: access is denied. Check the credentials and the "
                    f"endpoint. ({_summary(error)})"
                ) from error
            except (InputError, MemoryError):
                raise
            except Exception as error:
                text = _summary(error)
                if _is_lasting(text) or time.monotonic() + pause > deadline:
                    raise StorageError(f"Cannot {action} {url}: {text}") from error
            jitter = random.SystemRandom().uniform(0.5, 1)  # hosts must not retry in step
            time.sleep(pause * jitter)
            pause = min(2 * pause, 4.0)


def _summary(error: Exception) -> str:
    return " ".join(str(error).split("Debug source")[0].split())[:400]


def _is_lasting(text: str) -> bool:
    return any(
        sign in text.lower()
        for sign in ("400 bad", "404 not", "403 forb", "405 method", "not support", "redirect")
    )


def _entry(meta: Any) -> Entry:
    stamp = meta["e_tag"] or meta["last_modified"].isoformat()
    return Entry(meta["path"].rsplit("/", 1)[-1], meta["size"], stamp)
