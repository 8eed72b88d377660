"""Turns the receipts of finished tasks into a version: one schema, an index and a manifest."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import os
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfeed import fields
from jaxfeed.conversion.reading.base import Input, read_errors
from jaxfeed.conversion.running import held
from jaxfeed.conversion.running.encoding import codec_of
from jaxfeed.conversion.running.engines import LocalRunner
from jaxfeed.conversion.running.receipts import FOLDER, Receipt, Run, is_finished
from jaxfeed.conversion.running.tasks import BadInput, ConversionTask, Converter
from jaxfeed.conversion.typing.values import refuse_lost_values
from jaxfeed.errors import CorruptDataError, InputError, StorageError
from jaxfeed.files.core.shards import Ranges
from jaxfeed.files.core.store import storage_errors
from jaxfeed.files.remote.cache import Cache
from jaxfeed.schema.columns import Column, Columns, leaves, to_json
from jaxfeed.schema.widening import ASKED, OTHER_TOKENS, PASSING, UNSEEN, Misfit, declaration, widen
from jaxfeed.storage.format import encoded, framing, manifest
from jaxfeed.storage.format.codec import Codec
from jaxfeed.storage.format.encoded import checksums_of
from jaxfeed.storage.format.manifest import Segment, Shard, Version
from jaxfeed.storage.index.writer import IndexWriter
from jaxfeed.storage.records import RecordReader, open_shards, split
from jaxfeed.storage.writer import ShardWriter
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest
from jaxfeed.workers.threads import concurrently

_log = logging.getLogger("jaxfeed")

_REWRITE_BYTES = 4 << 20


class _Rewrite(NamedTuple):
    """A shard to encode again: one of this run's, or, from `first` on, of an earlier version."""

    stem: str
    shard: Shard
    layouts: list[tuple[int, Column]]
    column: Column
    earlier: Version | None = None
    first: int = 0


def commit(
    converter: Converter,
    source: Input,
    tasks: Sequence[ConversionTask],
    kept: list[Version],
    runner: LocalRunner,
    tokenizer: dict[str, Any] | None,
) -> None:
    """`kept` are the versions that this one adds to."""
    run = converter.run
    earlier = kept[-1] if kept else None
    column, receipts = _settle(converter, tasks)
    columns = _finished(column, run.root)
    with read_errors(run.root, BadInput):
        refuse_lost_values(column)
    if earlier:
        _check_widening(earlier.columns, column, run.root)
    layout = Codec(columns).layout

    # Shards of earlier versions stay as they are; this version may need wider copies of them.
    plan: list[Shard | _Rewrite] = []
    segments = list(earlier.segments) if earlier else []
    if earlier and Codec(earlier.columns).layout != layout:
        first = 0
        for number, shard in enumerate(s for segment in segments for s in segment.shards):
            stem, layouts = run.stem(len(tasks), number), [(shard.records, Column(earlier.columns))]
            plan.append(_Rewrite(stem, shard, layouts, column, earlier, first))
            first += shard.records
        segments = []
    for task, of_task in zip(tasks, receipts, strict=True):
        for number, receipt in enumerate(of_task):
            if receipt.shard and any(codec_of(old).layout != layout for _, old in receipt.layouts):
                # A stem of its own, so that it can never replace the shard that it is made from.
                stem = run.stem(task.number, len(of_task) + number)
                plan.append(_Rewrite(stem, receipt.shard, receipt.layouts, column))
            elif receipt.shard:
                plan.append(receipt.shard)
    rewrites = [item for item in plan if isinstance(item, _Rewrite)]
    rewritten = iter(runner.map(_rewrite, rewrites, sum(item.shard.size for item in rewrites)))
    shards = [next(rewritten) if isinstance(item, _Rewrite) else item for item in plan]
    if segments and held.has_records(run, source, shards, columns, kept):
        return run.clean_up()
    segments.append(_index(converter, shards, columns, sum(s.records for s in segments)))

    content = [sum(half) % 2**64 for half in zip(*(s.content for s in segments), strict=True)]
    records = sum(segment.records for segment in segments)
    fingerprint = digest(to_json(columns, identity=True), records, content)
    tokenizer = None if OTHER_TOKENS in column.notes else tokenizer
    record = tokenizer or (earlier.tokenizer if earlier else None)
    _report_skipped(run, _skipped(receipts))
    _check_whole(run, shards)
    version = Version(
        run.base + 1, fingerprint, columns, segments, record, run.name, run.identity, records
    )
    manifest.write(run.store, [*kept, version])
    run.clean_up()


def _settle(
    converter: Converter, tasks: Sequence[ConversionTask]
) -> tuple[Column, list[list[Receipt]]]:
    """The schema of all tasks together, and their receipts."""
    run, column = converter.run, None
    receipts = concurrently(run.receipts, [task.number for task in tasks], 16)
    if missing := [number for number, each in enumerate(receipts) if not is_finished(each)]:
        raise InputError(
            f"{len(missing)} of {len(tasks)} tasks have not finished: {checks.listing(missing)}. "
            "Task T belongs to part T modulo N. Run those parts, then commit again."
        )
    for task in tasks:
        if len(receipts[task.number]) == 1:  # it has no shard
            continue
        try:
            column = widen(column, receipts[task.number][-1].column)
        except Misfit:
            # Told what came before it, the task names the very row at fault, or skips it.
            run.forget(task.number)
            dataclasses.replace(converter, hint=column).convert(task)
            receipts[task.number] = run.receipts(task.number)
            column = receipts[task.number][-1].column
    if column is None:
        problem = f"The input is empty: there are no records to write to {run.root}."
        for row in _skipped(receipts)[:1]:
            problem += f" All were skipped, the first at {row['where']}: {row['problem']}."
        raise BadInput(problem)
    return column, receipts


