"""Per-row maps against a bare loop, and a heavy one against other loaders' workers."""

import functools
import os

import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import in_turn, rate, ratio, spread, table

BATCH = 256


def scale(row):
    return {"image": row["image"].astype(np.float32) / 255, "label": row["label"]}


def flip(row, rng):
    image = row["image"][:, ::-1] if rng.random() < 0.5 else row["image"]
    return {"image": image, "label": row["label"]}


def _bare_loop(stack, function, *arguments):
    images, labels = data.fashion()
    while True:
        order = np.random.permutation(len(images))[: len(images) // BATCH * BATCH]
        for some in order.reshape(-1, BATCH).tolist():
            if arguments:
                (rng,) = arguments
                rows = [function({"image": images[n], "label": labels[n]}, rng) for n in some]
            else:
                rows = [function({"image": images[n], "label": labels[n]}) for n in some]
            yield {name: stack([row[name] for row in rows]) for name in rows[0]}


def _feed(prepare):
    rows = prepare(jf.load(data.fashion_rows()))
    return iter(jf.Feed(rows, BATCH, shuffle=True, repeat=True, host=(0, 1)))


def _rates(starts, options):
    import grain  # noqa: F401 (once, and not in each timing's process)

    data.fashion_rows()
    timed = {
        name: lambda start=start: rate(start(), options.seconds) for name, start in starts.items()
    }
    return in_turn(timed, options.rounds)


def maps(options):
    cases = {
        "`map` that scales to floats": (lambda rows: rows.map(scale), [scale]),
        "`random_map` that flips": (
            lambda rows: rows.random_map(flip),
            [flip, np.random.default_rng(0)],
        ),
    }
    lines = []
    for name, (prepare, arguments) in cases.items():
        starts = {
            "feed": functools.partial(_feed, prepare),
            "stack": functools.partial(_bare_loop, np.stack, *arguments),
            "array": functools.partial(_bare_loop, np.array, *arguments),
        }
        feed, *loops = _rates(starts, options).values()
        cells = [f"{spread(loop, BATCH)}, {ratio(feed, loop):.2f}x" for loop in loops]
        lines.append([name, spread(feed, BATCH), *cells])
    header = ["Work", "jaxfeed", "Loop with `np.stack`", "Loop with `np.array`"]
    table("Maps on 28x28 rows (rows/s)", header, lines)


def paint(row):
    """It holds the GIL for about a millisecond, and gives an image of 224x224."""
    total = 0
    for value in row["image"].ravel().tolist() * 32:
        total = (total * 31 + value) % 251
    return {"image": np.full((224, 224, 3), total, np.uint8), "label": row["label"]}


class _Painted:
    def __init__(self):
        self._images, self._labels = data.fashion()

    def __len__(self):
        return len(self._labels)

    def __getitem__(self, index):
        return paint({"image": self._images[index], "label": self._labels[index]})


def workers(options):
    import grain
    import torch
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(1)

    def ours(**how):
        painted = jf.load(data.fashion_rows()).map(paint)
        return iter(jf.Feed(painted, 32, shuffle=True, repeat=True, host=(0, 1), **how))

    def grains():
        batches = grain.MapDataset.source(_Painted()).shuffle(0).repeat().batch(32)
        batches = batches.to_iter_dataset(grain.ReadOptions(0, 0))
        return iter(batches.mp_prefetch(grain.MultiprocessingOptions(cores, 4)))

    starts = {
        'jaxfeed, `workers="auto"`': lambda: ours(workers="auto"),
        "jaxfeed, one thread": ours,
        f"PyTorch, {cores} workers": lambda: iter(
            torch.utils.data.DataLoader(_Painted(), 32, shuffle=True, num_workers=cores)
        ),
        f"Grain, {cores} workers": grains,
    }
    found = _rates(starts, options)
    own = next(iter(found.values()))
    lines = [[n, spread(each, 32), f"{ratio(own, each):.2f}x"] for n, each in found.items()]
    table("A map that holds the GIL (images/s)", ["Loader", "Images/s", "jaxfeed"], lines)
