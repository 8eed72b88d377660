"""Timings in processes of their own, taken in turn, and tables of their medians."""

import multiprocessing
import os
import statistics
import sys
import time

import psutil


def apart(function, *arguments):
    """Runs it in a fork, so that no thread, worker or mapping outlives a measurement."""

    def run():
        os.dup2(2, 1)  # some peers print
        result = function(*arguments)
        for child in psutil.Process().children(recursive=True):
            child.kill()
        theirs.send(result)
        os._exit(0)

    sys.stdout.flush()
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        process.join()


def rate(batches, seconds, warm_up=0.5):
    """Batches per second. With a warm-up, the clock starts when the queues have settled."""
    if warm_up:
        next(batches)
        rate(batches, warm_up, 0)
    count, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        next(batches)
        count += 1
    return count / spent


def seconds_for(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def endless(epoch):
    while True:
        yield from epoch()


def in_turn(measures, rounds):
    """Each measure's results. They alternate, so that drift of the machine hits all alike."""
    results = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(apart(measure))
    return results


def drop_cache(folder):
    for path in (path for path in folder.rglob("*") if path.is_file()):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def private_megabytes(process=None):
    with open(f"/proc/{process or 'self'}/status") as status:
        return int(status.read().split("RssAnon:")[1].split()[0]) / 1000


def short(number):
    unit, suffix = next(
        (pair for pair in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= pair[0]), (1, "")
    )
    return f"{float(f'{number / unit:.3g}'):g}{suffix}"


def spread(values, scale=1):
    """The median, and how far the furthest value is from it."""
    middle = statistics.median(values)
    return f"{short(middle * scale)} ±{max(abs(v - middle) for v in values) / middle:.0%}"


def ratio(values, others):
    return statistics.median(values) / statistics.median(others)


def table(title, header, rows):
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
