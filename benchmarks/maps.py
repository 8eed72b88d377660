"""Per-row maps against a bare loop."""

import functools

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
