"""From a file on disk to each loader's own format, with its quickest writer."""

import functools
import json
import os
import pathlib
import tempfile

import datasets
import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
from array_record.python.array_record_module import ArrayRecordWriter

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import in_turn, ratio, seconds_for, spread, table
from jaxfeed.storage.format.framing import WRITER_OPTIONS

FLOAT_ROWS = 600_000


def write_text(folder):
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
    from benchmarks import peers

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

    from benchmarks import peers

    peers.Grain.write(map(msgspec.msgpack.encode, rows), out)


def converting(options):
    from benchmarks import peers  # the other sections here need none of these packages

    text, arrays = data.made("jsonl", write_text), data.made("npz", _write_arrays)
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


def _floats():
    return np.random.default_rng(0).normal(size=(FLOAT_ROWS, 10))


def write_tables(folder):
    """With Arrow's defaults, so each Parquet file is one row group."""
    floats = pyarrow.table({f"x{n}": column for n, column in enumerate(_floats().T)})
    pyarrow.parquet.write_table(floats, folder / "floats.parquet")
    pyarrow.csv.write_csv(floats, folder / "floats.csv")
    texts = data.texts() * 4
    pyarrow.parquet.write_table(
        pyarrow.table({"id": range(len(texts)), "text": texts}), folder / "text.parquet"
    )


def _rows_per_second(rows, write):
    with tempfile.TemporaryDirectory(dir=data.WORK) as out:
        return rows / seconds_for(lambda: write(out))


def _bare_writer(make_records):
    """The clock starts when the bytes are ready. Nothing is checksummed, synced or read back."""
    records = make_records()

    def write(out):
        writer = ArrayRecordWriter(f"{out}/shard", WRITER_OPTIONS)
        for record in records:
            writer.write(record)
        writer.close()

    return _rows_per_second(len(records), write)


def _compare(title, measures, rounds):
    found = in_turn(measures, rounds)
    lines = [[n, spread(found[n]), f"{ratio(found['jaxfeed'], found[n]):.2f}x"] for n in found]
    table(title, ["Writer", "Rows/s", "jaxfeed"], lines)


def tables(options):
    folder, texts = data.made("tables", write_tables), data.texts() * 4
    datasets.disable_progress_bars()

    def float_records():
        return [row.tobytes() for row in _floats()]

    def text_records():
        return [n.to_bytes(12, "little") + text.encode() for n, text in enumerate(texts)]

    for name, rows, records, theirs in (
        ("floats.parquet", FLOAT_ROWS, float_records, datasets.Dataset.from_parquet),
        ("floats.csv", FLOAT_ROWS, float_records, datasets.Dataset.from_csv),
        ("text.parquet", len(texts), text_records, datasets.Dataset.from_parquet),
    ):
        path = folder / name
        writers = {
            "jaxfeed": functools.partial(jf.convert, path),
            "Hugging Face": lambda out, path=path, read=theirs: read(str(path), cache_dir=out),
        }
        measures = {n: functools.partial(_rows_per_second, rows, w) for n, w in writers.items()}
        measures["Bare ArrayRecordWriter"] = functools.partial(_bare_writer, records)
        title = f"Converting {name}: {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB"
        _compare(title, measures, options.rounds)


def _encoder(tokenizer_file):
    import tokenizers

    model = tokenizers.Tokenizer.from_file(tokenizer_file)
    model = model if hasattr(model, "encode_batch") else model.compile()
    batch = getattr(model, "encode_batch_fast", model.encode_batch)
    return lambda texts: [encoding.ids for encoding in batch(texts, add_special_tokens=False)]


def tokenizing(options):
    import huggingface_hub

    tokenizer_file = huggingface_hub.hf_hub_download("openai-community/gpt2", "tokenizer.json")
    lines = (data.made("jsonl", write_text) / "rows.jsonl").read_bytes()
    folder = data.made("jsonl-1GB", lambda folder: (folder / "rows.jsonl").write_bytes(lines * 5))
    path, texts = folder / "rows.jsonl", data.texts() * 20
    datasets.disable_progress_bars()

    def bare(out):
        """On all cores. It reads no file and writes none."""
        encode = _encoder(tokenizer_file)
        for start in range(0, len(texts), 1000):
            encode(texts[start : start + 1000])

    def hugging_face(out):
        encode = _encoder(tokenizer_file)
        datasets.Dataset.from_json(str(path), cache_dir=out).map(
            lambda rows: {"tokens": encode(list(rows["text"]))},
            batched=True,
            remove_columns="text",
            new_fingerprint="tokens",
        )

    writers = {
        "jaxfeed": lambda out: jf.convert(path, out, tokenizer=tokenizer_file),
        "Hugging Face": hugging_face,
        "Bare tokenizer": bare,
    }
    measures = {n: functools.partial(_rows_per_second, len(texts), w) for n, w in writers.items()}
    _compare(
        f"Tokenizing {path.stat().st_size / 1e6:.0f} MB of jsonl", measures, min(options.rounds, 3)
    )


def _write_large(folder):
    """2 GB of text as JSON Lines, and the same rows in Parquet with row groups of 100,000."""
    lines = (data.made("jsonl", write_text) / "rows.jsonl").read_bytes()
    with open(folder / "rows.jsonl", "wb") as file:
        file.writelines([lines] * round(2e9 / len(lines)))
    rows = pyarrow.json.read_json(folder / "rows.jsonl")
    pyarrow.parquet.write_table(rows, folder / "rows.parquet", row_group_size=100_000)


def cores(options):
    folder, every = data.made("large", _write_large), sorted(os.sched_getaffinity(0))
    datasets.disable_progress_bars()

    def timed(count, write):
        os.sched_setaffinity(0, every[:count])
        return _rows_per_second((folder / "rows.jsonl").stat().st_size / 1e6, write)

    lines = []
    for name, theirs in (
        ("rows.jsonl", datasets.Dataset.from_json),
        ("rows.parquet", datasets.Dataset.from_parquet),
    ):
        ours = functools.partial(jf.convert, folder / name)
        read = functools.partial(theirs, str(folder / name))
        measures = {
            "two": functools.partial(timed, 2, ours),
            "one": functools.partial(timed, 1, ours),
            "theirs": functools.partial(timed, 2, lambda out, read=read: read(cache_dir=out)),
        }
        two, *others = in_turn(measures, min(options.rounds, 3)).values()
        lines.append([name, spread(two), *(f"{spread(o)}, {ratio(two, o):.2f}x" for o in others)])
    header = ["File", "jaxfeed, 2 cores", "jaxfeed, 1 core", "Hugging Face, 2 cores"]
    table("Converting 2 GB of text (MB/s of JSON Lines)", header, lines)
