"""`segments=`: each row names a stretch of a recording, and its record holds only that stretch."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import math
import numbers
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.reading.base import (
    BadRow,
    Context,
    Input,
    Item,
    Piece,
    Report,
    parsed_rows,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.conversion.typing.declared import named_location, read_named
from jaxfeed.datasets.core.batches import each
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.media import sounds
from jaxfeed.media.sounds import Cutter
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns
from jaxfeed.schema.widening import Unworkable
from jaxfeed.support import checks

_USUAL_NAMES = {
    "path": ("audio_filepath", "audio_path", "audio", "file_name", "filename", "file", "path"),
    "start": ("offset", "start", "start_time"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
_EXAMPLE = 'segments={"path": "wav", "start": "from", "end": "to"}'
# Manifests round their times, and take an MP3's from its header, which only estimates. So a
# segment may end this many seconds after its recording.
_SLACK = 0.5
_MOST_HELD_BYTES = 512 << 20
_MOST_HELD_RECORDINGS = 64


@dataclass(frozen=True)
class SegmentColumns:
    """The columns that the user has named. The others are looked for under their usual names."""

    named: dict[str, str]

    @classmethod
    def checked(cls, segments: object) -> SegmentColumns | None:
        if isinstance(segments, bool | None):
            return cls({}) if segments else None
        if not isinstance(segments, Mapping) or not all(
            isinstance(n, str) for n in segments.values()
        ):
            raise InputError(
                f"segments is True, or names columns as in {_EXAMPLE}, not {segments!r}."
            )
        checks.known_keys("segments", segments, _USUAL_NAMES)
        return cls(dict(segments))

    def column(self, role: str, row: Mapping[str, Any]) -> str | None:
        if role in self.named:
            if field_paths.find(self.named[role], row) is None:
                raise BadRow(str(checks.no_field(self.named[role], field_paths.names_in(row))))
            return self.named[role]
        if role in ("end", "duration") and {"end", "duration"} & self.named.keys():
            return None
        found = [n for n in _USUAL_NAMES[role] if n in row and n not in self.named.values()]
        if len(found) > 1 or (role == "path" and not found):
            raise BadRow(
                f"segments cannot tell which of {checks.listing(found or row)} is the {role}. "
                f"Name it, as in {_EXAMPLE}"
            )
        return found[0] if found else None

    def seconds(self, role: str, row: Mapping[str, Any]) -> float | None:
        name = self.column(role, row)
        value = None if name is None else field_paths.value_of(name, row)
        if value is None:
            return None
        if isinstance(value, np.timedelta64 | datetime.timedelta):
            value = np.timedelta64(value) / np.timedelta64(1, "s")
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and role == "end" and value == -1:  # Kaldi's end of the recording
            return None
        if not is_number or not 0 <= value < 1e12:
            raise BadRow(f'field "{name}" must be seconds from 0 up, not {value!r:.40}')
        return float(value)

    def frames(self, row: Mapping[str, Any], recording: Cutter) -> tuple[int, int]:
        """Both ends are rounded alike, so that segments which meet share and lose no sample."""
        start, end, duration = (self.seconds(role, row) for role in ("start", "end", "duration"))
        length = recording.frames / recording.rate
        if duration is not None:
            if end is not None and not math.isclose(end, (start or 0) + duration, abs_tol=_SLACK):
                raise BadRow(f"its end and its duration disagree. Name one, as in {_EXAMPLE}")
            end = (start or 0) + duration if end is None else end
        if start is None:
            if end is None or not math.isclose(end, length, abs_tol=_SLACK):
                raise BadRow(
                    f"it has no start, and does not say that it is its whole recording of "
                    f"{length:g} s. Give the start, or name its column, as in {_EXAMPLE}"
                )
            return 0, recording.frames
        if end is None and not (self.column("end", row) or self.column("duration", row)):
            raise BadRow(f"it has no end and no duration. Name one, as in {_EXAMPLE}")
        end = length if end is None else end
        first, stop = round(start * recording.rate), round(end * recording.rate)
        if end > length + _SLACK or first >= min(stop, recording.frames):
            raise BadRow(
                f"the segment from {start:g} s to {end:g} s is empty, or not within its recording "
                f"of {length:g} s. Times are in seconds"
            )
        return first, min(stop, recording.frames)


def refuse_uncut(columns: Columns, table: Mapping[str, Any]) -> None:
    """Raises if the first of these rows names a segment, and holds a longer recording."""
    names = [name for name, column in columns.items() if isinstance(column.type, fields.Audio)]
    roles = ("start", "end", "duration")
    times = [name for role in roles for name in _USUAL_NAMES[role] if name in columns]
    if len(names) != 1 or len(times) < 2:
        return
    row = next(each({name: table[name] for name in (*times, *names)}, 1))
    with contextlib.suppress(BadRow):
        start, end, duration = (SegmentColumns({}).seconds(role, row) for role in roles)
        stated = duration if end is None else end - (start or 0)
        if start is not None and stated is not None and row[names[0]] is not None:
            frames, _, rate = sounds.probe(bytes(row[names[0]]))
            if frames / rate > stated + _SLACK:
                raise Unworkable(
                    f"has {frames / rate:g} s of audio, but the row's times name a segment of "
                    f"{stated:g} s. To store only the segments, pass segments=True; to store "
                    "whole recordings, segments=False",
                    (names[0],),
                )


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
    paths: dict[str, None] = {}
    # A table or a row that cannot be read is left for the conversion to report.
    with contextlib.suppress(InputError), read_errors("the input"):
        for piece in source.pieces(Context(max(1, source.size), {}, list, {}, False)):
            for _, row, _ in parsed_rows(piece):
                with contextlib.suppress(BadRow, ValueError):
                    value = _recording_in(row, columns)[1]
                    if isinstance(value, bytes):  # the table holds the audio itself
                        return []
                    paths[named_location(value, piece.folder)] = None
    return [File(*file) for file in map(listing.find_file, paths) if file]


def _recording_in(row: Any, columns: SegmentColumns) -> tuple[str, str | bytes]:
    """The column of the recording, and its path or its bytes."""
    if not isinstance(row, dict):
        raise row if isinstance(row, BadRow) else BadRow("the row is not an object")
    name = columns.column("path", row) or ""
    value = field_paths.value_of(name, row)
    if not isinstance(value, str | bytes | os.PathLike):
        raise BadRow(f'field "{name}" must be the path of a recording, not {value!r:.40}')
    return name, value if isinstance(value, bytes) else os.fspath(value)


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
                audio = self._content(value)
        except InputError:  # a decoder is not installed
            raise
        except ValueError as error:
            raise BadRow(f'field "{name}": {error}') from None
        return field_paths.with_value(row, path, sounds.AudioFile(audio)), audio

    def _content(self, value: str | bytes) -> bytes:
        return value if isinstance(value, bytes) else read_named(value, self.folder)

    def _recording(self, value: str | bytes, held: dict[str | bytes, Cutter]) -> Cutter:
        """The latest ones are held, so that a lossy one is not decoded for each of its rows."""
        recording = held.pop(value, None)
        if recording is None:
            path = "" if isinstance(value, bytes) else named_location(value, self.folder)
            recording = Cutter(path if os.path.isfile(path) else self._content(value))
        while held and (
            len(held) >= _MOST_HELD_RECORDINGS
            or sum(each.held_bytes for each in (recording, *held.values())) > _MOST_HELD_BYTES
        ):
            del held[next(iter(held))]
        held[value] = recording
        return recording
