"""Decides what a conversion of one split has to do, given what is in the output already."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from jaxfeed import fields
from jaxfeed.conversion import schema_paths
from jaxfeed.conversion.declared import filler
from jaxfeed.conversion.encoding import settled
from jaxfeed.conversion.formats.base import Piece
from jaxfeed.conversion.identity import held_files
from jaxfeed.conversion.identity.runs import Identity, is_from_first_release
from jaxfeed.conversion.receipts import FOLDER, Run
from jaxfeed.conversion.tasks import BadInput, Task
from jaxfeed.conversion.widening import DECLARED, EMPTY, FRESH, NO_FRAMES, NULL, UNSEEN
from jaxfeed.datasets.loading import splits_at
from jaxfeed.errors import InputError
from jaxfeed.storage import manifest
from jaxfeed.storage.columns import Column, Columns, Shape
from jaxfeed.storage.manifest import Version
from jaxfeed.storage.stores import Store, open_store
from jaxfeed.support import checks
from jaxfeed.support.paths import is_url

_log = logging.getLogger("jaxfeed")

_SMALLEST_TASK_BYTES = 8 << 20
_TASKS_WANTED = 64


def task_bytes(total: int, shard_bytes: int) -> int:
    """It never depends on the workers, so a run can be resumed on any machine."""
    return max(
        min(_SMALLEST_TASK_BYTES, 16 * shard_bytes), min(total // _TASKS_WANTED, shard_bytes)
    )


def group(pieces: Sequence[Piece], size: int) -> list[Task]:
    tasks: list[Task] = []
    filled = 0
    for piece in pieces:
        if not tasks or (filled and filled + piece.size > size):
            tasks.append(Task(len(tasks), []))
            filled = 0
        tasks[-1].pieces.append(piece)
        filled += piece.size
    return tasks


def _check_same_images(name: str, stored: Column, declared: Column) -> None:
    kinds = {type(stored.type), type(declared.type)}
    is_about_images = kinds == {fields.Image} or (
        fields.Frames in kinds and not stored.notes & {NULL, EMPTY}
    )
    if is_about_images and stored.type != declared.type:
        raise BadInput(
            f'Field "{name}" is stored as {stored.type}, so an append cannot make it '
            f"{declared.type}. Convert the stored dataset into a new folder with that schema."
        )


def _decoded(stored: Column, declared: Column) -> Shape | None:
    """Stored empty lists become sequences of no frames."""
    if declared.type == fields.Frames() and EMPTY in stored.notes:
        return NO_FRAMES
    return stored.decoded


def starting_hint(declared: Columns, stored: Columns | None) -> Column:
    """What inference starts from: the stored schema of an append, and over it the declared one."""
    children = {name: settled(column) for name, column in (stored or {}).items()}
    for name, column in schema_paths.as_stored(declared, stored or {}).items():
        old = (stored or {}).get(name)
        if isinstance(column.type, dict):
            column = starting_hint(
                column.type, old.type if old and isinstance(old.type, dict) else None
            )
        else:
            column = replace(column, notes=frozenset({DECLARED}))
            if old:
                _check_same_images(name, old, column)
                column = replace(column, decoded=_decoded(old, column), raw_dtype=old.raw_dtype)
        nullable = (old.nullable if old else stored is not None) and filler(column) is None
        children[name] = replace(
            column, nullable=nullable, notes=column.notes | (set() if old else {UNSEEN})
        )
    return Column(children, notes=frozenset({FRESH} if stored is None else ()))


def known_classes(output: str, leaving: str | None) -> list[str]:
    """The classes of the splits that are there, so that a new one numbers them alike."""
    names: list[str] = []
    for split in splits_at(output):
        versions = [] if split == leaving else manifest.read(open_store(f"{output}/{split}"))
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


def is_done(store: Store, mode: str, identity: Identity) -> bool:
    """Whether an identical run has finished. It only reads, and raises if this run is refused."""
    versions = manifest.read(store)
    if _is_done(store, mode, identity, versions):
        return True
    if mode == "append":
        held_files.check_append(store, identity, versions)
    return False


def _is_done(store: Store, mode: str, identity: Identity, versions: list[Version]) -> bool:
    earlier = {"create": versions[:1], "append": versions, "overwrite": []}[mode]
    written = _written_ns(store) if any(is_from_first_release(v.identity) for v in earlier) else 0
    verdicts = [(version, identity.compare(version.identity, written)) for version in earlier]
    if any(not verdict.reason for _, verdict in verdicts):
        return True
    for version, verdict in verdicts:
        versioning = ""
        if verdict.in_doubt and "transform" in identity.parts:
            versioning = ' With transform_version="1", later runs compare that and not the code.'
        if mode == "create":
            adding = "" if verdict.same_inputs else ' or mode="append" to add other files to it'
            raise InputError(
                f"{store.root} already holds a dataset, and {verdict.reason}. Pass "
                f'mode="overwrite" to replace it{adding}, or use a new folder.{versioning}'
            )
        if verdict.same_inputs and verdict.in_doubt:
            raise InputError(
                f"Version {version.number} of {store.root} holds these same files, and "
                f"{verdict.reason}. Appending them could store each record twice. Append only "
                f'new files, or convert all again with mode="overwrite".{versioning}'
            )
    return False


def _written_ns(store: Store) -> int:
    """When the manifest was last written, or 0 where the store does not say."""
    stamps = [entry.stamp for entry in store.list()[0] if entry.name == manifest.NAME]
    return int(stamps[0]) if stamps and not is_url(store.root) else 0


def warn_if_read_differently(store: Store, identity: Identity) -> None:
    """For a run that has nothing to do, since release 0.1.0 finished it."""
    first, source = manifest.read(store)[0], identity.source
    if not is_from_first_release(first.identity) or identity.recipe.transform:
        return
    label = first.columns.get("label")
    names = label.type.names if label and isinstance(label.type, fields.Label) else []
    if missing := [
        *(name for name in source.partitions if name not in first.columns),
        *(name for name in source.classes if name not in names),
    ]:
        _log.warning(
            f"An earlier jaxfeed made {store.root} from these files, and missed the columns or "
            f'classes {checks.listing(missing, 5)}. Pass mode="overwrite" to convert them again.'
        )


def claim(
    store: Store, mode: str, identity: Identity, shared: bool
) -> tuple[Run | None, list[Version]]:
    """The run to carry out, or None if it has been done; and the versions that it will keep."""
    versions, run = manifest.read(store), Run.find(store)
    if run and any(version.run == run.name for version in versions):
        run.clean_up()  # it was stopped between its commit and its clean-up
        run = None
    if _is_done(store, mode, identity, versions):
        return None, versions
    for version in versions if mode == "append" else ():
        if (verdict := identity.compare(version.identity)).same_inputs:
            _log.warning(
                f"Appending files that version {version.number} of {store.root} holds already, "
                f"since {verdict.reason}."
            )
    base = versions[-1].number if versions else 0
    replaces = [version.run for version in versions] if mode == "overwrite" else []
    reason = identity.compare(run.identity).reason if run else ""
    if run and (reason or (run.base, run.replaces) != (base, replaces)):
        if shared or (mode != "overwrite" and not versions):
            reason = reason or "it was begun in another mode"
            raise InputError(
                f"{store.root} holds an unfinished conversion, and {reason}. Run that one again "
                'to finish it, or discard it with mode="overwrite" (not in parts).'
            )
        _log.warning(f"Discarding an unfinished conversion with other inputs in {store.root}.")
        run.clean_up()
        run = None
    run = run or Run.begin(store, identity.text, base, replaces, shared)
    return run, versions if mode == "append" else []


def unfinished(run: Run, tasks: Sequence[Task]) -> list[Task]:
    """The tasks that are left. A receipt counts only while its shard is still there."""
    sizes = {entry.name: entry.size for entry in run.store.list()[0]}
    begun = {entry.name for entry in run.store.list(FOLDER)[0]}
    left = []
    for task in tasks:
        receipts = run.receipts(task.number) if f"{run.stem(task.number, 0)}.json" in begun else []
        lost = [
            n for n, r in enumerate(receipts) if r.shard and sizes.get(r.shard.name) != r.shard.size
        ]
        if lost:
            run.forget(task.number, lost[0])
        if lost or not receipts or receipts[-1].shard:
            left.append(task)
    return left
