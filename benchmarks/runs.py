"""What a long run costs: its history of changes, its buckets, and its views of many documents."""

import json
import logging
import pickle
import statistics
import tempfile
import time
import tracemalloc

import grain  # noqa: F401  These two imports take the same time whatever the data.
import numpy as np
import pyarrow.compute  # noqa: F401

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import in_turn, private_megabytes, rate, ratio, seconds_for, spread, table


def _feed(dataset, size, **options):
    defaults = {"shuffle": True, "repeat": True, "host": (0, 1), "on_change": "continue"}
    return jf.Feed(dataset, size, **defaults | options)


def _after_100_changes(options):
    """Appends, other lengths and other weights take turns."""
    folder, rng = data.random_documents(10**6, 300), np.random.default_rng(0)
    other, version, length, weight, state = jf.load(folder), 266, 2048, 1, None

    def mixed():
        sources = {"grows": jf.load(folder, version=version), "other": other}
        packed = {name: each.pack(length, unit=2048) for name, each in sources.items()}
        return jf.mix(packed, {"grows": weight, "other": 3})

    for change in range(-1, 100):
        version += change % 3 == 0
        length = 3072 - length if change % 3 == 1 else length
        weight = weight if change % 3 != 2 else weight % 5 + 1
        feed = _feed(mixed(), 32)
        feed.set_state(state or feed.get_state())
        feed.seek(feed.step + int(rng.integers(1, 5)))
        state = feed.get_state()

    def measure(saved):
        feed = _feed(mixed(), 32)
        first = seconds_for(lambda: (saved and feed.set_state(saved), next(iter(feed))))
        return first, rate(iter(feed), options.seconds)

    found = in_turn({"changed": lambda: measure(state), "fresh": lambda: measure(None)}, 5)
    (first, speed), (fresh_first, fresh_speed) = (
        zip(*each, strict=True) for each in found.values()
    )
    lines = [
        ["Fresh", spread(fresh_first, 1000), spread(fresh_speed), "1.00x"],
        [
            f"After {len(state['stages']) - 1} changes",
            spread(first, 1000),
            spread(speed),
            f"{ratio(speed, fresh_speed):.2f}x",
        ],
    ]
    table("A packed mix", ["Run", "Restore and first batch (ms)", "Batches/s", "Ratio"], lines)


def _state_size():
    rng, lines = np.random.default_rng(0), []
    sources = {f"source-{n}": jf.from_source(range(10**6), str(n)) for n in range(1000)}
    weights, state = dict(zip(sources, rng.random(1000).tolist(), strict=True)), None
    for change in range(1001):
        weights |= {f"source-{n}": rng.random() for n in rng.integers(1000, size=3)}
        feed = _feed(jf.mix(sources, weights), 256)
        seconds = seconds_for(lambda feed=feed, saved=state: saved and feed.set_state(saved))
        feed.seek(feed.step + 100)
        state = feed.get_state()
        if change in (10, 100, 1000):
            lines.append([f"{change:,}", f"{len(json.dumps(state)) / 1000:.0f}", f"{seconds:.2f}"])
    table("Changes of 3 among 1,000 weights", ["Changes", "State (kB)", "Restore (s)"], lines)


def changes(options):
    logging.getLogger("jaxfeed").setLevel(logging.ERROR)  # each change is logged
    _after_100_changes(options)
    _state_size()


def buckets(options):
    documents, edges = jf.load(data.tokens()).keep("tokens"), [32, 64, 128, 256, 512, 1024]
    ways = {
        "Padded to 1,024": documents.pad("tokens", 1024, truncate=True, dtype="int32"),
        "Six buckets, from 32 to 1,024": documents.bucket("tokens", edges, overlong="truncate"),
    }

    def rows_per_second(dataset):
        feed = _feed(dataset, 32)
        batches = rate(iter(feed), options.seconds)
        return batches * feed.stats()["rows_per_source"][""] / feed.stats()["batches"]

    found = in_turn({n: lambda d=d: rows_per_second(d) for n, d in ways.items()}, options.rounds)
    lines = []
    for name, dataset in ways.items():
        epoch = _feed(dataset, 32, repeat=False, threads=0)
        sums = [(b["tokens_length"][b["_mask"]].sum(), b["tokens"].size) for b in epoch]
        real, every = np.sum(sums, axis=0)
        against = f"{ratio(found[name], next(iter(found.values()))):.2f}x"
        lines.append([name, spread(found[name]), against, f"{1 - real / every:.1%}"])
    table("Documents, batch 32", ["Rows", "Rows/s", "Ratio", "Padding"], lines)


