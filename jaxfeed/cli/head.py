"""Print the first records as JSON lines."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator

import numpy as np

from jaxfeed.cli import common, json_rows
from jaxfeed.datasets import reader, scanning
from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.loading import load_tokens
from jaxfeed.datasets.request import Spans
from jaxfeed.errors import InputError
from jaxfeed.previews import token_text
from jaxfeed.support import checks

# A flat file of tokens is one record, which may fill a disk.
_MOST_TOKENS = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset, or token files")
    parser.add_argument("-n", type=int, default=5, help="how many (default: 5)")
    parser.add_argument("--split", help="(default: train, else the first)")
    parser.add_argument("--dtype", help="the type of the tokens in a bare file, such as uint16")
    common.add_tokenizer(parser)
    parser.add_argument("--full", action="store_true", help="do not shorten long rows")


def run(arguments: argparse.Namespace) -> None:
    path, count = arguments.path, checks.integer("-n", arguments.n)
    has_suffix = path.endswith((".bin", ".idx", ".npy")) and not os.path.isdir(path)
    is_token_file = has_suffix or bool(arguments.dtype)
    if is_token_file:
        if arguments.split:
            raise InputError("Token files have no splits. Choose files with a glob.")
        data = load_tokens(path, dtype=arguments.dtype)
        rows = _beginnings(data[:count])
    else:
        data = common.open_split(path, arguments.split)
        rows = iter(data[:count])
    decode = token_text.decoder(arguments.tokenizer, node_of(data).spec.tokenizer)
    for row in rows:
        if decode:
            names = token_text.token_fields(row)
            for name in ["tokens"] if "tokens" in names else names:
                row.setdefault(f"{name}_text", "".join(token_text.segments(row, name, decode)))
        if arguments.full or is_token_file:
            plain = json_rows.plain(row, data.schema, json_rows.WHOLE)
        else:
            plain = json_rows.shortened(row, data.schema)
        line = json.dumps(plain, ensure_ascii=False)
        try:
            line.encode(sys.stdout.encoding or "ascii")
        except UnicodeEncodeError:
            line = json.dumps(plain)
        print(line)


def _beginnings(data: Dataset) -> Iterator[Row]:
    node = node_of(data)
    for index, length in enumerate(data.lengths("tokens")):
        spans = Spans(("tokens",), np.array([0]), np.array([min(length, _MOST_TOKENS)]))
        request = scanning.request_for(node, np.array([index]))._replace(spans=spans)
        yield reader.read_spans(node, request) | {"tokens_length": length}
