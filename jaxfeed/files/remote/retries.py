"""Makes a request until it succeeds, fails for good, or has lost too much time."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from jaxfeed.errors import JaxfeedError, StorageError
from jaxfeed.files.remote.clients import Address, Endpoint, SetupError, endpoint
from jaxfeed.files.remote.failures import Failure, Kind, examine
from jaxfeed.files.remote.hedging import Attempts

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 4.0
_TRIES_IF_PERHAPS_EXPIRED = 3
_ADVICE = {
    Kind.DENIED: "access is denied. Check the credentials and the endpoint.",
    Kind.PERHAPS_EXPIRED: "access is denied. Check the credentials, the region and the endpoint.",
    Kind.EXPIRED: "the credentials have expired, and no new ones were found. Renew them.",
    Kind.WRONG_REGION: "the bucket seems to be in another region. Set AWS_REGION to its region.",
    Kind.NO_RANGES: "the server does not answer range requests. Copy the data to one that does.",
    Kind.BAD_KEY: 'a key there has "//", "." or ".." in it, so it cannot be listed. Rename it.',
    Kind.STALLED: "the store does not answer. JAXFEED_RETRY_SECONDS sets how long to wait.",
    Kind.TRANSIENT: "it kept failing. JAXFEED_RETRY_SECONDS sets how long to try.",
}


class AccessDenied(StorageError):
    """A store has refused a request. S3 also says so of a missing key, to who may not list."""


def with_retries(
    address: Address,
    action: str,
    url: str,
    key: str,
    request: Callable[[Endpoint], T],
    attempts: Attempts,
) -> T:
    """Raises `FileNotFoundError`, `FileExistsError` or `StorageError`."""
    limits, lost_seconds, pause, refusals = address.limits, 0.0, _FIRST_PAUSE_SECONDS, 0
    while True:
        clients = endpoint(address)
        if (asked_for := clients.resume_at - time.monotonic()) > 0:
            lost_seconds += asked_for
            if lost_seconds > limits.retry_seconds:
                raise StorageError(
                    f"Cannot {action} {url}: the server is busy, and asks for a wait of "
                    f"{asked_for:.0f} s. JAXFEED_RETRY_SECONDS sets how long to wait in all."
                )
            time.sleep(asked_for)
        started = time.monotonic()
        try:
            result = request(clients)
            clients.has_answered = True
            return result
        except (JaxfeedError, MemoryError):
            raise
        except BaseException as error:
            # obstore panics, for one, at an endpoint that is no URL.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            failure = _failure_of(error, address)
            failed_at = time.monotonic()
            attempts.failures += 1
            clients.has_answered |= failure.status is not None
            patience = (
                limits.retry_seconds if clients.has_answered else limits.first_contact_seconds
            )
            if failure.kind is Kind.STALLED:
                attempts.stalls += 1
                lost_seconds += limits.stall_seconds
            else:
                # A long transfer was making progress until it broke, so little of it counts.
                lost_seconds += min(failed_at - started, limits.first_contact_seconds / 10)
            if failure.kind is Kind.PERHAPS_EXPIRED:
                refusals += 1
                may_pass = refusals < _TRIES_IF_PERHAPS_EXPIRED
            else:
                may_pass = failure.kind in (Kind.TRANSIENT, Kind.STALLED, Kind.EXPIRED)
            if not may_pass or attempts.is_abandoned or lost_seconds + pause > patience:
                raise _error_for(failure, action, url) from error
        if failure.status in (429, 503):
            clients.note_retry_after(key, failed_at)
        wait = pause * random.SystemRandom().uniform(0.5, 1)  # hosts must not retry in step
        time.sleep(wait)
        lost_seconds, pause = lost_seconds + wait, min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if failure.kind in (Kind.EXPIRED, Kind.PERHAPS_EXPIRED):
            clients.renew_credentials(found_before=failed_at)


def _failure_of(error: BaseException, address: Address) -> Failure:
    if isinstance(error, SetupError):
        return Failure(Kind.TRANSIENT if error.may_pass else Kind.LASTING, None, str(error))
    return examine(error, is_bucket=address.is_bucket)


def _error_for(failure: Failure, action: str, url: str) -> Exception:
    if failure.kind is Kind.MISSING and action != "write":  # for a write, the bucket is missing
        return FileNotFoundError(url)
    if failure.kind is Kind.EXISTS and action == "write":
        return FileExistsError(url)
    if advice := _ADVICE.get(failure.kind):
        kind = AccessDenied if failure.kind is Kind.DENIED else StorageError
        return kind(f"Cannot {action} {url}: {advice} ({failure.summary})")
    return StorageError(f"Cannot {action} {url}: {failure.summary}")
