"""Describe a dataset, or what each source of a config gives in a run."""

from __future__ import annotations

import argparse
from typing import Any

from jaxfeed import fields
from jaxfeed.cli import common
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.html_summary import field_types
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.usage import usage
from jaxfeed.schema.columns import leaves


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset, or a .yaml config")
    parser.add_argument("--split", help="only this split of a dataset")
    parser.add_argument(
        "--steps",
        type=int,
        help="the length of a config's run (default: one epoch, or 1000 if endless)",
    )
    common.add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.path.lower().endswith((".yaml", ".yml")):
        return _config(arguments)
    if arguments.steps is not None:
        raise InputError("--steps is for a config, and this path does not end in .yaml.")
    opened = common.open_splits(arguments.path, arguments.split)
    splits = {name: _facts(data) for name, data in opened.items()}
    if arguments.json:
        return common.print_json({"splits": splits})
    for name, facts in splits.items():
        rows = facts.pop("fields")
        print(f"split {name}")
        for key, value in facts.items():
            if value is not None:
                print(f"  {key:<12}{value:,}" if isinstance(value, int) else f"  {key:<12}{value}")
        print()
        common.print_table(rows)
        print()


def _facts(data: Dataset) -> dict[str, Any]:
    facts: dict[str, Any] = {"records": len(data), "fingerprint": data.fingerprint}
    totals = {}
    node = node_of(data)
    if isinstance(node, Stored):
        stored = node.manifest
        shards = [shard for segment in stored.segments for shard in segment.shards]
        facts |= {
            "version": stored.number,
            "shards": len(shards),
            "bytes": sum(shard.size for shard in shards),
            "compression": stored.segments[-1].compression,
            "tokenizer": stored.tokenizer and stored.tokenizer["name"],
        }
        for path, column in leaves(stored.columns):
            if not isinstance(column.type, fields.Json):
                totals["/".join(path)] = stored.total(path)
    types = field_types(node.spec.columns or {})
    rows = [{"field": name, "type": kind, "total_length": totals.get(name)} for name, kind in types]
    return facts | {"fields": rows}


def _config(arguments: argparse.Namespace) -> None:
    if arguments.split:
        raise InputError("--split is for a dataset. A config names its own splits.")
    feed = common.open_feed(arguments.path)
    steps = common.steps_of(feed, arguments.steps)
    sources = usage(feed.sampler, steps)
    if arguments.json:
        return common.print_json(
            {"steps": steps, "batch_size": common.batch_size(feed), "sources": sources}
        )
    sizes = [size for first, size in feed.sampler.sizes.by_step.items() if first < max(1, steps)]
    print(f"{steps:,} steps of {', then '.join(f'{size:,}' for size in sizes)} rows")
    common.print_table(sources)
