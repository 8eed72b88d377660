"""How a saved view names the datasets that hold its records, and finds them again."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable

from jaxfeed.datasets import exclusions
from jaxfeed.datasets.nodes import Node, Opening, Source
from jaxfeed.datasets.saved_views.description import Entry
from jaxfeed.errors import InputError
from jaxfeed.storage import field_paths
from jaxfeed.storage.columns import leaves
from jaxfeed.support.paths import is_url

# Opens a source. Of a dataset with several versions, it takes the one with this fingerprint.
Opener = Callable[[Opening, str], Node]


def describe(source: Source, root: str) -> Entry:
    if source.opening is None:
        raise InputError(
            f"save_view needs records that jaxfeed.load can open again, but {source.location!r} "
            "comes from from_source. Convert it first."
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
            return node if excluded is None else exclusions.exclude(node, excluded)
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
