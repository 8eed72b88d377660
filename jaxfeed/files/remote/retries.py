"""Makes a request until it succeeds, fails for good, or has lost too much time.

obstore's own retries know no error codes, `Retry-After` or expired keys, and its exceptions have no
attributes. Their text ends in a dump of the Rust error, one field to a line, in which paths and
response bodies are quoted and so never start a line. Only whole lines of that dump are matched, so
that no name of a user's file can pass for a cause.
"""

from __future__ import annotations

import enum
import random
import re
import time
from collections.abc import Callable
from typing import TypeVar

from jaxfeed.errors import JaxfeedError, StorageError
from jaxfeed.files.remote.clients import Address, Endpoint, endpoint, summary_of
from jaxfeed.files.remote.hedging import Attempts

T = TypeVar("T")


class AccessDenied(StorageError):
    """A store has refused a request. S3 also says so of a missing key, to who may not list."""


class _Cause(enum.Enum):
    """Why a request has failed, in the words of the error."""

    TRANSIENT = "it kept failing. JAXFEED_RETRY_SECONDS sets how long to try."
    STALLED = "the store does not answer. JAXFEED_RETRY_SECONDS sets how long to wait."
    EXPIRED = "the credentials have expired, and no new ones were found. Renew them."
    PERHAPS_EXPIRED = "access is denied. Check the credentials, the region and the endpoint."
    DENIED = "access is denied. Check the credentials and the endpoint."
    WRONG_REGION = "the bucket seems to be in another region. Set AWS_REGION to its region."
    NO_RANGES = "the server does not answer range requests. Copy the data to one that does."
    BAD_KEY = 'a key there has "//", "." or ".." in it, so it cannot be listed. Rename it.'
    LASTING = "the request is refused."


_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 4.0
_TRIES_IF_PERHAPS_EXPIRED = 3
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_EXISTS_ERRORS = ("AlreadyExistsError", "PreconditionError")
_CAUSE_BY_CODE = {
    "AuthorizationHeaderMalformed": _Cause.WRONG_REGION,
    "BadDigest": _Cause.TRANSIENT,
    "ConditionalRequestConflict": _Cause.TRANSIENT,
    "ExpiredToken": _Cause.EXPIRED,
    "IllegalLocationConstraintException": _Cause.WRONG_REGION,
    "IncompleteBody": _Cause.TRANSIENT,
    "InternalError": _Cause.TRANSIENT,
    "NoSuchUpload": _Cause.TRANSIENT,  # an upload has ended, and the answer to that was lost
    "OperationAborted": _Cause.TRANSIENT,
    "PriorRequestNotComplete": _Cause.TRANSIENT,
    "RequestTimeTooSkewed": _Cause.TRANSIENT,  # the process was suspended after it had signed
    "RequestTimeout": _Cause.TRANSIENT,
    "SlowDown": _Cause.TRANSIENT,
    "Throttling": _Cause.TRANSIENT,
    "TokenRefreshRequired": _Cause.EXPIRED,
}
# For failures that have no status.
_CAUSE_BY_FIELD = {
    "kind: Timeout": _Cause.STALLED,
    "inner: BareRedirect": _Cause.WRONG_REGION,
    'source: NotPartial|href: ".*"': _Cause.NO_RANGES,
    'code: "AccessDenied"': _Cause.DENIED,  # a delete is refused inside an answer of 200
    "kind: Redirect|kind: Builder|source: MissingContentLength": _Cause.LASTING,
}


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
            status, cause = status_of(error), _cause_of(error, address.is_bucket)
            failed_at = time.monotonic()
            attempts.failures += 1
            clients.has_answered |= status is not None
            if cause is _Cause.STALLED:
                attempts.stalls += 1
                lost_seconds += limits.stall_seconds
            else:
                # A long transfer was making progress until it broke, so little of it counts.
                lost_seconds += min(failed_at - started, limits.first_contact_seconds / 10)
            may_pass = cause in (_Cause.TRANSIENT, _Cause.STALLED, _Cause.EXPIRED)
            if cause is _Cause.PERHAPS_EXPIRED:
                refusals += 1
                may_pass = refusals < _TRIES_IF_PERHAPS_EXPIRED
            if not may_pass or attempts.is_abandoned or lost_seconds + pause > clients.patience:
                raise _error_for(error, cause, action, url) from error
        if status in (429, 503):
            clients.note_retry_after(key, failed_at)
        wait = pause * random.SystemRandom().uniform(0.5, 1)  # hosts must not retry in step
        time.sleep(wait)
        lost_seconds, pause = lost_seconds + wait, min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if cause in (_Cause.EXPIRED, _Cause.PERHAPS_EXPIRED):
            clients.renew_credentials(found_before=failed_at)


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of obstore's."""
    found = _field(error, r"status: (\d+)")
    return int(found[1]) if found else None


def _dump(error: BaseException) -> str:
    _, heading, dump = str(error).rpartition("\n\nDebug source:\n")
    return dump if heading else ""


def _field(error: BaseException, pattern: str) -> re.Match[str] | None:
    return re.search(rf"^ *(?:{pattern}),$", _dump(error), re.MULTILINE)


def _cause_of(error: BaseException, is_bucket: bool) -> _Cause:
    """Only buckets have error codes and credentials."""
    if (status := status_of(error)) is None:
        return _cause_without_status(error)
    code = _field(error, r'body: Some\(\n *".*?<Code>(\w+)</Code>.*"') if is_bucket else None
    if code and code[1] in _CAUSE_BY_CODE:
        return _CAUSE_BY_CODE[code[1]]
    if status in _TRANSIENT_STATUSES:
        return _Cause.TRANSIENT
    # The answer to a HEAD has no body, and so no code. Google's to an old token is a 401.
    if is_bucket and (status == 401 or (status == 400 and code is None)):
        return _Cause.PERHAPS_EXPIRED
    return _Cause.DENIED if status in (401, 403) else _Cause.LASTING


def _cause_without_status(error: BaseException) -> _Cause:
    if type(error).__name__ == "CredentialRetrievalError":  # a credential process may fail once
        return _Cause.TRANSIENT
    if isinstance(error, FileNotFoundError) or not _dump(error):  # no dump: a bad name or setting
        return _Cause.LASTING
    if _dump(error).startswith("InvalidPath {"):
        return _Cause.BAD_KEY
    for pattern, cause in _CAUSE_BY_FIELD.items():
        if _field(error, pattern):
            return cause
    # A connection that broke, an answer that was cut off, or a failed renewal of credentials.
    return _Cause.TRANSIENT


def _error_for(error: BaseException, cause: _Cause, action: str, url: str) -> Exception:
    if cause is _Cause.LASTING:
        # For a write, it is the bucket that is missing.
        if action != "write" and isinstance(error, FileNotFoundError):
            return FileNotFoundError(url)
        if action == "write" and type(error).__name__ in _EXISTS_ERRORS:
            return FileExistsError(url)
    kind = AccessDenied if cause is _Cause.DENIED else StorageError
    return kind(f"Cannot {action} {url}: {cause.value} ({summary_of(error)})")
