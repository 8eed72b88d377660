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
from jaxfeed.cli import token_text
from jaxfeed.datasets import reader, scanning
from jaxfeed.datasets.batches import Row
from jaxfeed.datasets.dataset import Dataset, node_of
from jaxfeed.datasets.loading import load, load_tokens, split_names
from jaxfeed.datasets.request import Spans
from jaxfeed.errors import InputError
from jaxfeed.support import checks

# A flat file of tokens is one record, which may fill a disk.
_MOST_TOKENS = 2048


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset, or token files")
    parser.add_argument("-n", type=int, default=5, help="how many (default: 5)")
    parser.add_argument("--split", help="(default: train, else the first)")
    parser.add_argument("--dtype", help="the type of the tokens in a bare file, such as uint16")
    token_text.add_tokenizer(parser)


def run(arguments: argparse.Namespace) -> None:
    path, count = arguments.path, checks.integer("-n", arguments.n)
    if arguments.dtype or (path.endswith((".bin", ".idx", ".npy")) and not os.path.isdir(path)):
        if arguments.split:
            raise InputError("Token files have no splits. Choose files with a glob.")
        data = load_tokens(path, dtype=arguments.dtype)
        rows = _beginnings(data[:count])
    else:
        names = [arguments.split] if arguments.split else split_names(path)
        data = load(path, "train" if "train" in names else names[0])
        rows = iter(data[:count])
    decode = token_text.decoder(arguments.tokenizer, node_of(data).spec.tokenizer)
    for row in rows:
        plain = _plain(row, data.schema)
        if decode:
            names = token_text.token_fields(row)
            for name in ["tokens"] if "tokens" in names else names:
                plain.setdefault(f"{name}_text", "".join(token_text.segments(row, name, decode)))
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


def _plain(value: Any, kind: Any = None) -> Any:
    """Strict JSON. Media are only described, and bytes that are not text are in base64."""
    if isinstance(value, dict):
        kinds = kind if isinstance(kind, dict) else {}
        return {str(key): _plain(item, kinds.get(key)) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if isinstance(kind, fields.Image | fields.Audio):
            return {"dtype": value.dtype.name, "shape": value.shape}
        if value.dtype.kind in "biu":
            return value.tolist()
        return _plain(value.astype(str).tolist() if value.dtype.kind in "cmM" else value.tolist())
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
