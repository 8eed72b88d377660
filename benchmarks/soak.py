"""Kills parents and workers at random, and watches memory and descriptors over a long run."""

import argparse
import json
import pathlib
import random
import sys
import tempfile
import time

import numpy as np
import psutil
import xxhash

import jaxfeed as jf
from benchmarks.interrupts import interrupted
from benchmarks.timing import apart, private_megabytes, table

BATCH = 12


def _documents(count):
    rng = np.random.default_rng(0)
    return (
        {"tokens": rng.integers(50_000, size=n, dtype="u2")} for n in rng.integers(1, 300, count)
    )


def _feed(folder, **options):
    stored = jf.load(folder / "data")
    whole = stored[::2].pack(128, mode="whole", overlong="split")
    mixed = jf.mix({"a": stored.pack(128), "b": whole}, {"a": 2, "b": 1})
    noisy = mixed.random_map(lambda row, rng: row | {"noise": rng.random()})
    return jf.Feed(noisy, BATCH, shuffle=True, **options)


def _hashes(batch):
    rows = zip(*batch.values(), strict=True)
    return [xxhash.xxh3_64_intdigest(b"".join(part.tobytes() for part in row)) for row in rows]


def be_host(folder, host, hosts, workers):
    """Logs each step's rows, and its state every ten steps."""
    feed = _feed(folder, host=(host, hosts), workers=workers)
    feed.set_state(json.loads((folder / "state.json").read_text()))
    batches = iter(feed)
    with open(folder / f"host-{host}.log", "w", buffering=1) as log:
        try:
            while True:
                state = feed.get_state() if feed.step % 10 == 0 else None
                print(json.dumps([feed.step, _hashes(next(batches)), state]), file=log)
                time.sleep(0.002)
        except jf.WorkerError:
            sys.exit(3)


def _logged(folder, host):
    path = folder / f"host-{host}.log"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def _run_until_killed(folder, rng):
    """Gives each host's log, and whom it killed."""
    hosts, workers = rng.choice([1, 2, 3, 4]), rng.choice([0, 1, 2])
    for path in folder.glob("*.log"):
        path.unlink()
    command = [sys.executable, "-m", "benchmarks.soak", "--be", folder]
    parents = [
        psutil.Popen([*command, str(host), str(hosts), str(workers)]) for host in range(hosts)
    ]
    children = []
    try:
        steps = rng.randrange(3, 40)
        while any(len(_logged(folder, host)) < steps for host in range(hosts)):
            assert all(parent.poll() is None for parent in parents)
            time.sleep(0.02)
        children = [child for parent in parents for child in parent.children()]
        victim, kind = (
            rng.choice(parents),
            "worker" if workers and rng.random() < 0.75 else "parent",
        )
        (rng.choice(victim.children()) if kind == "worker" else victim).kill()
        assert victim.wait(20) == (3 if kind == "worker" else -9)
    finally:
        for parent in parents:
            if parent.poll() is None:
                parent.kill()
            parent.wait()
    deadline = time.monotonic() + 10
    while any(map(_is_alive, children)):
        assert time.monotonic() < deadline, "a worker outlived its parent"
        time.sleep(0.02)
    return [_logged(folder, host) for host in range(hosts)], kind


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kills(folder, count):
    jf.convert(_documents(2000), folder / "data")
    unbroken, rng = _feed(folder, host=(0, 1)), random.Random(0)
    batches, expected, trained = iter(unbroken), [], []
    state, killed, changed = unbroken.get_state(), [], 0
    for _ in range(count):
        (folder / "state.json").write_text(json.dumps(state))
        logs, kind = _run_until_killed(folder, rng)
        killed.append(kind)
        del trained[state["step"] :]  # a restore forgets the steps since the checkpoint
        for entries in zip(*logs, strict=False):
            (step,) = {entry[0] for entry in entries}
            trained.append([row for entry in entries for row in entry[1]])
            expected += [_hashes(next(batches)) for _ in range(len(trained) - len(expected))]
            changed += sum(a != b for a, b in zip(trained[-1], expected[step], strict=True))
            state = entries[0][2] or state
    rows, wanted = sum(trained, []), sum(expected[: len(trained)], [])
    faults = [len(set(wanted) - set(rows)), len(rows) - len(set(rows)), changed]
    header = ["Workers killed", "Parents killed", "Rows", "Lost", "Repeated", "Changed"]
    table(
        "Random kills",
        header,
        [[*map(killed.count, ("worker", "parent")), f"{len(rows):,}", *faults]],
    )
    assert not any(faults)


def interrupts(folder, count):
    """Ctrl-C at random moments inside `next`, caught, with the loop going on."""
    data = jf.convert(({"id": n} for n in range(10_000)), folder / "ids")
    ways = {
        "Default threads": (data, {}),
        "A map, 4 threads": (data.map(dict), {"threads": 4}),
        "No threads": (data, {"threads": 0}),
        "2 workers": (data.map(dict), {"workers": 2}),
    }
    lines = []
    for name, (rows, options) in ways.items():
        with jf.Feed(rows, 4, repeat=True, host=(0, 1), **options) as feed:
            lines.append([name, *interrupted(feed, len(data), count // len(ways))])
    table("Interrupts", ["Feed", "Interrupts", "Batches", "Wrong batches"], lines)
    assert not any(line[-1] for line in lines)


def _watch(folder, workers, steps):
    readings = []
    with jf.Feed(
        jf.load(folder).pack(512), 8, shuffle=True, repeat=True, workers=workers, host=(0, 1)
    ) as feed:
        for step, _ in zip(range(1, steps + 1), feed, strict=False):
            if step in (steps // 10, steps // 2, steps):
                family = [psutil.Process(), *psutil.Process().children()]
                memory = sum(private_megabytes(process.pid) for process in family)
                readings.append(f"{memory:.0f} MB, {sum(p.num_fds() for p in family)}")
    return readings


def memory(folder, steps):
    lines = []
    for count in (50_000, 500_000):
        path = folder / str(count)
        apart(
            lambda count=count, path=path: len(
                jf.convert(_documents(count), path, shard_size="8MB")
            )
        )
        lines += [[f"{count:,}", n, *apart(_watch, path, n, steps)] for n in (0, 2)]
    header = ["Documents", "Workers", *(f"Step {n:,}" for n in (steps // 10, steps // 2, steps))]
    table("Private memory and descriptors, workers included", header, lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--interrupts", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--be", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be:
        be_host(pathlib.Path(arguments.be[0]), *map(int, arguments.be[1:]))
    with tempfile.TemporaryDirectory() as temporary:
        memory(pathlib.Path(temporary), arguments.steps)
        interrupts(pathlib.Path(temporary), arguments.interrupts)
        kills(pathlib.Path(temporary), arguments.kills)
