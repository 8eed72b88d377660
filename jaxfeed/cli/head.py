"""Print the first records as JSON lines."""

from __future__ import annotations

import argparse
import base64
import json
import math
import sys
from typing import Any

import numpy as np

from jaxfeed import fields
from jaxfeed.datasets.loading import load, split_names
from jaxfeed.support import checks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a dataset")
    parser.add_argument("-n", type=int, default=5, help="how many (default: 5)")
    parser.add_argument("--split", help="(default: train, else the first)")


def run(arguments: argparse.Namespace) -> None:
    names = [arguments.split] if arguments.split else split_names(arguments.path)
    data = load(arguments.path, "train" if "train" in names else names[0])
    for row in data[: checks.integer("-n", arguments.n)]:
        plain = _plain(row, data.schema)
        line = json.dumps(plain, ensure_ascii=False)
        try:
            line.encode(sys.stdout.encoding or "ascii")
        except UnicodeEncodeError:
            line = json.dumps(plain)
        print(line)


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
