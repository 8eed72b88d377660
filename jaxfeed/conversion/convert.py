"""`convert`: from any input to a stored dataset."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from jaxfeed.conversion import plan, split_checks, summary
from jaxfeed.conversion.encoding import Encoder
from jaxfeed.conversion.engines import Engine
from jaxfeed.conversion.identity.named_media import named_media
from jaxfeed.conversion.identity.runs import Identity
from jaxfeed.conversion.image_columns import warn_of_lost_values
from jaxfeed.conversion.inputs import Request, resolve
from jaxfeed.conversion.job import Job
from jaxfeed.conversion.layouts.partitioned import warn_of_lost_partition
from jaxfeed.conversion.segment_times import SegmentColumns, warn_if_uncut
from jaxfeed.conversion.segments import with_segments
from jaxfeed.conversion.tokenizer_options import make_tokenizer
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, split_name
from jaxfeed.errors import InputError, StorageError
from jaxfeed.storage.columns import from_schema
from jaxfeed.support import checks
from jaxfeed.support.paths import location, natural


def convert(
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    format_options: Mapping[str, Any] | None = None,
    split: str | None = None,
    splits: Mapping[str, str | Sequence[str]] | None = None,
    schema: Mapping[str, Any] | None = None,
    transform: Callable[[dict[str, Any]], Any] | None = None,
    transform_version: str | None = None,
    segments: bool | Mapping[str, str] = False,
    tokenizer: str | os.PathLike[str] | None = None,
    text_field: str = "text",
    bos_id: int | Literal["auto"] | None = None,
    eos_id: int | Literal[False] | None = None,
    special_tokens: Literal["parse", "plain"] = "parse",
    chat: str | None = None,
    shard_size: int | str = "256MB",
    shard_records: int | None = None,
    compression: str | None = None,
    mode: str = "create",
    on_error: str = "raise",
    workers: int | None = None,
    engine: Any = None,
) -> Dataset:
    """Writes `inputs` to `output` as ArrayRecord shards, and opens the result.

    Running it again resumes it, or does nothing if it has finished. docs/inputs.md
    describes the formats and layouts.

    Args:
        inputs: A path, folder, archive, glob or list of them, `"tfds:NAME"`, a dataset, or any
            iterable of dicts.
        output: The folder to write, on a disk or in an object store.
        format: The format of the files. By default it is detected.
        format_options: Options of that format, such as `{"header": False}`.
        split: Picks one split of an input that has several. Otherwise it names the split.
        splits: Says which files of the folder `inputs` are which, with a glob or a list of them
            for each split, as in `{"train": "a/*.csv", "test": "b/*.csv"}`.
        schema: Types from `jf.fields` for some fields. The others are inferred.
        transform: Turns a row into a dict, a list of dicts, or None to drop it.
        transform_version: Stands for the transform when this run is compared with an earlier
            one. Change it whenever the transform would give other rows.
        segments: If True, each row names a stretch of a recording, as a NeMo manifest does, and
            gets only that stretch as `audio`. A dict names the columns of the `"path"`, and of
            the `"start"` and the `"end"` or `"duration"` in seconds.
        tokenizer: A hub name, a tokenizer.json or a SentencePiece model.
        text_field: The field to tokenize.
        bos_id: An id to put before each document, or "auto" for the tokenizer's own.
        eos_id: The id to append to each document. By default it is the tokenizer's own, and
            False appends none.
        special_tokens: With "parse", a special token in a document's own text becomes its id, and
            a warning counts such documents. With "plain" it is ordinary text.
        chat: A field of messages, to render with the tokenizer's chat template. Records get
            `tokens`, and `assistant`, which is True on each answer and on the token that ends it.
        shard_size: A shard ends at about this size.
        shard_records: The most records in a shard.
        compression: None or "zstd".
        mode: "create", "append" or "overwrite".
        on_error: "raise", or "skip" to leave bad rows out and list them.
        workers: How many processes to use. By default, all cores.
        engine: "beam" or Beam's `PipelineOptions`; or "part:I/N" and then "commit".

    Returns:
        The split that was written. Of several, "train", or else the first by name. None for
        `engine="part:I/N"`, which commits nothing yet.
    """
    output, how = location("output", output), Engine.checked(engine)
    mode = checks.choice("mode", mode, ("create", "append", "overwrite"))
    workers = None if workers is None else checks.integer("workers", workers, 0, 1024)
    if transform is not None and not callable(transform):
        raise InputError(f"transform must be a function, not {transform!r}.")
    if transform_version is not None:
        if not isinstance(transform_version, str | int) or transform_version == "":
            raise InputError(f'transform_version must be like "3", not {transform_version!r}.')
        if transform is None:
            raise InputError("transform_version stands for a transform. Pass the transform too.")
        transform_version = str(transform_version)
    if not isinstance(format_options, Mapping | None):
        raise InputError(f"format_options must be a dict, not {format_options!r}.")
    segment_columns = SegmentColumns.checked(segments)
    declared = from_schema({} if schema is None else schema)
    encoder = Encoder(
        transform,
        make_tokenizer(tokenizer, text_field, bos_id, eos_id, special_tokens, chat),
        compression is not None and bool(checks.choice("compression", compression, ("zstd",))),
        checks.choice("on_error", on_error, ("raise", "skip")) == "skip",
    )
    job = Job(
        output,
        mode,
        how,
        workers,
        encoder,
        declared,
        checks.byte_size("shard_size", shard_size),
        None if shard_records is None else checks.integer("shard_records", shard_records, 1),
    )
    split = None if split is None else split_name(split)
    reading = resolve(inputs, Request(format, dict(format_options or {}), split, splits, output))
    sources = {str(name): source for name, source in reading.splits.items()}
    if os.path.isfile(output):
        raise StorageError(f"Cannot create the folder {output}: it is a file. Name a new folder.")
    if mode == "create":
        plan.check_output(output, list(sources))
    for name, source in sources.items():
        if named := named_media(source, declared):
            sources[name] = dataclasses.replace(source, in_place=named)
        if segment_columns:
            sources[name] = with_segments(sources[name], segment_columns)
    recipe = job.recipe(format, format_options, transform_version, segment_columns)
    files = sorted(
        (f for each in sources.values() for f in each.files), key=lambda f: natural(f.url)
    )
    joined = [list(file) for file in files] if len(sources) > 1 else None
    identities = {name: Identity.of(source, recipe, joined) for name, source in sources.items()}
    # Every split is checked first, so that none is refused after hours of work on the others.
    unfinished = [name for name in sources if job.has_work(name, identities[name])]
    for name in unfinished if mode == "append" else ():
        split_checks.check_append(reading, name, output, transform is not None)
    summary.announce(reading)
    for name in unfinished:
        job.convert(name, identities[name])
    if how.kind == "part":
        return None  # type: ignore[return-value]
    warn_of_lost_values(output, unfinished)
    if mode == "append" and not (encoder.transform or encoder.tokenizer):
        for name in unfinished:
            warn_of_lost_partition(sources[name], load(output, name).schema or {})
    data = load(output, "train" if "train" in sources else min(sources))
    if unfinished and not segment_columns:
        warn_if_uncut(data)
    return data
