"""The file that describes a saved view, and how it names the datasets that hold its records."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Callable
from typing import Any

from jaxfeed.datasets.core import tracing
from jaxfeed.datasets.core.nodes import Node, Opening, Source
from jaxfeed.errors import CorruptDataError, InputError
from jaxfeed.files.core.store import Store
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import leaves
from jaxfeed.support.hashing import digest
from jaxfeed.support.paths import is_url

NAME = "view.json"
_FORMAT, _VERSION = "jaxfeed.view", 3
# What a pack under several budgets stores of its `Patterns`.
PATTERN_ARRAYS = ("first_run", "run_kind", "rank", "first_of_kind")

# A node's kind, its options, its fingerprint, and its children as places among the earlier nodes.
Entry = dict[str, Any]


def write(store: Store, description: dict[str, Any]) -> None:
    options = {name for entry in description["nodes"] for name in entry.get("options", ())}
    kinds = {entry["kind"] for entry in description["nodes"]}
    version = _VERSION if (options | kinds) & {"budgets", "max_segments", "index"} else 2
    document = {"format": _FORMAT, "format_version": version} | description
    store.write(NAME, json.dumps(document | {"checksum": digest(document)}, indent=1).encode())


def read(store: Store) -> dict[str, Any] | None:
    """None if the folder holds no saved view."""
    try:
        content = store.read(NAME)
    except FileNotFoundError:
        return None
    try:
        document: dict[str, Any] = json.loads(content)
        if document.get("format") != _FORMAT:
            return None
        is_newer = document["format_version"] > _VERSION
        if not is_newer and document.pop("checksum") != digest(document):
            raise ValueError("its checksum does not match")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CorruptDataError(
            f"{store.root}/{NAME} is damaged or was edited ({error}). Copy it again, or delete "
            "the folder and call save_view again."
        ) from error
    if is_newer:
        raise InputError(
            f"The view {store.root} has format version {document['format_version']}, which is "
            f"newer than the version {_VERSION} that this jaxfeed reads. Upgrade jaxfeed."
        )
    return document


# Opens a source. Of a dataset with several versions, it takes the one with this fingerprint.
Opener = Callable[[Opening, str], Node]


def describe(source: Source, root: str) -> Entry:
    if source.opening is None:
        raise InputError(
            f"save_view needs records that jaxfeed.load can open again, but {source.location!r} "
            "comes from from_source or from_arrays. Convert it first."
        )
    return {
        "opening": source.opening._asdict(),
        "relative_path": _relative(source.opening.path, root),
        "fields": _field_names(source),
        "excluded": source.excluded.tolist() if source.spec.has_excluded_rows else None,
    }


def reopen(entry: Entry, root: str, opener: Opener) -> Node:
    """The relative path comes first, so that a view and its data can move together."""
    opening, problems = Opening(**entry["opening"]), []
    beside = [_resolved(entry["relative_path"], root)] if entry["relative_path"] else []
    for path in dict.fromkeys([*beside, opening.path]):
        try:
            node = opener(opening._replace(path=path), entry["fingerprint"])
        except InputError as error:
            problems.append(str(error))
            continue
        if node.fingerprint == entry["fingerprint"]:
            if _field_names(node) != entry["fields"]:
                node = node.with_only(tuple(entry["fields"])) or node
            excluded = entry["excluded"]
            return node if excluded is None else tracing.exclude(node, excluded)
        problems.append(f"{path} now holds other records, with the fingerprint {node.fingerprint}.")
    raise InputError(
        f"The view {root} was saved from data with the fingerprint {entry['fingerprint']}, which "
        f"is not there. {' '.join(problems)} Put that data back, or save the view again."
    )


def _field_names(node: Node) -> list[str]:
    return [field_paths.name_of(path) for path, _ in leaves(node.spec.columns or {})]


def _place_and_path(location: str) -> tuple[str, str]:
    """The bucket or server, which is "" for a disk, and the path in it."""
    if not is_url(location):
        return "", os.path.realpath(location)
    scheme, _, rest = location.partition("://")
    bucket, _, path = rest.partition("/")
    return f"{scheme}://{bucket}", f"/{path}"


def _relative(location: str, root: str) -> str | None:
    (place, path), (own_place, own_path) = _place_and_path(location), _place_and_path(root)
    return posixpath.relpath(path, own_path) if place == own_place else None


def _resolved(relative_path: str, root: str) -> str:
    place, path = _place_and_path(root)
    return place + posixpath.normpath(posixpath.join(path, relative_path))