def _start(make):
    before, started = private_megabytes(), time.perf_counter()
    dataset = make()
    next(iter(_feed(dataset, 32)))
    milliseconds = 1000 * (time.perf_counter() - started)
    return milliseconds, private_megabytes() - before, len(pickle.dumps(dataset)) / 1000


def _half(dataset):
    return dataset.select(np.random.default_rng(0).random(len(dataset)) < 0.5)


def _view_costs():
    ids = {"id": jf.fields.Array("int64")}
    forms = {
        "A slice": lambda d: d[1000:].pack(2048),
        "A concat": lambda d: jf.concat([d, d]).pack(2048),
        "`repeat(4)`": lambda d: d.repeat(4).pack(2048),
        "A zip": lambda d: d.zip(jf.from_source(range(len(d)), "ids", schema=ids)).pack(2048),
        "A random half": lambda d: _half(d).pack(2048),
        'A "whole" pack': lambda d: d.pack(2048, mode="whole"),
    }
    makers = {}
    for count in (10**6, 10**7):
        folder = data.random_documents(count)
        for name, form in forms.items():
            makers[name, count] = lambda form=form, folder=folder: form(jf.load(folder))
        for name in list(forms)[-2:]:
            make = makers[name, count]
            saved = data.made(f"view-{len(makers)}", lambda path, m=make: m().save_view(path))
            makers[f"{name}, saved", count] = lambda saved=saved: jf.load(saved)
    found = in_turn({key: lambda make=make: _start(make) for key, make in makers.items()}, 3)
    cells = {}
    for (name, _), results in found.items():
        medians = map(statistics.median, zip(*results, strict=True))
        cells.setdefault(name, []).append("{:,.0f} ms, {:.0f} MB, {:,.0f} kB".format(*medians))
    title = "To the first packed batch: time, private memory, and what a worker is sent"
    table(title, ["View", "1M documents", "10M documents"], [[n, *c] for n, c in cells.items()])


def _planning():
    def cost(dataset, shuffle):
        sampler, slots = _feed(dataset, 65_536, shuffle=shuffle).sampler, np.arange(800, 816)
        seconds = seconds_for(lambda: sampler.plan(1000, slots))
        tracemalloc.start()
        steps = len(sampler.plan(50_000, slots).steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return f"{1000 * seconds:.0f} ms, {peak / 1e6:.1f} MB for {steps:,} steps"

    large = jf.from_source(range(10**10), "large")
    datasets = {"One source": large, "A mix of 32": jf.mix({str(n): large for n in range(32)})}
    lines = [[name, cost(each, "blocks"), cost(each, True)] for name, each in datasets.items()]
    title = "A plan of one host of 4,096, batch 65,536, over 10 billion rows"
    table(title, ["Data", '"blocks"', "A full shuffle"], lines)


def _filtering():
    documents = jf.load(data.random_documents(10**6))

    def is_varied(row):
        return len(set(row["tokens"].tolist())) > 8 and row["tokens"].std() > 14_000

    def with_view():
        with tempfile.TemporaryDirectory() as folder:
            return seconds_for(lambda: documents.filter(is_varied).save_view(folder))

    def loop():
        return seconds_for(lambda: sum(map(is_varied, documents)))

    found = in_turn({"`filter` and `save_view`": with_view, "A loop over the rows": loop}, 1)
    table(
        "Filtering 1M documents", ["Way", "Seconds"], [[n, f"{s:.1f}"] for n, (s,) in found.items()]
    )


def views(options):
    _view_costs()
    _planning()
    _filtering()
