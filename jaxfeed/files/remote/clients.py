"""The obstore clients of this process, kept so that connections and credentials are reused."""

from __future__ import annotations

import contextlib
import datetime
import email.utils
import functools
import http.client
import math
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, NamedTuple

from jaxfeed.errors import InputError, StorageError
from jaxfeed.files.remote import aws
from jaxfeed.files.remote.hedging import Latencies
from jaxfeed.support.checks import optional
from jaxfeed.support.locks import ProcessLock

_SETTING_PREFIXES = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR", "JAXFEED_GCS")
_DEFAULT_RETRY_SECONDS = 180.0
# An address that has never answered is more likely misspelt than down.
_FIRST_CONTACT_SECONDS = 30.0
# obstore cannot say how far a request's body has got, and counts the time of sending it as
# silence. So an upload may be silent once more for each this many bytes.
_UPLOAD_BYTES_PER_STALL = 512 << 10
_PART_RETRIES = 5
_ASKING_SECONDS = 10.0  # for which a server that has named no wait is not asked again
_SIGNED_FOR = datetime.timedelta(minutes=1)

_lock = ProcessLock()
_obstore_pid: int | None = None  # the process in which obstore's threads run


class TimeLimits(NamedTuple):
    retry_seconds: float  # what one request may lose to failures, and to the pauses after them
    first_contact_seconds: float  # the same, until the endpoint has answered at all

    @classmethod
    def from_environment(cls) -> TimeLimits:
        text = os.environ.get("JAXFEED_RETRY_SECONDS")
        if text is None:
            return cls(_DEFAULT_RETRY_SECONDS, _FIRST_CONTACT_SECONDS)
        with contextlib.suppress(ValueError):
            if 0 <= float(text) <= 86400:
                return cls(float(text), float(text))
        raise InputError(
            f"JAXFEED_RETRY_SECONDS must be a number of seconds up to 86400, not {text!r}."
        )

    @property
    def stall_seconds(self) -> float:
        """A connection that is silent for this long has failed."""
        return min(max(self.first_contact_seconds / 2, 1.0), 30.0)


class Address(NamedTuple):
    """A bucket or a web server, with the settings under which it was opened."""

    scheme: str
    host: str
    settings: tuple[tuple[str, str], ...]
    limits: TimeLimits

    @classmethod
    def of(cls, scheme: str, host: str) -> Address:
        names = sorted(name for name in os.environ if name.startswith(_SETTING_PREFIXES))
        settings = tuple((name, os.environ[name]) for name in names)
        return cls(scheme, host, settings, TimeLimits.from_environment())

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.host}"  # the settings hold secrets

    @property
    def is_bucket(self) -> bool:
        return self.scheme in ("s3", "gs")


