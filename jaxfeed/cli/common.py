"""What several commands share."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, split_names
from jaxfeed.errors import InputError, printable
from jaxfeed.feed.feed import Feed
from jaxfeed.support import checks


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state", metavar="FILE", help="a saved state.json, or the checkpoint folder with it"
    )


def add_tokenizer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tokenizer",
        help="a hub name or a file, to show tokens as text (default: the one that made the data)",
    )


def open_split(path: str, split: str | None) -> Dataset:
    """By default "train", or else the first."""
    names = [split] if split else split_names(path)
    return load(path, "train" if "train" in names else names[0])


def open_splits(path: str, split: str | None) -> dict[str, Dataset]:
    return {name: load(path, name) for name in ([split] if split else split_names(path))}


def open_feed(config: str, state: str | None = None, **overrides: Any) -> Feed:
    """The feed of one host that gets the whole batch, so that JAX is not needed."""
    if state is None:
        return Feed.from_config(config, **{"host": (0, 1), **overrides})
    paths = [state, f"{state}/state.json", f"{state}/feed/state.json"]
    try:
        with open(next((path for path in paths if os.path.isfile(path)), state), "rb") as file:
            saved = json.load(file)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read a feed state from {state}: {error}") from error
    feed = open_feed(config, **overrides)
    feed.set_state(saved)
    return feed


def batch_size(feed: Feed) -> int:
    return feed.sampler.batching.range_of(feed.step).batch_size


def steps_of(feed: Feed, given: int | None) -> int:
    """The length of a run: as given, or else so far, one epoch, or 1000 steps if it is endless."""
    if given is not None:
        return checks.integer("--steps", given)
    if feed.step:
        return feed.step
    return 1000 if feed.sampler.history.settings.repeat else feed.sampler.end_of_epoch(0)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [[name.replace("_", " ") for name in names]]
    lines += [[_cell(row.get(name)) for name in names] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float) and value < 1000:
        return f"{value:.4g}"
    if isinstance(value, int | float):
        return f"{round(value):,}"
    # Escaped here already, so that the columns line up and a row stays one line.
    text = printable(str(value)).replace("\n", "\\n").replace("\t", "\\t")
    return "-" if value is None or value == "" else text
