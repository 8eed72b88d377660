"""Decides what a conversion of one split has to do, given what is in the output already."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

from jaxfeed import fields
from jaxfeed.conversion.reading.base import Piece
from jaxfeed.conversion.running.encoding import settled
from jaxfeed.conversion.running.identity import Identity
from jaxfeed.conversion.running.receipts import FOLDER, Run, is_finished
from jaxfeed.conversion.running.tasks import BadInput, ConversionTask
from jaxfeed.conversion.typing import inference
from jaxfeed.conversion.typing.declared import filler
from jaxfeed.datasets.loading import splits_at
from jaxfeed.errors import InputError
from jaxfeed.files.core.store import Store
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import Column, Columns, Shape
from jaxfeed.schema.widening import ASKED, DECLARED, EMPTY, FRESH, NO_FRAMES, NULL, UNSEEN
from jaxfeed.storage.format import manifest
from jaxfeed.storage.format.manifest import Version
from jaxfeed.support import checks

_log = logging.getLogger("jaxfeed")

_SMALLEST_TASK_BYTES = 8 << 20
_TASKS_WANTED = 64


def task_bytes(total: int, shard_bytes: int) -> int:
    """It never depends on the workers, so a run can be resumed on any machine."""
    return max(
        min(_SMALLEST_TASK_BYTES, 16 * shard_bytes), min(total // _TASKS_WANTED, shard_bytes)
    )


def group(pieces: Sequence[Piece], size: int) -> list[ConversionTask]:
    tasks: list[ConversionTask] = []
    filled = 0
    for piece in pieces:
        if not tasks or (filled and filled + piece.size > size):
            tasks.append(ConversionTask(len(tasks), []))
            filled = 0
        tasks[-1].pieces.append(piece)
        filled += piece.size
    return tasks


def _check_same_images(name: str, stored: Column, declared: Column) -> None:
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


def _check_same_classes(stored: Column, declared: Column) -> None:
    """Stored records keep their numbers, so an append's new classes come after theirs."""
    old, new = (getattr(column.type, "names", None) for column in (stored, declared))
    if old and new and new[: len(old)] != old:
        names = old + [name for name in new if name not in old]
        raise BadInput(
            f"The stored classes are {checks.listing(old, 8)}, so an append cannot number them as "
            f"{checks.listing(new, 8)}. List the stored ones first, as in {names!r:.400}."
        )


def _decoded(stored: Column, declared: Column) -> Shape | None:
    """Stored empty lists become sequences of no frames."""
    if isinstance(declared.type, fields.ImageListField) and EMPTY in stored.notes:
        return NO_FRAMES
    return stored.decoded


def starting_hint(declared: Columns, stored: Columns | None) -> Column:
    """What inference starts from: the stored schema of an append, and over it the declared one."""
    children = {name: settled(column) for name, column in (stored or {}).items()}
    for name, column in inference.as_stored(declared, stored or {}).items():
        old = (stored or {}).get(name)
        if isinstance(column.type, dict):
            column = starting_hint(
                column.type, old.type if old and isinstance(old.type, dict) else None
            )
        else:
            column = replace(column, notes=frozenset({DECLARED, ASKED}))
            if old:
                _check_same_images(name, old, column)
                _check_same_classes(old, column)
                column = replace(column, decoded=_decoded(old, column), raw_dtype=old.raw_dtype)
        nullable = (old.nullable if old else stored is not None) and filler(column) is None
        children[name] = replace(
            column, nullable=nullable, notes=column.notes | (set() if old else {UNSEEN})
        )
    return Column(children, notes=frozenset({FRESH} if stored is None else ()))


def known_classes(output: str, leaving: Collection[str]) -> list[str]:
    """The classes of the splits that are there, so that a new one numbers them alike."""
    names: list[str] = []
    for split in splits_at(output):
        versions = [] if split in leaving else manifest.read(open_store(f"{output}/{split}"))
        label = versions and versions[-1].columns.get("label")
        if label and isinstance(label.type, fields.Label):
            names = max(names, label.type.names, key=len)
    return names


def check_output(output: str, splits: Sequence[str]) -> None:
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


def claim(store: Store, mode: str, identity: Identity, engine: str) -> tuple[Run, list[Version]]:
    """The run to begin or to resume, and the versions that it will keep."""
    versions, run = manifest.read(store), Run.find_unfinished(store)
    base = versions[-1].number if versions else 0
    replaces = [version.run for version in versions] if mode == "overwrite" else []
    if run and not (
        identity.is_known
        and (run.identity, run.base, run.replaces) == (identity.text, base, replaces)
    ):
        earlier = Identity.parse(run.identity)
        # Hours of work are not thrown away for a slip in one option.
        is_dear = identity.is_known and earlier.is_known and mode != "overwrite" and not versions
        if is_dear or engine in ("part", "commit"):
            differences = "; ".join(identity.differences(earlier, frozenset())) or "the mode"
            raise InputError(
                f"{store.root} holds an unfinished conversion with other inputs or options (what "
                f'differs: {differences}). Finish that one, or discard it with mode="overwrite" '
                "(not in parts)."
            )
        advice = "" if identity.is_known else " To resume such a run, pass transform_version."
        _log.warning(f"The unfinished conversion in {store.root} starts over.{advice}")
        run.clean_up()
        run = None
    run = run or Run.begin(store, identity.text, base, replaces, engine == "part")
    return run, versions if mode == "append" else []


def unfinished(run: Run, tasks: Sequence[ConversionTask]) -> list[ConversionTask]:
    """The tasks that are left. A receipt counts only while its shard is still there."""
    sizes = {entry.name: entry.size for entry in run.store.list()[0]}
    begun = run.begun_tasks()
    left = []
    for task in tasks:
        receipts = run.receipts(task.number) if task.number in begun else []
        if any(r.shard and sizes.get(r.shard.name) != r.shard.size for r in receipts):
            run.forget(task.number)
        elif is_finished(receipts):
            continue
        left.append(task)
    return left


def outdated_splits(output: str, written: Collection[str], has_own_splits: bool) -> list[str]:
    """The other splits that an overwrite takes away: those written together with what it replaces.

    It raises where another split may or may not be of the same data.
    """
    calls = {
        split: Identity.parse(manifest.read(open_store(f"{output}/{split}"))[0].identity).parts.get(
            "splits"
        )
        for split in splits_at(output)
    }
    replaced = {call for split, call in calls.items() if split in written and call}
    others = {split: call for split, call in calls.items() if split not in written}
    unclear = [
        s for s, call in others.items() if call not in replaced and (has_own_splits or not call)
    ]
    if unclear:
        raise InputError(
            f"{output} also holds the splits {checks.listing(unclear)}, whose rows may now be in "
            "another split. Delete their folders, or keep them by naming the one to replace, as "
            f'with split="{min(written)}".'
        )
    return [split for split, call in others.items() if call in replaced]
