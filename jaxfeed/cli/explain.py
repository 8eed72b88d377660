"""Say which stored records were in a step, or in which steps a record was."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from jaxfeed.cli import common
from jaxfeed.datasets.core import batches
from jaxfeed.datasets.core.tracing import sources_in
from jaxfeed.datasets.dataset import dataset_of
from jaxfeed.errors import InputError, JaxfeedError
from jaxfeed.feed.feed import Feed
from jaxfeed.previews import token_text
from jaxfeed.support import checks
from jaxfeed.support.paths import location

_log = logging.getLogger("jaxfeed")

# In the table, each of a row's first segments shows its beginning.
_SEGMENTS_SHOWN, _CHARACTERS_SHOWN = 3, 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the run's .yaml config")
    question = parser.add_mutually_exclusive_group(required=True)
    question.add_argument("--step", type=int, help="list the records of this step")
    question.add_argument("--record", type=int, help="list the steps that hold this record")
    parser.add_argument("--source", help="the record's source, in a mix or an interleave")
    parser.add_argument("--dataset", metavar="PATH", help="its stored dataset, among several")
    parser.add_argument(
        "--steps",
        type=int,
        help="how many steps to search (default: those before --state, else one epoch, else 1000)",
    )
    common.add_state(parser)
    common.add_json(parser)
    common.add_tokenizer(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.record is not None:
        return _find(arguments)
    if (arguments.source, arguments.dataset, arguments.steps) != (None, None, None):
        raise InputError("--source, --dataset and --steps are for --record.")
    with common.open_feed(arguments.config, arguments.state, workers=0) as feed:
        origins = feed.explain(arguments.step)
        texts = _texts(feed, arguments.step, len(origins), arguments.tokenizer)
    rows: list[dict[str, Any]] = []
    for number, origin in enumerate(origins):
        row: dict[str, Any] = {"row": number, "source": origin.source}
        datasets = list(map(str, origin.datasets))
        if arguments.json:
            row |= {"records": origin.records, "datasets": datasets}
        else:
            row["dataset"] = " ".join(dict.fromkeys(datasets))
            row["records"] = _runs(origin.records) or "(padding)"
        if any(each.time_step is not None for each in origins):
            row["time_step"] = origin.time_step
        if texts:
            segments = texts[number] if origin.records else []
            row["text"] = segments if arguments.json else _shortened(segments)
        rows.append(row)
    if arguments.json:
        common.print_json(rows)
    else:
        common.print_table(rows)


def _find(arguments: argparse.Namespace) -> None:
    feed = common.open_feed(arguments.config, arguments.state)
    steps, dataset = common.steps_of(feed, arguments.steps), None
    if arguments.dataset is not None:
        stored = {source.location: source for source in sources_in(feed.sampler.node)}
        path = location("--dataset", arguments.dataset)
        path = path if path in stored else f"{path}/train"
        dataset = dataset_of(stored[checks.choice("--dataset", path, list(stored))])
    found = feed.find(arguments.record, arguments.source or "", steps=steps, dataset=dataset)
    rows = [{"step": step, "row": row} for step, row in found]
    if arguments.json:
        return common.print_json(rows)
    print(f"Record {arguments.record} is in {len(rows):,} rows of the first {steps:,} steps.")
    if rows:
        common.print_table(rows)


def _texts(feed: Feed, step: int, count: int, tokenizer: str | None) -> list[list[str]]:
    """The segments of each row. There are none without a tokenizer."""
    decode = token_text.decoder(tokenizer, feed.sampler.node.spec.tokenizer)
    if decode is None:
        return []
    try:
        batch = feed.batch_at(step)
    except JaxfeedError as error:  # which may be the very reason for asking
        _log.warning(f"Showing no text, since step {step} cannot be read. {error}")
        return []
    texts = []
    for row in batches.each(batch, count):
        names = token_text.token_fields(row)
        texts.append(token_text.segments(row, names[0], decode) if names else [])
    return texts


def _shortened(segments: list[str]) -> str:
    shown = [
        text if len(text) <= _CHARACTERS_SHOWN else f"{text[: _CHARACTERS_SHOWN - 3]}..."
        for text in segments[:_SEGMENTS_SHOWN]
    ]
    return " | ".join(shown if len(shown) == len(segments) else [*shown, "..."])


def _runs(records: list[int]) -> str:
    runs: list[list[int]] = []
    for record in records:
        if runs and record == runs[-1][1] + 1:
            runs[-1][1] = record
        else:
            runs.append([record, record])
    return " ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
