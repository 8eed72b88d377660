"""Decides which archives stand for the files that they hold."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence

from jaxfeed.conversion.finding.conventions import README, is_named_as
from jaxfeed.conversion.finding.splits import is_split, meaning, split_word
from jaxfeed.conversion.formats import registry, webdataset
from jaxfeed.conversion.reading import archives
from jaxfeed.conversion.reading.archives import Member
from jaxfeed.conversion.reading.base import Format, Input, read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.support import checks
from jaxfeed.support.paths import natural

_FIRST_MEMBERS = 64
_MOST_CORPORA = 8  # with more names before the first dot, they are the keys of samples
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tbz2|txz|tar(\.\w+)?)$", re.IGNORECASE)
# A file of one of these formats holds many records, so it is not a field of one.
_TABLES = ("csv", "tsv", "jsonl", "parquet", "arrow", "tfrecord", "array_record", "webdataset")


def among(files: Sequence[File], format: Format | None) -> set[str]:
    """The URLs of those files that are archives, rather than WebDatasets or npz files."""
    series: dict[str, list[File]] = {}
    for file in files:
        if file.suffix == "zip" or file.suffix in archives.TAR_SUFFIXES:
            series.setdefault(re.sub(r"[0-9]+", "", file.url), []).append(file)
        elif len(files) == 1 and not file.suffix and archives.is_zip(file):
            series[file.url] = [file]
    # Numbered files are alike, so the first speaks for a thousand.
    return {
        file.url
        for some in series.values()
        if _is_archive(some[0], format, is_series=len(some) > 1)
        for file in some
    }


def _is_archive(file: File, format: Format | None, is_series: bool) -> bool:
    registry.refuse_pointers([file])
    if file.suffix not in archives.TAR_SUFFIXES:
        if format is not None:
            return format.name != "npz"
        names = archives.members(file)
        return not names or not all(re.fullmatch(r"[^/]+\.npy", name) for name in names)
    if format is not None and format.name == "webdataset":
        return False
    with read_errors(file.url):
        samples = webdataset.fields_by_key(file, _FIRST_MEMBERS)
        if not is_series and not _have_several_fields(samples):
            samples = webdataset.fields_by_key(file)
    return _are_plain_files(samples, is_series) or (format is not None and not is_series)


def _have_several_fields(samples: Mapping[str, list[str]]) -> bool:
    return 2 * sum(len(fields) > 1 for fields in samples.values()) > len(samples)


def _are_plain_files(samples: Mapping[str, list[str]], is_series: bool) -> bool:
    # "train.json" and "test.json" are files of records, where "train_001.json" is a sample.
    keys = [key.rpartition("/")[2] for key in samples]
    if keys and all(split_word(key) and not re.search(r"[0-9]", key) for key in keys):
        return True
    few = not is_series and len(samples) <= _MOST_CORPORA
    if few and any(map(_are_parts_of_a_corpus, keys, samples.values())):
        return True
    if _have_several_fields(samples):
        return False
    files = [File(f"/{key}.{field}", 0, "") for key, fields in samples.items() for field in fields]
    files = [file for file in files if not is_named_as(README, file.name)]
    formats = {format.name for file in files if (format := registry.by_suffix(file))}
    if formats.intersection(_TABLES):
        return True
    if is_series:
        return False
    if len(files) == 1:
        return not files[0].name[0].isdigit()
    return len({file.folder for file in files}) > 1


def _are_parts_of_a_corpus(key: str, fields: list[str]) -> bool:
    """Such as "ptb.train.txt" and "ptb.test.txt", or "news.de.jsonl" and "news.en.jsonl"."""
    if key.isdigit() or len(fields) < 2:
        return False
    if len(set(map(meaning, fields)) - {None}) > 1:
        return True
    formats = {registry.by_suffix(File(f"/{key}.{field}", 0, "")) for field in fields}
    return len(formats) == 1 and all(each and each.name in _TABLES for each in formats)


def opened(
    root: str, files: Mapping[str, File], format: Format | None
) -> tuple[dict[str, File], dict[str, str]]:
    """The files of a folder as if its archives were unpacked; and the archives left out, by URL.

    An archive of one file stands for that file. Any other is a folder, named as it is.
    """
    loose = {name: file for name, file in files.items() if not _ARCHIVE_SUFFIX.search(name)}
    if len(loose) == len(files):
        return loose, {}
    data = [file for file in loose.values() if _is_data(file, format)]
    if format and data:
        return dict(files), {}
    nested = [f for name, f in files.items() if name not in loose and isinstance(f, Member)]
    if zipped := [file for file in nested if file.suffix == "zip"]:
        if data and not any(split_word(file.name) for file in zipped):
            return dict(files), {}
        raise InputError(
            f"{zipped[0].url} is an archive inside an archive. Unpack the outer one first."
        )
    urls = among([file for name, file in files.items() if name not in loose], format)
    result = {name: file for name, file in files.items() if file.url not in urls}
    unpacked = {(file.name, file.size) for file in loose.values()}
    left_out = {}
    for name, archive in files.items():
        if archive.url not in urls:
            continue
        members = archives.members(archive)
        wanted = [member for member in members.values() if _is_data(member, format)]
        if data and all((member.name, member.size) in unpacked for member in wanted):
            left_out[archive.url] = "it is unpacked already" if wanted else "it holds no data"
            continue
        plain = _ARCHIVE_SUFFIX.sub("", name)
        is_one_file = len(members) == 1 and "." in os.path.basename(plain)
        if data and not is_one_file and not split_word(os.path.basename(plain)):
            raise InputError(
                f"{root} holds data both in {name} and outside it, as in {data[0].name}. Unpack "
                "it, convert the archive itself, or pass "
                f'format="{registry.detect(data[0]).name}" to leave it out.'
            )
        for inner, member in members.items():
            path = plain if is_one_file else f"{plain}/{inner}"
            if result.setdefault(path, member) is not member:
                raise InputError(
                    f"{member.url} differs from {result[path].url}, which has its name. "
                    "Remove one, or convert the archive itself."
                )
    return {name: result[name] for name in sorted(result, key=natural)}, left_out


def _is_data(file: File, format: Format | None) -> bool:
    if is_named_as(README, file.name):
        return False
    return file.suffix in format.suffixes if format else registry.by_suffix(file) is not None


def refuse_splits_within_tars(source: Input) -> None:
    """Looks at the first and the last local tar of a WebDataset."""
    if source.format != "webdataset":
        return
    tars = list(dict.fromkeys([source.files[0], source.files[-1]]))
    found = sorted(
        {name for file in tars if archives.is_local(file) for name in _split_folders_in(file)}
    )
    if len(set(map(meaning, found))) > 1:
        choices = " and ".join(
            f'format_options={json.dumps({"folder": name})}, split="{split_word(name)}"'
            for name in found[:4]
        )
        raise InputError(
            f"The samples of {checks.listing([file.url for file in tars])} lie in the folders "
            f"{checks.listing(found)}, which are named as different splits. Convert one at a time, "
            f'with {choices}. To join them, pass format_options={{"folder": ""}}.'
        )


def _split_folders_in(tar: File) -> set[str]:
    """The folders in it that are named as splits."""

    def among(most: int | None) -> set[str]:
        keys = webdataset.fields_by_key(tar, most)
        return set(filter(is_split, {p for key in keys for p in key.split("/")[:-1]}))

    with read_errors(tar.url):
        return among(None) if among(_FIRST_MEMBERS) else set()  # which spares most tars a pass
