"""Image, audio and video files, with their classes or with the rows of a table that names them."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxfeed import fields
from jaxfeed.conversion.reading.base import (
    BadRow,
    Context,
    FileList,
    Format,
    Item,
    Options,
    Piece,
    Report,
    file_lists,
    parsed_rows,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.typing.declared import read_named
from jaxfeed.media import images, sounds, video_scan, videos
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.videos import VideoFile
from jaxfeed.schema.columns import MAX_RECORD_BYTES
from jaxfeed.schema.marks import ClassId
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url

_WRAPPERS: dict[str, Any] = {
    "image": images.ImageFile,
    "audio": sounds.AudioFile,
    "video": VideoFile,
}
# Media that no decoder of ours reads. They are refused by name, never passed over.
_UNREADABLE = {
    "image": frozenset("heic heif jxl dcm exr".split()),
    "audio": frozenset("m4a aac wma amr ape wv".split()),
}


OPTIONS = ("file_name",)


def typed_file(suffix: str, data: bytes) -> bytes:
    """The bytes, marked as the kind of media that this suffix stands for, if any."""
    if suffix in images.SUFFIXES:
        return images.ImageFile(data)
    if suffix in videos.SUFFIXES:
        return VideoFile(data)
    return sounds.AudioFile(data) if suffix in sounds.SUFFIXES else data


def unreadable_kind(file: File) -> str | None:
    """Which kind of media a file is, if jaxfeed cannot decode it."""
    return next((kind for kind, some in _UNREADABLE.items() if file.suffix in some), None)


def unreadable(name: str, kind: str) -> str:
    remedy = {"image": "PNG or JPEG", "audio": "FLAC or WAV"}[kind]
    return f"{name} is {kind} of a kind that jaxfeed cannot decode. Save it as {remedy} first"


def root_of_names(options: Options, context: Context) -> str | None:
    """The folder from which rows get their "file_name", if the user has asked for that."""
    return context.root if checks.flag("file_name", options.get("file_name", False)) else None


class _Media(FileList):
    def item(self, file: File) -> dict[str, Any]:
        name, labels, root = self.details
        row = {name: _WRAPPERS[name](file.read())}
        if labels:
            row["label"] = labels[file.url]
        if root is not None:
            row["file_name"] = file.url.removeprefix(f"{root}/")
        return row


def pieces(
    name: str,
    files: Sequence[File],
    options: Options,
    context: Context,
    classes: Mapping[str, str] | None = None,
) -> Sequence[Piece]:
    """`classes` gives the class of each file, by its URL."""
    classes, root = classes or _stored_classes(files, context), root_of_names(options, context)
    if not classes:
        return [_Media(some, (name, {}, root)) for some in file_lists(files, context)]
    names, known = sorted({*classes.values(), *context.classes}), context.known_classes()
    if set(known) & set(names) or "label" in context.stored:
        names = known + sorted(set(names) - set(known))
    label = fields.Label(names)
    ids = {class_name: ClassId(number, label) for number, class_name in enumerate(names)}
    return [
        _Media(some, (name, {file.url: ids[classes[file.url]] for file in some}, root))
        for some in file_lists(files, context)
    ]


def _stored_classes(files: Sequence[File], context: Context) -> dict[str, str]:
    """In an append, folders are classes if the dataset has them all as such, even a single one."""
    label = context.stored.get("label")
    names = label.type.names if label and isinstance(label.type, fields.Label) else []
    classes = {file.url: file.folder.rpartition("/")[2] for file in files} if names else {}
    return classes if set(classes.values()) <= set(names) else {}


IMAGE = Format("image", images.SUFFIXES, OPTIONS, functools.partial(pieces, "image"))
AUDIO = Format("audio", sounds.SUFFIXES, OPTIONS, functools.partial(pieces, "audio"))
VIDEO = Format("video", videos.SUFFIXES, OPTIONS, functools.partial(pieces, "video"))


_MAIN_COLUMNS = ("file_name", "filename", "file", "path")
_SPELLED_OUT = re.compile(r"\s*file[ _-]?name\s*", re.IGNORECASE)


def main_column(row: Mapping[str, Any]) -> str | None:
    """The column "file_name" or the like, also as a spreadsheet's "File Name"."""
    exact = next((key for key in _MAIN_COLUMNS if key in row), None)
    return exact or next(filter(_SPELLED_OUT.fullmatch, row), None)


