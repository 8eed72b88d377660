"""The JSON file that makes a folder of shards a dataset. It is written last, atomically."""

from __future__ import annotations

import functools
import json
import os
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from jaxfeed import fields
from jaxfeed.errors import CorruptDataError, InputError
from jaxfeed.files.core.store import Store
from jaxfeed.schema import columns as stored_columns
from jaxfeed.schema import field_paths
from jaxfeed.schema.columns import Columns, Path
from jaxfeed.storage.format import framing
from jaxfeed.storage.format.codec import Codec
from jaxfeed.support.hashing import digest

NAME = "manifest.json"
FORMAT = "jaxfeed"
FORMAT_VERSION = 3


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
    sector_bytes: int  # 0 if the index holds no checksums of sectors
    compression: str | None
    measured: list[Path]  # the fields whose lengths the index holds
    totals: list[int]  # of each of those
    field_bytes: list[int] | None  # of each field whose size varies; format 1 did not count them
    content: list[int]  # its share of the fingerprint
    shards: list[Shard]

    @functools.cached_property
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
    records: int

    def total(self, field: Path) -> int | None:
        """The sum of a field's lengths, if the index of every segment holds them."""
        if not all(field in segment.measured for segment in self.segments):
            return None
        return sum(segment.totals[segment.measured.index(field)] for segment in self.segments)


def added_segments(versions: list[Version]) -> list[list[Segment]]:
    """For each version, the segments that the one before lacks. It has all of those, or none."""
    added: list[list[Segment]] = []
    before: list[Segment] = []
    for version in versions:
        extends = bool(before) and version.segments[0].index == before[0].index
        added.append(version.segments[len(before) :] if extends else version.segments)
        before = version.segments
    return added


def side_by_side(versions: list[tuple[str, Version]]) -> tuple[str, Version]:
    """One version with the records of all, and the folder that all their own folders are in."""
    root, segments = os.path.commonpath([folder for folder, _ in versions]), []
    for folder, version in versions:
        inside = os.path.relpath(folder, root)
        for segment in version.segments:
            shards = [replace(shard, name=f"{inside}/{shard.name}") for shard in segment.shards]
            segments.append(replace(segment, index=f"{inside}/{segment.index}", shards=shards))
    records = sum(version.records for _, version in versions)
    fingerprint = digest([version.fingerprint for _, version in versions])
    return root, replace(
        versions[0][1], segments=segments, records=records, fingerprint=fingerprint
    )


def write(store: Store, versions: list[Version]) -> None:
    entries, segments = [], list[Segment]()
    stated: dict[str, Any] = {}
    for version, added in zip(versions, added_segments(versions), strict=True):
        segments += added
        entry = {
            "number": version.number,
            "records": version.records,
            "fingerprint": version.fingerprint,
            "segments": [len(segments) - len(version.segments), len(segments)],
            "run": version.run,
            "identity": version.identity,
        }
        lasting = {
            "schema": stored_columns.to_json(version.columns),
            "tokenizer": version.tokenizer,
        }
        changed = {key: value for key, value in lasting.items() if stated.get(key, ()) != value}
        entries.append(entry | changed)
        stated = lasting
    needs_format_3 = any(_has_new_types(version.columns) for version in versions)
    document: dict[str, Any] = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION if needs_format_3 else 2,
        "versions": entries,
        "segments": [asdict(segment) for segment in segments],
    }
    document["checksum"] = digest(document)
    store.write(NAME, json.dumps(document, separators=(",", ":")).encode())


def _has_new_types(columns: Columns) -> bool:
    kinds = (field_paths.column_at(columns, path).type for path in field_paths.paths_below(columns))
    return any(isinstance(kind, fields.Images | fields.Video) for kind in kinds)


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
        return _versions(_from_format_1(document) if document["format_version"] == 1 else document)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise CorruptDataError(
            f"The manifest {where} is damaged ({type(error).__name__}: {error}). "
            "Copy it again from a good source, or convert again into a new folder."
        ) from error


def _versions(document: dict[str, Any]) -> list[Version]:
    segments = list(map(_segment, document["segments"]))
    versions: list[Version] = []
    for entry in document["versions"]:
        # A version states its schema and its tokenizer only where they change.
        schema = entry.get("schema")
        versions.append(
            Version(
                entry["number"],
                entry["fingerprint"],
                versions[-1].columns if schema is None else stored_columns.from_json(schema),
                segments[slice(*entry["segments"])],
                entry["tokenizer"] if "tokenizer" in entry else versions[-1].tokenizer,
                entry["run"],
                entry["identity"],
                entry["records"],
            )
        )
    return versions


def _from_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """There each version named all its segments, and the schema said what their indexes hold."""
    segments = document["segments"]
    places = {segment["index"]: place for place, segment in enumerate(segments)}
    for version in document["versions"]:
        own = [places[name] for name in version["segments"]]
        if own != list(range(own[0], own[-1] + 1)):
            raise ValueError("the segments of a version do not follow each other")
        version["segments"] = own[0], own[-1] + 1
        codec = Codec(stored_columns.from_json(version["schema"]))
        for segment in (segments[place] for place in own if "has_sectors" in segments[place]):
            segment["sector_bytes"] = framing.SECTOR if segment.pop("has_sectors") else 0
            segment["measured"] = [slot.path for slot in codec.measured_in_format_1]
            segment["field_bytes"] = None
    return document


def _segment(entry: dict[str, Any]) -> Segment:
    shards = [Shard(**shard) for shard in entry["shards"]]
    measured = list(map(tuple, entry["measured"]))
    segment = Segment(**{**entry, "shards": shards, "measured": measured})
    for name in segment.files:
        # An overwrite deletes these, so none may point outside the folder.
        if not re.fullmatch(r"\w[\w.-]*\.(array_record|index)", name):
            raise ValueError(f"{name!r} is not the name of a shard or an index")
    return segment
