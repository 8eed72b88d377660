"""Time a config, and say where the time goes and what to change."""

from __future__ import annotations

import argparse
import math
import time
from typing import Any

from jaxfeed.cli import common
from jaxfeed.errors import InputError
from jaxfeed.feed.feed import Feed
from jaxfeed.support import checks
from jaxfeed.support.machine import cores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a .yaml config")
    parser.add_argument("--seconds", type=float, default=5.0, help="how long to run (default: 5)")
    parser.add_argument("--steps", type=int, help="run this many steps instead")
    parser.add_argument("--hosts", type=int, default=1, help="act as one of this many hosts")
    parser.add_argument("--workers", type=int, help="instead of the config's")
    parser.add_argument("--threads", type=int, help="instead of the config's")
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    if not arguments.seconds > 0:
        raise InputError(f"--seconds must be above 0, not {arguments.seconds}.")
    most = None if arguments.steps is None else checks.integer("--steps", arguments.steps, 1)
    parallelism = {k: v for k in ("workers", "threads") if (v := getattr(arguments, k)) is not None}
    opened = time.perf_counter()
    with common.open_feed(arguments.config, host=(0, arguments.hosts), **parallelism) as feed:
        feed._cursor.take()
        started, processor, steps = time.perf_counter(), time.process_time(), 0
        deadline = math.inf if most else started + arguments.seconds
        while not steps or (steps != most and time.perf_counter() < deadline):
            feed._cursor.take()
            steps += 1
        seconds, stats = time.perf_counter() - started, feed.stats()
        busy = (time.process_time() - processor) / seconds
    total = sum(stats["stage_seconds"].values())
    stages = sorted(stats["stage_seconds"].items(), key=lambda item: -item[1])
    report: dict[str, Any] = {
        "first_batch_seconds": started - opened,
        "batches_per_second": steps / seconds,
        "rows_per_second": steps / seconds * common.batch_size(feed) / arguments.hosts,
        "workers": stats["workers"],
        "threads": stats["threads"],
        "stages": [
            {"stage": n, "seconds": round(s, 4), "share": round(s / total, 3)} for n, s in stages
        ],
        "advice": f"Most time goes to {stages[0][0]}. {_remedy(feed, stages[0][0], busy)}",
    }
    if arguments.json:
        return common.print_json(report)
    print(
        f"{report['rows_per_second']:,.0f} rows/s, {report['batches_per_second']:,.1f} batches/s "
        f"with workers={stats['workers']} and threads={stats['threads']}. "
        f"The first batch took {report['first_batch_seconds']:.2f} s.\n"
    )
    common.print_table(report["stages"])
    print(f"\n{report['advice']}")


def _remedy(feed: Feed, stage: str, busy_cores: float) -> str:
    parallelism = feed._cursor.options.parallelism
    used = max(1, parallelism.workers) * max(1, parallelism.threads)
    if stage == "read" and feed.sampler.node.spec.is_remote:
        blocks = "" if feed.sampler.history.settings.shuffle == "blocks" else "shuffle: blocks, "
        return f"It waits for the store. Try {blocks}more threads, or a cache_dir on a local disk."
    if stage.startswith(("decode", "map", "random_map")):
        if used < cores():
            return f"Try threads: {cores()} if your maps are thread-safe, or workers: {cores()}."
        if not parallelism.workers and busy_cores < 0.6 * cores():
            return f"Threads kept only {busy_cores:.1f} cores busy. Try workers: {cores()}."
        return "It runs on all cores. Crop first in the chain, or store smaller files."
    if parallelism.workers:
        return "With no slow decoding or transform, workers only cost. Try workers: 0."
    if stage == "read" and busy_cores < 0.6:
        return "It waits for the disk. Try more threads, or a faster disk."
    return "No setting will help much; keep drops fields that you do not need."
