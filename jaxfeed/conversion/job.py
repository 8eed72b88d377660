"""Carries out the conversion of one split, unless it has been done."""

from __future__ import annotations

import contextlib
import functools
import logging
from dataclasses import dataclass
from typing import Any

from jaxfeed.conversion import plan
from jaxfeed.conversion.beam import run_on_beam
from jaxfeed.conversion.commit import commit
from jaxfeed.conversion.encoding import Encoder
from jaxfeed.conversion.engines import Engine, LocalRunner
from jaxfeed.conversion.formats.base import Context, Input
from jaxfeed.conversion.identity import held_files
from jaxfeed.conversion.identity.runs import Identity, Recipe, can_be_compared
from jaxfeed.conversion.layouts.partitioned import with_stored_partitions
from jaxfeed.conversion.receipts import Run
from jaxfeed.conversion.segment_times import SegmentColumns
from jaxfeed.conversion.tasks import BadInput, Converter, Task
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.storage.columns import Column, Columns, to_json
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.stores import open_store

_log = logging.getLogger("jaxfeed")


@dataclass(frozen=True)
class Job:
    """The checked options of `convert`, which hold for all splits."""

    output: str
    mode: str
    engine: Engine
    workers: int | None
    encoder: Encoder
    declared: Columns
    shard_bytes: int
    shard_records: int | None

    def recipe(
        self,
        format: str | None,
        format_options: Any,
        version: str | None,
        segments: SegmentColumns | None,
    ) -> Recipe:
        """An option that decides the records belongs in `options`, as None at its default."""
        encoder, tokenizer = self.encoder, self.encoder.tokenizer
        tokenizing = tokenizer.identity() if tokenizer else {"tokenizer": None}
        options = {
            "format": format,
            "format_options": dict(format_options or {}),
            "schema": to_json(self.declared) or None,
            "segments": segments and (segments.named or True),
            **tokenizing,
            "compression": encoder.zstd or None,
            "on_error": encoder.skip or None,
            "shard_size": self.shard_bytes,
            "shard_records": self.shard_records,
        }
        first = [encoder.zstd, encoder.skip, self.shard_bytes, self.shard_records]
        first_options = [to_json(self.declared), [*first, tokenizing["tokenizer"]]]
        return Recipe.of(
            options, encoder.transform, version, [format, format_options], first_options
        )

    def has_work(self, split: str, identity: Identity) -> bool:
        """It writes nothing, so an identical run works on a read-only folder."""
        if identity.doubt and self.engine.kind in ("part", "commit"):
            advice = ' Pass transform_version="1" to stand for it.' if identity.recipe.doubt else ""
            raise InputError(
                f"Parts must recognise each other's work, but {identity.doubt}.{advice}"
            )
        store = open_store(f"{self.output}/{split}")
        if not plan.is_done(store, self.mode, identity):
            return True
        plan.warn_if_read_differently(store, identity)
        if Run.find(store):  # perhaps one that was stopped before it had cleaned up
            with contextlib.suppress(JaxfeedError), store.lock(shared=False):
                plan.claim(store, self.mode, identity, False)
        return False

    def convert(self, split: str, identity: Identity) -> None:
        store = open_store(f"{self.output}/{split}")
        with store.lock(shared=self.engine.kind == "part"):
            run, kept = plan.claim(store, self.mode, identity, self.engine.kind == "part")
            if run is None:
                return
            try:
                self._carry_out(run, split, identity.source, kept)
            except BaseException as error:
                with contextlib.suppress(JaxfeedError):
                    self._after_failure(run, error)
                raise

    def _carry_out(self, run: Run, split: str, source: Input, kept: list[Version]) -> None:
        size = plan.task_bytes(source.size, self.shard_bytes)
        leaving = split if self.mode == "overwrite" else None
        classes = functools.partial(plan.known_classes, self.output, leaving)
        has_transform = self.encoder.transform is not None
        stored = kept[-1].columns if kept and not has_transform else {}
        context = Context(size, self.declared, classes, stored, has_transform)
        converter = Converter(
            run, self.encoder, self._hint(source, kept), self.shard_bytes, self.shard_records
        )
        with contextlib.closing(LocalRunner(converter, self.workers)) as runner:
            if self.engine.kind == "local":
                runner.expect(source.size, size)
            pieces = source.pieces(context)
            if self.mode == "append":
                known = {*self.declared, *(kept[-1].columns if kept else ())}
                pieces = with_stored_partitions(pieces, context, known)
            tasks = plan.group(pieces, size)
            if self.engine.kind == "beam":
                run_on_beam(
                    converter, _portable(plan.unfinished(run, tasks)), self.engine.beam_options
                )
            if self.engine.kind != "commit":
                part, parts = self.engine.part
                runner.run(plan.unfinished(run, tasks[part::parts]), split)
            if self.engine.kind != "part":
                held_files.save(run, source)
                commit(converter, tasks, kept, runner, self._tokenizer_record(source))

    def _tokenizer_record(self, source: Input) -> dict[str, Any] | None:
        """What the manifest is to say of the tokenizer. A transform may have changed any id."""
        if self.encoder.tokenizer:
            return self.encoder.tokenizer.record
        return None if self.encoder.transform else source.tokenizer

    def _hint(self, source: Input, kept: list[Version]) -> Column:
        tokenizer = self.encoder.tokenizer
        declared = {} if self.encoder.transform or tokenizer else dict(source.types)
        if tokenizer:
            declared |= tokenizer.columns
        before, now = kept[-1].tokenizer if kept else None, self._tokenizer_record(source)
        if before and now and before["vocabulary"] != now["vocabulary"]:
            raise BadInput(
                f"{self.output} was made with the tokenizer {before['name']}, so records from "
                f"{now['name']} cannot be appended to it."
            )
        for option in ("bos_id", "eos_id"):
            if before and now and before.get(option) != now.get(option):
                _log.warning(
                    f"The documents in {self.output} have {option}={before.get(option)}, but those "
                    f"that are appended have {now.get(option)}."
                )
        return plan.starting_hint(declared | self.declared, kept[-1].columns if kept else None)

    def _after_failure(self, run: Run, error: BaseException) -> None:
        """Keeps only work that can be resumed, so that a corrected call is not refused."""
        if self.engine.kind == "part":
            return
        has_shards = any(entry.name.startswith(run.name) for entry in run.store.list()[0])
        hopeless = isinstance(error, BadInput) or not can_be_compared(run.identity)
        if hopeless or not has_shards:
            run.clean_up()


def _portable(tasks: list[Task]) -> list[Task]:
    if not all(piece.portable for task in tasks for piece in task.pieces):
        raise InputError("Beam cannot read an iterable in this process. Give it files.")
    return tasks