class Endpoint:
    """The clients for one address."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lock = ProcessLock()
        self._options: dict[str, Any] | None = None
        self._options_time = 0.0
        self._clients: dict[tuple[int, bool], Any] = {}
        self.latencies = Latencies()
        self.has_answered = False
        # No request is sent before this time, which a `Retry-After` has asked for.
        self.resume_at = 0.0
        self._asked_at, self._asking = -math.inf, ProcessLock()

    @property
    def patience(self) -> float:
        """The seconds that one request may lose to failures."""
        limits = self._address.limits
        return limits.retry_seconds if self.has_answered else limits.first_contact_seconds

    def client(self, body_bytes: int = 0, in_parts: bool = False) -> Any:
        """A client for requests that send up to `body_bytes` each, perhaps as parts of a file."""
        key = 1 + body_bytes // _UPLOAD_BYTES_PER_STALL, in_parts
        with self._lock.held:
            if key not in self._clients:
                try:
                    self._clients[key] = self._create(*key)
                except (InputError, MemoryError):
                    raise
                except Exception as error:
                    # A credential process may fail once. Settings and files stay as they are.
                    if type(error).__name__ == "CredentialRetrievalError":
                        raise
                    problem = summary_of(error)
                    raise StorageError(f"Cannot reach {self._address!r}: {problem}") from error
            return self._clients[key]

    def renew_credentials(self, found_before: float) -> None:
        """Looks for credentials afresh, since another program may have rewritten their file."""
        with self._lock.held:
            # Many requests fail together, and one new look serves them all.
            if self._options_time < found_before:
                self._options, self._clients = None, {}

    def note_retry_after(self, key: str, failed_at: float) -> None:
        """Finds out how long a busy server wants to be left alone, once for many requests."""
        scheme, host, _, limits = self._address
        with self._asking.held:
            if scheme == "gs" or failed_at < max(self._asked_at + _ASKING_SECONDS, self.resume_at):
                return
            url = f"{scheme}://{host}/{urllib.parse.quote(key)}"
            if scheme == "s3":
                url = optional("obstore", "remote").sign(self.client(), "GET", key, _SIGNED_FOR)
            seconds = _seconds_to_wait(url, limits.stall_seconds)
            self._asked_at = -math.inf if seconds else time.monotonic()
            self.resume_at = time.monotonic() + seconds

    def _create(self, stalls: int, in_parts: bool) -> Any:
        stores = optional("obstore.store", "remote")
        scheme, host, settings, limits = self._address
        env = dict(settings)
        if self._options is None:
            self._options, self._options_time = _store_options(scheme, env), time.monotonic()
        silence = datetime.timedelta(seconds=limits.stall_seconds * stalls)
        client_options: dict[str, Any] = {
            "allow_http": True,
            "connect_timeout": datetime.timedelta(seconds=limits.stall_seconds),
            "read_timeout": silence,
            "timeout": datetime.timedelta(days=1),  # for the whole request, however steady
        }
        if scheme == "gs" and (project := env.get("JAXFEED_GCS_USER_PROJECT")):
            client_options["default_headers"] = {"x-goog-user-project": project}
        # obstore retries only the parts of a file, since only it can send one without the others.
        longest_pause = datetime.timedelta(seconds=max(limits.first_contact_seconds / 10, 0.01))
        retry_config = {
            "max_retries": _PART_RETRIES if in_parts and limits.retry_seconds else 0,
            "retry_timeout": silence,
            "backoff": {"init_backoff": longest_pause / 10, "max_backoff": longest_pause},
        }
        options = {"client_options": client_options, "retry_config": retry_config, **self._options}
        if scheme == "s3":
            return stores.S3Store(host, **options)
        if scheme == "gs":
            return stores.GCSStore(host, **options)
        return stores.HTTPStore(f"{scheme}://{host}", **options)


_cached_endpoint = functools.lru_cache(32)(Endpoint)


def endpoint(address: Address) -> Endpoint:
    global _obstore_pid
    with _lock.held:
        if _obstore_pid not in (None, os.getpid()):
            # obstore's threads do not exist in a fork, so any request would wait for ever.
            raise StorageError(
                f"Cannot reach {address!r} from a forked process, because its parent has used an "
                'object store or a web server. Start it with the "spawn" method of '
                "multiprocessing, or use Feed(workers=), or fork before the first remote read."
            )
        _obstore_pid = os.getpid()
        return _cached_endpoint(address)


def _store_options(scheme: str, env: dict[str, str]) -> dict[str, Any]:
    if scheme == "s3":
        return aws.store_options(env)
    if scheme == "gs" and (emulator := env.get("STORAGE_EMULATOR_HOST")):
        base = emulator if "://" in emulator else f"http://{emulator}"
        return {
            "base_url": base.rstrip("/"),
            # Even with `skip_signature`, a write would ask the metadata server for a token.
            "credential_provider": lambda: {"token": "", "expires_at": None},
        }
    return {}


def _seconds_to_wait(url: str, timeout: float) -> float:
    """What the `Retry-After` of an answer to this URL says, or 0."""
    request = urllib.request.Request(url, headers={"Range": "bytes=0-0"})
    try:
        urllib.request.urlopen(request, timeout=timeout).close()
    except urllib.error.HTTPError as refusal:
        with refusal:
            text = refusal.headers.get("Retry-After", "").strip()
        if text.isdecimal():
            return float(text)
        date = email.utils.parsedate_tz(text)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else 0.0
    except (OSError, ValueError, http.client.HTTPException):
        pass  # the next try will say what is wrong
    return 0.0


def summary_of(error: BaseException) -> str:
    """One line, in which a server's words cannot reach the terminal as control characters."""
    message = str(error).split("\n\nDebug source:")[0]
    return "".join(filter(str.isprintable, " ".join(message[:2000].split())))[:500]
