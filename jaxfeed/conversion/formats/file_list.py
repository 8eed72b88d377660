"""Pieces in which each file is one record."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import Any

from jaxfeed.conversion.formats.base import BadRow, Context, Item, Piece, Report, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.errors import InputError
from jaxfeed.storage.codec import MAX_RECORD_BYTES
from jaxfeed.support.paths import is_url
from jaxfeed.workers.threads import concurrently

_REMOTE_FILES_AT_ONCE = 16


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
