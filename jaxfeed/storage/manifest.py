"""The JSON file that makes a folder of shards a dataset. It is written last, atomically."""

from __future__ import annotations

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from jaxfeed.errors import CorruptDataError, InputError
from jaxfeed.storage import columns as stored_columns
from jaxfeed.storage.columns import Columns
from jaxfeed.storage.stores import Store
from jaxfeed.support.hashing import digest

NAME = "manifest.json"
FORMAT = "jaxfeed"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Shard:
    name: str
    records: int
    size: int
    checksum: str


@dataclass(frozen=True)
class Segment:
    """The shards of one commit, and their index."""

    index: str
    index_checksum: str
    has_sectors: bool  # whether the index holds their checksums
    compression: str | None
    totals: list[int]  # of each field whose lengths the index holds
    content: list[int]  # its share of the fingerprint
    shards: list[Shard]

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def files(self) -> list[str]:
        return [self.index, *(shard.name for shard in self.shards)]


@dataclass(frozen=True)
class Version:
    number: int
    fingerprint: str
    columns: Columns
    segments: list[Segment]
    tokenizer: dict[str, Any] | None
    run: str  # names the files of the conversion that made it
    identity: str | None  # of that conversion's inputs and options

    @property
    def records(self) -> int:
        return sum(segment.records for segment in self.segments)


def write(store: Store, versions: list[Version]) -> None:
    document: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "versions": [
            {
                "number": version.number,
                "records": version.records,
                "fingerprint": version.fingerprint,
                "schema": stored_columns.to_json(version.columns),
                "tokenizer": version.tokenizer,
                "segments": [segment.index for segment in version.segments],
                "run": version.run,
                "identity": version.identity,
            }
            for version in versions
        ],
        "segments": [
            asdict(segment)
            for segment in {s.index: s for version in versions for s in version.segments}.values()
        ],
    }
    document["checksum"] = digest(document)
    store.write(NAME, json.dumps(document, indent=1).encode())


def read(store: Store) -> list[Version]:
    """The versions that can be loaded, oldest first. None at all if there is no manifest."""
    try:
        return parse(store.read(NAME), f"{store.root}/{NAME}")
    except FileNotFoundError:
        return []


def parse(data: bytes, where: str) -> list[Version]:
    try:
        document = json.loads(data)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(f"{where} is not a jaxfeed manifest. Give the output of a conversion.")
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {document['format_version']}, which is newer than "
                f"the version {FORMAT_VERSION} that this jaxfeed reads. Upgrade jaxfeed."
            )
        if document.pop("checksum") != digest(document):
            raise ValueError("its checksum does not match")
        segments = {entry["index"]: _segment(entry) for entry in document["segments"]}
        return [
            Version(
                entry["number"],
                entry["fingerprint"],
                stored_columns.from_json(entry["schema"]),
                [segments[name] for name in entry["segments"]],
                entry["tokenizer"],
                entry["run"],
                entry["identity"],
            )
            for entry in document["versions"]
        ]
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise CorruptDataError(
            f"The manifest {where} is damaged ({type(error).__name__}: {error}). "
            "Copy it again from a good source, or convert again into a new folder."
        ) from error


def _segment(entry: dict[str, Any]) -> Segment:
    segment = Segment(**{**entry, "shards": [Shard(**shard) for shard in entry["shards"]]})
    for name in segment.files:
        # An overwrite deletes these, so none may point outside the folder.
        if not re.fullmatch(r"\w[\w.-]*\.(array_record|index)", name):
            raise ValueError(f"{name!r} is not the name of a shard or an index")
    return segment
