"""The input pipeline for multi-host JAX training.

A global batch is a pure function of data, seed and step, on any hosts and workers. `convert`
writes a dataset, `load` opens it, and `Feed` gives its batches to a training loop.

The examples in docstrings take `jf` to be this package, and use two small datasets: `numbers`,
whose field "x" runs from 0 to 9, and `documents`, with a "title" and the "tokens" 1, 2, 3 and
4, 5, 6, 7.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfeed import audio, fields, image
from jaxfeed.conversion.convert import convert
from jaxfeed.datasets.combining import concat, from_source, interleave, mix
from jaxfeed.datasets.dataset import Dataset
from jaxfeed.datasets.loading import load, load_tokens
from jaxfeed.errors import (
    CorruptDataError,
    InputError,
    JaxfeedError,
    RecordError,
    StateMismatchError,
    StorageError,
    WorkerError,
)
from jaxfeed.feed.feed import Feed
from jaxfeed.sampling.sampler import Sampler
from jaxfeed.support import terminal as _terminal

if TYPE_CHECKING:
    from jaxfeed import checkpoint

_terminal.escape_log("jaxfeed")

__version__ = "0.1.0"

__all__ = [
    "CorruptDataError",
    "Dataset",
    "Feed",
    "InputError",
    "JaxfeedError",
    "RecordError",
    "Sampler",
    "StateMismatchError",
    "StorageError",
    "WorkerError",
    "audio",
    "checkpoint",
    "concat",
    "convert",
    "fields",
    "from_source",
    "image",
    "interleave",
    "load",
    "load_tokens",
    "mix",
]


def __getattr__(name: str) -> Any:
    if name == "checkpoint":  # it imports Orbax, and so JAX
        return importlib.import_module("jaxfeed.checkpoint")
    raise AttributeError(f"module 'jaxfeed' has no attribute {name!r}")
