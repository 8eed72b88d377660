"""`convert`: from any input to a stored dataset."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from jaxfeed.conversion.finding import appends, summary
from jaxfeed.conversion.finding.base import Reading
from jaxfeed.conversion.finding.inputs import InputOptions, resolve
from jaxfeed.conversion.formats.segments import SegmentColumns, with_segments
from jaxfeed.conversion.running.encoding import Encoder
from jaxfeed.conversion.running.engines import Engine
from jaxfeed.conversion.running.identity import Identity, with_named_media
from jaxfeed.conversion.running.job import SplitConversion
from jaxfeed.conversion.running.receipts import FOLDER, delete_split
from jaxfeed.conversion.text.tokenizer_options import make_tokenizer
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, split_name, splits_at
from jaxfeed.errors import InputError, StorageError
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import from_schema, to_json
from jaxfeed.storage.format import manifest
from jaxfeed.support import checks
from jaxfeed.support.paths import location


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
    segments: bool | Mapping[str, str] | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    text_field: str | Sequence[str] = "text",
    bos_id: int | Literal["auto"] | None = None,
    eos_id: int | Literal[False] | None = None,
    special_tokens: Literal["parse", "plain"] | None = None,
    chat: str | Sequence[str] | None = None,
    chat_options: Mapping[str, Any] | None = None,
    learn: Literal["all", "last"] = "all",
    shard_size: int | str = "256MB",
    shard_records: int | None = None,
    compression: str | None = None,
    mode: str = "create",
    on_error: str = "raise",
    workers: int | None = None,
    engine: Any = None,
) -> Dataset:
    """Writes `inputs` to `output` as ArrayRecord shards, and opens the result.

    Running it again resumes it, or returns the dataset if that holds the same rows.
    docs/inputs.md describes the formats and layouts.

    Args:
        inputs: A path, folder, archive, glob or list of them, `"tfds:NAME"`, a dataset, or any
            iterable of dicts.
        output: The folder to write, on a disk or in an object store.
        format: The format of the files. By default it is detected.
        format_options: Options of that format, such as `{"header": False}`.
        split: Picks one split of an input that has several. Otherwise it names the split.
        splits: Says which files of `inputs` are which, with a glob or a list of them
            for each split, as in `{"train": "a/*.csv", "test": "b/*.csv"}`.
        schema: Types from `jf.fields` for some fields. The others are inferred.
        transform: Turns a row into a dict, a list of dicts, or None to drop it.
        transform_version: Stands for the transform, or else for an iterable, so that a later run
            need not make the rows to compare them. Change it whenever they would differ.
        segments: If True, each row names a stretch of a recording, as a NeMo manifest does, and
            gets only that stretch as `audio`. A dict names the columns of the `"path"`, and of
            the `"start"` and the `"end"` or `"duration"` in seconds.
        tokenizer: A hub name, a tokenizer.json or a SentencePiece model.
        text_field: The field to tokenize, which becomes `tokens`. Each field of a list is replaced
            by its tokens, and keeps its name.
        bos_id: An id to put before each document, or "auto" for the tokenizer's own.
        eos_id: The id to append to each document. By default it is the tokenizer's own, and
            False appends none.
        special_tokens: With "parse", a control token in a row's own text becomes its id. With
            "plain" it is ordinary text. By default such a row is refused.
        chat: A field of messages, to render with the tokenizer's chat template. Records get
            `tokens`, and `assistant`, which is True on each answer and on the token that ends it.
            Each field of a list keeps its name, and gets `{field}_assistant`.
        chat_options: Variables for the template, such as `{"add_generation_prompt": True}`.
        learn: Which answers the mask holds: "all", or only the "last".
        shard_size: A shard ends at about this size.
        shard_records: The most records in a shard.
        compression: None or "zstd".
        mode: "create", "append" or "overwrite".
        on_error: "raise", or "skip" to leave bad rows out and list them.
        workers: How many processes to use. By default, all cores.
        engine: A `concurrent.futures.Executor`; "beam" or Beam's `PipelineOptions`; or "part:I/N"
            and then "commit".

    Returns:
        The split that was written. Of several, "train", or else the first by name. None for
        `engine="part:I/N"`, which commits nothing yet.

    Example:
        >>> data = jf.convert(({"x": n, "name": f"no. {n}"} for n in range(3)), "data/three")
        >>> len(data), data[2]["name"]
        (3, 'no. 2')
    """
    output, how = location("output", output), Engine.checked(engine, workers)
    mode = checks.choice("mode", mode, ("create", "append", "overwrite"))
    if transform is not None and not callable(transform):
        raise InputError(f"transform must be a function, not {transform!r}.")
    if transform_version is not None:
        if not isinstance(transform_version, str | int) or transform_version == "":
            raise InputError(f'transform_version must be like "3", not {transform_version!r}.')
        transform_version = str(transform_version)
    if not isinstance(format_options, Mapping | None):
        raise InputError(f"format_options must be a dict, not {format_options!r}.")
    segment_columns = SegmentColumns.checked(segments)
    declared = from_schema({} if schema is None else schema)
    encoder = Encoder(
        transform,
        make_tokenizer(
            tokenizer, text_field, bos_id, eos_id, special_tokens, chat, chat_options, learn
        ),
        compression is not None and bool(checks.choice("compression", compression, ("zstd",))),
        checks.choice("on_error", on_error, ("raise", "skip")) == "skip",
        segments is None,
    )
    shard_bytes = checks.byte_size("shard_size", shard_size)
    if shard_records is not None:
        shard_records = checks.integer("shard_records", shard_records, 1)
    split = None if split is None else split_name(split)
    asked = InputOptions(format, dict(format_options or {}), split, splits, output)
    reading = resolve(inputs, asked)
    # The other splits may use what is learnt of the training split, which is then read just once.
    names = sorted(map(str, reading.splits), key=lambda name: name != "train")
    if os.path.isfile(output):
        raise StorageError(f"Cannot create the folder {output}: it is a file. Name a new folder.")
    if mode == "create":
        _check_no_strangers(output, names)
    # A split that is made anew from itself takes no rows from the others.
    is_own = set(reading.splits[names[0]].loaded_from) == {f"{output}/{names[0]}"} and not names[1:]
    replaces_all = mode == "overwrite" and split is None and not is_own
    outdated = _outdated_splits(output, names) if replaces_all else []
    # An option that decides the records belongs here, as None at its default.
    options = {
        "format": format,
        "format_options": dict(format_options or {}),
        "schema": to_json(declared) or None,
        "segments": segment_columns and (segment_columns.named or True),
        **(encoder.tokenizer.identity() if encoder.tokenizer else {}),
        "transform_version": transform_version,
        "compression": encoder.zstd or None,
        "on_error": encoder.skip or None,
        "shard_size": shard_bytes,
        "shard_records": shard_records,
        "splits": sorted(names),
    }
    replaced = [*names, *outdated] if mode == "overwrite" else []
    job_for = functools.partial(
        SplitConversion, output, mode, how, encoder, declared, shard_bytes, shard_records, replaced
    )
    jobs = []
    for name in names:
        source = with_named_media(reading.splits[name], declared)
        source = with_segments(source, segment_columns) if segment_columns else source
        if transform_version and transform is None and source.identity is not None:
            raise InputError("transform_version stands for a transform. Pass the transform too.")
        identity = Identity.of(source, options, transform is not None)
        jobs.append(job_for(name, source, identity))
    # Every split is checked first, so that none is refused after hours of work on the others.
    jobs = [job for job in jobs if job.has_work()]
    for job in jobs if mode == "append" else ():
        _check_append(job, reading)
    summary.announce(reading)
    for job in jobs:
        job.convert()
    if how.kind == "part":
        return None  # type: ignore[return-value]
    for name in outdated:
        delete_split(open_store(f"{output}/{name}"))
    return load(output, "train" if "train" in names else min(names))


def _check_no_strangers(output: str, splits: Sequence[str]) -> None:
    """A new dataset does not move in with someone else's files."""
    store = open_store(output)
    files, folders = store.list()
    strangers = [entry.name for entry in files if not entry.name.startswith(".")]
    ours = False
    for folder in (name for name in folders if not name.startswith(".") and name != "lost+found"):
        inside, below = store.list(folder)
        names = {entry.name for entry in inside} | set(below)
        if names & {manifest.NAME, FOLDER, ".jaxfeed-lock"}:
            ours = True
        elif names and folder in splits:
            ours, strangers = False, [folder]
            break
        elif names:
            strangers.append(folder)
    if strangers and not ours:
        raise InputError(
            f"{output} already holds {strangers[0]!r}, which jaxfeed did not write. Convert into a "
            'new folder, or pass mode="overwrite" to write beside it; your files are never deleted.'
        )


