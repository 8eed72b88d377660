"""`segments=`: each row names a stretch of a recording, and its record holds only that stretch."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.declared import is_in_archive, read_named
from jaxfeed.conversion.formats.base import BadRow, Context, Input, Item, Piece, Report, read_errors
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.metadata import parsed_rows
from jaxfeed.conversion.segment_times import SegmentColumns
from jaxfeed.errors import InputError
from jaxfeed.media import sounds
from jaxfeed.media.sound_cuts import Cutter
from jaxfeed.storage import field_paths, listing
from jaxfeed.storage.columns import Columns
from jaxfeed.support.paths import is_url

_MOST_HELD_BYTES = 512 << 20
_MOST_HELD_RECORDINGS = 64


def with_segments(source: Input, columns: SegmentColumns) -> Input:
    """The same rows, each with its own stretch of audio."""
    recordings = _named_recordings(source, columns)
    total = source.size + sum(file.size for file in recordings)
    scale = total / source.size if source.size else 1

    def pieces(context: Context) -> list[Piece]:
        finer = context._replace(piece_bytes=max(1024, int(context.piece_bytes / scale)))
        return [_Segments(each, columns, context.declared, scale) for each in source.pieces(finer)]

    in_place = list(dict.fromkeys([*source.in_place, *recordings]))
    return dataclasses.replace(source, pieces=pieces, size=total, in_place=in_place)


def _named_recordings(source: Input, columns: SegmentColumns) -> list[File]:
    """A change in any of them makes it another input. An iterable can be read only once."""
    if source.identity is None:
        return []
    names: dict[tuple[str, str], None] = {}
    # A table that cannot be read is left for the conversion to report.
    with contextlib.suppress(InputError), read_errors("the input"):
        for piece in source.pieces(Context(max(1, source.size), {}, list, {}, False)):
            for _, row, _ in parsed_rows(piece):
                with contextlib.suppress(BadRow):
                    value = _recording_in(row, columns)[1]
                    if isinstance(value, bytes):  # the table holds the audio itself
                        return []
                    names[value, piece.folder] = None
    found = (listing.find_file(path) for name in names if (path := _location(*name)))
    return [File(*file) for file in found if file]


def _recording_in(row: Any, columns: SegmentColumns) -> tuple[str, str | bytes]:
    """The column of the recording, and its path or its bytes."""
    if not isinstance(row, dict):
        raise row if isinstance(row, BadRow) else BadRow("the row is not an object")
    name = columns.column("path", row) or ""
    value = field_paths.value_of(name, row)
    if not isinstance(value, str | bytes | os.PathLike):
        raise BadRow(f'field "{name}" must be the path of a recording, not {value!r:.40}')
    return name, value if isinstance(value, bytes) else os.fspath(value)


def _location(path: str, folder: str) -> str | None:
    """Where `read_named` would look. None for what it refuses."""
    if is_url(path) or "\0" in path or is_in_archive(path, folder):
        return None
    if is_url(folder) and not os.path.isabs(path):
        return f"{folder}/{path}"
    beside = os.path.join(folder, path)
    return beside if os.path.exists(beside) else os.path.abspath(path)


class _Segments(Piece):
    def __init__(
        self, rows: Piece, columns: SegmentColumns, declared: Columns, scale: float
    ) -> None:
        self._rows, self._columns, self._declared = rows, columns, declared
        self.name, self.folder, self.portable = rows.name, rows.folder, rows.portable
        self.size = int(rows.size * scale)

    def where(self, number: int) -> str:
        return self._rows.where(number)

    def read(self, report: Report) -> Iterator[Item]:
        held: dict[str | bytes, Cutter] = {}
        for number, row, size in parsed_rows(self._rows):
            try:
                row, audio = self._with_audio(row, held)
                size += len(audio)
            except BadRow as error:
                row = error
            report(size)
            yield number, row, size

    def _with_audio(self, row: Any, held: dict[str | bytes, Cutter]) -> tuple[Any, bytes]:
        name, value = _recording_in(row, self._columns)
        path = field_paths.path_of(name, row)
        is_declared = field_paths.has(self._declared, path) and isinstance(
            field_paths.column_at(self._declared, path).type, fields.Audio
        )
        if not (is_declared or isinstance(value, bytes) or name == "audio"):
            path = ("audio",)
            if "audio" in row:
                raise BadRow('field "audio" has the name that the segment would get')
        try:
            recording = self._recording(value, held)
            first, stop = self._columns.frames(row, recording)
            if stop - first < recording.frames:
                audio = recording.cut(first, stop)
            else:
                audio = value if isinstance(value, bytes) else read_named(value, self.folder)
        except InputError:  # a decoder is not installed
            raise
        except ValueError as error:
            raise BadRow(f'field "{name}": {error}') from None
        return field_paths.with_value(row, path, sounds.AudioFile(audio)), audio

    def _recording(self, value: str | bytes, held: dict[str | bytes, Cutter]) -> Cutter:
        """The latest ones are held, so that a lossy one is not decoded for each of its rows."""
        recording = held.pop(value, None)
        if recording is None:
            path = None if isinstance(value, bytes) else _location(value, self.folder)
            if path and not is_url(path) and os.path.isfile(path):
                recording = Cutter(path)
            else:
                recording = Cutter(
                    value if isinstance(value, bytes) else read_named(value, self.folder)
                )
        while held and (
            len(held) >= _MOST_HELD_RECORDINGS
            or sum(each.held_bytes for each in (recording, *held.values())) > _MOST_HELD_BYTES
        ):
            del held[next(iter(held))]
        held[value] = recording
        return recording
