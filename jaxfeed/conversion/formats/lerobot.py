"""LeRobot's folders, of v2 and v3: a record for each episode, with its cameras as they are."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfeed.conversion.reading.base import (
    BadRow,
    Context,
    Input,
    Item,
    Options,
    Piece,
    Report,
    read_errors,
)
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.media import video_scan
from jaxfeed.media.errors import DecodeError
from jaxfeed.media.videos import IndexedVideo, VideoFile
from jaxfeed.storage.format.frames import FrameFile
from jaxfeed.support import checks

INFO = "meta/info.json"
_PLACEHOLDER = re.compile(r"\{(\w+)(?::0?(\d{1,2})d)?\}")


class _Camera(NamedTuple):
    file: File
    start: float | None  # of the episode in a file that holds several, in seconds


class _Episode(NamedTuple):
    number: int
    steps: int
    tasks: list[str]
    table: File
    cameras: dict[str, _Camera]


def from_folder(
    root: str, files: Mapping[str, File], options: Options
) -> dict[str | None, Input] | None:
    """None for a folder of another kind."""
    if INFO not in files:
        return None
    with read_errors(files[INFO].url):
        info = json.loads(files[INFO].read())
    if not isinstance(info, dict) or "codebase_version" not in info:
        return None
    checks.known_keys("format_options for lerobot", options, ())
    if not str(info["codebase_version"]).startswith(("v2.", "v3.")):
        raise InputError(
            f"{root} is a LeRobot dataset of {info['codebase_version']}, and jaxfeed reads v2 and "
            "v3. Convert it with lerobot's own scripts first."
        )
    try:
        episodes, splits = _episodes(root, files, info), _splits(info)
    except (KeyError, TypeError) as error:
        raise InputError(f"The files in {root}/meta lack {error}. Get them again.") from error
    described = [file for name, file in files.items() if name.startswith("meta/")]

    def input_of(some: list[_Episode]) -> Input:
        cameras = (camera.file for each in some for camera in each.cameras.values())
        read = list(dict.fromkeys([*described, *(each.table for each in some), *cameras]))
        size = sum(file.size for file in read) // max(1, len(some))

        def pieces(context: Context) -> list[Piece]:
            step = max(1, context.piece_bytes // max(1, size))
            starts = range(0, len(some), step)
            return [_EpisodesPiece(root, info, some[at : at + step], size) for at in starts]

        return Input.of_files(read, pieces)

    if len(splits) < 2:  # its one range is often out of date
        return {None: input_of(episodes)}
    if left := [e.number for e in episodes if sum(e.number in r for r in splits.values()) != 1]:
        raise InputError(f"In {root}/{INFO}, episode {left[0]} is in no split, or in several.")
    return {name: input_of([e for e in episodes if e.number in r]) for name, r in splits.items()}


def _splits(info: dict[str, Any]) -> dict[str, range]:
    ranges = {
        name: re.fullmatch(r"(\d+):(\d+)", text) for name, text in info.get("splits", {}).items()
    }
    return {name: range(int(r[1]), int(r[2])) if r else range(0) for name, r in ranges.items()}


def _episodes(root: str, files: Mapping[str, File], info: dict[str, Any]) -> list[_Episode]:
    def file_at(template: str, row: dict[str, Any], prefix: str, **values: Any) -> File:
        number = values["episode_index"] = row["episode_index"]
        values["episode_chunk"] = number // info.get("chunks_size", 1000)
        values |= {key: row.get(f"{prefix}/{key}") for key in ("chunk_index", "file_index")}
        # Not `str.format`, which would look up whatever attributes the template names.
        name = _PLACEHOLDER.sub(lambda at: str(values[at[1]]).zfill(int(at[2] or 0)), template)
        if name not in files:
            raise InputError(f"{root} lacks {name}, which an episode needs. Get the file.")
        return files[name]

    cameras = [name for name, feature in info["features"].items() if feature["dtype"] == "video"]
    for name in cameras:
        about = info["features"][name].get("info") or {}
        if about.get("is_depth_map") or about.get("video.is_depth_map"):
            raise InputError(
                f"The camera {name!r} in {root} holds depths, which RGB would lose. To convert "
                f"the rest, take that feature out of {INFO}."
            )
    episodes = []
    for row in _episode_rows(root, files):
        own = {}
        for name in cameras:
            file = file_at(info["video_path"], row, f"videos/{name}", video_key=name)
            own[name] = _Camera(file, row.get(f"videos/{name}/from_timestamp"))
        table = file_at(info["data_path"], row, "data")
        episodes.append(_Episode(row["episode_index"], row["length"], row["tasks"], table, own))
    return sorted(episodes, key=lambda episode: episode.number)


def _episode_rows(root: str, files: Mapping[str, File]) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet

    described = (file for name, file in files.items() if name.startswith("meta/episodes/"))
    tables = [file for file in described if file.suffix == "parquet"]
    for file in tables:
        with read_errors(file.url), file.open() as content:
            table = pyarrow.parquet.ParquetFile(content)
            names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
            yield from table.read(names).to_pylist()
    if not tables:
        file = files["meta/episodes.jsonl"]
        with read_errors(file.url):
            yield from map(json.loads, filter(bytes.strip, file.read().splitlines()))


class _EpisodesPiece(Piece):
    def __init__(
        self, root: str, info: dict[str, Any], episodes: list[_Episode], size: int
    ) -> None:
        self.name, self.size = root, size * len(episodes)
        self._features, self._fps, self._episodes = info["features"], info["fps"], episodes

    def where(self, number: int) -> str:
        return f"{self.name}, episode {number}"

    def read(self, report: Report) -> Iterator[Item]:
        import pyarrow.compute
        import pyarrow.parquet

        size, file, table = self.size // len(self._episodes), None, None
        for episode in self._episodes:
            if table is None or episode.table != file:
                file = episode.table
                with read_errors(file.url), file.open() as content:
                    table = pyarrow.parquet.ParquetFile(content).read()
            own = table.filter(pyarrow.compute.field("episode_index") == episode.number)
            try:
                yield episode.number, self._record(episode, own), size
            except BadRow as error:
                yield episode.number, error, size
            report(size)

    def _record(self, episode: _Episode, table: Any) -> dict[str, Any]:
        if len(table) != episode.steps or not len(table):
            raise BadRow(f"it should have {episode.steps} steps, but has {len(table)}")
        steps = {name: self._column(name, table[name].to_pylist()) for name in table.column_names}
        for name, camera in episode.cameras.items():
            try:
                steps[name] = self._video(camera, steps["timestamp"].astype(np.float64).ravel())
            except DecodeError as error:
                raise BadRow(f"{camera.file.url} cannot be read as a video: {error}") from None
        return {"task": "\n".join(sorted(episode.tasks)), "steps": steps}

    def _column(self, name: str, values: list[Any]) -> Any:
        dtype = self._features.get(name, {}).get("dtype", "")
        if dtype == "image":
            return [FrameFile(value["bytes"] or b"") for value in values]
        if re.fullmatch(r"bool|(float|u?int)\d+", dtype) and None not in values:
            return np.array(values, dtype)
        return values

    def _video(self, camera: _Camera, times: Any) -> VideoFile:
        """The frame that is nearest to each step's time, which is the one that LeRobot gives."""
        half_step = 0.5 / self._fps
        if camera.start is None:
            file = video_scan.scanned(camera.file.read())
        else:
            times = times + camera.start
            with camera.file.open() as content:
                file, first = video_scan.excerpt(content, times[0], times[-1] + half_step)
            times += IndexedVideo.in_memory(file).time_of(0) - first
        video = IndexedVideo.in_memory(file)
        numbers = np.array([video.frame_at(time + half_step) for time in times])
        is_far = np.abs([video.time_of(number) for number in numbers] - times) > half_step
        if is_far.any():
            raise DecodeError(f"it has no frame at the time of step {is_far.argmax()}")
        return video_scan.with_only(file, numbers)
