"""The files that only come along with data. Every other file is read, or the folder is refused."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from jaxfeed.conversion.finding.base import Folder, splits_for
from jaxfeed.conversion.finding.splits import split_word, stem
from jaxfeed.conversion.formats import media, registry
from jaxfeed.conversion.reading.base import read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks

SCRATCH, README, CODE = "a writer's scratch", "a README or licence", "code or settings"
DESCRIPTION, ILLUSTRATION = "it describes the data", "an illustration"

_PAPERS = "readme|licen[sc]e|copying|changelog|citation|notice|authors|contributing"
# Each pattern matches the end of a path, from a slash on.
_CONVENTIONS = {
    SCRATCH: r"(_temporary|_logs|_tmp([._][^/]*)?|_spark_metadata|_(committed|started)_[^/]+"
    r"|beam-temp-[^/]+|_SUCCESS|_(common_)?metadata|[^/]*_\$folder\$|@eaDir|\$RECYCLE\.BIN|Icon\r"
    r"|cache-[0-9a-f]{16}[^/]*\.arrow|[^/]*\.incomplete\w*)(/.*)?"
    r"|[^/]*(\.(tmp|temp|part|partial|crdownload|inprogress|_COPYING_|crc|lock|bak|orig|swp)|~)",
    # "license-plates.md" and "notice.txt" may well be documents. "NOTICE.txt" is not.
    README: rf"(?i:({_PAPERS})|(readme|licen[sc]e|changelog|contributing)\.(md|rst|html|pdf)"
    rf"|(readme|licen[sc]e)\.txt|citation\.(cff|bib))|README[-._][\w.-]*(md|rst|txt)"
    rf"|({_PAPERS.upper()})([-._][A-Z][A-Z0-9.-]*)?(\.(?i:md|rst|txt|html|pdf))?",
    CODE: r"[^/]*\.(?i:py|ipynb|r|sh|ya?ml|toml|ini|cfg|log|md5|sha\d+|dvc|cff|bib)"
    r"|Makefile|Dockerfile|(MD5|SHA\d+)SUMS(\.txt)?",
    DESCRIPTION: r"(?i:dataset_infos?|(dataset-)?metadata|manifest|config|stats|info|schema|index"
    r"|sizes|state|croissant|datapackage|[^/]*_stats)\.json",
    ILLUSTRATION: r"(?i:(assets|docs?|figs?|figures|plots|screenshots)/.*|(logo|cover|banner"
    r"|preview|teaser|overview|thumbnail|folder|screenshot|fig(ure)?|plot)([-_ \d][^/]*)?\.\w+)",
}
_PATTERNS = {reason: re.compile(f"(?:^|/)(?:{text})\\Z") for reason, text in _CONVENTIONS.items()}
# Formats that hold data, but that jaxfeed does not read. Such a file is never a note.
_OTHER_DATA = frozenset(
    "xlsx xls xlsm ods h5 hdf5 pkl pickle pt pth mat sqlite db avro orc xml bin dat data sav dta "
    "rds rdata rar 7z zip tar tgz safetensors gz".split()
)
_PART = re.compile(r"part(-[mr])?-\d+(-of-\d+)?(\.gz)?")
_MOST_NOTES, _MOST_NOTE_BYTES = 3, 256 << 10
_MOST_DESCRIPTION_BYTES = 16 << 20
_MOST_SNIFFED = 4096
_UNKNOWN = "of no known format"


def is_named_as(reason: str, name: str) -> bool:
    """Whether a path follows the convention for this reason to leave a file out."""
    return _PATTERNS[reason].search(name) is not None


class Data(NamedTuple):
    format: str
    names: list[str]
    left_out: dict[str, str]  # why each other file is no data, by name


def data_files(folder: Folder) -> Data:
    """The files that hold a folder's data. It raises unless they are of one format."""
    files = folder.files
    left_out = _by_name_alone(files)
    names = [name for name in files if name not in left_out]
    if folder.format:
        kind, chosen = folder.format.name, folder.format.suffixes
        data = {name for name in names if files[name].suffix in chosen} or set(names)
        data |= set(_bare_files_of(kind, files, names))
        left_out |= {name: f"not {kind}" for name in names if name not in data}
        return Data(kind, [name for name in names if name in data], left_out)
    found = _by_format(files, names)
    for kind in registry.MEDIA:
        if kind in found and _only_illustrate(kind, found):
            left_out |= dict.fromkeys(found.pop(kind), ILLUSTRATION)
    main = [kind for kind in found if kind not in ("text", _UNKNOWN)] or ["text"]
    if len(main) > 1 or main[0] not in found:
        raise _several_formats(folder, found)
    others = [name for kind, some in found.items() if kind != main[0] for name in some]
    if not _are_notes(files, others, found[main[0]], main[0] in registry.MEDIA):
        raise _several_formats(folder, found)
    return Data(main[0], found[main[0]], left_out | dict.fromkeys(others, "a note"))


