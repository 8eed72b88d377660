"""The input pipeline for multi-host JAX training.

A global batch is a pure function of data, seed and step, on any hosts and workers. `convert`
writes a dataset, `load` opens it, and `Feed` gives its batches to a training loop.

The examples in docstrings take `jf` to be this package, and use two small datasets: `numbers`,
whose field "x" runs from 0 to 9, and `documents`, with a "title" and the "tokens" 1, 2, 3 and
4, 5, 6, 7.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfeed.errors import (
    CorruptDataError,
    InputError,
    JaxfeedError,
    RecordError,
    StateMismatchError,
    StorageError,
    WorkerError,
)
from jaxfeed.support import terminal as _terminal

if TYPE_CHECKING:
    from jaxfeed import audio, checkpoint, fields, image, video
    from jaxfeed.conversion.convert import convert
    from jaxfeed.datasets.combining import (
        buckets,
        concat,
        from_arrays,
        from_source,
        interleave,
        mix,
    )
    from jaxfeed.datasets.dataset import Dataset
    from jaxfeed.datasets.loading import load, load_tokens
    from jaxfeed.feed.feed import Feed
    from jaxfeed.feed.grain.sampler import Sampler
    from jaxfeed.previews.preview import preview

_terminal.escape_log("jaxfeed")

__version__ = "0.3.0"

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
    "buckets",
    "checkpoint",
    "concat",
    "convert",
    "fields",
    "from_arrays",
    "from_source",
    "image",
    "interleave",
    "load",
    "load_tokens",
    "mix",
    "preview",
    "video",
]

# Names are imported on first use. So a worker process loads only what its job needs, and nobody
# loads JAX for `checkpoint` without asking for it.
_MODULES = ("audio", "checkpoint", "fields", "image", "video")
_DEFINED_IN = {
    "Dataset": "jaxfeed.datasets.dataset",
    "Feed": "jaxfeed.feed.feed",
    "Sampler": "jaxfeed.feed.grain.sampler",
    "buckets": "jaxfeed.datasets.combining",
    "concat": "jaxfeed.datasets.combining",
    "convert": "jaxfeed.conversion.convert",
    "from_arrays": "jaxfeed.datasets.combining",
    "from_source": "jaxfeed.datasets.combining",
    "interleave": "jaxfeed.datasets.combining",
    "load": "jaxfeed.datasets.loading",
    "load_tokens": "jaxfeed.datasets.loading",
    "mix": "jaxfeed.datasets.combining",
    "preview": "jaxfeed.previews.preview",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"jaxfeed.{name}")
    if name not in _DEFINED_IN:
        raise AttributeError(f"module 'jaxfeed' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_DEFINED_IN[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    # Whoever lists the members, as `help` does, would otherwise need Orbax to be installed.
    return sorted({*globals(), *__all__} - {"checkpoint"})
