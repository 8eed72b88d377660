"""Carries out the conversion of one split, unless the dataset holds its rows already."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from jaxfeed import fields
from jaxfeed.conversion.finding import tables
from jaxfeed.conversion.reading.base import Context, Input
from jaxfeed.conversion.running import held
from jaxfeed.conversion.running.commit import commit
from jaxfeed.conversion.running.encoding import Encoder, settled
from jaxfeed.conversion.running.engines import Engine, LocalRunner, run_elsewhere
from jaxfeed.conversion.running.identity import Identity
from jaxfeed.conversion.running.receipts import Run
from jaxfeed.conversion.running.tasks import BadInput, ConversionTask, Converter, task_bytes
from jaxfeed.conversion.typing import inference
from jaxfeed.conversion.typing.declared import filler
from jaxfeed.datasets.loading import splits_at
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.files import listing
from jaxfeed.files.core.store import Store
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import Column, Columns
from jaxfeed.schema.widening import ASKED, DECLARED, EMPTY, FRESH, NO_FRAMES, NULL, UNSEEN
from jaxfeed.storage.format import manifest
from jaxfeed.storage.format.manifest import Version
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url

_log = logging.getLogger("jaxfeed")


@dataclass(frozen=True)
class SplitConversion:
    """The conversion of one split.

    Attributes:
        replaced: The splits of the output that this call overwrites or deletes.
    """

    output: str
    mode: str
    engine: Engine
    encoder: Encoder
    declared: Columns
    shard_bytes: int
    shard_records: int | None
    replaced: Collection[str]
    split: str
    source: Input
    identity: Identity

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
        is_held = held.files_in(self.store, versions[0], self.source)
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
        files = held.with_records(self.source)
        for number, version in enumerate(versions if files else ()):
            if not (old := held.files_in(self.store, version, self.source)):
                continue
            new = sorted(file.url for file in set(files) - set(old))
            if not new and self._gives_rows_of(versions, number):
                return True
            remedy = f"Append only the new files ({checks.listing(new, 3)})"
            if not new:
                remedy = "Put just the rows that are new into a file of their own, and append that"
            if self.source.format == "lerobot":
                remedy = "Record new episodes into a folder of their own, and append that"
            raise InputError(
                f"Version {version.number} of {self.store.root} holds rows of "
                f"{checks.listing([file.url for file in old], 3)}, so this append could store "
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
        with contextlib.closing(LocalRunner(converter, self.engine.workers)) as runner:
            outcomes = converter.outcomes(self._tasks(kept), runner.encode_ahead)
            rows = held.added_rows(versions)[number]
            return held.are_same_rows(root, version, rows, outcomes, self.encoder)

    def convert(self) -> None:
        with self.store.lock(shared=self.engine.kind == "part"):
            versions = manifest.read(self.store)
            run = self._claim(versions)
            try:
                if self.mode == "create" and run.base:  # a rival has finished since `has_work`
                    self._check_is_first_version(versions)
                    return run.clean_up()
                self._carry_out(run, versions if self.mode == "append" else [])
            except BaseException as error:
                with contextlib.suppress(JaxfeedError):
                    self._after_failure(run, error)
                raise

    def _claim(self, versions: list[Version]) -> Run:
        """The run to resume, or else a new one."""
        store, identity, overwrites = self.store, self.identity, self.mode == "overwrite"
        base = versions[-1].number if versions else 0
        replaces = [version.run for version in versions] if overwrites else []
        if run := Run.find_unfinished(store):
            is_same = (run.identity, run.base, run.replaces) == (identity.text, base, replaces)
            if identity.is_known and is_same:
                return run
            earlier = Identity.parse(run.identity)
            # Hours of work are not thrown away for a slip in one option.
            is_dear = identity.is_known and earlier.is_known and not overwrites and not versions
            if is_dear or self.engine.kind in ("part", "commit"):
                differences = "; ".join(identity.differences(earlier, frozenset())) or "the mode"
                raise InputError(
                    f"{store.root} holds an unfinished conversion with other inputs or options "
                    f"(what differs: {differences}). Finish that one, or discard it with "
                    'mode="overwrite" (not in parts).'
                )
            advice = "" if identity.is_known else " To resume such a run, pass transform_version."
            _log.warning(f"The unfinished conversion in {store.root} starts over.{advice}")
            run.clean_up()
        return Run.begin(store, identity.text, base, replaces, self.engine.kind == "part")

    def _carry_out(self, run: Run, kept: list[Version]) -> None:
        converter, kind = self._converter(run, kept), self.engine.kind
        with contextlib.closing(LocalRunner(converter, self.engine.workers)) as runner:
            tasks = self._tasks(kept)
            if kind in ("beam", "executor"):
                run_elsewhere(self.engine, converter, tasks)
            elif kind != "commit":
                part, parts = self.engine.part
                runner.run(converter.unfinished(tasks[part::parts]), self.split)
            _check_unchanged(self.source)
            if kind != "part":
                held.note_files(run, self.source)
                commit(converter, self.source, tasks, kept, runner, self._tokenizer_record())

    def _tasks(self, kept: list[Version]) -> list[ConversionTask]:
        size = task_bytes(self.source.size, self.shard_bytes)
        has_transform = self.encoder.transform is not None
        stored = kept[-1].columns if kept and not has_transform else {}
        context = Context(size, self.declared, self._known_classes, stored, has_transform)
        pieces = self.source.pieces(context)
        if self.mode == "append":
            known = kept[-1].columns if kept else tables.shared_values(self.source)
            keys = {*self.declared, *known}
            pieces = [tables.with_stored_partitions(piece, context, keys) for piece in pieces]
        return ConversionTask.cut(pieces, size)

    def _known_classes(self) -> list[str]:
        """The classes of the splits that stay, so that this one numbers them alike."""
        names: list[str] = []
        for split in (each for each in splits_at(self.output) if each not in self.replaced):
            versions = manifest.read(open_store(f"{self.output}/{split}"))
            label = versions and versions[-1].columns.get("label")
            if label and isinstance(label.type, fields.Label):
                names = max(names, label.type.names, key=len)
        return names

    def _converter(self, run: Run, kept: list[Version]) -> Converter:
        encoder, record = self.encoder, self.source.tokenizer
        if record and encoder.transform and not encoder.tokenizer:
            names = tuple(record.get("fields", ["tokens"]))
            encoder = replace(encoder, token_fields=names)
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
        templates = {each.get("chat_template") for each in (before, now) if each} - {None}
        if len(templates) > 1:
            raise BadInput(
                f"The chats in {self.output} were made with another chat template than these. Use "
                "a tokenizer with that template, or make a dataset of their own."
            )
        for option, none in (("bos_id", None), ("eos_id", False)):
            if before and now and before.get(option) != now.get(option):
                stored = none if before.get(option) is None else before[option]
                raise BadInput(
                    f"The appended documents would have {option} {now.get(option)}, unlike those "
                    f"in {self.output}. Pass {option}={stored}, or make a dataset of their own."
                )
        return _starting_hint(declared | self.declared, kept[-1].columns if kept else None)

    def _after_failure(self, run: Run, error: BaseException) -> None:
        """Keeps only work that can be resumed, so that a corrected call is not refused."""
        if self.engine.kind == "part":
            return
        has_shards = any(name.startswith(run.name) for name in run.file_sizes())
        is_hopeless = isinstance(error, BadInput) or not self.identity.is_known
        if is_hopeless or not has_shards:
            run.clean_up()


def _starting_hint(declared: Columns, stored: Columns | None) -> Column:
    """What inference starts from: the stored schema of an append, and over it the declared one."""
    children = {name: settled(column) for name, column in (stored or {}).items()}
    for name, column in inference.as_stored(declared, stored or {}).items():
        old = (stored or {}).get(name)
        if isinstance(column.type, dict):
            below = old.type if old and isinstance(old.type, dict) else None
            column = _starting_hint(column.type, below)
        else:
            column = replace(column, notes=frozenset({DECLARED, ASKED}))
            if old:
                _check_stays_readable(name, old, column)
                column = replace(column, decoded=old.decoded, raw_dtype=old.raw_dtype)
                if isinstance(column.type, fields.ImageListField) and EMPTY in old.notes:
                    column = replace(column, decoded=NO_FRAMES)  # what stored empty lists become
        nullable = (old.nullable if old else stored is not None) and filler(column) is None
        notes = column.notes if old else column.notes | {UNSEEN}
        children[name] = replace(column, nullable=nullable, notes=notes)
    return Column(children, notes=frozenset({FRESH} if stored is None else ()))


def _check_stays_readable(name: str, stored: Column, declared: Column) -> None:
    """Refuses a declaration that would give stored images or labels another meaning."""
    kinds = {type(stored.type), type(declared.type)}
    is_about_images = kinds == {fields.Image} or (
        bool(kinds & {fields.Frames, fields.Images, fields.Video})
        and not stored.notes & {NULL, EMPTY}
    )
    if is_about_images and stored.type != declared.type:
        raise BadInput(
            f'Field "{name}" is stored as {stored.type}, so an append cannot make it '
            f"{declared.type}. Convert the stored dataset into a new folder with that schema."
        )
    old, new = (getattr(column.type, "names", None) for column in (stored, declared))
    if old and new and new[: len(old)] != old:
        names = old + [each for each in new if each not in old]
        raise BadInput(
            f"The stored classes are {checks.listing(old, 8)}, so an append cannot number them as "
            f"{checks.listing(new, 8)}. List the stored ones first, as in {names!r:.400}."
        )


def _check_unchanged(source: Input) -> None:
    """Raises if a file on a disk is not what it was when it was listed. Remote reads check that."""
    for file in dict.fromkeys(getattr(each, "archive", each) for each in source.files):
        found = file if is_url(file.url) or not file.stamp else listing.find_file(file.url)
        if found is None or found.size != file.size:
            raise BadInput(
                f"{file.url} had {file.size:,} bytes when the conversion began, and now has "
                f"{found.size if found else 0:,}. Wait until it is written, and convert again."
            )
