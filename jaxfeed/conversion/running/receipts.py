"""The files of an unfinished conversion: its claim on the split, and a receipt per shard.

Several attempts of a task may run at once, and cut their shards differently. So each receipt names
the one before it, and the end of a task is one file that holds the whole chain of its attempt.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
import re
import secrets
import zipfile
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from jaxfeed.errors import CorruptDataError, InputError, JaxfeedError
from jaxfeed.files.core.store import Store
from jaxfeed.files.stores import open_store
from jaxfeed.schema import columns as stored_columns
from jaxfeed.schema.columns import Column
from jaxfeed.storage.format import manifest
from jaxfeed.storage.format.manifest import Shard
from jaxfeed.storage.index.writer import Summary
from jaxfeed.support.hashing import digest

FOLDER = ".jaxfeed-run"
_CLAIM = f"{FOLDER}/run.json"
# Raised whenever input is cut into tasks or chunks in another way. A receipt of an earlier way
# would resume at the wrong row, so its task is done again.
_CUTTING = 4
_OUR_FILE = re.compile(
    r"([0-9a-f]{8})-(?:\d+-\d+-[0-9a-f]{8}\.array_record|[0-9a-f]{8}\.index|"
    r"skipped\.jsonl|inputs\.bin)"
)


@dataclass(frozen=True)
class Receipt:
    """One finished shard of a task or, without a shard, the end of the task."""

    shard: Shard | None
    layouts: list[tuple[int, Column]]  # runs of records, each with the schema it was encoded under
    column: Column | None  # all that the task has seen so far
    cursor: tuple[int, int]  # the chunk to go on with, and how many of its records are written
    skipped: list[dict[str, str]]
    chunk_shape: str = ""  # a hash of which records the transform made of the cursor's chunk


@dataclass(frozen=True)
class Run:
    """Everything that a run writes has its `name` as a prefix, which is how it is cleaned up."""

    root: str
    name: str
    identity: str | None
    base: int  # the version that was there when it began
    replaces: list[str]  # the runs whose files go when it commits

    @property
    def store(self) -> Store:
        return open_store(self.root)

    @classmethod
    def find(cls, store: Store) -> Run | None:
        try:
            return cls(store.root, **_read(store, _CLAIM))
        except FileNotFoundError:
            return None

    @classmethod
    def find_unfinished(cls, store: Store) -> Run | None:
        """It cleans up after one that was stopped between its commit and its clean-up."""
        run = cls.find(store)
        if run and any(version.run == run.name for version in manifest.read(store)):
            run.clean_up()
            return None
        return run

    @classmethod
    def begin(
        cls, store: Store, identity: str | None, base: int, replaces: list[str], shared: bool
    ) -> Run:
        run = cls(store.root, secrets.token_hex(4), identity, base, replaces)
        claim = {name: value for name, value in asdict(run).items() if name != "root"}
        with contextlib.suppress(FileExistsError):
            store.write(_CLAIM, _sealed(claim), exclusive=True)
            return run
        other = cls.find(store)
        if shared and other and other.identity == identity:
            return other  # another part was quicker
        raise InputError(f"Another conversion is writing to {store.root}. Wait for it.")

    def file_sizes(self) -> dict[str, int]:
        """Of all files in the split's folder, by name."""
        return {entry.name: entry.size for entry in self.store.list()[0]}

    def check_claim(self) -> None:
        if Run.find(self.store) != self:
            raise InputError(f"Another conversion has taken over {self.root}, so this one stops.")

    def stem(self, task: int, number: int) -> str:
        return f"{self.name}-{task:05}-{number:04}"

    def save(self, task: int, chain: list[Receipt]) -> None:
        """Writes the last receipt of an attempt's chain."""
        self.check_claim()
        if is_finished(chain):
            name, document = self._name(task, "end"), list(map(_receipt_json, chain))
        else:
            after = chain[-2].shard.name if chain[:-1] and chain[-2].shard else ""
            name, document = self._name(task, len(chain) - 1), [after, _receipt_json(chain[-1])]
        self.store.write(name, _sealed(document))

    def receipts(self, task: int) -> list[Receipt]:
        """Those of an attempt that has ended, or else as many as follow from each other."""
        store, chain, last = self.store, list[Receipt](), ""
        with contextlib.suppress(FileNotFoundError):
            return list(map(_receipt_of, _read(store, self._name(task, "end"))))
        with contextlib.suppress(FileNotFoundError):
            while (found := _read(store, self._name(task, len(chain))))[0] == last:
                chain.append(_receipt_of(found[1]))
                last = found[1]["shard"]["name"]
        return chain

    def begun_tasks(self) -> set[int]:
        names = (entry.name.split("-") for entry in self.store.list(FOLDER)[0])
        return {int(parts[2]) for parts in names if parts[:2] == [self.name, f"r{_CUTTING}"]}

    def forget(self, task: int) -> None:
        for number in ("end", 0):
            self.store.delete(self._name(task, number))

    def _name(self, task: int, number: int | str) -> str:
        return f"{FOLDER}/{self.name}-r{_CUTTING}-{task:05}-{number}.json"

    def note_failure(self, task: int, error: JaxfeedError) -> None:
        """For an engine that does not bring a worker's error back."""
        self.store.write(self._name(task, "failure"), _sealed([type(error).__name__, str(error)]))

    def take_failure(self, task: int) -> tuple[str, str] | None:
        """The class and the message of the error that a worker has noted."""
        try:
            kind, message = _read(self.store, self._name(task, "failure"))
        except FileNotFoundError:
            return None
        self.store.delete(self._name(task, "failure"))
        return kind, message

    def save_summary(self, shard: Shard, summary: Summary) -> None:
        data = io.BytesIO()
        np.savez(data, *summary)
        self.store.write(f"{FOLDER}/{shard.name}.npz", data.getvalue())

    def summary(self, shard: Shard) -> Summary:
        name = f"{FOLDER}/{shard.name}.npz"
        try:
            with np.load(io.BytesIO(self.store.read(name)), allow_pickle=False) as arrays:
                return Summary(*arrays.values())
        except (OSError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise _damaged(self.store, name) from error

    def clean_up(self) -> None:
        """Deletes what the manifest does not need. Before a commit, that is all of this run."""
        store = self.store
        versions = manifest.read(store)
        live = {version.run for version in versions}
        segments = itertools.chain.from_iterable(manifest.added_segments(versions))
        needed = {name for segment in segments for name in segment.files}
        needed |= {name for run in live for name in (f"{run}-skipped.jsonl", inputs_name(run))}
        ended = {self.name, *self.replaces} if self.name in live else {self.name}
        _delete_files(store, ended, needed)
        if Run.find(store) == self:
            for entry in store.list(FOLDER)[0]:
                if f"{FOLDER}/{entry.name}" != _CLAIM:
                    store.delete(f"{FOLDER}/{entry.name}")
            store.delete(_CLAIM)  # last, so that a clean-up that is cut short is taken up again


def _delete_files(store: Store, runs: Collection[str], needed: Collection[str]) -> None:
    for entry in store.list()[0]:
        ours = _OUR_FILE.fullmatch(entry.name)
        if ours and ours[1] in runs and entry.name not in needed:
            store.delete(entry.name)


def delete_split(store: Store) -> None:
    """Deletes a finished split's own files, its manifest first."""
    with store.lock(shared=False):
        runs = {version.run for version in manifest.read(store)}
        store.delete(manifest.NAME)
        _delete_files(store, runs, ())
    store.delete(".jaxfeed-lock")
    with contextlib.suppress(OSError):
        os.rmdir(store.root)


def inputs_name(run: str) -> str:
    """The file that tells later appends which files a run has read."""
    return f"{run}-inputs.bin"


def is_finished(receipts: list[Receipt]) -> bool:
    return bool(receipts) and receipts[-1].shard is None


def _receipt_json(receipt: Receipt) -> Any:
    return vars(receipt) | {
        "shard": receipt.shard and asdict(receipt.shard),
        "layouts": [(count, _column_json(column)) for count, column in receipt.layouts],
        "column": receipt.column and _column_json(receipt.column),
    }


def _receipt_of(document: Any) -> Receipt:
    return Receipt(
        document["shard"] and Shard(**document["shard"]),
        [(count, _column_of(column)) for count, column in document["layouts"]],
        document["column"] and _column_of(document["column"]),
        tuple(document["cursor"]),
        document["skipped"],
        document["chunk_shape"],
    )


def _column_json(column: Column) -> Any:
    return stored_columns.to_json({"": column})


def _column_of(document: Any) -> Column:
    return stored_columns.from_json(document)[""]


def _sealed(document: Any) -> bytes:
    return json.dumps([document, digest(document)]).encode()


def _read(store: Store, name: str) -> Any:
    data = store.read(name)
    with contextlib.suppress(ValueError, TypeError):
        document, checksum = json.loads(data)
        if digest(document) == checksum:
            return document
    raise _damaged(store, name)


def _damaged(store: Store, name: str) -> CorruptDataError:
    return CorruptDataError(
        f"{store.root}/{name} is damaged. Delete {store.root}/{FOLDER} to convert from the start."
    )