def file_columns(row: Any) -> list[str]:
    """The columns of a row that name files, the main one first."""
    if not isinstance(row, dict):
        return []
    main = main_column(row)
    return ([main] if main else []) + [key for key in row if key.endswith("_file_name")]


def named_url(folder: str, value: Any) -> str:
    """Where a cell points. A relative path starts from the table's folder, and nowhere else."""
    path = str(value).replace("\\", "/")
    if is_url(path) or path.startswith("/"):
        return path
    scheme, separator, rest = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(f"{rest}/{path}")


class _DescribedRow(NamedTuple):
    """A row on its way to the process that reads its files."""

    cells: Any
    folder: str
    main_field: str
    members: dict[str, File]  # those of its files that lie in an archive, by URL
    root: str | None  # the input folder, if the row is to have its "file_name"


def _with_files(item: _DescribedRow) -> dict[str, Any]:
    row = item.cells
    if not isinstance(row, dict):
        raise BadRow("the row is not an object")
    names = {key: key.removesuffix("_file_name") for key in file_columns(row)}
    if main := main_column(row):
        names[main] = item.main_field
    if not names:
        raise BadRow('a metadata row needs a "file_name" that is relative to the metadata file')
    if clash := set(names.values()) & set(row):
        raise BadRow(
            f'field "{clash.pop()}" has the name that the media file would get. Rename it, or '
            'rename the column of paths to "media_file_name", which gives the field "media"'
        )
    result: dict[Any, Any] = {}
    for key, value in row.items():
        if key in names and value is not None:
            try:
                value = _media(item, value)
            except ValueError as error:
                raise BadRow(f'field "{key}": {error}') from None
        result[names.get(key, key)] = value
    if item.root is not None:
        url = first_url(item.folder, row)
        result["file_name"] = url and url.removeprefix(f"{item.root}/")
    return result


def _media(item: _DescribedRow, value: Any) -> Any:
    if is_url(str(value)):
        raise ValueError("URLs in rows are not fetched; download the files, or use a transform")
    file = File(named_url(item.folder, value), 0, "")
    if kind := unreadable_kind(file):
        raise ValueError(unreadable(str(value), kind))
    if member := item.members.get(file.url):
        if member.size > MAX_RECORD_BYTES:
            raise ValueError(f"the file is over the limit of {MAX_RECORD_BYTES:,} bytes")
        with read_errors(member.url):
            data = member.read()
    else:
        data = read_named(file.name if is_url(file.url) else file.url, file.folder)
    typed = typed_file(file.suffix, data)
    if isinstance(typed, VideoFile):  # scanned here, so that an error names the file
        try:
            return video_scan.scanned(typed)
        except DecodeError as error:
            raise ValueError(f"{value} cannot be read as a video: {error}") from None
    return typed if isinstance(typed, sounds.AudioFile) else images.ImageFile(data)


def first_url(folder: str, row: Any) -> str | None:
    """The first file that a row names."""
    values = [row[key] for key in file_columns(row) if row[key] is not None]
    return named_url(folder, values[0]) if values else None


class Described(Piece):
    """Rows of a metadata table. Their files are read when they are parsed, so on all cores.

    Args:
        rows: A piece of the table.
        main_field: What the column `file_name` becomes: "image", "audio" or "video".
        size: About how many bytes its rows and their files take.
        mean_file: The mean size of a file.
        members: The files that lie in an archive, by URL.
        wanted: Tells from the URL of a row's first file whether the row belongs to this split.
        root: The input folder, if rows are to have their path from it as "file_name".
    """

    parse = staticmethod(_with_files)

    def __init__(
        self,
        rows: Piece,
        main_field: str,
        size: int,
        mean_file: int,
        members: Mapping[str, File],
        wanted: Callable[[str | None], bool] | None,
        root: str | None,
    ) -> None:
        self._rows, self._main_field, self._mean_file = rows, main_field, mean_file
        self._members, self._wanted, self._root = members, wanted, root
        self.name, self.folder, self.size = rows.name, rows.folder, size

    def read(self, report: Report) -> Iterator[Item]:
        for number, row, size in parsed_rows(self._rows):
            if self._wanted and not self._wanted(first_url(self.folder, row)):
                continue
            if not isinstance(row, BadRow):
                urls = [named_url(self.folder, row[key]) for key in file_columns(row)]
                members = {url: self._members[url] for url in urls if url in self._members}
                row = _DescribedRow(row, self.folder, self._main_field, members, self._root)
            report(self._mean_file)
            yield number, row, self._mean_file + size

    def where(self, number: int) -> str:
        return self._rows.where(number)
