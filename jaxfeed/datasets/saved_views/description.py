"""The file that describes a saved view."""

from __future__ import annotations

import json
from typing import Any

from jaxfeed.errors import CorruptDataError, InputError
from jaxfeed.storage.store_protocol import Store
from jaxfeed.support.hashing import digest

NAME = "view.json"
_FORMAT, _VERSION = "jaxfeed.view", 2

# A node's kind, its options, its fingerprint, and its children as places among the earlier nodes.
Entry = dict[str, Any]


def write(store: Store, description: dict[str, Any]) -> None:
    document = {"format": _FORMAT, "format_version": _VERSION} | description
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
