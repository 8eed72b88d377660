"""Sorts the files of a folder into data of each kind, and what only comes along with data."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from jaxfeed.conversion.formats import detection, media
from jaxfeed.conversion.formats.files import File
from jaxfeed.conversion.formats.registry import FORMATS
from jaxfeed.conversion.layouts import split_names
from jaxfeed.conversion.layouts.base import Folder

SCRATCH = "a writer's scratch"
PAPERWORK = "paperwork"

_SCRATCH = re.compile(
    r"_temporary|_logs|_tmp([._].*)?|_spark_metadata|_(committed|started)_.+|beam-temp-.+|_SUCCESS"
    r"|_(common_)?metadata|.*_\$folder\$|cache-[0-9a-f]{16}.*\.arrow|@eaDir|\$RECYCLE\.BIN|Icon\r"
    r"|.*\.incomplete\w*"
)
_SCRATCH_FILE = re.compile(
    r".*(\.(tmp|temp|part|partial|crdownload|inprogress|_COPYING_|crc|lock|bak|orig|swp)|~)"
)
_PAPERS = "readme|licen[sc]e|copying|changelog|citation|notice|authors|contributing"
# "notice.txt" and "license-3.txt" may well be documents of a corpus. "NOTICE.txt" is not.
_PAPERWORK = re.compile(
    rf"(?i:({_PAPERS})([-._][a-z-]+)*\.(md|rst|cff|bib|html|pdf)|({_PAPERS})"
    rf"|(readme|licen[sc]e)\.txt)|({_PAPERS.upper()})([-._][A-Za-z][\w.-]*)?(?<!\d)\.(?i:txt)"
    rf"|({_PAPERS.upper()})[-_][A-Z][A-Z0-9-]*|README\.\w+\.txt"
)
_DESCRIPTION = re.compile(
    r"(dataset_infos?|(dataset-)?metadata|manifest|config|stats|info|schema|index|sizes|state"
    r"|croissant|datapackage|.*_stats)\.json",
    re.IGNORECASE,
)
_PICTURE = re.compile(
    r"(.*/)?((assets|docs?|figs?|figures|plots|screenshots)/.*"
    r"|(logo|cover|banner|preview|teaser|overview|thumbnail|folder|screenshot|fig(ure)?|plot)"
    r"([-_ \d][^/]*)?\.\w+)",
    re.IGNORECASE,
)
_PART = re.compile(r"part(-[mr])?-\d+(-of-\d+)?(\.gz)?")
_MOST_NOTES = 3
_MOST_NOTE_BYTES = 256 << 10
_MOST_DESCRIPTION_BYTES = 16 << 20
_MOST_SNIFFED = 4096


def is_scratch(name: str) -> bool:
    """Whether a writer left this file, or a folder above it, for its own use."""
    parts = name.split("/")
    return bool(_SCRATCH_FILE.fullmatch(parts[-1])) or any(map(_SCRATCH.fullmatch, parts))


def is_paperwork(file: File) -> bool:
    return bool(_PAPERWORK.fullmatch(file.name))


class Kinds(NamedTuple):
    """The names of a folder's data files by their format, and why each other file is none."""

    data: dict[str, list[str]]
    others: dict[str, str]

    @property
    def tables(self) -> list[str]:
        """The formats present that are neither media nor plain text."""
        return [kind for kind in self.data if kind not in (*detection.MEDIA, "text")]


def sort(folder: Folder) -> Kinds:
    """JSON and JSON Lines count as one kind. With a chosen format, that is the only kind."""
    if "kinds" not in folder.memo:
        folder.memo["kinds"] = _sort(folder)
    found: Kinds = folder.memo["kinds"]
    return found


def _sort(folder: Folder) -> Kinds:
    files = folder.files
    others = {name: PAPERWORK for name, file in files.items() if is_paperwork(file)}
    others |= dict.fromkeys(_descriptions(files, others), "it describes the data")
    if len(others) == len(files):
        others = {}
    names = [name for name in files if name not in others]
    if folder.format:
        chosen = [name for name in names if files[name].suffix in folder.format.suffixes]
        data = {folder.format.name: chosen or names}
        if chosen and folder.format.name not in (*detection.MEDIA, "text"):
            family = _family(folder.format.name)
            chosen += [name for name in _bare(files, names) if _kind_inside(files[name]) == family]
        reason = f"not {folder.format.name}"
    else:
        data = _by_kind(files, names)
        reason = "of no known format"
    if len(data) == 1 and data.keys() <= {"text", "csv", "tsv"}:
        # No content shows these formats. Hadoop's and Beam's parts are data by their names.
        next(iter(data.values())).extend(n for n in names if _PART.fullmatch(files[n].name))
    kind_of = {name: kind for kind, some in data.items() for name in some}
    others |= {name: reason for name in names if name not in kind_of}
    return Kinds({kind: [n for n in names if kind_of.get(n) == kind] for kind in data}, others)