def _skipped(receipts: list[list[Receipt]]) -> list[dict[str, str]]:
    return [row for of_task in receipts for receipt in of_task for row in receipt.skipped]


def _finished(column: Column, where: str) -> Columns:
    assert isinstance(column.type, dict)
    seen = [name for name, child in column.type.items() if UNSEEN not in child.notes]
    if unseen := [name for name in column.type if name not in seen]:
        raise BadInput(
            f"The schema names a field that no row has. {checks.no_field(unseen[0], seen)}"
        )
    if not seen and where:
        raise BadInput(f"The rows for {where} are all empty. A record needs at least one field.")
    return {
        name: dataclasses.replace(
            child,
            type=_finished(child, "") if isinstance(child.type, dict) else child.type,
            notes=child.notes - PASSING,
        )
        for name, child in column.type.items()
    }


def _rewrite(converter: Converter, job: _Rewrite) -> Shard:
    run, encoder = converter.run, converter.encoder
    if job.earlier:
        reader = RecordReader(run.root, job.earlier, Cache.create(), mapped=False)
    else:
        summary = run.summary(job.shard)
        source = open_shards(run.root, [job.shard], Cache.create(), run.name, mapped=False)
        sizes = summary.sizes
        ranges = Ranges(np.zeros_like(sizes), framing.record_offsets(sizes), sizes)

    def read(numbers: Any) -> list[Any]:
        if job.earlier:
            return split(*reader.read(numbers + job.first))
        records = split(source.read(framing.in_file(ranges.take(numbers))), sizes[numbers])
        records = encoded.decompress(records) if encoder.zstd else records
        if (checksums_of(records) != summary.checksums[numbers]).any():
            raise CorruptDataError(
                f"{run.root}/{job.shard.name} has changed since it was written. "
                f"Delete {run.root}/{FOLDER} to convert from the start."
            )
        return records

    writer = ShardWriter(run.store, f"{FOLDER}/shard")
    step, start = max(1, _REWRITE_BYTES * job.shard.records // job.shard.size), 0
    try:
        for count, old in job.layouts:
            for at in range(start, start + count, step):
                records = read(np.arange(at, min(at + step, start + count)))
                writer.write(encoder.again(records, False, old, job.column))
            start += count
        shard, written = writer.finish(job.stem)
    except Misfit as misfit:
        raise BadInput(f"The records in {run.root} do not fit the new schema: {misfit}.") from None
    finally:
        writer.abandon()
    run.save_summary(shard, written)
    return shard


def _index(converter: Converter, shards: list[Shard], columns: Columns, before: int) -> Segment:
    run, codec, store = converter.run, Codec(columns), converter.run.store
    name, path = f"{run.name}-{secrets.token_hex(4)}.index", store.scratch(f"{FOLDER}/index")
    try:
        with storage_errors(f"write the index {run.root}/{name}"), open(path, "w+b") as file:
            writer = IndexWriter(file, name, codec, shards, before)
            for shard in shards:
                writer.add(run.summary(shard))
            segment = writer.finish(converter.encoder.zstd)
        store.publish(path, name)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)
    return segment


def _check_widening(before: Columns, after: Column, where: str) -> None:
    assert isinstance(after.type, dict)
    columns = dict(leaves(after.type))
    for path, old in leaves(before):
        new, name = columns.get(path, old), "/".join(path)
        if old.stacks and new.nullable and ASKED not in new.notes:
            kind = old.type if isinstance(old.type, fields.Array) else fields.Array("int64")
            filled = declaration(path, f"Array({kind.dtype.name!r}, {kind.shape}, fill=...)")
            raise BadInput(
                f'This append has rows without field "{name}", which would then no longer form an '
                f"array in batches of {where}. Give them a value in a transform, or pass {filled}. "
                "To store None, declare the field without a fill."
            )
        if isinstance(old.type, fields.Array) and old.type != new.type:
            _log.warning(
                f'This append widens field "{name}" of {where} from {old.type} to {new.type}, so '
                "all records are written again."
            )


def _report_skipped(run: Run, skipped: list[dict[str, str]]) -> None:
    if skipped:
        name = f"{run.name}-skipped.jsonl"
        run.store.write(name, "".join(json.dumps(row) + "\n" for row in skipped).encode())
        _log.warning(
            f"Skipped {len(skipped):,} bad rows, listed in {run.root}/{name}. "
            f"The first is at {skipped[0]['where']}: {skipped[0]['problem']}"
        )


def _check_whole(run: Run, shards: list[Shard]) -> None:
    sizes = run.file_sizes()
    run.check_claim()
    for shard in shards:
        if sizes.get(shard.name) != shard.size:
            raise StorageError(
                f"{run.root}/{shard.name} has gone or changed. Run the conversion again."
            )
