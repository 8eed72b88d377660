"""TFDS folders and plain ArrayRecord files, read where they are."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfeed.datasets.core import batches, tracing
from jaxfeed.datasets.core.batches import Batch
from jaxfeed.datasets.core.request import Request
from jaxfeed.datasets.core.spec import Spec
from jaxfeed.datasets.sources.files import FileSource
from jaxfeed.errors import InputError
from jaxfeed.files import listing
from jaxfeed.files.listing import Found
from jaxfeed.files.remote.cache import Cache
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import Columns
from jaxfeed.storage.foreign.array_records import LARGE_GROUP, MAGIC, ArrayRecords
from jaxfeed.storage.foreign.example_batches import FEWEST_RECORDS
from jaxfeed.storage.foreign.tf_example import PlainDecoder
from jaxfeed.storage.foreign.tfds_folder import TfdsDecoder, TfdsFolder
from jaxfeed.support import checks
from jaxfeed.support.hashing import digest
from jaxfeed.support.paths import is_pattern, is_url, natural
from jaxfeed.support.shard_names import gaps_in
from jaxfeed.support.split_words import check_one_split
from jaxfeed.workers.threads import concurrently

_log = logging.getLogger("jaxfeed")

_SAMPLES = 64


class Foreign(FileSource):
    def __init__(
        self,
        location: str,
        records: ArrayRecords,
        decoder: PlainDecoder | TfdsDecoder,
        columns: Columns,
        decode: bool,
    ) -> None:
        self.records, self.files, self._decoder = records, records.files, decoder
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
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest("foreign", self.spec.rows, *_sample(self.records))

    def read_undecoded(self, request: Request) -> Batch:
        records = self.records.read(request.keys)
        if len(records) >= FEWEST_RECORDS and (batch := self._decode_together(records)):
            return batch
        rows = []
        for number, record in enumerate(records):
            try:
                row = self._decoder(record)
            except Exception as error:
                what = f"Decoding {self.location}"
                raise tracing.failure(self, request, number, what, error) from error
            rows.append({name: row.get(name) for name in self.columns})
        return batches.collate(rows, self.columns)

    def _decode_together(self, records: list[bytes]) -> Batch | None:
        try:
            values = self._decoder.decode_together(records)
        except Exception:  # decoding them one by one will name the record
            return None
        return values and _collated({name: values[name] for name in self.columns}, self.columns)

    def expect_shuffle(self) -> None:
        if self.records.has_warned_of_groups:
            return
        _ = self.fingerprint  # which opens some of the files
        if self.records.largest_group >= LARGE_GROUP:
            self.records.has_warned_of_groups = True
            _log.warning(
                f"{self.location} stores its records in groups of {self.records.largest_group:,}. "
                "A shuffled read unpacks a whole group for each record, which can be thousands of "
                "times slower. Run `jaxfeed convert` on it, or write it again with group_size:1."
            )


def _collated(values: dict[str, Any], columns: Columns) -> Batch:
    batch = {}
    for name, field in values.items():
        column = columns.get(name)
        if isinstance(field, dict):
            inner = column.type if column and isinstance(column.type, dict) else {}
            batch[name] = _collated(field, inner)
        else:
            batch[name] = batches.collate_field(field, column) if isinstance(field, list) else field
    return batch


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
    for gap in gaps_in(file.url for file in files).values():
        raise InputError(f"{gap} Get them, or load the others as '{root}/*.array_record*'.")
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
    check_one_split(where, [file.url for file in files])
    records = ArrayRecords(files, cache)
    decoder = PlainDecoder(_sample(records))
    return Foreign(where, records, decoder, decoder.columns, False)


def _starts_as_array_record(file: Found) -> bool:
    if is_url(file.url):
        return True
    with open(file.url, "rb") as content:
        return content.read(8) == MAGIC
