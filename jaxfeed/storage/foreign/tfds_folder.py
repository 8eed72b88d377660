"""A folder that TFDS has prepared: its splits, their shards and their features."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Sequence
from typing import Any

from jaxfeed.errors import InputError
from jaxfeed.files.stores import open_store
from jaxfeed.schema.columns import Columns
from jaxfeed.storage.foreign import tf_example
from jaxfeed.storage.foreign.example_batches import parse_examples
from jaxfeed.storage.foreign.tfds_features import FeatureReader, TfdsFeature
from jaxfeed.support import checks
from jaxfeed.support.paths import natural

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"


class TfdsFolder:
    def __init__(self, root: str, info: bytes) -> None:
        self.root = root
        try:
            document = json.loads(info)
            self.format = document.get("fileFormat", "tfrecord")
            # `tfds convert_format` adds shards in another format, and lists that here.
            if "array_record" in document.get("alternativeFileFormats", ()):
                self.format = "array_record"
            self.splits = {
                split["name"]: self._shards(document["name"], split) for split in document["splits"]
            }
            self._features = json.loads(open_store(root).read("features.json"))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{root} is not a finished TFDS dataset ({error!r}). Prepare it again."
            ) from error

    @classmethod
    def find(cls, root: str, depth: int = 3) -> TfdsFolder | None:
        """At `root`, or below it in NAME/CONFIG/VERSION. Of several versions, the latest."""
        store = open_store(root)
        try:
            return cls(root, store.read("dataset_info.json"))
        except FileNotFoundError:
            files, folders = store.list()
        folders = [
            name for name in folders if not name.startswith(".") and "incomplete" not in name
        ]
        if not depth or any(not file.name.startswith(".") for file in files) or len(folders) > 64:
            return None
        if folders and all(
            name.replace(".", "").isdigit() and name.count(".") == 2 for name in folders
        ):
            folders = [max(folders, key=natural)]
        found = [f for name in folders if (f := cls.find(f"{root}/{name}", depth - 1))]
        if len(found) > 1:
            raise InputError(
                f"{root} holds several TFDS datasets. Choose one: "
                f"{checks.listing(f.root for f in found)}."
            )
        return found[0] if found else None

    def _shards(self, dataset: str, split: Any) -> list[tuple[str, int]]:
        lengths = list(map(int, split.get("shardLengths", ())))
        shards = []
        for number, length in enumerate(lengths):
            name = split.get("filepathTemplate") or _TEMPLATE
            words = {
                "DATASET": dataset,
                "SPLIT": split["name"],
                "FILEFORMAT": self.format,
                "SHARD_X_OF_Y": f"{number:05}-of-{len(lengths):05}",
                "SHARD_INDEX": f"{number:05}",
                "NUM_SHARDS": f"{len(lengths):05}",
            }
            for word, value in words.items():
                name = name.replace(f"{{{word}}}", value)
            shards.append((name, length))
        return shards

    def decoder(
        self, decode_frames: bool, typed_frames: Collection[str] | None = ()
    ) -> TfdsDecoder:
        """The arguments are those of `FeatureReader`."""
        store, asked = open_store(self.root), dict[str, str | None]()

        def side_file(name: str) -> str | None:
            try:
                asked[name] = store.read(name).decode()
            except FileNotFoundError:
                asked[name] = None
            return asked[name]

        try:
            reader = FeatureReader(side_file, decode_frames, typed_frames)
            column = reader.feature(self._features).column
        except InputError:
            raise
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(f"Cannot read {self.root}/features.json: {error!r}.") from error
        if not isinstance(column.type, dict):
            raise InputError(f"The records of {self.root} are not dicts of features.")
        return TfdsDecoder(self._features, asked, (decode_frames, typed_frames), column.type)


class TfdsDecoder:
    """From a record's bytes to a row, with single images and audio left as their files."""

    def __init__(
        self,
        features: Any,
        side_files: dict[str, str | None],
        frames: tuple[bool, Collection[str] | None],
        columns: Columns,
    ) -> None:
        self._arguments, self.columns = (features, side_files, frames, columns), columns

    def __reduce__(self) -> Any:
        return TfdsDecoder, self._arguments

    @functools.cached_property
    def _feature(self) -> TfdsFeature:
        features, side_files, frames, _ = self._arguments
        return FeatureReader(side_files.get, *frames).feature(features)

    def __call__(self, record: bytes) -> dict[str, Any]:
        return dict(self._feature.read(tf_example.features(record)))

    def decode_together(self, records: Sequence[bytes]) -> dict[str, Any] | None:
        """Each field as one array or as a list of its values, if the records allow that."""
        examples = parse_examples(records)
        return None if examples is None else dict(self._feature.read_all(examples))
