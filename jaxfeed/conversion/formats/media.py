"""Image and audio files: alone, in class folders, or named by a metadata file beside them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.declared import read_named
from jaxfeed.conversion.formats.base import (
    BadRow,
    Context,
    Format,
    Item,
    Lines,
    Options,
    Piece,
    Report,
    Table,
)
from jaxfeed.conversion.formats.file_list import FileList, file_lists
from jaxfeed.conversion.formats.files import File
from jaxfeed.datasets.batches import each
from jaxfeed.media import images, sounds
from jaxfeed.storage.labels import ClassId

_WRAPPERS: dict[str, Any] = {"image": images.ImageFile, "audio": sounds.AudioFile}
_FILE_COLUMNS = ("file_name", "filename", "file", "path")


class _Media(FileList):
    def item(self, file: File) -> dict[str, Any]:
        name, labels = self.details
        row = {name: _WRAPPERS[name](file.read())}
        return row | {"label": labels[file.url]} if labels else row


def pieces(
    name: str,
    files: Sequence[File],
    options: Options,
    context: Context,
    classes: Mapping[str, str] | None = None,
) -> Sequence[Piece]:
    """`classes` gives the class of every file of every split, so that their labels agree."""
    if not classes:
        return [_Media(some, (name, {})) for some in file_lists(files, context)]
    names, known = sorted(set(classes.values())), context.known_classes()
    if set(known) & set(names):
        names = known + sorted(set(names) - set(known))
    label = fields.Label(names)
    ids = {class_name: ClassId(number, label) for number, class_name in enumerate(names)}
    return [
        _Media(some, (name, {file.url: ids[classes[file.url]] for file in some}))
        for some in file_lists(files, context)
    ]


def _with_files(parse: Any, name: str, folder: str, item: Any) -> dict[str, Any]:
    row = parse(item) if parse else item
    if not isinstance(row, dict):
        raise BadRow("the row is not an object")
    columns = {key: key.removesuffix("_file_name") for key in row if key.endswith("_file_name")}
    if main := next((key for key in _FILE_COLUMNS if key in row), None):
        columns[main] = name
    if not columns:
        raise BadRow('a metadata row needs a "file_name" that is relative to the metadata file')
    if clash := set(columns.values()) & set(row):
        raise BadRow(f'field "{clash.pop()}" has the name that the media file would get')
    result: dict[Any, Any] = {}
    for key, value in row.items():
        if key in columns and value is not None:
            path = str(value).replace("\\", "/")
            wrap = (
                sounds.AudioFile
                if File(path, 0, "").suffix in sounds.SUFFIXES
                else images.ImageFile
            )
            try:
                value = wrap(read_named(path, folder))
            except ValueError as error:
                raise BadRow(f'field "{key}": {error}') from None
        result[columns.get(key, key)] = value
    return result


def _singly(number: int, item: Any, size: int) -> Iterable[Item]:
    if isinstance(item, Table):
        return ((at, row, 0) for at, row in enumerate(each(item.columns, item.rows), number))
    if isinstance(item, Lines):
        return zip(item.numbers, item.items, map(len, item.items), strict=True)
    return [(number, item, size)]


class Described(Piece):
    """The rows of a metadata file, with the media files that they name."""

    def __init__(self, rows: Piece, name: str, size: int, mean_file: int) -> None:
        self._rows, self._mean_file = rows, mean_file
        self.name, self.folder, self.size = rows.name, rows.folder, size
        self.parse = functools.partial(_with_files, rows.parse, name, rows.folder)

    def read(self, report: Report) -> Any:
        for number, item, size in self._rows.read(int):
            for at, row, own in _singly(number, item, size):
                report(self._mean_file)
                yield at, row, self._mean_file + own

    def where(self, number: int) -> str:
        return self._rows.where(number)


IMAGE = Format("image", images.SUFFIXES, (), functools.partial(pieces, "image"))
AUDIO = Format("audio", sounds.SUFFIXES, (), functools.partial(pieces, "audio"))
