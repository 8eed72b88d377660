"""The errors that jaxfeed raises. Each says what is wrong, where, and what to do."""


class JaxfeedError(Exception):
    """The base of every jaxfeed error."""

    # True when every host would meet this failure on this row, so `on_error="skip"` may mask it.
    skippable = False


class InputError(JaxfeedError, ValueError):
    """A bad file or option."""


class CorruptDataError(JaxfeedError):
    """Stored bytes are not the ones that were written."""

    skippable = True


class StorageError(JaxfeedError):
    """A disk or an object store failed."""


class RecordError(JaxfeedError):
    """A transform or a decoder failed. The original error is the cause."""

    source: str = ""
    records: tuple[int, ...] = ()


class StateMismatchError(JaxfeedError):
    """A saved state does not belong to this feed."""


class WorkerError(JaxfeedError):
    """A worker died, could not start, or did not answer in time."""


class NoLengthError(InputError, TypeError):
    """Something endless was asked for its length. Python expects a `TypeError` for that."""
