"""Describe a dataset, or what each source of a config gives in a run."""

from __future__ import annotations

import argparse
from typing import Any

from jaxfeed import fields
from jaxfeed.cli import common
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.sources.stored import Stored
from jaxfeed.errors import InputError
from jaxfeed.feed.sampling.usage import usage
from jaxfeed.schema.columns import Columns, leaves
from jaxfeed.support import checks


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
    splits = {
        name: _facts(data)
        for name, data in common.open_splits(arguments.path, arguments.split).items()
    }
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
    rows = _fields(node.spec.columns or {}, "")
    return facts | {"fields": [row | {"total_length": totals.get(row["field"])} for row in rows]}


def _fields(columns: Columns, prefix: str) -> list[dict[str, Any]]:
    rows = []
    for name, column in columns.items():
        if isinstance(column.type, dict):
            rows += _fields(column.type, f"{prefix}{name}/")
            continue
        names = getattr(column.type, "names", None)
        kind = f"Label([{checks.listing(names)}])" if names else repr(column.type)
        shape = f" {column.decoded}" if column.decoded else ""
        rows.append({"field": prefix + name, "type": kind + shape + " or None" * column.nullable})
    return rows


def _config(arguments: argparse.Namespace) -> None:
    if arguments.split:
        raise InputError("--split is for a dataset. A config names its own splits.")
    feed = common.open_feed(arguments.path)
    steps = (
        common.default_steps(feed)
        if arguments.steps is None
        else checks.integer("--steps", arguments.steps)
    )
    sources = usage(feed.sampler, steps)
    if arguments.json:
        return common.print_json(
            {"steps": steps, "batch_size": common.batch_size(feed), "sources": sources}
        )
    sizes = [size for first, size in feed.sampler.sizes.by_step.items() if first < max(1, steps)]
    print(f"{steps:,} steps of {', then '.join(f'{size:,}' for size in sizes)} rows")
    common.print_table(sources)
