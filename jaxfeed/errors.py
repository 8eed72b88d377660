"""The errors that jaxfeed raises. Each says what is wrong, where, and what to do."""

import re
import traceback

# Control characters other than newline and tab, marks that reorder text, and lone surrogates,
# which stand for the raw bytes of a file name.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with escapes for what a terminal would obey. JSON keeps its meaning."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class JaxfeedError(Exception):
    """The base of every jaxfeed error."""

    # True when every host would meet this failure on this row, so `on_error="skip"` may mask it.
    skippable = False

    # Messages quote file names, field names and values, which may come from anyone.
    def __str__(self) -> str:
        return printable(super().__str__())

    def add_note(self, note: str) -> None:
        super().add_note(printable(note))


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


def is_accident(error: BaseException) -> bool:
    """Whether another host, or another try, might not meet this error."""
    if isinstance(error, OSError):
        return not _is_bad_image(error)
    if isinstance(error, MemoryError | ImportError):
        return True
    if isinstance(error, JaxfeedError) and not error.skippable:
        return True
    return error.__cause__ is not None and is_accident(error.__cause__)


def _is_bad_image(error: OSError) -> bool:
    """Whether Pillow, called by a user's own transform, has refused a file.

    jaxfeed's decoders raise a `ValueError` for that. Pillow raises a bare `OSError`, which only
    its origin tells from a failure of the network.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = frames[-1].f_globals.get("__name__", "") if frames else ""
    return error.errno is None and module.startswith("PIL.")
