"""What must stay flat as the data, the mix or the cluster grows."""

import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import (
    apart,
    in_turn,
    private_megabytes,
    rate,
    ratio,
    seconds_for,
    short,
    spread,
    table,
)


def _feed(dataset, size, **options):
    return jf.Feed(dataset, size, shuffle=True, repeat=True, **{"host": (0, 1)} | options)


def _fashion(shards):
    def convert(folder):
        pairs = zip(*data.fashion(), strict=True)
        jf.convert(
            ({"image": i, "label": n} for i, n in pairs), folder, shard_records=60_000 // shards
        )

    return data.made(f"fashion-{shards}", convert)


def _documents(name, lengths):
    """The real tokens, cut at other places."""

    def convert(folder):
        stream = np.concatenate(jf.load(source).column("tokens"))
        starts = np.cumsum(lengths) % (len(stream) - max(lengths))
        jf.convert(
            ({"tokens": stream[a : a + n]} for a, n in zip(starts, lengths, strict=True)), folder
        )

    source = data.tokens()
    return data.made(name, convert)


def speeds(options):
    one, thousand, tokens = _fashion(1), _fashion(1000), data.tokens()
    long = _documents("long", [4_000_000] * 6)

    def mixed(folder, prepare):
        rows = jf.load(folder)
        step = len(rows) // 32
        parts = [
            data.made(
                f"{folder.name}-part-{n}", lambda f, n=n: jf.convert(rows[n * step :][:step], f)
            )
            for n in range(32)
        ]
        return lambda: _feed(
            jf.mix({p.name: prepare(jf.load(p)) for p in parts}), 256 if folder == one else 32
        )

    def plain():
        return _feed(jf.load(one), 256)

    def packed():
        return _feed(jf.load(tokens).pack(2048), 32)

    def whole(documents):
        return documents.pack(2048, mode="whole", overlong="split")

    pairs = {
        "1,000 shards, against one": (lambda: _feed(jf.load(thousand), 256), plain),
        "A mix of 32 sources of rows, against one": (mixed(one, lambda d: d), plain),
        "A mix of 32 packed sources, against one": (mixed(tokens, lambda d: d.pack(2048)), packed),
        'A mix of 32 "whole" packs, against one': (
            mixed(tokens, whole),
            lambda: _feed(whole(jf.load(tokens)), 32),
        ),
        "Documents of 4M tokens, against short ones": (
            lambda: _feed(jf.load(long).pack(2048), 32),
            packed,
        ),
        "256 rows as one host of 1,024, against alone": (
            lambda: _feed(jf.load(one), 256 * 1024, host=(7, 1024)),
            plain,
        ),
    }
    lines = []
    for name, feeds in pairs.items():
        found = in_turn(
            {f: lambda f=f: rate(iter(f()), options.seconds) for f in feeds}, options.rounds
        )
        lines.append([name, *map(spread, found.values()), f"{ratio(*found.values()):.2f}x"])
    table("Scale (batches/s)", ["Case", "Scaled", "Base", "Ratio"], lines)


def _first_batch(folder, prepare, state=None):
    before, started = private_megabytes(), time.perf_counter()
    feed = _feed(prepare(jf.load(folder)), 32)
    feed.set_state(state or feed.get_state())
    next(iter(feed))
    return 1000 * (time.perf_counter() - started), private_megabytes() - before


def _starts():
    # These imports take the same time whatever the data.
    import grain  # noqa: F401
    import pyarrow.compute  # noqa: F401

    rng, lines = np.random.default_rng(0), []
    folders = [
        _documents(f"documents-{n}", rng.integers(1, 64, n * 10**6).tolist()) for n in (1, 10)
    ]
    forms = {
        "plain": lambda d: d,
        '"concat"': lambda d: d.pack(2048),
        '"whole"': lambda d: d.pack(2048, mode="whole"),
    }
    for name, prepare in forms.items():

        def late(prepare=prepare):
            feed = _feed(prepare(jf.load(folders[1])), 32)
            feed.seek(10**9)
            return feed.get_state()

        cases = [(folders[0], prepare), (folders[1], prepare), (folders[1], prepare, apart(late))]
        found = in_turn(
            {n: lambda case=case: _first_batch(*case) for n, case in enumerate(cases)}, 5
        )
        medians = [map(statistics.median, zip(*results, strict=True)) for results in found.values()]
        lines.append([name, *("{:.0f} ms, {:.0f} MB".format(*pair) for pair in medians)])
    header = ["Feed", "1M documents", "10M documents", "10M, restored at step 1e9"]
    table("From opening to the first batch: time and private memory", header, lines)


def _waiting():
    def share(make):
        batches = iter(make())
        next(batches)
        waited, held = 0, []
        for _ in range(250):
            time.sleep(0.02)
            held.clear()
            waited += seconds_for(lambda: held.append(next(batches)))
        return waited / (waited + 250 * 0.02)

    def on_devices():
        import jax

        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "data"), jax.P("data"))
        return _feed(jf.load(tokens).pack(2048, targets=True), 32, sharding=rows, host=None)

    rows, tokens = _fashion(1), data.tokens()
    feeds = {
        "28x28 rows, batch 256": lambda: _feed(jf.load(rows), 256),
        "Packed rows on a device, batch 32": on_devices,
    }
    lines = [[name, f"{apart(share, make):.2%}"] for name, make in feeds.items()]
    table("Time that a loop with a 20 ms step waits", ["Feed", "Share"], lines)


def _converting_memory():
    def peak(copies):
        with tempfile.TemporaryDirectory(dir=data.WORK) as folder:
            with open(f"{folder}/rows.jsonl", "wb") as file:
                for _ in range(copies):
                    file.write((source / "rows.jsonl").read_bytes())
            size = short(copies * (source / "rows.jsonl").stat().st_size)
            command = [sys.executable, "-c", _PEAK, f"{folder}/rows.jsonl", f"{folder}/out"]
            return f"{size}B", f"{int(subprocess.check_output(command)) / 1000:.0f} MB"

    def write(folder):
        (folder / "rows.jsonl").write_text(
            "".join(json.dumps({"text": t}) + "\n" for t in data.texts())
        )

    source = data.made("jsonl-once", write)
    table("Peak memory of a conversion in one process", ["JSON Lines", "Peak"], [peak(2), peak(20)])


_PEAK = """
import sys, jaxfeed
jaxfeed.convert(*sys.argv[1:], workers=0)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def appends(options):
    import grain  # noqa: F401 (so that no timing's process has to)

    forms = {"Plain": (lambda d: d, 256), "Packed rows": (lambda d: d.pack(2048), 32)}
    lines = []
    for documents, count in ((10**6, 30), (10**6, 300), (10**7, 300)):
        folders = data.random_documents(documents, count), data.random_documents(documents)
        manifest = (folders[0] / "train/manifest.json").stat().st_size
        line = [short(documents), count, f"{short(manifest)}B"]
        for prepare, size in forms.values():

            def measure(folder, prepare=prepare, size=size):
                return rate(iter(_feed(prepare(jf.load(folder)), size)), options.seconds)

            found = in_turn({f: lambda f=f: measure(f) for f in folders}, options.rounds)
            line.append(f"{ratio(*found.values()):.2f}x")
        lines.append(line)
    header = ["Documents", "Conversions", "Manifest", *forms]
    table("Speed after appends, against one conversion", header, lines)


def scale(options):
    _starts()
    _waiting()
    _converting_memory()
