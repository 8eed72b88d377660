"""Say which stored records were in a step."""

from __future__ import annotations

import argparse
import logging
from typing import Any

from jaxfeed.cli import common, token_text
from jaxfeed.datasets import batches
from jaxfeed.errors import JaxfeedError
from jaxfeed.feed.feed import Feed

_log = logging.getLogger("jaxfeed")

# In the table, each of a row's first segments shows its beginning.
_SEGMENTS_SHOWN, _CHARACTERS_SHOWN = 3, 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the run's .yaml config")
    parser.add_argument("--step", type=int, required=True)
    common.add_state(parser)
    common.add_json(parser)
    token_text.add_tokenizer(parser)


def run(arguments: argparse.Namespace) -> None:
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
        if texts:
            segments = texts[number] if origin.records else []
            row["text"] = segments if arguments.json else _shortened(segments)
        rows.append(row)
    if arguments.json:
        common.print_json(rows)
    else:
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
