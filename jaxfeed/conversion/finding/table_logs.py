"""Tables whose log says which of their files count. Delta is read; others are refused by name."""

from __future__ import annotations

import json
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

from jaxfeed.conversion.finding.base import folder_values
from jaxfeed.conversion.reading.base import read_errors
from jaxfeed.conversion.reading.files import File
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.files.stores import open_store

_LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_ICEBERG = re.compile(r"(.*/)?metadata/[^/]+\.metadata\.json(\.gz)?")
_HUDI = re.compile(r"(.*/)?[0-9a-f-]{36}-\d+_\d+-\d+-\d+_\d{14,17}\.parquet")
_REMEDY = "Export it as plain Parquet files with the library that wrote it, and convert those."


def outdated(root: str, files: Mapping[str, File]) -> dict[str, str]:
    """The files below `root` that hold no present rows of a table, each with the reason."""
    for name in files:
        for kind, pattern in (("an Iceberg", _ICEBERG), ("a Hudi", _HUDI)):
            if pattern.fullmatch(name):
                raise InputError(
                    f"{root} holds {kind} table ({name}), whose files include rows that were "
                    f"deleted or replaced. {_REMEDY}"
                )
    reasons = {}
    logged = (name for name in files if f"/{_LOG}/" in f"/{name}")
    for prefix in {name.partition(f"{_LOG}/")[0] for name in logged}:
        table = {n.removeprefix(prefix): f for n, f in files.items() if n.startswith(prefix)}
        live = _live_files(f"{root}/{prefix}"[:-1], table)
        for name in table.keys() - live:
            is_log = name.startswith(f"{_LOG}/")
            reasons[prefix + name] = "the Delta log" if is_log else "not in the Delta table"
    return reasons


def outdated_by_log_above(files: Mapping[str, File]) -> dict[str, str]:
    """The same for a part of a table, such as one partition or the matches of a glob."""
    unread: dict[str, str] = {}
    folders = {file.folder for file in files.values() if file.suffix == "parquet"}
    for table in set(map(_above_partitions, folders)):
        if any(open_store(table).list(_LOG)):
            whole = {file.url[len(table) + 1 :]: File(*file) for file in listing.walk(table)}
            reasons = {whole[name].url: why for name, why in outdated(table, whole).items()}
            unread |= {n: reasons[file.url] for n, file in files.items() if file.url in reasons}
    return unread


def _above_partitions(folder: str) -> str:
    parent, _, name = folder.rpartition("/")
    is_inside = "=" in name or name == _LOG
    return _above_partitions(parent) if is_inside and not parent.endswith("/") else folder


def _live_files(root: str, files: Mapping[str, File]) -> set[str]:
    live: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    try:
        for actions in _changes(root, files):
            for action in actions:
                if action.get("metaData"):
                    settings = dict(action["metaData"].get("configuration") or {})
                if action.get("sidecar"):
                    raise _refusal(root, "it has a checkpoint with sidecar files")
                if action.get("remove"):
                    live.pop(urllib.parse.unquote(action["remove"]["path"]), None)
            # Within one commit, a file that is both removed and added stays.
            for added in (action["add"] for action in actions if action.get("add")):
                live[urllib.parse.unquote(added["path"])] = added
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise _refusal(root, f"its log is damaged ({error!r})") from error
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _refusal(root, "it maps its column names")
    for name, added in live.items():
        if added.get("deletionVector"):
            raise _refusal(root, "it deletes rows with deletion vectors")
        if name not in files:
            raise _refusal(root, f"its file {name} is missing")
        if dict(added.get("partitionValues") or {}).keys() - folder_values(name).keys():
            raise _refusal(root, "its folders are not named after its partitions")
    if not live:
        raise InputError(f"The Delta table {root} is empty.")
    return set(live)


def _changes(root: str, files: Mapping[str, File]) -> Iterator[list[Any]]:
    """The actions of the latest whole checkpoint, and then those of each later commit."""
    commits: dict[int, File] = {}
    checkpoints: dict[tuple[int, int], list[File]] = {}
    for name, file in files.items():
        if name == f"{_LOG}/{file.name}":
            if found := _COMMIT.fullmatch(file.name):
                commits[int(found[1])] = file
            elif found := _CHECKPOINT.fullmatch(file.name):
                checkpoints.setdefault((int(found[1]), int(found[2] or 1)), []).append(file)
    whole = {version: some for (version, parts), some in checkpoints.items() if len(some) == parts}
    start = max(whole, default=-1)
    if whole:
        yield [action for file in whole[start] for action in _checkpoint(file)]
    for version in range(start + 1, max(commits, default=start) + 1):
        if version not in commits:
            raise _refusal(root, f"version {version} is missing from its log")
        with read_errors(commits[version].url):
            actions = [json.loads(line) for line in commits[version].read().splitlines() if line]
        yield actions


def _checkpoint(file: File) -> list[Any]:
    import pyarrow.parquet as pq

    with read_errors(file.url), file.open() as content:
        reader = pq.ParquetFile(content)
        wanted = [
            name for name in reader.schema_arrow.names if name in ("add", "metaData", "sidecar")
        ]
        return list(reader.read(wanted, use_threads=False).to_pylist())


def _refusal(root: str, reason: str) -> InputError:
    return InputError(f"Cannot read the Delta table {root}: {reason}. {_REMEDY}")
