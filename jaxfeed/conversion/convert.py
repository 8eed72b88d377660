"""`convert`: from any input to a stored dataset."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion import plan
from jaxfeed.conversion.commit import commit
from jaxfeed.conversion.encoding import Encoder
from jaxfeed.conversion.engines import Engine, LocalRunner, run_on_beam
from jaxfeed.conversion.formats.base import Context, Input
from jaxfeed.conversion.identity import identify
from jaxfeed.conversion.inputs import resolve
from jaxfeed.conversion.receipts import Run
from jaxfeed.conversion.tasks import BadInput, Converter, Task
from jaxfeed.conversion.tokenizing import TOKENS, Tokenizer
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, split_name
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.storage import manifest
from jaxfeed.storage.columns import Column, Columns, from_schema, to_json
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.stores import open_store
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest
from jaxfeed.support.paths import location


def convert(
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    format_options: Mapping[str, Any] | None = None,
    split: str | None = None,
    schema: Mapping[str, Any] | None = None,
    transform: Callable[[dict[str, Any]], Any] | None = None,
    tokenizer: str | os.PathLike[str] | None = None,
    text_field: str = "text",
    eos_id: int | None = None,
    shard_size: int | str = "256MB",
    shard_records: int | None = None,
    compression: str | None = None,
    mode: str = "create",
    on_error: str = "raise",
    workers: int | None = None,
    engine: Any = None,
) -> Dataset:
    """Writes `inputs` to `output` as ArrayRecord shards, and opens the result.

    `inputs` is a path, folder, glob or list of them, `"tfds:NAME"`, a dataset, or any iterable
    of dicts. Running it again resumes it. docs/converting.md describes formats and options.
    With `engine="part:I/N"` nothing is committed yet, and the result is None.
    """
    output, how = location("output", output), Engine.checked(engine)
    mode = checks.choice("mode", mode, ("create", "append", "overwrite"))
    workers = None if workers is None else checks.integer("workers", workers, 0, 1024)
    if transform is not None and not callable(transform):
        raise InputError(f"transform must be a function, not {transform!r}.")
    if tokenizer is None and (eos_id is not None or text_field != "text"):
        raise InputError("text_field and eos_id are for tokenizing. Pass a tokenizer too.")
    if not isinstance(format_options, Mapping | None):
        raise InputError(f"format_options must be a dict, not {format_options!r}.")
    declared = from_schema({} if schema is None else schema)
    encoder = Encoder(
        transform,
        None if tokenizer is None else Tokenizer.load(tokenizer, text_field, eos_id),
        compression is not None and bool(checks.choice("compression", compression, ("zstd",))),
        checks.choice("on_error", on_error, ("raise", "skip")) == "skip",
    )
    job = _Job(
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
    splits = resolve(inputs, format, dict(format_options or {}), split, output)
    if mode == "create":
        plan.check_output(output, list(splits))
    for name, source in splits.items():
        job.convert(split_name(name), source, [format, format_options])
    if how.kind == "part":
        return None  # type: ignore[return-value]
    return load(output, "train" if "train" in splits else min(splits))


@dataclass(frozen=True)
class _Job:
    output: str
    mode: str
    engine: Engine
    workers: int | None
    encoder: Encoder
    declared: Columns
    shard_bytes: int
    shard_records: int | None

    def convert(self, split: str, source: Input, reading: Any) -> None:
        identity = self._identity(source, reading)
        if identity is None and self.engine.kind in ("part", "commit"):
            raise InputError(
                "Parts must recognise each other's work, which needs files as input and a "
                "transform that refers only to plain values, functions and installed modules."
            )
        store = open_store(f"{self.output}/{split}")
        with store.lock(shared=self.engine.kind == "part"):
            run, kept = plan.claim(store, self.mode, identity, self.engine.kind == "part")
            if run is None:
                return
            try:
                self._carry_out(run, split, source, kept)
            except BaseException as error:
                with contextlib.suppress(JaxfeedError):
                    self._after_failure(run, error)
                raise

    def _identity(self, source: Input, reading: Any) -> str | None:
        encoder, tokenizer = self.encoder, self.encoder.tokenizer
        code = identify([encoder.transform, reading])
        if source.identity is None or code is None:
            return None
        tokenizing = tokenizer and [
            digest(tokenizer.data),
            tokenizer.text_field,
            tokenizer.record["eos_id"],
        ]
        options = [encoder.zstd, encoder.skip, self.shard_bytes, self.shard_records, tokenizing]
        return digest(
            source.identity, code, to_json(self.declared), options, manifest.FORMAT_VERSION
        )

    def _carry_out(self, run: Run, split: str, source: Input, kept: list[Version]) -> None:
        size = plan.task_bytes(source.size, self.shard_bytes)
        leaving = split if self.mode == "overwrite" else None
        classes = functools.partial(plan.known_classes, self.output, leaving)
        has_transform = self.encoder.transform is not None
        stored = kept[-1].columns if kept and not has_transform else {}
        context = Context(size, self.declared, classes, stored, has_transform)
        tasks = plan.group(source.pieces(context), size)
        converter = Converter(
            run, self.encoder, self._hint(source, kept), self.shard_bytes, self.shard_records
        )
        with contextlib.closing(LocalRunner(converter, self.workers)) as runner:
            if self.engine.kind == "beam":
                run_on_beam(
                    converter, _portable(plan.unfinished(run, tasks)), self.engine.beam_options
                )
            if self.engine.kind != "commit":
                part, parts = self.engine.part
                runner.run(plan.unfinished(run, tasks[part::parts]), split)
            if self.engine.kind != "part":
                commit(converter, tasks, kept, runner)

    def _hint(self, source: Input, kept: list[Version]) -> Column:
        tokenizer = self.encoder.tokenizer
        declared = {} if self.encoder.transform or tokenizer else dict(source.types)
        if tokenizer:
            declared[TOKENS] = Column(fields.Array(tokenizer.dtype, (None,)))
        before = kept[-1].tokenizer if kept else None
        if before and tokenizer and before["vocabulary"] != tokenizer.record["vocabulary"]:
            raise BadInput(
                f"{self.output} was made with the tokenizer {before['name']}, so records from "
                f"{tokenizer.record['name']} cannot be appended to it."
            )
        return plan.starting_hint(declared | self.declared, kept[-1].columns if kept else None)

    def _after_failure(self, run: Run, error: BaseException) -> None:
        """Keeps only work that can be resumed, so that a corrected call is not refused."""
        if self.engine.kind == "part":
            return
        has_shards = any(entry.name.startswith(run.name) for entry in run.store.list()[0])
        hopeless = isinstance(error, BadInput) or run.identity is None
        if hopeless or not has_shards:
            run.clean_up()


def _portable(tasks: list[Task]) -> list[Task]:
    if not all(piece.portable for task in tasks for piece in task.pieces):
        raise InputError("Beam cannot read an iterable in this process. Give it files.")
    return tasks
