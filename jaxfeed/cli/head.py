"""Print the first records as JSON lines."""

from __future__ import annotations

import argparse
import base64
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.cli import common
from jaxfeed.datasets.core import reader, scanning
from jaxfeed.datasets.core.batches import Row
from jaxfeed.datasets.core.request import Spans
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.loading import load_tokens
from jaxfeed.errors import InputError
from jaxfeed.previews import token_text
from jaxfeed.support import checks

_LONGEST_LINE = 4000
_MOST_TOKENS = 2048  # a flat file of tokens is one record, which may fill a disk
# What a shortened value keeps, for each item that a list keeps.
_NUMBERS_PER_ITEM, _KEYS_PER_ITEM, _CHARACTERS_PER_ITEM = 4, 20, 40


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
        # The first limit cuts only what could not be part of a short line.
        for most in [sys.maxsize] if arguments.full or is_token_file else [_LONGEST_LINE, 64, 8, 3]:
            shown = _plain(row, data.schema, most)
            if len(line := json.dumps(shown, ensure_ascii=False)) <= _LONGEST_LINE:
                break
        try:
            line.encode(sys.stdout.encoding or "ascii")
        except UnicodeEncodeError:
            line = json.dumps(shown)
        print(line)


def _beginnings(data: Dataset) -> Iterator[Row]:
    node = node_of(data)
    for index, length in enumerate(data.lengths("tokens")):
        spans = Spans(("tokens",), np.array([0]), np.array([min(length, _MOST_TOKENS)]))
        request = scanning.request_for(node, np.array([index]))._replace(spans=spans)
        yield reader.read_spans(node, request) | {"tokens_length": length}


def _plain(value: Any, kind: Any, most: int = sys.maxsize) -> Any:
    """A value for JSON, shortened as a list is to its `most` first items.

    Media are only described, and bytes that are not text are in base64.
    """
    keys, characters = most * _KEYS_PER_ITEM, most * _CHARACTERS_PER_ITEM
    if isinstance(value, dict):
        kinds = kind if isinstance(kind, dict) else {}
        kept = {str(key): _plain(value[key], kinds.get(key), most) for key in list(value)[:keys]}
        return kept | {"...": f"{len(value) - keys:,} more fields"} if len(value) > keys else kept
    if isinstance(value, np.ndarray | np.generic):
        return _plain_array(value, kind, most * _NUMBERS_PER_ITEM)
    if isinstance(value, list):
        first = [_plain(item, None, most) for item in value[:most]]
        return [*first, f"... ({len(value) - most:,} more items)"] if len(value) > most else first
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            if len(value) > characters:
                return {"bytes": len(value)}
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, str) and len(value) > characters:
        return f"{value[:characters]}... ({len(value) - characters:,} more characters)"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plain_array(array: Any, kind: Any, most: int) -> Any:
    form = {"dtype": array.dtype.name, "shape": array.shape}
    if isinstance(kind, fields.MediaField):
        return form
    if array.size > most:
        return form | {"first": _plain(array.flat[:8], None)}
    if array.dtype.kind in "biu":
        return array.tolist()
    return _plain(array.astype(str).tolist() if array.dtype.kind in "cmM" else array.tolist(), None)
