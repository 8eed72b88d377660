"""Tells a store's failures apart, by their kind, HTTP status and error code.

obstore's exceptions have no attributes. Their text ends in a dump of the Rust error, one field to
a line, in which paths and response bodies are quoted or escaped and so never start a line. Only
whole lines of that dump are matched, so that no name of a user's file can pass for a cause.
"""

from __future__ import annotations

import enum
import re
from typing import NamedTuple

_DUMP_HEADING = "\n\nDebug source:\n"

_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {501, 505}
_TRANSIENT_CODES = {
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "InternalError",
    "NoSuchUpload",  # an upload's last request took effect, and its answer was lost
    "OperationAborted",
    "PriorRequestNotComplete",
    "RequestTimeTooSkewed",  # the process was suspended after it had signed the request
    "RequestTimeout",
    "SlowDown",
    "Throttling",
}
_EXPIRED_CODES = {"ExpiredToken", "TokenRefreshRequired"}
_REGION_CODES = {"AuthorizationHeaderMalformed", "IllegalLocationConstraintException"}
# Fields of failures that have no status, and that would only happen again.
_LASTING_FIELDS = "kind: Redirect|kind: Builder|source: MissingContentLength"


class Kind(enum.Enum):
    TRANSIENT = enum.auto()
    STALLED = enum.auto()
    EXPIRED = enum.auto()  # the credentials have
    PERHAPS_EXPIRED = enum.auto()  # the store has refused without saying why
    MISSING = enum.auto()
    EXISTS = enum.auto()
    DENIED = enum.auto()
    WRONG_REGION = enum.auto()
    NO_RANGES = enum.auto()
    BAD_KEY = enum.auto()
    LASTING = enum.auto()


class Failure(NamedTuple):
    kind: Kind
    status: int | None
    summary: str  # one line that is safe to print


def examine(error: BaseException, *, is_bucket: bool) -> Failure:
    """`error` is one that obstore raised. Only buckets have error codes and credentials."""
    message, heading, dump = str(error).rpartition(_DUMP_HEADING)
    if not heading:
        message, dump = dump, ""
    found = _field(dump, r"status: (\d+)")
    status = int(found[1]) if found else None
    if status is None:
        kind = _kind_without_status(error, dump)
    else:
        code = _field(dump, r'body: Some\(\n *".*?<Code>(\w+)</Code>.*"') if is_bucket else None
        kind = _kind_of_answer(error, status, code[1] if code else None, is_bucket)
    return Failure(kind, status, one_line(message))


def one_line(text: str) -> str:
    """A server's words must not reach the terminal as control characters."""
    return "".join(filter(str.isprintable, " ".join(text[:2000].split())))[:500]


def _field(dump: str, pattern: str) -> re.Match[str] | None:
    return re.search(rf"^ *(?:{pattern}),$", dump, re.MULTILINE)


def _kind_of_answer(error: BaseException, status: int, code: str | None, is_bucket: bool) -> Kind:
    if code in _EXPIRED_CODES:
        return Kind.EXPIRED
    if code in _TRANSIENT_CODES or status in _TRANSIENT_STATUSES:
        return Kind.TRANSIENT
    if code in _REGION_CODES:
        return Kind.WRONG_REGION
    if isinstance(error, FileNotFoundError):
        return Kind.MISSING
    if type(error).__name__ in ("AlreadyExistsError", "PreconditionError"):
        return Kind.EXISTS
    # The answer to a HEAD has no body, and so no code. Google's to an old token is a 401.
    if is_bucket and (status == 401 or (status == 400 and code is None)):
        return Kind.PERHAPS_EXPIRED
    return Kind.DENIED if status in (401, 403) else Kind.LASTING


def _kind_without_status(error: BaseException, dump: str) -> Kind:
    if isinstance(error, FileNotFoundError):
        return Kind.MISSING
    if _field(dump, "kind: Timeout"):
        return Kind.STALLED
    if dump.startswith("InvalidPath {"):
        return Kind.BAD_KEY
    if _field(dump, "inner: BareRedirect"):
        return Kind.WRONG_REGION
    if _field(dump, 'source: NotPartial|href: ".*"'):
        return Kind.NO_RANGES
    if _field(dump, 'code: "AccessDenied"'):  # a delete is refused inside an answer of 200
        return Kind.DENIED
    if not dump or _field(dump, _LASTING_FIELDS):  # no dump: a bad name or setting
        return Kind.LASTING
    # A connection that broke, an answer that was cut off, or a failed renewal of credentials.
    return Kind.TRANSIENT
