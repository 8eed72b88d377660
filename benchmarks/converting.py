"""From a file on disk to each loader's own format, with its quickest writer."""

import json
import pathlib
import tempfile

import datasets
import numpy as np
import pyarrow

import jaxfeed as jf
from benchmarks import data, peers
from benchmarks.timing import in_turn, ratio, seconds_for, spread, table


def _write_text(folder):
    texts = data.texts()
    with open(folder / "rows.jsonl", "w") as file:
        file.writelines(
            json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts * 4)
        )


def _write_arrays(folder):
    images, labels = data.fashion()
    np.savez(folder / "rows.npz", image=np.tile(images, (4, 1, 1)), label=np.tile(labels, 4))


def _lines(path):
    with open(path, "rb") as file:
        yield from map(json.loads, file)


def _arrays(path):
    with np.load(path) as arrays:
        pairs = zip(arrays["image"], arrays["label"].tolist(), strict=True)
    return ({"image": image.tobytes(), "label": label} for image, label in pairs)


def _hugging_face(path, out):
    if path.suffix == ".jsonl":  # its cache is a usable dataset, so nothing more is saved
        return datasets.Dataset.from_json(str(path), cache_dir=str(out))
    with np.load(path) as arrays:
        images = pyarrow.FixedSizeListArray.from_arrays(arrays["image"].ravel(), 784)
        columns = pyarrow.table({"image": images, "label": arrays["label"]})
    return datasets.Dataset(columns, fingerprint="none").save_to_disk(out)


def _mosaic(rows, out):
    kinds = {"id": "int", "text": "str", "image": "bytes", "label": "int"}
    first = next(rows)
    with peers.streaming.MDSWriter(
        out=str(out), columns={name: kinds[name] for name in first}
    ) as writer:
        writer.write(first)
        for row in rows:
            writer.write(row)


def _grain(rows, out):
    import msgspec

    peers.Grain.write(map(msgspec.msgpack.encode, rows), out)


def converting(options):
    text, arrays = data.made("jsonl", _write_text), data.made("npz", _write_arrays)
    for path, read in ((text / "rows.jsonl", _lines), (arrays / "rows.npz", _arrays)):

        def timed(write, path=path):
            with tempfile.TemporaryDirectory(dir=data.WORK) as out:
                return (
                    path.stat().st_size / 1e6 / seconds_for(lambda: write(path, pathlib.Path(out)))
                )

        writers = {
            "jaxfeed": jf.convert,
            "Hugging Face": _hugging_face,
            "ArrayRecordWriter, for Grain": lambda path, out, read=read: _grain(read(path), out),
            "LitData": lambda path, out, read=read: peers.LitData.write(read(path), out),
            "Mosaic Streaming": lambda path, out, read=read: _mosaic(read(path), out),
        }
        found = in_turn(
            {name: lambda write=write: timed(write) for name, write in writers.items()}, 3
        )
        lines = [
            [name, spread(found[name]), f"{ratio(found['jaxfeed'], found[name]):.2f}x"]
            for name in found
        ]
        table(
            f"Converting {path.stat().st_size / 1e6:.0f} MB of {path.suffix[1:]}",
            ["Writer", "MB/s", "jaxfeed"],
            lines,
        )