def _family(format: str) -> str:
    return "jsonl" if format == "json" else format


def _bare(files: Mapping[str, File], names: list[str]) -> list[str]:
    """The files without a suffix, such as "part-00001", if they are few enough to look into."""
    bare = [name for name in names if not files[name].suffix and files[name].size]
    return bare if len(bare) <= _MOST_SNIFFED else []


def _kind_inside(file: File) -> str | None:
    found = detection.by_content(file)
    return found and _family(found.name)


def _by_kind(files: Mapping[str, File], names: list[str]) -> dict[str, list[str]]:
    data: dict[str, list[str]] = {}
    for name in names:
        if format := detection.by_suffix(files[name]):
            data.setdefault(format.name, []).append(name)
    if "json" in data and "jsonl" in data:
        data["jsonl"] += data.pop("json")
    if not data:
        readable = [name for name in names if unreadable_kind(files[name]) is None]
        return {detection.detect(files[readable[0]]).name: readable} if readable else {}
    for name in _bare(files, names):
        inside = _kind_inside(files[name])
        for kind in data:
            if _family(kind) == inside:
                data[kind].append(name)
    return data


def unreadable_kind(file: File) -> str | None:
    """ "image", "audio" or "video" for a media file that jaxfeed cannot decode."""
    return next((kind for kind, some in media.UNREADABLE.items() if file.suffix in some), None)


def _descriptions(files: Mapping[str, File], paperwork: Mapping[str, str]) -> list[str]:
    """Files such as "config.json". Beside JSON data, their content decides and not their name."""
    suspects = [name for name, file in files.items() if _DESCRIPTION.fullmatch(file.name)]
    if not suspects:
        return []
    suffixes = FORMATS["json"].suffixes | FORMATS["jsonl"].suffixes
    rest = [files[name] for name in files.keys() - paperwork.keys() - set(suspects)]
    sibling = min((file for file in rest if file.suffix in suffixes), default=None)
    if rest and sibling is None:
        return suspects
    fields = _keys_of_one_object(sibling) if sibling else None
    return [name for name in suspects if _keys_of_one_object(files[name]) not in (None, fields)]


def _keys_of_one_object(file: File) -> set[str] | None:
    """None for a file of many records. A value that cannot be a record has no keys."""
    with contextlib.suppress(ValueError, OSError, EOFError, RecursionError):
        content = file.head(_MOST_DESCRIPTION_BYTES)
        value = json.loads(content) if content.strip() else {}
        if isinstance(value, dict):
            return set(value)
        if not (isinstance(value, list) and value and isinstance(value[0], dict)):
            return set()
    return None


def are_illustrations(names: list[str]) -> bool:
    """Whether these media files only come along with data: one alone, or a logo and figures."""
    if len(names) == 1 and not split_names.stem(names[0]).isdigit():
        return True
    return all(map(_PICTURE.fullmatch, names))


def only_illustrate(kind: str, data: Mapping[str, list[str]]) -> bool:
    """Whether the media of this kind illustrate the tables or texts beside them."""
    names = data[kind]
    if all(map(_PICTURE.fullmatch, names)):
        return True
    others = [name for other, some in data.items() if other != kind for name in some]
    # One picture is no dataset, unless the rest is its caption or a few notes.
    is_described = split_names.stem(names[0]) in map(split_names.stem, others)
    has_bulk = len(others) > _MOST_NOTES or data.keys() - {kind, "text"}
    return are_illustrations(names) and not is_described and bool(has_bulk)


def are_notes(folder: Folder, names: list[str]) -> bool:
    """Whether these text files beside tables are about them, and no corpus of their own."""
    plain = [name for name in names if folder.files[name].suffix not in ("md", "rst")]
    return (
        len(plain) <= _MOST_NOTES
        and all(folder.files[name].size <= _MOST_NOTE_BYTES for name in names)
        and not any(split_names.is_named_as_split(name) for name in plain)
    )