def _outdated_splits(output: str, written: Sequence[str]) -> list[str]:
    """The other splits that an overwrite takes away: those written together with what it replaces.

    It raises where another split may or may not be of the same data.
    """
    calls = {}  # for each split, a hash of all that were written with it
    for split in splits_at(output):
        first = manifest.read(open_store(f"{output}/{split}"))[0]
        calls[split] = Identity.parse(first.identity).parts.get("splits")
    replaced = {call for split, call in calls.items() if split in written and call}
    others = [split for split in calls if split not in written]
    apart = [split for split in others if calls[split] not in replaced]
    if unclear := [split for split in apart if len(written) > 1 or not calls[split]]:
        raise InputError(
            f"{output} also holds the splits {checks.listing(unclear)}, whose rows may now be in "
            "another split. Delete their folders, or keep them by naming the one to replace, as "
            f'with split="{min(written)}".'
        )
    return [split for split in others if split not in apart]


def _check_append(job: SplitConversion, reading: Reading) -> None:
    if reading.is_train_by_default and (stored_splits := splits_at(job.output)):
        appends.check_not_held_out(reading, stored_splits)
    keeps_fields = not job.encoder.transform and not job.encoder.tokenizer
    if keeps_fields and (versions := manifest.read(job.store)):
        appends.check_folders_are_kept(reading, job.split, versions[-1].columns | job.declared)
