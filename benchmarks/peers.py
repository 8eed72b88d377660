"""The other loaders, each with the settings that are tried for it.

Each stores a record as one opaque value and decodes a whole batch in one call, which spares it
all work on single fields. A setting gives a function that gives one shuffled epoch, and the first
setting is one without worker processes.
"""

import functools
import os
import sys
from unittest import mock

import datasets
import grain
import litdata
import numpy as np
import pyarrow
import torch
from array_record.python.array_record_module import ArrayRecordWriter

# Mosaic imports these for tasks that are not measured here.
_UNUSED = (
    "torchvision torchvision.datasets torchvision.transforms.functional transformers "
    "transformers.feature_extraction_utils transformers.tokenization_utils_base "
    "transformers.models.auto.tokenization_auto"
).split()
sys.modules |= dict.fromkeys(_UNUSED, mock.MagicMock(VisionDataset=object))
import streaming  # noqa: E402

for _name in _UNUSED:
    del sys.modules[_name]

CORES = len(os.sched_getaffinity(0))
torch.set_num_threads(1)


def _torch_loaders(open_dataset, size, collate, **options):
    def loader(workers):
        keep = {"persistent_workers": True, "prefetch_factor": 4} if workers else {}
        return torch.utils.data.DataLoader(
            open_dataset(), size, num_workers=workers, collate_fn=collate, **keep, **options
        ).__iter__

    return {f"{workers} workers": functools.partial(loader, workers) for workers in (0, CORES)}


class Grain:
    @staticmethod
    def write(records, folder):
        writer = ArrayRecordWriter(f"{folder}/data.array_record", "group_size:1,uncompressed")
        for record in records:
            writer.write(record)
        writer.close()

    @staticmethod
    def settings(folder, size, decode):
        def loader(threads, workers):
            from absl import flags

            flags.FLAGS.mark_as_parsed()
            options = {"max_parallelism": "0"}
            source = grain.sources.ArrayRecordDataSource(f"{folder}/data.array_record", options)
            batches = grain.MapDataset.source(source).shuffle(0).batch(size, batch_fn=decode)
            epoch = len(batches)
            batches = batches.repeat().to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
            rest = iter(batches.mp_prefetch(grain.MultiprocessingOptions(workers, 4)))
            return lambda: (next(rest) for _ in range(epoch))

        pairs = [(0, 0), (CORES, 0), (0, CORES)]
        return {f"{t} threads, {w} workers": functools.partial(loader, t, w) for t, w in pairs}


class HuggingFace:
    @staticmethod
    def write(records, folder):
        datasets.Dataset.from_dict({"data": records}).save_to_disk(folder)

    @staticmethod
    def settings(folder, size, decode):
        def gathering():
            data = datasets.load_from_disk(folder).with_format("arrow")
            return lambda: (
                decode(data[order[at : at + size]]["data"].to_pylist())
                for order in [np.random.permutation(len(data)).tolist()]
                for at in range(0, len(data), size)
            )

        def collate(rows):
            return decode([row["data"] for row in rows])

        load = functools.partial(datasets.load_from_disk, folder)
        return {"Arrow format": gathering} | _torch_loaders(load, size, collate, shuffle=True)


class HuggingFaceTyped:
    """As it is mostly used: a column for each field, read in NumPy format."""

    def __init__(self, decode):
        self.__name__, self._decode = "HuggingFaceTyped", decode

    def write(self, records, folder):
        batch = self._decode(records)
        flat = {name: values.reshape(len(values), -1) for name, values in batch.items()}
        columns = {
            n: pyarrow.FixedSizeListArray.from_arrays(v.ravel(), v.shape[1])
            for n, v in flat.items()
        }
        datasets.Dataset(pyarrow.table(columns), fingerprint="none").save_to_disk(folder)

    def settings(self, folder, size, decode):
        def loader():
            data = datasets.load_from_disk(folder).with_format("numpy")
            return lambda: data.shuffle(keep_in_memory=True).iter(size)

        return {"NumPy format": loader}


class LitData:
    @staticmethod
    def write(records, folder, **options):
        cache = litdata.streaming.Cache(str(folder), chunk_bytes="64MB", **options)
        for number, record in enumerate(records):
            cache[number] = record
        cache.done()
        cache.merge()

    @staticmethod
    def settings(folder, size, decode, **options):
        load = functools.partial(litdata.StreamingDataset, str(folder), shuffle=True, **options)
        return _torch_loaders(load, size, decode)


class LitDataTokens:
    """Its own layout for rows of tokens."""

    @staticmethod
    def write(records, folder):
        rows = (np.frombuffer(record, np.uint16) for record in records)
        LitData.write(rows, folder, item_loader=litdata.TokensLoader())

    @staticmethod
    def settings(folder, size, decode):
        return LitData.settings(folder, size, decode, item_loader=litdata.TokensLoader(2048))


class Mosaic:
    @staticmethod
    def write(records, folder):
        with streaming.MDSWriter(out=str(folder), columns={"data": "bytes"}) as writer:
            for record in records:
                writer.write({"data": record})

    @staticmethod
    def settings(folder, size, decode):
        def load():
            streaming.base.util.clean_stale_shared_memory()
            return streaming.StreamingDataset(local=str(folder), shuffle=True, batch_size=size)

        return _torch_loaders(load, size, lambda rows: decode([row["data"] for row in rows]))


class PyTorch:
    """It has no format, so this is the fastest that can be written: one mapped file."""

    def __init__(self, folder):
        self._data = np.memmap(folder / "data", mode="r").data
        self._bounds = np.load(folder / "bounds.npy").tolist()

    def __len__(self):
        return len(self._bounds) - 1

    def __getitem__(self, index):
        return bytes(self._data[self._bounds[index] : self._bounds[index + 1]])

    @staticmethod
    def write(records, folder):
        (folder / "data").write_bytes(b"".join(records))
        np.save(folder / "bounds.npy", np.cumsum([0, *map(len, records)]))

    @staticmethod
    def settings(folder, size, decode):
        return _torch_loaders(lambda: PyTorch(folder), size, decode, shuffle=True)


PEERS = {
    "Grain": Grain,
    "Hugging Face": HuggingFace,
    "LitData": LitData,
    "Mosaic Streaming": Mosaic,
    "PyTorch DataLoader": PyTorch,
}
