"""Reading from a loopback server that adds 20 ms to each request."""

import itertools
import os
import tempfile
import time

import grain  # noqa: F401 (its import takes seconds, whatever the store)
import numpy as np

import jaxfeed as jf
from benchmarks import data
from benchmarks.timing import apart, in_turn, rate, ratio, short, spread, table
from tests.web_server import WebServer

HOSTS, BATCH, CLASSES = 16, 256, 10


def _records_of_30_kb():
    rng = np.random.default_rng(0)
    rows = ({"data": rng.bytes(30_000)} for _ in range(20_000))
    return data.made("30kb", lambda folder: jf.convert(rows, folder))


def _latency(options):
    folder = _records_of_30_kb()

    def measure():
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache  # so that the index is fetched each time
            started = time.perf_counter()
            batches = iter(jf.Feed(jf.load(server.url), 64, shuffle=True, repeat=True, host=(0, 1)))
            next(batches)
            return time.perf_counter() - started, 64 * rate(batches, options.seconds)

    with WebServer(folder, delay=0.02) as server:
        firsts, speeds = zip(*in_turn({"": measure}, options.rounds)[""], strict=True)
    table(
        "Shuffled records of 30 KB",
        ["Records/s", "First batch (s)"],
        [[spread(speeds), spread(firsts)]],
    )


def _slow_requests(options):
    """The time for 40 batches of 64, from opening the dataset, when some requests take 5 s."""
    folder, rng = _records_of_30_kb(), np.random.default_rng(0)

    def measure(server):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["XDG_CACHE_HOME"] = cache
            started = time.perf_counter()
            for _ in itertools.islice(
                jf.Feed(jf.load(server.url), 64, shuffle=True, host=(0, 1)), 40
            ):
                pass
            return time.perf_counter() - started

    steady = WebServer(folder, delay=0.02)
    uneven = WebServer(folder, delay=lambda: 5.0 if rng.random() < 0.01 else 0.02)
    with steady, uneven:
        measures = {"None": lambda: measure(steady), "1%": lambda: measure(uneven)}
        seconds = in_turn(measures, options.rounds)
    lines = [
        [name, spread(times), f"{ratio(times, seconds['None']):.2f}x"]
        for name, times in seconds.items()
    ]
    table("40 batches of 64", ["Requests that take 5 s", "Seconds", "Against none"], lines)


def _by_class(folder):
    images, labels = data.fashion()
    order = np.tile(np.arange(len(labels)), 4)
    order = order[np.argsort(labels[order], kind="stable")]
    jf.convert(({"image": images[i], "label": labels[i]} for i in order), folder)


def _blocks():
    """One epoch of data that is stored sorted by class, which is the worst case for mixing."""
    folder, lines = data.made("fashion-sorted", _by_class), []
    size = sum(path.stat().st_size for path in folder.rglob("*.array_record"))

    def read(shuffle, host):
        with tempfile.TemporaryDirectory() as cache:
            stored = jf.load(server.url, cache_dir=cache if shuffle == "blocks" else None)
            feed = jf.Feed(stored, BATCH, shuffle=shuffle, host=(host, HOSTS), remainder="drop")
            for _ in feed.to_iter_dataset():
                pass

    def mixing(shuffle):
        feed = jf.Feed(jf.load(folder), BATCH, shuffle=shuffle, host=(0, 1), remainder="drop")
        shares = np.array([np.bincount(b["label"], minlength=CLASSES) / BATCH for b in feed])
        windows = shares[: len(shares) // 32 * 32].reshape(-1, 32, CLASSES).mean(axis=1)
        return [
            f"{np.abs(part - 1 / CLASSES).sum(axis=1).mean() / 2:.3f}" for part in (shares, windows)
        ]

    with WebServer(folder) as server:
        for shuffle in (True, "blocks"):
            requests, most = server.requests, 0
            for host in range(HOSTS):
                before = server.bytes
                apart(read, shuffle, host)
                most = max(most, (server.bytes - before) * HOSTS / size)
            lines.append(
                [
                    repr(shuffle),
                    f"{server.requests - requests:,}",
                    f"{most:.2f}x",
                    *apart(mixing, shuffle),
                ]
            )
    header = [
        "shuffle",
        "Requests",
        "Most that a host fetches, of its share",
        "Class skew of a batch",
        "Of 32 batches",
    ]
    table(f"One epoch of 240,000 rows on {HOSTS} hosts", header, lines)


def _start(server, prepare):
    """The seconds up to the first batch, with the least that can be fetched ahead."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        started = time.perf_counter()
        stored = prepare(jf.load(server.url))
        next(iter(jf.Feed(stored, 32, shuffle=True, host=(0, 1), prefetch=0)))
        return time.perf_counter() - started


def remote_starts(options):
    forms = {"Documents": lambda d: d, '"concat" rows of 2048': lambda d: d.pack(2048)}
    lines = []
    for (name, prepare), count in itertools.product(forms.items(), (10**5, 10**6, 10**7)):
        folder = data.random_documents(count)
        size = sum(path.stat().st_size for path in folder.rglob("*.index"))
        with WebServer(folder, delay=0.02) as server:
            seconds = [apart(_start, server, prepare) for _ in range(options.rounds)]
        fetched = [each / options.rounds for each in (server.index_bytes, server.bytes)]
        sizes = [f"{short(each)}B" for each in (size, *fetched)]
        lines.append([name, short(count), *sizes, spread(seconds)])
    header = ["Feed", "Documents", "Index", "Of it fetched", "Of shards fetched", "Seconds"]
    table("Up to the first batch of 32, from a store", header, lines)


def remote(options):
    _latency(options)
    _slow_requests(options)
    _blocks()