def _by_name_alone(files: Mapping[str, File]) -> dict[str, str]:
    """Nothing, if no file would be left."""
    left_out = {name: why for why in (CODE, README) for name in files if is_named_as(why, name)}
    suspects = [name for name in files if is_named_as(DESCRIPTION, name)]
    rest = [files[name] for name in files.keys() - left_out.keys() - set(suspects)]
    sibling = min((file for file in rest if _format_by_suffix(file) == "jsonl"), default=None)
    if suspects and (sibling or not rest):  # beside JSON data, their content decides
        fields = _keys_of_one_object(sibling) if sibling else None
        suspects = [n for n in suspects if _keys_of_one_object(files[n]) not in (None, fields)]
    left_out |= dict.fromkeys(suspects, DESCRIPTION)
    return left_out if len(left_out) < len(files) else {}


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


def _format_by_suffix(file: File) -> str:
    """JSON and JSON Lines count as one format."""
    found = registry.by_suffix(file)
    return _UNKNOWN if found is None else "jsonl" if found.name == "json" else found.name


def _by_format(files: Mapping[str, File], names: list[str]) -> dict[str, list[str]]:
    formats = {name: _format_by_suffix(files[name]) for name in names}
    known = [kind for kind in dict.fromkeys(formats.values()) if kind != _UNKNOWN]
    readable = [name for name in names if not media.unreadable_kind(files[name])]
    if not known and readable:
        formats |= dict.fromkeys(readable, registry.detect(files[readable[0]]).name)
    for kind in known:
        if kind != "text" or len(known) == 1:
            formats |= dict.fromkeys(_bare_files_of(kind, files, names), kind)
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(formats[name], []).append(name)
    if "jsonl" in found and all(files[name].suffix == "json" for name in found["jsonl"]):
        found["json"] = found.pop("jsonl")
    return found


def _bare_files_of(kind: str, files: Mapping[str, File], names: list[str]) -> list[str]:
    """The files without a suffix, such as "part-00001", that are of this format."""
    bare = [name for name in names if not files[name].suffix and files[name].size]
    if kind in ("text", "csv", "tsv"):  # no content shows these
        return [name for name in bare if _PART.fullmatch(files[name].name)]
    if kind in registry.MEDIA or len(bare) > _MOST_SNIFFED:
        return []
    inside = {name: registry.by_content(files[name]) for name in bare}
    return [name for name, found in inside.items() if found and kind.startswith(found.name)]


def _only_illustrate(kind: str, found: Mapping[str, list[str]]) -> bool:
    """Whether the media of this kind are a logo and figures, or one picture beside tables."""
    names, others = found[kind], found.keys() - {kind, _UNKNOWN}
    if others and all(is_named_as(ILLUSTRATION, name) for name in names):
        return True
    has_bulk = bool(others - {"text"}) or len(found.get("text", ())) > _MOST_NOTES
    stems = {stem(name) for other in others for name in found[other]}
    return (
        has_bulk and len(names) == 1 and not (own := stem(names[0])).isdigit() and own not in stems
    )


def _are_notes(
    files: Mapping[str, File], names: list[str], data: list[str], is_media: bool
) -> bool:
    """Whether texts and files of no known format only tell about the data: a few small ones do.

    A file that goes with one picture or sound, or a text that lists them, holds their labels.
    """
    if not names:
        return True
    stems = set(map(stem, data))
    if is_media and any(stem(name) in stems for name in names):
        return False
    # "a.xlsx" and "a.idx" go with the table "a.csv". Chapters of a manual are many.
    names = [n for n in names if registry.by_suffix(files[n]) or stem(n) not in stems]
    notes = [files[name] for name in names if files[name].suffix not in ("md", "rst", "pdf")]
    if len(notes) > _MOST_NOTES or any(split_word(note.name) for note in notes):
        return False
    for note in notes:
        if (
            note.size > _MOST_NOTE_BYTES
            or note.suffix in _OTHER_DATA
            or media.unreadable_kind(note)
        ):
            return False
        with read_errors(note.url):
            content = note.read() if is_media and note.suffix else b""
        # A short name may stand in any text, unless it comes with its suffix.
        listed = (stem(name) if len(stem(name)) > 7 else files[name].name for name in data[:64])
        if any(name.encode(errors="ignore") in content for name in listed):
            return False
    return True


def _several_formats(folder: Folder, found: dict[str, list[str]]) -> InputError:
    known = {kind: names for kind, names in found.items() if kind != _UNKNOWN}
    for file in (folder.files[name] for name in found.get(_UNKNOWN, ())):
        if len(known) < 2 and (kind := media.unreadable_kind(file)):
            rest = "".join(f', or pass format="{each}" to leave such files out' for each in known)
            return InputError(f"{media.unreadable(file.url, kind)}{rest}.")
    by_word = {
        word: names
        for names in known.values()
        if len(said := {split_word(name) for name in names}) == 1 and (word := said.pop())
    }
    if len(by_word) == len(known) > 1:
        remedy = f"Say which files are which, as in {splits_for(by_word, folder.files)}."
    else:
        choices = " or ".join(f'format="{kind}"' for kind in known)
        remedy = f"To read only one, pass {choices}, or give a glob."
    if known.keys() & set(registry.MEDIA):
        remedy += (
            ' To keep labels or captions, list them in a metadata.csv with a column "file_name"; '
            'or add the format option "file_name", and read them in a transform.'
        )
    counts = (f"{len(some):,} {kind} ({checks.listing(some, 2)})" for kind, some in found.items())
    return InputError(
        f"{folder.root} holds files of several formats: {'; '.join(counts)}. {remedy}"
    )
