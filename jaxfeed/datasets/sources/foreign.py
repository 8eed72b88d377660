"""TFDS folders and plain ArrayRecord files, read where they are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets import batches, tracing
from jaxfeed.datasets.batches import Batch, Row
from jaxfeed.datasets.request import Request
from jaxfeed.datasets.sources.files import FileSource
from jaxfeed.datasets.spec import Spec
from jaxfeed.errors import InputError
from jaxfeed.storage import listing
from jaxfeed.storage.columns import Column, Columns
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.array_records import MAGIC, ArrayRecords
from jaxfeed.storage.foreign.tfds_folder import TfdsFolder
from jaxfeed.storage.listing import Found
from jaxfeed.storage.remote.cache import Cache
from jaxfeed.storage.stores import open_store
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest
from jaxfeed.support.paths import is_pattern, is_url, natural
from jaxfeed.workers.threads import concurrently

_SAMPLES = 64


class Foreign(FileSource):
    def __init__(
        self,
        location: str,
        records: ArrayRecords,
        parse: Callable[[bytes], Row],
        columns: Columns,
        decode: bool,
    ) -> None:
        self.records, self._parse = records, parse
        spec = Spec(
            rows=len(records),
            columns=columns,
            row_bytes=sum(file.size for file in records.files) // max(1, len(records)),
            # Nothing has checked every record against them, as a conversion does.
            columns_are_guessed=True,
            is_remote=is_url(location),
        )
        super().__init__(location, spec, decode)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest("foreign", self.spec.rows, *_sample(self.records))

    def read_undecoded(self, request: Request) -> Batch:
        rows = []
        for number, record in enumerate(self.records.read(request.keys)):
            try:
                row = self._parse(record)
            except Exception as error:
                what = f"Decoding {self.location}"
                raise tracing.failure(self, request, number, what, error) from error
            rows.append({name: row.get(name) for name in self.columns})
        return batches.collate(rows, self.columns)


def _sample(records: ArrayRecords) -> list[bytes]:
    """The first and last records and some between, near enough to need few remote shards."""
    length = len(records)
    near_start = np.linspace(0, min(length, 4096) - 1, _SAMPLES - 8).astype(np.int64)
    spread = np.arange(1, 9) * (length - 1) // 8
    return records.read(np.unique(np.concatenate([near_start, spread]))) if length else []


def open_in_place(root: str, split: str, decode: bool, cache: Cache) -> Foreign | None:
    """The TFDS folder or the plain ArrayRecord files at `root`, if that is what is there."""
    is_remote_pattern = is_pattern(root) and is_url(root)
    if not is_remote_pattern and (file := listing.find_file(root)):
        return _plain(root, [file], split, cache)
    if is_pattern(root) and not any(open_store(root).list()):
        if not (files := listing.glob(root)):
            raise InputError(f"No file matches {root}. Check the pattern.")
        return _plain(root, files, split, cache)
    if folder := TfdsFolder.find(root):
        return _tfds(folder, split, decode, cache)
    entries = open_store(root).list()[0]
    if any(entry.name == "manifest.json" or entry.name.startswith(".jaxfeed") for entry in entries):
        return None
    files = [
        Found(f"{root}/{e.name}", e.size, e.stamp) for e in entries if ".array_record" in e.name
    ]
    if len({file.name.split(".array_record")[0].rstrip("0123456789-_of") for file in files}) > 1:
        raise InputError(
            f"{root} holds ArrayRecord files with several names. Choose some with a glob."
        )
    if not files:
        return None
    return _plain(root, sorted(files, key=lambda file: natural(file.url)), split, cache)


def _tfds(folder: TfdsFolder, split: str, decode: bool, cache: Cache) -> Foreign:
    if folder.format != "array_record":
        raise InputError(
            f"{folder.root} is a TFDS dataset in {folder.format} format, which has no random "
            "access. Run `jaxfeed convert` on it."
        )
    if split not in folder.splits:
        raise InputError(
            f"{folder.root} has no split {split!r}. It has {checks.listing(folder.splits)}."
        )
    urls = [f"{folder.root}/{name}" for name, _ in folder.splits[split]]
    files = concurrently(listing.find_file, urls, 16)
    if None in files:
        raise InputError(
            f"The shard {urls[files.index(None)]} is missing. Prepare the dataset again."
        )
    records = ArrayRecords(files, cache, [length for _, length in folder.splits[split]])
    decoder = folder.decoder(decode)
    return Foreign(folder.root, records, decoder, decoder.columns, decode)


def _plain(where: str, files: Sequence[Found], split: str, cache: Cache) -> Foreign:
    if split != "train":
        raise InputError(
            f"Plain ArrayRecord files have no split {split!r}. Choose files with a glob."
        )
    if ".array_record" not in files[0].name and not _starts_as_array_record(files[0]):
        advice = "Run `jaxfeed convert` on it"
        if files[0].name.endswith((".bin", ".idx", ".npy")):
            advice += ", or open a file of tokens with load_tokens"
        raise InputError(f"{files[0].url} is not an ArrayRecord file. {advice}.")
    records = ArrayRecords(files, cache)
    sample = _sample(records)
    kind = tf_example.kind_of(sample)
    lists = set().union(*(tf_example.list_names(r, kind) for r in sample if kind != "bytes"))
    rows = [tf_example.decode(record, kind, lists) for record in sample] or [{"bytes": b""}]
    names = sorted({name for row in rows for name in row})
    columns = {name: _guess([row.get(name) for row in rows]) for name in names}
    parse = functools.partial(_parse_plain, kind, frozenset(lists), frozenset(names))
    return Foreign(where, records, parse, columns, False)


def _starts_as_array_record(file: Found) -> bool:
    if is_url(file.url):
        return True
    with open(file.url, "rb") as content:
        return content.read(8) == MAGIC


def _parse_plain(kind: str, lists: frozenset[str], names: frozenset[str], record: bytes) -> Row:
    row = tf_example.decode(record, kind, lists)
    if not names.issuperset(row):
        raise ValueError(
            f"it has the features {sorted(set(row) - names)}, which the sampled records lack. "
            "`jaxfeed convert` finds the fields of all records."
        )
    return row


def _guess(values: list[Any]) -> Column:
    """From a sample. Other values still come through as they are, in a list."""
    present = [value for value in values if value is not None]
    nullable = len(present) < len(values)
    if all(isinstance(value, bytes) for value in present):
        return Column(fields.Bytes(), nullable)
    if not all(isinstance(value, np.ndarray | np.generic) for value in present):
        return Column(fields.Json(), nullable)
    shapes = {value.shape for value in present}
    return Column(
        fields.Array(present[0].dtype, shapes.pop() if len(shapes) == 1 else (None,)), nullable
    )
