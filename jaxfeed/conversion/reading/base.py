"""What an input format provides. To add one, write a `Format` and list it in `formats/registry`."""

from __future__ import annotations

import abc
import contextlib
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.reading.files import Report as Report
from jaxfeed.datasets.core.batches import each
from jaxfeed.errors import InputError, JaxfeedError, StorageError
from jaxfeed.schema.columns import MAX_RECORD_BYTES, Columns
from jaxfeed.storage.format.codec import row_of
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

# A line or row number; a row, a `BadRow`, `Lines` or a `Table`; and its bytes.
Item = tuple[int, Any, int]
Options = Mapping[str, Any]

_UNPACKING_ERRORS = (zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_REMOTE_FILES_AT_ONCE = 16


class BadRow(Exception):
    """One row that cannot be read. The rows after it still can."""


class Lines(NamedTuple):
    """Many items at once, which saves a step in Python for each. Their sizes are their lengths."""

    numbers: Sequence[int]
    items: list[bytes]


class Table(NamedTuple):
    """Many rows as columns, which saves making an object of each."""

    columns: dict[str, Any]
    rows: int

    def parts(
        self, room: Callable[[], int], most_bytes: int, size: int
    ) -> Iterator[tuple[int, Table]]:
        # A table of a little over `most_bytes` stays whole, since each part has a fixed cost.
        start, most_rows = 0, -(-self.rows // max(1, round(size / most_bytes)))
        while start < self.rows:
            rows = min(room(), self.rows - start, most_rows)
            yield start, Table(row_of(self.columns, slice(start, start + rows)), rows)
            start += rows


class Piece(abc.ABC):
    """A stretch of input that can be read on its own. Its tables are not parsed."""

    name: str
    size: int
    folder = ""  # where relative media paths in its rows start
    portable = True  # whether another process can read it
    # Turns an item into a row, or raises `BadRow`. It may run in another process. If it has a
    # method `many`, that is first given a whole list of items, and may decline with None.
    parse: Callable[[Any], Any] | None = None

    @abc.abstractmethod
    def read(self, report: Report) -> Iterator[Item]: ...

    def where(self, number: int) -> str:
        return f"{self.name}, row {number}"


class FilePiece(Piece):
    def __init__(self, file: File, size: int | None = None) -> None:
        self.file, self.name, self.folder = file, file.url, file.folder
        self.size = file.size if size is None else size


@dataclass
class TrainingFiles:
    """The CSVs of the input's training split. What is learnt of their cells serves all splits."""

    files: Sequence[File]
    findings: Any = None


class Context(NamedTuple):
    piece_bytes: int  # how large a piece should be, where there is a choice
    declared: Columns
    known_classes: Callable[[], list[str]]  # of the splits that the output holds already
    stored: Columns  # of the dataset that these rows are appended to, unless a transform is between
    has_transform: bool
    classes: Collection[str] = ()  # of all splits of the input, so that their labels agree
    field_name: Callable[[str], str] = str  # for a field that is named after its file
    root: str = ""  # the input folder, from which files are named
    training: TrainingFiles | None = None  # if the input has such a split, in the same format

    @classmethod
    def for_a_look(cls, file: File) -> Context:
        """For reading a file whole before the conversion, to see what it holds."""
        return cls(max(1, file.size), {}, list, {}, False)


@dataclass(frozen=True)
class Input:
    """One split of the input. Finding its pieces may take a pass over it, so that waits."""

    pieces: Callable[[Context], Sequence[Piece]]
    size: int = 0
    identity: Any = None  # JSON-able; None if it cannot be told from another input
    types: Columns = field(default_factory=dict)
    files: Sequence[File] = ()  # all that it reads. A change in any makes it another input
    in_place: Sequence[File] = ()  # others that it reads: behind a dataset, or named by rows
    format: str = ""
    classes: tuple[str, ...] = ()  # those that its folders name
    partitions: tuple[str, ...] = ()  # the columns that its folders name
    has_types_of_card: bool = False  # then `types` may change while `files` do not
    tokenizer: dict[str, Any] | None = None  # that made the tokens which it holds already
    loaded_from: Sequence[str] = ()  # where a dataset has its rows from, each ending in its split

    @classmethod
    def of_files(cls, files: Sequence[File], pieces: Callable[[Context], Sequence[Piece]]) -> Input:
        size = sum(file.size for file in files)
        # A server that sends neither an ETag nor a date does not tell when a file changes.
        is_known = all(file.stamp for file in files)
        return cls(pieces, size, [list(file) for file in files] if is_known else None, files=files)


class Format(NamedTuple):
    name: str
    suffixes: frozenset[str]
    options: tuple[str, ...]
    pieces: Callable[[Sequence[File], Options, Context], Sequence[Piece]]
    # Recognises the first (decompressed) bytes of a file, whatever its name.
    sniff: Callable[[bytes], bool] = lambda head: False


@contextlib.contextmanager
def read_errors(name: str, kind: type[InputError] = InputError) -> Iterator[None]:
    """Turns what a library raises on a broken file into an error that names the file."""
    try:
        yield
    except InputError as error:
        raise kind(str(error)) from error.__cause__
    except JaxfeedError:
        raise
    except (ValueError, EOFError, OSError, NotImplementedError, *_UNPACKING_ERRORS) as error:
        if isinstance(error, OSError) and error.errno:
            raise StorageError(f"Cannot read {name}: {error.strerror}.") from error
        raise kind(
            f"{name} is damaged, cut short or of another format: {str(error).strip().rstrip('.')}. "
            "Get the file again, or name its format."
        ) from error


def parsed_rows(piece: Piece) -> Iterator[Item]:
    """The rows of any piece, one at a time and parsed. One that cannot be read is a `BadRow`."""
    for first, item, size in piece.read(int):
        if isinstance(item, Table):
            for number, row in enumerate(each(item.columns, item.rows), first):
                yield number, row, size // item.rows
        elif isinstance(item, Lines):
            for number, line in zip(item.numbers, item.items, strict=True):
                yield number, parsed(piece.parse, line), len(line)
        else:
            yield first, parsed(piece.parse, item), size


def parsed(parse: Callable[[Any], Any] | None, item: Any) -> Any:
    """The row that an item stands for, or its `BadRow`."""
    try:
        return parse(item) if parse and not isinstance(item, BadRow) else item
    except BadRow as error:
        return error


class FileList(Piece):
    def __init__(self, files: Sequence[File], details: Any) -> None:
        self.files, self.details = files, details
        self.name, self.size = files[0].url, sum(file.size for file in files)

    @abc.abstractmethod
    def item(self, file: File) -> Any: ...

    def read(self, report: Report) -> Iterator[Item]:
        step = _REMOTE_FILES_AT_ONCE if is_url(self.name) else 1
        for start in range(0, len(self.files), step):
            some = self.files[start : start + step]
            for at, item in enumerate(concurrently(self._item, some, step)):
                report(some[at].size)
                yield start + at, item, some[at].size

    def where(self, number: int) -> str:
        return self.files[number].url

    def _item(self, file: File) -> Any:
        if file.size > MAX_RECORD_BYTES:
            return BadRow(f"the file is over the limit of {MAX_RECORD_BYTES:,} bytes for a record")
        try:
            with read_errors(file.url):
                return self.item(file)
        except InputError as error:
            return BadRow(str(error))


def file_lists(files: Sequence[File], context: Context) -> list[list[File]]:
    lists: list[list[File]] = []
    filled = 0
    for file in files:
        if not lists or filled + file.size > context.piece_bytes:
            lists.append([])
            filled = 0
        lists[-1].append(file)
        filled += file.size
    return lists
