"""Carries out the conversion of one split, unless the dataset holds its rows already."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from jaxfeed.conversion.finding import partitions
from jaxfeed.conversion.reading.base import Context, Input
from jaxfeed.conversion.running import held_files, plan
from jaxfeed.conversion.running.clusters import run_elsewhere
from jaxfeed.conversion.running.commit import commit
from jaxfeed.conversion.running.encoding import Encoder
from jaxfeed.conversion.running.engines import Engine, LocalRunner
from jaxfeed.conversion.running.identity import Identity
from jaxfeed.conversion.running.receipts import Run
from jaxfeed.conversion.running.stored_rows import StoredRows, added_rows
from jaxfeed.conversion.running.tasks import BadInput, ConversionTask, Converter
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.files.core.store import Store
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.storage.format import manifest
from jaxfeed.storage.format.manifest import Version
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")


@dataclass(frozen=True)
class SplitConversion:
    """The conversion of one split.

    Attributes:
        replaced: The splits of the output that this call overwrites or deletes.
    """

    output: str
    split: str
    source: Input
    identity: Identity
    mode: str
    engine: Engine
    workers: int | None
    encoder: Encoder
    declared: Columns
    shard_bytes: int
    shard_records: int | None
    replaced: Collection[str]

    @property
    def store(self) -> Store:
        return open_store(f"{self.output}/{self.split}")

    def has_work(self) -> bool:
        """It raises if the run is refused. It writes nothing, so it works on a read-only folder."""
        if not self.identity.is_known and self.engine.kind in ("part", "commit"):
            raise InputError(
                "Parts must recognise each other's work, so they need files or a stored dataset, "
                'and with a transform something like transform_version="1".'
            )
        versions = manifest.read(self.store)
        if not versions or self.mode == "overwrite":
            return True
        if self.mode == "create":
            self._check_is_first_version(versions)
        elif not self._was_appended(versions):
            return True
        if Run.find(self.store):  # perhaps one that was stopped before it had cleaned up
            with contextlib.suppress(JaxfeedError), self.store.lock(shared=False):
                Run.find_unfinished(self.store)
        return False

    def _check_is_first_version(self, versions: list[Version]) -> None:
        if self._gives_rows_of(versions, 0):
            return
        earlier = Identity.parse(versions[0].identity)
        differences = self.identity.differences(earlier) if earlier.knows_inputs else []
        what = f" (what differs: {'; '.join(differences)})" if differences else ""
        is_held = held_files.held_by(self.store, versions[0], self.source)
        adding = "" if is_held else ' or mode="append" to add to it'
        raise InputError(
            f"{self.store.root} already holds a dataset with other rows{what}. Pass "
            f'mode="overwrite" to replace it{adding}, or use a new folder.'
        )

    def _was_appended(self, versions: list[Version]) -> bool:
        """It raises for files that the dataset holds, unless this very run has added them."""
        identities = [Identity.parse(version.identity) for version in versions]
        if self.identity.knows_inputs and any(map(self.identity.is_call_of, identities)):
            return True
        files = held_files.with_records(self.source)
        for number, version in enumerate(versions if files else ()):
            if not (held := held_files.held_by(self.store, version, self.source)):
                continue
            new = sorted(file.url for file in set(files) - set(held))
            if not new and self._gives_rows_of(versions, number):
                return True
            remedy = f"Append only the new files ({checks.listing(new, 3)})"
            if not new:
                remedy = "Put just the rows that are new into a file of their own, and append that"
            if self.source.format == "lerobot":
                remedy = "Record new episodes into a folder of their own, and append that"
            raise InputError(
                f"Version {version.number} of {self.store.root} holds rows of "
                f"{checks.listing([file.url for file in held], 3)}, so this append could store "
                f'them twice. {remedy}, or convert all again with mode="overwrite".'
            )
        return False

    def _gives_rows_of(self, versions: list[Version], number: int) -> bool:
        """Whether this run gives the rows that a version added. Unless known, they are made."""
        version, kept = versions[number], versions[:number]
        earlier = Identity.parse(version.identity)
        if self.identity.gives_rows_of(earlier):
            return True
        if self.identity.has_other_version_than(earlier):
            return False
        root = self.store.root
        advice = "" if self.identity.is_known else " To be spared that, pass transform_version."
        _log.warning(f"Making the rows again, to compare them with those in {root}.{advice}")
        converter = self._converter(Run(root, "", None, 0, []), kept)
        with contextlib.closing(LocalRunner(converter, self.workers)) as runner:
            outcomes = converter.outcomes(self._tasks(kept), runner.encode_ahead)
            rows = added_rows(versions)[number]
            return StoredRows(root, version).are_made_by(outcomes, self.encoder, rows)

    def convert(self) -> None:
        with self.store.lock(shared=self.engine.kind == "part"):
            run, kept = plan.claim(self.store, self.mode, self.identity, self.engine.kind)
            try:
                if self.mode == "create" and run.base:  # a rival has finished since `has_work`
                    self._check_is_first_version(manifest.read(self.store))
                    return run.clean_up()
                self._carry_out(run, kept)
            except BaseException as error:
                with contextlib.suppress(JaxfeedError):
                    self._after_failure(run, error)
                raise

    def _carry_out(self, run: Run, kept: list[Version]) -> None:
        converter, kind = self._converter(run, kept), self.engine.kind
        with contextlib.closing(LocalRunner(converter, self.workers)) as runner:
            if kind == "local":
                runner.expect(self.source.size, self._task_bytes)
            tasks = self._tasks(kept)
            if kind in ("beam", "executor"):
                run_elsewhere(self.engine, converter, tasks)
            elif kind != "commit":
                part, parts = self.engine.part
                runner.run(plan.unfinished(run, tasks[part::parts]), self.split)
            held_files.check_unchanged(self.source)
            if kind != "part":
                held_files.save(run, self.source)
                commit(converter, tasks, kept, runner, self._tokenizer_record())

    @property
    def _task_bytes(self) -> int:
        return plan.task_bytes(self.source.size, self.shard_bytes)

    def _tasks(self, kept: list[Version]) -> list[ConversionTask]:
        classes = functools.partial(plan.known_classes, self.output, self.replaced)
        has_transform = self.encoder.transform is not None
        stored = kept[-1].columns if kept and not has_transform else {}
        context = Context(self._task_bytes, self.declared, classes, stored, has_transform)
        pieces = self.source.pieces(context)
        if self.mode == "append":
            known = kept[-1].columns if kept else partitions.shared_values(self.source)
            pieces = partitions.with_stored_partitions(pieces, context, {*self.declared, *known})
        return plan.group(pieces, self._task_bytes)

    def _converter(self, run: Run, kept: list[Version]) -> Converter:
        encoder, record = self.encoder, self.source.tokenizer
        if record and encoder.transform and not encoder.tokenizer:
            encoder = dataclasses.replace(
                encoder, token_fields=tuple(record.get("fields", ["tokens"]))
            )
        return Converter(run, encoder, self._hint(kept), self.shard_bytes, self.shard_records)

    def _tokenizer_record(self) -> dict[str, Any] | None:
        """What the manifest is to say of the tokenizer. The commit sees to changed ids."""
        return self.encoder.tokenizer.record if self.encoder.tokenizer else self.source.tokenizer

    def _hint(self, kept: list[Version]) -> Column:
        tokenizer = self.encoder.tokenizer
        declared = {} if self.encoder.transform or tokenizer else dict(self.source.types)
        if tokenizer:
            declared |= tokenizer.columns
        before, now = kept[-1].tokenizer if kept else None, self._tokenizer_record()
        if before and now and before["vocabulary"] != now["vocabulary"]:
            raise BadInput(
                f"{self.output} was made with the tokenizer {before['name']}, so records from "
                f"{now['name']} cannot be appended to it."
            )
        for option, none in (("bos_id", None), ("eos_id", False)):
            if before and now and before.get(option) != now.get(option):
                stored = none if before.get(option) is None else before[option]
                raise BadInput(
                    f"The appended documents would have {option} {now.get(option)}, unlike those "
                    f"in {self.output}. Pass {option}={stored}, or make a dataset of their own."
                )
        return plan.starting_hint(declared | self.declared, kept[-1].columns if kept else None)

    def _after_failure(self, run: Run, error: BaseException) -> None:
        """Keeps only work that can be resumed, so that a corrected call is not refused."""
        if self.engine.kind == "part":
            return
        has_shards = any(entry.name.startswith(run.name) for entry in run.store.list()[0])
        is_hopeless = isinstance(error, BadInput) or not self.identity.is_known
        if is_hopeless or not has_shards:
            run.clean_up()
