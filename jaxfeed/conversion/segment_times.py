"""Which columns of a manifest name a segment, and which frames they stand for."""

from __future__ import annotations

import contextlib
import datetime
import logging
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.formats.base import BadRow
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.media.sound_cuts import Cutter
from jaxfeed.storage import field_paths
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_USUAL_NAMES = {
    "path": ("audio_filepath", "audio_path", "audio", "file_name", "filename", "file", "path"),
    "start": ("offset", "start", "start_time"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
_EXAMPLE = 'segments={"path": "wav", "start": "from", "end": "to"}'
# Manifests round their times, so a segment may end this many seconds after its recording.
_SLACK = 0.1


@dataclass(frozen=True)
class SegmentColumns:
    """The columns that the user has named. The others are looked for under their usual names."""

    named: dict[str, str]

    @classmethod
    def checked(cls, segments: object) -> SegmentColumns | None:
        if isinstance(segments, bool):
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


def warn_if_uncut(data: Dataset) -> None:
    """For rows that name segments and hold their whole recordings, to judge by the first."""
    schema, columns = data.schema or {}, SegmentColumns({})
    names = [name for name, kind in schema.items() if kind == fields.Audio()]
    times = [
        name
        for role in ("start", "end", "duration")
        for name in _USUAL_NAMES[role]
        if name in schema
    ]
    if len(names) != 1 or len(times) < 2 or not len(data):
        return
    with contextlib.suppress(BadRow, JaxfeedError):
        row = data.keep(*times, f"{names[0]}_rate")[0]
        start, end, duration = (columns.seconds(role, row) for role in ("start", "end", "duration"))
        stated = duration if end is None else end - (start or 0)
        length = data[:1].lengths(names[0])[0] / (row[f"{names[0]}_rate"] or math.inf)
        if start is not None and stated is not None and length > stated + _SLACK:
            _log.warning(
                f"The first record has {length:g} s of audio in {names[0]!r}, but its times name a "
                f"segment of {stated:g} s. To store only the segments, convert with segments=True."
            )
