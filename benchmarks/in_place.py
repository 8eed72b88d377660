"""tf.Example records in ArrayRecord files, read where they are, beside Grain."""

import json
import statistics

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import in_turn, rate, ratio, spread, table
from jaxfeed.storage.foreign import tf_example
from jaxfeed.support.machine import cores

RECORDS, INTEGERS, BATCH = 100_000, 140, 256
SHARD = "examples-train.array_record-00000-of-00001"


def write_examples(folder):
    """A TFDS folder with one shard, which can also be opened as a plain file."""
    writer = ArrayRecordWriter(str(folder / SHARD), "group_size:1")
    for tokens in np.random.default_rng(0).integers(50_000, size=(RECORDS, INTEGERS)).tolist():
        example = tf_example._messages()["example"]()
        example.features.entry.add(key="tokens").value.int64_list.value.extend(tokens)
        writer.write(example.SerializeToString())
    writer.close()
    splits = [{"name": "train", "shardLengths": [RECORDS]}]
    info = {"name": "examples", "fileFormat": "array_record", "splits": splits}
    tokens = {"tensor": {"dtype": "int64", "shape": {"dimensions": [INTEGERS]}}}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    features = {"featuresDict": {"features": {"tokens": tokens}}}
    (folder / "features.json").write_text(json.dumps(features))


def _parse(records):
    """With protobuf's compiled parser, and less work than TFDS's own decoding."""
    parse = tf_example._messages()["example"].FromString
    lists = [parse(record).features.entry[0].value.int64_list.value[:] for record in records]
    return {"tokens": np.array(lists, np.int64)}


def _ours(path):
    return iter(jf.Feed(jf.load(path), BATCH, shuffle=True, repeat=True, host=(0, 1)))


def _grain(path, threads, workers):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    source = grain.sources.ArrayRecordDataSource(str(path), {"max_parallelism": "0"})
    batches = grain.MapDataset.source(source).shuffle(0).repeat().batch(BATCH, batch_fn=_parse)
    batches = batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))
    return iter(batches.mp_prefetch(grain.MultiprocessingOptions(workers, 4)))


def examples(options):
    import grain  # noqa: F401 (once, and not in each timing's process)

    def timed(start, *arguments):
        return lambda: rate(start(*arguments), options.seconds)

    folder = data.made("examples", write_examples)
    settings = {
        f"Grain, {threads} threads, {workers} workers": timed(
            _grain, folder / SHARD, threads, workers
        )
        for threads, workers in [(0, 0), (cores(), 0), (0, cores())]
    }
    ours = {"jaxfeed, TFDS folder": folder, "jaxfeed, plain file": folder / SHARD}
    found = in_turn({n: timed(_ours, path) for n, path in ours.items()} | settings, options.rounds)
    best = max((found[name] for name in settings), key=statistics.median)
    lines = [
        [name, spread(each, BATCH), f"{ratio(each, best):.2f}x"] for name, each in found.items()
    ]
    table("tf.Example in place (rows/s)", ["Loader", "Rows/s", "Against Grain's best"], lines)


def arrays(options):
    images, labels = data.fashion()

    def ours():
        arrays = jf.from_arrays({"image": images, "label": labels})
        return iter(jf.Feed(arrays, 256, shuffle=True, repeat=True, host=(0, 1)))

    def gather():
        while True:
            for some in np.random.permutation(len(images))[: 234 * 256].reshape(-1, 256):
                yield {"image": images[some], "label": labels[some]}

    timed = {start: lambda s=start: rate(s(), options.seconds) for start in (ours, gather)}
    found = in_turn(timed, options.rounds).values()
    line = [*(spread(each, 256) for each in found), f"{ratio(*found):.2f}x"]
    table("Arrays in memory (rows/s)", ["`from_arrays`", "NumPy gather", "Ratio"], [line])
