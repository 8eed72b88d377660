"""Recognises an append by its records, where an earlier run's identity cannot tell."""

from __future__ import annotations

from jaxfeed.conversion.identity.runs import has_known_inputs, is_from_first_release
from jaxfeed.conversion.tasks import BadInput, Converter
from jaxfeed.storage.index_writer import content_of
from jaxfeed.storage.manifest import Shard, Version


def refuse_repeat(converter: Converter, shards: list[Shard], kept: list[Version]) -> None:
    """Release 0.1.0 may not say which files it transformed, so here their records tell."""
    run, records = converter.run, sum(shard.records for shard in shards)
    if converter.encoder.transform is None or not has_known_inputs(run.identity):
        return
    for version in kept:
        added = version.segments[-1]
        if is_from_first_release(version.identity) and added.records == records:
            if content_of(map(run.summary, shards), version.records - records) == added.content:
                raise BadInput(
                    f"Version {version.number} of {run.root} holds these very records, from a "
                    "run that cannot be compared with this one. Append only new files."
                )
