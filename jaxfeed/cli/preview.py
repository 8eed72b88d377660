"""Show rows of a dataset, or a batch of a config: pictures as a PNG, and the rest as text."""

from __future__ import annotations

import argparse
import os

from jaxfeed.cli import common
from jaxfeed.datasets.dataset import node_of
from jaxfeed.errors import InputError
from jaxfeed.previews.cards import card_text
from jaxfeed.previews.preview import MOST_ROWS, Preview, rows_of_dataset, rows_of_step
from jaxfeed.support import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset, or a .yaml config")
    parser.add_argument("--split", help="of a dataset (default: train, else the first)")
    parser.add_argument("--step", type=int, help="of a config (default: 0)")
    common.add_state(parser)
    common.add_tokenizer(parser)
    parser.add_argument("-n", type=int, default=32, help="the most rows to show (default: 32)")
    parser.add_argument(
        "-o", "--output", help="a .png or .html file (default: preview.png, if there are pictures)"
    )
    parser.add_argument("--full", action="store_true", help="do not shorten long values")


def run(arguments: argparse.Namespace) -> None:
    count = checks.integer("-n", arguments.n, 1, MOST_ROWS)
    if _is_config(arguments.path):
        if arguments.split:
            raise InputError("--split is for a dataset. A config names its own splits.")
        step = arguments.step or 0
        with common.open_feed(arguments.path, arguments.state, workers=0) as feed:
            node, shown = feed.sampler.node, list(rows_of_step(feed, step, count))
        what = f"step {step}"
    elif arguments.step is not None or arguments.state:
        raise InputError("--step and --state are for a config, and this is not a .yaml file.")
    else:
        node = node_of(common.open_split(arguments.path, arguments.split))
        shown = rows_of_dataset(node, count)
        what = f"{len(shown)} rows"
    preview = Preview(node, shown, arguments.tokenizer, arguments.full)
    for card in preview.cards:
        if arguments.full or not card.strips:
            print(card_text(card))
    if preview.tiles or arguments.output:
        output = arguments.output or "preview.png"
        preview.save(output)
        written = f"{preview.tiles} tiles" if preview.tiles else "the text"
        print(f"Wrote {written} of {what} to {output}")


def _is_config(path: str) -> bool:
    """The only dataset that is a single file is an ArrayRecord file."""
    is_other_file = os.path.isfile(path) and ".array_record" not in os.path.basename(path)
    return is_other_file or path.lower().endswith((".yaml", ".yml"))
