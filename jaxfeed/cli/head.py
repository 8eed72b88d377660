"""Print the first records as JSON lines."""

from __future__ import annotations

import argparse
import base64
import itertools
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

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


class Limits(NamedTuple):
    numbers: int  # of an array
    items: int  # of a list
    keys: int  # of a dict
    characters: int


WHOLE = Limits(*[sys.maxsize] * 4)
# Tried in turn. The first cuts only what could not be part of a short line.
_LIMITS = (
    Limits(*[_LONGEST_LINE] * 4),
    Limits(256, 64, 256, 1500),
    Limits(32, 8, 128, 500),
    Limits(8, 3, 64, 120),
)
_FIRST_NUMBERS = 8


def shortened(row: dict[str, Any], schema: Any) -> Any:
    """The row under the widest limits with which it fits a line. A short row is whole."""
    for limits in _LIMITS:
        value = plain(row, schema, limits)
        if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_LINE:
            break
    return value


def plain(value: Any, kind: Any, limits: Limits) -> Any:
    """Media are only described, and bytes that are not text are in base64."""
    if isinstance(value, dict):
        kinds = kind if isinstance(kind, dict) else {}
        items = itertools.islice(value.items(), limits.keys)
        kept = {str(key): plain(item, kinds.get(key), limits) for key, item in items}
        more = len(value) - limits.keys
        return kept | {"...": f"{more:,} more fields"} if more > 0 else kept
    if isinstance(value, np.ndarray | np.generic):
        return _plain_array(value, kind, limits)
    if isinstance(value, list):
        first = [plain(item, None, limits) for item in value[: limits.items]]
        more = len(value) - limits.items
        return [*first, f"... ({more:,} more items)"] if more > 0 else first
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            if len(value) > limits.characters:
                return {"bytes": len(value)}
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, str) and len(value) > limits.characters:
        more = len(value) - limits.characters
        return f"{value[: limits.characters]}... ({more:,} more characters)"
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plain_array(array: Any, kind: Any, limits: Limits) -> Any:
    form = {"dtype": array.dtype.name, "shape": array.shape}
    if isinstance(kind, fields.MediaField):
        return form
    if array.size > limits.numbers:
        return form | {"first": _plain_array(array.flat[:_FIRST_NUMBERS], None, limits)}
    if array.dtype.kind in "biu":
        return array.tolist()
    values = array.astype(str).tolist() if array.dtype.kind in "cmM" else array.tolist()
    return plain(values, None, limits._replace(items=WHOLE.items))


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
            shown = plain(row, data.schema, WHOLE)
        else:
            shown = shortened(row, data.schema)
        line = json.dumps(shown, ensure_ascii=False)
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
